"""The capture, the penalties and our own random draw, in the model runner of vLLM 0.32.

That runner's own draw costs more than a small model's forward pass, and its random numbers start
over when a sample is continued. The runner of 0.35 has neither fault, also on a CPU.
"""

import copy
import ctypes
import secrets
from typing import Any

import torch
from torch import Tensor

from ...decoding.token_sampling import draw_tokens, in_groups
from ..penalties import drawn_before
from ..sampler import CapturingSampler
from ..worker_extension import Extension, own_sampler
from .arguments import FORCED
from .base_rows import mask_base_rows

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class CpuExtension(Extension):
    def manyvote_keep_freed_memory(self) -> None:
        """Stop glibc from returning each step's large tensors to the kernel, only to fault them in.

        Call it once the weights are loaded: the copies that loading frees would be kept too.
        """
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_MMAP_MAX, 0)
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)

    def manyvote_replace_draw(self) -> bool:
        """Install our draw, which writes `FORCED` tokens. Return whether that worked."""
        if is_old := _is_old(self.model_runner):
            _replace_draw(self.model_runner, own_sampler(self.model_runner).topk_topp_sampler)
        return is_old

    def manyvote_add_adapter(self, name: str, number: int, path: str) -> str | None:
        if _is_old(self.model_runner):
            mask_base_rows()
        return super().manyvote_add_adapter(name, number, path)

    def manyvote_count_earlier_tokens(self) -> None:
        if not _is_old(self.model_runner):
            return super().manyvote_count_earlier_tokens()
        return _count_earlier_tokens(self.model_runner, own_sampler(self.model_runner))

    def manyvote_start_capture(self, k: int) -> None:
        if not _is_old(self.model_runner):
            return super().manyvote_start_capture(k)
        self.manyvote_end_self_test(passed=False)
        self.model_runner.sampler = _OldCapturingSampler(self.model_runner, k)
        return None


def _is_old(runner: Any) -> bool:
    return hasattr(own_sampler(runner), "topk_topp_sampler")


class _OldCapturingSampler(CapturingSampler):
    _raw = torch.empty(0)

    def _install(self) -> None:
        """Wrap the sampler, and tell it with each call that nobody wants its log-probabilities."""

    def remove(self) -> Any:
        return self.sampler

    def __call__(self, logits: Tensor, sampling_metadata: Any) -> Any:
        raw, metadata = logits, copy.copy(sampling_metadata)
        metadata.max_num_logprobs = None
        if logits.dtype == torch.float32:  # it would work on them in place
            if self._raw.numel() < logits.numel():
                self._raw = logits.new_empty(logits.numel())
            raw = self._raw[: logits.numel()].view_as(logits).copy_(logits)
        output = self.sampler(logits=logits, sampling_metadata=metadata)
        return self._with_capture(output, raw, self._runner.input_batch)

    def _temperatures(self, batch: Any) -> Tensor:
        return torch.from_numpy(batch.temperature_cpu[: batch.num_reqs])


def _replace_draw(runner: Any, stage: Any) -> None:
    def draw(
        logits: Tensor, generators: dict[int, Any], k: Tensor | None, p: Tensor | None
    ) -> tuple[Tensor, None]:
        """Draw from logits to which temperature and min-p are already applied."""
        count = len(logits)
        top_k = [0] * count if k is None else k.tolist()
        top_p = [1.0] * count if p is None else p.tolist()
        positions = runner.input_batch.num_tokens_no_spec[:count]

        def alike(own: Tensor, rows: list[int]) -> Tensor:
            seeds = [
                generators[r].initial_seed() if r in generators else secrets.randbits(63)
                for r in rows
            ]
            at = positions[rows].tolist()
            return draw_tokens(own, seeds, at, top_k=top_k[rows[0]], top_p=top_p[rows[0]])

        tokens = in_groups(logits, list(zip(top_k, top_p, strict=True)), alike)
        for row, name in enumerate(runner.input_batch.req_ids):
            request = runner.requests[name]
            if forced := (request.sampling_params.extra_args or {}).get(FORCED):
                tokens[row] = forced[positions[row] - len(request.prompt_token_ids)]
        return tokens, None

    stage.forward = draw


def _count_earlier_tokens(runner: Any, sampler: Any) -> None:
    apply_penalties = sampler.apply_penalties

    def apply(logits: Any, metadata: Any, outputs: list[list[int]]) -> Any:
        if not metadata.no_penalties:
            requests = (runner.requests[name] for name in runner.input_batch.req_ids)
            outputs = [
                request.prompt_token_ids[-drawn:] + output
                if (drawn := drawn_before(request.sampling_params))
                else output
                for request, output in zip(requests, outputs, strict=True)
            ]
        return apply_penalties(logits, metadata, outputs)

    sampler.apply_penalties = apply
