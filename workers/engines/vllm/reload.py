"""Loads another checkpoint into vLLM's model, and proves that none of the old one is left.

vLLM's own reload passes over what it cannot find or does not know of, and at most logs that. So
every old tensor is spoilt first, and the reload counts only if none is spoilt afterwards.

Three things have kept old values: the prefix cache, a tensor that the checkpoint lacks, and the CPU
build's packed copy of a tied output layer.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_PACKED = "cpu_linear"  # on a CPU, a function that holds its own copy of a layer's weights
_CHECKED_AT_ONCE = 1 << 24


def reload_and_prove(worker: Any, folder: str) -> str | None:
    """Say which tensor is not the new checkpoint's, if there is one."""
    if worker.model_runner.get_draft_model():
        return "the drafter has weights of its own"
    model = worker.model_runner.get_model()
    # These very objects are checked, since CUDA graphs go on reading their memory.
    tensors = dict(_weights(model))
    with torch.inference_mode():  # some were made in that mode
        for tensor in tensors.values():
            tensor.data.fill_(_spoilt(tensor))
    packed = [layer for layer in model.modules() if vars(layer).pop(_PACKED, None)]
    worker.reload_weights(weights_path=folder)
    for layer in packed:
        if _PACKED not in vars(layer):  # a tied output layer, for which nothing was loaded
            layer.quant_method.process_weights_after_loading(layer)
    stale = next((name for name, tensor in tensors.items() if _is_spoilt(tensor)), None)
    return stale and f"{stale} was not loaded"


def _weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Yield the parameters, and the matrices that layers have worked out from theirs."""
    for name, parameter in model.named_parameters():
        if parameter.numel():
            yield name, parameter
    for prefix, layer in model.named_modules():
        for name, value in vars(layer).items():
            is_matrix = isinstance(value, Tensor) and value.is_floating_point() and value.ndim > 1
            if is_matrix and value.numel() and name != "kv_cache" and not _is_adapter(name):
                yield f"{prefix}.{name}", value


def _is_adapter(name: str) -> bool:
    """Whether a tensor is a slot for adapters, which belongs to no checkpoint."""
    return "lora_" in name


def _spoilt(tensor: Tensor) -> float:
    return torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max


def _is_spoilt(tensor: Tensor) -> bool:
    """Whether the reload missed a tensor.

    One NaN shows that in a float tensor. Quantised integers take every value, so there every entry
    must still be spoilt.
    """
    parts = tensor.data.chunk(tensor.numel() // _CHECKED_AT_ONCE + 1) if tensor.ndim else [tensor]
    if tensor.is_floating_point():
        return any(part.float().isnan().any() for part in parts)
    return all((part == _spoilt(tensor)).all() for part in parts)
