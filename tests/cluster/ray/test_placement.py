"""Placement, on real Ray nodes whose GPUs are declared."""

import os
import re
import sys
import urllib.request

import pytest

import manyvote
from manyvote.cluster.ray.nodes import Node
from manyvote.cluster.ray.placement import (
    placement_warning,
    resources_of,
)
from manyvote.cluster.ray.workers.starts import Starts, check_memory
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.manifest import EngineFacts
from manyvote.workers.engines import select
from tests.clusters import LocalCluster, free_port, wait_until
from tests.replays import Driver, assert_whole, recordings, replay_job

METRICS_PORT = free_port()


@pytest.fixture(scope="module")
def cluster():
    config = {"metrics_report_interval_ms": 500}
    with LocalCluster(
        num_cpus=1, metrics_export_port=METRICS_PORT, _system_config=config
    ) as cluster:
        yield cluster


def devices(out):
    """What each worker's log says of its node and devices."""
    logs = [path.read_text() for path in sorted(out.glob("logs/*-worker-*.log"))]
    return [
        found.groups() for log in logs if (found := re.search(r"node (\S+), devices (\S*)", log))
    ]


def metrics():
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    request = urllib.request.Request(f"http://127.0.0.1:{METRICS_PORT}/metrics", headers=token)
    with urllib.request.urlopen(request) as reply:
        return reply.read().decode()


def test_nodes_join_and_leave_and_each_replica_has_its_own_gpus(cluster, tmp_path):
    rows, out = recordings(400, 4), tmp_path / "run"
    job = replay_job(
        tmp_path, rows, workers={"tensor_parallel_size": 2}, batch=8, step_seconds=0.02
    )
    first = cluster.add_node(num_cpus=1, num_gpus=5)
    with Driver(tmp_path, job, out, "--address", cluster.address) as driver:
        driver.until_status(lambda status: status.workers == 2 and status.questions_done)
        (node, some), (same_node, others) = devices(out)
        assert node == same_node == first.node_id
        assert len({*some.split(","), *others.split(",")}) == 4
        driver.until(lambda: re.search(r"manyvote_tokens\{.*\} [1-9]", metrics()))

        cluster.kill_node(first)
        driver.until(lambda: "Waiting for a node with 2 GPUs free" in driver.output)
        joined = [cluster.add_node(num_cpus=1, num_gpus=2) for _ in range(2)]
        driver.until_status(lambda status: status.workers == 2)
        assert {node for node, _ in devices(out)[2:]} == {node.node_id for node in joined}
        driver.process.terminate()
        driver.finish(1)

    # Ray goes on calling this node alive, and it is the only one that is wide enough.
    cluster.kill_node(cluster.add_node(num_cpus=1, num_gpus=8))
    too_wide = job | {"workers": {"tensor_parallel_size": 8}}
    with pytest.raises(
        manyvote.InputError, match=r"a node with 8 GPUs, or 2 nodes.*has 2 nodes with 2 GPUs"
    ):
        manyvote.run(too_wide, out, address=cluster.address)

    halves = replay_job(
        tmp_path, rows, workers={"gpus": 0.5, "count": 2}, batch=64, step_seconds=0.01
    )
    manyvote.run(halves, out, address=cluster.address)
    assert_whole(out, rows)
    assert {node for node, _ in devices(out)[-2:]} == {node.node_id for node in joined}
    wait_until(lambda: not cluster.workers(), 10)
    for node in joined:
        cluster.kill_node(node)


def test_a_maximum_asks_for_nodes_and_withdraws_the_request(cluster, tmp_path):
    import ray

    def asked_for():
        groups = ray.util.placement_group_table().values()
        return [group["bundles"][0] for group in groups if group["state"] != "REMOVED"]

    job = replay_job(
        tmp_path, recordings(400, 4), workers={"gpus": 8, "tensor_parallel_size": 8, "max_count": 3}
    )
    with (
        ray.init(cluster.address),
        Driver(tmp_path, job, tmp_path / "run", "--address", cluster.address) as driver,
    ):
        driver.until(lambda: asked_for() == [{"GPU": 8}] * 3)
        node = cluster.add_node(num_cpus=1, num_gpus=8)
        driver.finish()
        assert asked_for() == []
    cluster.kill_node(node)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_folder_that_workers_cannot_see_is_refused_before_sampling(on_ray, tmp_path):
    handle = os.open(tmp_path, os.O_RDONLY)  # a path that exists in this process alone
    job = replay_job(tmp_path, recordings(2, 2))
    with pytest.raises(manyvote.InputError, match=r"cannot see.*every node shares"):
        manyvote.run(job, f"/proc/self/fd/{handle}/run")
    os.close(handle)
    assert not (tmp_path / "run" / "samples").exists()


