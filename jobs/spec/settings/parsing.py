"""Settings files and `key=value` arguments, read as the person who typed them meant them.

A value's field decides its type, so `revision: 0123e45` and `prompt.user={question}` stay text.
"""

import logging
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from ...charsets import decode
from ...errors import InputError
from .fields import child_of, kinds_of, takes_text

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 50

_TAG = "tag:yaml.org,2002:"
# A shell leaves \n as two characters. It is a line break unless it starts a LaTeX command.
_TYPED_NEWLINE = re.compile(r"\\n(?!(?:e|eq|eg|u|i|ot|otin|abla|mid|leq|geq|ewline)\b)")
_log_once = cache(log.info)  # a command reads its file more than once


class _Loader(yaml.SafeLoader):
    """Numbers as in YAML 1.2: `1e-5` is one, while `007`, `12:30` and dates are text."""


_Loader.yaml_implicit_resolvers = {
    first: [each for each in known if each[0].removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, known in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _name, _pattern in (
    ("int", r"[-+]?(?:0|[1-9][0-9_]{0,99})$"),
    ("float", r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)$"),
):
    for _first in "+-.0123456789":
        _Loader.yaml_implicit_resolvers.setdefault(_first, []).append(
            (_TAG + _name, re.compile(_pattern))
        )


def read_settings(path: str | Path, model: type[BaseModel] | None = None) -> dict[str, Any]:
    """Read a YAML or JSON file's keys. With `model`, values of its text fields stay as typed."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over {MAX_BYTES >> 20} MiB, too large for a settings file. "
                "If it holds questions, name it in data.source."
            )
        with open(path, "rb") as file:
            text = "".join(decode(file, str(path), None, "Save it as UTF-8.", _log_once))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = unicodedata.normalize("NFC", text)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON is YAML, but for tabs between its values
    values = _parse(text, model, str(path))
    if not isinstance(values, dict):
        found = "is empty" if values is None else "does not hold `key: value` lines"
        raise InputError(f"{path} {found}. Write settings in YAML or JSON, as in `model: NAME`.")
    return values


def parse_override(override: str, model: type[BaseModel]) -> tuple[list[str], Any]:
    """Split `a.b=value` into a path and a value."""
    key, equals, text = override.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path):
        raise InputError(f"{override!r} is not KEY=VALUE. Write it as in sampling.n=64.")
    field: Any = model
    for name in path:
        field = child_of(field, name)
    kinds = kinds_of(field)
    quoted = re.fullmatch(r'"(?:[^"\\]|\\.)*"|\'[^\']*\'', text)
    listed = list in kinds and text.startswith("[") and text.endswith("]")
    is_text = takes_text(field) or (list in kinds and takes_text(child_of(field, None)))
    if not is_text or quoted or listed or text in ("", "null", "None"):
        return path, None if is_text and text == "None" else _parse(text, field, key)
    if False in kinds and text.lower() == "false":
        return path, False
    has_lines = path[0] == "sampling" or "prompt" in path
    return path, _TYPED_NEWLINE.sub("\n", text) if has_lines else text


def _parse(text: str, field: Any, name: str) -> Any:
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        _retag(node, field, name, iter(range(MAX_VALUES)), 0)
        return loader.construct_document(node)
    except (RecursionError, StopIteration):
        raise InputError(
            f"{name} is past the limits of {MAX_VALUES:,} values and {MAX_DEPTH} levels. "
            "Move long lists, such as examples, to a data file."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        mark, start = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
        where = f", line {mark.line + 1}," if mark and "\n" in text else ""
        if start and mark and start.line != mark.line:
            problem += f", in what starts on line {start.line + 1}"
        fix = "Check its indentation and brackets, and quote text that has a colon or a brace."
        if "'\\t'" in problem:
            fix = "Indent with spaces, not tabs."
        elif "escape" in problem:
            fix = "Put text that has backslashes in single quotes, or double each backslash."
        elif "another document" in problem or "<document start>" in problem:
            fix = "Give one set of settings. A file of questions goes in data.source."
        raise InputError(f"{name}{where} is not valid YAML or JSON: {problem}. {fix}") from None


def _retag(node: yaml.Node, field: Any, name: str, budget: Iterator[int], depth: int) -> None:
    next(budget)  # aliases can make a small file expand without end
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(node, yaml.ScalarNode):
        # JSON writes an emoji as two escapes, which YAML leaves as halves.
        node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        is_false = False in kinds_of(field) and node.value.lower() == "false"
        if takes_text(field) and node.tag != _TAG + "null" and not is_false:
            node.tag = _TAG + "str"
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _retag(item, child_of(field, None), name, budget, depth + 1)
    else:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise InputError(
                    f"{name}, line {key.start_mark.line + 1}, gives {key.value} a second time. "
                    "Merge the two."
                )
            seen.add(str(key.value))
            _retag(value, child_of(field, str(key.value)), name, budget, depth + 1)
