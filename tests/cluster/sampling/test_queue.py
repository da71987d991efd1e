import math
from collections import Counter

import pytest

from manyvote.cluster.sampling.queue.blame import BrokenSetupError
from manyvote.cluster.sampling.queue.leases import Room, left_to_faster
from manyvote.jobs.errors import Failure
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.voting.ballots import Ballot
from manyvote.jobs.voting.stopping import Stopper
from tests.simulation import lease, queue_of, simulate


def room(places, cheap_capacity=math.inf):
    return Room(places, cheap_capacity)


def finish(queue, worker, task, answer="1"):
    queue.finished(worker, {key: Ballot(answer) for key in task})
    return queue.commit(worker, task)


def crash_message():
    queue = queue_of(1, 1)
    simulate(queue, 1, 0, fault_rate=0, poison={0})
    return queue.failed[0]


@pytest.mark.parametrize(("workers", "seed"), [(1, 0), (3, 1), (16, 2), (1024, 3)])
def test_random_faults_lose_and_double_nothing(workers, seed):
    queue = queue_of(5000, 10)
    outcome = simulate(queue, workers, seed)
    assert outcome.losses and outcome.late_commits
    assert outcome.stored == {(row, index): 1 for row in range(5000) for index in range(10)}
    assert (queue.failed, queue.questions_ended, queue.waiting) == ({}, 5000, 0)


@pytest.mark.parametrize("rule", ["decided", "window", "beta", "certified", "auto"])
@pytest.mark.parametrize(("questions", "workers"), [(300, 2), (30, 16)])
def test_under_faults_a_rule_fires_on_the_samples_that_are_stored(rule, questions, workers):
    outcome = simulate(queue := queue_of(questions, 24, rule), workers, 0, fault_rate=0.1)
    assert outcome.losses and not queue.failed and set(outcome.stored.values()) == {1}
    for row in range(questions):
        stopper = Stopper(StoppingSpec(rule=rule), 24)
        while not stopper.stop:
            stopper.add(int(outcome.answers[row, stopper.used]))


@pytest.mark.parametrize("rule", ["none", "auto"])
@pytest.mark.parametrize("workers", [1, 2, 50])
@pytest.mark.parametrize("poison", [{0}, {17, 18}, {3, 250, 299}])
def test_only_the_questions_that_crash_the_engine_fail(rule, workers, poison):
    queue = queue_of(300, 8, rule)
    outcome = simulate(queue, workers, 0, fault_rate=0, poison=poison, demand=256)
    assert set(queue.failed) == poison
    assert {row for row, _ in outcome.stored} == set(range(300)) - poison
    assert rule != "none" or outcome.stored.total() == len(outcome.stored) == 8 * (
        300 - len(poison)
    )
    assert outcome.losses <= (10 if rule == "none" else 15) * len(poison)


@pytest.mark.parametrize("workers", [1, 8])
def test_an_engine_that_always_crashes_stops_the_run_early(workers):
    queue = queue_of(10_000, 8)
    with pytest.raises(BrokenSetupError, match="crashed"):
        simulate(queue, workers, 0, poison=range(10_000), demand=256)
    assert queue.retries < 256 * (2 * workers + 4)


def test_earlier_crashes_run_last_and_apart_and_never_stop_the_run():
    old = set(range(0, 100, 10))
    queue = queue_of(100, 2, failed_before=dict.fromkeys(old, crash_message()))
    assert old.isdisjoint(row for row, _ in lease(queue, 0, room(10_000)))
    queue.lose(0)
    simulate(queue, 2, 0, fault_rate=0, poison=old)
    assert set(queue.failed) == old


@pytest.mark.parametrize("crashed", [False, True])
def test_a_retry_of_many_failed_questions_fills_every_worker(crashed):
    error = crash_message() if crashed else Failure("too_long", "The prompt is too long.")
    queue = queue_of(20_000, 4, failed_before=dict.fromkeys(range(20_000), error))
    sizes = [
        len(lease(queue, w, room(256), 64) or lease(queue, w, room(256), 64)) for w in range(64)
    ]
    assert sizes == [256] * 64


def test_lost_nodes_are_no_questions_fault():
    queue = queue_of(1, 4)
    for worker in range(20):
        assert lease(queue, worker, room(4))
        queue.lose(worker)
    assert finish(queue, 20, lease(queue, 20, room(4)))
    assert queue.done and not queue.failed


