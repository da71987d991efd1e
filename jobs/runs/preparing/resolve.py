"""A job checked against its data, its model and its scorers, with no Ray and no weights."""

import logging
import os
from dataclasses import dataclass
from typing import Any

from ...answer_format import WHOLE, AnswerFormat
from ...answers import Extractor, decide_format
from ...data.code.problem import code_columns
from ...data.dataset import Dataset
from ...errors import InputError
from ...formatting import listed
from ...model.files import is_folder, is_hash
from ...model.finding import Model, resolve_model, with_long_context, with_model_defaults
from ...prompts.chat_checks import format_warnings, unused_arguments
from ...prompts.images import with_processor
from ...prompts.questions import read_questions
from ...prompts.tools import offer_of
from ...scoring.judges.jobs import with_judge_defaults
from ...scoring.pins import resolve_scorers
from ...scoring.scorer import Scorer
from ...scoring.scorers import job_scorers
from ...spec import Job
from ...spec.loading import apply_overrides
from ...spec.sections.trackers import require_trackers
from ...store.contents.checkpoints import FOLDER as CHECKPOINTS
from ...store.find import holds_run
from ...store.manifest import Manifest, read_manifest
from ...store.storage.folder import Folder
from ...store.verdicts import GRADER, TESTS
from ...voting.support import check_vote
from ..scoring_questions import scoring_questions_of
from .gold_checks import fields_outside_schema, lopsided_options, unreachable_golds

log = logging.getLogger(__name__)

_UNLIMITED_TOKENS = 2**30
_TOOL_SECONDS = 10


@dataclass(frozen=True)
class ResolvedJob:
    job: Job
    """Resolved: a named engine, pinned revisions, absolute paths."""
    model: Model
    questions: Dataset
    answer_format: AnswerFormat
    notes: list[str]
    """What was guessed or chosen, for the user to see. They end with the warnings."""
    warnings: list[str]
    """What may make the score wrong."""
    unused_arguments: list[str]
    """The warnings about `prompt.chat_template_kwargs`."""
    pins: dict[str, str]
    scorers: list[Scorer]
    graded: int
    """How many questions have a gold, or tests."""

    def log_notes(self) -> None:
        first_warning = len(self.notes) - len(self.warnings)
        for place, note in enumerate(self.notes):
            log.log(logging.INFO if place < first_warning else logging.WARNING, "%s", note)

    def refuse_unused_arguments(self) -> None:
        """Refuse unused template arguments, as `check` does.

        A run only warns about them, since one job may serve several chat templates.
        """
        if self.unused_arguments:
            raise InputError(" ".join(self.unused_arguments))


def resolve_job(
    job: Job, why_engine: str | None = None, earlier: Manifest | None = None
) -> ResolvedJob:
    """Validate a job whose engine is selected. `earlier` is the run that it resumes."""
    stored = earlier.job if earlier else None
    job = _with_defaults(job, stored)
    questions = read_questions(job)
    check_vote(job, has_rewards=questions.has_rewards)
    golds = ((q.gold, q.choices) for _, _, q in questions)
    others = (q.other_golds for _, _, q in questions) if questions.has_other_golds else ()
    decided = decide_format(job.answers, golds, others)
    Extractor(job.answers, decided)
    questions.warnings += lopsided_options(questions)
    job, model, about_model = _with_model(job, earlier)
    if questions.images and not job.is_recorded:
        model = with_processor(job, model)
    if questions.images and job.judges:
        questions.notes.append("A judge reads a question's text, and is not shown its images.")
    questions.warnings += format_warnings(job, model)
    unused = list(unused_arguments(job, model.tokenizer, stored))
    questions.warnings += unused
    notes = [*questions.notes, *about_model]
    if job.sampling.tools and not job.is_recorded:
        notes.append(offer_of(job, model.tokenizer).note)
    if why_engine:
        notes.append(f"Engine: {job.engine.name} ({why_engine}).")
    if job.answers.kind == "auto":
        unsettled = "each is read as a number or as words, as no gold settles it"
        decision = unsettled if decided.kind == "auto" else decided.kind
        if questions.has_choices and decided.kind != "choice":
            decision = f"choice where there are options, else {decision}"
        notes.append(f"Answers: {decision}. Set answers.kind to change that.")
    pins = resolve_scorers(job, earlier.pins if earlier else {}, questions.gold_column)
    scorers = list(job_scorers(job, pins, questions.gold_column))
    graded = _check_scored(questions, job, decided, scorers, notes)
    is_compared = decided.kind not in WHOLE and not job.answers.grader
    warnings = [
        *questions.warnings,
        *(unreachable_golds(questions, job.answers, decided) if is_compared else ()),
        *(fields_outside_schema(questions, job.answers) if is_compared else ()),
    ]
    notes += (f"Warning: {warning}" for warning in warnings)
    return ResolvedJob(
        job, model, questions, decided, notes, warnings, unused, pins, scorers, graded
    )


