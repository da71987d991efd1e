"""Settings files and `key=value` arguments, read as the person who typed them meant them.

A value's field decides its type, so `revision: 0123e45` and `prompt.user={question}` stay text.
"""

import difflib
import json
import re
import types
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from manyvote.jobs.charsets import decode
from manyvote.jobs.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 4 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 50

_TAG = "tag:yaml.org,2002:"
_FENCED = re.compile(r"\A(\s*)```\w*[ \t]*(\n.*\n)```\s*\Z", re.S)
_PASTED_SPACES = re.compile(r"^[ \xa0]*(?:-[ \xa0]+)?(?:[\w.-]+\xa0*:[ \xa0]*)?", re.M)
# A shell leaves \n as two characters. It is a line break unless it starts a LaTeX command.
_TYPED_NEWLINE = re.compile(r"\\n(?!(?:e|eq|eg|u|i|ot|otin|abla|mid|leq|geq|ewline)\b)")


class _Loader(yaml.SafeLoader):
    """Numbers as in YAML 1.2: `1e-5` is one, while `007`, `12:30` and dates are text."""


_Loader.yaml_implicit_resolvers = {
    first: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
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
    """A YAML or JSON file's keys. With `model`, values of its text fields stay as typed."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over {MAX_BYTES >> 20} MiB, too large for a settings file. "
                "If it holds questions, name it in data.source."
            )
        with open(path, "rb") as file:
            text = "".join(decode(file, str(path), None, "Save it as UTF-8.", lambda _: None))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = _FENCED.sub(r"\1\2", unicodedata.normalize("NFC", text))
    text = _PASTED_SPACES.sub(lambda found: found[0].replace("\xa0", " "), text)
    if re.match(r"(\s*//.*\n)*\s*\{", text):
        # JSON is YAML, but for these comments and for tabs between its values.
        text = re.sub(r"(?m)^[ \t]*//.*", "", text).replace("\t", " ")
    values = _parse(text, model, str(path))
    if not isinstance(values, dict):
        found = "is empty" if values is None else "does not hold `key: value` lines"
        raise InputError(f"{path} {found}. Write settings in YAML or JSON, as in `model: NAME`.")
    return values


def parse_override(override: str, model: type[BaseModel]) -> tuple[list[str], Any]:
    """`a.b=value` as a path and a value."""
    key, equals, text = override.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path):
        raise InputError(f"{override!r} is not KEY=VALUE. Write it as in sampling.n=64.")
    field: Any = model
    for name in path:
        field = _child(field, name)
    kinds = _kinds(field)
    quoted = re.fullmatch(r'"(?:[^"\\]|\\.)*"|\'[^\']*\'', text)
    listed = list in kinds and text.startswith("[") and text.endswith("]")
    is_text = _is_text(field) or (list in kinds and _is_text(_child(field, None)))
    if not is_text or quoted or listed or text in ("", "null", "None"):
        return path, None if is_text and text == "None" else _parse(text, field, key)
    if False in kinds and text.lower() == "false":
        return path, False
    return path, _TYPED_NEWLINE.sub("\n", text) if path[0] in ("prompt", "sampling") else text


def validate(model: type[Model], values: Mapping[str, Any]) -> Model:
    """`values` as a `model`, or one `InputError` that names every wrong key."""
    unknown: list[str] = []
    tidy = _tidy(values, model, [], model, unknown)
    if unknown:
        raise InputError("\n".join(unknown))
    try:
        return model.model_validate(tidy)
    except ValidationError as error:
        problems: dict[str, list[Any]] = {}
        for problem in error.errors():
            problems.setdefault(_key_of(model, problem["loc"]), []).append(problem)
        raise InputError("\n".join(_explain(model, *item) for item in problems.items())) from None


def nearest(name: str, names: list[str]) -> str:
    """A sentence that suggests one of `names`, with a space before it; empty if none is near."""
    by_case = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]}?" if close else ""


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
        is_false = False in _kinds(field) and node.value.lower() == "false"
        if _is_text(field) and node.tag != _TAG + "null" and not is_false:
            node.tag = _TAG + "str"
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _retag(item, _child(field, None), name, budget, depth + 1)
    else:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise InputError(
                    f"{name}, line {key.start_mark.line + 1}, gives {key.value} a second time. "
                    "Merge the two."
                )
            seen.add(str(key.value))
            _retag(value, _child(field, str(key.value)), name, budget, depth + 1)


def _members(field: Any) -> list[Any]:
    if get_origin(field) is Annotated:
        return _members(get_args(field)[0])
    if get_origin(field) in (Union, types.UnionType):
        return [member for part in get_args(field) for member in _members(part)]
    return [field]


def _kinds(field: Any) -> set[Any]:
    """The types that a field takes, with `False` for `Literal[False]`."""
    kinds: set[Any] = set()
    for member in _members(field):
        if get_origin(member) is Literal:
            kinds |= {False if value is False else type(value) for value in get_args(member)}
        else:
            kinds.add(get_origin(member) or member)
    return kinds


def _is_text(field: Any) -> bool:
    return str in _kinds(field) and _kinds(field) <= {str, list, False, type(None)}


def _section(field: Any) -> type[BaseModel] | None:
    sections = (kind for kind in _kinds(field) if isinstance(kind, type))
    return next((kind for kind in sections if issubclass(kind, BaseModel)), None)


def _child(field: Any, key: str | None) -> Any:
    """The type of a section's key, or with no key, of a list's items."""
    if key is None:
        return next((get_args(m)[0] for m in _members(field) if get_origin(m) is list), Any)
    section = _section(field)
    return section.model_fields[key].annotation if section and key in section.model_fields else Any


def _tidy(value: Any, field: Any, path: list[str], root: Any, unknown: list[str]) -> Any:
    """Forgives an empty value, a lone item for a list and a number for text; lists unknown keys."""
    section, kinds = _section(field), _kinds(field)
    if section and isinstance(value, Mapping) and dict not in kinds:
        tidy = {}
        for key, item in value.items():
            child = _child(section, str(key))
            aliases = [info.alias for info in section.model_fields.values()]
            if key not in (*section.model_fields, *aliases):
                if section.model_config.get("extra") == "forbid":
                    unknown.append(_unknown_key([*path, str(key)], section, root))
                tidy[key] = item
            elif item is not None or _kinds(child) & {type(None), Any} or _takes_none(child):
                tidy[key] = _tidy(item, child, [*path, key], root, unknown)
        return tidy
    if kinds - {type(None)} == {list} and isinstance(value, str):
        return [value]
    if isinstance(value, list) and list in kinds:
        return [_tidy(item, _child(field, None), path, root, unknown) for item in value]
    if _is_text(field) and (type(value) in (int, float) or isinstance(value, Path)):
        return str(value)
    return value


def _takes_none(field: Any) -> bool:
    return any(get_origin(m) is Literal and None in get_args(m) for m in _members(field))


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, info in model.model_fields.items():
        yield prefix + name
        if (section := _section(info.annotation)) and prefix.count(".") < 3:
            yield from _keys(section, f"{prefix}{name}.")


def _unknown_key(path: list[str], section: type[BaseModel], root: type[BaseModel]) -> str:
    key, prefix = ".".join(path), "".join(f"{name}." for name in path[:-1])
    if key in _keys(root):
        return f"{key} is written as one key. In a file, nest it, one name to a level."
    elsewhere = [other for other in _keys(root) if other.split(".")[-1] == path[-1]]
    hint = (
        (f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else "")
        or nearest(path[-1], list(section.model_fields)).replace("mean ", f"mean {prefix}")
        or (nearest(key, list(_keys(root))) if not prefix else "")
        or f" The keys there are {', '.join(section.model_fields)}."
    )
    return f"Unknown key {key}.{hint}"


def _key_of(model: type[BaseModel], location: tuple[int | str, ...]) -> str:
    """The dotted key in an error's location, which also names the members of unions."""
    field: Any = model
    path = []
    for name in location:
        if (section := _section(field)) and name in section.model_fields:
            field = _child(field, str(name))
            path.append(str(name))
    return ".".join(path)


def _explain(model: type[BaseModel], key: str, problems: list[Any]) -> str:
    for problem in problems:
        if problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
            return message if not key or key in message else f"{key}: {message}"
    field: Any = model
    for name in key.split("."):
        field = _child(field, name)
    section, first = _section(field), problems[0]
    if section:
        names = section.model_fields
        inner = next((name for name in names if names[name].is_required()), next(iter(names)))
        if first["type"] == "missing":
            return f"{key}.{inner} is missing. Add {key}.{inner}=VALUE."
        return f"{key} takes keys of its own, not {_shown(first['input'])}. Set {key}.{inner}."
    if first["type"] == "missing":
        return f"{key} is missing. Add {key}=VALUE."
    wanted = dict.fromkeys(p["msg"].removeprefix("Input should be ") for p in problems)
    needs = " or ".join(want.split(", unable")[0] for want in wanted)
    hint = " Put it in quotes." if _is_text(field) and isinstance(first["input"], dict) else ""
    verb = "it should be " if first["msg"].startswith("Input should be") else ""
    return f"{key} is {_shown(first['input'])}: {verb}{needs}.{hint}"


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:80]
