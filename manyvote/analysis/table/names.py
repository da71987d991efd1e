"""What a row is called, and to which training its checkpoint belongs."""

import hashlib
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from ...jobs.formatting import setting
from ...jobs.terminal import one_line
from .labels import CASE, REVISIONS, Settings, varying
from .steps import split_step

LONGEST_VALUE = 40
_JOIN = " + "


def short_names(models: Iterable[str | None]) -> dict[str | None, str | None]:
    """Shorten each folder to the last parts that tell it apart. A hub name stays whole.

    The checkpoints of one training keep equally many parts, and their steps.
    """
    paths = {model: (model or "").split(_JOIN) for model in models}
    series = {path: split_step(path)[1] for own in paths.values() for path in own}
    depths = {name: _least_depth(path, name) for path, name in series.items() if name[:1] == "/"}

    def short(path: str, name: str) -> str:
        if name not in depths:
            return path
        return str(PurePosixPath(*PurePosixPath(path).parts[-depths[name] :]))

    while longer := [
        name
        for shared in [varying((short(name, name), name) for name in series.values())]
        for name, depth in depths.items()
        if short(name, name) in shared and depth < len(PurePosixPath(name).parts)
    ]:
        depths |= {name: depths[name] + 1 for name in longer}
    return {
        model: model and _JOIN.join(short(path, series[path]) for path in own)
        for model, own in paths.items()
    }


def _least_depth(path: str, series: str) -> int:
    """Count the parts of a path from its step on. A bare number keeps the folder that holds it."""
    parts, shared = PurePosixPath(path).parts, PurePosixPath(series).parts
    for place, part in enumerate(parts):
        if part != shared[place]:
            return len(parts) - place + part.isdecimal()
    return 1


def step_and_series(model: str | None, settings: Settings) -> tuple[int | None, str]:
    """Return a row's training step, and the name that it shares with the other steps."""
    for key in (*reversed(REVISIONS), CASE):
        step, shared = split_step(str(settings.get(key, "")))
        if step is not None:
            return step, named(model, settings | {key: shared})
    paths = (model or "").split(_JOIN)
    for place in reversed(range(len(paths))):  # an adapter's step comes before its base's
        step, paths[place] = split_step(paths[place])
        if step is not None:
            return step, named(_JOIN.join(paths), settings)
    return None, named(model, settings)


def named(model: str | None, settings: Settings) -> str:
    def shown(key: str, value: Any) -> str:
        if len(text := setting(value)) > LONGEST_VALUE or text != one_line(text):
            # Prompts often differ only near their end.
            digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]
            text = f"{one_line(text)[: LONGEST_VALUE - 8]}...{digest}"
        return text if key == CASE else f"{key.removeprefix('sampling.')}={text}"

    labels = ", ".join(shown(*item) for item in settings.items())
    return f"{model or 'recorded'} ({labels})" if labels else model or "recorded"
