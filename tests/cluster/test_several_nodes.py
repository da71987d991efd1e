"""One model on two Ray nodes, on real vLLM."""

import contextlib

import psutil
import pytest

import manyvote
from tests.cluster.test_real_engines import assert_logits_are_the_models, job_for
from tests.clusters import LocalCluster, is_alive, wait_until
from tests.devices import cpu_build_only
from tests.models import tiny_llama
from tests.replays import Driver

pytestmark = [pytest.mark.model, pytest.mark.vllm, cpu_build_only]


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with LocalCluster(num_cpus=0) as started:
        monkeypatch.setenv("RAY_ADDRESS", started.address)
        yield started


def split_job(folder, workers, **sampling):
    job = job_for(folder, "vllm", 2, **sampling)
    job["data"]["limit"] = 1
    job["engine"]["args"] = job["engine"]["args"] | {"kv_cache_memory_bytes": 64 << 20}
    return job | {"model": str(tiny_llama(2)), "workers": workers}


def processes_of_workers(cluster, node):
    return [each for w in cluster.workers(node) for each in (w, *w.children(recursive=True))]


def outward_listeners(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += (c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
    return [each for each in found if "127.0.0.1" not in each.ip and each.ip != "::1"]


def test_two_stages_survive_the_loss_of_a_node_inside_a_trace(cluster, tmp_path):
    nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]
    job = split_job(tmp_path, {"pipeline_parallel_size": 2}, n=2, min_tokens=450, max_tokens=450)
    with Driver(tmp_path, job, tmp_path / "run") as driver:
        driver.until_status(lambda status: status.tokens, 300)
        (log,) = tmp_path.glob("run/logs/*-worker-0.log")
        nodes.sort(key=lambda node: f"Worker 0: node {node.node_id}" not in log.read_text())
        ranks = [processes_of_workers(cluster, node) for node in nodes]
        cluster.kill_node(nodes[1])  # the first has every token, and saves them
        assert all(len(each) > 1 for each in ranks) and not outward_listeners(ranks[0])
        driver.until(lambda: not any(map(is_alive, ranks[0])))
        driver.until(lambda: "Waiting for 2 nodes" in driver.output)
        cluster.add_node(num_cpus=1)
        output = driver.finish(seconds=300)
    assert "is gone" in output
    wait_until(lambda: not cluster.workers(), 15)
    run = manyvote.open_run(tmp_path / "run")
    assert run.manifest.engine.capture == "raw_logits" and len(run.samples()) == 2
    assert run.folder.read_json("status.json")["tokens"] < 2 * 450 + 50
    assert_logits_are_the_models(run)


def test_one_layer_is_split_over_two_nodes(cluster, tmp_path):
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    job = split_job(tmp_path, {"tensor_parallel_size": 2, "nodes": 2}, n=3, max_tokens=24)
    run = manyvote.run(job, tmp_path / "run")
    assert any(name.endswith("-node-1.log") for name in run.folder.files("logs"))
    assert run.manifest.engine.capture == "raw_logits" and len(run.samples()) == 3
    assert_logits_are_the_models(run)
    wait_until(lambda: not cluster.workers(), 15)
