"""What is remarkable about each question, and which to show first, in a few dozen bytes each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..results.statistics.stats import UNDECIDED
from ..runs.inspection.lookup import voted_for
from ..store.manifest import part_path
from ..store.run_folder import RunFolder, read_part
from ..store.storage.parquet import read_parquet, read_table
from .truncated import Truncated, find_truncated

CONFIDENT_SHARE, CONFIDENT_VOTES = 0.75, 3


@dataclass(frozen=True)
class Flag:
    name: str
    meaning: str
    weight: float
    """Its share of the room in a page, against the other flags."""

    @property
    def key(self) -> str:
        """Its name in an address and on the command line."""
        return self.name.lower().replace(" ", "-")


FLAGS = (
    Flag(
        "Confidently wrong",
        f"At least {CONFIDENT_SHARE:.0%} of the samples, and {CONFIDENT_VOTES} or more, agree on "
        "an answer that is not the gold. The gold may be wrong.",
        4,
    ),
    Flag("Wrong", "The vote's answer is not the gold, or there is none.", 2),
    Flag("Outvoted", "Some sample was right, and the vote was wrong.", 2),
    Flag("Rescued", "The vote was right, though at most half of the samples were.", 1),
    Flag("Tied", "The leading answers were level.", 2),
    Flag("Split", "Fewer than half of the samples gave the winning answer.", 1),
    Flag("Unparsed", "No answer could be read from at least one sample.", 2),
    Flag("Failed", "The question could not be sampled.", 1),
    Flag("Right", "The vote's answer is the gold.", 0.5),
    Flag("Ungraded", "The grader gave no verdict, or the vote lacked a score that it needs.", 2),
    Flag("Truncated", "At least one sample was cut off, or stops at what looks like a cap.", 1),
    Flag("Members disagree", "The members' own votes did not all give the same answer.", 2),
)
"""A question's flags are bits. The first flag here is the lowest bit."""
_BITS = {flag.name: 1 << place for place, flag in enumerate(FLAGS)}

_COLUMNS = ["correct", "votes", "num_samples", "tied", "tally", "samples_correct", "error"]


@dataclass(frozen=True)
class Survey:
    """Every array but `order` is by row."""

    flags: NDArray[np.uint16]
    samples: NDArray[np.int32]
    sample_tokens: NDArray[np.int32]
    """The mean length of a question's samples."""
    sample_bytes: NDArray[np.int32]
    """The size of its winning sample's text."""
    marked_up: NDArray[np.int32]
    """1 if that text seems to hold LaTeX or Markdown."""
    agreement: NDArray[np.float64]
    order: NDArray[np.intp]
    """Rows, in the order in which they get room. Each flag has its share of any prefix."""
    truncated: Truncated

    def having(self, name: str) -> NDArray[np.bool_]:
        return (self.flags & _BITS[name]).astype(np.bool_)

    def most_remarkable(self) -> NDArray[np.intp]:
        """Rank rows: wrong votes by confidence, then failures, then the rest, least sure first."""
        failed = self.having("Failed")
        wrong = self.having("Wrong") & ~failed
        return np.asarray(np.lexsort((np.where(wrong, -1, 1) * self.agreement, ~failed, ~wrong)))

    def counts(self) -> dict[str, int]:
        return {flag.name: int(self.having(flag.name).sum()) for flag in FLAGS}


