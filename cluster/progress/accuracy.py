"""The accuracy so far: a plain majority over the questions that are finished. Only for looking.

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
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import Manifest
from ...jobs.store.questions import GOLDS, row_reader
from ...jobs.store.status import Status
from ...jobs.voting.ballots import Ballot, Ballots, spellings
from ...jobs.voting.methods import vote
from ..sampling.queue.question import Question

_BACKLOG = 2000


class ProvisionalAccuracy:
    """Keeps two fields of `status`. A run that is graded or pooled by a later stage has neither."""

    def __init__(self, folder: Folder, manifest: Manifest, status: Status) -> None:
        job = manifest.job
        self._manifest, self._status = manifest, status
        self._read_row = row_reader(folder, manifest, ["choices", *GOLDS], parts=4)
        self._is_known = not (manifest.kind in WHOLE or job.answers.grader or job.pools_by_output)
        self._answers: dict[int, dict[int, str | None]] = defaultdict(dict)
        self._finished: deque[tuple[int, list[str | None]]] = deque(maxlen=_BACKLOG)
        self._thread: threading.Thread | None = None
        self._right = 0

    def stored(self, answers: Mapping[SampleKey, str | None]) -> None:
        for (row, index), answer in answers.items() if self._is_known else ():
            self._answers[row][index] = answer

    def ended(self, question: Question) -> None:
        """One that failed, or whose samples were partly drawn before, is left out."""
        answers, used = self._answers.pop(question.row, {}), range(question.needed)
        if used and all(index in answers for index in used):
            self._finished.append((question.row, [answers[index] for index in used]))

    def catch_up(self) -> None:
        if self._finished and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._grade, daemon=True)
            self._thread.start()

    def _grade(self) -> None:
        manifest, status = self._manifest, self._status
        with suppress(ManyvoteError, OSError):
            while self._finished:
                row, answers = self._finished.popleft()
                choices, gold, *newer = self._read_row(row)  # an older run has no other golds
                others = next(filter(None, newer), ())
                grader = Grader([gold, *others], manifest.answer_format, choices)
                if grader.has_gold:
                    self._right += grader.is_right(self._majority(answers))
                    status.accuracy_so_far = self._right / (status.questions_graded + 1)
                    status.questions_graded += 1

    def _majority(self, answers: list[str | None]) -> str | None:
        ballots = Ballots(self._manifest.kind).add(map(Ballot, answers)).counted
        first = vote(ballots).first
        return None if first is None else spellings(ballots)[ballots[first].answer_class]
