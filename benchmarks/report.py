"""The report at 100,000 questions: is it under 20 MB, and does it open in 3 s?

    python -m benchmarks.report [--questions 100000] [--words FILE] [--scratch DIR]

It writes and aggregates a run of 10 samples per question, and one a tenth of the size. The text is
words drawn at random from FILE (any text, such as a data set), which compresses worse than prose.
To save time and disk, only the first 10,000 questions have samples of full length, and only the
first 2,048 have logits: those are the ones that the report picks. Needs Chromium on PATH.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.revote import FILE_ROWS, PART_ROWS, random_tokens
from manyvote import open_run
from manyvote.cluster.pipeline.aggregation import aggregate
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.sample import Sample
from manyvote.jobs.spec import Job
from manyvote.jobs.store.contents.samples import Record, published_path, stage_samples
from manyvote.jobs.store.manifest import EngineFacts, Manifest, part_path, write_manifest
from manyvote.jobs.store.schemas import QUESTIONS
from manyvote.jobs.store.storage.folder import Folder
from manyvote.jobs.store.storage.parquet import write_table
from tests.browser import chromium

N, QUESTION_WORDS, SAMPLE_WORDS, TOKENS = 10, 45, 70, 100
MOST_BYTES, MOST_SECONDS = 20_000_000, 3
# In a process of its own, so that the peak is the report's.
WRITE = """
import json, sys, time
from manyvote.jobs.report.run import write_report
from manyvote import open_run
run, started = open_run(sys.argv[1]), time.process_time()
write_report(run, run.summary)
peak = [line for line in open("/proc/self/status") if line.startswith("VmHWM")][0].split()[1]
print(json.dumps([time.process_time() - started, int(peak) / 1024]))
"""


def write_run(folder: Folder, questions: int, words: list[str]) -> None:
    rng = np.random.default_rng(0)
    stream = [words[i] for i in rng.integers(len(words), size=2_000_000)]

    def prose(length: int) -> str:
        start = int(rng.integers(len(stream) - length))
        return " ".join(stream[start : start + length])

    data = {"source": "made up", "keep": ["level"]}
    job = {"model": "none", "data": data, "sampling": {"n": N}, "engine": {"name": "vllm"}}
    manifest = Manifest(
        created="2026-01-01T00:00:00+00:00",
        job=Job.model_validate(job),
        kind="number",
        answers=AnswerFormat("number"),
        questions=questions,
        part_rows=PART_ROWS,
        engine=EngineFacts(capture="raw_logits"),
    )
    golds = rng.integers(1000, size=questions).tolist()
    for part in manifest.parts:
        rows = [
            {
                "row": r,
                "question_id": str(r),
                "question": prose(QUESTION_WORDS),
                "gold": str(golds[r]),
            }
            for r in manifest.rows(part)
        ]
        table = pa.Table.from_pylist(rows, QUESTIONS)
        table = table.append_column("level", pa.array(rng.integers(1, 6, len(rows))))
        write_table(folder, part_path("questions", part), table)
    for start in range(0, questions, FILE_ROWS):
        records = []
        for row in range(start, min(start + FILE_ROWS, questions)):
            slips = rng.zipf(2, N) * (rng.random(N) < rng.random())
            if row < PART_ROWS and row % 5 == 0:
                slips[:] = 1  # confidently wrong, which the report shows first
            for index, slip in enumerate(slips.tolist()):
                working = prose(SAMPLE_WORDS) if row < 10_000 else ""
                text = f"{working} <finalanswer>{golds[row] + slip}</finalanswer>"
                tokens = random_tokens(rng, TOKENS) if row < PART_ROWS else {}
                sample = Sample(text, "stop_token", TOKENS, tokens=tokens)
                records.append(Record(row, str(row), index, None, sample))
        name = stage_samples(folder, records)
        folder.move(f"staging/{name}", published_path(name))
    vocabulary = {f"\u2581{word}": i for i, word in enumerate(dict.fromkeys(words))}
    folder.write_json("tokenizer/tokenizer.json", {"model": {"vocab": vocabulary}})
    write_manifest(folder, manifest)


def browse(report: Path) -> list[float]:
    """Median seconds until the list is drawn, a search is answered, and a question is open."""
    rounds = []
    with chromium() as browser:
        for _ in range(3):
            page = browser.new_page()
            marks = [time.monotonic()]
            page.goto(report.resolve().as_uri())
            page.wait_for_selector("#list button")
            marks.append(time.monotonic())
            page.fill("#search", "e")
            page.wait_for_selector("#list button")
            marks.append(time.monotonic())
            page.click("#list button")
            page.wait_for_selector(".token")
            rounds.append(np.diff([*marks, time.monotonic()]))
            page.close()
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--questions", type=int, default=100_000)
    parser.add_argument("--words", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--scratch", type=Path, help="keep the runs here, and use them again")
    args = parser.parse_args()
    words = re.findall(r"[^\W\d_]+", args.words.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory(prefix="manyvote-report-") as temporary:
        print(" questions     MB  write CPU s  peak MiB  open s  search s  question s", flush=True)
        for questions in (args.questions // 10, args.questions):
            path = (args.scratch or Path(temporary)) / str(questions)
            if not (path / "run.json").exists():
                write_run(Folder(path), questions, words)
            if not (path / "summary.json").exists():
                aggregate(open_run(path))
            cpu, peak = json.loads(subprocess.check_output([sys.executable, "-c", WRITE, path]))
            size = (path / "report.html").stat().st_size
            opening, search, question = browse(path / "report.html")
            print(
                f"{questions:>10,} {size / 1e6:>6.1f} {cpu:>12.1f} {peak:>9.0f} {opening:>7.2f} "
                f"{search:>9.2f} {question:>11.2f}",
                flush=True,
            )
    if size >= MOST_BYTES or opening >= MOST_SECONDS:
        sys.exit("Missed: the target is under 20 MB, and open in 3 s.")


if __name__ == "__main__":
    main()
