"""Questions from any source, as the rows of a run's `questions/`. Memory stays bounded."""

import hashlib
import itertools
import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pydantic_core import to_json

from ..answer_format import WHOLE
from ..answers import decide_format
from ..data.asked.choices import lettered
from ..data.columns.keep import kept_array
from ..data.dataset import LARGEST_UNUSED_ROW, Dataset
from ..data.question import Question
from ..data.recorded.samples import Recorded
from ..data.rows import Reading, characters, fold_name
from ..errors import InputError
from ..interrupts import check_cancelled
from ..spec import Job
from ..spec.sections.inputs import OWN_FIELDS
from ..store import schemas
from ..store.contents.images import without_marks
from .chat_template import uses_chat
from .examples import read_examples
from .images import add_image_tokens
from .rendering import Prompter, is_same, shows_choices
from .templates import fields_of
from .tokenizing import PromptTokenizer

# Python objects are many times the size of their Arrow form, so few are alive at once.
_BATCH_BYTES, _ROW_BYTES, _BATCHES_AHEAD = 1 << 19, 512, 2
_Entry = tuple[int, str, Question]
_Records = list[dict[str, Any]]


def read_questions(job: Job) -> Dataset:
    """Read and check the job's data, which for the `replay` engine is recorded samples."""
    code, own_grader = job.answers.kind == "code", "answers.grader" in job.functions
    plain = Reading(
        job.data,
        code=code,
        objects=job.answers.kind == "json",
        graded_otherwise=code or own_grader,
        needs_rows=job.is_scored,
        needs_tests=own_grader,
        whole_replies=job.answers.kind in (*WHOLE, "json") or bool(job.answers.grader),
        model=job.model,
    )
    if job.is_recorded:
        return Dataset(replace(plain, recorded=True, needs_question=False))
    user = job.prompt.user
    fields = list(dict.fromkeys([*fields_of(job.prompt.system), *fields_of(user)]))
    reading = replace(
        plain,
        fields=tuple(name for name in fields if name not in OWN_FIELDS),
        needs_question=not user or "question" in fields,
        shows_choices=shows_choices(job),
    )
    questions = Dataset(reading)
    is_fixed = user and not reading.fields and not {"question", "choices"} & {*fields}
    if is_fixed and not (questions.images or questions.images.failed):
        raise InputError(
            "prompt.user has no field, so every question would get the same prompt. "
            "Put {question} in it, in single braces."
        )
    if "choices" in fields and not questions.has_choices:
        raise InputError(
            "The prompt has {choices}, and the questions have no options. "
            "Set data.choices, or take the field out."
        )
    questions.examples = read_examples(job, reading.fields, questions)
    questions.notes.extend(_prompt_notes(job, questions, fields))
    return questions


def _prompt_notes(job: Job, questions: Dataset, fields: list[str]) -> Iterator[str]:
    prompt, layout = job.prompt, questions.layout
    if layout.gold and fold_name(layout.gold) in map(fold_name, fields):
        yield f"The prompt shows the model the gold, in {{{layout.gold}}}."
    if prompt.user and questions.has_choices and not {"choices", *layout.choices} & {*fields}:
        first = next(question for _, _, question in questions if question.choices)
        is_in_text = all(option in (first.text or "") for option in first.choices or ())
        if not (first.images and (is_in_text or not first.text)):  # or they are in the image
            yield "The prompt does not show the options. Add {choices} to prompt.user."
    lacks_instruction = "instruction" not in fields and not job.answers.has_form
    if prompt.user and prompt.style == "direct" and lacks_instruction:
        yield "prompt.style reaches the model only through {instruction} in prompt.user."
    if prompt.chat is False and not job.sampling.stop:
        yield "A base model writes on past its answer. Set sampling.stop to save those tokens."
    if questions.has_messages and not (prompt.user or layout.keeps_reply or job.answers.has_form):
        yield (
            "The data's messages are sent unchanged, so nothing asks the model to mark its final "
            "answer. To ask for that, set prompt.user='{question} {instruction}'."
        )
    if questions.examples:
        shown = {example.question.text: example.question for example in questions.examples}
        if any(q.text in shown and is_same(shown[q.text], q) for _, _, q in questions):
            yield "Some examples are also questions. None is shown before itself."


def question_tables(
    questions: Dataset, job: Job, tokenizer: Any, part_rows: int, processor: Any = None
) -> Iterator[pa.Table]:
    """Yield `schemas.QUESTIONS` and the `keep` columns, `part_rows` rows to a table."""
    kept = questions.kept.fields()
    schema = pa.schema([*schemas.QUESTIONS, *kept.values()])
    several_right = _has_several_right(questions, job)
    prompter = Prompter(job, questions.examples, tokenizer, several_right, processor is not None)

    def records(entries: list[_Entry]) -> _Records:
        batch = [_own_columns(*entry) for entry in entries]
        asked = [question for _, _, question in entries]
        if questions.most_samples:
            for values, question in zip(batch, asked, strict=True):
                values |= _recorded_columns(question, questions.recorded(values["row"]) or [])
                values["prompt_images"] = questions.images.usable(question.images)
            return batch
        for values, question, prompt in zip(batch, asked, prompter.render(asked), strict=True):
            values["messages"], values["prompt"], values["prompt_images"] = prompt
            values["prompt_fault"] = question.fault
            if question.text is None:
                fields = " ".join(question.fields.values())
                values["question"] = without_marks(fields, question.images)
        return batch

    batches: Iterator[_Records] = map(records, _batches(questions, part_rows))
    if tokenizer is not None and not questions.most_samples:
        batches = _with_tokens(batches, PromptTokenizer(tokenizer, uses_chat(job, tokenizer)))
    else:
        batches = map(_with_text_hashes, batches)
    part = []
    for batch in batches:
        if not questions.most_samples:
            _count_images(batch, questions, processor)
        own = pa.RecordBatch.from_pylist(batch, schemas.QUESTIONS).columns
        own += [kept_array([v["keep"].get(name) for v in batch], f) for name, f in kept.items()]
        part.append(pa.record_batch(own, schema))
        if (done := batch[-1]["row"] + 1) % part_rows == 0 or done == questions.count:
            yield pa.Table.from_batches(part, schema)
            part = []


