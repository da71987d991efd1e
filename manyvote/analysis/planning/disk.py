"""How large a job's run folder will be, from what each part of the pilot's folder takes."""

from collections import Counter
from dataclasses import dataclass

import pyarrow.parquet as pq

from ...jobs.prompts.sizes import uncompressed_token_bytes
from ...jobs.spec import Job
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.schemas import TOKENS
from ...jobs.store.storage.parquet import read_parquet
from ...jobs.voting.support import capture_of

_FILES_READ = 32
_KINDS = ("top", "other logits", "rest")


@dataclass(frozen=True)
class DiskUse:
    """Bytes that a run takes."""

    per_token: dict[str, float]
    """In `samples/`: the `top` logits, the `other logits`, and the `rest`."""
    results_per_question: float
    inputs_per_question: float
    fixed: int
    """The tokenizer, the logs and the like. The report counts here, since its size is capped."""


def disk_use(run: RunFolder) -> DiskUse:
    folder, tokens = run.folder, max(run.summary["tokens"]["stored"], 1)
    sizes = {name: sum(size for _, size, _ in folder.versions(name)) for name in folder.names()}

    def growing(*names: str) -> int:
        """Move these folders' bytes out of `sizes`. One footer each stays, as a fixed cost."""
        total = 0
        for name in (name for name in names if name in sizes):
            first = folder.files(name, ".parquet")[:1]
            footer = sum(read_parquet(folder, file, _footer_bytes) for file in first)
            total, sizes[name] = total + sizes[name] - footer, footer
        return total

    files = folder.files("samples", ".parquet")
    kinds: Counter[str] = Counter()
    for name in files[:: len(files) // _FILES_READ + 1]:
        kinds.update(read_parquet(folder, name, _bytes_by_kind))
    in_samples = growing("samples", "scores", "judges") / tokens
    per_token = {kind: in_samples * kinds[kind] / kinds.total() for kind in _KINDS}
    results = growing("results") / run.manifest.questions
    inputs = growing("questions", "images") / run.manifest.questions
    return DiskUse(per_token, results, inputs, sum(sizes.values()))


def _footer_bytes(file: pq.ParquetFile) -> int:
    return int(file.metadata.serialized_size)


def _bytes_by_kind(file: pq.ParquetFile) -> Counter[str]:
    kinds: Counter[str] = Counter()
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        for column in map(group.column, range(group.num_columns)):
            name = column.path_in_schema.partition(".")[0]
            is_logit = name in TOKENS.names and name != "token_ids"
            kind = "top" if name.startswith("top_") else "other logits" if is_logit else "rest"
            kinds[kind] += column.total_compressed_size
    return kinds


def is_measured(job: Job, pilot: RunFolder) -> bool:
    """Whether the pilot stored every kind of column that the job will."""
    lacks_logits = _top_k(job, pilot) and not _top_k(pilot.job, pilot)
    return not lacks_logits and (job.is_recorded or not pilot.manifest.is_recorded)


def project_disk(job: Job, pilot: RunFolder, use: DiskUse, questions: int, tokens: float) -> int:
    """Return the bytes of the job's folder. What the pilot did not store counts as uncompressed."""
    top_k, sizes = _top_k(job, pilot), use.per_token
    if not is_measured(job, pilot):
        return round(tokens * uncompressed_token_bytes(top_k)) + use.fixed
    per_token = sizes["rest"]
    if top_k:
        per_token += sizes["other logits"] + sizes["top"] * top_k / _top_k(pilot.job, pilot)
    # The results hold each winning sample again, with its logits.
    growth = per_token / (sum(sizes.values()) or 1)
    per_question = use.results_per_question * growth + use.inputs_per_question
    return round(tokens * per_token + questions * per_question) + use.fixed


def _top_k(job: Job, pilot: RunFolder) -> int:
    """Return how many top logits a job stores. The pilot shows whether its engine gives any."""
    is_shown = pilot.job.logits.top_k and job.engine.name == pilot.job.engine.name
    capture = capture_of(job, pilot.manifest.engine if is_shown else None)
    return 0 if capture == "off" else job.logits.top_k
