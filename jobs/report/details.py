"""Samples and tokens for as many questions as fit the page, the most remarkable first.

Sizes are estimated to choose what to read, and measured to choose what to keep.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..answer_format import VERBATIM, WHOLE
from ..store.contents.images import FOLDER as IMAGES
from ..store.contents.samples import token_arrays
from ..store.contents.tokenizer import read_tokenizer
from ..store.index import SampleIndex
from ..store.run_folder import RunFolder
from ..store.schemas import PER_TOKEN
from ..store.storage.folder import Folder
from . import tokens
from .page import pack
from .samples import LONGEST_REPLY, Json, add_typesetting, read_questions
from .stored_samples import read_columns
from .survey import Survey
from .thumbnails import thumbnails

# These bound the time, as reading answers and logits again is most of it.
MOST_QUESTIONS, MOST_SAMPLES, MOST_TOKEN_QUESTIONS = 1500, 12_000, 100
MOST_TOKEN_BYTES = 6_000_000
FEWEST_SAMPLES = 8
SHADED_SAMPLES, SHADED_TOKENS = 4, 4000
"""The most that one question has shaded, where not all tokens fit."""
MOST_FOLDED_CHARACTERS = 3_000_000
"""The most characters of folded text, such as thinking, that are typeset."""
LONG_SAMPLE = 200
"""A sample of this many tokens or more has a strip, even if its tokens are left out."""
_TEXT_SHRINKS_TO, _TREE_SHRINKS_TO = 0.4, 0.3
_STRIP_COLUMNS = ["token_ids", "token_bytes", "entropy", "token_logprobs"]
_STRIP_COLUMNS += ["token_logits", "logsumexp"]


@dataclass
class SizeBudget:
    """Keeps packed blocks within a size, by dropping those of the least remarkable questions."""

    budget: int
    _heap: list[tuple[int, int, str]] = field(default_factory=list)

    def add(self, rank: int, row: int, block: str) -> None:
        behind = (len(other) for place, _, other in self._heap if -place > rank)
        if len(block) <= self.budget or len(block) <= self.budget + sum(behind):
            heapq.heappush(self._heap, (-rank, row, block))
            self.budget -= len(block)
            while self.budget < 0:
                self.budget += len(heapq.heappop(self._heap)[2])

    def blocks(self) -> dict[int, str]:
        """Return the blocks by row, the most remarkable first."""
        return {row: block for _, row, block in sorted(self._heap, reverse=True)}


@dataclass(frozen=True)
class Details:
    texts: dict[int, str]
    tokens: dict[int, str]
    vocabulary: str
    samples_each: int | None
    """The most samples that a question shows, if any has more."""
    all_shaded: bool
    """Whether a question that has tokens has them for each sample that it shows."""
    all_typeset: bool
    images: dict[str, str]


def gather(run: RunFolder, index: SampleIndex, survey: Survey, budget: int) -> Details:
    budget -= (image_budget := budget // 3 if run.folder.files(IMAGES) else 0)
    captured = run.manifest.engine and run.manifest.engine.capture in ("raw_logits", "logprobs")
    as_bytes = captured and run.manifest.engine and run.manifest.engine.token_bytes
    spelling = read_tokenizer(run.folder) if captured and not as_bytes else None
    token_budget = min(budget * 2 // 5, MOST_TOKEN_BYTES) if spelling or as_bytes else 0
    texts, shaded = SizeBudget(budget - token_budget), SizeBudget(token_budget)

    rows = survey.order[survey.samples[survey.order] > 0][:MOST_QUESTIONS]
    is_verbatim, sizes = run.manifest.kind in VERBATIM, survey.sample_bytes[rows]
    marked_up = survey.marked_up[rows] * (0 if is_verbatim else sizes)
    unfolded = np.minimum(marked_up, LONGEST_REPLY)
    sample_size = 40 + _TEXT_SHRINKS_TO * sizes + _TREE_SHRINKS_TO * unfolded
    if token_budget:
        sample_size += tokens.strip_bytes(survey.sample_tokens[rows])
    folded = min(
        int((marked_up - unfolded) @ survey.samples[rows].astype(int)), MOST_FOLDED_CHARACTERS
    )
    room = texts.budget - min(int(_TREE_SHRINKS_TO * folded), texts.budget // 4)
    affordable = min(MOST_SAMPLES, room / max(sample_size.sum(), 1) * len(rows))
    each = int(survey.samples.max())
    if survey.samples[rows].sum() > affordable:
        each = min(max(int(affordable / len(rows)), FEWEST_SAMPLES), each)
    shown = np.minimum(survey.samples[rows], each)
    fits = _fitting(shown * sample_size, room) & (shown.cumsum() <= MOST_SAMPLES)
    rows, shown = rows[fits], shown[fits]
    ranks = {row: rank for rank, row in enumerate(rows.tolist())}

    lengths = np.maximum(survey.sample_tokens[rows], 1)
    token_size = lengths * tokens.bytes_each(run.job.logits.top_k)
    all_shaded = bool((shown * token_size).sum() <= token_budget)
    if not all_shaded:
        fair_share = token_budget // min(len(rows), MOST_TOKEN_QUESTIONS) // token_size
        few = np.clip(SHADED_TOKENS // lengths, 1, SHADED_SAMPLES)
        shown = np.minimum(shown, np.maximum(few, np.minimum(fair_share, SHADED_SAMPLES)))
    fits = _fitting(shown * token_size, token_budget)
    chosen = list(zip(rows[fits].tolist(), shown[fits].tolist(), strict=True))
    to_shade = dict(chosen if all_shaded else chosen[:MOST_TOKEN_QUESTIONS])

    questions = {q["row"]: q for q in read_questions(run, index, ranks, each)}
    spelled = {
        row: {sample["index"]: sample for sample in questions[row]["samples"][:most]}
        for row, most in to_shade.items()
    }
    shown_images = {row: questions[row].get("prompt_images") or () for row in ranks}
    vocabulary, all_typeset = tokens.Vocabulary(spelling), True
    if token_budget:
        _add_strips(run.folder, index, questions, spelled, vocabulary)
    folding = sum(any(s["text"][0] for s in q["samples"]) for q in questions.values())
    for row, rank in ranks.items():
        question = questions.pop(row)
        question["truncated_samples"] = int(survey.truncated.counts[row])
        for sample in question["samples"]:
            survey.truncated.mark(sample)
        if not is_verbatim or run.job.sampling.tools:
            share = MOST_FOLDED_CHARACTERS // max(folding, 1)
            all_typeset &= add_typesetting(question, run.manifest.kind not in WHOLE, share)
        texts.add(rank, row, pack(question))
        for sample in question["samples"]:  # free the trees, as `spelled` keeps some samples alive
            sample["tree"] = sample["folded_tree"] = None
    kept = texts.blocks()
    spelled = {row: samples for row, samples in spelled.items() if row in kept}
    for row, arrays in _token_columns(run.folder, index, spelled, PER_TOKEN):
        if block := tokens.pack_tokens(spelled[row], arrays, vocabulary):
            shaded.add(ranks[row], row, block)
    limit = each if each < survey.samples.max() else None
    images = thumbnails(run.folder, [n for row in kept for n in shown_images[row]], image_budget)
    return Details(
        kept, shaded.blocks(), vocabulary.packed(), limit, all_shaded, all_typeset, images
    )


def _add_strips(
    folder: Folder,
    index: SampleIndex,
    questions: Mapping[int, Json],
    spelled: Mapping[int, Collection[int]],
    vocabulary: tokens.Vocabulary,
) -> None:
    wanted = {
        row: {
            sample["index"]: sample
            for sample in question["samples"]
            if (sample["generated_tokens"] or 0) >= LONG_SAMPLE
            or sample["index"] in spelled.get(row, ())
        }
        for row, question in questions.items()
    }
    for row, arrays in _token_columns(folder, index, wanted, _STRIP_COLUMNS):
        for sample_index, sample in wanted[row].items():
            sample["strips"] = tokens.strips(arrays[sample_index], sample["text"], vocabulary)


def _token_columns(
    folder: Folder,
    index: SampleIndex,
    samples: Mapping[int, Collection[int]],
    columns: Sequence[str],
) -> Iterator[tuple[int, dict[int, dict[str, NDArray[Any]]]]]:
    """Yield each row's per-token columns by sample index, as soon as all of them have been read."""
    wanted = [(row, sample_index) for row in samples for sample_index in samples[row]]
    partial: dict[int, dict[int, dict[str, NDArray[Any]]]] = {}
    for table in read_columns(folder, index, wanted, columns):
        for position, key in enumerate(table.select(["row", "sample_index"]).to_pylist()):
            row = key["row"]
            partial.setdefault(row, {})[key["sample_index"]] = token_arrays(table, position)
            if len(partial[row]) == len(samples[row]):
                yield row, partial.pop(row)


def _fitting(sizes: NDArray[Any], budget: int) -> NDArray[np.bool_]:
    """Choose items in order while they fit, passing over any that is too large."""
    taken = np.zeros(len(sizes), bool)
    for position, size in enumerate(sizes.tolist()):
        if size <= budget:
            taken[position], budget = True, budget - size
    return taken
