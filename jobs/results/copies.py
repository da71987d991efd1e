"""Whether two runs hold the same samples, which an ensemble must not count twice.

The answer is for whole runs. Two models often write one short reply word for word, and dropping
just those samples would take votes from the answers that they agree on.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from ..store.run_folder import Run
from ..store.samples import read_samples

_LONG_TEXT = 200
"""In characters. Two samplers do not write texts this long alike, question after question."""
_VARIED_TEXTS = 20
"""So many changes of text within questions, all in step, are no coincidence."""

Text = tuple[int, int]
"""A sample's hash and length."""


class Draw:
    """The samples that a run's vote used."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def texts(self) -> list[list[Text]]:
        """By row and sample index."""
        folder, used = self.run.folder, self.run.results(["num_samples"])[0].to_pylist()
        found: dict[int, dict[int, Text]] = defaultdict(dict)
        files = folder.files("samples", ".parquet")
        for table in read_samples(folder, files, range(len(used)), ["text"]):
            for sample in table.to_pylist():
                if sample["sample_index"] < used[sample["row"]]:
                    text = sample["text"]
                    found[sample["row"]][sample["sample_index"]] = hash(text), len(text)
        return [[text for _, text in sorted(found[row].items())] for row in range(len(used))]


def are_copies(a: Draw, b: Draw, rows: Sequence[tuple[int, int]]) -> bool:
    """Whether, on each of these pairs of rows, one run has all the samples of the other."""
    if (same_origin := _same_origin(a.run, b.run)) is False:
        return False
    both = [(a.texts[x], b.texts[y]) for x, y in rows if a.texts[x] and b.texts[y]]
    pairs = [sorted(pair, key=len) for pair in both]
    if not pairs or not all(Counter(few) <= Counter(many) for few, many in pairs):
        return False
    if fmean(length for few, _ in pairs for _, length in few) >= _LONG_TEXT:
        return True
    if any(few != many[: len(few)] for few, many in pairs):
        return False
    varied = sum(len(set(few)) - 1 for few, _ in pairs)
    are_equal = all(few == many for few, many in pairs)
    return bool(same_origin) or varied >= (1 if are_equal else _VARIED_TEXTS)


def _same_origin(a: Run, b: Run) -> bool | None:
    """Whether the settings make these one draw. None where only the samples can tell."""
    x, y = a.job, b.job
    if x.model and y.model and (x.model, x.revision, x.lora) != (y.model, y.revision, y.lora):
        return False
    if a.manifest.members or b.manifest.members:
        return None
    if x.engine.traits.recorded or y.engine.traits.recorded:
        data = [job.data.model_dump(exclude={"limit"}) for job in (x, y)]
        return True if data[0] == data[1] else None
    sampling = [job.sampling.model_dump(exclude={"n", "max_tokens"}) for job in (x, y)]
    repeats = x.sampling.seed is not None or a.manifest.created == b.manifest.created
    return repeats and sampling[0] == sampling[1] and x.prompt == y.prompt
