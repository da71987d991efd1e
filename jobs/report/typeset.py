"""Markdown and LaTeX as trees, from which `typeset.js` builds elements. No HTML is ever parsed.

A node is a text, or a list of a tag, its attributes and its children. Whatever is not understood,
and every link, image and HTML tag, stays as the text that it was.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from html.entities import html5
from typing import Any
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from markdown_it.token import Token
from math_core import LatexError, LatexToMathML

Node = str | list[Any]
Span = tuple[int, int]

_LONGEST_FORMULA, _DEEPEST = 4000, 60
_LONGEST_ANSWER = 300
_MACROS = {
    "mbox": r"\text{#1}",
    "textnormal": r"\text{#1}",
    "tag": r"\qquad(\text{#1})",
    "cr": r"\\",
    **dict.fromkeys(("dotsb", "dotsm", "dotsi"), r"\cdots"),
    **dict.fromkeys(("dotsc", "dotso"), r"\ldots"),
}
_RULES = ["backticks", "emphasis", "fence", "heading", "hr", "list", "newline", "table"]
_PIECES = re.compile(
    r"""(?P<code>^[ ]{0,8}```.*?(?:^[ ]{0,8}```|\Z)|`[^`\n$\\]+`|`[^`\n]+`(?!'))
    # A diagram in Asymptote. The list of questions may have cut off its end.
    | \[asy\](?P<diagram>(?:(?!\[/?asy\]).)++)(?:\[/asy\]|(?<=…)\Z)
    | \\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)
    | \\\[(?P<display>(?:[^\\]|\\[^][])++)\\\]
    | \$\$(?P<dollars>(?:[^\\$]|\\.)++)\$\$
    | (?P<environment>\\begin\{(?P<name>[a-zA-Z]+\*?)\}(?:(?!\\begin\{(?P=name)).){0,4000}?
        \\end\{(?P=name)\})
    # The two signs of a formula are spaced alike. Those of two prices are not, or a digit follows.
    | \$(?![\d.,]+[^$\\]*[-+*/=(]\$)(?P<dollar>(?!\s)(?:[^\\$\n]|\\.|\n(?!\n))++)(?<!\s)\$(?!\d)
    | (?<!\d)\$[ ](?![\d.,]+[^$\\]*\$[ ]\d)(?P<spaced>(?:[^\\$\n]|\\.)++)(?<=[ ])\$(?!\d)
    | (?P<box>\\boxed\{(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+\})
    # Markdown would take these for emphasis or a heading, and 2*3*4 would read as 234.
    | (?P<plain>(?<=[0-9A-Za-z)%])\*\*?(?=[0-9A-Za-z($]|\.\d)|_+|^\#{4}(?=[ ]\S+$)|[\ue000\ue001])
    | (?P<quote>(?<!`)``(?!`))  # LaTeX's opening quotation mark
    | (?P<escape>\\[$\\])
    """,
    re.M | re.S | re.X,
)
_MAY_BE_MARKED_UP = re.compile(r"[\\$*`|]|\[asy\]|^\s*(?:[-+#]|\d+[.)]\s)", re.M)
_STAND_IN = re.compile("\ue000(\\d+)\ue001")


def typeset_text(text: str | None, answer: Span | None = None) -> Node | None:
    """Typeset a text, or return None if it has no markup. The characters at `answer` are marked."""
    if not text or not _MAY_BE_MARKED_UP.search(text):
        return None
    tree: Node = ["div", {}, *typeset_parts(text, answer)]
    return tree if {*_tags(tree)} - {"div", "p", "br", "mark"} else None


def typeset_parts(text: str, answer: Span | None) -> list[Node]:
    """Return a text's paragraphs and other blocks."""
    held: list[tuple[str, Node]] = []
    source, done = [], 0
    for (start, end), node in _pieces(text, answer):
        source += [text[done:start], f"\ue000{len(held)}\ue001"]
        held.append((text[start:end], node))
        done = end
    tokens = _markdown().parse("".join([*source, text[done:]]))
    parts: list[Node] = []
    _grow(parts, tokens, held)
    return parts


def typeset_answer(text: str | None) -> Node | None:
    """Typeset an answer or a gold, whose LaTeX has no dollar signs around it."""
    if not text or not re.search(r"[\\^{$]", text):
        return None
    is_bare = len(text) <= _LONGEST_ANSWER and not re.search(r"(?<!\\)\$|\\[([]", text)
    words = re.search(r"[A-Za-z]{3} [A-Za-z]{3}", re.sub(r"\{[^{}]*\}", "", text))
    return _formula(text, False) if is_bare and not words else typeset_text(text)


def _pieces(text: str, answer: Span | None) -> list[tuple[Span, Node]]:
    """Return the pieces that Markdown must not see, in order."""
    pieces: list[tuple[Span, Node]] = []
    for found in _PIECES.finditer(text):
        kind = str(found.lastgroup)
        if kind == "code" and answer and found.start() <= answer[0] < found.end():
            answer = None
        if kind == "code" and "\ue000" not in found[0]:
            continue
        pieces.append((found.span(), _drawn(kind, found[0], found[kind])))
    if not answer:
        return pieces
    start, end = answer
    inside = [(span, node) for span, node in pieces if span[0] < end and start < span[1]]
    if inside:
        start, end = min(start, inside[0][0][0]), max(end, inside[-1][0][1])
    mark, done = ["mark", {}], start
    for (first, last), drawn in inside:
        mark += [text[done:first], drawn]
        done = last
    others = [piece for piece in pieces if not start <= piece[0][0] < end]
    return sorted([*others, ((start, end), [*mark, text[done:end]])], key=lambda piece: piece[0])


def _drawn(kind: str, source: str, content: str) -> Node:
    if kind == "escape":
        return source.replace(r"\$", "$")
    if kind in ("plain", "quote", "code"):
        return source
    if kind == "diagram":
        return ["pre", {"data-diagram": ""}, re.sub(r"\n\s*\n", "\n", content.strip())]
    formula = _formula(content, kind in ("display", "dollars", "environment"))
    if not isinstance(formula, list):
        return ["span", {}, source]
    # The length of its source, as a browser counts, tells `shading.js` which tokens it stands for.
    length = len(source.encode("utf-16-le", "replace")) // 2
    return [formula[0], {**formula[1], "data-length": length}, *formula[2:]]


def _grow(root: list[Any], tokens: list[Token], held: list[tuple[str, Node]]) -> None:
    path = [root]
    for token in tokens:
        parts = _STAND_IN.split(token.content)
        if token.nesting > 0:
            attributes = {"value": token.info} if token.tag == "li" and token.info else {}
            path[-1].append(node := ["h4" if token.tag[1:].isdigit() else token.tag, attributes])
            path.append(node if len(path) < _DEEPEST else path[-1])
        elif token.nesting < 0:
            path.pop()
        elif token.children is not None:
            _grow(path[-1], token.children, held)
        elif token.type == "text":
            path[-1] += (held[int(p)][1] if i % 2 else p for i, p in enumerate(parts) if p)
        else:
            source = "".join(held[int(p)][0] if i % 2 else p for i, p in enumerate(parts))
            if token.type == "fence" and not re.fullmatch(r"[a-z+#]* *", token.info):
                source = f"{token.info}\n{source}"  # it is no language's name
            path[-1].append(["pre" if token.type == "fence" else token.tag, {}, source])


def _tags(node: Node) -> Iterator[str]:
    if isinstance(node, list):
        yield node[0]
        if node[0] in ("div", "p", "mark"):
            for child in node[2:]:
                yield from _tags(child)


@lru_cache(4096)
def _formula(latex: str, is_display: bool) -> Node | None:
    # A macro with parameters can double its text at each expansion.
    if len(latex) > _LONGEST_FORMULA or re.search(r"(?<!\\)#", latex):
        return None
    latex = re.sub(r"(?<!\\)%", r"\\%", latex)  # a model means a percent sign, never a comment
    latex = re.sub(r"(?<=\\\\)\[-?[\d.]+ ?(?:pt|mm|cm|em|ex)\]", "", latex)  # space between rows
    if "\\\\" in latex and "\\begin" not in latex and "\\substack" not in latex:
        latex = rf"\begin{{aligned}}{latex}\end{{aligned}}"
    try:
        mathml = _latex().convert_with_local_state(latex, displaystyle=is_display)
        in_xml = re.sub(r"&([a-zA-Z]+;)", lambda name: f"&#{ord(html5[name[1]])};", mathml)
        return _node(ElementTree.fromstring(in_xml), _DEEPEST)
    except (LatexError, ElementTree.ParseError, RecursionError):
        return None


def _node(element: ElementTree.Element, depth: int) -> Node:
    if not depth:
        raise RecursionError
    node: list[Any] = [element.tag, element.attrib, element.text]
    for child in element:
        node += [_node(child, depth - 1), child.tail]
    return [part for part in node if part is not None]


@cache
def _markdown() -> MarkdownIt:
    return MarkdownIt("zero").enable(_RULES)


@cache
def _latex() -> LatexToMathML:
    return LatexToMathML(
        macros=_MACROS, fancy_error=False, allow_unreliable_rendering=True, max_expansions=100
    )
