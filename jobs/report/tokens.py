"""Tokens, packed for the page: whole numbers, column by column and byte by byte, to compress."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runs.inspection.logits import log_probabilities
from ..store.contents.tokenizer import TokenBytes, covering
from .page import pack

MOST_ALTERNATIVES = 10
FEWEST_BARS, MOST_BARS, BAR_TOKENS = 16, 64, 4
MOST_PEAKS = 8
LOWEST_PEAK = 0.25
"""In nats. It is the least uncertainty at which `shading.js` shades a token."""
_MISSING = -(2**31)


def bytes_each(top_k: int) -> int:
    """Estimate what one token adds to the page."""
    return 10 + 5 * min(top_k, MOST_ALTERNATIVES)


def strip_bytes(lengths: NDArray[Any]) -> NDArray[Any]:
    """Estimate what the strips of samples of these lengths add to the page."""
    return np.asarray(12 * _bars(lengths))


def _bars(lengths: int | NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.minimum(lengths, np.clip(lengths // BAR_TOKENS, FEWEST_BARS, MOST_BARS)))


class Vocabulary:
    """The tokens that the page uses, as ids or as bytes, numbered in the order that it met them."""

    def __init__(self, spelling: TokenBytes | None) -> None:
        self.spelling = spelling
        self._numbers: dict[Any, int] = {}

    def numbers(self, ids: NDArray[Any]) -> NDArray[np.int32]:
        distinct, places = np.unique(ids, return_inverse=True)
        numbers = [self._numbers.setdefault(i, len(self._numbers)) for i in distinct.tolist()]
        return np.array(numbers, np.int32)[places].reshape(ids.shape)

    def pieces(self, tokens: Any) -> list[bytes]:
        return self.spelling.pieces(tokens) if self.spelling else list(tokens)

    def packed(self) -> str:
        return pack([piece.decode("latin-1") for piece in self.pieces(list(self._numbers))])


def strips(
    stored: dict[str, NDArray[Any]], text: Sequence[str], vocabulary: Vocabulary
) -> dict[str, Any] | None:
    """Summarise a sample's uncertainty in bars of equal length, by each measure that it has."""
    ids = stored.get("token_ids" if vocabulary.spelling else "token_bytes", np.empty(0))
    if len(ids) < 2 or not {"token_logits", "token_logprobs"} & {*stored}:
        return None
    sizes = np.fromiter(map(len, vocabulary.pieces(ids)), int)
    # A server may give no tokens for its reasoning.
    untold = max(len("".join(text).encode()) - sizes.sum(), 0)
    offsets = untold + sizes.cumsum() - sizes
    measures = {"entropy": stored.get("entropy", ()), "surprise": -log_probabilities(stored)[0]}
    found = {
        name: _strip(nats, offsets) for name, nats in measures.items() if len(nats) == len(ids)
    }
    return found or None


def _strip(measured: Any, offsets: NDArray[Any]) -> dict[str, list[int]]:
    """Return the bars' means, in hundredths of a nat, and where each bar's least sure token is.

    That place is given as a step, and in bytes of the text. The peaks are the bars that hold the
    least sure tokens of all, since a mean hides one doubtful token among sure ones.
    """
    nats = np.nan_to_num(np.asarray(measured, float), posinf=0, neginf=0).clip(0, 100)
    count = int(_bars(len(nats)))
    edges = np.linspace(0, len(nats), count + 1).astype(int)
    means = np.add.reduceat(nats, edges[:-1]) / np.diff(edges)
    steps = edges[:-1] + [bar.argmax() for bar in np.split(nats, edges[1:-1])]
    highest, *others = np.argsort(-nats[steps], kind="stable")[: min(MOST_PEAKS, 1 + count // 4)]
    peaks = [highest, *(bar for bar in others if nats[steps[bar]] >= LOWEST_PEAK)]
    return {
        "means": (100 * means).round().astype(int).tolist(),
        "steps": steps.tolist(),
        "offsets": offsets[steps].tolist(),
        "peaks": sorted(map(int, peaks)),
    }


def pack_tokens(
    samples: Mapping[int, Mapping[str, Any]],
    arrays: Mapping[int, dict[str, NDArray[Any]]],
    vocabulary: Vocabulary,
) -> str | None:
    """Pack a line of JSON that lists the samples, then each one's matrix, for `tokens.js`."""
    header, matrices, form = [], [], "ids" if vocabulary.spelling else "bytes"
    for index, stored in sorted(arrays.items()):
        if not len(ids := stored.get(f"token_{form}", np.empty(0))):
            continue
        sampled, top = log_probabilities(stored)
        top_ids = stored.get(f"top_{form}", np.empty((len(ids), 0)))[:, :MOST_ALTERNATIVES]
        unknown = np.full(len(ids), np.nan)
        measures = [sampled, *(stored.get(name, unknown) for name in ("logsumexp", "entropy"))]
        nats = np.column_stack([*measures, top[:, : top_ids.shape[1]]])
        # Thousandths, and negated, so that the high bytes of a log-probability are zeros.
        fixed = np.where(np.isfinite(nats), np.clip(-1000 * nats, -2e9, 2e9).round(), _MISSING)
        matrix = np.column_stack([vocabulary.numbers(np.column_stack([ids, top_ids])), fixed])
        planes = np.ascontiguousarray(matrix.T, "<i4").view(np.uint8).reshape(-1, 4).T
        matrices.append(planes.tobytes())

        folded, before, answer, after = samples[index]["text"]
        pieces, before = vocabulary.pieces(ids), folded + before
        if form == "bytes":  # a server may give no tokens for its reasoning, which comes first
            spelled, text = b"".join(pieces).decode(errors="replace"), before + answer + after
            if text.endswith(spelled) and (untold := len(text) - len(spelled)) <= len(before):
                folded, before = folded[untold:], before[untold:]
        span = (len(before), len(before) + len(answer))
        marked = covering(pieces, before + answer + after, span) or slice(0, 0)
        ends = np.fromiter(map(len, pieces), int).cumsum()
        fold = int(ends.searchsorted(len(folded.encode()), "right")) if folded else 0
        edges = np.flatnonzero(np.diff(stored.get("inserted", []), prepend=False, append=False))
        places = fold, marked.start, marked.stop, edges.reshape(-1, 2).tolist()
        header.append([index, len(ids), top_ids.shape[1], *places])
    return pack(b"".join([json.dumps(header).encode(), b"\n", *matrices])) if header else None
