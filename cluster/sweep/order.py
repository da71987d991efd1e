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
from ..pipeline.fill.shared_samples import sampling_key
from .grid import Cell


@dataclass(frozen=True)
class Family:
    engine: EngineConfig
    """Wide enough for all the families that share it, for which it is the same object."""
    drawing: list[Cell]
    covered: list[Cell]
    """These will find all their samples drawn, so no GPU is held for them."""
    repeat: int
    """Without a seed, equal cells are independent repeats, and only the nth of each share."""


def route(job: Job) -> str:
    """The headers and query values that `sampling_key` masks, and that may choose the model."""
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
        seen[settings] += job.sampling.seed is None
        place = next((i for i, e in enumerate(engines) if e.widened(engine)), len(engines))
        if place == len(engines):
            engines.append(engine)
        else:
            slots = engine.max_loras * ((engine.model, place, job.lora) not in adapters)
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
    return [f for a in tree.values() for b in a.values() for some in b.values() for f in some]


def _split(family: list[Cell]) -> tuple[list[Cell], list[Cell]]:
    def need(cell: Cell) -> tuple[bool, int, float]:
        job = cell.job
        return job.stopping.rule == "none", job.sampling.n, job.data.limit or math.inf

    drawing: list[Cell] = []
    covered: list[Cell] = []
    for cell in sorted(family, key=need, reverse=True):
        is_covered = any(_covers(other.job, cell.job) for other in drawing)
        (covered if is_covered else drawing).append(cell)
    return drawing, covered


def _covers(first: Job, second: Job) -> bool:
    if (first.data.limit or math.inf) < (second.data.limit or math.inf):
        return False
    if first.stopping.rule == "none":
        return first.sampling.n >= second.sampling.n
    stops_by = ((j.sampling.n, j.stopping, j.answers, j.vote.forced) for j in (first, second))
    return next(stops_by) == next(stops_by)


def widen(engine: EngineConfig, planned: EngineConfig) -> EngineConfig:
    """A resolved job's engine, sized as was planned before its model was pinned."""
    planned = replace(planned, model=engine.model, revision=engine.revision)
    return planned if planned.serves(engine) else engine
