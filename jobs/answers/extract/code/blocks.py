"""The pieces of a reply that may be its program: in fences, tags, JSON or markers, or bare."""

import ast
import json
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from .text import parsed

_FENCE_OR_QUOTES = re.compile(r"`{3,}+|~{3,}+|\"{3}|'{3}")
_LABEL = re.compile(r"[ \t]*+([\w+#-]*+)[^\n`]{0,80}\n")
_OPENS_ANOTHER = re.compile(r"[ \t]?[A-Za-z][\w+#.-]*[ \t]*\r?\n")
_CLOSES = re.compile(r"[ \t]*\r?$|</| \w+ |\.\s| ?\[DONE]", re.M)
_TAGGED = re.compile(
    r"[<\[](code|python|solution|answer|final_?answer)[>\]]"
    r"(?P<code>(?:(?![<\[]\1[>\]]).)*?)[<\[]/\1[>\]]",
    re.S | re.I,
)
_PYTHON = ("", "py", "py3", "python", "python3")
_STARTS_AS_CODE = re.compile(r"(?:\r?\n|#.*\n)*(?: {2}|\t| ?(?:def|class|import|from) | return |@)")
_FIRST_DEFINITION = re.compile(r"^(?:def \w+\(|class \w+[:(]|import \w|from \S+ import )", re.M)
_DOES_WORK = re.compile(r"^\s*(?:def|class|return)\b|\bprint\(|\bstdout\b|= *lambda\b", re.M)
_UP_TO_A_RESULT = re.compile(r".*?^[ \t]*+(?:return\b|print\()[^\n]*", re.S | re.M)
_IS_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_JSON_FIELD = re.compile(r'"([\w -]{1,40})"\s*:\s*(?="|\[\s*")')
_CODE_FIELDS = ("answer", "python", "program", "solution", "code")
"""The likeliest comes last."""
_SESSION_LINE = re.compile(r"^(?:>>>|In \[\d*]:| *\.\.\.:?)(?: |$)(.*)", re.M)
_MARKER_OR_STRING = re.compile(
    r"\[(?P<marker>BEGIN|DONE|END)]|(?s:\"{3}.*?\"{3}|'{3}.*?'{3})"
    r"|\"[^\"\n]*\"|(?<!\w)'[^'\n]*'|#.*"
)
_MOST_BLOCKS = 100


class Fenced(NamedTuple):
    start: int
    language: str
    code: str


def between_markers(reply: str) -> list[str]:
    """Split a reply at `[BEGIN]` and `[DONE]`, with which MBPP's own prompt delimits a program."""
    if not re.search(r"\[(?:BEGIN|DONE|END)]", reply):
        return [reply]
    variables = set(re.findall(r"\b(BEGIN|DONE|END)\b[\w, ]{0,80}=", reply))
    parts, start = [], 0
    for found in _MARKER_OR_STRING.finditer(reply):
        if found["marker"] and found["marker"] not in variables:
            parts.append(reply[start : found.start()])
            start = found.end()
    if not parts:
        return [reply]
    # Some harnesses show their examples' programs in quotes, and a model copies that.
    quoted = re.compile(r"\s*'((?:def|class|import|from) .*)'\s*", re.S)
    parts = [*parts, reply[start:]][:_MOST_BLOCKS]
    return [inner[1] if (inner := quoted.fullmatch(part)) else part for part in parts]


def python_blocks(reply: str) -> list[str]:
    """Return what the reply gives as Python, in order."""
    fenced = list(_fenced(reply))
    blocks = [block.code for block in fenced if block.language in _PYTHON]
    head = reply[: fenced[0].start] if fenced else reply.rstrip().removesuffix("```")
    is_code = _STARTS_AS_CODE.match(head) or _does_something(head)
    if not fenced:
        blocks = [head] if is_code and not _TAGGED.match(head.lstrip()) else _unfenced(reply)
    elif is_code and _is_whole(head):
        # A reply that continues its question, or a block that its prompt opened, ends at a fence.
        blocks = [head, *blocks] if fenced[0].language else [head]
    return _tidy([] if _IS_JSON.match(reply) and not fenced else blocks)


