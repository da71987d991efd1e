"""Each confidence against its formula, worked token by token over the whole vocabulary."""

import math
from statistics import fmean

import numpy as np
import pytest
from scipy.special import digamma, log_softmax

from manyvote.jobs.answers import Answer
from manyvote.jobs.sample import Sample
from manyvote.jobs.scoring.confidence import deepconf, logtoku
from manyvote.jobs.spec.sections.answers import AnswersSpec
from manyvote.jobs.voting.ballots import own_span
from tests.jobs.results.runs import BYTES, VOCAB, captured, scores_of

TEXT = "먼저 42개에서 시작해서, 계속 계산하면 <finalanswer>42</finalanswer>"
IDS = BYTES.encode(TEXT).ids
LOGITS = np.random.default_rng(0).normal(2, 3, (len(IDS), VOCAB))
LOG_P = log_softmax(LOGITS, axis=1)
TOP = [sorted(step, reverse=True)[:4] for step in LOG_P]


def scores(tokens):
    found = scores_of(Sample(TEXT, "stop_token", len(IDS), tokens=tokens), AnswersSpec())
    return {name.removeprefix("confidence_"): value for name, value in found.items()}


def uncertainty(logits):
    alphas = sorted(logits)[-2:]
    total = sum(alphas)
    aleatoric = -sum(a / total * (digamma(a + 1) - digamma(total + 1)) for a in alphas)
    return aleatoric, 2 / (total + 2)


def reference():
    first = len(TEXT[: TEXT.rindex("42")].encode())
    return {
        "logprob": fmean(step[token] for step, token in zip(LOG_P, IDS, strict=True)),
        "entropy": fmean(sum(math.exp(lp) * lp for lp in step) for step in LOG_P),
        # The divergence of the uniform distribution from the model's.
        "self_certainty": fmean(fmean(-math.log(VOCAB) - lp for lp in step) for step in LOG_P),
        "deepconf": fmean(-fmean(top) for top in TOP),
        "logtoku": -fmean(sorted(math.prod(uncertainty(step)) for step in LOGITS)[-25:]),
        "margin": fmean(math.exp(top[0]) - math.exp(top[1]) for top in TOP[first : first + 2]),
        "answer_start": TEXT.rindex("42"),
        "answer_end": TEXT.rindex("42") + 2,
    }


def test_every_score_matches_its_formula():
    assert scores(captured(LOGITS, IDS)) == pytest.approx(reference(), rel=1e-5)


def test_log_probabilities_give_the_scores_that_need_no_raw_logits():
    tokens = {
        "token_ids": np.array(IDS),
        "token_logprobs": LOG_P[np.arange(len(IDS)), IDS],
        "top_logprobs": np.array(TOP),
    }
    expected = reference() | dict.fromkeys(["entropy", "self_certainty", "logtoku"])
    assert scores(tokens) == pytest.approx(expected)


def test_what_was_not_captured_or_is_not_finite_has_no_score():
    assert set(scores({}).values()) == {None}
    assert set(scores(captured(LOGITS[:0], [])).values()) == {None}
    one = scores(captured(LOGITS, IDS, k=1))
    assert one["margin"] is one["logtoku"] is None
    masked = captured(LOGITS, IDS) | {"mean_logit": np.full(len(IDS), -np.inf)}
    assert scores(masked) == pytest.approx(reference() | {"self_certainty": None}, abs=1e-4)


@pytest.mark.parametrize("window", [None, 1, 8, 5000])
def test_deepconf_poolings_match_sliding_windows(window):
    each = [-fmean(top) for top in TOP]
    width = min(window or math.ceil(len(each) / 4), len(each))
    windows = [fmean(each[i : i + width]) for i in range(len(each) - width + 1)]
    expected = {
        "tail": windows[-1],
        "lowest": min(windows),
        "bottom10": fmean(sorted(windows)[: max(len(windows) // 10, 1)]),
    }
    found = {pooling: deepconf(captured(LOGITS, IDS), pooling, window) for pooling in expected}
    assert found == pytest.approx(expected, rel=1e-5)


def test_logtoku_measures_negative_logits_from_the_vocabularys_mean():
    tokens = captured(LOGITS - 100, IDS)
    expected = [uncertainty(step - step.mean()) for step in LOGITS]
    found = np.transpose(logtoku(tokens["top_logits"], tokens["mean_logit"]))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_logtoku_takes_a_negative_runner_up_as_no_evidence():
    aleatoric, epistemic = logtoku(np.array([[6.0, -3.0]]), np.array([-9.0]))
    assert (aleatoric[0], epistemic[0]) == (0, 2 / 8)


@pytest.mark.parametrize(
    ("stated", "value", "own"),
    [("she has 10 apples", "10", "10"), ("4/2", "2", "4/2"), ("1,000", "1000", "1,000")],
)
def test_a_margin_is_over_the_value_and_not_the_words_around_it(stated, value, own):
    text = f"Answer: {stated}"
    assert text[slice(*own_span(text, Answer(value, "phrase", True, (8, len(text)))))] == own
