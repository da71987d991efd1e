"""The pure queue, driven by made-up workers that crash, vanish, wake up late and refuse."""

import random
from collections import Counter
from dataclasses import dataclass, field

from manyvote.cluster.sampling.queue.draw_ahead import lease_ahead
from manyvote.cluster.sampling.queue.leases import Queue, Room
from manyvote.cluster.sampling.queue.question import OpenQuestion
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.voting.ballots import Ballot
from manyvote.jobs.voting.running_vote import RunningVote
from manyvote.jobs.voting.stopping import Stopper


def queue_of(questions, n, rule="none", **options):
    spec = StoppingSpec(rule=rule)
    fresh = (
        OpenQuestion(
            row, n, list(range(n)), None if rule == "none" else RunningVote("number", spec, n, {})
        )
        for row in range(questions)
    )
    return Queue(fresh, questions * n, certain_share=Stopper(spec, n).needed / n, **options)


def lease(queue, worker, room, workers=1):
    """What a worker gets where it serves one run, and all its room is free."""
    task = queue.lease(worker, room, workers)
    free = room.demand - len(task)
    return task + lease_ahead([queue], worker, free, room.cheap_capacity, workers)[0]


@dataclass
class Outcome:
    stored: Counter = field(default_factory=Counter)
    answers: dict = field(default_factory=dict)
    """Of the stored samples. One that is drawn again may answer differently."""
    tasks: int = 0
    losses: int = 0
    late_commits: int = 0


def simulate(queue, workers, seed, fault_rate=0.01, poison=(), demand=24):
    rng, outcome = random.Random(seed), Outcome()
    held = {worker: {} for worker in range(workers)}
    alive, ghosts = list(held), []
    while not queue.done:
        slot = rng.randrange(workers)
        worker = alive[slot]
        samples = held[worker]
        poisoned = any(row in poison for row, _ in samples)
        if poisoned or rng.random() < fault_rate:
            queue.lose(worker, "crashed" if poisoned or rng.random() < 0.5 else None)
            ghosts.append((worker, held.pop(worker)))
            outcome.losses += 1
            alive[slot] = workers + outcome.losses
            held[alive[slot]] = {}
            continue
        if ghosts and rng.random() < fault_rate:
            ghost, stale = ghosts.pop(rng.randrange(len(ghosts)))
            outcome.late_commits += bool(stale)
            _work(queue, ghost, stale, rng, outcome, 0)
        _work(queue, worker, samples, rng, outcome, fault_rate / 4)
        room = demand - sum(answer is None for answer in samples.values())
        task = lease(queue, worker, Room(room), workers)
        assert len(task) == len(set(task)) and samples.keys().isdisjoint(task)
        samples.update(dict.fromkeys(task))
        outcome.tasks += bool(task)
        queue.take_ended()
    return outcome


def _work(queue, worker, samples, rng, outcome, refusal_rate):
    """`samples` maps each key to its answer, once it is finished."""
    stored = [key for key, answer in samples.items() if answer and rng.random() < 0.8]
    if stored and queue.commit(worker, stored):
        outcome.stored.update(stored)
        outcome.answers.update((key, samples.pop(key)) for key in stored)
    recalled, released, ballots = queue.take_recalls(worker), {}, {}
    for key in [key for key, answer in samples.items() if not answer]:
        if rng.random() < 0.7:
            samples[key] = rng.choice("1112")
            ballots[key] = Ballot(samples[key])
        elif key in recalled or rng.random() < refusal_rate:
            released[key] = None if key in recalled else "refused"
            del samples[key]
    queue.finished(worker, ballots)
    queue.release(worker, released)
