"""The list of questions, a part at a time, within a size that no data can push it past."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..answer_format import VERBATIM, Kind
from ..formatting import clip
from ..store.index import read_index
from ..store.manifest import part_path
from ..store.run_folder import RunFolder
from ..store.storage.parquet import read_table
from .page import pack
from .stored_samples import read_columns
from .survey import Survey
from .tally import tally_places
from .typeset import typeset_answer, typeset_text
from .written import AS_STORED, PLAIN_ANSWER, RESULT_COLUMNS, AnswerFinder

Written = Mapping[int, Mapping[str, str]]
"""By row, how models wrote a stored answer."""

MOST_QUESTIONS = 120_000
MOST_BYTES = 11_000_000
LONGEST, SHORTEST = 2000, 24
"""The list cuts a question's text to a number of characters between these."""
TALLIED = 6
"""How many leading answers are kept if whole tallies do not fit. Right answers are always kept."""
MOST_TYPESET = 3000
MOST_AS_WRITTEN = 5000
"""The samples of this many questions are read again, to list answers as models wrote them."""
_ANSWER = 80
_RIGHT_VOTES = " right votes"
"""The name of a working column. The space sets it apart from the names of kept columns."""
_GRADED = ["tally", "answers", "samples_correct", "samples_vote"]
_COLUMNS = ["row", "question_id", "question", "gold", "answer", "votes", "num_samples", "tally"]
_COLUMNS += ["answers", "samples_correct", "tokens_used", "error", "samples_vote"]


@dataclass
class Listing:
    blocks: list[str] = field(default_factory=list)
    questions: int = 0
    size: int = 0
    cut_to: int | None = None
    """The length of the shortest question that had to be cut."""
    whole_tallies: bool = True


def list_questions(run: RunFolder, survey: Survey, keep: Sequence[str]) -> Listing:
    rank = np.argsort(survey.order)
    listing, left, length = Listing(), min(len(rank), MOST_QUESTIONS), LONGEST
    finder, index = AnswerFinder(run), cache(lambda: read_index(run.folder))
    for part in run.manifest.parts:
        rows = run.manifest.rows(part)
        ranks = rank[rows.start : rows.stop]
        positions = np.argsort(ranks)[: np.count_nonzero(ranks < MOST_QUESTIONS)]
        if not len(positions):
            continue
        table = read_table(
            run.folder, part_path("results", part), [*dict.fromkeys([*_COLUMNS, *keep])]
        )
        budget = (MOST_BYTES - listing.size) * len(positions) // left
        left -= len(positions)
        longest = pc.max(pc.utf8_length(table["question"])).as_py() or 0
        written = finder.written_tallies(
            _to_read_again(table, ranks, run.manifest.kind),
            lambda wanted, columns: read_columns(run.folder, index(), wanted, columns),
        )
        table = table.append_column(_RIGHT_VOTES, _right_votes(table, run.manifest.kind))
        while len(positions):
            some = table.take(in_order := np.sort(positions))
            columns = _columns(some, survey, keep, length)
            columns |= _tallies(some, listing.whole_tallies, written)
            if run.manifest.kind not in VERBATIM:
                columns |= _typeset(
                    columns, np.flatnonzero(ranks[in_order] < MOST_TYPESET).tolist()
                )
            block = pack(columns)
            if len(block) <= budget:
                listing.blocks.append(block)
                listing.questions += len(positions)
                listing.size += len(block)
                if length < longest:
                    listing.cut_to = min(listing.cut_to or length, length)
                break
            shrink = 0.9 * budget / len(block)
            if listing.whole_tallies and max(columns["tallySize"]) > TALLIED:
                listing.whole_tallies = False
            elif length > SHORTEST:
                length = max(int(min(length, longest) * shrink), SHORTEST)
            else:
                positions = positions[: int(len(positions) * shrink)]
    return listing


def _columns(table: pa.Table, survey: Survey, keep: Sequence[str], length: int) -> dict[str, Any]:
    """Lay the questions out column by column, which compresses best."""
    rows = table["row"].to_numpy()
    tally = table["tally"].combine_chunks()
    parsed = tally.flatten().field("votes").to_numpy()
    parsed = np.bincount(pc.list_parent_indices(tally).to_numpy(), parsed, len(rows))
    return {
        "rowStep": np.diff(rows, prepend=0).tolist(),
        "id": _cut(table["question_id"], 200),
        "question": _cut(table["question"], length),
        # A gold that is a worked solution ends with its value.
        "gold": _cut(pc.replace_substring_regex(table["gold"], r"(?s)^.*####\s*", ""), _ANSWER),
        "error": _cut(table["error"], max(length, 300)),
        "flags": survey.flags[rows].tolist(),
        "votes": table["votes"].to_pylist(),
        "samples": table["num_samples"].to_pylist(),
        "parsed": parsed.astype(int).tolist(),
        "tokens": table["tokens_used"].to_pylist(),
        "keep": [[v if v is None else str(v) for v in table[name].to_pylist()] for name in keep],
    }


