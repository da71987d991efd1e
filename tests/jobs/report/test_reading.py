"""Reading and sharing a report, in real Chromium: maths, addresses, search and long traces."""

import numpy as np
import pytest
from playwright.sync_api import expect

from manyvote.jobs.report import details, listing
from manyvote.jobs.sample import Sample
from tests.jobs.report.pages import HOSTILE, PHONE, listed, open_question, report_of
from tests.jobs.results.runs import says, with_logits
from tests.jobs.runs.runs import command, finished
from tests.scored import vote_on

ODD_ID = "a/b &c=#é+%"
SOLUTION = (
    "### Step 1\n**Add** \\(49{,}994 + 6\\), then $\\frac{1}{$.\n\n"
    f"{HOSTILE} ![x](http://127.0.0.1:9/x.png) [y](javascript:alert(1))\n\n"
    "\\[\n\\boxed{\\frac{3}{8}}\n\\]"
)
# The right answer, 99, comes last of 21.
SCATTERED = [*[7] * 20, *(answer for answer in range(100, 119) for _ in "ab"), 99]
ROWS = [
    {
        "id": "12",
        "question": "Find $49{,}994 \\div 7\\sqrt{2}$, if $5\\times5 \\le \\angle A \\ne x^2$.",
        "gold": "\\frac{3}{8}",
        "samples": [SOLUTION, "\\boxed{2\\sqrt{3}}"],
    },
    {
        "id": "112",
        "question": "Question 12 was easy, café.",
        "gold": "1",
        "samples": ["\\boxed{2}"] * 4,
    },
    {
        "id": ODD_ID,
        "question": "Many",
        "gold": "99",
        "samples": [f"\\boxed{{{a}}}" for a in SCATTERED],
    },
    {"id": "nearly", "question": "Easy", "gold": "1", "samples": ["\\boxed{1}"] * 159 + [""]},
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = [row | {"level": number % 2} for number, row in enumerate(ROWS)]
    return vote_on(tmp_path_factory.mktemp("maths"), rows, "data.keep=level")


def test_maths_and_markdown_are_typeset_with_the_source_a_click_away(run, visit):
    page = visit(report_of(run), "#question=12")
    for place in (
        "#list .words",
        "#list .gold",
        ".asked",
        ".pair",
        ".tally",
        ".sample header",
        ".sample mark",
    ):
        expect(page.locator(f"{place} math").first, place).to_be_attached()
    three, eight = (n.bounding_box() for n in page.locator(".sample mark mfrac mn").all())
    assert three["y"] < eight["y"] and three["x"] == eight["x"]
    reply = page.locator(".sample > .prose").first
    assert (reply.locator("h4").inner_text(), reply.locator("strong").inner_text()) == (
        "Step 1",
        "Add",
    )
    for source in ("$\\frac{1}{$", HOSTILE, "![x](http://127.0.0.1:9/x.png)"):
        assert source in reply.inner_text()
    assert not page.locator("#made, img, dialog a").count()
    page.click("#source")
    assert reply.inner_text() == SOLUTION and not page.locator("dialog math").count()


def test_the_address_holds_the_question_and_the_list(run, visit):
    page = visit(report_of(run))
    dialog = page.locator("dialog")
    page.get_by_role("button", name="Wrong 2", exact=True).click()
    page.select_option("select.keep", "0")
    page.select_option("#order", "row")
    page.click("nav >> text=Cost")
    page.fill("#search", "many")
    page.dblclick("#list button", position={"x": 40, "y": 10})
    expect(page.locator("#question-title")).to_have_text(f"Question {ODD_ID}")
    shared = "#" + page.url.partition("#")[2]
    page.reload()
    expect(dialog).to_be_visible()
    page.go_back()
    expect(dialog).to_be_hidden()
    assert listed(page) == [ODD_ID] and page.input_value("#search") == "many"
    page.go_forward()
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "question=" not in url)

    page = visit(report_of(run), shared)
    expect(page.locator("#question-title")).to_have_text(f"Question {ODD_ID}")
    page.click("#close")
    assert [page.input_value(c) for c in ("select.keep", "#order")] == ["0", "row"]
    expect(page.locator(".chips [aria-pressed=true]")).to_contain_text("Wrong")
    page.click("text=1 question confidently wrong")  # whatever was typed before
    expect(page.locator("#list code")).to_have_text(["112"])
    page.goto(report_of(run).as_uri() + "#question=none")
    expect(page.locator("#missing")).to_contain_text("no question none")


