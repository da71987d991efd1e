"""One job's projection from one pilot, as `check --pilot --json` gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...jobs.formatting import count, counted, listed, percent
from ...jobs.prompts.sizes import QuestionSize
from ...jobs.spec import Job
from ...jobs.store.verdicts import CHOICE, GRADER
from . import disk, tokens
from .matching import has_same_model, model_name, other_settings
from .pilot import Pilot
from .precision import Precision, project_precision
from .stopping import StoppingModel
from .tokens import Cost, Workload

_SCORE_NAMES = {"answers.judge": GRADER, "vote.judge": CHOICE}
_HOUR = 3600


@dataclass
class Projection:
    """A job's projected cost and rerun range. An unknown figure is None, and `unknown` says why."""

    pilot: str
    questions_in_pilot: int
    """How many of the job's questions the pilot has samples of."""
    samples: int
    generated_tokens: int
    generated_tokens_range: list[int] | None
    disk_bytes: int
    rerun_range: float | None
    n_for_one_point: int | None
    tokens_for_one_point: int | None
    tokens_without_stopping: int | None = None
    """Only where the job has a stopping rule."""
    tokens_if_truncated_run_on: int | None = None
    """Only where the job has more room than the pilot's truncated samples had."""
    judge_tokens: int | None = None
    judge_prompt_tokens: int | None = None
    gpu_hours: float | None = None
    hours: float | None = None
    """The time that the pilot's own workers would take."""
    shared_tokens: int = 0
    """The part of `generated_tokens` that another cell of the sweep draws."""
    unknown: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def project(
    job: Job, sizes: Sequence[QuestionSize], questions: int, graded: int, pilot: Pilot
) -> Projection:
    """Project a resolved job. `sizes` are those of the first of its `questions`."""
    work = tokens.workload(pilot.questions, sizes, questions)
    whole = tokens.every_sample(work)
    stopped = _until_stopped(job, work, pilot)
    cost, precision = stopped or whole, project_precision(job, work, graded)
    result = Projection(
        pilot=str(pilot),
        questions_in_pilot=len(work.seen),
        samples=round(cost.samples),
        generated_tokens=round(cost.tokens),
        generated_tokens_range=cost.token_range,
        disk_bytes=disk.project_disk(job, pilot.run, pilot.disk, questions, cost.tokens),
        rerun_range=precision.rerun_range,
        n_for_one_point=precision.n_for_one_point,
        tokens_for_one_point=_tokens_for_one_point(precision, work, whole),
        tokens_without_stopping=round(whole.tokens) if job.stopping.rule != "none" else None,
        unknown={"rerun_range": precision.why_unknown} if precision.why_unknown else {},
        notes=[*_notes_on_fit(job, work, pilot), *_notes_on_stopping(job, stopped)],
    )
    _add_truncation(result, job, work, whole)
    _add_judges(result, job, pilot, questions)
    _add_time(result, job, pilot)
    if not disk.is_measured(job, pilot.run):
        result.notes.append(
            "The pilot holds none of the logits or tokens that the job will store, so the size on "
            "disk is before compression."
        )
    return result


def _until_stopped(job: Job, work: Workload, pilot: Pilot) -> Cost | None:
    """Return the cost under the job's stopping rule.

    It is None if the job has no rule, or if the pilot cannot show how often samples agree.
    """
    has_answers = pilot.job.counts_votes and not pilot.job.pools_by_output
    has_several = any(len(question.ballots) > 1 for question in work.pilot)
    if job.stopping.rule == "none" or not (has_answers and has_several):
        return None
    seed = job.sampling.seed
    repeats_pilot = (
        job.is_recorded == pilot.job.is_recorded
        and (job.is_recorded or (seed is not None and seed == pilot.job.sampling.seed))
        and has_same_model(job, pilot.job)
        and not other_settings(job, pilot.job)
    )
    return tokens.until_stopped(work, StoppingModel(work.pilot, job.stopping, repeats_pilot))


def _tokens_for_one_point(precision: Precision, work: Workload, whole: Cost) -> int | None:
    if not (precision.n_for_one_point and whole.samples):
        return None
    samples = precision.n_for_one_point * (len(work.seen) + work.unseen)
    return round(samples * whole.tokens / whole.samples)