@pytest.mark.parametrize(
    ("workers", "gpus", "layout", "room"),
    [
        ({"tensor_parallel_size": 8}, [8, 8, 4], (8, 1), 2),
        ({"tensor_parallel_size": 16}, [8, 8, 4], (8, 2), 1),
        ({"tensor_parallel_size": 8, "pipeline_parallel_size": 2}, [8] * 5, (8, 2), 2),
        ({"tensor_parallel_size": 4, "pipeline_parallel_size": 3}, [8, 8, 4], (4, 3), 1),
        ({"tensor_parallel_size": 2, "nodes": 2}, [8, 1], (1, 2), 1),
        ({"tensor_parallel_size": 16, "max_count": 1}, [0], (8, 2), 0),
        ({"tensor_parallel_size": 16, "max_count": 1}, [0, 4], (4, 4), 0),
        ({"tensor_parallel_size": 8, "max_count": 1}, [0, 1], (8, 1), 0),
    ],
)
def test_a_worker_spans_as_few_nodes_as_hold_it(workers, gpus, layout, room):
    nodes = [Node(str(number), 8, count, count) for number, count in enumerate(gpus)]
    job = load_job({"data": {"source": "q"}, "engine": {"name": "replay"}, "workers": workers})
    resources = resources_of(job, nodes)
    assert ((resources.gpus, resources.nodes), resources.room(nodes)) == (layout, room)


def placed(nodes, *overrides):
    job = load_job("demo", ["engine.name=transformers", *overrides])
    resources = resources_of(job, nodes)
    return resources.gpus, placement_warning(job, resources, nodes)


@pytest.mark.vllm
def test_an_autoscaler_at_zero_is_asked_for_gpus_or_the_user_is_told(monkeypatch):
    head = [Node("head", 8, 0, 0)]
    monkeypatch.setattr(select, "is_cpu_vllm", lambda: True)
    gpus, warning = placed(head, "workers.max_count=4")
    assert gpus == 0 and "workers.gpus=1" in warning
    monkeypatch.setattr(select, "is_cpu_vllm", lambda: False)
    assert placed(head, "workers.max_count=4") == (1, None)
    assert placed(head, "workers.max_count=4", "workers.gpus=0") == placed(head) == (0, None)


def test_more_workers_than_gpus_are_warned_of():
    mac = [Node("mac", 10, 1, 1)]
    assert "room for 1 with 1 GPU" in placed(mac, "workers.count=2")[1]
    assert placed(mac, "workers.count=2", "workers.gpus=0.5") == (0.5, None)


def test_one_bad_node_is_left_out_and_a_bad_set_up_stops_the_run():
    starts, error = Starts(), manyvote.ManyvoteError("CUDA out of memory")
    assert starts.failed("a", error, died=False)
    starts.check(["a", "b"])
    assert not starts.failed("b", error, died=True)
    assert starts.failed("b", error, died=False)
    with pytest.raises(manyvote.ManyvoteError, match="did not start: CUDA out of memory"):
        starts.check(["a", "b"])


@pytest.mark.parametrize(
    ("short_of_memory", "began_with", "longest", "refused"),
    [
        (True, None, 9000, True),
        (True, 32_768, 9000, True),
        (True, None, 1200, False),
        (True, 1200, 9000, False),  # the run is resumed as it began
        (False, None, 9000, False),  # the model's own context, or the one that the job asks for
    ],
)
def test_a_worker_whose_memory_would_cut_samples_short_fails_alone(
    short_of_memory, began_with, longest, refused
):
    facts = EngineFacts(context=1200, short_of_memory=short_of_memory)
    stored = began_with and EngineFacts(context=began_with)
    if not refused:
        return check_memory(facts, stored, longest)
    with pytest.raises(manyvote.ManyvoteError, match="max_model_len=1200") as error:
        check_memory(facts, stored, longest)
    starts = Starts()
    starts.failed("node", error.value, died=False)  # an InputError would end the run here
    starts.succeeded("node")
    assert not starts.failed("node", error.value, died=False)
    return None
