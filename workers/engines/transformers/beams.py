"""Beam search, as a baseline: Transformers finds the beams, and sample i is the i-th best."""

import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from .decoder import Generation, captured_rows
from .logit_processors import adjust

_REMEMBERED = 8  # searches kept, for a question whose samples are not all asked for at once


class BeamSearch:
    def __init__(self, model: Any) -> None:
        self._model, self._attention = model, model.config._attn_implementation
        self._waiting: list[Generation] = []
        self._found: OrderedDict[Hashable, list[list[int]]] = OrderedDict()
        model.generation_config = GenerationConfig()  # the model's own must change nothing

    def step(self, arrivals: Sequence[Generation]) -> list[Generation]:
        self._waiting += arrivals
        if not self._waiting:
            return []
        decoder_attention = self._model.config._attn_implementation
        if decoder_attention == self._attention:
            return self._finish(self._waiting.pop(0))
        self._model.set_attn_implementation(self._attention)  # `generate` keeps its own cache
        finished = self._finish(self._waiting.pop(0))
        self._model.set_attn_implementation(decoder_attention)
        return finished

    def _finish(self, row: Generation) -> list[Generation]:
        if row.cancelled:
            return [row]
        row.partial.scheduled = time.monotonic()
        search = row.partial.request.settings, tuple(row.prefix)
        if search not in self._found:
            beams = self._search(row, row.longest)
            if row.cancelled:  # the search was cut short
                return [row]
            self._found[search] = beams
            if len(self._found) > _REMEMBERED:
                self._found.popitem(last=False)
        self._read(row, self._found[search][row.partial.request.sample_index])
        return [row]

    def _search(self, row: Generation, longest: int) -> list[list[int]]:
        """Return the beams. A search that reaches `longest` is run again with the full limit.

        The first search is kept short because a step costs more the larger `longest` is.
        """
        stops, start, steps = row.partial.stops, len(row.prefix), 0

        def controls(tokens: Tensor, scores: Tensor) -> Tensor:
            nonlocal steps
            steps += 1
            row.partial.request.tokens_made += 1
            seen = None
            if stops.sampling.repetition_penalty != 1:
                seen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, tokens, True)
            return adjust(scores, stops, tokens[:, start:].tolist(), seen)

        def have_ended(tokens: Tensor, scores: Tensor, **_: Any) -> Tensor:
            beams = tokens[:, start:].tolist()
            ended = [
                row.cancelled or stops.stop_string(beam) is not None or stops.loops(beam)
                for beam in beams
            ]
            return torch.tensor(ended, device=tokens.device)

        prompt = torch.tensor([row.prefix], device=self._model.device)
        beams: list[list[int]] = self._model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            do_sample=False,
            num_beams=stops.sampling.n,
            num_return_sequences=stops.sampling.n,
            max_new_tokens=longest,
            eos_token_id=sorted(stops.stop_tokens) or None,
            pad_token_id=min(stops.stop_tokens, default=0),
            logits_processor=[controls],
            stopping_criteria=[have_ended],
        )[:, start:].tolist()
        if longest <= steps < row.partial.left:
            return self._search(row, row.partial.left)
        return beams

    def _read(self, row: Generation, beam: list[int]) -> None:
        """Add a beam to its sample, up to any padding. One more pass gives its raw logits."""
        captured, settings = None, row.partial.request.settings
        if settings.top_logits:
            tokens = torch.tensor([*row.prefix, *beam], device=self._model.device)
            logits = self._model(tokens[None, :-1], logits_to_keep=len(beam)).logits[0]
            own = slice(-len(beam), None)
            captured = captured_rows(logits[own], tokens[own], [settings] * len(beam))
        searched, now = row.partial.request.tokens_made, time.monotonic()
        for place, token in enumerate(beam):
            row.partial.add(token, now, captured, place)
            if row.partial.ended_by:
                break
        row.partial.request.tokens_made = max(searched, len(row.partial.token_ids))
