"""vLLM's sampler, with our capture in place of its log-probabilities.

Requests ask for `logprobs=0`, so that vLLM carries what the sampler returns to the worker. The
sampler is told that nobody asked, which spares its ranks, its sort and its copy.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..capture import pack, scan
from .speculation.verifier import rows_by_request

Scan = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(slots=True)
class StepCapture:
    """Stands in for vLLM's `LogprobsTensors`, and on the host for its `LogprobsLists`.

    Those travel as three arrays a token, which costs several times the rest of the message. Here
    the whole step rides with its first token, and the third array names the requests. Each has
    the same number of rows, of which its tokens take the first.
    """

    ids: Any
    scores: Any
    request_ids: list[str]
    sent: bool = False

    def to_cpu_nonblocking(self) -> Self:
        ids, scores = (part.to("cpu", non_blocking=True) for part in (self.ids, self.scores))
        return replace(self, ids=ids, scores=scores)

    def filter(self, _mask: Any) -> Self:
        return self

    def tolists(self, *_: Any) -> Self:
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
        self.first_choices: Tensor | None = None
        """For each request and token of the last step, the token with the largest logit."""
        self._scan: Scan | None = None
        self._unmasked: tuple[Tensor, Tensor] | None = None
        """The step's capture, where a grammar has since masked its logits in place."""
        self._mute(True)
        self._unwatch_mask = self._watch_mask()
        self._verifier: Any = getattr(runner, "rejection_sampler", None)
        if self._verifier:  # a step with drafts calls it, and not the sampler
            runner.rejection_sampler = self._verify

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sampler, name)

    def remove(self) -> Any:
        self._mute(False)
        self._unwatch_mask()
        self._runner.rejection_sampler = self._verifier
        return self.sampler

    def __call__(self, logits: Tensor, input_batch: Any) -> Any:
        """Sample, then capture. The self-test makes sure that sampling leaves the logits raw."""
        output = self.sampler(logits, input_batch)
        with self._on_trial():
            if len(logits):
                temperatures = self._temperatures_of(input_batch)
                captured = self._capture(logits, output.sampled_token_ids, temperatures)
                self._attach(output, *captured, input_batch.req_ids)
        return output

    def _verify(self, *call: Any) -> Any:
        """Capture every row. Only the device knows which of them gave a token."""
        logits, batch, *_ = call
        output = self._verifier(*call)
        with self._on_trial():
            tokens, bounds = output.sampled_token_ids, batch.cu_num_logits
            every_row = torch.arange(len(logits), dtype=bounds.dtype, device=logits.device)
            requests = torch.searchsorted(bounds[1:], every_row, right=True)
            drawn = tokens[requests, batch.expanded_local_pos]
            ids, scores = self._capture(logits, drawn, self._temperatures_of(batch))
            rows = rows_by_request(bounds, tokens.shape[1])[0].flatten()
            self._attach(output, ids[rows], scores[rows], batch.req_ids)
        return output

    def _mute(self, is_muted: bool) -> None:
        if is_muted:
            self.sampler.get_logprobs_dims = lambda *_, **__: None
        else:
            del self.sampler.get_logprobs_dims

    def _watch_mask(self) -> Callable[[], object]:
        """Capture a step before a grammar masks it. Return a function that undoes this."""
        masker = getattr(self._runner, "structured_outputs_worker", None)
        if masker is None:
            return lambda: None
        mask = masker.apply_grammar_bitmask

        def capture_and_mask(logits: Tensor, batch: Any, *grammars: Any) -> None:
            with self._on_trial():
                undrawn = logits.new_zeros(len(logits), dtype=torch.long)
                self._unmasked = None
                self._unmasked = self._capture(logits, undrawn, self._temperatures_of(batch))
            mask(logits, batch, *grammars)

        masker.apply_grammar_bitmask = capture_and_mask
        return lambda: setattr(masker, "apply_grammar_bitmask", mask)

    def _temperatures_of(self, batch: Any) -> Tensor:
        temperatures: Tensor = self.sampler.sampling_states.temperature.gpu
        return temperatures[batch.expanded_idx_mapping]

    def _capture(
        self, logits: Tensor, drawn: Tensor, temperatures: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self._unmasked:  # the drawn token was not masked, so its logit is still raw
            (ids, scores), self._unmasked = self._unmasked, None
            drawn = drawn.view(len(ids), 1).long()
            ids[:, :1], scores[:, :1] = drawn, logits.gather(1, drawn)
            return ids, scores
        self._scan = self._scan or _fastest_scan(logits, temperatures)
        return pack(logits, drawn, self.k, *self._scan(logits, temperatures))

    def _attach(self, output: Any, ids: Tensor, scores: Tensor, request_ids: list[str]) -> None:
        output.logprobs_tensors = StepCapture(ids, scores, list(request_ids))
        self.first_choices = ids[:, 1].view(len(request_ids), -1)

    @contextmanager
    def _on_trial(self) -> Iterator[None]:
        self.first_choices = None
        try:
            yield
        except Exception:
            if not self.under_test:
                raise
            logging.getLogger(__name__).exception("Logits cannot be captured.")


def _fastest_scan(logits: Tensor, temperatures: Tensor) -> Scan:
    """Return the kernel's scan if it agrees with torch's. This runs once, in the self-test."""
    if logits.is_cuda and logits.stride(1) == 1:
        from .. import capture_kernel

        if capture_kernel.agrees(logits, temperatures):
            return capture_kernel.scan
    return scan
