"""A run's stored samples as ballots, streamed once. No text is kept, unless a scorer needs it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..answer_format import QUANTITIES, AnswerFormat
from ..answers import Answer, OwnText, closes_unopened, decide_format, opens_thinking, split_unit
from ..data.code.problem import read_problem
from ..errors import ManyvoteError
from ..sample import TIMES, Sample, SampleKey
from ..scoring.confidence import deepconf, margin
from ..spec import Job
from ..spec.sections.vote import VoteSpec
from ..store.contents.questions import GOLDS, golds_of, read_column, row_reader, sample_caps
from ..store.contents.samples import calls_of, read_samples, token_arrays
from ..store.contents.token_columns import without_inserted
from ..store.contents.tokenizer import read_tokenizer
from ..store.run_folder import RunFolder, read_part
from ..store.schemas import score_column
from ..store.storage.folder import Folder
from ..voting.ballots import Ballot, BallotReader, Ballots, in_order
from .parts import Part
from .scoring_questions import read_scoring_questions

_TOKEN_COUNTS = ("generated_tokens", "prompt_tokens", "cached_tokens")
_TOP = ["top_logits", "logsumexp", "top_logprobs"]
_THINKING_COLUMNS = ["prompt", "recorded_samples", "recorded_truncated"]
_THINKING_SAMPLES = 2000

StoredBallots = dict[int, dict[int, Ballot]]
"""By row, then by sample index."""
Texts = dict[SampleKey, str]


def with_job(run: RunFolder, job: Job) -> RunFolder:
    """Return the run as another job would read it."""
    decided = run.manifest.answers
    lacks_units = decided.units_in_golds is None and run.manifest.source != "ensemble"
    if lacks_units or job.answers.kind != run.job.answers.kind:
        golds, choices = (read_column(run, name) for name in ("gold", "choices"))
        parts = (read_part(run, part, GOLDS) for part in run.manifest.parts)
        others = (row[1:] for part in parts for row in golds_of(part))
        decided = decide_format(job.answers, zip(golds, choices, strict=True), others)
        decided = with_thinking(decided, job, read_part(run, 0, _THINKING_COLUMNS))
    changed = {"job": job, "kind": decided.kind, "answers": decided, "prepared_from": None}
    return RunFolder(run.folder, run.manifest.model_copy(update=changed))


def with_thinking(answer_format: AnswerFormat, job: Job, questions: pa.Table) -> AnswerFormat:
    starts = starts_in_thinking(job, questions)
    return replace(
        answer_format, starts_in_thinking=bool(starts), may_start_in_thinking=starts is None
    )


def starts_in_thinking(job: Job, questions: pa.Table) -> bool | None:
    """Whether the prompts open a think block, or None if nothing shows it.

    Recorded samples show it by closing that block, once they are finished.
    """
    if not job.is_recorded:
        prompt = questions["prompt"][0].as_py()
        opens = opens_thinking(prompt or "", job.prompt.prefill or "")
        return None if prompt is None and not opens else opens
    rows = zip(questions["recorded_samples"], questions["recorded_truncated"], strict=True)
    finished = (
        text
        for texts, cuts in rows
        for text, cut in zip(
            texts.as_py() or (), cuts.as_py() or itertools.repeat(False), strict=False
        )
        if not cut
    )
    # One stray closing marker shows nothing, so a tenth of the samples must have one.
    closing = list(map(closes_unopened, itertools.islice(finished, _THINKING_SAMPLES)))
    return 10 * sum(closing) >= len(closing) if closing else None


def read_ballots(
    run: RunFolder,
    files: Sequence[str],
    rows: range,
    choices: Sequence[Sequence[str] | None],
    signals: Sequence[str] = (),
    texts: Texts | None = None,
) -> tuple[StoredBallots, Counter[str]]:
    """Read the ballots of `rows` below `sampling.n`, and the cost of all their stored samples."""
    job, cap = run.job, run.job.sampling.n
    read = _reader(run, rows, choices)
    signals = list(dict.fromkeys(filter(None, [*signals, job.stopping.signal])))
    columns = ["text", "ended_by", "generated_tokens", "answer_start", "answer_end"]
    budgeted = job.sampling.thinking_budget is not None
    columns += [*map(score_column, signals), *(["forced"] if budgeted else [])]
    columns += ["calls"] if job.sampling.tools else []
    counts = [*_TOKEN_COUNTS, *TIMES, *(["tool_calls"] if job.sampling.tools else [])]
    ballots: StoredBallots = defaultdict(dict)
    cost: Counter[str] = Counter()
    for file in files:
        for table in read_samples(run.folder, [file], rows, [*columns, *counts]):
            cost.update(_cost(table))
            for stored in _rows(table.select(["row", "sample_index", *columns])):
                row, index, text, ended_by, tokens, start, end, *values = stored
                if index >= cap:
                    continue
                if first := ballots[row].get(index):
                    raise ManyvoteError(
                        f"Sample {index} of row {row} is stored twice, in {first.source} and "
                        f"{file} of {run.folder}. Delete the one that was copied in, and run the "
                        "job again."
                    )
                calls = calls_of(values.pop()) if job.sampling.tools else ()
                forced = budgeted and values.pop()
                sample = Sample(text, ended_by, tokens, forced=forced, calls=calls)
                ballot = read(row, index, sample)
                if texts is not None:
                    texts[row, index] = OwnText(text, calls).text if calls else text
                ballot.source, ballot.scores = file, dict(zip(signals, values, strict=True))
                ballot.stale_margin = (ballot.span or (None, None)) != (start, end)
                ballots[row][index] = ballot
    return ballots, cost


def _reader(
    run: RunFolder, rows: range, choices: Sequence[Sequence[str] | None]
) -> Callable[[int, int, Sample], Ballot]:
    job = run.job
    reader = BallotReader(job.answers, run.manifest.answer_format, job.vote)
    if run.manifest.source == "ensemble":  # each member has read its own samples, in its own way
        stored = lru_cache(1)(row_reader(run, ["ballot_answers", "ballot_rules"]))

        def cast(row: int, index: int, sample: Sample) -> Ballot:
            answer, rule = (column[index] for column in stored(row))
            unit = None
            if answer and run.manifest.kind in QUANTITIES:
                answer, unit = split_unit(answer)
            found = Answer(answer, rule, True, unclosed=rule == "thinking", unit=unit)
            return reader.cast(sample, found)

        return cast
    if run.manifest.kind != "code":
        asked = lru_cache(1)(row_reader(run, ["question"]))
        return lambda row, _, sample: reader.read(
            sample, choices[row - rows.start], question=asked(row)[0] or ""
        )
    questions, prefill = read_scoring_questions(run, rows), job.prompt.prefill or ""
    problems = (read_problem(q.row, q.text, q.id, job.data) for q in questions)
    names = [(problem.entry_point, problem.tested_names) for problem in problems]

    def read_program(row: int, index: int, sample: Sample) -> Ballot:
        if prefill:
            own = OwnText(sample.text, sample.calls).text
            sample = replace(sample, text=prefill + own, calls=())
        return reader.read(sample, None, *names[row - rows.start])

    return read_program


def rescore(
    folder: Folder, rows: range, ballots: StoredBallots, signal: str | None, spec: VoteSpec
) -> None:
    """Work out `deepconf` or `margin` again, where today's settings change what is stored."""
    pooled = signal == "deepconf" and spec.pooling != "mean"
    if not pooled and signal != "margin":
        return
    stale = {
        (row, index): ballot
        for row, samples in ballots.items()
        for index, ballot in samples.items()
        if pooled or ballot.stale_margin
    }
    if not stale:
        return
    spelling = None if pooled else read_tokenizer(folder)
    files = sorted({ballot.source for ballot in stale.values()})
    columns = [*_TOP, "inserted"] if pooled else [*_TOP, "token_ids", "text"]
    for table in read_samples(folder, files, rows, columns, None if pooled else stale):
        keys = zip(table["row"].to_pylist(), table["sample_index"].to_pylist(), strict=True)
        for position, key in enumerate(keys):
            if not (ballot := stale.get(key)):
                continue
            tokens, ballot.stored_scores = token_arrays(table, position), dict(ballot.scores)
            if pooled:
                ballot.scores["deepconf"] = deepconf(
                    without_inserted(tokens), spec.pooling, spec.window
                )
            else:
                text = table["text"][position].as_py()
                ballot.scores["margin"] = margin(tokens, text, ballot.span, spelling)
                ballot.stale_margin = False