def _to_read_again(table: pa.Table, ranks: NDArray[Any], kind: Kind) -> list[dict[str, Any]]:
    """Return the leading questions that have an answer which models may have written otherwise."""
    if kind in AS_STORED:
        return []
    leading = table.select(RESULT_COLUMNS).take(np.flatnonzero(ranks < MOST_AS_WRITTEN))
    tally = leading["tally"].combine_chunks()
    is_plain = pc.match_substring_regex(tally.flatten().field("answer"), PLAIN_ANSWER)
    owners = pc.unique(pc.list_parent_indices(tally).filter(pc.invert(is_plain)))
    return list(leading.take(owners).to_pylist())


def _tallies(table: pa.Table, whole: bool, written: Written) -> dict[str, Any]:
    """Return the winners, and the entries that the list draws and searches.

    A group of right and wrong samples is two entries, of which the second has no answer. An answer
    that is shown as written has a last entry of no votes, so that search finds its stored form.
    """
    tally, rows = table["tally"].combine_chunks(), table["row"].to_numpy()
    entries, owners = tally.flatten(), pc.list_parent_indices(tally).to_numpy()
    right = table[_RIGHT_VOTES].combine_chunks().flatten().to_numpy()
    kept = whole | (right > 0) | (np.arange(len(owners)) - owners.searchsorted(owners) < TALLIED)
    entries, owners, right = entries.filter(kept), owners[kept], right[kept]
    votes, answers = entries.field("votes").to_numpy(), _cut(entries.field("answer"), _ANSWER)
    winners, stored = _cut(table["answer"], _ANSWER), []
    for owner in np.flatnonzero(np.isin(rows, list(written))):
        forms = written[rows[owner]]
        winners[owner] = clip(forms.get(winners[owner] or "", winners[owner]), _ANSWER)
        for place in range(*owners.searchsorted([owner, owner + 1])):
            if (answer := answers[place] or "") in forms:
                stored.append((owner, answer))
                answers[place] = clip(forms[answer], _ANSWER)

    mixed = np.flatnonzero((right > 0) & (right < votes))
    owners = np.concatenate([owners, owners[mixed], [owner for owner, _ in stored]]).astype(int)
    places = np.concatenate([np.arange(len(votes)), mixed, [len(votes)] * len(stored)])
    answers += [*[""] * len(mixed), *(answer for _, answer in stored)]
    shares = [np.where(right > 0, right, votes), (votes - right)[mixed], [0] * len(stored)]
    order = np.lexsort([places, owners])
    return {
        "answer": winners,
        "tallySize": np.bincount(owners, minlength=len(table)).tolist(),
        "tallyAnswer": [answers[place] for place in order.tolist()],
        "tallyVotes": np.concatenate(shares).astype(int)[order].tolist(),
        "tallyRight": np.isin(order, np.flatnonzero(right)).astype(int).tolist(),
    }


def _typeset(columns: dict[str, Any], places: Sequence[int]) -> dict[str, Any]:
    starts = np.cumsum([0, *columns["tallySize"]])
    answers = dict.fromkeys(
        text
        for i in places
        for text in (
            *(columns[name][i] for name in ("gold", "answer")),
            *columns["tallyAnswer"][starts[i] : starts[i + 1]][: 2 * TALLIED],
        )
    )
    return {
        "questionTree": {i: tree for i in places if (tree := typeset_text(columns["question"][i]))},
        "typeset": [(text, tree) for text in answers if (tree := typeset_answer(text))],
    }


def _right_votes(table: pa.Table, kind: Kind) -> pa.Array:
    """Return, for each entry of each tally, how many of its votes are right."""
    tally, marks = table["tally"].combine_chunks(), table["samples_correct"].combine_chunks()
    entries, owners = tally.flatten(), pc.list_parent_indices(tally).to_numpy()
    starts = owners.searchsorted(np.arange(len(table) + 1))
    votes = entries.field("votes").to_numpy()
    # Nearly always, the group of the first right answer holds just the right samples.
    is_right, answers = marks.flatten(), table["answers"].combine_chunks().filter(marks.is_valid())
    right_owners = pc.list_parent_indices(marks).filter(is_right)
    first = pc.index_in(pa.array(np.arange(len(table))), right_owners)
    first_right = answers.flatten().filter(is_right).take(first).take(owners)
    is_first = pc.equal(entries.field("answer"), first_right).fill_null(False)
    right = np.where(is_first.to_numpy(zero_copy_only=False), votes, 0)
    right_samples = np.bincount(right_owners.to_numpy(), minlength=len(table))
    is_other = np.bincount(owners, right, len(table)) != right_samples
    if "samples_vote" in table.column_names:  # each sample has a verdict of its own
        is_other = right_samples > 0
    others = np.flatnonzero(is_other)
    names = [name for name in _GRADED if name in table.column_names]
    for owner, result in zip(others, table.select(names).take(others).to_pylist(), strict=True):
        own = right[starts[owner] : starts[owner + 1]]
        own[:] = 0
        for place, mark in zip(tally_places(result, kind), result["samples_correct"], strict=True):
            if mark and place is not None:
                own[place] += 1
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), np.minimum(right, votes))


def _cut(texts: pa.Array, most: int) -> list[str | None]:
    start = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, most), "…", "")
    return list(pc.if_else(pc.greater(pc.utf8_length(texts), most), start, texts).to_pylist())
