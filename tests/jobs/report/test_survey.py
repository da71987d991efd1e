"""The filters that need more than a row of results."""

import json

import pytest

from manyvote import open_run
from manyvote.jobs.report.survey import survey
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import command, finished
from tests.scored import vote_on


def filtered(run, name):
    listed = json.loads(command("show", run.location, "--filter", name, "--json"))
    return sorted(question["question_id"] for question in listed)


def test_only_truncated_samples_that_were_voted_on_count(tmp_path):
    endings = ["max_tokens", "context", "repetition", "stop_string"]
    samples = [[says(1), says(1, ended_by=ending)] for ending in endings]
    run = finished(tmp_path / "whole", samples)
    assert filtered(run, "truncated") == ["q0", "q1", "q2"]
    assert filtered(finished(tmp_path / "first", samples, sampling={"n": 1}), "truncated") == []


@pytest.mark.parametrize("known", ["lengths", "endings", "nothing"])
def test_recorded_samples_are_at_a_cap_exactly_when_the_summary_says_so(tmp_path, known):
    lengths = {"a": [*range(1000, 9500, 100)], "b": [2000, *[9900] * 14], "c": [9850, 9600]}
    rows = [
        {"id": name, "samples": ["x" * 4 * n + " #### 1" for n in own]}
        | ({} if known == "nothing" else {"tokens": own})
        | ({"finish_reason": ["length", "stop"]} if (known, name) == ("endings", "c") else {})
        for name, own in lengths.items()
    ]
    run = open_run(vote_on(tmp_path, rows).location)
    counts = survey(run).truncated.counts.tolist()
    assert counts == {"lengths": [0, 14, 1], "endings": [0, 0, 1], "nothing": [0, 0, 0]}[known]
    assert run.summary["lengths"]["cap"] == (
        {"tokens": 9900, "samples": sum(counts)} if known == "lengths" else None
    )


def ensemble(folder, members, *settings):
    runs = [
        vote_on(folder, [{"id": q, "samples": s} for q, s in own.items()], *settings, name=name)
        for name, own in members.items()
    ]
    return open_run(runs[0].location).vote({}, folder / "both", others=[runs[1].location])


def test_members_disagree_by_their_own_votes_and_not_by_spelling(tmp_path):
    a = {"same": "1 1 2", "spelled": "0.5 0.5 3", "differ": "1 1 2", "silent": "1 1 1"}
    b = {"same": "3 1 1", "spelled": "1/2 1/2 4", "differ": "2 2 1", "silent": "? ? ?"}
    members = {
        name: {q: [f"So {name} says #### {n}" for n in own.split()] for q, own in said.items()}
        for name, said in (("a", a), ("b", b))
    }
    assert filtered(ensemble(tmp_path, members), "members-disagree") == ["differ", "silent"]
    assert filtered(open_run(tmp_path / "a"), "members-disagree") == []


def test_a_members_answer_made_of_several_samples_is_compared_as_a_whole(tmp_path):
    whole = {"x": 1, "y": 1, "z": 1}
    scattered = [json.dumps(whole | {field: 2}) for field in whole]
    members = {
        "a": {"same": scattered, "differ": scattered},
        "b": {"same": [json.dumps(dict(reversed(whole.items())))], "differ": scattered[:1]},
    }
    run = ensemble(tmp_path, members, "answers.kind=json")
    assert filtered(run, "members-disagree") == ["differ"]
