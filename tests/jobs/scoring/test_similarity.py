"""The vote on prose."""

import random

import pytest

from manyvote import table
from manyvote.cluster.pipeline.revote import revote
from tests.deployed import command
from tests.replays import table_of
from tests.scored import column, scores, vote_on, warned, write

REPLIES = [
    "Bananas are yellow.",
    "<think>Bananas are yellow.</think>\nThe sky is blue, since air scatters light.",
    "The sky is blue since air scatters blue light the most.\n\nThe answer is 3.",
    "Air scatters blue light the most.",
    "<think>Bananas",
]


def rouge_l(a, b):
    row = [0] * (len(b) + 1)
    for word in a:
        above = row[:]
        for j, other in enumerate(b):
            row[j + 1] = above[j] + 1 if word == other else max(row[j], above[j + 1])
    return 2 * row[-1] / (len(a) + len(b))


def test_the_most_central_reply_wins_whole_and_agreement_is_withheld(tmp_path):
    run = vote_on(tmp_path, [{"question": "Why?", "samples": REPLIES}], "answers.kind=free")
    assert column(run, "answer") == [REPLIES[2]] and column(run, "agreement") == [None]
    assert column(run, "answers")[0][1] == "The sky is blue, since air scatters light."
    summary = run.summary
    assert (summary["method"], summary["agreement"], summary["by_agreement"]) == (
        "similarity",
        None,
        [],
    )
    assert summary["unparsed_rate"] == 0.2
    assert "withheld" in command("vote", run.location).stdout
    assert "Tally" not in command("show", run.location, 0).stdout
    assert warned(revote(run.location, ["vote.method=majority"]), "only identical replies")


def test_similarity_is_mean_rouge_l_and_more_samples_redo_nothing(tmp_path, anywhere):
    rng = random.Random(0)
    words = [
        rng.choices(["a", "b", "cat", "雨", "天", "비"], k=rng.randint(1, 90)) for _ in range(7)
    ]
    rows = [{"gold": "a", "samples": [" ".join(own).replace("雨 天", "雨天") for own in words]}]
    source = write(tmp_path / "s.jsonl", rows)
    revote(source, ["answers.kind=free", "sampling.n=4"], anywhere)
    run = revote(source, ["answers.kind=free"], anywhere)
    expected = [sum(rouge_l(a, b) for b in words if b is not a) / 6 for a in words]
    assert scores(run, "vote.similarity") == [pytest.approx(expected, abs=1e-6)]
    assert column(run, "sample_index") == [expected.index(max(expected))]
    assert len(table_of(anywhere, "scores/vote.similarity")) == 7
    assert run.summary["maj_at_k"] == [] and warned(run, "Set answers.grader")
    assert {row["value"] for row in table([run], "maj@3").rows} == {None}


def test_replies_without_a_word_are_not_alike(tmp_path):
    samples = ["...", "?!", "red fox", "red hen"]
    run = vote_on(tmp_path, [{"samples": samples}], "answers.kind=free")
    assert scores(run, "vote.similarity") == [pytest.approx([0, 0, 1 / 6, 1 / 6])]
