"""The Python in a reply, and the program that it makes with its question. Nothing here runs it."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from .blocks import between_markers, other_blocks, python_blocks
from .borrowing import completed, reached_from, statements_of
from .text import compiles, compiling_start, defines, name_of, parsed, without_last_words

LONGEST_PROGRAM = 200_000
_MOST_CANDIDATES = 12
_REAL_INPUT = r"\bstdin\b(?! =)|\b(?:open|read|fdopen|FileIO)\(0\b|\bfileinput\."
_FAKED_INPUT = re.compile(
    r"\bstdin = (?!.*(?:stdin|\(0\b))|\b(?:patch|setattr)\b.*'[\w.]*(?:input|stdin)'"
)
_WORDS_IN_QUOTES = re.compile(r"""'[^'\n]*'|"[^"\n]*\"""")
_LEETCODE = re.compile(r"^class Solution\b|object will be instantiated and called as such", re.M)


class Program(NamedTuple):
    prelude: str
    """The question's imports and helpers, which run first."""
    code: str
    leetcode: bool
    """Whether it may use the names that LeetCode supplies."""


def read_code(
    reply: str, entry_point: str | None = None, tested_names: Sequence[str] = ()
) -> str | None:
    """Return the last block that defines `entry_point`, with what it needs from other blocks.

    With no entry point, return the last block that reads standard input. A reply that is nothing
    but code counts as one block.
    """
    fallback = None
    for part in between_markers(reply):
        for find in (python_blocks, other_blocks):
            if blocks := [block for block in find(part) if len(block) <= LONGEST_PROGRAM]:
                code, is_program = (
                    _function(blocks, entry_point, tested_names)
                    if entry_point
                    else _script(blocks, tested_names)
                )
                if is_program:
                    return code
                fallback = fallback or code
    return fallback


def _function(blocks: list[str], entry_point: str, tested_names: Sequence[str]) -> tuple[str, bool]:
    """Return the program, and whether it is the function or its body."""
    blocks = list(map(_flush, blocks))
    if len(blocks) == 1:
        is_body = blocks[0][0].isspace() and re.search(r"\breturn\b", blocks[0])
        return blocks[0], defines(blocks[0], entry_point) or bool(is_body)

    def rank(place: int) -> tuple[bool, ...]:
        code = blocks[place]
        gives = bool(re.search(r"\b(return|print)\b", code))
        return defines(code, entry_point), _is_body(code), _is_python(code), gives

    best = max(reversed(range(len(blocks))), key=rank)
    code, statements = blocks[best], list(map(statements_of, blocks))
    if defines(code, entry_point):
        return completed(code, statements, best, tested_names), True
    if not (_is_body(code) and code[0].isspace()):
        return code, _is_body(code)
    statements[best] = statements_of(f"def {name_of(entry_point)}():\n{code}")
    return completed(code, statements, best), True


def _script(blocks: list[str], tested_names: Sequence[str]) -> tuple[str, bool]:
    """Return the program, and whether it reads standard input."""
    blocks = [_flush(textwrap.dedent(block)) for block in blocks]
    if len(blocks) == 1:
        return blocks[0], _reads_input(blocks[0])
    statements = [statements_of(block) for block in blocks]
    places = sorted(range(len(blocks)), key=lambda place: _reads_input(blocks[place]))
    places = [*places[-_MOST_CANDIDATES:], *range(len(blocks))[-_MOST_CANDIDATES:]]
    programs = {n: completed(blocks[n], statements, n, tested_names) for n in set(places)}

    def rank(place: int) -> tuple[bool | int, ...]:
        whole, alone = _what_runs(programs[place]), _what_runs(blocks[place])
        is_unfinished = not statements[place] and _reads_input(blocks[place])
        return (
            _reads_input(whole) and _prints(whole),
            _reads_input(whole) or is_unfinished,
            _reads_input(alone),
            _is_python(blocks[place]),
            _prints(whole) or "return" in blocks[place],
            place,
        )

    best = max(programs, key=rank)
    return programs[best], rank(best)[1] > 0


