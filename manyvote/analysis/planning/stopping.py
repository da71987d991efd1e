"""Where a stopping rule will end each question, from a pilot with fewer samples than the cap.

Four samples that agree do not show that the next sixty will. So each question's samples go on as a
Chinese restaurant process: the next one repeats an earlier answer, or gives a new one with the
chance c / (c + samples so far). How c varies among questions is fitted to the numbers of different
answers in the whole pilot. The job's own `Stopper` then reads these made-up samples.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from ...jobs.spec.sections.stopping import StoppingSpec
from ...jobs.voting.ballots import Ballot
from ...jobs.voting.stopping import Stopper
from .pilot import PilotQuestion

_CONCENTRATIONS = np.geomspace(0.01, 2, 16)
"""The values of c. With larger ones, the projections of recorded reasoning traces ran high."""
_FITTING_ROUNDS = 50
_TRIALS, _MOST_TRIALS_EACH = 3_000, 100


class StoppingModel:
    def __init__(
        self, questions: Sequence[PilotQuestion], rule: StoppingSpec, repeats_pilot: bool
    ) -> None:
        """With `repeats_pilot`, the job's first samples are the pilot's own."""
        self._rule, self._repeats_pilot = rule, repeats_pilot
        self._chances = dict(zip(questions, _concentration_chances(questions), strict=True))
        self._trials = min(max(_TRIALS // len(questions), 2), _MOST_TRIALS_EACH)
        self._random = random.Random(0)

    def trials(self, question: PilotQuestion, cap: int, room: int) -> Iterator[list[int]]:
        """Yield, for each trial, the lengths of the samples that the rule takes."""
        seen = [
            ballot if ballot.tokens <= room else Ballot(None, tokens=room, scores=ballot.scores)
            for ballot in question.ballots
        ]
        weights = self._chances[question]
        for concentration in self._random.choices(_CONCENTRATIONS, weights, k=self._trials):
            stopper, lengths = Stopper(self._rule, cap), []
            ballots = self._ballots(seen, concentration)
            while not stopper.stop:
                ballot = next(ballots)
                ballot.count_in(stopper)
                lengths.append(ballot.tokens)
            yield lengths

    def _ballots(self, seen: list[Ballot], concentration: float) -> Iterator[Ballot]:
        if self._repeats_pilot:
            yield from seen
        urn = list(seen)
        for new_class in count(len(seen)):
            ballot = self._random.choice(urn)
            if self._random.random() < concentration / (concentration + len(urn)):
                ballot = self._with_new_answer(self._random.choice(seen), new_class)
            urn.append(ballot)
            yield ballot

    def _with_new_answer(self, ballot: Ballot, new_class: int) -> Ballot:
        fields = ballot.fields and {
            **ballot.fields,
            self._random.choice([*ballot.fields]): object(),
        }
        return replace(ballot, answer_class=new_class, fields=fields)


def _concentration_chances(questions: Sequence[PilotQuestion]) -> list[list[float]]:
    """Return each question's posterior over `_CONCENTRATIONS`, under a prior fitted by EM."""
    shapes = [(len({b.answer_class for b in q.ballots}), len(q.ballots)) for q in questions]
    distinct, places, counts = np.unique(shapes, axis=0, return_inverse=True, return_counts=True)
    logs = np.array(
        [
            [answers * math.log(c) + math.lgamma(c) - math.lgamma(c + n) for c in _CONCENTRATIONS]
            for answers, n in distinct
        ]
    )
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    prior = np.ones(len(_CONCENTRATIONS))
    for _ in range(_FITTING_ROUNDS):
        posterior = likelihood * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = counts @ posterior
    return list(posterior[places.ravel()].tolist())
