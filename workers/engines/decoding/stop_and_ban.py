"""What ends a sample and what it may not say. Engines share this, so they cannot disagree."""

import copy
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Self

from ....jobs.errors import InputError
from ....jobs.model.finding import Model
from ....jobs.spec.sections.decoding import SamplingSpec
from ..protocol import Settings
from .repetition import CHECK_EVERY, LOOP_TOKENS, is_looping

_BROKEN = "\ufffd"  # what part of a character decodes to


class StopsAndBans:
    def __init__(self, sampling: SamplingSpec, model: Model, context: int | None) -> None:
        self.sampling = sampling
        self.context, self.vocab_size = context, model.vocab_size
        self.stop_tokens = model.eos_token_ids | set(sampling.stop_token_ids)
        self.tokenizer = model.tokenizer
        self._backend = getattr(model.tokenizer, "backend_tokenizer", None)
        self.bad_words = sorted(
            {self.encode(form) for word in sampling.bad_words for form in _forms(word)}
        )
        if () in self.bad_words:
            raise InputError("sampling.bad_words has a word that makes no token. Remove it.")
        # SentencePiece drops the space that starts a text, so decoding starts one token earlier.
        self._lead = list(self.encode("a")[-1:])
        self._lead_length = len(self._decode(self._lead))
        self._window = max((len(stop.encode()) for stop in sampling.stop), default=0) + 1
        self._may_stop: dict[int, bool] = {}
        self._pieces: dict[int, str] = {}
        self._stricter: dict[tuple[tuple[int, ...], ...], Self] = {}

    def text(self, token_ids: Sequence[int]) -> str:
        return self._decode([*self._lead, *token_ids])[self._lead_length :]

    def piece(self, token_id: int) -> str:
        if token_id not in self._pieces:
            self._pieces[token_id] = self.text([token_id])
        return self._pieces[token_id]

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def stop_string(self, token_ids: Sequence[int]) -> tuple[str, int] | None:
        """Return the stop string that the last token completes, and how many characters to cut.

        Only the last few tokens are read, so a long sample costs no more than a short one.
        """
        if len(token_ids) <= self.sampling.min_tokens or not self._may_end_a_stop(token_ids[-1]):
            return None
        for size in range(self._window, self._window + 4):  # start at a whole character
            now = self.text(token_ids[-size:])
            if not now.startswith(_BROKEN):
                break
        before = len(self.text(token_ids[-size:-1]).rstrip(_BROKEN))
        starts = {
            stop: now.find(stop, max(0, before - len(stop) + 1)) for stop in self.sampling.stop
        }
        found = [(start + len(stop), start, stop) for stop, start in starts.items() if start >= 0]
        if not found:
            return None
        _, start, stop = min(found)
        return stop, len(now) - start

    def loops(self, token_ids: Sequence[int]) -> bool:
        """Whether a sample ends here for repeating itself. A job that sets a limit runs to it."""
        length = len(token_ids)
        if length % CHECK_EVERY or self.sampling.max_tokens:
            return False
        if length <= max(LOOP_TOKENS, self.sampling.min_tokens):
            return False
        tokens = array("i", token_ids)
        return is_looping(tokens.tobytes(), LOOP_TOKENS * tokens.itemsize)

    def also_banning(self, words: tuple[tuple[int, ...], ...]) -> Self:
        """Return a copy with more bans.

        Samples with the same bans share it, and so are drawn together.
        """
        if words not in self._stricter:
            self._stricter[words] = copy.copy(self)
            self._stricter[words].bad_words = sorted({*self.bad_words, *words})
        return self._stricter[words]

    def unfinished_bad_words(self, token_ids: Sequence[int]) -> list[tuple[int, ...]]:
        """Return what remains of each bad word that `token_ids` ends in the middle of."""
        return [
            word[matched:]
            for word in self.bad_words
            for matched in range(1, len(word))
            if tuple(token_ids[-matched:]) == word[:matched]
        ]

    def banned(self, token_ids: Sequence[int]) -> list[int]:
        """Return the tokens that may not follow a sample's `token_ids`."""
        rests = [*self.bad_words, *self.unfinished_bad_words(token_ids)]
        early = self.stop_tokens if len(token_ids) < self.sampling.min_tokens else ()
        return [*(rest[0] for rest in rests if len(rest) == 1), *early]

    def _may_end_a_stop(self, token_id: int) -> bool:
        if token_id not in self._may_stop:
            piece = self.piece(token_id)
            self._may_stop[token_id] = _BROKEN in piece or any(
                stop[-1] in piece for stop in self.sampling.stop
            )
        return self._may_stop[token_id]

    def _decode(self, token_ids: list[int]) -> str:
        return str((self._backend or self.tokenizer).decode(token_ids, skip_special_tokens=False))


def stops_for(model: Model, context: int | None) -> Callable[[Settings], StopsAndBans]:
    """Return a function that gives a run's stops and bans, and builds them once for each run."""
    return lru_cache(64)(lambda settings: StopsAndBans(settings.sampling, model, context))


def _forms(word: str) -> list[str]:
    bare = word.lstrip(" ")
    return [word, bare, " " + bare] if bare else [word]
