"""The rows of `results/`."""

import os
import random
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

from manyvote.jobs.errors import InputError, ManyvoteError
from manyvote.jobs.results import part
from manyvote.jobs.store.contents.samples import Record
from manyvote.jobs.store.errors import NOT_RECORDED
from manyvote.jobs.store.schemas import RESULTS, TOKENS
from manyvote.jobs.store.storage.parquet import DamagedFileError
from tests.jobs.results.runs import (
    aggregated,
    build_run,
    fail_questions,
    publish,
    says,
    with_logits,
)


def test_results_match_a_plain_count_however_samples_are_filed(tmp_path, monkeypatch):
    monkeypatch.setattr(part, "SAMPLES_AT_ONCE", 15)
    rng = random.Random(1)
    answers = [[rng.choice([1, 2, 3, None]) for _ in range(5)] for _ in range(40)]
    samples = [[says(answer) for answer in each] for each in answers]
    summary, rows = aggregated(build_run(tmp_path, samples, ["2"] * 40, part_rows=7, files=5))

    assert (summary["samples_stored"], summary["generated_tokens"]) == (200, 2000)
    assert [row["question_id"] for row in rows] == [f"q{i}" for i in range(40)]
    for row, each in zip(rows, answers, strict=True):
        tally = Counter(answer for answer in each if answer).most_common()
        winner, votes = tally[0]
        assert row["answer"] == str(winner)
        assert (row["votes"], row["num_samples"], row["agreement"]) == (votes, 5, votes / 5)
        assert row["correct"] is (winner == 2)
        assert row["tied"] is (len(tally) > 1 and tally[1][1] == votes)
        assert row["tally"] == [{"answer": str(a), "votes": n} for a, n in tally]
        assert row["answers"] == [answer and str(answer) for answer in each]
        assert row["samples_correct"] == [answer == 2 for answer in each]
        assert row["sample_index"] == each.index(winner)


def test_blanks_never_win_and_with_no_answer_the_first_sample_stands(tmp_path):
    samples = [[says(None), says(None), says(7)], [says(None, text=t) for t in ("a", "b", "c")]]
    _, (some, none) = aggregated(build_run(tmp_path, samples, ["7", "0"]))

    assert (some["answer"], some["votes"], some["sample_index"]) == ("7", 1, 2)
    assert (none["answer"], none["votes"], none["correct"], none["tied"]) == (None, 0, False, False)
    assert (none["sample_index"], none["text"], none["tally"]) == (0, "a", [])


def test_each_row_carries_its_own_winners_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(part, "GROUP_TOKENS", 40)
    samples = [
        [with_logits(f"{'x' * row} \\boxed{{{a}}}", seed=row * 9 + i) for i, a in enumerate(each)]
        for row, each in enumerate([(1, 1, 2), (1, 2, 2), (3, 3, 3), (4, 5, 5)] * 3)
    ]
    _, rows = aggregated(build_run(tmp_path, samples, files=4))

    assert pq.ParquetFile(next((tmp_path / "results").iterdir())).num_row_groups > 2
    assert [row["sample_index"] for row in rows] == [0, 1, 0, 1] * 3
    for row, each in zip(rows, samples, strict=True):
        winner = each[row["sample_index"]]
        assert row["text"] == winner.text
        for name in TOKENS.names:
            assert row[name] == (winner.tokens[name].tolist() if name in winner.tokens else None)


