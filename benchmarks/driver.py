"""What the driver costs: the time to prepare questions, and its CPU while workers sample.

    python -m benchmarks.driver [--questions 100000] [--samples 200000] [--only prepare]

Preparing reads, checks, words and tokenizes 50-word questions, with SmolLM2's tokenizer. Sampling
is the real command on the unpaced replay engine, which sends answers as a real engine does. The
driver's CPU time is taken from its first stored sample until `--samples` more are drawn.
"""

import argparse
import itertools
import json
import random
import re
import tempfile
import time
from pathlib import Path

from manyvote.cluster.pipeline.compute import command
from manyvote.cluster.pipeline.fill.draw import DrawSamples
from manyvote.jobs.model.finding import keep_torch_out
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.contents.status import read_status
from manyvote.jobs.store.storage.folder import Folder
from tests.clusters import keep_to_this_machine
from tests.replays import Driver, recordings, replay_job

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = {"n=1": (1, "none"), "auto": (16, "auto")}


def write_questions(path: Path, count: int) -> None:
    """Write questions whose words follow Zipf's law, as those of real text do."""
    rng = random.Random(0)
    prose = Path(__file__).parents[1].joinpath("LICENSE").read_text()
    words = sorted({*re.findall("[a-z]+", prose), *map(str, range(0, 300, 7))})
    rng.shuffle(words)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with path.open("w") as file:
        for row in range(count):
            text = " ".join(rng.choices(words, cum_weights=weights, k=48))
            print(json.dumps({"question": f"Item {row}: {text}?", "gold": str(row)}), file=file)


def prepare(scratch: Path, questions: int) -> None:
    write_questions(source := scratch / "questions.jsonl", questions)
    job = load_job({"model": MODEL, "data": {"source": str(source)}})
    keep_torch_out(job)
    draw = DrawSamples(job, Folder(scratch / "prepared"), gpus=True)
    started, cpu = time.monotonic(), time.process_time()
    with command():
        draw.check()
        checked = time.monotonic() - started
        assert draw.prepare(draw.folder).questions == questions
    print(
        f"prepare: {time.monotonic() - started:.1f} s, of which {checked:.1f} s read and check "
        f"({time.process_time() - cpu:.1f} CPU s)"
    )


def sample(scratch: Path, questions: int, most: int, name: str) -> None:
    n, rule = JOBS[name]
    rows = recordings(questions, n)
    job = replay_job(scratch, rows, stopping={"rule": rule}, synthetic_logits=True)
    del rows
    out, module = scratch / name, "benchmarks.with_prompts"
    with Driver(scratch, job, out, "logits.top_k=1", module=module) as driver:
        readings: list[tuple[int, float]] = []
        status, seen = None, 0.0
        while not readings or readings[-1][0] - readings[0][0] < most:
            time.sleep(0.02)
            assert driver.process.poll() is None, driver.output
            if not (status := read_status(driver.folder)) or status.updated == seen:
                continue
            if status.state != "sampling" or status.questions_done == questions:
                break
            seen = status.updated
            if status.samples_done:
                readings.append((status.samples_done, sum(driver.process.cpu_times()[:2])))
        driver.process.terminate()
        driver.process.wait(60)
    samples, seconds = (last - first for first, last in zip(readings[0], readings[-1], strict=True))
    print(f"{name}: {samples / seconds:,.0f} samples per CPU second, over {samples:,} samples")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=200_000)
    parser.add_argument("--only", choices=["prepare", *JOBS])
    options = parser.parse_args()
    keep_to_this_machine()
    for name in [options.only] if options.only else ["prepare", *JOBS]:
        with tempfile.TemporaryDirectory() as scratch:
            if name == "prepare":
                prepare(Path(scratch), options.questions)
            else:
                sample(Path(scratch), options.questions, options.samples, name)


if __name__ == "__main__":
    main()