def other_blocks(reply: str) -> list[str]:
    """Return the Python that stands in prose, in a fence with another label, or in JSON."""
    fenced = list(_fenced(reply))
    head = reply[: fenced[0].start] if fenced else reply
    blocks = [] if head[:1] in " \t" else _unfenced(head)
    blocks += [_without_prompts(block.code) for block in fenced]
    blocks += [block for text in _json_texts(reply) for block in python_blocks(text)]
    return [block for block in _tidy(blocks) if _DOES_WORK.search(block) and _is_whole(block)]


def _tidy(blocks: list[str]) -> list[str]:
    blocks = [block for block in blocks if block.strip() and not _IS_JSON.match(block)]
    return [re.sub(r"\A\s*\n", "", block).rstrip() for block in blocks[-_MOST_BLOCKS:]]


def _fenced(reply: str) -> Iterator[Fenced]:
    """Find fenced blocks. A fence of any indentation ends one, unless it is in a docstring."""
    opening: re.Match[str] | None = None
    language, start, quotes = "", 0, ""
    for found in _FENCE_OR_QUOTES.finditer(reply):
        mark = found[0]
        if found.start() < start:
            continue
        if mark[0] in "'\"":
            quotes = "" if quotes == mark else quotes or mark
            continue
        if opening:
            is_deeper = _column(reply, found) > _column(reply, opening) + 3
            is_comment = reply.endswith(("# ", "#"), 0, found.start())
            if mark[0] != opening[0][0] or is_comment or (quotes and is_deeper):
                continue
            opens_another = _OPENS_ANOTHER.match(reply, found.end())
            if not opens_another and not _CLOSES.match(reply, found.end()):
                continue
            yield Fenced(opening.start(), language, reply[start : found.start()])
            opening = None
            if not opens_another:
                continue
        if label := _LABEL.match(reply, found.end()):
            opening, language, start, quotes = found, label[1].lower(), label.end(), ""
    if opening:
        yield Fenced(opening.start(), language, reply[start:])


def _column(reply: str, found: re.Match[str]) -> int:
    """Return the indentation of the line that a fence stands in."""
    line = reply[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2].expandtabs(4)
    return len(line) - len(line.lstrip())


def _unfenced(text: str) -> list[str]:
    start = _FIRST_DEFINITION.search(text)
    tagged = [found["code"] for found in _TAGGED.finditer(text)]
    return tagged or ([text[start.start() :]] if start else [])


def _json_texts(reply: str) -> list[str]:
    """Return each text field, even of an object that is cut off or has prose around it."""
    decoder, fields = json.JSONDecoder(strict=False), []
    for found in list(_JSON_FIELD.finditer(reply))[-_MOST_BLOCKS:]:
        try:
            value = decoder.raw_decode(reply, found.end())[0]
        except (ValueError, RecursionError):
            continue
        name = found[1].lower()
        rank = _CODE_FIELDS.index(name) if name in _CODE_FIELDS else -1
        fields.append((rank, value if isinstance(value, str) else "\n".join(map(str, value))))
    return [text for _, text in sorted(fields, key=lambda field: field[0])]


def _without_prompts(block: str) -> str:
    """Return what was typed in a Python or IPython session, without its output and its magics."""
    if re.match(r"\s*(?:>>> |In \[)", block):
        block = "\n".join(_SESSION_LINE.findall(textwrap.dedent(block)))
    return re.sub(r"^[%!].*\n", "", block, flags=re.M)


def _is_whole(text: str) -> bool:
    return bool(_DOES_WORK.search(text) and _tree(text))


def _does_something(text: str) -> bool:
    """Whether the code is more than words that happen to parse, such as `No` or `Answer: 42`."""
    nodes = ast.walk(tree) if (tree := _tree(text)) else ()
    return any(isinstance(node, (ast.Call, ast.Return, ast.Assign)) for node in nodes)


def _tree(text: str) -> ast.Module | None:
    """Parse a program or a body, even if its first line is misaligned or prose follows it."""
    start = _UP_TO_A_RESULT.match(text)
    for code in (text, start[0]) if start else (text,):
        if tree := parsed(textwrap.dedent(code)) or parsed(f"def _():\n    {code.lstrip()}"):
            return tree
    return None