def test_long_samples_that_advance_between_crashes_are_never_blamed():
    queue = queue_of(1, 4)
    for worker in range(20):
        task = lease(queue, worker, room(4))
        assert len(task) == 4
        queue.progressed(worker, task)
        queue.lose(worker, "out of memory")
    assert not queue.failed


def test_a_question_that_stores_a_sample_between_crashes_is_not_failed():
    queue = queue_of(1, 8)
    for worker in range(0, 16, 2):
        finish(queue, worker, lease(queue, worker, room(8))[:1])
        queue.lose(worker, "out of memory")
    assert queue.done and not queue.failed


def test_a_worker_that_was_given_up_on_cannot_commit():
    queue = queue_of(2, 4)
    task = lease(queue, 0, room(8))
    queue.lose(0, "hung")
    assert lease(queue, 1, room(8)) == task
    assert not finish(queue, 0, task)
    assert finish(queue, 1, task)


def test_one_question_is_spread_over_the_workers_but_its_beams_are_not():
    queue, beams = queue_of(1, 64), queue_of(1, 64, whole_questions=True)
    assert [len(lease(queue, w, room(1000), workers=4)) for w in range(4)] == [16] * 4
    assert [len(lease(beams, w, room(1000), workers=4)) for w in range(4)] == [64, 0, 0, 0]


def test_a_question_stays_with_the_worker_that_has_its_prompt_while_others_are_left():
    queue = queue_of(100, 16, "auto")
    first, second = lease(queue, 0, room(3), 2), lease(queue, 1, room(3), 2)
    finish(queue, 0, first[:1], "2"), finish(queue, 0, first[1:]), finish(queue, 1, second)
    assert lease(queue, 1, room(1), 2) == [(2, 0)]
    assert lease(queue, 0, room(1), 2) == [(0, 3)]


def test_a_worker_that_takes_from_others_keeps_to_one_question():
    queue = queue_of(3, 16)
    lease(queue, 0, room(12), 4), lease(queue, 1, room(2), 4), lease(queue, 2, room(6), 4)
    taken = []
    for _ in range(6):
        taken += lease(queue, 3, room(1), 4)
        assert lease(queue, 1, room(1), 4)[0][0] == 1
    assert {row for row, _ in taken} == {1}


def test_idle_room_goes_to_the_close_vote_and_a_settled_one_is_recalled():
    queue = queue_of(2, 64, "auto")
    lease(queue, 0, room(6))
    finish(queue, 0, [(0, 0), (1, 0), (1, 1)]), finish(queue, 0, [(0, 1)], "2")
    ahead = Counter(row for row, _ in lease(queue, 0, room(24)))
    assert ahead[0] > 2 * ahead[1] > 0
    finish(queue, 0, [(1, 2)])
    assert queue.take_recalls(0) == {(1, 3 + more): False for more in range(ahead[1])}


def test_drawing_ahead_shrinks_as_a_fuller_batch_costs_more():
    leased = [len(lease(queue_of(4, 64, "auto"), 0, room(256, c))) for c in (0, 16, 200, math.inf)]
    assert 12 == leased[0] <= leased[1] < leased[2] < leased[3] == 256


def test_a_refused_sample_fails_its_question_only_if_the_vote_needs_it():
    for answer, failed in (("1", {}), ("2", {0: Failure("refused", "NaN")})):
        queue = queue_of(1, 4, "auto")
        for _ in range(3):
            assert (0, 3) in lease(queue, 0, room(4))
            queue.release(0, {(0, 3): "NaN"})
        finish(queue, 0, [(0, 0), (0, 1)]), finish(queue, 0, [(0, 2)], answer)
        assert queue.done and queue.failed == failed


def test_a_worker_that_joins_late_is_handed_the_newest_samples():
    queue = queue_of(2, 8)
    task = lease(queue, 0, room(100))
    queue.share_with(1, workers=2)
    assert not queue.is_spare(1) and queue.take_recalls(0) == dict.fromkeys(task[8:], True)
    queue.release(0, dict.fromkeys(task[8:]))
    assert (lease(queue, 0, room(100), 2), lease(queue, 1, room(100), 2)) == ([], task[8:])


def test_only_a_much_slower_worker_leaves_the_end_of_the_run_to_the_others():
    assert left_to_faster({0: 0.01, 1: 0.015}, capacity=10) == {}
    assert left_to_faster({0: 0.25, 1: 0.25, 2: 1.0}, capacity=10) == {2: 120}
