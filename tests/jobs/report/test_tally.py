"""A question's tally and cards, in the report and in `manyvote show`."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from manyvote import open_run
from manyvote.jobs.report import details
from manyvote.jobs.report.run import write_report
from manyvote.jobs.report.written import AnswerFinder
from tests.jobs.report.pages import HOSTILE, PHONE, listed, open_question, report_of
from tests.jobs.runs.runs import command
from tests.scored import CODE, column, vote_on

FRACTIONS = ["0.375", r"\frac{3}{8}", r"\frac{3}{8}", r"\dfrac{5}{16}"]
# On the inputs 1, 2 and 3, the last program agrees with one group each, for 4 + 3 + 3 points.
PROGRAMS = [
    *["    return 2 * x if x == 1 else None"] * 3,
    "    return {2: 4, 3: 7, 9: 18}.get(x)",
    "    return {2: 4, 3: 7}.get(x)",
    *["    return {1: 5, 3: 6}.get(x)"] * 2,
    "    return 2 * x",
    "    return 18 if x == 9 else None",
]


def boxed(answers):
    return [rf"So \boxed{{{answer}}}." for answer in answers]


def rows_of(page):
    return [" ".join(row.split()) for row in page.locator(".tally > :not(.why)").all_inner_texts()]


def without_samples(run, folder, monkeypatch):
    monkeypatch.setattr(details, "MOST_QUESTIONS", 0)
    copy = open_run(shutil.copytree(run.location, folder / "copy"))
    write_report(copy, copy.summary)
    return report_of(copy)


@pytest.fixture(scope="module")
def math(tmp_path_factory):
    rows = [
        {"id": "eighths", "gold": "3/8", "samples": boxed(FRACTIONS)},
        {"id": "percent", "gold": "0.5", "samples": boxed(["50", "50", r"50\%"])},
        {"id": "tied", "gold": "1", "samples": boxed(["2", "1"])},
    ]
    return vote_on(tmp_path_factory.mktemp("math"), rows, "answers.kind=math")


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    asked = {"question": "def f(x):\n", "test": "assert f(\n  9) == 18"}
    many = {"inputs": [f"f({n})" for n in range(60)], "samples": ["    return 'x, ' * 20 + str(x)"]}
    rows = [
        {"id": "f", **asked, "inputs": ["f(1)", "f(2)", "f(3)"], "samples": PROGRAMS},
        {"id": "many", **asked, **many},
        {"id": "mixed", **asked, "inputs": ["f(2)"], "samples": PROGRAMS[4:2:-1]},
    ]
    return vote_on(tmp_path_factory.mktemp("code"), rows, *CODE)


@pytest.mark.parametrize(
    ("text", "stored", "written"),
    [
        (r"\boxed{\frac{3}{8}}", "0.375", r"\frac{3}{8}"),
        (r"\boxed{2^{10}}", "1024", "2^{10}"),
        (r"So with 2 coins the chance is $\frac{3}{8}$ in all.", "0.375", r"\frac{3}{8}"),
        ("Answer: **3/8** of the pie", "0.375", "3/8"),
        ("So she has 1,200 apples left.", "1200", "1,200"),
        ("<finalanswer>The Eiffel Tower</finalanswer>", "eiffel tower", "The Eiffel Tower"),
        (r"\boxed{\frac{3}{8}}", "0.5", "0.5"),
    ],
)
def test_an_answer_is_shown_only_in_words_that_read_as_the_stored_one(math, text, stored, written):
    assert AnswerFinder(math).find({"text": text, "ended_by": "stop_token"}, stored)[1] == written


def test_an_answer_is_shown_as_written_and_found_in_both_forms(math, visit):
    assert column(math, "answer")[0] == "0.375"
    page = visit(report_of(math))
    for query in ("0.375", "3/8", "0.3125", "5/16"):
        page.fill("#search", query)
        assert listed(page) == ["eighths"], query
    expect(page.locator("#list .verdict mfrac")).to_have_text("38")
    open_question(page, "eighths")
    expect(page.locator(".pair mfrac")).to_have_text("38")
    expect(page.locator(".tally mfrac")).to_have_text(["38", "516"])
    expect(page.locator(".sample header b")).to_have_text(["0.375", "38", "38", "516"])
    expect(page.locator(".why")).to_have_count(0)


def test_show_prints_an_answer_as_written_and_keeps_the_stored_one_in_json(math):
    printed = command("show", math.location, "eighths", "--sample", 3)
    assert r"Vote   \frac{3}{8}  (right" in printed and "0.3" not in printed
    assert printed.count(r"\dfrac{5}{16}") == 3  # the tally, the sample's answer and its text
    assert r"\frac{3}{8}" in command("show", math.location)
    shown = json.loads(command("show", math.location, "eighths", "--json"))
    assert (shown["answer"], shown["tally"][0]) == ("0.375", {"answer": "0.375", "votes": 3})


def test_equal_answers_with_different_grades_and_a_tie_are_told(math, visit):
    page = visit(report_of(math))
    open_question(page, "percent")
    assert rows_of(page) == ["± 50 3 of 3 1 of 3 right"]
    assert "1 of 3 right" in command("show", math.location, "percent")
    assert "The vote was tied" in command("show", math.location, "tied")


def test_a_weighted_vote_says_why_a_smaller_group_won(tmp_path):
    row = {"id": "q", "samples": boxed("112"), "rewards": [0.1, 0.1, 0.9]}
    run = vote_on(tmp_path, [row], "vote.method=best_of_n")
    assert "vote.method=best_of_n picks the best sample" in command("show", run.location, "q")


def test_a_small_group_of_programs_wins_by_its_points_and_mixed_groups_are_counted(code, visit):
    page = visit(report_of(code), **PHONE)
    open_question(page, "f")
    why = "the winner has 10 points, and the largest other group (3 samples) has 4."
    expect(page.locator(".why")).to_contain_text(why)
    endings = [
        "3 of 9 4 points",
        "2 of 9 1 of 2 pass 5 points",
        "2 of 9 5 points",
        "1 of 9 winner 10 points",
        "1 of 9 1 of 1 pass",
    ]
    rows = rows_of(page)
    assert [row[-len(end) :] for row, end in zip(rows, endings, strict=True)] == endings
    assert [row[0] for row in rows] == list("✕±✕✓n")
    assert page.locator("#question-body").evaluate("(e) => e.scrollWidth <= e.clientWidth")
    printed = " ".join(command("show", code.location, "f").split())
    assert why in printed and "1 of 2 right, 5 points" in printed
    assert "has the verdict of sample 0" in " ".join(
        command("show", code.location, "mixed").split()
    )


def test_a_card_has_the_failed_assertion_and_each_output_beside_its_input(code, visit):
    page = visit(report_of(code))
    open_question(page, "f")
    card = page.locator(".sample", has_text="Sample 4:")
    assert card.locator(".failure pre").inner_text() == "assert f(\n  9) == 18\nf( 9) returned None"
    card.locator("footer summary").click()
    assert card.locator(".outputs td").all_inner_texts() == [
        *("f(1)", "no output", ""),
        *("f(2)", "4", "3"),
        *("f(3)", "7", "2"),
    ]
    assert "f(2) -> 4  (3 samples)" in command("show", code.location, "f", "--sample", 4)


def test_outputs_that_the_results_cut_keep_their_own_inputs(code):
    (sample,) = json.loads(command("show", code.location, "many", "--json"))["samples"]
    assert 20 < len(sample["outputs"]) < 60
    for entry in sample["outputs"]:
        assert entry["output"].endswith(f"x, {entry['input'][2:-1]}'") and not entry["samples"]


def test_a_question_without_its_samples_keeps_its_mixed_groups(code, visit, tmp_path, monkeypatch):
    page = visit(without_samples(code, tmp_path, monkeypatch))
    open_question(page, "f")
    assert [row[0] for row in rows_of(page)] == list("✕±✕✓n")
    expect(page.locator(".mixed")).to_have_text("1 of 2 pass")
    expect(page.locator(".why")).to_contain_text("input by input")


def test_the_releases_code_run_shows_its_outputs_beside_their_inputs():
    run = open_run(Path(__file__).parents[2] / "data" / "format-1-scored" / "code")
    question_id = run.results(["question_id"])["question_id"][0].as_py()
    shown = json.loads(command("show", run.location, question_id, "--json"))
    inputs = [entry["input"] for each in shown["samples"] for entry in each.get("outputs", ())]
    assert inputs and all(given.endswith(")") for given in inputs)


def test_an_ensembles_tally_is_split_by_member_and_each_card_names_its_own(visit, tmp_path):
    odd = HOSTILE.replace("/", "")
    answers = {"small": FRACTIONS, odd: [r"\dfrac{5}{16}", "1"]}
    a, b = (
        vote_on(tmp_path, [{"id": "q", "gold": "3/8", "samples": boxed(own)}], name=name)
        for name, own in answers.items()
    )
    run = open_run(a.location).vote({}, tmp_path / "all", others=[b.location])
    page = visit(report_of(run), **PHONE)
    open_question(page, "q")
    assert [
        row.locator(".member").all_inner_texts() for row in page.locator(".tally > *").all()
    ] == [
        ["small: 3 of 4"],
        ["small: 1 of 4", f"{odd}: 1 of 2"],
        [f"{odd}: 1 of 2"],
    ]
    assert sorted(page.locator(".member-name").all_inner_texts()) == [odd] * 2 + ["small"] * 4
    expect(page.locator(".tally mfrac")).to_have_text(["38", "516"])
    assert page.locator("#question-body").evaluate("(e) => e.scrollWidth <= e.clientWidth")
    printed = command("show", run.location, "q")
    assert "small: 3 of 4" in printed and printed.count(": of small, ") == 4
