"""The drafting rule: guesses a sample's next tokens from what it and its siblings have written.

One hash table counts which tokens followed which contexts. Each of a sample's contexts names a
candidate, and a logistic model turns the candidates' counts into odds. That model learns as the
samples grow, so it fits whichever language model writes them.

All state is on one device, and nothing here waits for it. A wrong guess costs time and changes no
sample, so the table simply overwrites what collides.

On a GPU every sample gets the same number of drafts, so that the step replays a CUDA graph.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad

from .spare_time import SpareTime

SAMPLE, QUESTION, ENGINE = range(3)


class Context(NamedTuple):
    """Some of the tokens before a position."""

    scope: int
    """Whose text is counted: the sample's with its prompt, its siblings', or that of all."""
    length: int
    skipped: int = 0
    """The latest tokens, which are left out, so that a match survives a changed word."""
    any_number: bool = False
    """All numbers count as the same token, so that a calculation matches one with other values."""


OWN_CONTEXTS = (
    *(Context(SAMPLE, length) for length in (0, 1, 2, 3, 5, 8)),
    *(Context(SAMPLE, length, skipped) for length, skipped in ((2, 1), (3, 1), (4, 2))),
    *(Context(SAMPLE, length, any_number=True) for length in (2, 4)),
    Context(SAMPLE, 5, skipped=1, any_number=True),
)
CONTEXTS = (
    *OWN_CONTEXTS,
    *(Context(QUESTION, length) for length in (0, 1, 2, 3, 5, 8, 16)),
    *(Context(QUESTION, length, skipped) for length, skipped in ((3, 1), (6, 2))),
    *(Context(QUESTION, length, any_number=True) for length in (3, 6, 12)),
    *(Context(ENGINE, length) for length in (1, 2, 3, 5)),
    Context(ENGINE, 4, skipped=1),
    *(Context(ENGINE, length, any_number=True) for length in (3, 6, 10)),
)
TAIL = max(context.length for context in CONTEXTS)

_CANDIDATES = 6
_PREFIX_TOKENS = 1 << 16  # counted in one step, which bounds its memory
_TABLE_BITS = 25
# An entry of the table has three fields: some bits of its key, a note, and a count. For a context,
# the note is its candidate. For a context with a token, it is the last step that saw the pair.
_FIELD_BITS = 20
_FIELD = (1 << _FIELD_BITS) - 1
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_SIZES, _SHARES, _AGES = 8, 13, 15
_STATES = 4  # a context was never seen, or seen without the candidate, with it, or only with it
_FEATURES = _SIZES * _SHARES * 2, _AGES, _STATES**3
"""Each context gives a candidate three features, which take this many values."""
_LEARNING_RATE, _MEMORY = 0.05, 0.9995


class Drafts(NamedTuple):
    tokens: Tensor
    odds: Tensor
    """The chance that each token is right, if those before it are."""

    def lengths(self, least_odds: float) -> Tensor:
        """Return how many of each row's tokens are at least that likely to be kept."""
        return (self.odds.cumprod(1) >= least_odds).sum(1)


def number_tokens(vocabulary: Mapping[str, int]) -> list[int]:
    """Return the tokens that are digits, with or without a tokenizer's sign for a space."""
    return [token for text, token in vocabulary.items() if text.lstrip("Ġ▁ ").isdecimal()]


