"""Shading, strips and peaks, in real Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from manyvote.jobs.sample import Sample, ToolCall
from manyvote.jobs.store.schemas import SAMPLES, TOOLS
from tests.jobs.report.pages import report_of
from tests.jobs.results.runs import BYTES, VOCAB, captured, with_logits
from tests.jobs.runs.runs import finished

PLAIN = "a" * 100 + "~" * 40 + "b" * 60 + "E" + "c" * 100 + "S" + "d" * 100 + " The answer is 7"
MARKED_UP = (
    "### 😀 Plan\n1. 1 or **Q**, \\$5\n2. $x_Q + 😀$ and \\(y\\) then\n\n```python\nn = Q\n```\n"
    "| a | b |\n|-|-|\n| $z$ | Q |\n\n[asy]\nasy(Q);\n[/asy] a Q, so $\\boxed{7}$"
)


def plain_sample():
    """E has the highest entropy and S the highest surprise. The tildes have the highest mean."""
    ids = BYTES.encode(PLAIN).ids
    logits = np.zeros((len(ids), VOCAB))
    logits[np.arange(len(ids)), ids] = [{"~": 6, "E": 1, "S": 0}.get(c, 20) for c in PLAIN]
    logits[PLAIN.index("S"), ids[0]] = 20
    return Sample(PLAIN, "stop_token", len(ids), tokens=captured(logits, ids))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    sureness = [0 if byte == ord("Q") else 20 for byte in MARKED_UP.encode()]
    samples = [[plain_sample()], [with_logits(MARKED_UP, sureness)], [with_logits("7?", [20, 0])]]
    return report_of(finished(tmp_path_factory.mktemp("shaded"), samples, ["7"] * 3))


def peaks(page):
    """Press n until it comes round, and return the tokens that it went to."""
    visited = []
    for _ in range(page.locator(".peak").count()):
        page.keyboard.press("n")
        visited.append(page.inner_text(".token.current"))
    return visited


def test_peaks_strip_tip_and_legend_follow_the_measure_and_keys_pass_its_menu(report, visit):
    page = visit(report, "#question=q0")
    expect(page.locator(".ramp")).to_contain_text("entropy")
    assert {*peaks(page)} == {"~", "E"}
    page.select_option("#shading", "surprise")
    expect(page.locator("#shading")).to_be_focused()
    assert peaks(page)[-2:] == ["E", "S"]
    assert page.input_value("#shading") == "surprise"
    expect(page.locator("#alternatives caption")).to_contain_text("surprise 20.00 nats")
    assert "entropy" not in page.inner_text(".ramp") + page.inner_text(".sample")
    assert page.locator(".sample .shade-4").all_inner_texts() == ["E", "S"]

    page.focus("#shading")
    page.keyboard.press("s")
    expect(page.locator("#source")).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Escape")
    expect(page.locator("#list button:focus")).to_be_attached()
    page.focus("#order")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()


def test_a_sample_of_two_tokens_has_its_peak(report, visit):
    page = visit(report, "#question=q2")
    expect(page.locator(".strip")).to_be_visible()
    assert peaks(page) == ["?"]


def test_typeset_text_is_shaded_token_by_token_and_a_formula_by_its_least_sure(report, visit):
    page = visit(report, "#question=q1")
    reply = page.locator(".sample > .typeset")
    expect(reply.locator("math.token")).to_have_count(4)
    assert reply.locator(".shade-4").all_text_contents() == ["Q", "xQ+😀", "Q", "Q", "Q", "Q"]
    source = MARKED_UP.encode()
    for token, step in (
        (reply.locator("math").first, source.index(b"_Q") + 1),
        (reply.locator("li .token").first, source.index(b"1 or")),
        (reply.locator("pre .token").first, source.index(b"n = Q")),
        (reply.locator("pre[data-diagram] .token").first, source.index(b"asy(")),
    ):
        token.hover()
        expect(page.locator("#alternatives caption")).to_contain_text(f"Step {step} ")


def test_words_around_tool_calls_keep_their_own_tokens(tmp_path, visit, monkeypatch):
    monkeypatch.setattr("tests.jobs.results.runs.SAMPLES", [*SAMPLES, *TOOLS])
    text, calls, inserted = "", [], []
    for words, written, codes in (
        ("First Q.", '{"name": "python", "code": "a = Q"}', ["a = Q"]),
        ("Then a.", r'{"code": "f(\"a\")"}{"code": "g()"}', ['f("a")', "g()"]),
    ):
        start, text = len(text + words), text + words + written
        places = start, len(text), len(text + "<tool>a 7</tool>")
        calls += [ToolCall(code, "a 7", "completed", "tool", *places, places[2]) for code in codes]
        text, inserted = text + "<tool>a 7</tool>", [*inserted, *range(*places[1:])]
    text += "a Q: the answer is 7"
    drawn = with_logits(text, [0 if c == "Q" else 20 for c in text])
    drawn.tokens["inserted"] = np.isin(np.arange(len(text)), inserted)
    sampling = {"n": 1, "tools": ["python"]}
    run = finished(tmp_path, [[replace(drawn, calls=calls)]], ["7"], sampling=sampling)
    page = visit(report_of(run), "#question=q0")
    expect(page.locator("figure samp")).to_have_text(["a 7"] * 3)
    assert page.locator(".sample .shade-4").all_text_contents() == ["Q"] * 3
    for token, step in (("pre .token", "a = Q"), ("figure + p:last-child .token", "a Q:")):
        page.locator(token).first.hover()
        expect(page.locator("#alternatives caption")).to_contain_text(f"Step {text.index(step)} ")
