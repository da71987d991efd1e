"""What a run has still to draw. A first run, a resume and a larger `n` are planned the same way."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ..errors import Failure, ManyvoteError
from ..sample import Prompt, SampleKey
from ..store.contents.checkpoints import Segment, read_chains
from ..store.contents.questions import row_reader, sample_caps
from ..store.errors import NOT_RECORDED, read_errors
from ..store.index import SampleIndex, read_index
from ..store.run_folder import RunFolder, read_part
from ..store.stops import Stops, read_stops, write_stops
from ..store.storage.folder import Folder
from ..store.storage.parquet import DamagedFileError
from ..voting.ballots import Ballot
from .ballots import StoredBallots, part_ballots, samples_used
from .parts import MapParts, bare_part

log = logging.getLogger(__name__)

_PROMPT_COLUMNS = ["question_id", "prompt_token_ids", "prompt", "messages", "choices", "question"]
_PROMPT_COLUMNS += ["prompt_images"]


class PendingQuestion(NamedTuple):
    """A question that is not finished."""

    row: int
    cap: int
    """`sampling.n`, or all that were recorded."""
    missing: list[int]
    ballots: Mapping[int, Ballot]
    """Under a stopping rule, the ballots of the question's stored samples, by index."""


class Inherited(NamedTuple):
    """What the run that this one continues holds of a question."""

    folder: Folder
    files: Sequence[str]
    checkpoints: Mapping[int, Sequence[Segment]]


def set_aside(folder: Folder, name: str, why: str) -> None:
    """Take a file out of `samples/`, so that its samples count as missing."""
    target = f"damaged/{name.rpartition('/')[2]}.bad"
    folder.move(name, target)
    log.warning(
        "%s/%s %s. It is now %s, and what it held is drawn again.", folder, name, why, target
    )


def sound_index(folder: Folder) -> SampleIndex:
    """Return the index, after setting aside the files that are damaged or repeat samples."""
    index = read_index(folder)
    for name in index.damaged:
        set_aside(folder, name, "is truncated or damaged")
    while overlapping := index.overlapping():
        set_aside(folder, overlapping[0], "repeats samples of another file")
        index = read_index(folder)
    return index


