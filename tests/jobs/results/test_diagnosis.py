"""Warnings that name the key to change."""

import pickle
from collections import Counter

import numpy as np
import pytest

from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.results.diagnosis import NEAR_LONGEST, Symptoms, length_cap
from manyvote.jobs.sample import Sample
from manyvote.jobs.spec import Job
from manyvote.jobs.spec.sections.answers import AnswersSpec
from manyvote.jobs.voting.ballots import BallotReader

JOB = Job(model="model", data={"source": "questions.jsonl"}, engine={"name": "vllm"})


def question(ended_by="stop_token", parsed=True, identical=False, n=8):
    texts = [("Hm" if identical else "H" + "m" * i) + r" \boxed{1}." * parsed for i in range(n)]
    samples = [Sample(text, ended_by, 10) for text in texts]
    return Symptoms.of(
        [BallotReader(AnswersSpec(), AnswerFormat("number")).read(sample) for sample in samples]
    )


def run(bad, bad_count, good_count):
    return sum([bad] * bad_count + [question()] * good_count, Symptoms())


@pytest.mark.parametrize(
    ("bad", "healthy", "code", "key"),
    [
        (question("max_tokens", parsed=False), 4, "truncated", "sampling.max_tokens"),
        (question("max_tokens"), 0, "never_stops", "sampling.stop_token_ids"),
        (question("context"), 4, "context", "engine.args.max_model_len"),
        (question("repetition", parsed=False), 4, "repetition", "sampling.temperature"),
        (question(parsed=False), 4, "unparsed", "answers.pattern"),
        (question(identical=True), 4, "identical", "sampling.temperature"),
    ],
)
def test_each_trouble_gives_one_warning_that_names_its_key(bad, healthy, code, key):
    warnings = run(bad, 4, healthy).warnings(JOB)
    assert list(warnings) == [code] and key in warnings[code]
    assert list(run(bad, 400, 100 * healthy).warnings(JOB, final=True)) == [code]


@pytest.mark.parametrize(
    ("sampling", "advice", "not_advice"),
    [
        ({}, "above its default of 32,768", "(now"),
        ({}, "thinking_budget makes", "None"),
        ({"max_tokens": 200}, "(now 200), or set it to null", "32,768"),
        ({"max_tokens": 200, "thinking_budget": 190}, "Lower sampling.thinking_budget", "makes"),
    ],
)
def test_the_advice_on_length_fits_the_job(sampling, advice, not_advice):
    job = Job.model_validate(JOB.model_dump() | {"sampling": sampling})
    cut = Symptoms(questions=2, samples=8, stop_token=4, max_tokens=4, cut_off_thinking=4)
    text = " ".join(cut.warnings(job, final=True).values())
    assert advice in text and not_advice not in text


def test_samples_that_are_truncated_in_several_ways_add_up():
    cut = Symptoms(questions=10, samples=100, max_tokens=6, repetition=6)
    assert list(cut.warnings(JOB, final=True)) == ["truncated", "repetition"]


def test_a_healthy_run_gets_no_warning():
    assert run(question("max_tokens", parsed=False), 2, 98).warnings(JOB, final=True) == {}
    assert run(question("stop_string"), 20, 0).warnings(JOB, final=True) == {}
    assert run(question(identical=True, n=1), 50, 0).warnings(JOB, final=True) == {}


def test_one_bad_question_is_not_yet_evidence_but_is_reported_at_the_end():
    early = run(question(parsed=False), 1, 4)
    assert question(parsed=False, n=64).warnings(JOB) == early.warnings(JOB) == {}
    assert list(early.warnings(JOB, final=True)) == ["unparsed"]


def test_symptoms_cross_between_processes():
    symptoms = pickle.loads(pickle.dumps(run(question(parsed=False), 8, 0)))
    assert symptoms.warnings(JOB)["unparsed"].startswith("64 of 64 samples (100.0%)")


@pytest.mark.parametrize("seed", range(20))
def test_a_length_cap_is_seen_only_where_there_is_one(seed):
    def cap_of(lengths):
        near = lengths[lengths >= NEAR_LONGEST * lengths.max()]
        return length_cap(Counter(near.tolist()), len(lengths))

    lengths = np.random.default_rng(seed).lognormal(9, 0.6, 2000).astype(int)
    assert cap_of(lengths) is None
    found, truncated = cap_of(lengths.clip(max=16_000)), (lengths >= 16_000).sum()
    assert found["tokens"] == 16_000 and truncated <= found["samples"] <= 1.15 * truncated
