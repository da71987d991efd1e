"""A job from a file, a preset or Python, with `key=value` overrides on top."""

import copy
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..naming import nearest
from ..presets import presets
from .job import Job
from .keys.callables import IN_MEMORY
from .settings.parsing import parse_override, read_settings
from .settings.validation import validate

PATH_KEYS = (
    ("model",),
    ("lora",),
    ("data", "source"),
    ("data", "join"),
    ("prompt", "examples", "source"),
    ("answers", "schema"),
    ("vote", "embedding_model"),
    *(
        (*section, *key)
        for section in (
            ("answers", "judge"),
            ("vote", "judge"),
            ("scores", "*", "judge"),
            ("scores", "*", "reward_model"),
        )
        for key in ((), ("model",))
    ),
)
"""The keys whose value may be a path. `*` stands for any name."""


def load_job(source: str | Path | dict[str, Any] | Job, overrides: Sequence[str] = ()) -> Job:
    """Return the job, whose `model_fields_set` holds only what was given."""
    if isinstance(source, Job):
        return apply_overrides(source, overrides)
    if isinstance(source, dict):
        return _build(copy.deepcopy(source), overrides)
    path, is_preset = _find(str(source))
    values = read_settings(path, Job)
    values["name"] = values.get("name") or path.stem
    for holder, key in given_paths(values):
        holder[key] = anchor_path(holder[key], path.parent)
    given = [parse_override(override, Job) for override in overrides if is_preset]
    if (["sampling", "temperature"], 0) in given:
        values.get("sampling", {}).pop("n", None)  # the preset's n was meant for its temperature
    if any(key == ["data", "source"] and str(to).startswith(IN_MEMORY) for key, to in given):
        del values["data"]  # its split and columns are those of its own source
    needs_judge = is_preset and values.get("answers", {}).get("grader") == "judge"
    job = _build(values, overrides)
    if needs_judge and job.answers.grader == "judge" and not job.answers.judge.model:
        raise InputError(
            f"The preset {source} is graded by a judge, and none is named. Add "
            "answers.judge.model=NAME, and for a model on a server also "
            "answers.judge.engine.args.base_url=URL. Name the sampled model only if it should "
            "grade itself."
        )
    return job


def apply_overrides(job: Job, overrides: Sequence[str]) -> Job:
    return _build(job.model_dump(exclude_unset=True), overrides) if overrides else job


def _find(source: str) -> tuple[Path, bool]:
    path = Path(os.path.expanduser(source))
    if os.path.exists(path) and not path.is_dir():
        return path, False
    if source in presets():
        return presets()[source], True
    siblings = [str(p) for kind in ("yaml", "yml", "json") for p in path.parent.glob(f"*.{kind}")]
    problem = "is neither a job file nor a preset"
    if os.path.isdir(path):
        problem = "is a folder, not a job file or a preset"
    raise InputError(
        f"{source} {problem}."
        f"{nearest(source, [*presets(), *siblings])} The presets are {', '.join(presets())}."
    )


def anchor_path(path: str, folder: Path) -> str:
    """Look for a relative path or glob in `folder`. Return it as typed if it is not there."""
    if not path or "://" in path or os.path.isabs(path):
        return path
    beside = os.path.abspath(folder / path)
    pattern = os.path.normpath(os.path.join(glob.escape(os.path.abspath(folder)), path))
    if os.path.exists(beside):
        return beside
    return pattern if next(glob.iglob(pattern, recursive=True), None) else path


def given_paths(values: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield the section and the name of each of `PATH_KEYS` that a job's values set."""
    for *sections, key in PATH_KEYS:
        holders = [values]
        for name in sections:
            inner = (item for held in holders for k, item in held.items() if name in (k, "*"))
            holders = [item for item in inner if isinstance(item, dict)]
        yield from ((holder, key) for holder in holders if isinstance(holder.get(key), str))


def is_typed(key: str, overrides: Sequence[str]) -> bool:
    """Whether the overrides give a value to that dotted key."""
    return typed_value(key, overrides) is not None


def typed_value(key: str, overrides: Sequence[str]) -> Any:
    """Return what the overrides alone give that dotted key; None if nothing."""
    values: Any = {}
    for override in overrides:
        assign(values, *parse_override(override, Job))
    for name in key.split("."):
        values = values.get(name) if isinstance(values, dict) else None
    return values


def _build(values: dict[str, Any], overrides: Sequence[str]) -> Job:
    for override in overrides:
        path, value = parse_override(override, Job)
        assign(values, path, value)
    for key in ("model", "lora"):
        if isinstance(values.get(key), str):
            values[key] = os.path.expanduser(values[key])
    return validate(Job, values)


def assign(values: dict[str, Any], path: list[str], value: Any) -> None:
    """Set a nested key. A mapping is merged with what is there, unless it is a schema."""
    name, *rest = path
    held = values.get(name)
    if hasattr(held, "model_dump"):
        held = values[name].model_dump(exclude_unset=True)
    if name == "judge" and isinstance(held, str):
        held = {"model": held}
    if not rest and (name == "schema" or not (isinstance(value, dict) and value)):
        # A judge's name replaces the settings of the earlier model, and not what is asked.
        prompt = held.get("prompt") if name == "judge" and isinstance(held, dict) else None
        is_name = isinstance(value, str)
        values[name] = {"model": value, "prompt": prompt} if prompt and is_name else value
        return
    values[name] = dict(held) if isinstance(held, dict) else {}
    if rest:
        assign(values[name], rest, value)
    else:
        for key, item in value.items():  # `sampling={n: 4}` leaves the section's other keys
            assign(values[name], [key], item)