class Plan:
    """The missing samples, in a few bytes per question. Indices and prompts are made on demand."""

    def __init__(
        self,
        run: RunFolder,
        context: int | None,
        map_parts: MapParts = map,
        failed: Mapping[int, Failure] | None = None,
        source: Folder | None = None,
        any_reading: bool = False,
    ) -> None:
        """`source` is the run that this one continues.

        With `any_reading`, a question that the rule has stopped stays stopped, even if its answers
        are now read another way.
        """
        folder, manifest, job = run.folder, run.manifest, run.job
        self.run, self.folder, self.manifest, self._context = run, folder, manifest, context
        self._map_parts, self._source = map_parts, source
        self.has_rule = job.stopping.rule != "none"
        self.can_continue = job.engine.traits.can_continue and not job.sampling.use_beam_search
        self._prompt = row_reader(run, _PROMPT_COLUMNS)
        self.failed = dict(failed or {})
        """Questions that this attempt has given up on."""
        self.longest_sequence = 0
        """The context that a worker must have memory for: a prompt and its planned sample."""
        self.index = sound_index(folder)
        self.caps = np.concatenate([self._part_caps(part, context) for part in manifest.parts])
        stops, counts = read_stops(folder), self.index.counts(self.caps)
        self.aborted_tokens, self.used = stops.aborted_tokens, np.zeros_like(self.caps)
        """By row: how many samples the rule took. 0 where it has not fired."""
        missing = counts < self.caps
        missing[[row for row in self.failed if row < len(missing)]] = False
        if self.has_rule:
            self._drop_settled(missing, counts, stops, any_reading)
        self.rows = np.flatnonzero(missing).astype(np.int32)
        self._is_begun = counts > 0
        self.samples = int((self.caps - counts)[self.rows].sum())

    def _part_caps(self, part: int, context: int | None) -> np.ndarray:
        rows = self.manifest.rows(part)
        caps = np.array(sample_caps(self.run, part), np.int32)
        tokens, faults = read_part(self.run, part, ["prompt_token_ids", "prompt_fault"]).columns
        lengths = pc.list_value_length(tokens).fill_null(0).to_numpy()
        longest = int(lengths.max()) + self.manifest.job.sampling.planned_tokens
        self.longest_sequence = max(self.longest_sequence, longest)
        for position in np.flatnonzero(caps == 0):
            self.failed[rows[position]] = NOT_RECORDED
        for position in np.flatnonzero(faults.is_valid()):
            caps[position] = 0
            self.failed[rows[position]] = Failure("bad_image", faults[position].as_py())
        for position in np.flatnonzero(lengths >= (context or np.inf)):
            caps[position] = 0
            self.failed[rows[position]] = Failure(
                "too_long",
                f"Its prompt has {lengths[position]} tokens, which leaves no room in the model's "
                f"context of {context}. Shorten it, or use a longer context "
                "(engine.args.max_model_len) or another model.",
            )
        return caps

    def _drop_settled(
        self, missing: np.ndarray, counts: np.ndarray, stops: Stops, any_reading: bool
    ) -> None:
        """Clear `missing` for each question that the rule has stopped, and fill in `used`."""
        manifest, used = self.manifest, self.used
        if stops.rule == manifest.rule and (any_reading or stops.reading == manifest.reading):
            used[: len(stops.used)] = stops.used[: len(used)]
            used[self.index.counts(used) < used] = 0
        if any_reading:
            settled = self.index.settled_rows(manifest.rule)
            missing[settled[settled < len(missing)]] = False
        # The rest may have been stopped under another rule, which this one may agree with.
        unknown = np.flatnonzero(missing & (counts > 0) & (used == 0))
        parts = np.unique(unknown // manifest.part_rows).tolist()
        found = self._map_parts(samples_used, (bare_part(self.run, self.index, n) for n in parts))
        for part, taken in zip(parts, found, strict=True):
            rows = slice(part * manifest.part_rows, (part + 1) * manifest.part_rows)
            used[rows] = np.where(used[rows], used[rows], taken)
        missing &= used == 0

    def questions(self) -> Iterator[PendingQuestion]:
        manifest, held_part = self.manifest, None
        stored: StoredBallots = {}
        for row in map(int, self.rows):
            cap, part = int(self.caps[row]), row // manifest.part_rows
            gaps = self.index.gaps(row, cap) if self._is_begun[row] else [(0, cap)]
            missing = [index for gap in gaps for index in range(*gap)]
            if self.has_rule and len(missing) < cap and part != held_part:
                stored, held_part = part_ballots(bare_part(self.run, self.index, part)), part
            yield PendingQuestion(row, cap, missing, stored.pop(row, {}))

    def may_need(self, key: SampleKey) -> bool:
        """Whether this run, or a larger one in its folder, is still to draw the sample."""
        row, index = key
        settled = row < len(self.used) and self.used[row]
        return not settled and any(stop > index for _, stop in self.index.gaps(row, index + 1))

    def failed_before(self) -> dict[int, Failure]:
        try:
            return read_errors(self.folder)
        except DamagedFileError:
            return {}

    def prompt(self, row: int) -> Prompt:
        return Prompt(row, *self._prompt(row))

    def inherited(self, row: int, indices: Iterable[int]) -> Inherited | None:
        if not self._source:
            return None
        index, chains = self._source_holds
        checkpoints = {i: chains[row, i] for i in indices if (row, i) in chains}
        return Inherited(self._source, index.files_of(range(row, row + 1)), checkpoints)

    @cached_property
    def _source_holds(self) -> tuple[SampleIndex, dict[SampleKey, list[Segment]]]:
        assert self._source
        return read_index(self._source), read_chains(self._source)

    def save_stops(self) -> None:
        if self.has_rule or self.aborted_tokens:
            rule, reading = self.manifest.rule, self.manifest.reading
            used = self.used.tolist() if self.has_rule else []
            stops = Stops(aborted_tokens=self.aborted_tokens, rule=rule, reading=reading, used=used)
            write_stops(self.folder, stops)

    def after(self, failed: Mapping[int, Failure]) -> "Plan":
        """Return what is left once this plan is drawn: nothing, unless files went missing."""
        failed = {**self.failed, **failed}
        left = Plan(self.run, self._context, self._map_parts, failed, self._source)
        if left.samples and (left.index.samples, left.failed) == (self.index.samples, self.failed):
            raise ManyvoteError(
                f"The samples just drawn are not in {self.folder}/samples. Check that nothing "
                "else changes that folder, and run the same command again."
            )
        return left

    def errors(self) -> dict[int, tuple[str, Failure]]:
        return {
            row: (self.prompt(row).question_id, self.failed[row]) for row in sorted(self.failed)
        }
