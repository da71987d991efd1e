"""vLLM's sampler, with our capture in place of its log-probabilities.

Requests ask for `logprobs=0`, so that vLLM carries what the sampler returns to the worker. The
sampler is told that nobody asked, which spares its ranks, its sort and its copy.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from ..capture import pack, scan

Scan = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(slots=True)
class StepCapture:
    """Stands in for vLLM's `LogprobsTensors`, and on the host for its `LogprobsLists`.

    Those travel as three arrays a token, which costs several times the rest of the message. Here
    the whole step rides with its first token, and the third array names each row's request.
    """

    ids: Any
    scores: Any
    request_ids: list[str]
    sent: bool = False

    def to_cpu_nonblocking(self) -> Self:
        ids, scores = (part.to("cpu", non_blocking=True) for part in (self.ids, self.scores))
        return replace(self, ids=ids, scores=scores)

    def tolists(self) -> Self:
        return replace(self, ids=self.ids.cpu().numpy(), scores=self.scores.cpu().numpy())

    def slice_request(self, row: int, tokens: int) -> tuple[Any, ...] | None:
        if self.sent or not tokens:  # a request that still reads its prompt gets no message
            return None
        self.sent = True
        return self.ids, self.scores, np.frombuffer(" ".join(self.request_ids).encode(), np.uint8)


class CapturingSampler:
    def __init__(self, runner: Any, k: int) -> None:
        self.sampler, self._runner, self.k = runner.sampler, runner, k
        self.under_test = True
        """While true, a fault in the capture is logged and the engine lives on without it."""
        self._scan: Scan | None = None
        self._install()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sampler, name)

    def _install(self) -> None:
        self._asked = self.sampler.get_logprobs_dims
        self.sampler.get_logprobs_dims = lambda *_, **__: None

    def remove(self) -> Any:
        self.sampler.get_logprobs_dims = self._asked
        return self.sampler

    def __call__(self, logits: Tensor, input_batch: Any) -> Any:
        """The sampler works on a copy of the logits, as the self-test makes sure."""
        return self._with_capture(self.sampler(logits, input_batch), logits, input_batch)

    def _temperatures(self, batch: Any) -> Tensor:
        temperatures: Tensor = self.sampler.sampling_states.temperature.gpu
        return temperatures[batch.expanded_idx_mapping]

    def _with_capture(self, output: Any, logits: Tensor, batch: Any) -> Any:
        try:
            if len(logits):
                temperatures = self._temperatures(batch)
                self._scan = self._scan or _fastest_scan(logits, temperatures)
                scanned = self._scan(logits, temperatures)
                ids, scores = pack(logits, output.sampled_token_ids, self.k, *scanned)
                output.logprobs_tensors = StepCapture(ids, scores, list(batch.req_ids))
        except Exception:
            if not self.under_test:
                raise
            logging.getLogger(__name__).exception("Logits cannot be captured.")
        return output


def _fastest_scan(logits: Tensor, temperatures: Tensor) -> Scan:
    """Decided on the first step, which belongs to the self-test."""
    if logits.is_cuda and logits.stride(1) == 1:
        from .. import capture_kernel

        if capture_kernel.agrees(logits, temperatures):
            return capture_kernel.scan
    return scan
