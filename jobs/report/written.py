r"""Answers as models wrote them, for people to read. A run stores `\frac{3}{8}` as 0.375."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ..answer_format import VERBATIM, WHOLE
from ..answers import split_unit
from ..answers.extract.marked import read_given
from ..sample import Sample
from ..store.contents.samples import calls_of
from ..store.index import read_index
from ..store.run_folder import RunFolder
from ..store.storage.parquet import DamagedFileError
from ..voting.ballots import BallotReader
from .stored_samples import read_columns

Json = Mapping[str, Any]
Span = tuple[int, int]
ReadSamples = Callable[[Sequence[tuple[int, int]], Sequence[str]], Iterable[pa.Table]]
"""Takes samples, as (row, index), and the names of columns. Returns tables of those samples."""

RESULT_COLUMNS = ["row", "answer", "tally", "answers"]
"""What an `AnswerFinder` needs of a row of `results/`."""
PLAIN_ANSWER = r"^(?:-?[0-9]{1,3}|[A-Z])$"
"""A tally shows such an answer as it is stored, which spares reading most runs' samples again."""
_SAMPLES_ASKED = 3
_LONGEST, _LONGEST_SENTENCE = 120, 600
AS_STORED = (*WHOLE, *VERBATIM, "choice", "boolean")
"""Kinds whose stored answer is the written one, or the name of an option."""
_FORMULA = re.compile(r"\$\$?([^$]+)\$|\\[([](.+?)\\[])]|(-?\\?[\w.,/{}^\\]*\d[\w/{}]*)", re.S)
_PROSE = re.compile(r"(?<![\\\w{])[A-Za-z]{2,}:? |(?<!\\)\$|\\[([]|\*\*| [a-z]{2,}$|\n")


class AnswerFinder:
    """Finds a stored answer in its sample's text."""

    def __init__(self, run: RunFolder) -> None:
        answers, self._format = run.job.answers, run.manifest.answer_format
        if answers.function:  # looking at a run must not import code that the run names
            answers = answers.model_copy(update={"function": None})
        self._reader = BallotReader(answers, self._format)
        self._columns = ["text", "ended_by", *(["calls"] if run.job.sampling.tools else [])]
        self._run = run

    def find(
        self, sample: Json, answer: str | None, choices: Sequence[str] | None = None
    ) -> tuple[Span | None, str | None]:
        """Return where the answer stands, if that is known, and how it is written there."""
        if answer is None:
            return None, None
        text, kind = sample["text"], self._format.kind_for(choices)
        if kind in WHOLE:
            at = text.rfind(answer)
            return (at, at + len(answer)) if at >= 0 else None, answer
        read = Sample(text, sample["ended_by"], 0, calls=calls_of(sample.get("calls")))
        ballot = self._reader.read(read, choices)
        # A user's function, or an ensemble's member, may have read the sample in another way.
        is_ours = not (self._run.job.answers.function or self._run.manifest.members)
        if not ballot.span or not (is_ours or answer in (ballot.answer, ballot.in_full)):
            return None, answer
        if kind in AS_STORED or choices:
            return ballot.span, answer
        return ballot.span, _as_written(text[slice(*ballot.span)], answer, kind)

    def written_tallies(
        self, results: Sequence[Json], read: ReadSamples
    ) -> dict[int, dict[str, str]]:
        """Return how each answer's first samples most often wrote it, by row and stored answer.

        An answer that is written as it is stored is left out.
        """
        if self._format.kind in AS_STORED:
            return {}
        asked = {key: answer for result in results for key, answer in _first_samples(result)}
        found = {}
        for table in read(list(asked), self._columns) if asked else ():
            for sample in table.to_pylist():
                key = sample["row"], sample["sample_index"]
                found[key] = self.find(sample, asked[key])[1]
        forms: dict[tuple[int, str], Counter[str]] = {}
        for key, answer in asked.items():
            forms.setdefault((key[0], answer), Counter())[found.get(key) or answer] += 1
        written: dict[int, dict[str, str]] = {}
        for (row, answer), counts in forms.items():
            if (form := counts.most_common(1)[0][0]) != answer:
                written.setdefault(row, {})[answer] = form
        return written

    def written_votes(self, results: Sequence[Json]) -> dict[int, str | None]:
        """Return each result's `answer` as models wrote it, by row.

        Where the samples are damaged, that is the stored answer.
        """
        folder = self._run.folder
        winners = [{**result, "tally": [{"answer": result["answer"]}]} for result in results]
        try:
            read = partial(read_columns, folder, read_index(folder))
            written = self.written_tallies(winners, read)
        except DamagedFileError:
            written = {}
        return {r["row"]: written.get(r["row"], {}).get(r["answer"], r["answer"]) for r in results}


def _first_samples(result: Json) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield the first samples that gave each answer of a tally, by their row and index."""
    tallied = {entry["answer"] for entry in result["tally"]}
    taken = Counter[str]()
    for index, answer in enumerate(result["answers"] or ()):
        is_asked = answer is not None and answer in tallied and not re.match(PLAIN_ANSWER, answer)
        if is_asked and taken[answer] < _SAMPLES_ASKED:
            taken[answer] += 1
            yield (result["row"], index), answer


def _as_written(stated: str, answer: str, kind: str) -> str:
    """Return the words that state the answer, or the formula among them that does.

    Only words that are read as the stored answer are taken, so what is shown is what was graded.
    """
    if (stated := stated.strip()) == answer or len(stated) > _LONGEST_SENTENCE:
        return answer
    if kind in ("text", "trivia") or not re.search(r"[\d\\]", answer):
        is_a_sentence = len(stated.split()) > len(answer.split()) + 2
        candidates = [] if is_a_sentence else [stated.strip("*`. ")]
    elif _PROSE.search(stated):
        candidates = ["".join(groups).strip() for groups in reversed(_FORMULA.findall(stated))]
    else:
        candidates = [stated]
    number, unit = split_unit(answer)
    for written in candidates:
        if len(written) > _LONGEST:
            continue
        value = read_given(written, "text" if kind == "trivia" else kind, ())
        if value == answer:
            return written
        if unit and value == number and written != number:
            return written + answer.removeprefix(number)
    return answer
