"""Markdown and LaTeX become trees, and nothing that a model wrote is lost or changed on the way."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyvote.jobs.report.typeset import typeset_answer, typeset_text


def outline(node):
    """Prose as it stands, a formula as its characters in ⟨⟩, and another element as tag(...)."""
    if isinstance(node, str):
        return node
    if node[0] == "math":
        return f"⟨{text_of(node)}⟩"
    inner = "".join(map(outline, node[2:]))
    return inner if node[0] in ("div", "p", "span") else f"{node[0]}({inner})"


def text_of(node):
    return node if isinstance(node, str) else "".join(map(text_of, node[2:]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"So \(x_1\) and $y^2$, or $ z $.", "So ⟨x1⟩ and ⟨y2⟩, or ⟨z⟩."),
        ("\\[\n\\frac{3}{8}\n\\] $$a$$", "⟨38⟩ ⟨a⟩"),
        (r"\begin{align*} a &= b \\[2pt] c \end{align*}", "⟨a=bc⟩"),
        (r"It is \boxed{\frac{1}{2}}.", "It is ⟨12⟩."),
        (r"$\sin x$ is $50% + 1$", "⟨sin\u2061x⟩ is ⟨50%+1⟩"),
        (r"**Step 1:** pay \$5 for *each* $\$2$", "strong(Step 1:) pay $5 for em(each) ⟨$2⟩"),
        ("### Plan\n- a\n- b", "h4(Plan)ul(li(a)li(b))"),
        ("| a | b |\n|-|-|\n| $x$ | 2 |", "table(thead(tr(th(a)th(b)))tbody(tr(td(⟨x⟩)td(2))))"),
        ("```python\nx = '$a$' * 2\n```\n`$b_1$`", "pre(x = '$a$' * 2\n)code($b_1$)"),
        ('See [asy]\nf("$x$", 2*a);\n\ng();[/asy] $y$', 'See pre(f("$x$", 2*a);\ng();) ⟨y⟩'),
        ("The [asy] code: [asy]f();[/asy] [asy] g(…", "The [asy] code: pre(f();) pre(g(…)"),
        (r"$\frac{1}{$ is broken, $x$ is not", r"$\frac{1}{$ is broken, ⟨x⟩ is not"),
        (r"\(\href{http://x}{y}\) \(\def\a#1{\a{#1#1}}\a x\)", None),
        (
            "**a** [b](http://x) ![c](y) <b>d</b> &lt;",
            "strong(a) [b](http://x) ![c](y) <b>d</b> &lt;",
        ),
        (
            "**So** 2*3*4 is 2**3*3, __init__\n#### 24",
            "strong(So) 2*3*4 is 2**3*3, __init__br()#### 24",
        ),
    ],
)
def test_what_is_typeset(text, expected):
    assert outline(typeset_text(text)) == (expected or text)


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5, and $10 with tax.",
        "$5+$6=$11",
        "She has $ 5 and he has $ 6.",
        "5$ and 6$ make 11$",
        "She asks ``Why?'' and he says ``Because.''",
        "$80,000*1.5=$<<80000*1.5=120000>>120,000",
        "Plain words.\n\nTwo paragraphs.",
    ],
)
def test_prices_and_plain_text_are_left_alone(text):
    assert typeset_text(text) is None


def test_a_list_keeps_its_own_numbers():
    items = typeset_text("2. a\n7. b")[2][2:]
    assert [item[1] for item in items] == [{"value": "2"}, {"value": "7"}]


def test_an_answer_needs_no_dollar_signs_and_is_marked_with_its_formula():
    assert outline(typeset_answer(r"12\frac{3}{5}")) == "⟨1235⟩"
    assert outline(typeset_answer(r"It is half, so $\frac12$")) == "It is half, so ⟨12⟩"
    assert typeset_answer("3/8") is typeset_answer(r"\frac{") is None
    text = r"**So** 7, as $x = \boxed{7}$"
    assert outline(typeset_text(text, (7, 8))) == "strong(So) mark(7), as ⟨x=7⟩"
    assert outline(typeset_text(text, (25, 26))) == "strong(So) 7, as mark(⟨x=7⟩)"


@pytest.mark.parametrize(
    "piece", [r"\sqrt{", "x^{", r"\left(", "\\(", "$", "*a ", "- ", "\\begin{a}", "[asy]"]
)
def test_a_model_that_loops_breaks_nothing(piece):
    for count in (300, 20_000):
        for text in (piece * count, f"$${piece * count}x{'}' * count}$$"):
            assert depth(typeset_text(text)) < 200


def depth(node):
    return 1 + max(map(depth, node[2:]), default=0) if isinstance(node, list) else 0


@given(st.data())
def test_every_word_is_kept_in_order(data):
    signs = [*"*`$\n_ \ue000\ue001", "**", "```", "$$", "\\(", "\\)", "\n\n", "- ", "# "]
    text = "".join(
        data.draw(st.lists(st.sampled_from([*signs, "0", "7", "가", "나"]), max_size=24))
    )
    span = sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2)))
    if tree := typeset_text(text, tuple(span) if span[0] < span[1] else None):
        assert re.findall("[07가나]", text_of(tree)) == re.findall("[07가나]", text)
