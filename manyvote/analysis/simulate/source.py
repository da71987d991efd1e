"""What `simulate` replays: a finished run, or recorded samples imported as a temporary one."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import get_args

import numpy as np

from ...jobs.errors import InputError
from ...jobs.formatting import percent
from ...jobs.runs.ballots import Texts, read_ballots, rescore, with_job
from ...jobs.runs.preparing.prepare import prepare_run
from ...jobs.runs.preparing.recorded import (
    has_rewards,
    import_recorded,
    recorded_job,
    resolve_recorded,
)
from ...jobs.runs.scores import StoredScores
from ...jobs.runs.stored_job import load_stored_functions
from ...jobs.scoring.grading import Grader
from ...jobs.spec import Job
from ...jobs.spec.loading import apply_overrides
from ...jobs.spec.sections.vote import Signal
from ...jobs.store.contents.questions import CHARACTERS_A_TOKEN, GOLDS, golds_of, sample_caps
from ...jobs.store.errors import read_errors
from ...jobs.store.find import is_run
from ...jobs.store.index import read_index
from ...jobs.store.run_folder import RunFolder, read_part
from ...jobs.store.storage.folder import Folder
from ...jobs.store.verdicts import MOST_UNGRADED
from ...jobs.voting.ballots import Ballot, Ballots, in_order, spellings
from ...jobs.voting.simulation import Recording, Voting
from ...jobs.voting.support import check_evidence, check_vote, signal_of, why_unsupported

_KEYS_READ = ("stopping", "answers", "vote", "sampling.n", "sampling.seed", "data.limit")


@contextmanager
def open_source(location: str, overrides: Sequence[str] = ()) -> Iterator["Source"]:
    if is_run(location):
        run = RunFolder(Folder(location))
        _ = run.summary  # an unfinished run holds mostly its quickest questions
        job = apply_overrides(run.job, overrides)
        _refuse_scored(job, run.manifest.source == "ensemble")
        load_stored_functions(run.folder, job.model_copy(update={"scores": {}}), overrides)
        cap = job.sampling.n if job.sampling.n != run.job.sampling.n else None
        yield Source(run, job, cap, _notes_on_ignored_keys(overrides))
        return
    plain = recorded_job(location)
    job = apply_overrides(plain, [*overrides, f"engine.name={plain.engine.name}"])
    _refuse_scored(job, False)
    cap = job.sampling.n if "n" in job.sampling.model_fields_set else None
    # Orderings draw on every sample, whatever the cap.
    reading = {"model": job.model, "data": job.data, "answers": job.answers}
    resolved = resolve_recorded(plain.model_copy(update=reading))
    notes = [
        *resolved.questions.notes,
        *resolved.questions.warnings,
        *_notes_on_ignored_keys(overrides, "data", "model", "engine.name"),
    ]
    with tempfile.TemporaryDirectory(prefix="manyvote-recorded-") as scratch:
        run = RunFolder(Folder(scratch), prepare_run(Folder(scratch), resolved))
        import_recorded(run)
        yield Source(run, job, cap, notes)


def _refuse_scored(job: Job, is_ensemble: bool) -> None:
    if job.pools_by_output or not job.counts_votes or is_ensemble:
        raise InputError(
            "A stopping rule cannot be used on code, prose, vote.pool_by or a vote over several "
            "runs, so there is nothing to simulate. Give one run of short answers."
        )
    if job.answers.grader:
        raise InputError("simulate compares with the gold alone. Add answers.grader=null.")
    if job.vote.method in ("similarity", "judge"):
        raise InputError(
            f"vote.method={job.vote.method} chose among all the samples, and its choice among "
            "fewer is unknown. To simulate a plain vote, add vote.method=majority."
        )


def _notes_on_ignored_keys(overrides: Sequence[str], *also_read: str) -> list[str]:
    keys, read = (each.partition("=")[0].strip() for each in overrides), (*_KEYS_READ, *also_read)
    return [
        f"{key} has no effect on samples that are already drawn."
        for key in keys
        if not any(f"{key}.".startswith(f"{k}.") or k.startswith(f"{key}.") for k in read)
    ]


class Source:
    """A run's samples under another job. Questions are streamed."""

    def __init__(self, run: RunFolder, job: Job, cap: int | None, notes: list[str]) -> None:
        stored = run.manifest
        self.job, self._index = job, read_index(run.folder)
        self.questions = min(stored.questions, job.data.limit or stored.questions)
        self._reads_scores = job.vote.method == "score" or (
            job.vote.method == "best_of_n" and bool(job.best_score)
        )
        if self._reads_scores and job.scores != stored.job.scores:
            raise InputError(
                f"simulate works out no score, and vote.method={job.vote.method} needs one. Run "
                "`manyvote vote` with these settings first, and simulate the folder that it writes."
            )
        reread = stored.job.model_copy(update={"answers": job.answers, "vote": job.vote})
        self._run = with_job(run, reread)
        manifest = self._run.manifest
        manifest.questions = self.questions
        caps = [size for part in manifest.parts for size in sample_caps(self._run, part)]
        self._whole = (self._index.counts(np.array(caps, np.int32)) == caps) & (np.array(caps) > 0)
        self.most_samples = max(caps)
        self.cap = min(cap or self.most_samples, self.most_samples)
        self._notes, self._counts = notes, Counter[str]()
        if (cap or 0) > self.cap:
            notes.append(
                f"sampling.n is {cap}, but no question has more than {self.cap} samples, so that "
                "is the cap."
            )
        self._refuse_missing_samples()
        facts, rewards, evidence = stored.engine, has_rewards(run), job.stopping.evidence
        check_evidence(None if evidence == "length" else evidence, stored.job, facts, rewards)
        check_vote(manifest.job, facts, rewards)
        self._signals: list[Signal] = [
            name
            for name in get_args(Signal)
            if not why_unsupported(name, stored.job, facts, rewards)
        ]
        self.voting = Voting(job.vote, signal_of(job.vote.method, manifest.job, facts))

    def _refuse_missing_samples(self) -> None:
        """Refuse a run that lacks samples.

        Samples that made a rule stop agree more than others do, so replaying them would be biased.
        """
        folder, rule = self._run.folder, self._run.job.stopping.rule
        if not (lacking := len({*np.flatnonzero(~self._whole)} - {*read_errors(folder)})):
            return
        if rule == "none":
            raise InputError(
                f"{folder} has lost samples of {lacking:,} questions. "
                "Run its job again with the same --out to draw them."
            )
        raise InputError(
            f"{folder} was stopped early (stopping.rule={rule}), so replaying it would be biased. "
            "Run its job again with the same --out and stopping.rule=none, which draws only "
            "what is missing."
        )

    def recordings(self) -> Iterator[Recording]:
        run, manifest, kind = self._run, self._run.manifest, self._run.manifest.kind
        for part in manifest.parts:
            rows = manifest.rows(part)
            table = read_part(run, part, [*GOLDS, "choices", "recorded_tokens"])
            choices, lengths = table.select(["choices", "recorded_tokens"]).to_pydict().values()
            files = self._index.files_of(rows)
            texts = Texts() if self._reads_scores else None
            stored, _ = read_ballots(run, files, rows, choices, self._signals, texts)
            scores = None if texts is None else StoredScores(run, rows, texts)
            rescore(run.folder, rows, stored, self.voting.signal, self.voting.spec)
            for row, golds, options, known in zip(
                rows, golds_of(table), choices, lengths, strict=True
            ):
                if not self._whole[row]:
                    self._counts["left out"] += 1
                    continue
                ballots = Ballots(kind).add(in_order(stored.pop(row))).counted
                failed = scores.annotate(row, ballots).failed if scores else {}
                if self._is_unscored(ballots, failed):
                    self._leave_out_unscored()
                    continue
                self._counts.update(
                    samples=len(ballots),
                    unparsed=sum(ballot.answer is None for ballot in ballots),
                    short=len(ballots) < self.cap,
                    estimated=(known or [None] * len(ballots)).count(None),
                )
                grader, spelled = Grader(golds, manifest.answer_format, options), spellings(ballots)
                right = frozenset(
                    c for c in spelled if c is not None and grader.is_right(spelled[c])
                )
                yield Recording(ballots, right if grader.has_gold else None, grader.is_right)

    def _is_unscored(self, ballots: Sequence[Ballot], failed: Mapping[str, list[int]]) -> bool:
        """Whether the vote has answers to choose from, and lacks the scores to choose by."""
        voters, signal = [b for b in ballots if b.answer is not None], self.voting.signal
        if not signal or len({ballot.answer_class for ballot in voters}) < 2:
            return False
        return bool(failed.get(signal)) or all(b.scores[signal] is None for b in voters)

    def _leave_out_unscored(self) -> None:
        """Leave a question out, or refuse once there are many, since they are the harder ones."""
        self._counts["unscored"] += 1
        if self._counts["unscored"] > MOST_UNGRADED * self.questions:
            raise InputError(
                f"Some questions lack the scores that vote.method={self.job.vote.method} reads, so "
                "its figures would be wrong. Work them out with `manyvote vote`, or add "
                "vote.method=majority."
            )

    def notes(self) -> list[str]:
        """Return what bears on the figures. It is complete once the recordings have been read."""
        counts, notes = self._counts, list(self._notes)
        if counts["short"]:
            notes.append(f"Questions with fewer samples than the cap: {counts['short']:,}.")
        if counts["left out"]:
            notes.append(f"Failed or empty questions are left out: {counts['left out']:,}.")
        if counts["estimated"] and self.job.is_recorded:
            notes.append(
                f"{counts['estimated']:,} samples have no token count, so their text length "
                f"stands in, at {CHARACTERS_A_TOKEN} characters a token."
            )
        if counts["unparsed"] >= 0.1 * counts["samples"] > 0:
            notes.append(
                f"{percent(counts['unparsed'] / counts['samples'])} of samples have no answer "
                "that could be read, and do not vote. If that is unexpected, check answers.kind."
            )
        if counts["unscored"]:
            notes.append(
                f"Questions with no score to vote by are left out: {counts['unscored']:,}."
            )
        return notes