def test_a_majority_vote_reads_no_logits_of_files_without_a_winner(tmp_path):
    folder = build_run(tmp_path, [[with_logits("\\boxed{1}")]], sampling={"n": 2})
    loser = tmp_path / publish(folder, [Record(0, "q0", 1, None, with_logits("\\boxed{2}"))])
    group = pq.read_metadata(loser).row_group(0)
    with loser.open("r+b") as file:
        for column in map(group.column, range(group.num_columns)):
            if column.path_in_schema.split(".")[0] in TOKENS.names:
                file.seek(column.data_page_offset + column.total_compressed_size // 4)
                file.write(b"\xff" * 8)

    assert aggregated(folder)[1][0]["answer"] == "1"
    assert aggregated(folder, vote={"method": "deepconf"})[1][0]["answer"] == "1"
    with pytest.raises(DamagedFileError):
        aggregated(folder, vote={"method": "deepconf", "pooling": "tail"})


def test_a_failed_question_is_wrong_only_if_it_must_fail_again(tmp_path):
    samples = [[says(1), says(1)], [says(1)], []]
    folder = build_run(tmp_path, samples, ["1"] * 3, {"level": [1, 2, 3]}, part_rows=1)
    fail_questions(folder, {1: "It crashed.", 2: NOT_RECORDED})
    summary, rows = aggregated(folder)

    assert [(r["correct"], r["error"], r["answer"], r["level"]) for r in rows] == [
        (True, None, "1", 1),
        (None, "It crashed.", None, 2),
        (False, NOT_RECORDED.message, None, 3),
    ]
    assert (summary["failed"], summary["accuracy"], summary["sample_accuracy"]) == (2, None, None)
    assert summary["accuracy_bounds"] == summary["sample_accuracy_bounds"] == [1 / 3, 2 / 3]
    assert [row["samples_correct"] for row in rows] == [[True, True], None, []]
    schemas = [pq.read_schema(file) for file in (tmp_path / "results").iterdir()]
    assert all(schema == schemas[0] for schema in schemas)
    assert schemas[0].names == [*RESULTS.names, "level"]
    assert aggregated(folder, sampling={"n": 1})[0]["failed"] == 1


def test_a_lower_n_votes_on_the_first_samples(tmp_path):
    folder = build_run(tmp_path, [[says(a) for a in (1, 1, 2, 2, 2)]], files=3)
    summary, (row,) = aggregated(folder, sampling={"n": 3})

    assert (row["answer"], row["num_samples"], row["tokens_used"]) == ("1", 3, 30)
    assert (summary["samples"], summary["samples_stored"], summary["generated_tokens"]) == (
        3,
        5,
        50,
    )


def test_a_sample_stored_twice_is_refused(tmp_path):
    folder = build_run(tmp_path, [[says(1), says(2)]])
    shutil.copy(folder.path(folder.files("samples")[0]), tmp_path / "samples/copy.parquet")
    with pytest.raises(ManyvoteError, match=r"stored twice.*copy\.parquet"):
        aggregated(folder)


@pytest.mark.parametrize("rule", ["none", "beta"])
def test_a_hole_is_refused(tmp_path, rule):
    folder = build_run(tmp_path, [[says(a) for a in (1, 2, 1, 2, 1, 2)]], sampling={"n": 16})
    publish(folder, [Record(0, "q0", index, None, says(1)) for index in range(7, 16)])
    with pytest.raises(ManyvoteError, match="'q0' lacks sample 6"):
        aggregated(folder, stopping={"rule": rule})


def test_a_lost_file_is_refused(tmp_path):
    folder = build_run(tmp_path, [[says(1)], [says(2)]], files=2)
    os.remove(folder.path(folder.files("samples")[1]))
    with pytest.raises(ManyvoteError, match="'q1' lacks sample 0"):
        aggregated(folder)


@pytest.mark.parametrize(
    "method", ["logprob", "entropy", "self_certainty", "deepconf", "logtoku", "margin", "best_of_n"]
)
def test_a_sure_minority_can_win_a_confidence_vote(tmp_path, method):
    samples = [with_logits(f"\\boxed{{{a}}}", sure) for a, sure in ((1, 2), (1, 2), (2, 12))]
    folder = build_run(tmp_path, [samples], ["2"])
    summary, (row,) = aggregated(folder, vote={"method": method, "keep": 0.3})

    assert (row["answer"], row["votes"], row["sample_index"], row["correct"]) == ("2", 1, 2, True)
    assert summary["methods"]["majority"]["accuracy"] == 0
    assert summary["methods"][method]["changed"] == 1


def test_margin_follows_the_answer_when_extraction_changes(tmp_path):
    def sample(first, second, sure_of_first):
        text = f"A={first} \\boxed{{{second}}}"
        early = [i < 4 for i in range(len(text))]
        return with_logits(text, [12 if is_early == sure_of_first else 1 for is_early in early])

    folder = build_run(tmp_path, [[sample(1, 3, False), sample(2, 4, True)]])
    by_pattern = {"pattern": r"A=(\d)"}

    assert aggregated(folder, vote={"method": "margin"})[1][0]["answer"] == "3"
    assert aggregated(folder, vote={"method": "margin"}, answers=by_pattern)[1][0]["answer"] == "2"
    assert (
        "read again" in aggregated(folder, answers=by_pattern)[0]["methods_unavailable"]["margin"]
    )


def test_deepconf_pooling_is_worked_out_from_the_logits(tmp_path):
    text = "Some working, then \\boxed{%d}"
    fades = with_logits(text % 1, [14] * (len(text) - 5) + [1] * 4)
    folder = build_run(tmp_path, [[fades, with_logits(text % 2, 8)]])

    def winner(**vote):
        return aggregated(folder, vote={"method": "deepconf", **vote})[1][0]["answer"]

    assert winner() == "1"
    assert winner(pooling="tail", window=4) == winner(pooling="lowest", window=4) == "2"
    assert "deepconf" in aggregated(folder, vote={"pooling": "tail"})[0]["methods_unavailable"]


def test_a_method_without_its_data_is_refused_before_results_change(tmp_path):
    folder = build_run(tmp_path, [[says(1), says(2)]])
    with pytest.raises(InputError, match=r"vote\.method=entropy needs logits"):
        aggregated(folder, vote={"method": "entropy"})
    assert not (tmp_path / "results").exists()
