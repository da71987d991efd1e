"""What an export is asked for: the kind of row, and which questions."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from ...jobs.errors import InputError
from ...jobs.store.contents.questions import sample_caps
from ...jobs.store.run_folder import RunFolder, result_groups
from ...jobs.voting.agreement import least_agreement

log = logging.getLogger(__name__)

CONFIDENT = 0.75
CONFIDENT_IF_STOPPED = 0.6
"""Compared with a lower bound. It keeps about as many labels as `CONFIDENT`, and as few wrong."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    chat: bool = False
    pairs: bool = False
    samples: bool = False
    rollouts: bool = False
    logits: bool = False
    min_agreement: float | None = None
    max_agreement: float | None = None
    min_pass_rate: float | None = None
    max_pass_rate: float | None = None
    only_correct: bool = False
    per_question: int | None = None
    min_margin: float | None = None

    @property
    def has_turns(self) -> bool:
        """Whether a row holds the turns of a chat."""
        return self.chat or self.pairs

    @property
    def is_for_training(self) -> bool:
        return self.has_turns or self.rollouts

    @property
    def flags(self) -> list[str]:
        """The given flags that choose the kind of row."""
        kinds = ("chat", "pairs", "samples", "rollouts")
        return [f"--{name}" for name in kinds if getattr(self, name)]

    @property
    def ranges(self) -> dict[str, tuple[float | None, float | None]]:
        """The lowest and the highest value to keep, by column of results, where either is set."""
        ends = {
            "agreement": (self.min_agreement or None, self.max_agreement),
            "pass_rate": (self.min_pass_rate, self.max_pass_rate),
        }
        return {name: pair for name, pair in ends.items() if pair != (None, None)}

    @property
    def ranges_in_words(self) -> str:
        def words(low: float | None, high: float | None) -> str:
            if low is None:
                return f"{high:g} or less"
            return f"{low:g} or more" if high is None else f"{low:g} to {high:g}"

        return " and ".join(
            f"{name.replace('_', ' ')} of {words(*ends)}" for name, ends in self.ranges.items()
        )

    def with_defaults(self, runs: Sequence[RunFolder]) -> Self:
        """Return the selection, with the default agreement of `--chat` if none was given."""
        has_votes = any(run.job.counts_votes for run in runs)
        if not (self.chat and has_votes and self.min_agreement is None):
            return self
        stopped = all(run.manifest.stopped_early for run in runs)
        return replace(self, min_agreement=CONFIDENT_IF_STOPPED if stopped else CONFIDENT)

    def check(self) -> None:
        """Refuse options that do not go together."""
        if len(flags := self.flags) > 1:
            raise InputError(f"{' and '.join(flags)} write different rows. Give one of them.")
        if self.has_turns and self.logits:
            raise InputError(
                f"Chat data holds no logits. Drop --logits, or give --rollouts for {flags[0]}."
            )
        if self.per_question is not None and not self.has_turns:
            raise InputError("--per-question limits chats and pairs. Add --chat or --pairs.")
        if self.min_margin is not None and not self.pairs:
            raise InputError("--min-margin limits preference pairs. Add --pairs.")
        if self.per_question is not None and self.per_question < 1:
            raise InputError("--per-question would keep no sample. Give 1 or more.")
        for column, (low, high) in self.ranges.items():
            name = column.replace("_", "-")
            for end, value in (("min", low), ("max", high)):
                if not 0 <= (value or 0) <= 1:
                    raise InputError(f"--{end}-{name} is a share from 0 to 1. Give 0.75 for 75%.")
            if low is not None and high is not None and low > high:
                raise InputError(f"--min-{name} is above --max-{name}. Swap them.")

    def check_run(self, run: RunFolder) -> None:
        """Refuse to select by a figure that the run does not have."""
        if "agreement" in self.ranges and not run.job.counts_votes:
            option = "--min-agreement" if self.min_agreement else "--max-agreement"
            raise InputError(f"{run.folder} is prose, which has no agreement. Drop {option}.")
        if run.summary.get("incomplete"):
            log.warning(
                f"Warning: {run.folder} is incomplete. "
                "What has no verdict is neither right nor wrong."
            )
        elif not run.summary["graded"] and self.only_correct:
            raise InputError(
                f"{run.folder} has no gold, so no vote is correct. Drop --only-correct."
            )
        elif not run.summary["graded"] and "pass_rate" in self.ranges:
            raise InputError(
                f"{run.folder} has no gold, so no question has a pass rate. Select by "
                "--min-agreement and --max-agreement instead."
            )


def selected_results(run: RunFolder, names: list[str], selection: Selection) -> Iterator[pa.Table]:
    """Yield the results that are selected, a row group at a time."""
    ranges = selection.ranges
    if not run.job.counts_votes:  # the default of --chat is for the other runs of the export
        ranges.pop("agreement", None)
    for part in run.manifest.parts:
        caps = _caps(run, part) if selection.min_agreement else {}
        for table in result_groups(run, names, [part]):
            for name, (low, high) in ranges.items():
                if low is not None:
                    shown = _agreement(table, caps) if name == "agreement" else table[name]
                    table = table.filter(pc.greater_equal(shown, low))
                if high is not None:
                    table = table.filter(pc.less_equal(table[name], high))
            yield table.filter(table["correct"]) if selection.only_correct else table


def _caps(run: RunFolder, part: int) -> dict[int, int]:
    """Return, by row, the samples that a vote would have had without its stopping rule."""
    manifest, rows = run.manifest, run.manifest.rows(part)
    if not manifest.stopped_early:
        return {}
    if manifest.members:
        return dict.fromkeys(rows, run.job.sampling.n)
    return dict(zip(rows, sample_caps(run, part), strict=True))


def _agreement(results: pa.Table, caps: dict[int, int]) -> pa.Array:
    if not caps:
        return results["agreement"]
    columns = results.select(["row", "votes", "num_samples"]).to_pydict().values()
    bounds = [
        least_agreement(votes, used, caps[row]) for row, votes, used in zip(*columns, strict=True)
    ]
    return pa.array(bounds, pa.float64())
