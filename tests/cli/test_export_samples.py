"""`export --pairs`, `--samples`, and Parquet."""

import csv
import json

import pyarrow.parquet as pq
import pytest

import manyvote
from tests.deployed import command
from tests.scored import CODE, vote_on

VOTES = {
    "clear": "1 1 2 1 2 3",
    "close": "4 4 4 5 5",
    "tied": "6 7",
    "same": "8 8",
    "wrong": "9 9 0",
}


@pytest.fixture
def run(tmp_path):
    rows = [
        {"id": name, "question": f"{name}?", "gold": min(said.split())}
        | {"samples": [f"={i}: #### {answer}" for i, answer in enumerate(said.split())]}
        for name, said in VOTES.items()
    ]
    rows[0]["samples"].append("Who knows")
    rows[1]["finish_reason"] = ["length", *["stop"] * 4]
    rows[1]["samples"][0] += "\nand"
    opened = manyvote.open_run(vote_on(tmp_path, rows).location)
    return opened.vote({"scores.size.function": lambda text: len(text)})


def exported(run, path, *flags):
    done = command("export", run.location, path, "--force", *flags)
    assert done.returncode == 0, done.stderr
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_pairs_set_the_winner_against_the_least_voted_answer(run, tmp_path):
    def pairs(*flags):
        found = exported(run, tmp_path / "p.jsonl", "--pairs", *flags)
        return [(p["question_id"], p["chosen_index"], p["rejected_index"]) for p in found]

    assert pairs() == [("clear", 0, 5), ("close", 1, 3), ("wrong", 0, 2)]
    assert pairs("--only-correct", "--min-margin", 0.25) == [("clear", 0, 5)]
    assert pairs("--per-question", 2)[:2] == [("clear", 0, 5), ("clear", 1, 2)]
    first = exported(run, tmp_path / "p.parquet", "--pairs")[0]
    assert first["prompt"] == [{"role": "user", "content": "clear?"}]
    assert first["chosen"] == [{"role": "assistant", "content": "=0: #### 1"}]
    assert first["rejected"] == [{"role": "assistant", "content": "=5: #### 3"}]
    assert first["vote_margin"] == pytest.approx(2 / 7)


def test_samples_come_with_their_answer_grade_share_and_scores(run, tmp_path):
    rows = exported(run, tmp_path / "s.parquet", "--samples")
    assert rows == exported(run, tmp_path / "s.jsonl", "--samples") and len(rows) == 19
    keys = ("answer", "correct", "vote_share", "winner", "score_size")
    assert [tuple(rows[i][key] for key in keys) for i in (0, 2, 6)] == [
        ("1", True, 3 / 7, True, 10),
        ("2", False, 2 / 7, False, 10),
        (None, False, 0, False, 9),
    ]
    run.export(tmp_path / "s.csv", samples=True)
    with (tmp_path / "s.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["text"] == "'=0: #### 1"


@pytest.mark.parametrize("flags", [[], ["--chat"], ["--logits"], ["--samples", "--logits"]])
def test_any_export_can_be_parquet(run, tmp_path, flags):
    assert exported(run, tmp_path / "a.parquet", *flags) == exported(
        run, tmp_path / "a.jsonl", *flags
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pairs", "--chat"], "Give one of them"),
        (["--min-margin", 0.1], "Add --pairs"),
        (["--pairs", "--min-margin", 0.9], "nothing was written"),
        (["--pairs", "--format", "csv"], "does not fit in cells"),
    ],
)
def test_an_export_that_cannot_be_is_refused(run, tmp_path, flags, message):
    done = command("export", run.location, tmp_path / "p.jsonl", *flags)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "p.jsonl").exists()


def test_prose_pairs_by_similarity_and_code_keeps_only_what_passed(tmp_path):
    row = {"question": "Q?", "samples": ["a b", "x y z", "a b c d", "c d"]}
    prose = vote_on(tmp_path, [row], "answers.kind=free", name="prose")
    (pair,) = exported(prose, tmp_path / "p.jsonl", "--pairs")
    assert (pair["chosen_index"], pair["rejected_index"]) == (2, 1)
    assert [chat["sample_index"] for chat in exported(prose, tmp_path / "c.jsonl", "--chat")] == [2]
    samples = exported(prose, tmp_path / "s.jsonl", "--samples")
    assert [(s["winner"], "vote_share" in s) for s in samples] == [
        (i == 2, False) for i in range(4)
    ]

    row = {"question": "def f(x):\n", "inputs": ["f(2)"], "test": "assert f(3) == 6"}
    code = vote_on(tmp_path, [row | {"samples": ["    return x + x", "    return x * x"]}], *CODE)
    assert len(exported(code, tmp_path / "c.jsonl", "--chat", "--only-correct")) == 1
    results = [s["test_result"] for s in exported(code, tmp_path / "s.jsonl", "--samples")]
    assert results == ["passed", "AssertionError in: assert f(3) == 6\nf(3) returned 9"]