def _notes_on_fit(job: Job, work: Workload, pilot: Pilot) -> Iterator[str]:
    if not has_same_model(job, pilot.job):
        yield (
            f"Warning: the pilot's model, {model_name(pilot.job)}, "
            "stands in for another. Models can differ severalfold in length and speed."
        )
    if pilot.manifest.is_recorded and not job.is_recorded:
        yield "Warning: the pilot's samples were recorded elsewhere, perhaps with other settings."
    if keys := other_settings(job, pilot.job):
        yield f"Warning: the pilot differs in {listed(*keys)}, which may change the lengths."
    if work.unseen and not work.seen:
        yield (
            f"Warning: the pilot, on {pilot.labels.benchmark}, has none of the job's questions. "
            "The projection holds only if the two sets of questions are alike."
        )
    elif work.unseen:
        yield (
            f"The pilot has samples of {len(work.seen):,} of {len(work.seen) + work.unseen:,} "
            "questions. The others take its mean, which misleads if the data is sorted by "
            "difficulty or subject."
        )
    if failed := pilot.summary["failed"]:
        yield f"{counted(failed, 'question')} of the pilot failed, and its figures leave them out."
    if pilot.summary["tokens"].get("estimated"):
        yield "The pilot has no token counts, so its lengths are guessed from its texts."


def _notes_on_stopping(job: Job, stopped: Cost | None) -> Iterator[str]:
    rule = f"stopping.rule={job.stopping.rule}"
    if stopped:
        yield (
            f"Where {rule} will stop is estimated from the pilot's answers. Workers with idle room "
            "draw ahead, which spends more, up to the tokens without stopping."
        )
    elif job.stopping.rule != "none":
        yield (
            f"The pilot does not show how often answers agree, so the figures are those without "
            f"{rule}. Give the pilot sampling.n=4."
        )


def _add_truncation(result: Projection, job: Job, work: Workload, whole: Cost) -> None:
    if job.is_recorded:  # its samples cannot go on
        return
    more = tokens.running_on(work, ends_repetition=job.sampling.max_tokens is None)
    if more.tokens:
        growth = 1 + more.tokens / max(whole.tokens, 1)
        result.tokens_if_truncated_run_on = round(result.generated_tokens * growth)
        result.notes.append(
            f"Warning: {percent(more.samples / whole.samples)} of the pilot's samples were "
            "truncated where the job lets them go on, so every projected cost is too low. Give "
            "the pilot the job's sampling.max_tokens."
        )


def _add_judges(result: Projection, job: Job, pilot: Pilot, questions: int) -> None:
    per_sample = result.samples / pilot.summary["samples"]
    for key in job.judges:
        spent = pilot.summary.get("scores", {}).get(_SCORE_NAMES.get(key) or key.split(".")[1])
        if key not in pilot.job.judges or not spent:
            result.notes.append(f"Warning: the pilot has no {key}, so its tokens are not counted.")
            continue
        # The judge of a vote reads every sample, and replies once for each question.
        replies = questions / pilot.manifest.questions if key == "vote.judge" else per_sample
        written, read = spent["generated_tokens"] * replies, spent["prompt_tokens"] * per_sample
        result.judge_tokens = (result.judge_tokens or 0) + round(written)
        result.judge_prompt_tokens = (result.judge_prompt_tokens or 0) + round(read)


def _add_time(result: Projection, job: Job, pilot: Pilot) -> None:
    speed, used = pilot.summary["time"]["tokens_per_second"], pilot.manifest.gpu_time
    if speed and not job.is_recorded and job.engine.name == pilot.job.engine.name:
        result.hours = result.generated_tokens / speed / _HOUR
    if why := _why_no_gpu_hours(job, pilot):
        result.unknown["gpu_hours"] = why
        return
    assert pilot.manifest.engine
    result.gpu_hours = result.generated_tokens * used.seconds / used.tokens / _HOUR
    at_once = count(used.sample_seconds / used.seconds)
    result.notes.append(
        f"GPU-hours assume the pilot's speed: {count(used.tokens / used.seconds)} tokens a second "
        f"for each {pilot.manifest.engine.device}, with {at_once} samples at once. A job that "
        "fills its GPUs better needs fewer. Loading and scoring are not counted."
    )
    if job.workers.ranks != pilot.job.workers.ranks:
        result.notes.append(
            f"Warning: a worker of the job has {counted(job.workers.ranks, 'GPU')} and one of the "
            f"pilot had {pilot.job.workers.ranks}, which changes the speed of each GPU."
        )


def _why_no_gpu_hours(job: Job, pilot: Pilot) -> str | None:
    manifest = pilot.manifest
    for name, each in (("job", job), ("pilot", pilot.job)):
        if each.is_recorded:
            return f"the {name}'s samples are recorded"
        if not each.engine.traits.loads_weights:
            return f"a server draws the {name}'s samples"
    if not (manifest.engine and manifest.engine.is_on_gpu):
        return "the pilot did not run on a GPU"
    if manifest.gpu_time.seconds and manifest.gpu_time.tokens:
        return None
    if manifest.continued:
        return "the pilot took its samples from another run"
    return "the pilot did not record its GPUs' time. Run a new pilot"
