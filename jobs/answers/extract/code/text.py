"""Text that may be Python: whether it is, what it defines, and where it stops being Python."""

import ast
import re
import warnings

_FILE = "<sample>"
_NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
_HUGE_NUMBER = re.compile(r"\d{4000,}")
"""This process cannot parse so long a literal, but the sandbox can."""
_PROSE = re.compile(
    r"""\s*(?:["']{3}|[\W\d]{0,6}(?:[A-Z][a-z']*[^\w=]{0,3}(?: [A-Za-z`]|$)|[^\0-\x7f]))"""
)
_MOST_CUTS = 20

warnings.filterwarnings("ignore", module=_FILE)  # invalid escapes and the like


def parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(_HUGE_NUMBER.sub("1", source), _FILE)
    except _NOT_PYTHON:
        return None


def compiles(source: str) -> bool:
    """Whether the source compiles. Unlike `parsed`, this refuses a `return` outside a function."""
    return _faulty_line(source) is None


def _faulty_line(source: str) -> int | None:
    try:
        compile(_HUGE_NUMBER.sub("1", source), _FILE, "exec", dont_inherit=True)
    except _NOT_PYTHON as error:
        return getattr(error, "lineno", None) or 1
    return None


def name_of(entry_point: str) -> str:
    """Return the first name in an expression: `Solution`, for `Solution().solve`."""
    return re.split(r"[(.]", entry_point)[0]


def defines(code: str, entry_point: str) -> bool:
    name = re.escape(name_of(entry_point))
    return bool(re.search(rf"^(?:(?:async def|def|class) +{name}\b|{name} *= *lambda)", code, re.M))


def compiling_start(source: str, only_prose: bool = False) -> str | None:
    """Cut `source` before prose or an open docstring, or before any broken top-level statement."""
    lines = source.split("\n")
    for _ in range(_MOST_CUTS):
        if (faulty := _faulty_line("\n".join(lines))) is None:
            return without_last_words("\n".join(lines))
        cuts = (
            number
            for number in range(min(faulty, len(lines)) - 1, 0, -1)
            if (number == faulty - 1 and _PROSE.match(lines[number]))
            or (lines[number][:1].strip() and not only_prose)
        )
        if not (cut := next(cuts, 0)):
            return None
        del lines[cut:]
    return None


def without_last_words(source: str) -> str:
    """Drop closing prose that happens to compile, such as `Done`, `Output: 7` or `This is all`."""
    lines = source.rstrip().split("\n")
    tree = parsed(source) if lines[-1][:1].isupper() else None
    for node in reversed(tree.body[1:] if tree else []):
        match node:
            case ast.AnnAssign(value=None) | ast.Expr(ast.Name() | ast.Compare()):
                if node.col_offset == 0 and lines[node.lineno - 1][:1].isupper():
                    lines = lines[: node.lineno - 1]
                    continue
        break
    return "\n".join(lines)
