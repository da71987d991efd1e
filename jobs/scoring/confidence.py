"""How sure the model was of a sample, from its captured logits. Higher is always surer.

Each score is computed with numpy over the whole sample. A score is None if the captured columns
cannot give it, or if it is not finite.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma

from ..sample import Sample
from ..spec.sections.vote import Pooling
from ..store.contents.token_columns import without_inserted
from ..store.contents.tokenizer import TokenBytes
from ..store.schemas import SCORES

Tokens = Mapping[str, NDArray[Any]]
Floats = NDArray[np.float64]
Span = tuple[int, int]

LONGEST_WINDOW = 2048
LEAST_RELIABLE = 25  # how many of a sample's tokens decide its LogTokU score


def confidences(
    sample: Sample, span: Span | None, spelling: TokenBytes | None, vocab_size: int | None
) -> dict[str, Any]:
    """Return the `SCORES` columns. They depend on no `vote` setting. `span` is the answer's."""
    tokens, (start, end) = without_inserted(sample.tokens), span or (None, None)
    if not any(len(column) for column in tokens.values()):
        return dict.fromkeys(SCORES.names)
    return {
        "confidence_logprob": logprob(tokens),
        "confidence_entropy": _mean(-tokens["entropy"]) if "entropy" in tokens else None,
        "confidence_self_certainty": self_certainty(tokens, vocab_size),
        "confidence_deepconf": deepconf(tokens),
        "confidence_logtoku": reliability(tokens),
        "confidence_margin": margin(sample.tokens, sample.text, span, spelling),
        "answer_start": start,
        "answer_end": end,
    }


def logprob(tokens: Tokens) -> float | None:
    if "logsumexp" in tokens:
        return _mean(tokens["token_logits"].astype(np.float64) - tokens["logsumexp"])
    return _mean(tokens["token_logprobs"]) if "token_logprobs" in tokens else None


def self_certainty(tokens: Tokens, vocab_size: int | None) -> float | None:
    if "mean_logit" not in tokens:
        return None
    # log V is the same for every sample of a run, so no vote changes where it is unknown.
    gap = tokens["logsumexp"].astype(np.float64) - tokens["mean_logit"]
    return _mean(gap - math.log(vocab_size or 1))


def deepconf(tokens: Tokens, pooling: Pooling = "mean", window: int | None = None) -> float | None:
    top = _top_logprobs(tokens)
    if top is None:
        return None
    # A server may list fewer alternatives for some tokens, and a masked token's logit is -inf.
    listed = np.isfinite(top)
    if listed.all():
        each = -top.mean(axis=1)
    else:
        sizes = listed.sum(axis=1)
        each = -np.where(listed, top, 0).sum(axis=1)[sizes > 0] / sizes[sizes > 0]
    if pooling == "mean" or not len(each):
        return _mean(each)
    width = min(window or min(math.ceil(len(each) / 4), LONGEST_WINDOW), len(each))
    totals = np.concatenate([[0], each.cumsum()])
    windows = (totals[width:] - totals[:-width]) / width
    if pooling == "tail":
        return _mean(windows[-1:])
    return _mean(np.sort(windows)[: 1 if pooling == "lowest" else max(len(windows) // 10, 1)])


def logtoku(top_logits: NDArray[Any], mean_logit: NDArray[Any] | None) -> tuple[Floats, Floats]:
    """Return each token's aleatoric and epistemic uncertainty, from its two largest raw logits.

    A negative logit is no evidence. Where even the largest is not positive, as always in GPT-2, the
    logits are measured from the vocabulary's mean instead, which changes no probability.
    """
    logits = top_logits[:, :2].astype(np.float64)
    if mean_logit is not None:
        logits -= np.where((logits[:, 0] <= 0) & np.isfinite(mean_logit), mean_logit, 0)[:, None]
    evidence, k = np.maximum(logits, 0), logits.shape[1]
    total = evidence.sum(axis=1, keepdims=True)
    shares = np.divide(evidence, total, out=np.full_like(evidence, 1 / k), where=total > 0)
    aleatoric = (shares * (digamma(total + 1) - digamma(evidence + 1))).sum(axis=1)
    return aleatoric, k / (total[:, 0] + k)


def reliability(tokens: Tokens) -> float | None:
    """Return LogTokU's score for a sample, which its least reliable tokens decide."""
    top = tokens.get("top_logits")
    if top is None or top.shape[1] < 2:
        return None
    aleatoric, epistemic = logtoku(top, tokens.get("mean_logit"))
    return _mean(-np.sort(aleatoric * epistemic)[-LEAST_RELIABLE:])


def margin(
    tokens: Tokens, text: str, span: Span | None, spelling: TokenBytes | None
) -> float | None:
    """Return the lead of the likeliest token over the next, on the tokens that spell the answer."""
    if not (span and spelling and "token_ids" in tokens):
        return None
    where = spelling.covering(tokens["token_ids"], text, span)
    top = _top_logprobs({name: column[where] for name, column in tokens.items()}) if where else None
    if top is None or top.shape[1] < 2:
        return None
    return _mean(np.exp(top[:, 0]) - np.nan_to_num(np.exp(top[:, 1])))


def _top_logprobs(tokens: Tokens) -> Floats | None:
    top: Floats | None = None
    if "top_logits" in tokens and "logsumexp" in tokens:
        top = tokens["top_logits"].astype(np.float64) - tokens["logsumexp"][:, None]
    elif "top_logprobs" in tokens:
        top = tokens["top_logprobs"].astype(np.float64)
    return top if top is not None and top.size else None


def _mean(values: NDArray[Any]) -> float | None:
    mean = float(values.sum(dtype=np.float64)) / len(values) if len(values) else math.nan
    return mean if math.isfinite(mean) else None
