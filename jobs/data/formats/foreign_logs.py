"""Other tools' logs, as rows of recorded samples."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..rows import Reading, Row, get


def is_harness_log(row: Row) -> bool:
    return {"doc_id", "resps"} <= row.values.keys()


def is_batch_output(row: Row) -> bool:
    return "custom_id" in row.values and bool({"response", "error"} & row.values.keys())


def harness_rows(rows: Iterator[Row], reading: Reading) -> Iterator[Row]:
    """Read lm-evaluation-harness's `--log_samples`, which repeats a question for each filter."""
    reading.note("Reading a sample log of lm-evaluation-harness.")
    reading.prints_lists = True
    file, seen = "", set[bytes]()
    for row in rows:
        if row.file != file:
            file, seen = row.file, set()
        values, requests = row.values, get(row, "resps")
        if not isinstance(requests, list):
            raise row.refuse("has no list in resps. Remove the line, or write the log again.")
        texts = [text for r in requests for text in (r if isinstance(r, list) else [r])]
        # A rolling log-likelihood is printed as text. Its request alone has no second argument.
        asked = get(row, "arguments.gen_args_0")
        is_rolling = isinstance(asked, dict) and "arg_1" not in asked
        if is_rolling or not all(isinstance(text, str) for text in texts):
            raise row.refuse(
                "holds log-likelihoods, not generated text. Log a generate_until task instead."
            )
        mark = hashlib.blake2b(ascii([get(row, "doc_id"), texts]).encode(), digest_size=8).digest()
        if mark in seen:
            continue
        seen.add(mark)
        # Every task numbers its questions from 0, and each has a file of its own.
        task = re.sub(r"^samples_|(_\d{4}-\d\d-\d\dT[\d.-]+)?\.json.*", "", os.path.basename(file))
        name = f"{task}/{get(row, 'doc_id')}" if reading.files > 1 else get(row, "doc_id")
        doc = values["doc"] if isinstance(values.get("doc"), dict) else {}
        if "instruction_id_list" in doc:
            reading.note(f"{task} is checked by rules, as IFEval is: its target is no gold.")
            values = {**values, "target": None}
        ours = {"question_id": name, "gold": values.get("target"), "samples": texts, "task": task}
        yield replace(row, values={**doc, **values, **ours})


def batch_rows(rows: Iterator[Row], reading: Reading) -> Iterator[Row]:
    """Read the output file of OpenAI's Batch API, which has one row for each request."""
    reading.note("Reading OpenAI batch output.")
    failed = 0
    for row in rows:
        samples = _replies(row)
        failed += not samples
        ours = {"question_id": get(row, "custom_id"), "samples": samples}
        ours |= {"model": model} if (model := get(row, "response.body.model")) else {}
        rest = {key: value for key, value in row.values.items() if key not in ("response", "error")}
        yield replace(row, values={**rest, **ours})
    if failed:
        reading.note(f"{failed:,} of the batch's requests failed, and gave no sample.")


def _replies(row: Row) -> list[dict[str, Any]]:
    def listed(path: str) -> list[dict[str, Any]]:
        items = get(row, f"response.body.{path}")
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []

    if choices := listed("choices"):
        # Usage is for the whole request, so it is a sample's length only when there is one.
        tokens = get(row, "response.body.usage.completion_tokens") if len(choices) == 1 else None
        choices.sort(key=lambda choice: choice.get("index") or 0)
        return [{**choice, "tokens": tokens} for choice in choices]
    if output := listed("output"):  # the Responses API
        parts = [p for item in output if item.get("type") == "message" for p in item["content"]]
        return [
            {
                "text": "".join(part.get("text") or "" for part in parts),
                "tokens": get(row, "response.body.usage.output_tokens"),
                "finish_reason": get(row, "response.body.incomplete_details.reason") or "stop",
            }
        ]
    return []
