"""A reply's log-probabilities, as per-token columns. A placeholder is never stored as a figure.

A sampled token with a placeholder gets the most that it could have had. That is the least of the
lowest listed probability, the probability left over (at least 1e-7), and 1/21.
"""

import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ID = b"token_id:"  # how vLLM spells a token when asked for ids
_PLACEHOLDER = -9999
"""OpenAI's figure for a token outside the likeliest 20, and vLLM's for minus infinity."""
_OUTSIDE_TOP_20, _ROUNDING = 1 / 21, 1e-7
_Scored = tuple[bytes, float | None]


class Logprobs:
    def __init__(self, k: int) -> None:
        self._k = k
        self._sampled, self._top, self._listed = array("f"), array("f"), array("i")
        self._sampled_bytes: list[bytes] = []
        self._top_bytes: list[bytes] = []
        self._known: dict[bytes, bytes] = {}  # so that a token's repeats share one object

    def __len__(self) -> int:
        return len(self._sampled)

    def take(self, logprobs: dict[str, Any]) -> None:
        if not self._k:
            return
        for (token, logprob), alternatives in _positions(logprobs):
            real = [(t, p) for t, p in alternatives if p is not None and p > _PLACEHOLDER]
            if logprob is not None and logprob <= _PLACEHOLDER:
                logprob = _at_most([p for _, p in real])
            top = sorted(real, key=lambda scored: -scored[1])[: self._k]
            self._sampled.append(math.nan if logprob is None else logprob)
            self._sampled_bytes.append(self._known.setdefault(token, token))
            self._listed.append(len(top))
            self._top.extend(p for _, p in top)
            self._top_bytes.extend(self._known.setdefault(t, t) for t, _ in top)

    def columns(self) -> dict[str, NDArray[Any]]:
        """Return the columns. Shorter lists of alternatives are padded to the longest."""
        if not self._sampled:
            return {}
        listed = np.arange(max(self._listed)) < np.array(self._listed)[:, None]

        def padded(values: Any, padding: Any, dtype: type) -> NDArray[Any]:
            table: NDArray[Any] = np.full(listed.shape, padding, dtype)
            table[listed] = np.array(values, dtype)
            return table

        columns: dict[str, NDArray[Any]] = {"token_logprobs": np.array(self._sampled, np.float32)}
        if not all(token.startswith(_ID) for token in self._known):
            columns["token_bytes"] = np.array(self._sampled_bytes, object)
        if listed.size:
            columns["top_logprobs"] = padded(self._top, -np.inf, np.float32)
            if "token_bytes" in columns:
                columns["top_bytes"] = padded(self._top_bytes, b"", object)
            else:
                ids = [int(token[len(_ID) :]) for token in self._top_bytes]
                columns["top_ids"] = padded(ids, -1, np.int32)
        return columns


def _at_most(listed: list[float]) -> float:
    """Return the largest log-probability of a token that is less likely than those listed."""
    left = 1 - sum(math.exp(min(logprob, 0)) for logprob in listed)
    return min([math.log(min(max(left, _ROUNDING), _OUTSIDE_TOP_20)), *listed])


def _positions(logprobs: dict[str, Any]) -> Iterator[tuple[_Scored, list[_Scored]]]:
    """Yield each token and its alternatives, from the chat or the completions format."""
    for part in ("reasoning_content", "content"):
        for entry in logprobs.get(part) or ():
            yield _scored(entry), [_scored(other) for other in entry.get("top_logprobs") or ()]
    tokens, tops = iter(logprobs.get("tokens") or ()), iter(logprobs.get("top_logprobs") or ())
    for logprob in logprobs.get("token_logprobs") or ():
        top = next(tops, None) or {}
        yield (_encoded(next(tokens, "")), logprob), [(_encoded(t), p) for t, p in top.items()]


def _scored(entry: dict[str, Any]) -> _Scored:
    token = _encoded(entry.get("token") or "")
    # A token's text cannot hold part of a character.
    exact = None if token.startswith(_ID) else entry.get("bytes")
    return bytes(exact) if exact else token, entry["logprob"]


def _encoded(token: str) -> bytes:
    return token.encode(errors="replace")
