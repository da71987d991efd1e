"""An adapter gets a model of its own, whose weights are the base model's very tensors.

So it computes what it would alone, whatever PEFT feature it uses, and leaves the base unchanged.
"""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def adapt_in_place(model: Any, folder: Path) -> Any:
    from peft import PeftModel

    # Not merged: in 16 bits that would round much of the adapter away.
    return PeftModel.from_pretrained(model, folder).get_base_model().eval()


def adapt_a_copy(model: Any, folder: Path, attention: str) -> Any:
    """Return a copy of the model that has the adapter, and shares the model's tensors.

    `attention` is the implementation that `model` was loaded with.
    """
    from peft import load_peft_weights

    # Trained biases and saved embeddings are loaded over the base's own, so those are not shared.
    saved = _last_names(load_peft_weights(str(folder), device="cpu"))
    tensors = [
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    ]
    overwritten = {id(tensor) for name, tensor in tensors if _last_names([name]) <= saved}
    twin = copy.deepcopy(model, {id(t): t for _, t in tensors if id(t) not in overwritten})
    if twin.config._attn_implementation != attention:
        twin.set_attn_implementation(attention)
    return adapt_in_place(twin, folder)


def _last_names(names: Iterable[str]) -> set[tuple[str, ...]]:
    """Return each name's module and tensor. The parts before them vary with PEFT's wrappers."""
    return {tuple(name.replace(".base_layer", "").split(".")[-2:]) for name in names}