def resolve_settings(job: Job, earlier: Manifest) -> tuple[Job, Model, dict[str, str]]:
    """Return the job, the model and the pins that `resolve_job` would, without reading any data."""
    job, model, _ = _with_model(_with_defaults(job, earlier.job), earlier)
    return job, model, resolve_scorers(job, earlier.pins, earlier.gold_column)


def _with_defaults(job: Job, stored: Job | None) -> Job:
    """Spell out the defaults that depend on other keys."""
    require_trackers(job.log_to)
    if job.answers.kind == "free" and "method" not in job.vote.model_fields_set:
        job = with_prose_vote(job)
    is_held = job.answers.has_form and not (job.is_recorded or job.sampling.tools)
    if is_held and "style" not in job.prompt.model_fields_set:
        job = apply_overrides(job, ["prompt.style=direct"])
    if job.is_recorded and job.sampling.max_tokens is None:
        job = apply_overrides(job, [f"sampling.max_tokens={_UNLIMITED_TOKENS}"])
    return with_judge_defaults(_with_tool_defaults(job) if job.sampling.tools else job, stored)


def _with_tool_defaults(job: Job) -> Job:
    if not job.answers.execute:
        raise InputError(
            "sampling.tools runs the model's code, in a sandbox. To allow that, add "
            "answers.execute=true."
        )
    if job.answers.kind == "code" or "time_limit" in job.answers.model_fields_set:
        return job
    return apply_overrides(job, [f"answers.time_limit={_TOOL_SECONDS}"])


def _with_model(job: Job, earlier: Manifest | None) -> tuple[Job, Model, list[str]]:
    """Find the model, and pin the job to it. The notes say what the job took from the model."""
    stored = earlier.job if earlier else None
    job = job.model_copy(update=stored_revisions(job, stored))
    model = resolve_model(job)
    began = stored if earlier and earlier.engine else None
    job, from_model = with_model_defaults(job, model, began)
    job, model, on_context = with_long_context(job, model, began)
    pinned: dict[str, Any] = {"revision": model.revision, "lora_revision": model.lora_revision}
    for key in ("model", "lora"):
        if job.engine.traits.loads_weights and (path := getattr(job, key)) and is_folder(path):
            pinned[key] = os.path.abspath(os.path.expanduser(path))
    return job.model_copy(update=pinned), model, [*from_model, *on_context]


def with_stored_limit(job: Job, folder: Folder) -> Job:
    """Give a job that names no `max_tokens` the limit that its run began with."""
    if job.sampling.max_tokens or not holds_run(folder):
        return job
    limit = read_manifest(folder).job.sampling.max_tokens
    if not limit or not (folder.files("samples") or folder.files(CHECKPOINTS)):
        return job
    if limit != _UNLIMITED_TOKENS:
        log.info("%s keeps sampling.max_tokens=%d, which it began with.", folder, limit)
    return apply_overrides(job, [f"sampling.max_tokens={limit}"])


def with_prose_vote(job: Job) -> Job:
    """Choose `similarity` for prose, since a majority would count only identical replies."""
    return job if job.counts_votes else apply_overrides(job, ["vote.method=similarity"])


def _check_scored(
    questions: Dataset, job: Job, decided: AnswerFormat, scorers: list[Scorer], notes: list[str]
) -> int:
    """Refuse questions that a scorer cannot score, and count those that can be graded."""
    if not scorers:
        return questions.graded
    grader, graded = next((s for s in scorers if s.name in (GRADER, TESTS)), None), 0
    for number, question in enumerate(scoring_questions_of(questions, job, decided)):
        for scorer in scorers:
            scorer.check(question)
        graded += bool(grader and grader.grades(question))
        if not number and decided.kind == "code":
            columns = code_columns(question.row, job.data).items()
            guessed = [
                f"data.{key}={found[0] if len(found) == 1 else f'[{listed(*found)}]'}"
                for key, found in columns
                if found and not getattr(job.data, key)
            ]
            if guessed:
                notes.append(f"Guessed {' '.join(guessed)}")
    if grader and grader.name == TESTS and graded < questions.count:
        notes.append(
            f"{questions.count - graded:,} of {questions.count:,} questions have no tests "
            "(data.tests), and are not graded."
        )
    return graded if grader else questions.graded


def stored_revisions(job: Job, stored: Job | None, of_folders_only: bool = False) -> dict[str, str]:
    """Return the revisions that the job takes over from the run that it goes on with.

    A hub model keeps its commit, though the branch has moved. A folder keeps its stored hash, which
    is then checked against its files.
    """
    kept = {}
    for key, revision_key in (("model", "revision"), ("lora", "lora_revision")):
        name, revision = getattr(job, key), getattr(stored, revision_key, None)
        if not name or not revision or getattr(job, revision_key):
            continue
        if is_folder(name):
            is_kept = is_hash(revision)
        else:
            is_kept = name == getattr(stored, key) and not of_folders_only
        if is_kept:
            kept[revision_key] = revision
    return kept