def _what_runs(code: str) -> str:
    """Return a script's text, without its comments and the definitions that it never uses."""
    statements = statements_of(code)
    running = [each for each in statements if not each.is_definition]
    own_input = [each for each in statements if "input" in each.binds]
    return "\n".join(each.text for each in reached_from([*running, *own_input], statements))


def _reads_input(code: str) -> bool:
    code = _WORDS_IN_QUOTES.sub(lambda found: "''" if " " in found[0] else found[0], code)
    is_replaced = re.search(r"\binput = |\bdef input\(", code)
    reads = re.search(_REAL_INPUT if is_replaced else rf"{_REAL_INPUT}|\binput\b(?!=)", code)
    return bool(reads) and not _FAKED_INPUT.search(code)


def _prints(code: str) -> bool:
    return bool(re.search(r"\bprint\b|\bstdout\b|\bwrite\w*\(", code))


def _is_python(code: str) -> bool:
    code = textwrap.dedent(code)
    return bool(parsed(code) or compiling_start(code, only_prose=True))


def _is_body(code: str) -> bool:
    """Whether the code has a `return` outside any function, and so is a function's body."""
    if "return" in (compiling_start(textwrap.dedent(code)) or ""):
        return False
    starts = (compiling_start(f"def _():\n{body}") for body in _aligned(code, "    "))
    return any("return" in (start or "") for start in starts)


def _flush(block: str) -> str:
    """Dedent a whole program, as in a Markdown list. A function's body stays indented."""
    if not re.match(r"\s+(?:(?:def|class|import|from) |@|[A-Z_]+ = )", block):
        return block
    flush = [textwrap.dedent(block), *([block.lstrip()] if re.match(r" \S", block) else [])]
    return next((code for code in flush if compiling_start(code, only_prose=True)), block)


def program_of(question: str, code: str, entry_point: str | None) -> Program:
    """Return `code` if it is whole, and else make it the body of the question's function."""
    prelude = ""
    if not entry_point:
        program = compiling_start(code, only_prose=True) or code
    elif defines(question, entry_point) and (code[:1].isspace() or not defines(code, entry_point)):
        program = _continued(question.rstrip(), code, entry_point)
    else:
        start = compiling_start(code) or ""
        prelude, program = _stub(question), start if defines(start, entry_point) else code
    return Program(prelude, program, bool(_LEETCODE.search(f"{question}\n{program}")))


def _continued(question: str, code: str, entry_point: str) -> str:
    """Append a body to its question. If that does not compile, align it and cut it at its end."""
    bodies = list(_aligned(code, _body_indent(question)))
    sources = [f"{question}\n{body}" for body in bodies]
    if whole := next(filter(compiles, sources), None):
        return without_last_words(whole)
    stop = re.compile(rf"\n(?:if |print|def {re.escape(name_of(entry_point))}\b)")
    starts = [compiling_start(f"{question}\n{stop.split(body)[0]}") or "" for body in bodies]
    longest = max(starts, key=lambda start: start.count("\n"))
    return longest if len(longest) > len(question) else sources[0]


def _aligned(body: str, indent: str) -> Iterator[str]:
    """Yield the body as it is, then with its first line at `indent`, then with all lines moved."""
    own = body[: len(body) - len(body.lstrip(" \t"))]
    yield body
    yield indent + body.lstrip(" \t")
    end = last.end() if (last := re.search(rf"^{own}return\b", body, re.M)) else len(body)
    yield re.sub(rf"^{own}(?=.*\S)", indent, body[:end], flags=re.M) + body[end:]


def _body_indent(question: str) -> str:
    """Return the indentation of the last function's docstring, or of a body if it has none."""
    last = question[question.rfind("\n", 0, max(question.rfind("def "), 0)) + 1 :]
    if found := re.search(r":[ \t]*(?:#.*)?\r?\n(?:[ \t]*\r?\n)*([ \t]+)\S", last):
        return found[1]
    return last[: len(last) - len(last.lstrip(" \t"))] + "    "


@lru_cache(maxsize=16)
def _stub(question: str) -> str:
    """Return the question as a program, if it is one that defines a function."""
    with_body = f"{question.rstrip()}\n{_body_indent(question)}pass"
    return next(filter(compiles, (question, with_body) if "def " in question else ()), "")
