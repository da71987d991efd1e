"""`run.json`: what a run folder holds and how it was made. Never a secret."""

import json
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from ..answer_format import AnswerFormat, Kind
from ..errors import InputError
from ..masking import without_secrets
from ..spec.changes import masked, settings
from ..spec.job import Job
from ..spec.keys.effects import Effect
from ..spec.labels import Labels
from . import upgrade
from .find import MANIFEST_FILE, refuse_many_runs
from .schemas import FORCED, SAMPLES, TEMPERED, TOKEN_BYTES, TOOLS
from .storage.folder import Folder

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"


class EngineFacts(BaseModel, frozen=True):
    """What an engine turned out to be, once loaded."""

    dtype: str | None = None
    capture: Literal["raw_logits", "logprobs", "synthetic", "off"] = "off"
    token_bytes: bool = False
    """The engine spells its tokens out, with no ids, so `samples/` has `TOKEN_BYTES` columns."""
    device: str | None = None
    vocab_size: int | None = None
    context: int | None = None
    short_of_memory: bool = False
    """The context is less than the model's, because no more of its device's memory was free."""
    drafts: bool = False
    """The engine has a drafter, so a step may give a sample several tokens."""
    versions: dict[str, str] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)

    @property
    def is_on_gpu(self) -> bool:
        return (self.device or "cpu").lower() != "cpu"


class GpuTime(BaseModel):
    """The time for which ready workers held GPUs for a run, and what they did in that time.

    A driver that is killed loses its part of all three figures, so their ratios stay right.
    """

    seconds: float = 0
    """Summed over the GPUs."""
    sample_seconds: float = 0
    """Summed over the samples in the workers' batches."""
    tokens: int = 0


class Member(BaseModel, frozen=True):
    """One of the runs whose ballots an ensemble holds."""

    run: str
    model: str | None
    method: str
    shuffled: bool
    """The member was shown some options in another order than the ensemble has."""
    stopped_early: bool = False
    """The member had a stopping rule, so some questions have fewer samples than its `n`."""


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    created: str
    job: Job
    """Resolved: its engine is never `auto`, and its revision is a commit or a content hash."""
    kind: Kind
    """The kind of answer decided for this data set; `auto` only where nothing could decide."""
    answers: AnswerFormat
    """`kind`, and all else that is decided about reading samples."""
    source: Literal["drawn", "recorded", "ensemble"] = "drawn"
    """Where the samples came from: a model, the data, or the runs in `members`."""
    labels: Labels | None = None
    """What tables call the run. Without them, its sweep's listing or its job names it."""
    prepared_from: str | None = None
    """A hash of `questions/` and its inputs. While it still matches, a resume reads no data."""
    warnings: list[str] = Field(default_factory=list)
    """The warnings about the questions."""
    questions: int
    """How many rows of `questions/` the job uses. A lowered `data.limit` leaves more stored."""
    most_recorded: int = 0
    """The most samples that the data holds for any question."""
    part_rows: int
    """Rows in each file of `questions/` and `results/`. Fixed when the run is created."""
    engine: EngineFacts | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, Any] = Field(default_factory=dict)
    sampling_seconds: float = 0
    """Wall time spent drawing, from the first ready worker on, over all attempts."""
    step_counts: tuple[int, int] = (0, 0)
    """The tokens that its workers have made, and the steps that their samples took for them."""
    gpu_time: GpuTime = Field(default_factory=GpuTime)
    continued_from: str | None = None
    """The run that this one continues, until this one has finished."""
    continued: bool = False
    """The run holds tokens that another run drew."""
    tempered: bool = False
    """Its samples have the column `tempered_logsumexp`."""
    has_images: bool = False
    """Its prompts show images, so its engine needs the model's vision part."""
    gold_column: str | None = None
    kept: list[str] = Field(default_factory=list)
    """The names of the `data.keep` columns in `questions/` and `results/`."""
    pins: dict[str, str] = Field(default_factory=dict)
    """The version of each function and model that scores the run."""
    members: list[Member] = Field(default_factory=list)
    inputs: list[str] = Field(default_factory=list)
    """The absolute paths and globs that the job read, so that an export can spare them."""

    @property
    def is_recorded(self) -> bool:
        """Whether the samples were drawn elsewhere, so that their prompts are unknown."""
        return self.source != "drawn"

    @property
    def stopped_early(self) -> bool:
        """Whether a stopping rule, its own or a member's, may have spared samples."""
        return self.job.stopping.rule != "none" or any(m.stopped_early for m in self.members)

    @property
    def samples_schema(self) -> pa.Schema:
        """The columns that every file of `samples/` has, whichever release wrote it."""
        fields = [field for field in SAMPLES if self.tempered or field.name != TEMPERED]
        if self.job.sampling.thinking_budget is not None:
            fields.append(FORCED)
        if self.job.sampling.tools:
            fields.extend(TOOLS)
        return pa.schema(
            [*fields, *(TOKEN_BYTES if self.engine and self.engine.token_bytes else ())]
        )

    @property
    def answer_format(self) -> AnswerFormat:
        return self.answers

    @property
    def parts(self) -> range:
        return range(-(-self.questions // self.part_rows))

    @property
    def rule(self) -> str:
        """The stopping rule, as `stops.json` names it."""
        return f"{self.job.sampling.n} {self.job.stopping.model_dump_json()}"

    @property
    def reading(self) -> str:
        """All else that decides where the rule fires, as `stops.json` names it."""
        function = self.pins.get(f"answers.function={self.job.answers.function}")
        return (
            f"{settings(self.job, Effect.READING)} {function} {self.answers} {self.job.vote.forced}"
        )

    @property
    def reads_both_ways(self) -> bool:
        """Whether the vote is known with `answers.strict` the other way round, too."""
        picks = self.job.vote.method in ("similarity", "judge")
        return not (self.job.grades_by_sample or picks or self.members)

    def rows(self, part: int) -> range:
        return range(part * self.part_rows, min((part + 1) * self.part_rows, self.questions))


def part_path(table: str, part: int) -> str:
    return f"{table}/part-{part:06d}.parquet"


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    plain = manifest.model_dump(mode="json")
    content = without_secrets(plain, by_name=False) | {"job": masked(plain["job"])}
    folder.write_json(MANIFEST_FILE, content)


def replace_manifest(folder: Folder, manifest: Manifest) -> None:
    """Write new settings, and delete the summary and the report of the old ones."""
    for name in (SUMMARY_FILE, REPORT_FILE):
        folder.delete(name)
    write_manifest(folder, manifest)


def read_manifest(folder: Folder) -> Manifest:
    try:
        content = folder.read_json(MANIFEST_FILE)
        version = int(content["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {version}, and this manyvote reads up to "
                f"{FORMAT_VERSION}. Upgrade manyvote to open it."
            )
        # The folder may be someone else's, and must not choose to run its code unconfined.
        content["job"]["answers"] = content["job"].get("answers", {}) | {"sandbox": True}
        if isinstance(content["job"]["answers"].get("schema"), str):  # nor to have a file read
            raise TypeError("answers.schema is not inline")
        return Manifest.model_validate(upgrade.manifest(content))
    except (FileNotFoundError, NotADirectoryError):
        refuse_many_runs(folder)
        raise InputError(
            f"{folder} is not a run folder: it has no {MANIFEST_FILE}. "
            "Give the folder that --out named."
        ) from None
    except (json.JSONDecodeError, ValidationError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{folder}/{MANIFEST_FILE} is damaged or is not manyvote's ({cause}). "
            "Restore it, or use another folder."
        ) from None
