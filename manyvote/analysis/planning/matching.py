"""Which run of a pilot's folder stands for a job, and how the two differ."""

import logging
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from ...jobs.errors import InputError
from ...jobs.formatting import counted
from ...jobs.prompts.sizes import QuestionKey
from ...jobs.spec import Job
from ...jobs.spec.changes import changes, settings
from ...jobs.spec.keys.effects import Effect
from ...jobs.store.index import read_index
from ...jobs.store.run_folder import RunFolder
from ..sources import find_cells
from .pilot import Pilot

log = logging.getLogger(__name__)

_OF_THE_MODEL = ("model", "lora", "revision", "lora_revision")
_ALLOWED_FOR = ("sampling.seed", "sampling.max_tokens", "logits.top_k")
"""A projection takes account of a difference in these."""


def find_pilots(source: str) -> list[Pilot]:
    """Return the runs of `source` that can be pilots, and log why any other cannot."""
    if not source:
        raise InputError("--pilot is empty. Give a run, or a sweep's folder.")
    found = find_cells(source)
    pilots, problems = [], {}
    for cell in found.cells:
        if cell.state == "finished":
            pilot = Pilot(RunFolder(cell.folder), cell.labels)
            if not (problem := _problem_of(pilot)):
                pilots.append(pilot)
                continue
        elif cell.state == "unfinished":
            problem = (
                "is unfinished, so it holds mostly its shortest samples. Run its job again with "
                "the same --out to finish it."
            )
        elif cell.state == "failed":
            problem = f"failed. {cell.error}"
        else:
            problem = "is missing. Run it first."
        problems[cell.folder] = problem
    said = [f"The pilot {folder} {problem}" for folder, problem in problems.items()]
    if not pilots:
        others = f" Nor can its {counted(len(said) - 1, 'other cell')} serve." if said[1:] else ""
        raise InputError(said[0] + others)
    for note in (*found.notes, *(f"Left out: {note}" for note in said)):
        log.info(note)
    return pilots


def _problem_of(pilot: Pilot) -> str | None:
    if pilot.manifest.source == "ensemble":
        return "is a vote over several runs. Give the run of one member."
    if not pilot.summary["samples"]:
        return "has no samples, because every question failed. Mend its job and run it again."
    if not read_index(pilot.run.folder).files:
        return "has lost its samples. Run its job again with the same --out."
    return None


def best_pilot(
    pilots: Sequence[Pilot], job: Job, benchmark: str, keys: Collection[QuestionKey]
) -> Pilot | None:
    """Choose among the pilots that share the job's questions, or its benchmark's name.

    The job's own model comes first, then the fewest other settings, then the nearest model name.
    """

    def fit(pilot: Pilot) -> tuple[float, ...]:
        shared = sum(key in keys for key in pilot.keys)
        return (
            # Questions with no text are known by id and gold, so a few may agree by chance.
            2 * shared > min(len(keys), len(pilot.keys)),
            has_same_model(job, pilot.job),
            pilot.labels.benchmark == benchmark,
            -len(other_settings(job, pilot.job)),
            SequenceMatcher(None, model_name(job), model_name(pilot.job)).ratio(),
            shared,
            pilot.summary["samples"],
        )

    fits = {pilot: fit(pilot) for pilot in pilots}
    fitting = [p for p in pilots if fits[p][0] or p.labels.benchmark == benchmark]
    return max(fitting, key=fits.__getitem__, default=None)


def model_name(job: Job) -> str:
    """Return the name of a job's model. Recorded samples with no model go by their file's name."""
    values = settings(job)
    name = " + ".join(values[key] for key in ("model", "lora") if key in values)
    return name or f"that of {PurePosixPath(values['data.source']).name}"


def has_same_model(job: Job, pilot: Job) -> bool:
    """Compare names, or else revisions: a moved folder keeps its revision, a hash of its files."""
    revisions = (job.revision, job.lora_revision) == (pilot.revision, pilot.lora_revision)
    return model_name(job) == model_name(pilot) or bool(job.revision and revisions)


def other_settings(job: Job, pilot: Job) -> list[str]:
    """Return the keys in which the two differ, and which may change a sample's length."""
    if job.is_recorded or pilot.is_recorded:
        return []  # nothing says how recorded samples were drawn
    ignored = [*_ALLOWED_FOR, "model", "lora"]
    ignored += [] if has_same_model(job, pilot) else _OF_THE_MODEL
    return [
        change.key
        for change in changes(pilot, job, Effect.SAMPLES, Effect.QUESTIONS)
        if change.key not in ignored
        if not change.key.startswith("data.")
    ]
