"""Whether two runs hold the same samples, which an ensemble must not count twice.

The answer is for whole runs. Two models often write one short reply word for word, and dropping
just those samples would take votes from the answers that they agree on.
"""

from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...store.contents.samples import read_samples
from ...store.run_folder import RunFolder

_LONG_TEXT = 200
"""In characters. Two samplers do not write texts this long alike, question after question."""
_VARIED_TEXTS = 20
"""So many changes of text within questions, all in step, are no coincidence."""

Text = tuple[int, int]
"""A sample's hash and length."""


class UsedSamples:
    """The samples that a run's vote used, as a hash and a length for each."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run

    def texts(self, row: int) -> list[Text]:
        starts, texts = self._table
        own = texts[starts[row] : starts[row + 1]].tolist()
        return [(digest, length) for digest, length in own if length >= 0]

    @cached_property
    def _table(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Where each row begins, and all samples in order. A lost sample has the length -1."""
        folder, used = self.run.folder, self.run.results(["num_samples"])[0].to_numpy()
        starts = np.append(0, used.cumsum())
        texts, files = np.full((starts[-1], 2), -1), folder.files("samples", ".parquet")
        for table in read_samples(folder, files, range(len(used)), ["text"]):
            for row, index, text in zip(*table.to_pydict().values(), strict=True):
                if index < used[row]:
                    texts[starts[row] + index] = hash(text), len(text)
        return starts, texts


def are_copies(a: UsedSamples, b: UsedSamples, rows: NDArray[np.int64]) -> bool:
    """Whether, on each of these pairs of rows, one run has all the samples of the other."""
    if (same_origin := _same_origin(a.run, b.run)) is False:
        return False
    samples = characters = varied = 0
    are_in_step = are_equal = True
    for x, y in rows:
        few, many = sorted((a.texts(x), b.texts(y)), key=len)
        if not Counter(few) <= Counter(many):
            return False
        if few:
            samples, characters = samples + len(few), characters + sum(size for _, size in few)
            varied += len(set(few)) - 1
            are_in_step &= few == many[: len(few)]
            are_equal &= few == many
    if not samples or characters >= _LONG_TEXT * samples:
        return bool(samples)
    return are_in_step and (bool(same_origin) or varied >= (1 if are_equal else _VARIED_TEXTS))


def _same_origin(a: RunFolder, b: RunFolder) -> bool | None:
    """Whether the settings show that both runs drew the same samples. None if they cannot tell."""
    x, y = a.job, b.job
    if x.model and y.model and (x.model, x.revision, x.lora) != (y.model, y.revision, y.lora):
        return False
    if "ensemble" in (a.manifest.source, b.manifest.source):
        return None
    if a.manifest.is_recorded or b.manifest.is_recorded:
        data = [job.data.model_dump(exclude={"limit"}) for job in (x, y)]
        return True if data[0] == data[1] else None
    sampling = [job.sampling.model_dump(exclude={"n", "max_tokens"}) for job in (x, y)]
    repeats = x.sampling.seed is not None or a.manifest.created == b.manifest.created
    return repeats and sampling[0] == sampling[1] and x.prompt == y.prompt
