"""For one run, a worker's update goes in and its next task comes out. It needs no Ray.

On the way the queue learns of ballots, receipts are published, and checkpoints are kept until
their samples are stored.
"""

import time
from collections import defaultdict
from collections.abc import Iterable

from ...jobs.results.diagnosis import Symptoms
from ...jobs.runs.plan import Plan
from ...jobs.sample import Prompt, SampleKey
from ...jobs.store.samples import published_path
from ...jobs.voting.running_vote import RunningVote
from ...jobs.voting.stopping import Stopper
from ...workers.messages import Assignment, Task, Update
from ..progress.accuracy import ProvisionalAccuracy
from .checkpoint_index import CheckpointIndex
from .publisher import Publisher
from .queue.leases import Queue
from .queue.question import Question

_STOPS_SECONDS = 10


class Scheduler:
    def __init__(self, plan: Plan, publisher: Publisher, accuracy: ProvisionalAccuracy) -> None:
        manifest, job = plan.manifest, plan.manifest.job
        kind, rule, n = manifest.kind, job.stopping, job.sampling.n
        questions = (
            Question(
                row, cap, missing, RunningVote(kind, rule, cap, ballots) if plan.has_rule else None
            )
            for row, cap, missing, ballots in plan.questions()
        )
        certain_share, beams = Stopper(rule, n).needed / n, job.sampling.use_beam_search
        self.queue = Queue(questions, plan.samples, plan.failed_before(), certain_share, beams)
        self.can_continue = self.takes_newcomers = plan.can_continue
        """Whether one more worker could take over running samples. Not once one was spare."""
        self.checkpoints = CheckpointIndex(plan)
        self._plan, self._publisher, self._accuracy = plan, publisher, accuracy
        self._prompts: dict[int, Prompt] = {}
        self._stops_saved, self._stops_changed = time.monotonic(), False

    def hear(self, worker: int, update: Update) -> Symptoms:
        """Returns what the samples that it has stored show."""
        queue, checkpoints, symptoms = self.queue, self.checkpoints, Symptoms()
        for key, segment in update.segments:
            checkpoints.note_file(segment.file)
            if queue.holds(worker, key):
                checkpoints.extend(key, segment)
        if not update.crash:  # what was saved from a crash may well lead to the next
            queue.progressed(worker, [k for k, _ in update.segments if queue.holds(worker, k)])
        queue.finished(worker, update.finished)
        for receipt in update.receipts:
            if queue.commit(worker, receipt.keys):
                self._publisher.publish(f"staging/{receipt.file}", published_path(receipt.file))
                symptoms += receipt.symptoms
                self._accuracy.stored(receipt.answers)
                for key in receipt.keys:
                    checkpoints.forget(key)
        if not update.crash:  # or they would escape the blame
            for key, tokens, refusal in update.released:
                if refusal:  # its checkpoint may be the cause
                    checkpoints.forget(key)
                self._count_aborted(tokens - checkpoints.tokens(key))
            queue.release(worker, {key: refusal for key, _, refusal in update.released})
        self._close_questions()
        return symptoms

    def lose(self, worker: int, crash: str | None) -> None:
        self.queue.lose(worker, crash)
        self._close_questions()

    def task(self, worker: int, keys: Iterable[SampleKey]) -> Task:
        """`keys` have just been leased to the worker."""
        by_row = defaultdict(list)
        for row, index in keys:
            by_row[row].append(index)
        assignments = [self._assignment(row, indices) for row, indices in by_row.items()]
        return Task(assignments, self.queue.take_recalls(worker))

    def tidy(self, now: bool = False) -> None:
        """Delete the checkpoints that are done with, and save the stops every few seconds."""
        if unused := self.checkpoints.take_unused():
            self._publisher.delete(unused)
        if self._stops_changed and (now or time.monotonic() - self._stops_saved > _STOPS_SECONDS):
            self._stops_saved, self._stops_changed = time.monotonic(), False
            self._publisher.after_all(self._plan.save_stops)

    def _assignment(self, row: int, indices: list[int]) -> Assignment:
        if row not in self._prompts:
            self._prompts[row] = self._plan.prompt(row)
        chains = {i: list(chain) for i in indices if (chain := self.checkpoints.chain((row, i)))}
        return Assignment(self._prompts[row], indices, chains, self._plan.inherited(row, indices))

    def _close_questions(self) -> None:
        for question in self.queue.take_ended():
            self._prompts.pop(question.row, None)
            self._accuracy.ended(question)
            if question.vote and not question.failed:
                self._plan.used[question.row], self._stops_changed = question.needed, True
                self._count_aborted(self.checkpoints.forget_question(question.row))

    def _count_aborted(self, tokens: int) -> None:
        if tokens > 0:
            self._plan.aborted_tokens += tokens
            self._stops_changed = True
