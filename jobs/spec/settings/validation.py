"""Settings checked against their model, with messages that name the key and the fix."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ...errors import InputError
from ...masking import without_secrets
from ...naming import misspelt
from .fields import child_of, entry_of, kinds_of, section_of, takes_text

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Mapping[str, Any]) -> Model:
    """Return `values` as a `model`, or raise one `InputError` that names every wrong key."""
    wrong: list[str] = []
    tidy = _tidy(values, model, [], model, wrong)
    if wrong:
        raise InputError("\n".join(wrong))
    try:
        return model.model_validate(tidy)
    except ValidationError as error:
        problems: dict[str, list[Any]] = {}
        for problem in error.errors():
            problems.setdefault(_key_of(model, problem["loc"]), []).append(problem)
        # A key that takes a list or a section fails as both; the deeper failure is the real one.
        deepest = [key for key in problems if not any(k.startswith(f"{key}.") for k in problems)]
        raise InputError("\n".join(_explain(model, k, problems[k]) for k in deepest)) from None


def _tidy(value: Any, field: Any, path: list[str], root: Any, wrong: list[str]) -> Any:
    """Forgive an empty value, a lone item for a list, and a number for a text.

    A message for each wrong key is added to `wrong`.
    """
    section, kinds = section_of(field), kinds_of(field)
    if (entry := entry_of(field)) and isinstance(value, Mapping):
        return {k: _tidy(item, entry, [*path, str(k)], root, wrong) for k, item in value.items()}
    if section and isinstance(value, Mapping) and dict not in kinds:
        tidy = {}
        for key, item in value.items():
            child = child_of(section, str(key))
            aliases = [info.alias for info in section.model_fields.values()]
            if key not in (*section.model_fields, *aliases):
                if section.model_config.get("extra") == "forbid":
                    wrong.append(_unknown_key([*path, str(key)], section, root))
                tidy[key] = item
            elif item is not None or kinds_of(child) & {type(None), Any}:
                tidy[key] = _tidy(item, child, [*path, key], root, wrong)
        return tidy
    if isinstance(value, bool) and kinds & {int, float} and bool not in kinds:
        wrong.append(f"{'.'.join(path)} is {_shown(value)}: it should be a number.")
    if kinds - {type(None)} == {list} and isinstance(value, str):
        return [value]
    if isinstance(value, list) and list in kinds:
        return [_tidy(item, child_of(field, None), path, root, wrong) for item in value]
    if takes_text(field) and (type(value) in (int, float) or isinstance(value, Path)):
        return str(value)
    return value


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, info in model.model_fields.items():
        yield prefix + name
        if (section := section_of(info.annotation)) and prefix.count(".") < 3:
            yield from _keys(section, f"{prefix}{name}.")


def _unknown_key(path: list[str], section: type[BaseModel], root: type[BaseModel]) -> str:
    key, prefix = ".".join(path), "".join(f"{name}." for name in path[:-1])
    if key in _keys(root):
        return f"{key} is written as one key. In a file, nest it, one name to a level."
    # A judge's keys are named like the job's own, and are seldom the ones that were meant.
    elsewhere = [k for k in _keys(root) if k.split(".")[-1] == path[-1] and ".judge." not in k]
    if "judge" in path[:-1] or "scores" in path[:-1]:
        elsewhere = []
    hint = (
        (f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else "")
        or misspelt(path[-1], list(section.model_fields)).replace("mean ", f"mean {prefix}")
        or (misspelt(key, list(_keys(root))) if not prefix else "")
        or f" The keys there are {', '.join(section.model_fields)}."
    )
    return f"Unknown key {key}.{hint}"


def _key_of(model: type[BaseModel], location: tuple[int | str, ...]) -> str:
    """Return the dotted key in an error's location, without the names of union members."""
    field: Any = model
    path = []
    for name in location:
        if entry_of(field) or ((section := section_of(field)) and name in section.model_fields):
            field = child_of(field, str(name))
            path.append(str(name))
    return ".".join(path)


def _explain(model: type[BaseModel], key: str, problems: list[Any]) -> str:
    for problem in problems:
        if problem["type"] == "value_error":
            message = str(problem["ctx"]["error"])
            return message if not key or key in message else f"{key}: {message}"
    field: Any = model
    for name in key.split("."):
        field = child_of(field, name)
    section, first = section_of(field), problems[0]
    if section:
        names = section.model_fields
        inner = next((name for name in names if names[name].is_required()), next(iter(names)))
        if first["type"] == "missing":
            return f"{key}.{inner} is missing. Add {key}.{inner}=VALUE."
        keys = ", ".join(f"{key}.{name}" for name in list(names)[:4])
        return f"{key} cannot be {_shown(first['input'])}. It has keys of its own: {keys}, ..."
    if first["type"] == "missing":
        return f"{key} is missing. Add {key}=VALUE."
    wanted = dict.fromkeys(p["msg"].removeprefix("Input should be ") for p in problems)
    needs = " or ".join(want.split(", unable")[0] for want in wanted)
    hint = " Put it in quotes." if takes_text(field) and isinstance(first["input"], dict) else ""
    verb = "it should be " if first["msg"].startswith("Input should be") else ""
    return f"{key} is {_shown(first['input'])}: {verb}{needs}.{hint}"


def _shown(value: Any) -> str:
    return json.dumps(without_secrets(value), ensure_ascii=False, default=str)[:80]
