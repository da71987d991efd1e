"""The order of a sweep's cells, in which no model loads twice and no sample is drawn twice.

Cells go engine by engine. Those that draw the same samples form a family, whose members go one
after another, each taking what the earlier ones have drawn.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...jobs.masking import without_credentials
from ...jobs.model.engine_config import EngineConfig
from ...jobs.spec import Job
from ...jobs.spec.changes import changes
from ...jobs.spec.keys.effects import Effect
from ..pipeline.fill.shared_samples import sampling_key
from .grid import Cell


@dataclass(frozen=True)
class Family:
    engine: EngineConfig
    """An engine that is wide enough for every family that shares it. They hold the same object."""
    drawing: list[Cell]
    """The cells that may need the engine, to draw or to judge."""
    covered: list[Cell]
    """The cells that will find all their samples drawn, so no GPU is held for them."""
    repeat: int
    """Which repeat this is.

    Without a seed, equal cells are independent repeats. Only cells with the same repeat number
    share samples.
    """


def route(job: Job) -> str:
    """Return the headers and query values that `sampling_key` masks, but may choose a model."""
    args = {key: job.engine.args.get(key) for key in ("base_url", "headers")}
    return json.dumps(without_credentials(args), sort_keys=True)


def order_cells(cells: Iterable[tuple[Cell, EngineConfig]]) -> list[Family]:
    members: dict[tuple[str, str, int], list[Cell]] = defaultdict(list)
    widest: dict[str | None, list[EngineConfig]] = defaultdict(list)
    places: dict[str, tuple[str | None, int]] = {}
    adapters: set[tuple[str | None, int, str | None]] = set()
    seen: Counter[str] = Counter()
    for cell, engine in cells:
        job, engines = cell.job, widest[engine.model]
        settings = job.model_dump_json(exclude={"name"})
        members[sampling_key(job), route(job), seen[settings]].append(cell)
        if job.sampling.seed is None:
            seen[settings] += 1
        place = next((i for i, e in enumerate(engines) if e.widened(engine)), len(engines))
        if place == len(engines):
            engines.append(engine)
        else:
            slots = 0 if (engine.model, place, job.lora) in adapters else engine.max_loras
            engines[place] = engines[place].widened(replace(engine, max_loras=slots)) or engine
        adapters.add((engine.model, place, job.lora))
        places[cell.name] = engine.model, place

    # Cells overlap only on the same workers, and best on the same adapter.
    tree: dict[object, dict[str, dict[str | None, list[Family]]]] = {}
    for (*_, repeat), family in members.items():
        job, (model, place) = family[0].job, places[family[0].name]
        by_adapter = tree.setdefault((model, place), {}).setdefault(repr(job.workers), {})
        found = Family(widest[model][place], *_split(family), repeat)
        by_adapter.setdefault(job.lora, []).append(found)
    return [
        family
        for by_workers in tree.values()
        for by_adapter in by_workers.values()
        for families in by_adapter.values()
        for family in families
    ]


def _split(family: list[Cell]) -> tuple[list[Cell], list[Cell]]:
    def need(cell: Cell) -> tuple[bool, int, float]:
        job = cell.job
        return job.stopping.rule == "none", job.sampling.n, job.data.limit or math.inf

    drawing: list[Cell] = []
    covered: list[Cell] = []
    for cell in sorted(family, key=need, reverse=True):
        job = cell.job
        may_judge_itself = any(judge.model in (None, job.model) for judge in job.judges.values())
        is_covered = not may_judge_itself and any(_covers(other.job, job) for other in drawing)
        (covered if is_covered else drawing).append(cell)
    return drawing, covered


def _covers(first: Job, second: Job) -> bool:
    """Whether the first job is sure to draw every sample that the second uses."""
    if (first.data.limit or math.inf) < (second.data.limit or math.inf):
        return False
    if first.stopping.rule == "none":
        return first.sampling.n >= second.sampling.n
    differing = {change.key for change in changes(first, second, Effect.EXTENT, Effect.READING)}
    return differing <= {"data.limit"} and first.vote.forced == second.vote.forced
