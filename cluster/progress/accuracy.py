"""The vote accuracy so far: a plain majority over the finished questions, for display only.

Grading can take a second, so a thread does it, and skips questions if it falls far behind.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress

from ...jobs.answer_format import WHOLE
from ...jobs.errors import ManyvoteError
from ...jobs.sample import SampleKey
from ...jobs.scoring.grading import Grader
from ...jobs.store.contents.questions import GOLDS, row_reader
from ...jobs.store.contents.status import Status
from ...jobs.store.run_folder import RunFolder
from ...jobs.voting.ballots import Ballot, Ballots, spellings
from ...jobs.voting.methods import vote

_BACKLOG = 2000


class ProvisionalAccuracy:
    """Keeps the accuracy in `status` current, unless a later stage grades or pools the run."""

    def __init__(self, run: RunFolder, status: Status) -> None:
        job = run.job
        self._manifest, self._status = run.manifest, status
        self._read_row = row_reader(run, ["choices", *GOLDS], parts=4)
        self._is_known = not (
            run.manifest.kind in WHOLE or job.answers.grader or job.pools_by_output
        )
        self._answers: dict[int, dict[int, str | None]] = defaultdict(dict)
        self._finished: deque[tuple[int, list[str | None]]] = deque(maxlen=_BACKLOG)
        self._thread: threading.Thread | None = None
        self._right = 0

    def stored(self, answers: Mapping[SampleKey, str | None]) -> None:
        if self._is_known:
            for (row, index), answer in answers.items():
                self._answers[row][index] = answer

    def ended(self, row: int, samples_used: int) -> None:
        """Queue a question for grading, unless it failed or an earlier attempt drew part of it."""
        answers, used = self._answers.pop(row, {}), range(samples_used)
        if used and all(index in answers for index in used):
            self._finished.append((row, [answers[index] for index in used]))

    def catch_up(self) -> None:
        if self._finished and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._grade, daemon=True)
            self._thread.start()

    def _grade(self) -> None:
        manifest, status = self._manifest, self._status
        with suppress(ManyvoteError, OSError):
            while self._finished:
                row, answers = self._finished.popleft()
                choices, gold, others = self._read_row(row)
                grader = Grader([gold, *(others or ())], manifest.answer_format, choices)
                if grader.has_gold:
                    self._right += grader.is_right(self._majority(answers))
                    status.accuracy_so_far = self._right / (status.questions_graded + 1)
                    status.questions_graded += 1

    def _majority(self, answers: list[str | None]) -> str | None:
        ballots = Ballots(self._manifest.kind).add(map(Ballot, answers)).counted
        return vote(ballots).answer(ballots, spellings(ballots))