def survey(run: RunFolder) -> Survey:
    def read(file: pq.ParquetFile) -> NDArray[np.int32]:
        columns = [*_COLUMNS, "agreement", "tokens_used", "text"]
        if run.job.pools_by_output:
            columns.append("answers")
        return np.hstack([*map(_measure, file.iter_batches(512, None, columns, use_threads=False))])

    parts = [
        read_parquet(run.folder, part_path("results", part), read) for part in run.manifest.parts
    ]
    flags, votes, samples, tokens, sizes, marked_up = np.hstack(parts)
    truncated = find_truncated(run, samples)
    flags[truncated.counts > 0] |= _BITS["Truncated"]
    if run.manifest.members and run.job.counts_votes:
        flags[np.fromiter(_members_disagree(run), bool)] |= _BITS["Members disagree"]
    agreement = votes / np.maximum(samples, 1)
    place = 4.0 * np.arange(1, len(flags) + 1)
    for flag in FLAGS:
        rows = np.flatnonzero(flags & _BITS[flag.name])
        if flag.name in ("Confidently wrong", "Wrong"):
            rows = rows[np.argsort(-agreement[rows], kind="stable")]
        place[rows] = np.minimum(place[rows], np.arange(1, len(rows) + 1) / flag.weight)
    order = np.argsort(place, kind="stable")
    return Survey(
        flags.astype(np.uint16), samples, tokens, sizes, marked_up, agreement, order, truncated
    )


def _members_disagree(run: RunFolder) -> Iterator[bool]:
    """Yield whether each question's members chose different rows of its tally.

    A vote with no answer counts as a choice. A member with no samples, or whose vote lacked a
    score, is left out.
    """
    columns = ["ballot_members", "member_winners", "member_composites"]
    voting = ["answers", "tally", *(["samples_vote"] if run.job.pools_by_output else [])]
    for part in run.manifest.parts:
        results = read_table(run.folder, part_path("results", part), voting).to_pylist()
        questions = read_part(run, part, columns).to_pylist()
        for question, result in zip(questions, results, strict=True):
            winners = question["member_winners"]
            # An answer made of several samples' fields is pooled as one more ballot.
            for member, composite in enumerate(question.get("member_composites") or ()):
                if composite and result["answers"]:
                    winners[member] = len(result["answers"])
                    result["answers"].append(composite)
            votes = voted_for(result, run.manifest.kind)
            chosen = {winners[member] for member in question["ballot_members"]} - {UNDECIDED}
            yield bool(votes) and len({None if i is None else votes[i] for i in chosen}) > 1


def _measure(batch: pa.RecordBatch) -> NDArray[np.int32]:
    def array(values: pa.Array, null: Any = 0) -> NDArray[Any]:
        return np.asarray(values.fill_null(null).to_numpy(zero_copy_only=False))

    def sums(lists: pa.Array, values: pa.Array) -> NDArray[Any]:
        owners = array(pc.list_parent_indices(lists))
        return np.bincount(owners, array(values.cast(pa.int32())), len(batch))

    votes, samples = array(batch["votes"]), array(batch["num_samples"])
    right, wrong = array(batch["correct"], False), ~array(batch["correct"], True)
    right_samples = sums(batch["samples_correct"], batch["samples_correct"].flatten())
    parsed = sums(batch["tally"], batch["tally"].flatten().field("votes"))
    if "answers" in batch.column_names:  # a program that gives no output abstains, yet was read
        parsed = sums(batch["answers"], batch["answers"].flatten().is_valid())
    counted = array(batch["agreement"].is_valid(), False)
    confident = counted & (votes >= CONFIDENT_SHARE * samples) & (votes >= CONFIDENT_VOTES)
    has_error, has_grades = (
        array(batch[n].is_valid(), False) for n in ("error", "samples_correct")
    )
    marks = {
        "Confidently wrong": wrong & confident,
        "Wrong": wrong,
        "Outvoted": wrong & (right_samples > 0),
        "Rescued": right & (2 * right_samples <= samples),
        "Tied": array(batch["tied"], False),
        "Split": counted & (votes > 0) & (2 * votes < samples),
        "Unparsed": parsed < samples,
        "Failed": has_error & (samples == 0),
        "Right": right,
        "Ungraded": ~right & ~wrong & (samples > 0) & (has_error | has_grades),
    }
    flags = sum(_BITS[name] * has for name, has in marks.items())
    tokens = array(batch["tokens_used"]) // np.maximum(samples, 1)
    sizes = array(pc.binary_length(batch["text"]))
    marked_up = array(pc.match_substring_regex(batch["text"], r"\\|\*\*|\$[^\d]"), False)
    return np.stack([flags, votes, samples, tokens, sizes, marked_up]).astype(np.int32)
