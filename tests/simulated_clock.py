"""Jobs on the product's own run samplers, workers and replay engines, under a simulated clock.

Only Ray is left out: a call takes a fixed time, and storage and reading answers take none.
"""

import asyncio
import math
import random
import selectors
import time
from collections import Counter
from dataclasses import dataclass, field
from unittest.mock import patch

from manyvote.cluster.progress.display import Screen
from manyvote.cluster.progress.status import Progress
from manyvote.cluster.sampling.checkpoint_index import delete_unused
from manyvote.cluster.sampling.multiplexer import Multiplexer
from manyvote.cluster.sampling.run_sampler import RunSampler
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.runs.plan import Plan
from manyvote.jobs.runs.preparing.prepare import prepare_run
from manyvote.jobs.runs.preparing.resolve import resolve_job
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.store.storage.folder import Folder
from manyvote.workers.engines import start_engine
from manyvote.workers.worker_runs import WorkerRuns
from tests.replays import replay_job

CALL_SECONDS = 0.002
AIME = (0.95, 0.95, 0.95, 0.6, 0.3)
"""Chances of a right answer: 60% of questions are easy, 20% middling and 20% hard."""


def long_traces(questions=30, n=64, seed=0, mean=20_000, longest=32_000, skills=AIME):
    """Made-up recordings of log-normal length."""
    rng, rows = random.Random(seed), []
    for row in range(questions):
        skill = skills[row % len(skills)]
        answers = [0 if rng.random() < skill else rng.randint(1, 4) for _ in range(n)]
        lengths = (rng.lognormvariate(math.log(mean) - 0.125, 0.5) for _ in range(n))
        texts = [f"Sample {i} of q{row}. The answer is {a}." for i, a in enumerate(answers)]
        tokens = [min(math.ceil(length), longest) for length in lengths]
        rows.append({"id": f"q{row}", "gold": "0", "samples": texts, "tokens": tokens})
    rng.shuffle(rows)
    return rows


class _Loop(asyncio.SelectorEventLoop):
    """Where it would sleep, its clock jumps."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def _jump(self, timeout):
        assert timeout is not None, "nothing will ever happen"
        self.now += timeout + 1e-9
        return []

    def run_in_executor(self, _, function, *arguments):
        async def at_once():
            return function(*arguments)

        return self.create_task(at_once())


@dataclass
class Outcome:
    seconds: float = 0
    """From the first worker's start until the last sample was stored."""
    tokens: Counter = field(default_factory=Counter)
    """Made by each worker."""
    plan: Plan = None
    """What is left."""
    progress: Progress = None
    seconds_left: dict = field(default_factory=dict)
    """As shown at each time."""


def run_simulated(job, out, starts=(0,), kills=None, stop_at=math.inf, look_every=None):
    """A worker for each of the times `starts`. `kills` says when some die without a word.

    At `stop_at` all are told to stop, as on SIGTERM.
    """
    return run_together({out: job}, starts, kills, stop_at, look_every)[0]


def time_left_over_truth(folder, rows, workers, batch, rule="none"):
    """At each look after the first tenth of a run of some two minutes. None where none is shown."""
    step = 120 * workers * batch / sum(sum(row["tokens"]) for row in rows)
    job = replay_job(folder, rows, stopping={"rule": rule}, batch=batch, step_seconds=step)
    job["sampling"]["max_tokens"] = max(max(row["tokens"]) for row in rows)
    outcome = run_simulated(job, folder / "run", [0] * workers, look_every=0.5)
    return [
        said and said / (outcome.seconds - now)
        for now, said in outcome.seconds_left.items()
        if outcome.seconds / 10 <= now < outcome.seconds
    ]


class _Run:
    def __init__(self, job, out):
        folder = Folder(out)
        self.plan = Plan(RunFolder(folder, prepare_run(folder, resolve_job(load_job(job)))), None)
        self.outcome = Outcome(progress=Progress(self.plan.run, Screen().own))
        self.outcome.progress.begin(len(self.plan.rows), self.plan.samples, 0)
        self.sampler, self._tokens = RunSampler(self.plan, self.outcome.progress), {}

    def count(self, worker, reply):
        if facts := reply.opened.get(self.sampler.name):
            self._tokens[worker] = 0
            self.sampler.admit(worker, facts, "simulated")
        if update := reply.updates.get(self.sampler.name):
            self.outcome.tokens[worker] += update.tokens - self._tokens[worker]
            self._tokens[worker] = update.tokens

    def look(self, now):
        self.sampler.show_progress([], 0)
        self.outcome.seconds_left[now] = self.outcome.progress.status.seconds_left

    def handle(self, worker, reply, now):
        if update := reply.updates.get(self.sampler.name):
            self.sampler.handle_update(worker, update)
            self.sampler.is_over()
            if update.receipts or update.released:
                self.outcome.seconds = now

    def end(self):
        while self.sampler._publisher.busy():
            time.sleep(0.01)
        assert not self.sampler.stopping
        self.plan.save_stops()
        self.outcome.plan = Plan(self.plan.run, None, failed=self.sampler.queue.failed)
        delete_unused(self.outcome.plan)
        return self.outcome


def run_together(jobs, starts=(0,), kills=None, stop_at=math.inf, look_every=None):
    """`jobs`, by their folders, overlap as a sweep's cells do. An outcome for each."""
    runs, loop = [_Run(job, out) for out, job in jobs.items()], _Loop()
    multiplexer = Multiplexer([run.sampler for run in runs])
    ready = {number for number, start in enumerate(starts) if not start}

    async def work(number, start):
        await asyncio.sleep(start)
        first = runs[0].sampler.context
        engine = await start_engine(EngineConfig.of(first.manifest.job))
        sessions = WorkerRuns(engine, lambda run: Folder(run.location), lambda _: None)
        if stop_at < math.inf:
            loop.call_at(stop_at, sessions.stop)
        ready.add(number)
        reply = await sessions.open(first)
        while True:
            assert not reply.errors and not reply.crash
            await asyncio.sleep(CALL_SECONDS)
            for run in runs:
                run.count(number, reply)
            if loop.now >= (kills or {}).get(number, math.inf):
                multiplexer.lose(number, None)
                break
            multiplexer.worker_count = len(ready)
            for run in runs:
                run.handle(number, reply, loop.now)
            if not (call := multiplexer.next_call(number, reply, loop.now >= stop_at)):
                break
            reply = await sessions.step(call)
        ready.remove(number)
        await sessions.close()

    def look():
        for run in runs:
            run.look(loop.now)
        loop.call_later(look_every, look)

    async def work_all():
        if look_every:
            look()
        await asyncio.gather(*(work(*each) for each in enumerate(starts)))

    with (
        patch("time.monotonic", lambda: loop.now),
        asyncio.Runner(loop_factory=lambda: loop) as runner,
    ):
        runner.run(work_all())
    return [run.end() for run in runs]