class Drafter:
    """Each running sample has a slot, which holds its last tokens and names its scopes."""

    def __init__(self, slots: int, vocab_size: int, device: torch.device) -> None:
        self._device, self._last_token = device, vocab_size - 1
        self._table = torch.zeros(1 << _TABLE_BITS, dtype=torch.long, device=device)
        self._tails = torch.zeros(slots, TAIL, dtype=torch.long, device=device)
        """The latest token comes first."""
        self._salts = torch.zeros(slots, 3, dtype=torch.long, device=device)
        """By scope. Samples that share a salt share that scope's counts."""
        self._begun: dict[int, tuple[int, Sequence[int]]] = {}
        self._numbers_alike = torch.arange(vocab_size, device=device)
        self._random = np.random.default_rng(0)
        self._factors = self._upload(self._random.integers(1 << 63, size=TAIL))
        self._names = self._upload(self._random.integers(1 << 63, size=len(CONTEXTS)))
        scopes, lengths, skipped, any_number = self._upload(CONTEXTS).T
        self._scopes, self._is_own = scopes, scopes == SAMPLE
        self._starts, self._stops = (at + any_number * (TAIL + 1) for at in (skipped, lengths))
        by_context = np.arange(len(CONTEXTS))[:, None] * sum(_FEATURES)
        self._first_places = self._upload(by_context + np.cumsum([0, *_FEATURES[:-1]]))
        self._step, self._spare_time = 0, SpareTime()
        self._weights = _first_weights().to(device)
        self._squares = torch.zeros_like(self._weights)

    @torch.inference_mode()  # vLLM may have made the drafter in that mode
    def know_numbers(self, tokens: Sequence[int]) -> None:
        if known := [token for token in tokens if token <= self._last_token]:
            self._numbers_alike[self._upload(known)] = known[0]

    def begin(self, slot: int, prefix: Sequence[int], prompt_length: int) -> None:
        """Give a slot to a sample that goes on from `prefix`. Siblings have the same prompt."""
        self._begun[slot] = hash(tuple(prefix[:prompt_length])), prefix

    def learn(
        self, slots: Tensor, tokens: Tensor, counts: Tensor, best: Tensor | None, is_drafting: bool
    ) -> None:
        """Append the first `counts` of each row of `tokens` to the sample in its slot.

        `best` has the model's own first choice at each position, which a sibling is likelier to
        draw than what this sample drew. While no drafts are made, the odds are left as they are,
        and tokens are counted only as long as that takes next to no time.
        """
        if is_drafting:
            self._take_in(slots, tokens, counts, best, trains=True)
        elif self._spare_time.is_left():
            with self._spare_time.spending():
                self._take_in(slots, tokens, counts, best, trains=False)
        else:
            self._place_new_samples()
            self._append(slots, self._valid(tokens), counts)

    def _take_in(
        self, slots: Tensor, tokens: Tensor, counts: Tensor, best: Tensor | None, trains: bool
    ) -> None:
        self._count_prefixes(*self._place_new_samples())
        self._step = (self._step + 1) & _FIELD
        width, tokens = tokens.shape[1], self._valid(tokens)
        tails = self._append(slots, tokens, counts)
        best = tokens if best is None else self._valid(best)
        is_new = torch.arange(width, device=self._device) < counts[:, None]
        salts = self._salts[slots][:, None].expand(-1, width, -1)
        rows = [each.flatten(0, 1) for each in (tails, salts, tokens, best, is_new)]
        if is_new.is_cpu:  # on a device this would wait, so there the spare rows count as key 0
            rows = [each[rows[-1]] for each in rows]
        tails, salts, tokens, best, is_new = rows
        contexts = self._keys(tails, salts) * is_new[:, None]
        if trains:
            self._train(contexts, tokens, is_new)
        self._count(contexts, torch.where(self._is_own, tokens[:, None], best[:, None]))

    def _append(self, slots: Tensor, tokens: Tensor, counts: Tensor) -> Tensor:
        """Move the slots' tails on, and return the tail that each of `tokens` followed."""
        tails = torch.cat((tokens.flip(1), self._tails[slots]), 1).unfold(1, TAIL, 1).flip(1)
        self._tails[slots] = tails.take_along_dim(counts.long()[:, None, None], 1)[:, 0]
        return tails[:, :-1]

    def draft(self, slots: Tensor, length: int) -> Drafts:
        self._count_prefixes(*self._place_new_samples())
        tails, salts, guesses = self._tails[slots], self._salts[slots], []
        for _ in range(length):
            candidates, features, is_real = self._candidates(self._keys(tails, salts))
            odds, choice = (self._odds(features) * is_real).max(1, keepdim=True)
            token = candidates.gather(1, choice)
            tails = torch.cat((token, tails[:, :-1]), 1)
            guesses.append((token, odds))
        return Drafts(*(torch.cat(parts, 1) for parts in zip(*guesses, strict=True)))

    def _place_new_samples(self) -> tuple[list[Sequence[int]], ArrayLike]:
        """Fill the slots of the samples that have just begun. Return their prefixes and salts."""
        begun, self._begun = self._begun, {}
        prefixes = [prefix for _, prefix in begun.values()]
        salts = [[int(self._random.integers(1 << 63)), shared, 0] for shared, _ in begun.values()]
        if begun:
            slots = self._upload(list(begun))
            tails = [[*prefix[: -TAIL - 1 : -1], *[0] * TAIL][:TAIL] for prefix in prefixes]
            self._salts[slots] = self._upload(salts)
            self._tails[slots] = self._valid(self._upload(tails))
        return prefixes, salts

    def _count_prefixes(self, prefixes: list[Sequence[int]], salts: ArrayLike) -> None:
        """Count new samples' prefixes as their own text, all at once."""
        if not prefixes:
            return
        most = max(_PREFIX_TOKENS // len(prefixes), TAIL)
        padded = [np.pad(prefix[-most:], (TAIL, 0)) for prefix in prefixes]
        text = self._valid(self._upload(np.concatenate(padded)))
        salt_of_each = self._upload(np.repeat(salts, [len(each) for each in padded], 0))
        before_each = text.unfold(0, TAIL, 1)[:-1].flip(1)
        contexts = self._keys(before_each, salt_of_each[TAIL:], slice(len(OWN_CONTEXTS)))
        self._count(contexts, text[TAIL:, None])

    def _keys(self, tails: Tensor, salts: Tensor, some: slice = slice(None)) -> Tensor:
        """Hash each row's contexts."""
        both = torch.stack((tails, self._numbers_alike.take(tails)), 1)
        sums = pad((both * self._factors).cumsum(2), (1, 0)).flatten(1)
        spans = sums.index_select(1, self._stops[some]) - sums.index_select(1, self._starts[some])
        return _mixed(spans + salts.index_select(1, self._scopes[some]) + self._names[some])

    def _look_up(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Return each key's count and note. Both are 0 for a key that is not in the table."""
        entries = self._table.take(_place(keys))
        entries *= (entries >> (2 * _FIELD_BITS)) == (keys & _FIELD)
        return entries & _FIELD, (entries >> _FIELD_BITS) & _FIELD

    def _count(self, contexts: Tensor, tokens: Tensor) -> None:
        """Count each context, and each context with the token that followed it.

        The candidate of a sample's own context is the latest token, and of others the commonest.
        """
        keys = torch.stack((contexts, _with_token(contexts, tokens)))
        counts, (leaders, _) = self._look_up(keys)
        stays = self._look_up(_with_token(contexts, leaders))[0] > counts[1] + 1
        candidates = torch.where(stays & ~self._is_own[: contexts.shape[1]], leaders, tokens)
        notes = torch.stack((candidates, torch.full_like(candidates, self._step)))
        named = (keys & _FIELD) << _FIELD_BITS | notes
        places = _place(keys).flatten()
        self._table[places] = (named << _FIELD_BITS | counts.clamp(max=_FIELD // 2)).flatten()
        self._table.index_add_(0, places, torch.ones_like(places))  # a key may be there twice

    def _candidates(self, contexts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the tokens that most contexts name, their features, and which of them are real."""
        totals, named = self._look_up(contexts)
        is_seen = totals > 0
        agree = (named[:, :, None] == named[:, None]) & is_seen[:, None]
        is_first = is_seen & ~agree.tril(-1).any(2)
        votes, chosen = (agree.sum(2) * is_first).topk(_CANDIDATES)
        candidates = named.gather(1, chosen)
        counts, steps = self._look_up(_with_token(contexts[:, None], candidates[:, :, None]))
        is_named = candidates[:, :, None] == named[:, None]
        features = _features(totals[:, None], counts, is_named, (self._step - steps) & _FIELD)
        return candidates, (features + self._first_places).flatten(2), votes > 0

    def _odds(self, features: Tensor) -> Tensor:
        return self._weights.take(features).sum(2).sigmoid()

    def _train(self, contexts: Tensor, tokens: Tensor, is_new: Tensor) -> None:
        """Take a step of AdaGrad, which slowly forgets, towards the tokens that came."""
        candidates, features, is_real = self._candidates(contexts)
        errors = (candidates == tokens[:, None]).float() - self._odds(features)
        errors = (errors * (is_real & is_new[:, None]))[:, :, None].expand_as(features)
        slope = torch.zeros_like(self._weights).index_add_(0, features.flatten(), errors.flatten())
        self._squares.mul_(_MEMORY).addcmul_(slope, slope)
        self._weights.addcdiv_(slope, self._squares.sqrt() + 1, value=_LEARNING_RATE)

    def _valid(self, tokens: Tensor) -> Tensor:
        """Clamp tokens to the vocabulary. A draft outside it would stop the engine."""
        return tokens.long().clamp(0, self._last_token)

    def _upload(self, values: ArrayLike) -> Tensor:
        on_host = torch.from_numpy(np.array(values, np.int64))
        if self._device.type == "cuda":  # a copy from other memory may wait for the device
            on_host = on_host.pin_memory()
        return on_host.to(self._device, non_blocking=True)


def _features(totals: Tensor, counts: Tensor, is_named: Tensor, ages: Tensor) -> Tensor:
    """Describe each candidate in each context, which is the last axis.

    The features are how often it followed the context, how lately, and how that compares with two
    other contexts. That last one keeps the model from counting the same evidence twice.
    """
    has_followed = counts > 0
    sizes = (totals + 1).log2().ceil().long().clamp(max=_SIZES - 1)
    shares = (counts * (_SHARES - 1) / totals.clamp(min=1)).ceil().long().clamp(max=_SHARES - 1)
    often = (sizes * _SHARES + shares) * 2 + is_named
    lately = (ages + 2).log2().long().clamp(max=_AGES - 1) * has_followed
    states = has_followed * (1 + (counts == totals)) + (totals > 0)
    compared = (states * _STATES + states.roll(-1, 2)) * _STATES + states.roll(5, 2)
    return torch.stack((often, lately, compared), 3)


def _first_weights() -> Tensor:
    """Return the untrained weights: a context votes for a candidate by its share of the count."""
    often = torch.empty(_SIZES, _SHARES, 2)
    often[:] = torch.linspace(-0.1, 0.15, _SHARES)[:, None]
    often[..., 1] += 0.07  # the context's own candidate
    often[0] = -0.07  # a context that was never seen
    return pad(often.flatten(), (0, sum(_FEATURES[1:]))).repeat(len(CONTEXTS))


def _with_token(contexts: Tensor, tokens: Tensor) -> Tensor:
    return (contexts + tokens + 1) * _GOLDEN


def _mixed(keys: Tensor) -> Tensor:
    keys = (keys ^ (keys >> 32)) * _GOLDEN
    return keys ^ ((keys >> 32) & 0xFFFFFFFF)


def _place(keys: Tensor) -> Tensor:
    return (keys >> (64 - _TABLE_BITS)) & ((1 << _TABLE_BITS) - 1)
