"""Files in the layouts of real benchmarks, from their rows to their score and its warnings."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from manyvote.analysis.simulate.source import open_source
from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.prompts.questions import question_tables, read_questions
from manyvote.jobs.runs.ballots import starts_in_thinking
from manyvote.jobs.spec.loading import load_job
from tests.deployed import command
from tests.jobs.prompts.test_prompts import TEMPLATE, byte_tokenizer


@pytest.fixture
def vote(tmp_path):
    def vote(rows, *overrides):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        lines = map(json.dumps, rows) if isinstance(rows, list) else [json.dumps(rows, indent=1)]
        (tmp_path / "s.json").write_text("\n".join(lines))
        return revote(str(tmp_path / "s.json"), overrides, str(tmp_path / "run"))

    return vote


def row(gold, *answers, **columns):
    samples = [f"<finalanswer>{answer}</finalanswer>" for answer in answers]
    return {"gold": gold, "samples": samples, **columns}


def column(run, name):
    return run.results([name])[name].to_pylist()


def warned(run, words):
    return any(words in warning for warning in run.summary["warnings"])


@pytest.mark.parametrize("overrides", [[], ["answers.kind=choice"]])
def test_only_a_question_with_options_is_multiple_choice(vote, overrides):
    options = {"options": ["4", "18"]}
    run = vote([row("B", "18", "B", **options), row("18", "18", "18.0"), row("3", "D")], *overrides)
    assert column(run, "answer") == ["B", "18", None]
    assert column(run, "correct") == [True, True, False]


@pytest.mark.parametrize(
    ("usual", "said", "odd", "odd_said", "kind"),
    [
        ("(K)", "K", "dearth, wind, & fire", "Dearth, Wind, & Fire", "choice"),
        ("7", "7 days", "Tuesday", "tuesday", "number"),
        ("7", "7 days", "(1, 2)", "(1,2)", "number"),
        ("Paris", "paris", "(B)", "B", "text"),
        ("Paris", "paris", "1000", "$1,000.00", "text"),
    ],
)
def test_an_odd_gold_changes_no_kind_and_is_still_graded(vote, usual, said, odd, odd_said, kind):
    run = vote([row(usual, said)] * 220 + [row(odd, odd_said), row(odd, said)])
    assert column(run, "correct") == [True] * 221 + [False]
    assert run.summary["kind"] == kind


def test_several_options_vote_only_where_a_gold_names_several(vote):
    options = {"options": ["2", "3", "4", "5"]}
    asked = row("A", "A and C", "AC", "A", **options)
    assert column(vote([asked]), "answers") == [[None, None, "A"]]
    run = vote([asked, row("A, C", "A and C", "CA", "A", **options)])
    assert column(run, "correct") == [False, True] and column(run, "votes") == [2, 2]


def test_aliases_count_in_a_vote_a_simulation_and_a_join(vote, tmp_path):
    run = vote([row(["Mumbai", "Bombay"], "Bombay", "Bombay"), row(["Everest"], "K2", "K2")])
    assert (run.summary["accuracy"], column(run, "gold")) == (0.5, ["Mumbai", "Everest"])
    assert "Mumbai | Bombay" in command("show", run.location, "0").stdout
    with open_source(run.location) as source:
        assert [bool(recording.right) for recording in source.recordings()] == [True, False]
    join = [f"data.join={run.location}/questions", "data.sample_index=false"]
    joined = revote(f"{run.location}/samples/*.parquet", join, str(tmp_path / "joined"))
    assert joined.summary["accuracy"] == 0.5


def test_code_outputs_keep_their_case_spacing_and_emptiness(vote):
    pairs = [("[]", "[]"), ("''", ""), ("'a b'", "a b"), ("6", 6), ("'ab'", "aB"), ("'a'", "a ")]
    replies = (json.dumps({"reasoning": "2 go.", "answer": answer}) for _, answer in pairs)
    rows = [{"gold": g, "samples": [reply]} for (g, _), reply in zip(pairs, replies, strict=True)]
    assert column(vote(rows), "correct") == [True] * 4 + [False] * 2


@pytest.mark.parametrize("first", [0, 1])
def test_a_vote_is_graded_by_its_commonest_spelling_whichever_came_first(vote, first):
    answers = ["0.5", "0.5", "0.5", "50", "50"]
    answers.insert(first, "50%")
    run = vote([row("50", *answers)])
    assert column(run, "tally")[0][0] == {"answer": "0.5", "votes": 4}
    assert run.summary["accuracy"] == run.summary["maj_at_k"][-1]["accuracy"] == 0
    assert run.summary["maj_at_k"][0]["accuracy"] == run.summary["sample_accuracy"] == 0.5


LONG = "Hmm, let me see whether that holds.\n\n" * 1700
GUESS = f"{LONG}So the answer is 16. Wait, that counts a corner twice, so let me"


@pytest.mark.parametrize("endings", [{"finish_reason": ["length", "length", "stop"]}, {}])
def test_a_sibling_shows_that_cut_off_samples_never_left_their_thinking(vote, endings):
    rows = [{"gold": "15", "samples": [GUESS, GUESS, f"{GUESS}</think>It is 15."]} | endings] * 30
    run = vote(rows)
    assert column(run, "answers") == [[None, None, "15"]] * 30
    assert warned(run, "closed their think block")


def test_an_older_run_learns_the_same_when_it_is_voted_on_again(vote, tmp_path):
    vote([{"gold": "15", "samples": [GUESS, GUESS, "</think>15"]}])
    manifest, questions = tmp_path / "run/run.json", tmp_path / "run/questions/part-000000.parquet"
    stored = json.loads(manifest.read_text())
    manifest.write_text(json.dumps({k: v for k, v in stored.items() if k != "answers"}))
    pq.write_table(pq.read_table(questions).drop_columns("other_golds"), questions)
    assert revote(str(tmp_path / "run")).summary["accuracy"] == 1


def test_a_block_that_is_never_closed_is_named_in_the_warning(vote):
    run = vote([{"gold": "1", "samples": ["<think>So \\boxed{1}", *["\\boxed{2}"] * 19]}])
    assert warned(run, "1 of 20 samples (5.0%) never closed") and not warned(run, "answers.kind")
    assert column(run, "answer_rules")[0][0] == "thinking"


@pytest.mark.parametrize(
    ("ending", "prompt", "inside"),
    [
        ("<think>\n", {}, True),
        ("<|channel>thought\n", {"prefill": "Okay, so"}, True),
        ("", {"prefill": "<think>Okay"}, True),
        ("<think>\n\n</think>\n\n", {}, False),
        ("<think>\n", {"prefill": "</think>"}, False),
        ("", {"user": "{question} Begin with <think>"}, False),
    ],
)
def test_the_prompt_shows_whether_samples_start_in_thinking(tmp_path, ending, prompt, inside):
    (tmp_path / "q.csv").write_text("question\nWhy?\n")
    job = load_job({"model": "m", "data": {"source": tmp_path / "q.csv"}, "prompt": prompt})
    tokenizer = byte_tokenizer(TEMPLATE.replace("[assistant]", f"[assistant]{ending}"))
    [table] = question_tables(read_questions(job), job, tokenizer, 10)
    assert starts_in_thinking(job, table) == inside


def test_nothing_shows_whether_a_servers_own_template_opens_thinking(tmp_path):
    (tmp_path / "q.csv").write_text("question\nWhy?\n")
    job = load_job({"model": "m", "data": {"source": tmp_path / "q.csv"}})
    [table] = question_tables(read_questions(job), job, None, 10)
    assert starts_in_thinking(job, table) is None


@pytest.mark.parametrize(("second", "answers"), [("length", [None, None]), ("stop", ["7", "7"])])
def test_a_truncated_guess_votes_only_if_a_finished_sample_shows_no_thinking(vote, second, answers):
    text = "The answer is 7. Or is it? Let me see."
    run = vote([row("7", samples=[text, text], finish_reason=["length", second])])
    assert column(run, "answers") == [answers]


def test_a_kept_column_that_differs_between_samples_credits_none_of_them(vote):
    rows = [{"id": 1, "gold": 1, "text": "1", "model": name, "level": 2} for name in "aba"]
    run = vote(rows, "data.keep=[model, level]")
    assert (column(run, "model"), column(run, "level")) == ([None], [2])
    assert warned(run, "data.keep names model")


@pytest.mark.parametrize(
    "content",
    [
        {"prompt": "Go.", "example": [{"question": "Q?", "standard_answer": ["4"], "output": "4"}]},
        {"model": "m", "results": [{"question_index": 0, "response": "4", "gold": "4"}]},
        [{"question": "Q?", "answer": "4", "pred": "5", "model_outputs": "So \\boxed{4}"}],
        [{"gt": "4", "solution": ["5"], "code": ["So \\boxed{4}"], "pred": ["5"]}],
        [{"gold": "4", "solutions": [{"reasoning": "Not 5.", "answer": "4"}]}],
        [{"gold": "4", "solutions": [{"reasoning": "So \\boxed{4}"}]}],
    ],
)
def test_other_tools_results_are_read_with_no_key_set(vote, content):
    assert vote(content).summary["accuracy"] == 1


def test_a_field_of_each_sample_can_be_named(vote):
    rows = [{"gold": "4", "runs": [{"said": "4"}, {"said": "5"}]}]
    assert column(vote(rows, "data.samples=runs.said"), "answers") == [["4", "5"]]


@pytest.mark.parametrize(
    ("rows", "overrides", "said"),
    [
        ([row("A", "A", options=list("wxyz"))] * 9, [], "The right option is A in 9 of 9"),
        ([row("7", "7"), row("Paris", "7")], ["answers.kind=number"], "1 of 2 count as wrong"),
        ([row("I Do Not Know", "x")], [], "such as 'I Do Not Know'"),
        ([row("Trick or Treat", "Trick or Treat")], [], None),
        ([row("7", "7", candidates=["7", "8"])], [], "candidates may hold some"),
        ([row(gold, "A", options=list("wx")) for gold in "AAAAB"], [], None),
        ([row("So 3 + 4 = 7.\n#### 7", "7"), row("\\boxed{x+1}", "7")], [], None),
    ],
)
def test_check_and_vote_warn_before_they_start(tmp_path, rows, overrides, said):
    source = tmp_path / "s.jsonl"
    source.write_text("\n".join(map(json.dumps, rows)))
    checked = command("check", "demo", "engine.name=replay", f"data.source={source}", *overrides)
    voted = command("vote", source, *overrides, "--out", tmp_path / "run")
    for done in (checked, voted):
        assert said in done.stderr if said else "Warning" not in checked.stderr
