"""A worker's own path from finished samples to Parquet, and the bytes that a token takes.

    python -m benchmarks.worker_path RUN

RUN is a run of a real model with top-10 capture. Its samples are served again by an engine that
takes no time, through the real sampling loop, scoring and encoding, and CPU time is counted.
"""

import argparse
import asyncio
import json
import tempfile
import time
from itertools import cycle
from statistics import median

import manyvote
from manyvote.jobs.sample import Prompt, Sample
from manyvote.jobs.store.contents.samples import stage_samples, to_records
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.store.schemas import TOKENS
from manyvote.jobs.store.storage.folder import Folder
from manyvote.workers.batch_slots import BatchSlots
from manyvote.workers.engines.protocol import Request, Settings
from manyvote.workers.messages import Assignment, Task
from manyvote.workers.worker_run import WorkerRun

GPU_TOKENS_PER_SECOND = 20_000
TOKENS_A_ROUND = 1_000_000


class InstantEngine:
    capacity, cheap_capacity = 256, 0

    def __init__(self, samples: list[Sample]) -> None:
        self._samples = cycle(samples)

    async def generate(self, request: Request) -> Sample:
        sample = next(self._samples)
        request.tokens_made = sample.generated_tokens
        return sample


async def one_round(run: manyvote.Run, samples: list[Sample], folder: Folder) -> float:
    settings, facts = Settings.of(run.job), run.manifest.engine
    slots, news = BatchSlots(InstantEngine(samples)), asyncio.Event()
    session = WorkerRun(slots, news, settings, RunFolder(folder, run.manifest), facts)
    questions = TOKENS_A_ROUND * len(samples) // sum(s.generated_tokens for s in samples) // 8
    started, stored = time.process_time(), 0
    task = Task([Assignment(Prompt(row, str(row), [1]), range(8), {}) for row in range(questions)])
    while stored < 8 * questions:
        session.take(task)
        await news.wait()
        news.clear()
        update, task = session.update(), Task()
        stored += sum(len(receipt.keys) for receipt in update.receipts)
    return update.tokens / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = manyvote.open_run(parser.parse_args().run)
    table = run.samples()
    records = list(to_records(table))
    samples = [record.sample for record in records]
    tokens = sum(sample.generated_tokens for sample in samples)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(scratch)
        name = "tokenizer/tokenizer.json"
        folder.write_bytes(name, run.folder.read_bytes(name))
        rate = median(asyncio.run(one_round(run, samples, folder)) for _ in range(3))
        ours = len(folder.read_bytes(f"staging/{stage_samples(folder, records)}")) / tokens
    figures = table.select([name for name in TOKENS.names if not table[name].null_count])
    lines = sum(len(json.dumps(row)) + 1 for row in figures.to_pylist()) / tokens
    print(
        f"worker's path: {rate:,.0f} tokens per CPU second at {tokens / len(samples):.0f} tokens "
        f"per sample, {rate / GPU_TOKENS_PER_SECOND:.1f}x a GPU's 20,000 (target: at least 10x)"
    )
    print(
        f"bytes per token: {ours:.1f} with every column; JSON Lines {lines:.0f} for the per-token "
        f"ones alone, {lines / ours:.1f}x (target: at least 4x)"
    )


if __name__ == "__main__":
    main()
