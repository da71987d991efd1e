"""`--from`: a run depends on the one that it continues only until it has finished."""

import shutil

import pytest

import manyvote
from manyvote.jobs.store.storage.folder import Folder
from tests.replays import assert_whole, recordings, replay_job
from tests.simulated_clock import run_simulated

pytestmark = pytest.mark.usefixtures("on_ray")

ROWS = recordings(4, 4)


def job(folder, rows=ROWS, n=2, max_tokens=50, **args):
    return replay_job(folder, rows, **args) | {"sampling": {"n": n, "max_tokens": max_tokens}}


def put_an_unrelated_run_at(folder, name):
    shutil.rmtree(folder / name)
    other = [row | {"samples": ["The answer is 99."] * 4} for row in ROWS]
    run_simulated(job(folder, other, n=4, max_tokens=20), folder / name)


def test_a_finished_run_never_reads_its_old_source_again(tmp_path):
    run_simulated(job(tmp_path, max_tokens=20), tmp_path / "short")
    run = manyvote.run(job(tmp_path), tmp_path / "long", continue_from=tmp_path / "short")
    assert run.summary["time"]["tokens_per_second"] is None
    put_an_unrelated_run_at(tmp_path, "short")
    # The first release kept the name.
    stored = run.folder.read_json("run.json")
    assert stored["continued_from"] is None
    run.folder.write_json("run.json", stored | {"continued_from": str(tmp_path / "short")})
    manyvote.run(job(tmp_path, n=4), run.location)
    assert_whole(run.location, ROWS)


def test_an_unfinished_run_checks_its_source_at_each_resume(tmp_path):
    short, long = tmp_path / "short", tmp_path / "long"
    run_simulated(job(tmp_path, max_tokens=20), short)
    long_ones = [row["id"] for row in ROWS if max(row["tokens"][:2]) > 20][:1]
    run = manyvote.run(job(tmp_path, refuse=long_ones), long, continue_from=short)
    assert run.summary["failed"] == 1
    shutil.copytree(short, tmp_path / "moved")
    put_an_unrelated_run_at(tmp_path, "short")
    with pytest.raises(manyvote.InputError, match="short holds samples of another job"):
        manyvote.run(job(tmp_path), long)
    shutil.rmtree(short)
    with pytest.raises(manyvote.InputError, match=r"cannot be opened\. Give --from"):
        manyvote.run(job(tmp_path), long)
    manyvote.run(job(tmp_path), long, continue_from=tmp_path / "moved")
    assert_whole(long, ROWS, 2)


def test_checkpoints_are_continued_too_and_a_login_in_the_uri_is_never_stored(s3, tmp_path):
    endpoint = s3.environment["AWS_ENDPOINT_URL"].removeprefix("http://")
    short = f"s3://manyvote:{s3.SECRET}@runs/short?scheme=http&endpoint_override={endpoint}"
    paced = job(tmp_path, max_tokens=20, step_seconds=1, batch=5)
    paid = run_simulated(paced, short, stop_at=23).tokens.total()
    assert Folder(short).files("checkpoints") and Folder(short).files("samples")
    run = manyvote.run(job(tmp_path, refuse=["q3"]), tmp_path / "long", continue_from=short)
    assert "runs/short" in run.manifest.continued_from
    for file in filter(lambda path: path.is_file(), (tmp_path / "long").rglob("*")):
        assert s3.SECRET.encode() not in file.read_bytes(), file
    paid += run.folder.read_json("status.json")["tokens"]
    run = manyvote.run(job(tmp_path), run.location, continue_from=short)
    assert_whole(run.location, ROWS, 2)
    paid += run.folder.read_json("status.json")["tokens"]
    assert paid == sum(sum(row["tokens"][:2]) for row in ROWS)


def test_a_run_keeps_its_limit_when_the_job_names_none_and_from_lifts_it(tmp_path):
    short = tmp_path / "short"
    run_simulated(job(tmp_path, max_tokens=20), short)
    run = manyvote.run(job(tmp_path, n=4, max_tokens=None), short)
    assert run.manifest.job.sampling.max_tokens == 20
    assert max(run.samples()["generated_tokens"].to_pylist()) == 20
    manyvote.run(job(tmp_path, n=4, max_tokens=None), tmp_path / "long", continue_from=short)
    assert_whole(tmp_path / "long", ROWS)
