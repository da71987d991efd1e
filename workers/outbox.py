"""Finished samples on their way to `staging/`, in the order in which they finished.

A file is written when it is large enough, or when its oldest sample has waited a fifth of the
worker's life, between one second and one minute. So a short run shows results at once, a long
one leaves few files, and a crash loses at most a minute of finished work.
"""

import time
from collections import defaultdict, deque
from collections.abc import Sequence

import pyarrow as pa

from ..jobs.results.diagnosis import Symptoms
from ..jobs.scoring.confidence import confidences
from ..jobs.store.contents.samples import Record, stage_samples
from ..jobs.store.contents.tokenizer import read_tokenizer
from ..jobs.store.manifest import EngineFacts
from ..jobs.store.run_folder import RunFolder
from ..jobs.store.schemas import score_column
from ..jobs.voting.ballots import Ballot, BallotReader
from .draw import Draw
from .messages import Receipt

FILE_BYTES = 32 << 20
"""About a second's encoding."""
FULL_BYTES = 16 * FILE_BYTES
SHORTEST_WAIT, LONGEST_WAIT = 1.0, 60.0
EXAMINED_SAMPLES = 2000
_SAMPLE_OVERHEAD_BYTES = 400


class Outbox:
    def __init__(self, run: RunFolder, facts: EngineFacts) -> None:
        job = run.job
        self._folder, self._signal = run.folder, job.stopping.signal
        started = run.manifest.model_copy(update={"engine": run.manifest.engine or facts})
        self._schema = started.samples_schema
        # Answers serve the early warnings, the margin and the accuracy so far. Reading costs
        # nothing beside a model, but as much as all the rest beside a replay.
        self._reads_all = not job.is_recorded
        self._born = time.monotonic()
        self._waiting: deque[tuple[Draw, int, float]] = deque()
        self._bytes = self._examined = 0
        self._reader = BallotReader(job.answers, run.manifest.answer_format, job.vote)
        self._spelling, self._vocab_size = read_tokenizer(run.folder), facts.vocab_size
        pa.array([0])  # Arrow's first conversion imports pandas, which would stall a busy worker

    @property
    def full(self) -> bool:
        return self._bytes >= FULL_BYTES

    def add(self, draw: Draw) -> None:
        assert draw.sample
        size = _SAMPLE_OVERHEAD_BYTES + len(draw.sample.text)
        size += sum(array.nbytes for array in draw.sample.tokens.values())
        self._waiting.append((draw, size, time.monotonic()))
        self._bytes += size

    def is_due(self, now: bool) -> bool:
        if not self._waiting:
            return False
        clock = time.monotonic()
        wait = min(max((clock - self._born) / 5, SHORTEST_WAIT), LONGEST_WAIT)
        return now or self._bytes >= FILE_BYTES or clock - self._waiting[0][2] >= wait

    def take(self) -> list[Draw]:
        """Take as many samples as go into one file."""
        draws, left = [], self._bytes - FILE_BYTES
        while self._waiting and self._bytes > left:
            draw, size, _ = self._waiting.popleft()
            draws.append(draw)
            self._bytes -= size
        return draws

    def ballot(self, draw: Draw) -> Ballot:
        """Read a sample's ballot, with the stopping rule's score. Call it off the event loop."""
        assert draw.sample
        if not draw.ballot:
            sample, prompt = draw.sample, draw.request.prompt
            ballot = self._reader.read(sample, prompt.choices, question=prompt.question or "")
            draw.ballot = ballot
            draw.scores = confidences(sample, ballot.span, self._spelling, self._vocab_size)
            if signal := self._signal:
                ballot.scores[signal] = draw.scores.get(score_column(signal), sample.reward)
        return draw.ballot

    def write(self, draws: Sequence[Draw]) -> Receipt:
        """Stage one file of samples. It blocks on storage, so call it off the event loop."""
        records, examined = [], defaultdict[int, list[Ballot]](list)
        for draw in draws:
            assert draw.sample
            (row, index), request = draw.key, draw.request
            early = self._examined < EXAMINED_SAMPLES
            if early or draw.sample.tokens or self._reads_all:
                ballot = self.ballot(draw)
                if early:
                    examined[row].append(ballot)
            place = row, request.prompt.question_id, index, request.seed
            records.append(Record(*place, draw.sample, draw.scores or {}))
            self._examined += 1
        file = stage_samples(self._folder, records, self._schema)
        symptoms = sum(map(Symptoms.of, examined.values()), Symptoms())
        answers = {draw.key: draw.ballot.answer for draw in draws if draw.ballot}
        return Receipt(file, [draw.key for draw in draws], symptoms, answers)
