"""Each cell's row: its model, and the settings that set it apart. Two runs never share a place.

A setting that only differs from one benchmark to the next, as presets' do, splits no row.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...jobs.spec import Job
from .benchmarks import SUBSETS, varying, with_benchmarks
from .cell import FoundCell

Settings = dict[str, Any]

REPEAT = "repeat"
"""Numbers the second and later runs of equal jobs."""
CASE = "cases"
_NAMED_ELSEWHERE = {"name", "job", "benchmark", "model", "lora", "data.source", "data.join"}
_NAMED_ELSEWHERE |= {"log_to"} | {f"data.{key}" for key in SUBSETS}
_DECIDE_SCORES = ("prompt.", "sampling.", "answers.", "vote.", "stopping.")


def labelled(cells: Sequence[FoundCell]) -> list[FoundCell]:
    """The cells with their model, benchmark and settings."""
    cells = with_benchmarks([replace(cell, model=_model(cell)) for cell in cells])
    jobs = [flat_settings(cell.job) if cell.job else {} for cell in cells]
    axes = [
        {key: job.get(key, value) for key, value in (cell.axes or {}).items()}
        for cell, job in zip(cells, jobs, strict=True)
    ]
    deciding = [{k: v for k, v in job.items() if k.startswith(_DECIDE_SCORES)} for job in jobs]
    # A case may mean other values on each benchmark, and may also be named after its benchmark.
    ways = (_told_apart(cells, axes, deciding, jobs), _told_apart(cells, deciding, jobs))
    cells = min(ways, key=lambda way: len({*map(row_of, way)}))
    cells = _told_apart(cells, [{"data": c.job.data.source} if c.job else {} for c in cells])
    return _with_differences(list(_numbered(cells)), deciding)


def row_of(cell: FoundCell) -> tuple[str | None, str]:
    return cell.model, repr(sorted(cell.settings.items()))


def _model(cell: FoundCell) -> str | None:
    if not cell.job:
        return cell.model
    return " + ".join(filter(None, (cell.job.model, cell.job.lora))) or None


def flat_settings(job: Job) -> Settings:
    def flatten(values: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(flatten(job.model_dump(mode="json")))


def _differing(pairs: list[tuple[Hashable, Settings]]) -> list[str]:
    """The keys that differ within any group."""
    keys = dict.fromkeys(key for _, own in pairs for key in own if key not in _NAMED_ELSEWHERE)
    return [k for k in keys if varying((group, repr(own.get(k))) for group, own in pairs if own)]


def _told_apart(cells: list[FoundCell], *sources: list[Settings]) -> list[FoundCell]:
    """Each source in turn splits the rows that still hold two runs of a benchmark."""
    for values in sources:
        rows: dict[Hashable, list[tuple[Hashable, Settings]]] = defaultdict(list)
        for cell, own in zip(cells, values, strict=True):
            rows[row_of(cell)].append((cell.benchmark, own))
        keys = {row: _differing(pairs) for row, pairs in rows.items()}
        cells = [
            replace(c, settings=c.settings | {k: own[k] for k in keys[row_of(c)] if k in own})
            for c, own in zip(cells, values, strict=True)
        ]
    return cells


def _numbered(cells: list[FoundCell]) -> Iterator[FoundCell]:
    seen: Counter[Hashable] = Counter()
    for cell in cells:
        seen[place := (row_of(cell), cell.benchmark)] += 1
        yield replace(
            cell,
            settings=cell.settings | {REPEAT: seen[place]} if seen[place] > 1 else cell.settings,
        )


def _with_differences(cells: list[FoundCell], values: list[Settings]) -> list[FoundCell]:
    """Each row also says what differs between it and other rows on the same benchmark.

    Only finished runs count, since a job takes some of its values as it starts.
    """
    finished = [(c, own) for c, own in zip(cells, values, strict=True) if c.state == "finished"]
    keys = _differing([((c.benchmark, repr(c.settings.get(CASE))), own) for c, own in finished])
    added: dict[Hashable, Settings] = defaultdict(dict)
    for key in keys:
        seen: dict[Hashable, dict[str, Any]] = defaultdict(dict)
        for cell, own in finished:
            if key in own:
                seen[row_of(cell)][cell.benchmark] = own[key]
        for row, by_benchmark in seen.items():
            first, *others = by_benchmark.values()
            added[row][key] = first if all(other == first for other in others) else by_benchmark
    return [replace(cell, settings=added[row_of(cell)] | cell.settings) for cell in cells]
