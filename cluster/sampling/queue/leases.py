"""Who draws what. Pure policy: no Ray, no storage, no clock.

Every sample is always in exactly one place: waiting, leased to one worker, or stored. Only its
holder can commit it, so a worker that was given up on can store nothing.

The queue leases the samples that are certain to be used. `draw_ahead` chooses among the rest.
"""

import math
from bisect import insort
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from ....jobs.errors import Failure
from ....jobs.sample import SampleKey
from ....jobs.voting.ballots import Ballot
from .blame import Blame, groups_of
from .question import OpenQuestion

SLOW_WORKER = 2.5


class Room(NamedTuple):
    """What a worker could take."""

    demand: int
    """How many samples it asks for. A few may have to wait for a place in the batch."""
    cheap_capacity: float = math.inf
    """The batch at which a step takes twice as long as for one sample."""


class _Lease(IntEnum):
    RUNNING, RECALLED, FINISHED = range(1, 4)


def left_to_faster(paces: Mapping[int, float], capacity: int) -> dict[int, int]:
    """Return, for each slow worker, the number of waiting samples below which it gets none.

    The faster workers would finish so few samples sooner. `paces` are seconds per token. The whole
    run would wait for the last batch's longest sample, which is taken as twice the mean.
    """
    fastest = min(paces.values(), default=0)
    slow = {w: pace / fastest for w, pace in paces.items() if pace > SLOW_WORKER * fastest > 0}
    slots = capacity * (len(paces) - len(slow))
    return {worker: int(2 * (slowness - 1) * slots) for worker, slowness in slow.items()}


