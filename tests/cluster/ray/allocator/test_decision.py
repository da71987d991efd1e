"""The allocation, on made-up jobs: its rules one by one, and its invariants on random clusters."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from manyvote.cluster.ray.allocator.ledger import Ledger
from manyvote.cluster.ray.allocator.messages import GRANTS, REPORT, Claim, Held, Report
from manyvote.cluster.ray.nodes import Node
from tests.allocation import LOAD_SECONDS, Job, Queue, random_jobs

TURN, HOUR = 10 * LOAD_SECONDS, 3600
SEEDS = [*range(100), 1273, 1349, 1356]
"""On the last few, simpler rules go round in circles."""


def test_a_job_alone_takes_everything_shares_it_and_takes_it_back():
    queue = Queue([4, 4], long := Job("long", 99))
    assert queue.settle() == {"long": 8}
    short = Job("short", 99)
    assert queue.add(short) == {"long": 4, "short": 4}
    queue.jobs.remove(short)
    assert queue.settle() == {"long": 8} and long.evictions == 4


def test_shares_go_by_owner_and_then_by_job_and_a_ceiling_leaves_more_for_others():
    queue = Queue([8, 4], *(Job(name, 99) for name in "abc"))
    queue.settle()
    bob = Job("d", 99, owner="bob")
    assert queue.add(bob) == {"a": 2, "b": 2, "c": 2, "d": 6}
    bob.wanted, bob.held = 3, bob.held[:3]
    assert queue.settle() == {"a": 3, "b": 3, "c": 3, "d": 3}


def test_a_higher_priority_takes_all_that_it_wants_and_a_lower_one_only_what_is_left():
    queue = Queue([8], Job("usual", 6))
    queue.settle()
    assert queue.add(Job("low", 99, priority=-1), after=HOUR) == {"usual": 6, "low": 2}
    assert queue.add(Job("urgent", 3, priority=1)) == {"usual": 5, "low": 0, "urgent": 3}


def test_an_idle_worker_yields_first_even_to_a_lower_priority():
    queue = Queue([2], session := Job("session", 1, priority=5), Job("long", 1, priority=-1))
    queue.settle()
    session.wanted, session.held = 0, [replace(session.held[0], is_idle=True)]
    assert queue.settle() == {"session": 0, "long": 1} and session.held
    assert queue.add(Job("new", 1)) == {"session": 0, "long": 1, "new": 1} and not session.held


def test_a_job_about_to_finish_is_waited_for_but_not_for_ever():
    queue = Queue([2], ending := Job("ending", 1), long := Job("long", 1))
    queue.settle()
    ending.turns.seconds_left = LOAD_SECONDS / 2
    queue.jobs.append(urgent := Job("urgent", 1, priority=1))
    for _ in range(5):
        queue.round()
    assert (ending.evictions, long.evictions, urgent.held) == (0, 0, [])
    assert queue.add(after=2 * LOAD_SECONDS)["urgent"] == 1


def test_jobs_that_do_not_fit_together_take_turns():
    queue = Queue([8], Job("narrow", 8))
    queue.settle()
    assert queue.add(Job("wide", 1, 8, owner="bob"), after=TURN / 2) == {"narrow": 8, "wide": 0}
    assert queue.add(after=TURN / 2) == {"narrow": 0, "wide": 1}
    assert queue.add(after=HOUR - 1) == {"narrow": 0, "wide": 1}
    assert queue.add(after=2) == {"narrow": 8, "wide": 0}


def test_a_wide_worker_clears_the_cheapest_node_and_none_that_it_could_not_have_whole():
    queue = Queue([8, 8, 7], narrow := Job("narrow", 17))
    queue.settle()
    assert queue.add(Job("wide", 1, 8)) == {"narrow": 15, "wide": 1}
    assert narrow.evictions == 2
    assert queue.add(Job("vast", 1, 8, 3, priority=9), after=HOUR)["vast"] == 0
    assert narrow.evictions == 2


@pytest.mark.parametrize("owners", [("ada",), ("ada", "bob"), ("bob", "cy", "dee")])
@pytest.mark.parametrize("shape", [(8, 1), (8, 2)])
def test_a_stream_of_narrow_jobs_does_not_starve_a_wide_one(owners, shape):
    rng = random.Random(1)
    queue = Queue([8, 8], *(Job(f"old{i}", 3, owner=rng.choice(owners)) for i in range(12)))
    queue.settle()
    queue.jobs.append(wide := Job("wide", 1, *shape))
    for minute in range(TURN // 60 + 2):
        queue.jobs.remove(rng.choice([job for job in queue.jobs if job is not wide]))
        if queue.add(Job(f"new{minute}", 3, owner=rng.choice(owners)), after=60)["wide"]:
            break
    assert wide.working
    assert queue.add(Job("later", 3, owner=owners[-1]), after=TURN / 2)["wide"] == 1


def test_two_halves_on_two_gpus_are_no_whole_gpu():
    halves = Job("halves", 2, 0.5, held=[Held(d, ("n0",), device=d) for d in "01"])
    queue = Queue([2], halves, Job("whole", 1, priority=1))
    assert len(queue.decide()["halves"].yields) == 1


def assert_grants_are_sound(queue):
    grants = queue.decide()
    planned = queue.used(lambda j, h: not (h.is_leaving or h.name in grants[j.name].yields))
    for job in queue.jobs:
        grant = grants[job.name]
        assert not grant.starts or len(job.held) + len(grant.starts) <= job.wanted
        assert set(grant.yields) <= {held.name for held in job.held}
        for nodes in grant.starts.values():
            assert len(set(nodes) - set(job.avoids)) == len(nodes) == job.nodes
            planned.update(dict.fromkeys(nodes, job.gpus))
    assert all(planned[node] <= gpus for node, gpus in queue.capacity.items())


def assert_nobody_is_owed(queue):
    """No job lacks a worker that would fit on free GPUs, or on those of lower priorities."""
    for priority in {job.priority for job in queue.jobs}:
        used = queue.used(lambda job, _, least=priority: job.priority >= least)
        for job in queue.jobs:
            if job.priority == priority and len(job.held) < job.wanted:
                spare = (
                    gpus - used[n] for n, gpus in queue.capacity.items() if n not in job.avoids
                )
                assert sum(each >= job.gpus for each in spare) < job.nodes


@pytest.mark.parametrize(
    ("nodes", "jobs", "seed"),
    [*((1 + seed % 5, 3 + seed % 9, seed) for seed in SEEDS), (125, 200, 0), (125, 200, 1)],
)
def test_random_clusters_come_to_rest_full_and_never_overfull(nodes, jobs, seed):
    rng = random.Random(seed)
    capacity = [8 if nodes == 125 else rng.choice([8, 8, 7, 4]) for _ in range(nodes)]
    queue = Queue(capacity, *random_jobs(rng, jobs, 2 * nodes))
    for wave in range(1, 4 if nodes == 125 else 9):
        for job in rng.sample(queue.jobs, jobs // 8):
            job.avoids = (rng.choice(list(queue.capacity)),)
        for _ in range(3):  # drivers lag, and the allocator may be started again
            assert_grants_are_sound(queue)
            queue.round(is_slow=lambda job: rng.random() < 0.4)
            queue.grants = queue.grants if rng.random() < 0.8 else {}
        queue.settle()
        assert_nobody_is_owed(queue)
        queue.jobs = rng.sample(queue.jobs, jobs - (new := jobs // 4 + 1))
        queue.jobs += random_jobs(rng, new, 2 * nodes, first=wave * 1000)
        queue.now += rng.choice([1, TURN, HOUR])


@pytest.mark.parametrize(
    ("nodes", "jobs", "seed"), [(2, 5, 0), (3, 9, 1), (5, 8, 2), (125, 200, 3)]
)
def test_workers_of_one_gpu_get_max_min_shares_by_no_needless_eviction(nodes, jobs, seed):
    rng = random.Random(seed)
    *others, last = (replace(job, priority=0) for job in random_jobs(rng, jobs, 40, [(1, 1)]))
    queue = Queue([8] * nodes, hog := Job("hog", 8 * nodes, owner="hog"))
    queue.settle()
    queue.add(*others)
    assert hog.evictions == sum(len(job.held) for job in others)
    before = sum(job.evictions for job in queue.jobs)
    queue.add(last)
    assert sum(job.evictions for job in queue.jobs) - before == len(last.held)
    of_owner = Counter()
    for job in queue.jobs:
        of_owner[job.owner] += len(job.held)
    assert of_owner.total() == 8 * nodes
    for job in (job for job in queue.jobs if len(job.held) < job.wanted):
        assert max(of_owner.values()) <= of_owner[job.owner] + 1
        assert max(len(o.held) for o in queue.jobs if o.owner == job.owner) <= len(job.held) + 1


def test_gpus_that_nobody_reports_are_left_alone_and_a_silent_driver_is_forgotten():
    ledger, claim = Ledger(), Claim(wanted=9, held=(Held("w", ("n",)),))
    for second in range(9):
        ledger.note("a", Report("a", "ada", claims={"a": claim}), second)
        ledger.note("b", Report("b", "bob", claims={"b": Claim(gpus=4, wanted=1)}), second)
        ledger.decide([Node("n", 8, 4, 1 if second != 8 else 0)], second)  # the last reading lags
    assert len(ledger.grants("a")["a"].starts) == 1
    assert ledger.grants("b")["b"].holders == (
        "a (ada, priority 0) holds 1; something outside the queue holds 2"
    )
    ledger.note("b", ledger.reports["b"], 30)
    ledger.decide([Node("n", 8, 4, 4)], 30)
    assert list(ledger.reports) == ["b"]


def test_messages_of_other_versions_are_read():
    report = REPORT.validate_json(
        '{"id": "x", "team": 1, "claims": {"k": {"wanted": 2, "memory": 80, '
        '"held": [{"name": "w", "nodes": ["n"], "rack": 3}]}}}'
    )
    assert (report.held_gpus, report.wanted_gpus, report.priority) == (1, 2, 0)
    assert GRANTS.validate_json('{"k": {"yields": ["w"], "until": 5}}')["k"].yields == ("w",)