def test_search_finds_text_as_people_type_it_and_wrong_votes_lead(run, visit):
    page = visit(report_of(run))
    assert listed(page) == ["112", ODD_ID, "12", "nearly"]
    for query, expected in {
        **{q: ["12"] for q in ("49,994", "49994", "3/8", "\\dfrac38", "√2", "sqrt(2)", "#12")},
        **{q: ["12"] for q in ("49,994 ÷ 7", "49,994÷7", "5×5", "5 × 5 ≤", "∠A≠x²", "𝑥^2")},
        "A=x": [],
        "Question 12": ["12", "112"],
        "cafe": ["112"],
        "118": [ODD_ID],
        "3/9": [],
    }.items():
        page.fill("#search", query)
        assert listed(page) == expected, query


def test_search_says_when_a_filter_hides_what_it_found(run, visit):
    page = visit(report_of(run), "#filter=wrong&keep.level=0&search=easy")
    assert listed(page) == []
    expect(page.locator("#found")).to_contain_text("The filters hide 2 questions")
    page.click("text=Clear the filters")
    assert listed(page) == ["112", "nearly"] and page.url.endswith("#search=easy")
    expect(page.locator("#unfilter")).to_be_hidden()


def test_the_agreement_bar_is_filled_however_many_answers_there_are(tmp_path, visit):
    page = visit(report_of(finished(tmp_path, [[*map(says, range(160))]], ["150"])), **PHONE)
    parts = [part.bounding_box()["width"] for part in page.locator(".stack i").all()]
    assert min(parts) >= 2 and sum(parts) > 0.8 * page.locator(".stack").bounding_box()["width"]
    expect(page.locator(".stack .good")).to_be_visible()


def test_whatever_is_too_wide_for_a_phone_says_that_it_continues(tmp_path, visit):
    wide = " + ".join(map(str, range(100, 112)))
    table = "\n".join("|" + cell * 12 for cell in (" column |", "-|", " $x$ |"))
    text = f"$x$ and ${wide}$:\n\n- $${wide}$$\n\n{table}\n\n\\boxed{{1}}"
    rows = [{"id": "w", "question": f"${wide}$", "gold": "1", "samples": [f"{text}</think>{text}"]}]
    page = visit(report_of(vote_on(tmp_path, rows)), **PHONE)
    expect(page.locator("#list .clipped")).to_have_count(1)
    open_question(page, "w")
    page.click(".thinking summary")
    cut = page.locator(".too-wide")
    expect(cut).to_have_count(7)
    assert "Continues" in cut.last.evaluate("(e) => getComputedStyle(e, '::after').content")
    scrolling = (
        "(all) => all.filter((e) => e.clientWidth && e.scrollWidth > e.clientWidth + 2).length"
    )
    assert page.locator("dialog :not(math *)").evaluate_all(scrolling) == 7
    page.set_viewport_size({"width": 1400, "height": 740})
    expect(page.locator(".too-wide, .clipped")).to_have_count(0)


def test_a_right_answer_stays_in_the_tally_and_its_sample_in_the_page(
    run, visit, monkeypatch, tmp_path
):
    page = visit(report_of(run))
    open_question(page, ODD_ID)
    heading = page.locator(".shading h3")
    expect(page.locator(".tally > .good")).to_contain_text("99")
    page.click(".tally >> text=12 other answers")
    page.click(".tally >> text=118")
    expect(heading).to_have_text("2 samples answering 118")
    page.click("#only-right")
    expect(heading).to_have_text("1 right sample")
    expect(page.locator(".sample mark")).to_have_text("99")
    page.click("#only-right")
    for _ in range(2):
        page.click("text=Show more samples")
    expect(page.locator(".sample")).to_have_count(59)

    monkeypatch.setattr(details, "MOST_SAMPLES", 32)
    command("report", run.location, "--out", tmp_path / "small.html")
    open_question(page := visit(tmp_path / "small.html"), ODD_ID)
    expect(page.locator(".shading h3")).to_have_text("8 of 59 samples")
    expect(page.locator(".sample .sign.good")).to_have_count(1)


