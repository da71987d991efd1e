"""Commands on an input and on one ten times the size, and the same command once it has finished.

    python -m benchmarks.growth [NAME ...]

Each is the real command, timed with its start-up. Memory is the peak of the driver's process.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from tests.replays import recordings, replay_job
from tests.servers import Server, end, text

Command = Iterator[list[str]]
WORDS = [f"word{number}" for number in range(2000)]


def measure(arguments: list[str], folder: Path) -> tuple[float, int]:
    """Run manyvote, and return its seconds and its peak memory in MiB."""
    command = [sys.executable, "-m", "manyvote", *arguments]
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            output.seek(0)
            sys.exit(f"`manyvote {' '.join(arguments)}` failed:\n{output.read()}")
    return time.monotonic() - started, peak >> 20


def write_rows(file: Path, rows: list[dict[str, Any]]) -> str:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file.name


def finished_runs(folder: Path, questions: int, count: int) -> list[str]:
    for seed in range(count):
        file = write_rows(folder / f"{seed}.jsonl", recordings(questions, 2, seed=seed))
        measure(["vote", file, "--out", f"run-{seed}"], folder)
    return [f"run-{seed}" for seed in range(count)]


@contextmanager
def run(folder: Path, questions: int) -> Command:
    """Replay 4 samples of each question under a stopping rule, on two workers."""
    rows = recordings(questions, 4)
    job = replay_job(folder, rows, workers={"count": 2}, stopping={"rule": "auto"})
    (folder / "job.json").write_text(json.dumps(job))
    yield ["run", "job.json", "--out", "out"]


@contextmanager
def judge(folder: Path, replies: int) -> Command:
    """Rate samples by a stand-in server, whose judge writes 17 kB each time."""
    file = write_rows(folder / "samples.jsonl", recordings(replies // 4, 4))
    with Server() as server:
        server.reply = lambda _: [text(" ".join(random.sample(WORDS, 2000)) + "\nScore: 7"), end()]
        keys = ["model=judge", "engine.name=openai", f"engine.args.base_url={server.url}"]
        yield ["vote", file, *(f"scores.rating.judge.{key}" for key in keys), "--out", "out"]


@contextmanager
def compare(folder: Path, questions: int) -> Command:
    yield ["compare", *finished_runs(folder, questions, 2)]


@contextmanager
def ensemble(folder: Path, questions: int) -> Command:
    yield ["vote", *finished_runs(folder, questions, 3), "--out", "out"]


@contextmanager
def similarity(folder: Path, questions: int) -> Command:
    """Vote by ROUGE-L on 256 replies of 100 words to each question."""
    choose = random.Random(0).choices
    rows = [
        {
            "question": f"Essay {row}",
            "samples": [" ".join(choose(WORDS, k=100)) for _ in range(256)],
        }
        for row in range(questions)
    ]
    yield ["vote", write_rows(folder / "prose.jsonl", rows), "answers.kind=free", "--out", "out"]


CASES: dict[str, tuple[Callable[[Path, int], Any], int, str]] = {
    "run": (run, 10_000, "questions"),
    "judge": (judge, 640, "replies"),
    "compare": (compare, 6_000, "questions"),
    "ensemble": (ensemble, 6_000, "questions"),
    "similarity": (similarity, 4, "questions"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(CASES)}")
    for name in parser.parse_args().names or CASES:
        prepare, usual, unit = CASES[name]
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as scratch, prepare(Path(scratch), size) as command:
                seconds, peak = measure(command, Path(scratch))
                line = f"{name}, {size:,} {unit}: {seconds:.1f} s, {peak} MiB"
                if name == "run":
                    again, _ = measure(command, Path(scratch))
                    line += f"; again {again:.1f} s, {again / seconds:.3f}x"
                print(line, flush=True)


if __name__ == "__main__":
    main()
