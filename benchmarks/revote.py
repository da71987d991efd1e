"""A majority re-vote of a million samples with logits on disk: is it linear, and under 2 GiB?

    python -m benchmarks.revote [--samples 1000000] [--tokens 64] [--scratch DIR]

It writes a run of made-up samples through the real store, and times `manyvote vote` on a quarter,
a half and all of it. Memory is the peak of the whole process tree, Ray included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.sample import Sample
from manyvote.jobs.spec import Job
from manyvote.jobs.store.contents.samples import Record, published_path, stage_samples
from manyvote.jobs.store.manifest import EngineFacts, Manifest, part_path, write_manifest
from manyvote.jobs.store.schemas import QUESTIONS, SCORES
from manyvote.jobs.store.storage.folder import Folder
from manyvote.jobs.store.storage.parquet import write_table

N, TOP_K, PART_ROWS, FILE_ROWS = 16, 10, 2048, 256
WORKING = "She starts with {} and gives {} away, so we subtract one from the other. "


def random_tokens(rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    ids = rng.zipf(1.5, (count, TOP_K)).clip(max=49_151).astype(np.int32)
    top = 25 - rng.random((count, TOP_K), np.float32).cumsum(axis=1)
    figures = {name: rng.random(count, np.float32) for name in ("entropy", "mean_logit")}
    return {
        "token_ids": ids[:, 0],
        "token_logits": top[:, 0],
        "top_ids": ids,
        "top_logits": top,
        "logsumexp": top[:, 0] + figures["entropy"],
        **figures,
    }


def records_of(rows: range, tokens: int, columns: dict[str, np.ndarray]) -> list[Record]:
    rng, records = np.random.default_rng(rows.start), []
    for row in rows:
        slips = rng.integers(1, 5, N) * (rng.random(N) < rng.random())
        for index, slip in enumerate(slips.tolist()):
            working = WORKING.format(row + index, index) * max(tokens // 20, 1) + "<finalanswer>"
            text = f"{working}{row + slip}</finalanswer>"
            scores = dict.fromkeys(SCORES.names, rng.random())
            scores |= {"answer_start": len(working), "answer_end": text.rindex("<")}
            at = len(records) * tokens
            own = {name: values[at : at + tokens] for name, values in columns.items()}
            sample = Sample(text, "stop_token", tokens, tokens=own)
            records.append(Record(row, str(row), index, None, sample, scores))
    return records


def write_run(path: Path, questions: int, tokens: int, largest: Path | None = None) -> None:
    """A smaller run links to the first sample files of the `largest`."""
    folder = Folder(path)
    job = Job.model_validate(
        {"model": "none", "data": {"source": "none"}, "engine": {"name": "vllm"}}
    )
    manifest = Manifest(
        created="2026-01-01T00:00:00+00:00",
        job=job,
        kind="number",
        answers=AnswerFormat("number"),
        questions=questions,
        part_rows=PART_ROWS,
        engine=EngineFacts(capture="raw_logits"),
    )
    for part in manifest.parts:
        rows = [
            {"row": row, "question_id": str(row), "question": "How many?", "gold": str(row)}
            for row in manifest.rows(part)
        ]
        write_table(folder, part_path("questions", part), pa.Table.from_pylist(rows, QUESTIONS))
    starts = range(0, questions, FILE_ROWS)
    if largest:
        (path / "samples").mkdir()
        for file in sorted((largest / "samples").iterdir())[: len(starts)]:
            os.link(file, path / "samples" / file.name)
    else:
        columns = random_tokens(np.random.default_rng(0), FILE_ROWS * N * tokens)
        for start in starts:
            rows_of_file = range(start, min(start + FILE_ROWS, questions))
            name = stage_samples(folder, records_of(rows_of_file, tokens, columns))
            folder.move(f"staging/{name}", published_path(name))
    write_manifest(folder, manifest)


def measure(path: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "manyvote", "vote", str(path), "--json"]
    started, peak, cpu = time.monotonic(), 0, {}
    with tempfile.TemporaryFile() as output:
        vote = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while vote.poll() is None:
            held = 0
            with suppress(psutil.Error):
                for process in (vote, *vote.children(recursive=True)):
                    # Proportional size counts a shared library once, and is Linux's alone.
                    memory = process.memory_full_info()
                    held += getattr(memory, "pss", memory.rss)
                    cpu[process.pid] = sum(process.cpu_times()[:2])
            peak = max(peak, held)
            time.sleep(0.25)
        if vote.returncode:
            sys.exit(f"`{' '.join(command)}` failed.")
        output.seek(0)
        samples = json.load(output)["samples"]
    wall = time.monotonic() - started
    return {"samples": samples, "wall": wall, "cpu": sum(cpu.values()), "gib": peak / 2**30}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--tokens", type=int, default=64, help="tokens in a sample")
    parser.add_argument("--scratch", type=Path, help="keep the runs here, and use them again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="manyvote-revote-") as temporary:
        sizes = [args.samples // N // share for share in (1, 2, 4)]
        paths = [(args.scratch or Path(temporary)) / f"{size}x{args.tokens}" for size in sizes]
        for size, path in zip(sizes, paths, strict=True):
            if not (path / "run.json").exists():
                write_run(path, size, args.tokens, None if path == paths[0] else paths[0])
        print("   samples  on disk GiB  wall s   CPU s  CPU µs per sample  peak GiB", flush=True)
        found = []
        for path in reversed(paths):
            found.append(row := measure(path))
            disk = sum(file.stat().st_size for file in (path / "samples").iterdir()) / 2**30
            print(
                f"{row['samples']:>10,} {disk:>12.2f} {row['wall']:>7.1f} {row['cpu']:>7.1f} "
                f"{row['cpu'] / row['samples'] * 1e6:>16.0f} {row['gib']:>9.2f}",
                flush=True,
            )
    growth = found[-1]["cpu"] / found[0]["cpu"]
    print(
        f"4× the samples took {growth:.1f}× the CPU time; the peak was {found[-1]['gib']:.2f} GiB."
    )
    if growth > 5 or found[-1]["gib"] >= 2:
        sys.exit("Missed: the target is linear time and under 2 GiB.")


if __name__ == "__main__":
    main()
