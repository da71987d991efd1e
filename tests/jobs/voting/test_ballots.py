"""The one path from samples to ballots, and that everything which votes takes it."""

import json
import random
from collections import Counter

import pytest

import manyvote
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.sample import Sample
from manyvote.jobs.spec.sections.answers import AnswersSpec
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.voting.ballots import Ballot, BallotReader, Ballots, in_order
from tests.deployed import command
from tests.replays import recordings, replay_job

COUNTING = """
def last_word(text):
    with open({log!r}, "a") as file:
        print(text, file=file)
    return text.split()[-1]
"""


def read(text, **settings):
    return BallotReader(AnswersSpec(**settings), AnswerFormat("number")).read(
        Sample(text, "stop_token", 5)
    )


def test_strict_rejects_only_a_concluding_value():
    concluding, marked = "That makes 17.", "The answer is 17."
    assert (read(concluding).answer, read(concluding).other_answer) == ("17", None)
    strict = read(concluding, strict=True)
    assert (strict.answer, strict.other_answer) == (None, "17")
    assert read(marked, strict=True).answer == read(marked).other_answer == "17"


def test_equivalent_answers_pool_and_nothing_is_read_past_the_stop():
    waiting = map(Ballot, ["1/2", None, "0.5", "0.5", "7", "8"])
    ballots = Ballots("number", StoppingSpec(rule="window", window=2), 6).add(waiting)
    assert [ballot.answer_class for ballot in ballots.add(waiting).counted] == [0, None, 0, 0]
    assert next(waiting).answer == "7"


def test_stored_ballots_count_in_index_order_up_to_a_hole():
    stored = {index: Ballot(str(index)) for index in (4, 1, 0, 2)}
    assert [ballot.answer for ballot in in_order(stored)] == ["0", "1", "2"]


def test_a_run_a_simulation_and_the_function_agree_on_every_vote(tmp_path):
    rng, spellings = random.Random(0), ["#### 1/2", r"\boxed{0.5}", "So 3.", "#### 4", "Unsure"]
    rows = [{"gold": "0.5", "samples": rng.choices(spellings, k=6)} for _ in range(60)]
    source = replay_job(tmp_path, rows)["data"]["source"]
    assert command("vote", source, "--out", tmp_path / "run").returncode == 0
    results = manyvote.open_run(tmp_path / "run").results().to_pylist()
    for row, result in zip(rows, results, strict=True):
        voted = manyvote.vote(row["samples"], "number")
        assert [voted.answer, voted.votes, voted.text] == [
            result[column] for column in ("answer", "votes", "text")
        ]
        assert [manyvote.grade(text, "0.5") for text in row["samples"]] == result["samples_correct"]

    untied = [(row, r["correct"]) for row, r in zip(rows, results, strict=True) if not r["tied"]]
    replay_job(tmp_path, [row for row, _ in untied])  # only a tie depends on the ordering
    simulated = json.loads(command("simulate", source, "--orderings", 3, "--json").stdout)
    assert simulated["accuracy"] == pytest.approx(sum(right for _, right in untied) / len(untied))
    assert simulated["rules"]["decided"]["answers_changed"] == 0


@pytest.fixture
def counted(tmp_path, monkeypatch, request):
    """An `answers.function`, and how often it has seen each text since it was last asked."""
    log, module = tmp_path / "reads", f"counting_{abs(hash(request.node.name))}"
    (tmp_path / f"{module}.py").write_text(COUNTING.format(log=str(log)))
    monkeypatch.chdir(tmp_path)

    def reads():
        counts = Counter(log.read_text().splitlines())
        log.unlink()
        return {count for text, count in counts.items() if text.startswith("Sample")}

    return f"{module}:last_word", reads


def test_voting_and_simulating_read_a_sample_once(tmp_path, counted):
    function, reads = counted
    source = replay_job(tmp_path, recordings(10, 8))["data"]["source"]
    for arguments in (["vote", source, "--out", "run"], ["vote", "run"], ["simulate", source]):
        assert command(*arguments, f"answers.function={function}").returncode == 0
        assert reads() == {1}


def test_a_run_reads_a_sample_once_as_it_is_drawn_and_once_to_vote(tmp_path, counted, on_ray):
    function, reads = counted
    job = replay_job(tmp_path, recordings(10, 16), stopping={"rule": "auto"}, synthetic_logits=True)
    manyvote.run(job | {"answers": {"function": function}}, "run")
    assert reads() == {2}
