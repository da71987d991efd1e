"""What manyvote is timed against. Each is a program: `python -m NAME WORKLOAD.json`.

It draws the workload's samples, and calls `report` with how long that took once it was loaded.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Workload:
    model: str
    prompts: list[str]
    prompt_token_ids: list[list[int]]
    n: int
    tokens: int
    temperature: float
    engine: dict[str, Any]
    out: str
    logprobs: int | None = None
    data_sets: int = 1
    """The prompts are those of this many, of equal size."""


def read_workload() -> Workload:
    return Workload(**json.loads(Path(sys.argv[1]).read_text()))


def report(work: Workload, tokens: int, seconds: float) -> None:
    Path(work.out, "result.json").write_text(json.dumps({"tokens": tokens, "seconds": seconds}))
