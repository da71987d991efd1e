import csv
import json
from dataclasses import replace

import datasets
import pytest

from manyvote.jobs.errors import InputError
from tests.jobs.results.runs import says, with_logits
from tests.jobs.runs.runs import command, finished

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " \n=1", "＝1+1", "\u200b=1"]
PLAIN = ["-5", "+1.5e3", "a=b", '한국어, "日本語"\nline\u2028two', "007"]


def worked(words, answer, **fields):
    return replace(says(answer, **fields), text=f"{words}. The answer is {answer}.")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cut = {"ended_by": "max_tokens"}
    samples = [
        [worked("a", 9), worked("b", "1,000"), worked("c", 1000), worked("d", 1000.0)],
        [worked("e", 2), worked("e", 2), worked("f", 2, **cut), worked("g", 2)],
        [worked("h", 3), worked("i", 4), worked("j", 4), worked("k", 3)],
        [with_logits("The answer is 5"), says(5), says(None), says(6)],
        [],
    ]
    turns = [{"role": "user", "content": "Ask"}, {"role": "assistant", "content": "Think: "}]
    columns = {"messages": [turns, turns[:1], None, None, None]}
    keep = {"level": [1, 2, 3, 4, 5], "score": [0.5, float("nan"), 1, 1, 1]}
    path, golds = tmp_path_factory.mktemp("run"), ["1000", "7", "3", "5", "1"]
    return finished(
        path, samples, golds, columns, {4: "Too long."}, keep=keep, part_rows=2, files=3
    )


def lines(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in path.read_text().splitlines()]


def test_every_format_holds_the_results(run, tmp_path):
    for name in ("a.jsonl", "a.csv", "a", "a"):
        command("export", run.location, tmp_path / name, "--force")
    names = ["question_id", "answer", "correct", "tally", "error", "level"]
    expected = run.results(names).to_pylist()
    assert [{n: row[n] for n in names} for row in lines(tmp_path / "a.jsonl")] == expected
    assert datasets.load_from_disk(tmp_path / "a").select_columns(names).to_list() == expected
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [json.loads(row["tally"]) for row in rows] == [row["tally"] for row in expected]
    assert "top_logits" not in rows[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "a.csv", "a.jsonl"]


def test_logits_come_along_on_request(run, tmp_path):
    command("export", run.location, tmp_path / "a.jsonl", "--logits")
    assert lines(tmp_path / "a.jsonl")[3]["top_logits"] == run.logits("q3", 0).top_logits.tolist()


def test_no_cell_is_a_formula_and_other_text_is_untouched(tmp_path):
    texts = [*FORMULAS, *PLAIN, "😀" * 20_000]
    columns, keep = {"question": texts}, {"=header": texts}
    finished(tmp_path / "run", [[says(1)]] * len(texts), columns=columns, keep=keep)
    written = json.loads(command("export", tmp_path / "run", tmp_path / "a.csv", "--json"))
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        *rows, long = csv.DictReader(file)
    expected = [*(f"'{text}" for text in FORMULAS), *PLAIN]
    assert [row["question"] for row in rows] == [row["'=header"] for row in rows] == expected
    assert long["question"] == "😀" * 16_383 + "…"
    assert written["cut_cells"] == 2
    command("export", tmp_path / "run", tmp_path / "a.jsonl")
    assert [row["question"] for row in lines(tmp_path / "a.jsonl")] == texts


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["q0 1", "q0 2", "q0 3", "q1 0", "q1 3"]),
        (["--min-agreement", 0.5], ["q0 1", "q0 2", "q0 3", "q1 0", "q1 3", "q3 0", "q3 1"]),
        (["--min-agreement", 1], ["q1 0", "q1 3"]),
        (["--only-correct", "--per-question", 2], ["q0 1", "q0 2"]),
    ],
)
def test_chat_data_has_the_distinct_finished_samples_of_confident_votes(
    run, tmp_path, options, expected
):
    command("export", run.location, tmp_path / "a.jsonl", "--chat", *options)
    rows = lines(tmp_path / "a.jsonl")
    assert [f"{row['question_id']} {row['sample_index']}" for row in rows] == expected


def test_a_chat_is_the_prompt_and_the_whole_reply(run, tmp_path):
    command("export", run.location, tmp_path / "chat", "--chat", "--min-agreement", 0)
    chats = datasets.load_from_disk(tmp_path / "chat")["messages"]
    assert [[(m["role"], m["content"]) for m in chats[i]] for i in (0, 3, 5)] == [
        [("user", "Ask"), ("assistant", "Think: b. The answer is 1,000.")],
        [("user", "Ask"), ("assistant", "e. The answer is 2.")],
        [("user", "Question 3?"), ("assistant", "The answer is 5")],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["old.xlsx"], "format"),
        (["old.jsonl", "--format", "xml"], "csv, jsonl, parquet or datasets"),
        (["old.csv", "--chat"], r"\.jsonl"),
        (["old.jsonl", "--min-agreement", 75], "0 to 1"),
        (["old.jsonl", "--per-question", 1], "--chat"),
        (["old.jsonl", "--chat", "--min-agreement", 1, "--only-correct"], "nothing was written"),
        (["old.jsonl/a.csv"], "Cannot write"),
        (["old.jsonl", "--format", "datasets"], "Cannot write"),
        (["."], "holds other files"),
        (["s3://bucket/a.csv"], "local path"),
    ],
)
def test_a_refused_export_leaves_what_was_there(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.jsonl").write_text("mine")
    with pytest.raises(InputError, match=message):
        command("export", run.location, *arguments, "--force")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.jsonl": "mine"}


@pytest.mark.parametrize("name", ["", "samples", "results/a.csv"])
def test_the_run_is_never_written_over(run, name):
    with pytest.raises(InputError, match="part of the run"):
        command("export", run.location, f"{run.location}/{name}")