def test_tallies_that_do_not_fit_the_list_keep_their_right_answer(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(listing, "MOST_BYTES", 1000)
    monkeypatch.setattr(details, "MOST_SAMPLES", 0)
    answers = np.random.default_rng(0).integers(10**9, size=200).tolist()
    page = visit(report_of(finished(tmp_path, [[*map(says, answers)]], [str(answers[-1])])))
    open_question(page, "q0")
    expect(page.locator(".tally > .good")).to_contain_text(str(answers[-1]))
    expect(page.locator(".tally")).to_contain_text("193 of 200")


@pytest.mark.parametrize("has_tokens", [True, False])
def test_a_long_trace_opens_at_its_reply_and_a_key_goes_to_its_peaks(
    tmp_path, visit, monkeypatch, has_tokens
):
    if not has_tokens:
        monkeypatch.setattr(details, "MOST_TOKEN_BYTES", 1000)
    filler = "So é is $x^2$, fine.\n" * 300
    text = f"<think>{filler}DOUBT {filler}</think>\nWORRY **not**: \\boxed{{7}}"
    sureness = np.full(len(text.encode()), 14.0)
    for word in (b"DOUBT", b"WORRY"):
        sureness[text.encode().index(word)] = 0
    endless = Sample("\n\n".join(f"Try {i}." for i in range(2000)), "max_tokens", 20_000)
    page = visit(report_of(finished(tmp_path, [[with_logits(text, sureness), endless]], ["7"])))
    open_question(page, "q0")
    thinker, truncated = page.locator(".sample").all()
    expect(thinker.locator("mark")).to_be_in_viewport()
    assert "fine" not in thinker.inner_text()
    assert "Try 1999." in truncated.inner_text() and "Try 9." not in truncated.inner_text()
    thinker.locator("summary").click()
    expect(thinker.locator(".thinking math")).to_have_count(600)

    current = page.locator(".token.current")
    thinker.locator(".peak").nth(-2).click()
    for key, letter in (("n", "W"), ("p", "D")):
        page.keyboard.press(key)
        expect(current.last if letter == "W" else current.first).to_be_in_viewport()
        assert page.locator(".prose:focus .token.current").inner_text().startswith(letter)
    expect(thinker.locator(".strip")).to_be_in_viewport()
    assert page.locator("#alternatives").is_visible() == has_tokens


def test_160_traces_of_20000_tokens_keep_their_place_through_every_redraw(tmp_path, visit):
    # The first half shrinks as it is typeset, so a share of the height is not the same place.
    formulas = "$" + "\\displaystyle " * 30 + "x$\n\n"
    thinking = formulas * 90 + "".join(f"Thought number {i} goes on.\n\n" for i in range(1400))
    samples = [f"<think>{thinking}</think>So $\\boxed{{{i % 2}}}$" for i in range(160)]
    rows = [{"id": "long", "gold": "1", "samples": samples, "tokens": [*range(20_000, 20_160)]}]
    page = visit(report_of(vote_on(tmp_path, rows)), "#question=long")
    for _ in range(7):
        page.click("dialog .more")
    page.click("#sample-2 summary")
    page.click("#sample-151 summary")
    thought = """() => {
      const nodes = document.createTreeWalker(document.querySelector("#sample-2 .thinking"), 4);
      while (!nodes.nextNode().data.includes("number 200 "));
      const range = new Range();
      const at = nodes.currentNode.data.indexOf("number 200 ");
      range.setStart(nodes.currentNode, at);
      range.setEnd(nodes.currentNode, at + 1);
      return range.getBoundingClientRect().top;
    }"""
    body = page.locator("#question-body")
    body.evaluate("(body, by) => body.scrollBy(0, by)", page.evaluate(thought) - 200)
    for _ in range(2):
        page.click("#source")
        assert page.evaluate(thought) == pytest.approx(200, abs=30)
        assert page.locator(".sample").count() == 160
    page.locator("#sample-158").evaluate("(sample) => sample.scrollIntoView()")
    page.keyboard.press("s")
    expect(page.locator("#sample-158 mark")).to_be_in_viewport()
    for samples_shown, unfolded in ((80, 1), (160, 2)):
        page.click("#only-right")
        expect(page.locator("#only-right")).to_be_in_viewport()
        assert page.locator(".sample").count() == samples_shown
        assert page.locator(".thinking[open] > .prose").count() == unfolded


def test_truncated_samples_have_a_filter_a_tag_and_a_view_of_their_own(tmp_path, visit):
    samples = [[says(1), says(2), says(None, ended_by="max_tokens")], [says(1)] * 3]
    page = visit(report_of(finished(tmp_path, samples, ["1", "1"])))
    page.get_by_role("button", name="Truncated 1", exact=True).click()
    assert listed(page) == ["q0"] and "truncated" in page.inner_text("#list small")
    page.click("#list button")
    page.click("text=Truncated only (1)")
    expect(page.locator(".shading h3")).to_have_text("1 truncated sample")
    expect(page.locator(".sample header")).to_contain_text("truncated at max_tokens")
    page.click("#only-right")
    expect(page.locator(".sample header")).to_contain_text("Sample 0")


def test_the_trust_card_sees_recorded_samples_pile_up_at_a_length(tmp_path, visit):
    lengths = [*range(1000, 9500, 100), *[9900] * 15]
    run = vote_on(tmp_path, [{"gold": "1", "samples": ["#### 1"] * 100, "tokens": lengths}])
    page = visit(report_of(run))
    page.click(".checks >> text=15.0% of samples stop at 9,900 tokens")
    expect(page.locator(".chips [aria-pressed=true]")).to_have_text("Truncated 1")
    page.click("#list button")
    page.click("text=Truncated only (15)")
    expect(page.locator(".sample header", has_text="probably truncated")).to_have_count(15)
    assert "probably truncated" in run.summary["warnings"][-1]


def assert_fits_a_phone(page, within="main"):
    for control in page.locator(f"{within} :is(button, select, input, summary, a):visible").all():
        assert control.bounding_box()["height"] >= 40, control.inner_text()
    overflow = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).length"
    assert not page.locator("html, #question-body, .scroll:has(.cards)").evaluate_all(overflow)


