"""A question with its samples, as `question.js` and `sample.js` show it."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ..answer_format import WHOLE
from ..answers import OwnText, reply_span
from ..errors import InputError
from ..formatting import clip
from ..runs.inspection.lookup import read_rows
from ..sample import ToolCall, between_calls
from ..store.contents.samples import calls_of
from ..store.index import SampleIndex
from ..store.manifest import part_path
from ..store.run_folder import RunFolder
from ..store.schemas import FIELDS
from ..store.verdicts import OUTPUTS
from .stored_samples import read_columns
from .tally import RESULT_COLUMNS, Tally, question_columns
from .typeset import Node, Span, typeset_answer, typeset_parts, typeset_text
from .written import AnswerFinder

Json = dict[str, Any]

LONGEST_REPLY = 6000
"""In characters. A longer reply has only the part around its answer unfolded."""
_BEFORE_ANSWER = 1200
_SHOWN_ANSWER = 120
_MARKER = re.compile(r"<[^<>]*>")
_ASKED = ["choices", "prompt_images"]
_RESULT = ["row", "question_id", "question", "gold", "stopped_by", "error_bound", "sample_index"]
_RESULT += FIELDS.names
_SAMPLE = ["text", "ended_by", "generated_tokens", "reward"]


def read_questions(
    run: RunFolder, index: SampleIndex, rows: Collection[int], each: int
) -> Iterator[Json]:
    """Read these questions in the data's order, each with up to `each` samples."""
    finder = AnswerFinder(run)
    columns = [*_SAMPLE, "calls", "tool_calls"] if run.job.sampling.tools else _SAMPLE
    for part in sorted({row // run.manifest.part_rows for row in rows}):
        span = run.manifest.rows(part)
        positions = sorted(row - span.start for row in rows if row in span)
        of_results = [*dict.fromkeys([*_RESULT, *RESULT_COLUMNS, "answer_rules"])]
        results = read_rows(run.folder, part_path("results", part), positions, of_results)
        of_questions = [*_ASKED, *question_columns(run)]
        questions = read_rows(run.folder, part_path("questions", part), positions, of_questions)
        tallies = [Tally(run, *pair) for pair in zip(results, questions, strict=True)]
        picked = {}
        for result, tally in zip(results, tallies, strict=True):
            first = result["sample_index"] if run.job.is_scored else None
            varied = _varied(tally.places, result["samples_correct"])
            picked[result["row"]] = sorted(varied, key=lambda i: i != first)[:each]
        wanted = [(row, sample_index) for row in picked for sample_index in picked[row]]
        stored = {
            (sample["row"], sample["sample_index"]): sample
            for table in read_columns(run.folder, index, wanted, columns)
            for sample in table.to_pylist()
        }
        if len(stored) < len(wanted):
            raise InputError(
                f"{run.folder} has lost samples that its results count, so no report can be "
                "written. Run its job again with the same --out to draw them."
            )
        written = finder.written_tallies(results, partial(read_columns, run.folder, index))
        for result, question, tally in zip(results, questions, tallies, strict=True):
            row = result["row"]
            yield {
                **{name: result[name] for name in _RESULT if name in result},
                **{name: question.get(name) for name in _ASKED},
                **_vote(run, result, tally, written.get(row, {})),
                "samples": [
                    _sample(run, finder, stored.pop((row, i)), result, question, tally)
                    for i in picked[row]
                ],
            }


def _vote(run: RunFolder, result: Json, tally: Tally, written: Mapping[str, str]) -> Json:
    """Return the winner and the tally, as `tally.js` shows them."""
    most = _SHOWN_ANSWER if run.manifest.kind in WHOLE else sys.maxsize

    def shown(answer: str | None) -> str | None:
        return answer and clip(written.get(answer, answer), most)

    return {
        "answer": shown(result["answer"]),
        "tally": {
            "groups": [
                {"answer": shown(entry["answer"]), "votes": entry["votes"], **vars(group)}
                for entry, group in zip(result["tally"], tally.groups, strict=True)
            ],
            "abstained": vars(tally.abstained),
            "members": [{"name": name, "samples": n} for name, n in tally.members.items()],
            "winner": tally.winner,
            "why": tally.why_it_won(),
        },
        "right_samples": (result["samples_correct"] or []).count(True),
    }


def _sample(
    run: RunFolder, finder: AnswerFinder, stored: Json, result: Json, question: Json, tally: Tally
) -> Json:
    index, calls = stored["sample_index"], calls_of(stored.get("calls"))
    where, answer = finder.find(stored, result["answers"][index], question["choices"])
    sample = {
        "index": index,
        **_in_pieces(stored["text"], where, calls),
        "answer": "" if answer and run.manifest.kind in WHOLE else answer,
        "ballot": tally.places[index],
        "found_by": result["answer_rules"][index],
        "right": result["samples_correct"][index] if result["samples_correct"] else None,
        "ended_by": stored["ended_by"],
        "generated_tokens": stored["generated_tokens"],
        "reward": None if stored["reward"] is None else f"{stored['reward']:.4g}",
    }
    if calls:
        sample |= {"calls": calls, "tool_calls": stored["tool_calls"]}
    if members := question.get("ballot_members"):
        sample["member"] = list(tally.members)[members[index]]
    if scores := result.get("samples_scores"):
        outputs = tally.outputs_of(index)
        sample["scores"] = [
            score | {"output": None, "outputs": outputs}
            if outputs and score["name"] == OUTPUTS
            else score
            for score in scores[index]
        ]
    return sample


def add_typesetting(question: Json, marks_answer: bool, folded_characters: int) -> bool:
    """Typeset a question, and return False if `folded_characters` were too few for all of it."""
    samples, is_complete = question["samples"], True
    groups = question["tally"]["groups"]
    short = [question["gold"], *(each["answer"] for each in (*groups, *samples))]
    question["typeset"] = [
        *((text, tree) for text in dict.fromkeys(short) if (tree := typeset_answer(text))),
        *((text, tree) for text in question["choices"] or () if (tree := typeset_answer(text))),
    ]
    question["question_tree"] = typeset_text(question["question"])
    for sample in samples:
        folded, before, answer, after = sample["text"]
        span = (len(before), len(before) + len(answer)) if answer and marks_answer else None
        if calls := sample.pop("calls", None):
            _typeset_with_calls(sample, calls, marks_answer)
            continue
        sample["tree"] = typeset_text(before + answer + after, span)
        if len(folded) <= folded_characters:
            sample["folded_tree"] = typeset_text(folded)
            folded_characters -= len(folded)
        else:
            is_complete = False
    return is_complete


def _typeset_with_calls(sample: Json, calls: Sequence[ToolCall], marks_answer: bool) -> None:
    """Set each call and its output in place, without the template's text around them."""
    folded, before, answer, _ = sample["text"]
    text, fold, at = "".join(sample["text"]), len(folded), len(folded) + len(before)

    def words(start: int, end: int) -> list[Node]:
        if not text[start:end].strip():
            return []
        has_answer = marks_answer and answer and start <= at < end
        span = (at - start, at - start + len(answer)) if has_answer else None
        return typeset_parts(text[start:end], span)

    folded_tree: list[Any] = ["div", {}]
    tree: list[Any] = ["div", {}]
    for (start, end), made in between_calls(text, calls):
        folded_tree += words(start, min(end, fold))
        tree += words(max(start, fold), end)
        for call in made:
            output = [["samp", {}, call.output]] if call.output else []
            (folded_tree if end < fold else tree).append(
                ["figure", {}, ["pre", {}, call.code.strip("\n")], *output]
            )
    sample |= {"tree": tree, "folded_tree": folded_tree}


def _in_pieces(text: str, answer: Span | None, calls: Sequence[ToolCall] = ()) -> Json:
    """Split a text into what is folded, what precedes the answer, the answer, and what follows.

    The page gets pieces and not offsets, because a browser counts characters differently.
    """
    start, end = answer or (len(text), len(text))
    own = OwnText(text, calls)
    own_reply = reply_span(own.text)
    reply, reply_end = own.in_sample(own_reply)
    fold = min(reply if reply_end > reply else len(text), start)
    is_thinking = bool(text[:fold].strip())
    if calls and not _MARKER.sub("", own.text[: own_reply[0]]).strip():  # it begins with a call
        fold, is_thinking = 0, False
    if start - fold > LONGEST_REPLY:
        latest = start - _BEFORE_ANSWER
        paragraph = text.rfind("\n\n", start - LONGEST_REPLY, latest)
        fold, is_thinking = paragraph + 2 if paragraph >= 0 else latest, False
    elif not is_thinking:
        fold = 0
    pieces = [text[:fold], text[fold:start], text[start:end], text[end:]]
    return {"text": pieces, **({"thinks": True} if is_thinking else {})}


def _varied(votes: Sequence[int | None], right: Sequence[bool | None] | None) -> list[int]:
    """Order sample indices so that any prefix covers the most answers.

    The commonest answer comes first, a right one next, and the rest by votes.
    """
    voters: dict[int | None, list[int]] = {}
    for sample_index, vote in enumerate(votes):
        voters.setdefault(vote, []).append(sample_index)
    places = (
        (turn, vote is None, -len(group), sample_index)
        for vote, group in voters.items()
        for turn, sample_index in enumerate(group)
    )
    order = [place[-1] for place in sorted(places)]
    lead = [*order[:1], *[i for i in order if right and right[i]][:1]]
    return [*dict.fromkeys([*lead, *order])]
