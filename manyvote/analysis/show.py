"""All that a run holds about one question, as plain data. The run need not be finished."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from ..jobs.report.tally import RESULT_COLUMNS, Tally, question_columns
from ..jobs.report.written import AnswerFinder
from ..jobs.results.ensemble.names import member_names
from ..jobs.runs.inspection.logits import Logits, logits
from ..jobs.runs.inspection.lookup import find_row, find_samples, read_row, stored_indices
from ..jobs.store.manifest import SUMMARY_FILE
from ..jobs.store.run_folder import RunFolder
from ..jobs.store.schemas import FIELDS

Json = dict[str, Any]

_QUESTION = [
    "question_id",
    "row",
    "question",
    "gold",
    "other_golds",
    "choices",
    "messages",
    "prompt",
    "prompt_images",
]
_VOTE = ["answer", "correct", "votes", "num_samples", "agreement", "tied", "tally"]
_VOTE += ["stopped_by", "error_bound", "error", "sample_index"]
_BY_SAMPLE = {"answer": "answers", "rule": "answer_rules", "correct": "samples_correct"}
_SAMPLE = ["sample_index", "text", "ended_by", "stop_reason", "generated_tokens", "seed"]


def describe_question(
    run: RunFolder,
    question_id: str,
    sample_index: int | None = None,
    temperature: float | None = None,
) -> Json:
    """Describe a question.

    With a `temperature`, add one sample's steps, by default the winner's.
    """
    row = find_row(run, question_id)
    question = read_row(run, "questions", row, _QUESTION)
    finished = run.folder.exists(SUMMARY_FILE)
    columns = [*dict.fromkeys(["row", *_VOTE, *_BY_SAMPLE.values(), *RESULT_COLUMNS])]
    for_tally = read_row(run, "questions", row, question_columns(run))
    members, finder = for_tally.get("ballot_members"), AnswerFinder(run)
    if images := question.pop("prompt_images", None):
        question["images"] = [f"{run.folder}/{name}" for name in images]
    result: Json = read_row(run, "results", row, columns) if finished else dict.fromkeys(columns)
    used = result["num_samples"] or 0
    if sample_index is not None:
        indices = [sample_index]
    else:
        indices = list(range(used)) or stored_indices(run.folder, row)
        if temperature is not None:
            indices = [result["sample_index"]] if used else indices[:1]
    names = [*_SAMPLE] if run.job.sampling.thinking_budget is None else [*_SAMPLE, "forced"]
    names += ["tool_calls", "calls"] if run.job.sampling.tools else []
    samples = find_samples(run, row, indices, names).select(names).to_pylist() if indices else []
    grades = result["samples_correct"]
    tally = Tally(run, result, for_tally) if used else None
    for sample in samples:
        index = sample["sample_index"]
        sample["voted"] = index < used
        for name, column in _BY_SAMPLE.items():
            sample[name] = result[column][index] if index < used and result[column] else None
        sample["ungraded"] = bool(sample["voted"] and grades) and sample["correct"] is None
        sample["as_written"] = finder.find(sample, sample["answer"], question["choices"])[1]
        if members:
            sample["member"] = run.manifest.members[members[index]].run
            sample["member_name"] = member_names(run.manifest.members)[members[index]]
        if tally and index < used and result.get("samples_scores"):
            sample["scores"] = result["samples_scores"][index]
            if outputs := tally.outputs_of(index):
                keys = ("input", "output", "samples")
                sample["outputs"] = [dict(zip(keys, each, strict=True)) for each in outputs]
        if temperature is not None:
            found = logits(run, question_id, index, temperature)
            sample |= {"temperature": temperature, "exact": found.exact, "steps": _steps(found)}
    vote = {name: result[name] for name in _VOTE}
    vote["ungraded"] = bool(grades) and result["correct"] is None
    if finished and run.manifest.kind == "json":
        vote |= read_row(run, "results", row, FIELDS.names)
        vote["field_agreement"] = dict(vote["field_agreement"])
    if tally:
        vote |= _explained(run, finder, result, tally)
    return {**question, "finished": finished, **vote, "samples": samples}


def _explained(run: RunFolder, finder: AnswerFinder, result: Json, tally: Tally) -> Json:
    """Describe the tally's groups. The last has the samples that abstained, if any did."""
    row = result["row"]

    def read(wanted: Sequence[tuple[int, int]], columns: Sequence[str]) -> list[pa.Table]:
        return [find_samples(run, row, [index for _, index in wanted], columns)]

    written = finder.written_tallies([result], read).get(row, {})
    groups = list(zip(result["tally"], tally.groups, strict=True))
    if unvoted := result["num_samples"] - sum(entry["votes"] for entry in result["tally"]):
        groups.append(({"answer": None, "votes": unvoted}, tally.abstained))
    return {
        "as_written": written.get(result["answer"], result["answer"]),
        "why_it_won": tally.why_it_won(),
        "samples_by_member": tally.members,
        "groups": [
            {
                "as_written": written.get(entry["answer"], entry["answer"]),
                "votes": entry["votes"],
                "won": place == tally.winner,
                **vars(group),
                "by_member": dict(zip(tally.members, group.by_member, strict=True)),
            }
            for place, (entry, group) in enumerate(groups)
        ],
    }


def _steps(found: Logits) -> list[Json]:
    def listed(array: NDArray[Any] | None, like: NDArray[Any]) -> Any:
        return (like * math.nan if array is None else array).tolist()

    def entry(names: list[str], values: Any) -> Json:
        # JSON has no NaN or infinity.
        known = (None if isinstance(v, float) and not math.isfinite(v) else v for v in values)
        return dict(zip(names, known, strict=True))

    names = ["token", "id", "logit", "probability", "logprob"]
    sampled = (found.tokens, found.token_ids, found.token_logits)
    top = (found.top_tokens, found.top_ids, found.top_logits)
    others = ["characters", "entropy", "aleatoric", "epistemic"]
    columns = [*sampled, found.token_probs, found.token_logprobs]
    columns += [getattr(found, name) for name in others]
    rows = zip(*(listed(column, found.token_probs) for column in columns), strict=True)
    tables = (listed(c, found.top_probs) for c in (*top, found.top_probs, found.top_logprobs))
    steps = []
    for row, table in zip(rows, zip(*tables, strict=True), strict=True):
        ranked = [entry(names, values) for values in zip(*table, strict=True)]
        # A server may list fewer than k alternatives.
        listed_top = [t for t in ranked if t["probability"] or t["id"] not in (None, -1)]
        steps.append(entry([*names, *others], row) | {"top": listed_top})
    if found.inserted is not None:
        for step, is_inserted in zip(steps, found.inserted.tolist(), strict=True):
            step |= {"inserted": is_inserted, "top": [] if is_inserted else step["top"]}
    return steps
