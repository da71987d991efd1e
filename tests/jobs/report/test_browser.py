"""The pages, in real Chromium."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from manyvote import open_run
from manyvote.analysis.compare.pages import comparison_page, history_page
from manyvote.jobs.report import details, listing
from manyvote.jobs.sample import Sample
from manyvote.jobs.store.errors import NOT_RECORDED
from manyvote.jobs.store.manifest import EngineFacts
from tests.jobs.report.pages import HOSTILE, listed, open_question, report_of
from tests.jobs.results.runs import says, with_logits
from tests.jobs.runs.runs import command, finished
from tests.scored import CODE, vote_on

KOREAN, JAPANESE = "😀 사과는 모두 일곱 개. 정답은 7", "りんごは七つ。\n答えは7"
VOTES = {
    "right": ([1, 1, 1, 1], "1"),
    "suspect": ([2, 2, 2, 1], "1"),
    "tied": ([3, 4, 4, 3], "4"),
    "rescued": ([5, 6, None, 6], "6"),
    "failed": ([], "1"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    samples = [[says(answer) for answer in answers] for answers, _ in VOTES.values()]
    sureness = [1.0] * 4 + [12.0] * (len(KOREAN.encode()) - 4)
    texts = [JAPANESE, f"😀 {HOSTILE} The answer is 7. Done"]
    samples.append([with_logits(KOREAN, sureness), *map(with_logits, texts), says(7)])
    columns = {
        "question_id": [*VOTES, "tokens"],
        "question": ["a", "b", "c", "d", "e", "사과는 몇 개?"],
    }
    return finished(
        tmp_path_factory.mktemp("run"),
        samples,
        [*(gold for _, gold in VOTES.values()), "7"],
        columns,
        errors={4: NOT_RECORDED},
        keep={"level": [1, 1, 2, 2, 2, None]},
        part_rows=4,
    )


def test_it_leads_with_the_scores_and_their_intervals(run, visit):
    page = visit(report_of(run))
    # Three votes of six are right, and 4 + 1 + 2 + 2 + 0 + 4 samples of 24.
    expect(page.locator("h1")).to_have_text(
        "No clear gain from voting: 50.0%, against a sample accuracy of 54.2%."
    )
    expect(page.locator(".big.vote")).to_contain_text("18.8 to 81.2")
    expect(page.locator(".checks")).to_contain_text("Only 6 graded questions")
    expect(page.locator(".checks")).to_contain_text("1 question failed")
    curves = page.get_by_role("img", name="Accuracy against the number of samples")
    assert "pass@4: 83.3%" in curves.text_content()
    level = page.locator("figure", has_text="By level").locator("tr").all_inner_texts()
    assert [row.split()[:3] for row in level[1:3]] == [["1", "2", "50.0%"], ["2", "3", "33.3%"]]


def test_an_incomplete_score_shows_its_bounds_and_its_ungraded_questions(visit, tmp_path):
    rows = [{"id": f"q{a}", "gold": "1", "samples": [f"#### {a}"] * 2} for a in (0, 1, 2, 3)]
    run = open_run(vote_on(tmp_path, rows).location)
    page = visit(report_of(run.vote({"answers.grader": lambda answer: 1 / int(answer) == 1})))
    expect(page.locator("h1")).to_have_text("The score is incomplete.")
    expect(page.locator(".big.vote")).to_have_text("incomplete25.0 to 50.0")
    page.get_by_role("button", name="Ungraded 1").click()
    assert listed(page) == ["q0"]


def test_filters_search_and_order_find_the_right_questions(run, visit):
    page = visit(report_of(run))
    assert listed(page)[0] == "suspect"
    for flag, expected in {
        "Confidently wrong": {"suspect"},
        "Wrong": {"suspect", "tied", "failed"},
        "Outvoted": {"suspect", "tied"},
        "Rescued": {"rescued"},
        "Tied": {"tied"},
        "Unparsed": {"rescued"},
        "Failed": {"failed"},
        "All": {*VOTES, "tokens"},
    }.items():
        page.get_by_role("button", name=f"{flag} {len(expected)}", exact=True).click()
        assert set(listed(page)) == expected
    page.select_option("#order", "least")
    assert listed(page) == ["failed", "tied", "rescued", "suspect", "right", "tokens"]
    page.select_option("select.keep", "1")
    assert listed(page) == ["suspect", "right"]
    page.select_option("select.keep", index=0)
    page.fill("#search", "몇 사과")
    assert listed(page) == ["tokens"]


def test_a_question_opens_with_its_tally_and_marked_answers(run, visit):
    page = visit(report_of(run))
    open_question(page, "rescued")
    tally = [" ".join(row.split()) for row in page.locator(".tally > *").all_inner_texts()]
    assert tally == ["✓ 6 2 of 4", "✕ 5 1 of 4", "unparsed 1 of 4"]
    assert page.locator("mark").all_inner_texts() == ["5", "6", "6"]
    page.click(".tally button >> text=unparsed")
    assert page.locator(".sample > .prose").all_inner_texts() == ["No idea"]
    page.keyboard.press("Escape")
    open_question(page, "failed")
    expect(page.locator("dialog")).to_contain_text(NOT_RECORDED.message)


def test_characters_that_span_tokens_are_whole_shaded_and_show_their_alternatives(run, visit):
    page = visit(report_of(run))
    open_question(page, "tokens")
    korean, japanese, hostile, _ = page.locator(".sample > .prose").all()
    assert (korean.inner_text(), korean.get_attribute("lang")) == (KOREAN, "ko")
    assert (japanese.inner_text(), japanese.get_attribute("lang")) == (JAPANESE, "ja")
    assert HOSTILE in hostile.inner_text()
    assert korean.locator(".shade-4").all_inner_texts() == ["😀"]
    assert page.locator("mark").all_inner_texts() == ["7"] * 4

    japanese.locator(".token").first.hover()
    tables, stored = page.locator("#alternatives table"), run.logits("tokens", 1)
    expect(tables).to_have_count(3)
    rows = [row.split("\t") for row in tables.last.locator("tr").all_inner_texts()[1:]]
    assert rows[0][0].strip() == "…り"
    shown = [(float(row[-2].rstrip("%")) / 100, float(row[-1])) for row in rows]
    expected = zip(stored.top_probs[2], stored.top_logits[2], strict=True)
    assert shown == [pytest.approx(pair, abs=0.007) for pair in expected]

    japanese.locator(".break").hover()
    expect(tables.locator("tr.vote code")).to_have_text("↵")

    page.get_by_label("Shading").select_option("nothing")
    expect(page.locator(".token")).to_have_count(0)
    assert page.locator("mark").all_inner_texts() == ["7"] * 4


def test_a_servers_tokens_are_shown_without_a_tokenizer(tmp_path, visit):
    pieces = [b"The answer is", b" 7"]
    tokens = {
        "token_bytes": np.array(pieces, object),
        "top_bytes": np.array([[pieces[0], b""], [b" 8", pieces[1]]], object),
        "token_logprobs": np.float32([-0.1, -2]),
        "top_logprobs": np.float32([[-0.1, -np.inf], [-0.2, -2]]),
    }
    samples = [[Sample("<think>7?</think>The answer is 7", "stop_token", 9, tokens=tokens)]]
    facts = EngineFacts(capture="logprobs", token_bytes=True)
    page = visit(report_of(finished(tmp_path, samples, ["7"], manifest={"engine": facts})))
    open_question(page, "q0")
    page.locator("mark .token").hover()
    expect(page.locator("#alternatives code")).to_have_text(["␣8", "␣7"])


def test_the_keyboard_alone_reaches_a_tokens_alternatives_and_comes_back(run, visit):
    page = visit(report_of(run))
    press = page.keyboard.press
    press("/")
    page.keyboard.type("tokens")
    press("ArrowDown")
    press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    for _ in range(4):  # the tally, the shading, the strip, the text
        press("Tab")
    for _ in range(3):
        press("ArrowRight")
    expect(page.locator(".token.current")).to_have_text("사")
    expect(page.locator("#alternatives")).to_contain_text("Step 5")
    press("Escape")
    expect(page.locator("#list button")).to_be_focused()
    page.fill("#search", "")
    first, second = listed(page)[:2]
    press("ArrowDown")
    press("Enter")
    expect(page.locator("#question-title")).to_contain_text(first)
    press("j")
    expect(page.locator("#question-title")).to_contain_text(second)


def test_it_follows_the_systems_theme_and_fits_a_phone(run, visit):
    page = visit(report_of(run), color_scheme="dark", viewport={"width": 360, "height": 740})

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200
    page.reload()
    assert brightness() > 200
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    open_question(page, "tokens")
    assert page.locator("#question-body").evaluate("body => body.scrollWidth") <= 360


def test_a_narrow_scale_drops_labels_whatever_the_width_of_the_window(run, visit):
    page = visit(report_of(run), viewport={"width": 1280, "height": 740})
    inner = page.locator(".headline .scale .inner").first
    assert inner.is_visible()
    page.set_viewport_size({"width": 900, "height": 740})  # the trust card is beside it
    assert not inner.is_visible()


def test_text_from_anywhere_stays_text_on_every_page(tmp_path, visit):
    texts = [f"<finalanswer>{HOSTILE}</finalanswer>", f"{HOSTILE} <finalanswer>no</finalanswer>"]
    said = [Sample(text, "stop_token", 9) for text in texts]
    columns = {"question_id": [HOSTILE, "b"], "question": [HOSTILE] * 2}
    for name, order in (("a", said), ("b<i id=made>", said[::-1])):
        run = finished(
            tmp_path / "runs" / name,
            [order, []],
            [HOSTILE, "x"],
            columns | {"choices": [[HOSTILE], None]},
            errors={1: HOSTILE},
            manifest={"kind": "text"},
            keep={HOSTILE: [HOSTILE, "x"]},
            name=HOSTILE,
            model=HOSTILE,
            prompt={"system": HOSTILE + name},
        )
    command("compare", tmp_path / "runs/a", run.location, "--html", tmp_path / "compare.html")
    command("history", tmp_path / "runs", "--html", tmp_path / "history.html")
    for path in (tmp_path / "compare.html", tmp_path / "history.html", report_of(run)):
        page = visit(path)
        if path.name == "report.html":
            page.click("#list button >> nth=0")
            expect(page.locator(".asked")).to_have_text(HOSTILE)
        assert HOSTILE in page.inner_text("main")
        assert not page.locator("#made, img").count()


def test_the_policy_stops_a_script_that_got_into_the_page(run, tmp_path, visit):
    tampered = tmp_path / "tampered.html"
    script = "<script>document.title = 'ran'</script><main>"
    tampered.write_text(report_of(run).read_text().replace("<main>", script))
    page = visit(tampered)
    assert page.title() != "ran"
    assert "Content Security Policy" in page.faults.pop()


def test_without_gold_it_reports_agreement_and_grades_nothing(tmp_path, visit):
    page = visit(report_of(finished(tmp_path, [[says(1), says(1)], [says(1), says(2)]])))
    expect(page.locator("h1")).to_have_text("On average, 75.0% of samples agree with the vote.")
    open_question(page, "q1")
    assert not page.locator("#list .sign, dialog .sign").count()
    assert "captured no logits" in page.inner_text("#left-out")


def test_a_run_too_large_for_the_page_keeps_the_remarkable_and_says_so(
    tmp_path, visit, monkeypatch
):
    monkeypatch.setattr(listing, "MOST_QUESTIONS", 60)
    monkeypatch.setattr(details, "MOST_SAMPLES", 40)
    samples = [[says(1)] * 12 for _ in range(100)]
    samples[97] = [*[says(2)] * 11, says(1)]
    page = visit(report_of(finished(tmp_path, samples, ["1"] * 100, part_rows=32)))
    left_out = page.inner_text("#left-out")
    assert "60 most remarkable of 100" in left_out
    assert "5 of 100 questions have their samples" in left_out
    assert listed(page)[0] == "q97"
    page.click("#more")
    assert len(listed(page)) == 60
    open_question(page, "q97")
    assert page.locator("mark").all_inner_texts() == [*["2"] * 7, "1"]
    page.keyboard.press("Escape")
    open_question(page, "q50")
    expect(page.locator(".tally")).to_contain_text("12 of 12")
    assert page.inner_text(".command") == f"manyvote show {tmp_path} q50"


def test_comparison_and_history_state_their_findings(tmp_path, visit):
    for day, wrong in ((1, 8), (2, 0)):
        samples = [[says(int(row >= wrong))] for row in range(20)]
        created = {"created": f"2026-01-0{day}T00:00:00+00:00"}
        finished(tmp_path / f"runs/{day}", samples, ["1"] * 20, manifest=created)
    result = json.loads(command("compare", tmp_path / "runs/1", tmp_path / "runs/2", "--json"))
    (tmp_path / "compare.html").write_text(comparison_page(result))
    page = visit(tmp_path / "compare.html")
    expect(page.locator("h1")).to_have_text("B scores 40.0 points higher than A.")
    assert page.locator("#gained td code").all_inner_texts() == [f"q{row}" for row in range(8)]
    assert page.locator("#metrics .tag").all_inner_texts() == ["better", "better"]

    command("compare", tmp_path / "runs/2", tmp_path / "runs", "--html", tmp_path / "cells.html")
    page = visit(tmp_path / "cells.html")
    expect(page.locator("h1")).to_have_text("B is worse in 1 and better in 0 of 2 cells.")
    assert page.locator("#cells td:has(.bad)").all_inner_texts() == ["worse -40.0"] * 2

    command("history", tmp_path / "runs", "--html", tmp_path / "history.html")
    page = visit(tmp_path / "history.html")
    expect(page.locator("h1")).to_have_text("The latest run scores 100.0%.")
    older, newer = (dot.bounding_box() for dot in page.locator(".plot .dot").all())
    assert older["x"] < newer["x"]
    assert older["y"] > newer["y"]
    assert "No run has an accuracy" in history_page([])


def test_code_stands_with_its_test_result_and_scores_and_members_beside_it(visit, tmp_path):
    row = {"id": "f", "question": "def f(x):\n", "inputs": ["f(2)"], "test": "assert f(3) == 6"}
    bodies = {
        "a": [f"    raise ValueError({HOSTILE!r})"],
        "b": ["    return x + x", "    return 2 * x"],
    }
    a, b = (vote_on(tmp_path, [row | {"samples": own}], *CODE, name=n) for n, own in bodies.items())
    settings = {"scores.size.function": lambda text: len(text)}
    run = open_run(a.location).vote(settings, tmp_path / "all", others=[b.location])
    page = visit(report_of(run))
    expect(page.locator("#members tr").nth(2)).to_contain_text("100.0%")
    expect(page.locator("#scores")).to_contain_text("size")
    page.get_by_role("button", name="Members disagree 1", exact=True).click()
    open_question(page, "f")
    chosen = page.locator(".sample").first
    raised = page.locator(".sample", has_text="ValueError")
    expect(chosen).to_contain_text(
        re.compile(r"Sample \d:.*b.*chosen.*Tests passed.*size 16", re.S)
    )
    assert chosen.locator("mark").inner_text() in bodies["b"]
    expect(raised.locator(".result")).to_contain_text(f"ValueError: {HOSTILE}")
    assert not page.locator("#made").count()
    page.click(".tally button >> nth=0")
    assert page.locator(".sample").count() == 2


def test_prose_shows_similarity_in_place_of_a_tally(visit, tmp_path):
    row = {"id": "p", "question": "Why?", "samples": ["a b", "a b c d", "c d"]}
    page = visit(report_of(vote_on(tmp_path, [row], "answers.kind=free")))
    expect(page.locator("h1")).to_have_text("A reply was chosen for 1 question.")
    open_question(page, "p")
    expect(page.locator(".sample").first).to_contain_text(
        re.compile("a b c d.*Similarity 0.6667", re.S)
    )
    assert not page.locator(".tally").count()


def test_json_answers_are_shown_by_field_and_as_they_were_written(visit, tmp_path):
    gold = {"cost": "$5 or $6", HOSTILE: 1, "ok": True}
    samples = [json.dumps(gold | {name: 2}) for name in gold]
    rows = [{"id": "t1", "question": "Pay $5 or $6?", "gold": gold, "samples": samples}]
    page = visit(report_of(vote_on(tmp_path, rows, "answers.kind=json")))
    expect(page.locator("#fields")).to_contain_text(
        "In 1 question, no one sample gave every winner"
    )
    assert page.locator("#fields tr").nth(1).inner_text().split()[:2] == ["cost", "100.0%"]
    open_question(page, "t1")
    expect(page.locator(".pair")).to_contain_text(json.dumps(gold))
    assert page.locator(".fields .note").all_inner_texts() == ["67%"] * 3
    assert not page.locator("math, #made").count()
