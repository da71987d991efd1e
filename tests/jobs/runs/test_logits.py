"""`Run.logits` against the whole-vocabulary logits that the stored columns were cut from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import digamma, log_softmax, logsumexp, softmax

from manyvote.jobs.errors import InputError
from manyvote.jobs.sample import Sample
from manyvote.jobs.store.contents.samples import Record
from tests.jobs.results.runs import BYTES, VOCAB, captured, publish, says, with_logits
from tests.jobs.runs.runs import finished

TEXT = "정답은 7, 答えは7"
IDS = BYTES.encode(TEXT).ids
STEPS = np.arange(len(IDS))
WHOLE = np.random.default_rng(0).normal(2, 2, (len(IDS), VOCAB))
WHOLE[STEPS[1:], IDS[1:]] += 12
WHOLE[0, IDS[0]] = -3  # the first token is outside the top k
TOP = np.sort(WHOLE, axis=1)[:, :-5:-1]
SAMPLE = Sample(TEXT, "stop_token", len(IDS), tokens=captured(WHOLE, IDS))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    samples = [[with_logits(f"{row} {index}") for index in range(3)] for row in range(7)]
    samples[5][1] = SAMPLE
    ids = {"question_id": [str(row) for row in reversed(range(7))]}
    return finished(tmp_path_factory.mktemp("run"), samples, columns=ids, part_rows=2, files=4)


def test_temperature_one_is_exact_over_the_vocabulary(run):
    found = run.logits("1", 1)
    assert found.exact
    assert found.token_ids.tolist() == IDS
    np.testing.assert_allclose(found.top_logits, TOP, rtol=1e-6)
    np.testing.assert_allclose(found.token_logprobs, log_softmax(WHOLE, 1)[STEPS, IDS], atol=1e-5)
    np.testing.assert_allclose(found.top_probs, np.sort(softmax(WHOLE, 1))[:, :-5:-1], atol=1e-5)


@pytest.mark.parametrize(("temperature", "drawn_at"), [(0.6, 0.6), (5, 5), (0.001, 0.01)])
def test_the_jobs_own_temperature_is_exact_over_the_vocabulary(tmp_path, temperature, drawn_at):
    total = {"tempered_logsumexp": logsumexp(WHOLE / drawn_at, 1).astype(np.float32)}
    sample = replace(SAMPLE, tokens=SAMPLE.tokens | total)
    run = finished(tmp_path, [[sample, SAMPLE]], sampling={"n": 2, "temperature": temperature})
    found, truth = run.logits("q0", 0, temperature), log_softmax(WHOLE / drawn_at, 1)
    assert found.exact and found.top_probs.max() <= 1
    np.testing.assert_allclose(found.token_logprobs, truth[STEPS, IDS], atol=1e-5 / drawn_at)
    np.testing.assert_allclose(found.top_logprobs, np.sort(truth)[:, :-5:-1], atol=1e-5 / drawn_at)
    assert not run.logits("q0", 0, 0.9).exact and not run.logits("q0", 1, temperature).exact


@pytest.mark.parametrize("temperature", [0.3, 0.7, 5])
def test_other_temperatures_are_renormalised_over_the_top_k(run, temperature):
    found = run.logits("1", 1, temperature)
    assert not found.exact
    np.testing.assert_allclose(found.top_probs, softmax(TOP / temperature, 1), atol=1e-5)
    np.testing.assert_allclose(found.token_probs[1:], found.top_probs[1:, 0])
    outsider = log_softmax(np.append(TOP[0], -3) / temperature)[-1]
    assert found.token_logprobs[0] == pytest.approx(outsider, abs=1e-4)
    np.testing.assert_allclose(found.top_logits, TOP, rtol=1e-6)


@pytest.mark.parametrize("temperature", [0, 1e-320])
def test_greedy_puts_everything_on_the_likeliest(run, temperature):
    found = run.logits("1", 1, temperature)
    assert found.top_probs.tolist() == [[1, 0, 0, 0]] * len(IDS)
    assert found.token_probs.tolist() == [0] + [1] * (len(IDS) - 1)


def test_uncertainty_follows_the_logtoku_paper(run):
    found, alpha = run.logits("1", 1), TOP[:, :2]
    total = alpha.sum(axis=1, keepdims=True)
    aleatoric = -(alpha / total * (digamma(alpha + 1) - digamma(total + 1))).sum(axis=1)
    np.testing.assert_allclose(found.aleatoric, aleatoric, rtol=1e-5)
    np.testing.assert_allclose(found.epistemic, 2 / (total[:, 0] + 2), rtol=1e-5)


def test_a_character_that_spans_tokens_is_spelled_once(run):
    found = run.logits("1", 1)
    assert found.tokens[:3].tolist() == [r"\xec", r"\xa0", r"\x95"]
    assert found.characters[:3].tolist() == ["", "", "정"]
    assert "".join(found.characters) == TEXT
    assert found.top_tokens[1:, 0].tolist() == found.tokens[1:].tolist()


def test_every_sample_is_found_by_its_id_as_text_or_as_a_number(run):
    for row in set(range(7)) - {5}:
        assert [run.logits(6 - row, i).text for i in range(3)] == [f"{row} {i}" for i in range(3)]


def test_other_questions_files_are_never_opened(tmp_path):
    run = finished(tmp_path, [[with_logits("old")]] * 9)
    for name in run.folder.files("samples"):
        run.folder.delete(name)
    for row in range(9):
        name = publish(run.folder, [Record(row, f"q{row}", 0, None, with_logits(f"row {row}"))])
        if row != 4:
            Path(run.folder.path(name)).write_bytes(b"damaged")
    assert run.logits("q4", 0).text == "row 4"


def test_a_servers_log_probabilities_are_never_called_logits(tmp_path):
    top = np.log([[0.5, 0.25, 0.125], [0.9, 0.05, np.nan]]).astype(np.float32)
    tokens = {"token_logprobs": top[:, 1].copy(), "top_logprobs": top}
    run = finished(tmp_path, [[replace(says(1), tokens=tokens)]])
    found = run.logits("q0", 0)
    assert found.token_logits is found.top_logits is found.aleatoric is found.tokens is None
    np.testing.assert_allclose(found.token_probs, [0.25, 0.05], rtol=1e-6)
    np.testing.assert_allclose(
        run.logits("q0", 0, 0.5).top_probs[0], np.array([16, 4, 1]) / 21, 1e-6
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("11", 0), "no question '11'.* 7 question ids. The first are '6'"),
        (("1", 3), "no sample 3.* from 0 to 2"),
        (("1", -1), "no sample -1"),
        (("1", 2**40), "from 0 to 2"),
        (("1", 0, -1), "positive"),
        (("1", 0, float("nan")), "positive"),
    ],
)
def test_a_wrong_argument_is_told_what_would_be_right(run, arguments, message):
    with pytest.raises(InputError, match=message):
        run.logits(*arguments)


def test_a_run_without_logits_names_the_key(tmp_path):
    with pytest.raises(InputError, match=r"logits\.top_k=0"):
        finished(tmp_path, [[says(1)]], logits={"top_k": 0}).logits("q0", 0)