def part_ballots(part: Part) -> StoredBallots:
    choices = read_part(part.run, part.number, ["choices"])[0].to_pylist()
    return read_ballots(part.run, part.files, part.rows, choices)[0]


def samples_used(part: Part) -> list[int]:
    """Return, for each row, the number of samples at which the job's rule fires, or 0."""
    return stops_of(part.run, part.number, part_ballots(part))


def stops_of(run: RunFolder, part: int, stored: StoredBallots) -> list[int]:
    caps = sample_caps(run, part)
    stoppers = (
        Ballots(run.manifest.kind, run.job.stopping, cap).add(in_order(stored[row])).stopper
        for row, cap in zip(run.manifest.rows(part), caps, strict=True)
    )
    return [stopper.used if stopper.stop else 0 for stopper in stoppers]


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(max_chunksize=512):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _cost(table: pa.Table) -> dict[str, int]:
    """Add up tokens and times. Times are whole microseconds, so any order gives the same sum."""

    def total(values: pa.ChunkedArray) -> int:
        return int(pc.sum(values).as_py() or 0)

    cost = {"samples": len(table)} | {name: total(table[name]) for name in _TOKEN_COUNTS}
    if "tool_calls" in table.column_names:
        cost["tool_calls"] = total(table["tool_calls"])
        cost["samples_with_calls"] = total(pc.greater(table["tool_calls"], 0))
    for name in TIMES:
        cost[name] = total(pc.round(pc.multiply(table[name], 1e6)))
        cost[f"{name}_samples"] = len(table) - table[name].null_count
    # A sample's first token comes out of its prefill.
    decoded = table["generated_tokens"].filter(table["decode_seconds"].is_valid())
    cost["decoded_tokens"] = total(pc.max_element_wise(pc.subtract(decoded, 1), 0))
    cost["cacheable_tokens"] = total(
        table["prompt_tokens"].filter(table["cached_tokens"].is_valid())
    )
    return cost