def _batches(questions: Dataset, part_rows: int) -> Iterator[list[_Entry]]:
    """Yield the questions in batches of bounded size, none of which crosses the end of a part."""
    examples = sum(len(each.reply) + _size(each.question) for each in questions.examples)
    shared = _ROW_BYTES + examples + questions.recorded_bytes // questions.count
    batch, size = [], 0
    for entry in questions:
        row, _, question = entry
        batch.append(entry)
        size += shared + _size(question)
        if size >= _BATCH_BYTES or (row + 1) % part_rows == 0 or row + 1 == questions.count:
            check_cancelled()
            yield batch
            batch, size = [], 0


def _size(question: Question) -> int:
    """Estimate a question's bytes. Only a very large question lacks `row_json`."""
    row = len(question.row_json) if question.row_json else LARGEST_UNUSED_ROW
    return row + characters(question.keep)


def _own_columns(row: int, question_id: str, question: Question) -> dict[str, Any]:
    return {
        "row": row,
        "question_id": question_id,
        "question": question.text and without_marks(question.text, question.images),
        "gold": question.gold,
        "choices": question.choices,
        "other_golds": question.other_golds or None,
        "row_json": question.row_json,
        "keep": question.keep,
    }


def _with_tokens(batches: Iterator[_Records], tokenize: PromptTokenizer) -> Iterator[_Records]:
    """Add each prompt's token ids. A thread makes them while the next batches are worded."""
    with ThreadPoolExecutor(1) as thread:
        begun = (
            (records, thread.submit(tokenize, [values["prompt"] or "" for values in records]))
            for records in batches
        )
        ahead = deque(itertools.islice(begun, _BATCHES_AHEAD))
        while ahead:
            ahead.extend(itertools.islice(begun, 1))
            records, encoded = ahead.popleft()
            for values, ids in zip(records, encoded.result(), strict=True):
                values["prompt_token_ids"], values["prompt_hash"] = ids, _hash_of_ids(ids)
            yield records


def _with_text_hashes(records: _Records) -> _Records:
    for values in records:
        if "prompt_hash" not in values:
            values["prompt_hash"] = _hash(values["prompt"] or values["messages"])
    return records


def _count_images(records: _Records, questions: Dataset, processor: Any) -> None:
    """Include its images in the token ids and the hash of each prompt that has any."""
    if records := [v for v in records if v["prompt_images"] or v["prompt_fault"]]:
        add_image_tokens(records, questions.images, processor)
    for values in records:
        values["prompt_images"] = questions.images.usable(values["prompt_images"])
        seen = values["prompt_token_ids"] or values["messages"]
        values["prompt_hash"] = _hash([seen, values["prompt_images"]])


def _has_several_right(questions: Dataset, job: Job) -> bool:
    """Whether any gold names several options. Every prompt then says so, or it would be a hint."""
    if questions.most_samples or not (questions.has_choices and questions.graded):
        return False
    golds = ((q.gold, q.choices) for _, _, q in questions if q.gold and q.choices)
    first = list(itertools.islice(golds, 1))  # with no gold, `decide_format` allows several
    return bool(first) and decide_format(job.answers, itertools.chain(first, golds)).several_options


def _recorded_columns(question: Question, samples: list[Recorded]) -> dict[str, Any]:
    texts = [sample.text for sample in samples]
    columns: dict[str, Any] = {"recorded_samples": texts}
    if question.messages:
        columns["messages"] = question.turns
    elif question.earlier:
        asked = "\n".join(filter(None, (question.text, lettered(question.choices))))
        columns["messages"] = [*question.earlier, {"role": "user", "content": asked}]
    for name, index in (("recorded_tokens", 1), ("recorded_rewards", 2), ("recorded_truncated", 3)):
        values = [sample[index] for sample in samples]
        columns[name] = values if any(value is not None for value in values) else None
    return columns | {"prompt_hash": _hash([question.text, question.choices, samples])}


def _hash(seen: Any) -> str:
    """Hash a prompt. A resume compares this with the stored hash, so the recipe must not change."""
    return hashlib.sha256(json.dumps(seen).encode()).hexdigest()[:32]


def _hash_of_ids(ids: list[int]) -> str:
    """Return `_hash(ids)`, computed several times faster."""
    return hashlib.sha256(to_json(ids).replace(b",", b", ")).hexdigest()[:32]
