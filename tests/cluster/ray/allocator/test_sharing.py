"""Real drivers that share the two declared GPUs of a real Ray."""

import json

import pytest
import ray

import manyvote
from manyvote.cluster.ray.allocator.actor import find_allocator
from tests.chaos import share_with_faults
from tests.clusters import LocalCluster, wait_until
from tests.deployed import command
from tests.replays import assert_whole, recordings, replay_job
from tests.scored import scores, vote_on
from tests.sharing import UNPACED, Team, free_gpus

WIDE = "workers.tensor_parallel_size=2"


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(num_cpus=2, num_gpus=2) as started:
        yield started


@pytest.fixture
def team(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    with Team(cluster, tmp_path) as started:
        yield started


def test_jobs_share_wait_and_take_back_through_the_deaths_of_a_driver_and_the_allocator(team):
    long = team.start("long")
    team.until_held(long=2)
    bobs = team.start("bobs", owner="bob")
    team.until_held(long=1, bobs=1)
    team.start("urgent", WIDE, "workers.priority=1", owner="cy")
    team.until_held(long=0, bobs=0, urgent=2)

    holder = f"1 GPU: {team.jobs()['urgent']['id']} (cy, priority 1) holds 2"
    bobs.until_status(lambda status: status.waits_for == holder)
    bobs.until(lambda: "Waiting for 1 GPU: " in bobs.output)
    status = json.loads(command("status", team.out("bobs"), "--json").stdout)
    assert (status["state"], status["waits_for"]) == ("waiting", holder)
    assert "(cy, priority 1)" in command("status", team.out("bobs")).stdout
    wait_until(lambda: all(job["waits_for"] for job in list(team.jobs().values())[1:]))
    first, *others = json.loads(command("jobs", "--json").stdout)["jobs"]
    assert (first["owner"], first["priority"], first["state"]) == ("cy", 1, "running")
    assert {(j["owner"], j["state"], j["gpus"], j["gpus_wanted"], j["out"]) for j in others} == {
        ("ada", "waiting", 0, 2, team.out("long")),
        ("bob", "waiting", 0, 2, team.out("bobs")),
    }
    assert all(job["waited_seconds"] > 0 and 0 <= job["progress"] < 1 for job in others)

    ray.kill(find_allocator())
    assert command("cancel", team.out("urgent")).returncode == 0
    team.until_held(long=1, bobs=1)
    bobs.process.kill()
    team.until_held(long=2)
    assert command("cancel", team.jobs()["long"]["id"]).returncode == 0
    assert "cancelled" in long.finish(1)
    wait_until(lambda: free_gpus() == 2 and not team.cluster.workers())
    team.start("long", *UNPACED).finish()
    team.assert_undisturbed("long")


def test_a_job_that_is_pre_empted_ten_times_loses_no_token_and_changes_no_sample(team):
    long = team.start("long", "workers.count=1", seconds=100, trace_seconds=100)
    tokens = 0
    for turn in range(1, 11):
        long.until_status(lambda status, before=tokens: status.workers and status.tokens > before)
        with team.urgent(2):
            long.until_status(lambda status: status.waits_for)
            tokens = long.folder.read_json("status.json")["tokens"]
            if turn == 10:
                long.process.terminate()
    assert long.finish(1).count("another job needs its GPUs") == 10
    team.start("long", *UNPACED).finish()
    team.assert_undisturbed("long")
    stored = manyvote.open_run(team.out("long")).samples(["generated_tokens"])[0].to_pylist()
    assert tokens + long.folder.read_json("status.json")["tokens"] == sum(stored)


def test_an_idle_session_yields_its_engine_and_foreign_gpus_are_left_alone(team, tmp_path):
    foreign = ray.util.placement_group([{"GPU": 1}])
    assert foreign.wait(30)
    rows = recordings(2, 2)
    job = replay_job(tmp_path, rows, workers={"priority": 5})
    with manyvote.session():
        manyvote.run(job, tmp_path / "first")
        assert free_gpus() == 0 and team.cluster.workers()
        team.start("other", owner="bob")
        team.until_held(other=1)
        assert_whole(manyvote.run(job, tmp_path / "second").location, rows)
        team.until_held(other=1)
    assert ray.util.placement_group_table(foreign)["state"] == "CREATED"
    ray.util.remove_placement_group(foreign)
    team.until_held(other=2)


@pytest.mark.model
def test_a_reward_model_gets_its_share_of_a_full_cluster(team, tmp_path):
    long = team.start("long", owner="bob")
    team.until_held(long=2)
    rows = [{"question": "The capital of France?", "samples": ["I like trains.", "It is Paris."]}]
    ranker = "scores.rm.reward_model=cross-encoder/ms-marco-MiniLM-L6-v2"
    ((trains, paris),) = scores(vote_on(tmp_path, rows, "answers.kind=free", ranker), "rm")
    assert trains < paris and long.output.count("another job needs its GPUs") <= 1
    team.until_held(long=2)


def test_a_short_seeded_chaos_run_of_four_jobs_strands_no_gpu_and_loses_nothing(team):
    faults = share_with_faults(team, count=4, seed=1)
    assert faults.total() == 4 and len(faults) > 2