class Queue:
    def __init__(
        self,
        questions: Iterable[OpenQuestion],
        samples: int,
        failed_before: Mapping[int, Failure] | None = None,
        certain_share: float = 1,
        whole_questions: bool = False,
    ) -> None:
        """`questions` is read lazily. Together they lack `samples` samples.

        `certain_share` of a new question's samples is drawn whatever a stopping rule then says.
        """
        self.blame = Blame(failed_before or {})
        self.failed: dict[int, Failure] = {}
        self.questions_ended = self.retries = 0
        self._fresh: Iterator[OpenQuestion] = iter(questions)
        self._unopened, self._certain_share, self._whole = samples, certain_share, whole_questions
        self._open: dict[int, OpenQuestion] = {}
        self._ended: list[OpenQuestion] = []
        self._counted: dict[int, tuple[int, int, int | None]] = {}
        """By row, as last counted: its samples that wait, those that are due, and its home."""
        self._waiting = self._due = 0
        self._due_at: dict[int | None, dict[int, OpenQuestion]] = defaultdict(dict)
        """By home: the questions that have a sample due. A due sample waits, and is needed."""
        self._last_leased: dict[int, OpenQuestion] = {}
        self._leases: dict[int, dict[SampleKey, _Lease]] = {}
        self._states: Counter[_Lease] = Counter()
        self._running: Counter[int] = Counter()
        self._recalls: dict[int, dict[SampleKey, bool]] = defaultdict(dict)
        self._groups: deque[list[int]] = deque()
        self._crashed_before: list[int] = []
        self._on_trial: dict[int, set[SampleKey]] = defaultdict(set)

    @property
    def has_crashed_before(self) -> bool:
        """Whether some question stopped an engine in an earlier attempt."""
        return self.blame.any_crashed_before

    @property
    def waiting(self) -> int:
        """How many samples may be used, and are held by no worker."""
        return self._unopened + self._waiting

    @property
    def unfinished(self) -> int:
        return self.waiting + self._states[_Lease.RUNNING] + self._states[_Lease.RECALLED]

    @property
    def questions_begun(self) -> int:
        return self.questions_ended + len(self._open)

    @property
    def done(self) -> bool:
        return not self._unopened and not self._open

    @property
    def has_due(self) -> bool:
        """Whether a sample waits that is certain to be used."""
        return bool(self._unopened or any(self._due_at.values()))

    @property
    def certain_waiting(self) -> float:
        return self._unopened * self._certain_share + self._due

    @property
    def leased(self) -> int:
        return self._states.total()

    def running(self, worker: int) -> int:
        return self._running[worker]

    def holds_any(self, worker: int) -> bool:
        return bool(self._leases.get(worker))

    def is_on_trial(self, worker: int) -> bool:
        """Whether the worker holds samples that may crash it. It then gets no others."""
        return bool(self._on_trial[worker])

    def is_spare(self, worker: int) -> bool:
        """Whether the worker holds nothing, and no sample waits or is on its way back."""
        return not (self.holds_any(worker) or self.waiting or self._states[_Lease.RECALLED])

    def holds(self, worker: int, key: SampleKey) -> bool:
        return key in self._leases.get(worker, ())

    def lease(self, worker: int, room: Room, workers: int = 1) -> list[SampleKey]:
        """Lease samples that fit `room`, within the worker's fair share of what is left."""
        task = [] if self.holds_any(worker) else self._lease_suspects(worker, room.demand)
        if self.is_on_trial(worker):
            return task
        most = self.unfinished / workers
        certain = self.certain_waiting + self._states[_Lease.RUNNING]
        # Where a fuller batch is slower, the samples that all wait for are spread evenly.
        share = max(certain / workers, min(room.cheap_capacity, most))
        while (count := min(room.demand - len(task), math.ceil(share) - self._running[worker])) > 0:
            if not (question := self._next_due(worker)):
                break
            due = question.waiting_below(question.needed)
            task += self._lease_to(
                worker, question, question.waiting[: due if self._whole else min(due, count)]
            )
        return task

    def unsettled(self) -> Iterable[OpenQuestion]:
        """Return the questions that have begun, if any of their samples wait."""
        return self._open.values() if self._waiting else ()

    def lease_next(self, worker: int, question: OpenQuestion) -> list[SampleKey]:
        return self._lease_to(worker, question, question.waiting[:1])

    def share_with(self, newcomer: int, workers: int) -> None:
        """If a new worker found little to take, recall the others' newest samples for it."""
        share = math.ceil(self._states[_Lease.RUNNING] / workers)
        if self._unopened or self._due or 2 * self._running[newcomer] >= share:
            return
        for worker, leases in self._leases.items():
            running = [key for key, state in leases.items() if state is _Lease.RUNNING]
            for key in running[share:]:
                self._recall(worker, key, keep=True)

    def take_recalls(self, worker: int) -> dict[SampleKey, bool]:
        """Return the samples that the worker must give up, and whether each is to be continued."""
        return self._recalls.pop(worker, {})

    def take_ended(self) -> list[OpenQuestion]:
        ended, self._ended = self._ended, []
        return ended

    def finished(self, worker: int, ballots: Mapping[SampleKey, Ballot | None]) -> None:
        """Count the ballots of finished samples, which stay leased until they are stored."""
        held = [key for key in ballots if self.holds(worker, key)]
        for key in held:
            self._set_lease(worker, key, _Lease.FINISHED)
            if (vote := self._open[key[0]].vote) and (ballot := ballots[key]):
                vote.add(key[1], ballot)
        self._recount_all(held)

    def progressed(self, worker: int, keys: Collection[SampleKey]) -> None:
        """Clear samples of the blame for earlier crashes, since more of them is now saved."""
        for key in keys:
            self.blame.progressed(key)
            self._open[key[0]].suspect.discard(key[1])
        self._on_trial[worker].difference_update(keys)
        self._recount_all(keys)

    def commit(self, worker: int, keys: Collection[SampleKey]) -> bool:
        """Mark samples as stored. Return False if a lease is not current: then drop their file."""
        if not all(self.holds(worker, key) for key in keys):
            return False
        for key in keys:
            self._set_lease(worker, key, None)
        self.progressed(worker, keys)
        return True

    def release(self, worker: int, refusals: Mapping[SampleKey, str | None]) -> None:
        """Take back samples that the worker gave up, as recalled or as refused by its engine."""
        held = [key for key in refusals if self.holds(worker, key)]
        for row, index in held:
            question, cause = self._open[row], refusals[row, index]
            self._set_lease(worker, (row, index), None)
            question.suspect.discard(index)
            if cause and self.blame.refused((row, index), cause):
                question.refused[index] = cause
            else:
                insort(question.waiting, index)
                self.retries += bool(cause)
                question.home = None
        self._on_trial[worker].difference_update(held)
        self._recount_all(held)

    def lose(self, worker: int, crash: str | None = None) -> None:
        """Take back a worker's leases. `crash` is the cause, unless no question can be to blame."""
        keys, lost = list(self._leases.get(worker, ())), defaultdict(list)
        for row, index in keys:
            self._set_lease(worker, (row, index), None)
            lost[row].append(index)
        for table in (self._leases, self._running, self._recalls, self._on_trial):
            table.pop(worker, None)
        self._last_leased.pop(worker, None)
        self.retries += len(keys)
        self.failed |= self.blame.crashed(keys, crash) if crash and keys else {}
        for row, indices in lost.items():
            question = self._open[row]
            question.waiting = sorted([*question.waiting, *indices])
            question.suspect.update(i for i in indices if self.blame.is_suspect((row, i)))
            question.failed, question.home = row in self.failed, None
            if question.vote:
                question.vote.forget(indices)
        self._groups += groups_of([row for row in lost if self._open[row].suspect])
        self._recount_all(keys)

    def _next_due(self, worker: int) -> OpenQuestion | None:
        """Prefer a question that came back, then the worker's own, a new one, and another's."""
        while not (due := self._due_at[None] or self._due_at[worker]):
            if not self._open_next(worker):
                return self._due_elsewhere(worker)
        return next(iter(due.values()))

    def _due_elsewhere(self, worker: int) -> OpenQuestion | None:
        """Choose another worker's question, so that as few siblings as possible are separated.

        Siblings on one worker share their prompt, and are each other's drafts. So a worker keeps to
        its last question, and otherwise takes the question that has the most samples due.
        """
        last = self._last_leased.get(worker)
        if last and last.row in self._due_at[last.home]:
            return last
        firsts = (next(iter(due.values())) for due in self._due_at.values() if due)
        return max(firsts, key=lambda question: self._counted[question.row][1], default=None)

    def _open_next(self, worker: int) -> bool:
        if (question := next(self._fresh, None)) is None:
            return False
        row, question.home = question.row, worker
        self._open[row] = question
        self._unopened -= len(question.waiting)
        if self.blame.crashed_before(row):
            question.suspect = set(question.waiting[: question.waiting_below(question.needed)])
            self.blame.suspect([(row, index) for index in question.suspect])
            self._crashed_before.append(row)
        if not self._unopened:
            self._groups += groups_of(self._crashed_before)
        self._recount(question)
        return True

    def _lease_suspects(self, worker: int, demand: int) -> list[SampleKey]:
        task: list[SampleKey] = []
        while self._groups and not task and demand > 0:
            rows = self._groups.popleft()
            while rows and len(task) < demand:
                if question := self._open.get(rows.pop()):
                    usable = question.waiting[: question.waiting_below(question.limit)]
                    task += self._lease_to(worker, question, sorted(question.suspect & {*usable}))
            self._groups.extendleft([rows] if rows else [])
        self._on_trial[worker].update(task)
        return task

    def _lease_to(self, worker: int, question: OpenQuestion, indices: list[int]) -> list[SampleKey]:
        taken, keys = set(indices), [(question.row, index) for index in indices]
        question.waiting = [index for index in question.waiting if index not in taken]
        question.home, self._last_leased[worker] = worker, question
        for key in keys:
            self._set_lease(worker, key, _Lease.RUNNING)
        self._recount(question)
        return keys

    def _recall(self, worker: int, key: SampleKey, keep: bool) -> None:
        if self._leases[worker][key] is _Lease.RUNNING:
            self._set_lease(worker, key, _Lease.RECALLED)
            self._recalls[worker][key] = keep

    def _set_lease(self, worker: int, key: SampleKey, state: _Lease | None) -> None:
        leases, holders = self._leases.setdefault(worker, {}), self._open[key[0]].holders
        if before := leases.get(key):
            self._states[before] -= 1
        self._running[worker] += (state is _Lease.RUNNING) - (before is _Lease.RUNNING)
        if state:
            leases[key], holders[key[1]] = state, worker
            self._states[state] += 1
        else:
            del leases[key], holders[key[1]]

    def _recount_all(self, keys: Iterable[SampleKey]) -> None:
        for row in dict.fromkeys(row for row, _ in keys):
            self._recount(self._open[row])

    def _recount(self, question: OpenQuestion) -> None:
        """Bring the counts, the lists of what is due and the recalls up to date with a question."""
        row = question.row
        if question.refused and (first := min(question.refused)) < question.needed:
            self.failed[row], question.failed = Failure("refused", question.refused[first]), True
        if (limit := question.limit) < question.cap:
            for index, worker in list(question.holders.items()):
                if index >= limit:
                    self._recall(worker, (row, index), keep=question.failed)
        waiting = question.waiting_below(limit)
        due = 0 if question.suspect else question.waiting_below(question.needed)
        was_waiting, was_due, was_at = self._counted.get(row, (0, 0, None))
        self._counted[row] = waiting, due, question.home
        self._waiting += waiting - was_waiting
        self._due += due - was_due
        if not due or was_at != question.home:
            self._due_at[was_at].pop(row, None)
        if due:
            self._due_at[question.home][row] = question
        if not waiting and not question.holders:
            del self._open[row], self._counted[row]
            self._ended.append(question)
            self.questions_ended += 1
