"""The GPU time that a run records, from which a pilot's GPU-hours come."""

import pytest

from manyvote.cluster.pipeline.driver import run_job
from manyvote.cluster.sampling.run_sampler import RunSampler
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.manifest import GpuTime, read_manifest
from manyvote.jobs.store.storage.folder import Folder
from tests.clusters import LocalCluster
from tests.replays import recordings, replay_job
from tests.simulated_clock import run_simulated


@pytest.mark.ray
def test_it_counts_every_gpu_that_a_worker_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(RunSampler, "_uses_gpus", True)
    rows, workers = recordings(8, 4, tokens=100), {"count": 1, "gpus": 2, "tensor_parallel_size": 2}
    job = replay_job(tmp_path, rows, workers=workers, batch=4, step_seconds=0.003)
    with LocalCluster(num_cpus=2, num_gpus=2) as cluster:
        run_job(load_job(job), tmp_path / "run", cluster.address)
    manifest = read_manifest(Folder(tmp_path / "run"))
    used = manifest.gpu_time
    assert used.tokens == sum(sum(row["tokens"]) for row in rows)
    assert 1 < used.seconds / manifest.sampling_seconds <= 2
    assert 1 < used.sample_seconds / manifest.sampling_seconds <= 4


def test_a_simulated_gpu_records_none(tmp_path):
    job = replay_job(tmp_path, recordings(2, 2), step_seconds=0.01)
    assert run_simulated(job, tmp_path / "run").plan.manifest.gpu_time == GpuTime()
