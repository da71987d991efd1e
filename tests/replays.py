"""Made-up recorded samples, drivers as real processes, and what a run of them must hold."""

import json
import random
import subprocess
import sys
import zlib
from collections import Counter

import numpy as np
import psutil
import pyarrow.parquet as pq

import manyvote
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.store.contents.checkpoints import read_chains
from manyvote.jobs.store.contents.samples import read_samples, to_records
from manyvote.jobs.store.contents.status import Status, read_status
from manyvote.jobs.store.storage.folder import Folder
from manyvote.jobs.voting.stopping import Stopper
from manyvote.workers.engines.replay import _synthetic_tokens
from tests.clusters import kill_all, wait_until


def recordings(questions, n, tokens=20, seed=0):
    """Each sample's text names its own question and index, so a misplaced one shows."""
    rows = []
    for row in range(questions):
        rng = random.Random(f"{seed} {row}")
        skill = rng.choice([0.35, 0.6, 0.9, 1, 1, 1])
        answers = [row if rng.random() < skill else row + rng.randint(1, 3) for _ in range(n)]
        rows.append(
            {
                "id": f"q{row}",
                "question": "The same words for every question?",
                "gold": str(row),
                "samples": [
                    f"Sample {i} of q{row}. The answer is {a}." for i, a in enumerate(answers)
                ],
                "tokens": [rng.randint(tokens // 2, tokens * 3 // 2) for _ in range(n)],
            }
        )
    return rows


def replay_job(folder, rows, n=None, workers=None, stopping=None, **engine_args):
    """Write the recordings, and return a job that replays them."""
    source = folder / "recorded.jsonl"
    with source.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return {
        "data": {"source": str(source)},
        "sampling": {"n": n or len(rows[0]["samples"])},
        "engine": {"name": "replay", "args": engine_args},
        "workers": workers or {},
        "stopping": stopping or {},
    }


def stop_of(row, rule):
    stopper = Stopper(StoppingSpec(rule=rule), len(row["samples"]))
    for text, tokens in zip(row["samples"], row["tokens"], strict=True):
        stopper.add(int(text.split()[-1][:-1]), tokens)
    return stopper.used


def table_of(location, name, columns=None):
    """A table as any Parquet reader sees it, without manyvote's help."""
    folder = Folder(location)
    return pq.read_table(folder.path(name), columns=columns, filesystem=folder.fs).to_pylist()


def assert_whole(location, rows, n=None, but=()):
    """Each sample is stored exactly once, under its own question; each vote is a plain count."""
    n = n or len(rows[0]["samples"])
    rows = [row for row in rows if row["id"] not in but]
    columns = ["question_id", "sample_index", "text", "generated_tokens"]
    stored = sorted(tuple(s.values()) for s in table_of(location, "samples", columns))
    assert stored == sorted(
        (row["id"], i, row["samples"][i], row["tokens"][i]) for row in rows for i in range(n)
    )
    results = table_of(location, "results", ["question_id", "answer", "votes", "error"])
    assert sorted(r["question_id"] for r in results if r["error"]) == sorted(but)
    assert [(r["question_id"], r["answer"], r["votes"]) for r in results if not r["error"]] == [
        (row["id"], *Counter(s.split()[-1][:-1] for s in row["samples"][:n]).most_common(1)[0])
        for row in rows
    ]
    assert manyvote.open_run(location).summary["failed"] == len(but)


def assert_undisturbed_logits(location):
    """Every sample's synthetic logits are those that the engine makes for it in one go."""
    run = manyvote.open_run(location)
    files, rows = run.folder.files("samples"), range(run.manifest.questions)
    for table in read_samples(run.folder, files, rows):
        for record in to_records(table):
            sample, seed = (
                record.sample,
                zlib.crc32(f"{record.sample_index} {record.question_id}".encode()),
            )
            whole = _synthetic_tokens(seed, 0, sample.generated_tokens, run.job.logits.top_k)
            np.testing.assert_equal(sample.tokens, whole)


def saved_tokens(folder):
    """Those of stored samples, and of the checkpoints of the others."""
    lengths = {key: chain[-1].stop for key, chain in read_chains(folder).items()}
    stored = manyvote.open_run(folder.location).samples(["row", "sample_index", "generated_tokens"])
    lengths |= {(row, index): n for row, index, n in zip(*stored.to_pydict().values(), strict=True)}
    return sum(lengths.values())


class Driver:
    """`manyvote run` in a process of its own."""

    def __init__(self, folder, job, out, *arguments, env=None, module="manyvote"):
        self.folder = Folder(out)
        number = len(list(folder.glob("driver-*.json")))
        file, self._output = folder / f"driver-{number}.json", folder / f"driver-{number}.txt"
        file.write_text(json.dumps(job))
        command = [sys.executable, "-m", module, "run", file, "--out", out, *arguments]
        with self._output.open("w") as output:
            self.process = psutil.Popen(
                list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, env=env
            )

    @property
    def output(self):
        return self._output.read_text()

    @property
    def status(self):
        return read_status(self.folder) or Status()

    def until(self, condition, seconds=90):
        def check():
            if result := condition():
                return result
            assert self.process.poll() is None, self.output
            return None

        try:
            return wait_until(check, seconds)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.output}") from None

    def until_files(self, count=1):
        self.until(lambda: len(self.folder.files("samples")) >= count)

    def until_status(self, condition, seconds=90):
        def check():
            status = read_status(self.folder)
            return status and status.driver["pid"] == self.process.pid and condition(status)

        self.until(check, seconds)

    def finish(self, status=0, seconds=150):
        assert self.process.wait(seconds) == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill_all([self.process] if self.process.poll() is None else [])