def test_a_phone_can_read_and_touch_it(run, visit):
    page = visit(report_of(run), **PHONE)
    assert_fits_a_phone(page)
    assert page.locator(".share", has_text="159/160").bounding_box()["height"] < 25
    open_question(page, "12")
    assert_fits_a_phone(page, "dialog")


def test_history_and_comparison_link_to_reports_and_count_the_tokens_used(tmp_path, visit):
    rows = [
        {
            "id": ODD_ID,
            "question": "$x^2$?",
            "gold": "1",
            "samples": ["#### 2", "#### 1", "#### 1"],
            "tokens": [111, 2000, 3000],
        }
    ]
    (runs := tmp_path / "my runs #1").mkdir()
    full = vote_on(runs, rows, name="full")
    one = runs / "one"
    command("vote", full.location, "sampling.n=1", "--out", one)
    for arguments in (("history", runs), ("compare", one, full.location), ("compare", one, runs)):
        printed = command(*arguments, "--html", path := tmp_path / "pages" / "page.html")
        page = visit(path, **PHONE)
        assert_fits_a_phone(page)
        if arguments[-1] == full.location or arguments[0] == "history":
            assert printed.count("5,111") == page.inner_text("main").count("5,111") == 1
        if arguments[0] == "history":
            expect(page.locator(".plot .range")).to_have_count(2)
            page.locator(".cards").get_by_role("link", name="one").click()
            expect(page.locator("h1")).to_have_text(
                "Sample accuracy is 0.0%, with one sample per question."
            )
            continue
        for side, samples in enumerate((1, 3)):
            page.goto(path.as_uri())
            page.locator("details").evaluate_all("(all) => all.forEach((d) => (d.open = true))")
            page.locator("#gained a, .flips a").nth(side).click()
            expect(page.locator("#question-title")).to_have_text(f"Question {ODD_ID}")
            expect(page.locator(".sample")).to_have_count(samples)
