"""Training data from finished samples: chats of those that won a vote, and preference pairs."""

from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa

from ....jobs.store.run_folder import RunFolder
from ....jobs.store.schemas import RESULTS
from ....jobs.voting.support import signal_of, stored_signal
from .replies import ChatForm, Chats
from .samples import Json, Voted, vote_shares, winners, with_samples

_COLUMNS = ["text", "finish_reason", "calls"]
_ROW = RESULTS.field("row")


def chats_schema(form: ChatForm) -> pa.Schema:
    return pa.schema(
        [
            ("messages", form.turns),
            *form.tools,
            ("question_id", pa.string()),
            ("sample_index", pa.int32()),
            ("answer", pa.string()),
            ("agreement", pa.float64()),
        ]
    )


def pairs_schema(form: ChatForm) -> pa.Schema:
    """Return TRL's conversational preference format, with an explicit prompt."""
    return pa.schema(
        [
            *((name, form.turns) for name in ("prompt", "chosen", "rejected")),
            *form.tools,
            ("question_id", pa.string()),
            ("chosen_index", pa.int32()),
            ("rejected_index", pa.int32()),
            # TRL's reward trainer would put a column named `margin` into its loss.
            ("vote_margin", pa.float64()),
        ]
    )


def _is_decided(result: Json) -> bool:
    return result["answer"] is not None and not result["tied"]


def _agreeing(run: RunFolder, result: Json, only_correct: bool) -> list[int]:
    won = winners(run, result) if _is_decided(result) else ()
    # Programs that do the same on the vote's inputs may still differ on the tests.
    must_pass = only_correct and run.job.grades_by_sample
    return [
        index
        for index, has_won in enumerate(won)
        if has_won and (not must_pass or result["samples_correct"][index])
    ]


def _usable(run: RunFolder, voted: Voted, indices: Iterable[int]) -> list[int]:
    """Return the index of each distinct finished text. Leave out members with shuffled options."""
    firsts: dict[str, int] = {}
    members = voted.question.get("ballot_members")
    for index in indices:
        fits = not (members and run.manifest.members[members[index]].shuffled)
        if fits and voted.samples[index]["finish_reason"] == "stop":
            firsts.setdefault(voted.samples[index]["text"], index)
    return list(firsts.values())


def chats(
    run: RunFolder,
    parts: Iterable[pa.Table],
    per_question: int | None,
    only_correct: bool,
    form: ChatForm,
) -> Iterator[pa.Table]:
    of_run = Chats(run, form)
    for batch in with_samples(run, parts, lambda r: _agreeing(run, r, only_correct), _COLUMNS):
        examples = [
            {
                **voted.result,
                "sample_index": index,
                "messages": list(chain(*of_run.chat(voted, index))),
                "tools": of_run.tools,
            }
            for voted in batch
            for index in _usable(run, voted, voted.samples)[:per_question]
        ]
        yield pa.Table.from_pylist(examples, chats_schema(form).append(_ROW))


def _support(run: RunFolder, result: Json) -> list[float | None]:
    """Return what the vote went by: a sample's share of the votes, or else its score."""
    job = run.job
    if job.counts_votes and job.vote.method != "best_of_n":
        return vote_shares(run, result)
    signal = signal_of(job.vote.method, job, run.manifest.engine)
    scores = [
        next((score["value"] for score in own if stored_signal(score["name"]) == signal), None)
        for own in result.get("samples_scores") or ()
    ]
    return scores if any(score is not None for score in scores) else vote_shares(run, result)


def pairs(
    run: RunFolder,
    parts: Iterable[pa.Table],
    per_question: int | None,
    only_correct: bool,
    form: ChatForm,
    least: float,
) -> Iterator[pa.Table]:
    """Yield preference pairs. `least` is the smallest margin that a pair may have.

    The first pair is the winning sample against the losing sample with the least support. Each
    further pair takes the next sample on both sides. A sample that its grader gave no verdict is in
    no pair.
    """

    def wanted(result: Json) -> range:
        return range(result["num_samples"] if _is_decided(result) else 0)

    schema, of_run = pairs_schema(form).append(_ROW), Chats(run, form)
    for batch in with_samples(run, parts, wanted, _COLUMNS):
        examples = []
        for voted in (voted for voted in batch if voted.samples):
            result, grades = voted.result, voted.result["samples_correct"]
            support = {
                index: value
                for index, value in enumerate(_support(run, result))
                if value is not None and not (grades and grades[index] is None)
            }
            leaders = [i for i in _agreeing(run, result, only_correct) if i in support]
            leaders.sort(key=lambda index: index != result["sample_index"])
            agreeing = {*_agreeing(run, result, False)}
            losers = [
                index
                for index in sorted(support, key=support.__getitem__)
                if index not in agreeing and result["answers"][index] is not None
                if not (only_correct and grades[index])
            ]
            found = zip(_usable(run, voted, leaders), _usable(run, voted, losers), strict=False)
            for chosen, rejected in list(found)[: per_question or 1]:
                margin = round(support[chosen] - support[rejected], 9)
                if margin > 0 and margin >= least:
                    prompt, better = of_run.chat(voted, chosen)
                    examples.append(
                        {
                            "prompt": prompt,
                            "chosen": better,
                            "rejected": of_run.chat(voted, rejected)[1],
                            "tools": of_run.tools,
                            "row": result["row"],
                            "question_id": result["question_id"],
                            "chosen_index": chosen,
                            "rejected_index": rejected,
                            "vote_margin": margin,
                        }
                    )
        yield pa.Table.from_pylist(examples, schema)
