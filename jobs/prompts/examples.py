"""Few-shot examples: questions, each with the reply that the model should imitate."""

import re
from typing import Any

from ..answer_format import STRUCTURED, WHOLE, AnswerFormat
from ..answers import Extractor, LabelReader, normalise_gold
from ..data import names
from ..data.asked.choices import GoldMeaning
from ..data.columns.layout import PROMPT, Columns
from ..data.dataset import Dataset
from ..data.images.columns import ImageColumns
from ..data.question import Example, Question
from ..data.rows import Reading, Row, composed, get
from ..data.shuffle import settled
from ..data.sources import source_rows
from ..errors import InputError
from ..spec import Job
from ..spec.sections.answers import AnswersSpec
from ..spec.sections.inputs import DataSpec, ExamplesSpec
from .rendering import shows_choices

_KEY = "prompt.examples"


def read_examples(job: Job, fields: tuple[str, ...], questions: Dataset) -> list[Example]:
    """Read the examples. A data set gives one extra, to replace an example that is the question."""
    given = job.prompt.examples
    if isinstance(given, list):
        if turns := _turns(given):
            return turns
        reading = Reading(DataSpec(source=_KEY), _KEY, fields=fields)
        rows = [Row(item, _KEY, f"item {number}") for number, item in enumerate(given, 1)]
    elif given.count:
        splits = ("train", "dev", "validation")
        reading = Reading(_source(job.data, given), _KEY, splits, fields)
        source = source_rows(reading)
        rows = [row for _, row in zip(range(given.count + 1), source, strict=False)]
        if len(rows) < given.count:
            raise InputError(
                f"{_KEY}.count is {given.count}, but their source has {len(rows)} rows. Lower it."
            )
    else:
        rows = []
    if not rows:
        return []
    examples = _from_rows(rows, reading, job, questions)
    questions.notes.extend(note for note in reading.notes if note not in questions.notes)
    return examples


def _turns(items: list[dict[str, Any]]) -> list[Example]:
    """Read examples that are written as chat messages."""
    if items and all(item.keys() == {"role", "content"} for item in items):
        if [item["role"] for item in items] != ["user", "assistant"] * (len(items) // 2):
            raise InputError(f"{_KEY} must alternate user and assistant. Use prompt.system too.")
        pairs = [(q["content"], a["content"]) for q, a in zip(items[::2], items[1::2], strict=True)]
    elif all(item.keys() == {"user", "assistant"} for item in items):
        pairs = [(item["user"], item["assistant"]) for item in items]
    else:
        return []
    return [Example(Question(str(q), None, None), str(a), verbatim=True) for q, a in pairs]


def _source(data: DataSpec, given: ExamplesSpec) -> DataSpec:
    own = given.model_dump(include={"source", "config", "question", "gold"}, exclude_none=True)
    if given.source in (None, data.source):
        return data.model_copy(update={"id": False, "split": given.split, **own})
    return DataSpec(**own, split=given.split, id=False, gold_as=data.gold_as)


def _from_rows(rows: list[Row], reading: Reading, job: Job, data: Dataset) -> list[Example]:
    columns = Columns(rows, reading)
    inherited = {
        key: value
        for key in ("question", "gold", "choices", "wrong_choices")
        if (value := getattr(job.data, key)) and getattr(reading.spec, key) is None
        and all(map(columns.has, [value] if isinstance(value, str) else value))
    }  # fmt: skip
    if job.data.wrong_choices is False or not shows_choices(job):
        inherited["wrong_choices"] = job.data.wrong_choices or False
    inherited["fetch_images"] = job.data.fetch_images
    if job.data.images is False:
        inherited["images"] = False
    reading.spec = reading.spec.model_copy(update=inherited)
    reading.needs_question, reading.whole_replies = not reading.fields, True
    reading.objects = job.answers.kind == "json"
    layout = columns.layout()
    for name in reading.fields:
        if not columns.has(name):
            raise columns.missing(name, PROMPT)
    worked = getattr(job.prompt.examples, "reasoning", None)
    if worked and not columns.has(worked):
        raise columns.missing(worked, f"{_KEY}.reasoning")
    worked = worked or columns.usual((*names.REASONING, "answer"), [layout.gold or ""])
    images = ImageColumns(columns, layout, reading)
    questions = [data.images.question(row, layout, images, reading) for row in rows]
    meaning = GoldMeaning()
    for row, question in zip(rows, questions, strict=True):
        if question.fault:
            raise row.refuse(f"cannot be an example. {question.fault}")
        if question.gold is None:
            raise row.refuse("has no answer to show. Give every example a question and an answer.")
        if question.choices:
            meaning.see(question.gold, question.choices, row, get(row, layout.gold))
    if meaning.is_in_doubt:  # a few examples seldom settle it, and the questions may have
        gold_as = "position" if data.gold_as == "position" else "index"
        reading.note(f"A number in an example's gold is read as data.gold_as={gold_as} reads it.")
    else:
        gold_as = meaning.decide(reading)
    for number, question in enumerate(questions):
        settled(question, f"example {number}", gold_as, layout, job.data)
    labels = LabelReader(job.answers.labels) if job.answers.kind in STRUCTURED else None
    return [
        Example(question, _reply(_answer(question, labels), composed(get(row, worked)) or "", job))
        for row, question in zip(rows, questions, strict=True)
    ]


def _answer(question: Question, labels: LabelReader | None) -> str:
    """Return the gold as a model should write it. `labels` is given for structured answers."""
    gold = question.gold or ""
    if labels:
        return labels.label(gold) or gold
    if question.choices and re.fullmatch(r"\d+|\[[\d, ]+\]", gold):
        return normalise_gold(gold, "choice", question.choices) or gold
    return {"true": "yes", "false": "no"}.get(gold, gold)


def _reply(answer: str, reasoning: str, job: Job) -> str:
    """Write an example's reply: reasoning if the style has it, then the answer in its tags."""
    cot, template = job.prompt.style == "cot", job.prompt.user
    if job.answers.kind in WHOLE:
        is_chat = job.answers.kind == "code" and job.prompt.chat is not False
        return f"```python\n{answer.rstrip()}\n```" if is_chat and "```" not in answer else answer
    if job.answers.kind in STRUCTURED:
        return (
            f"{reasoning.strip()}\n<finalanswer>{answer}</finalanswer>".strip() if cot else answer
        )
    answer = re.sub(r"<<[^<>]*=[^<>]*>>", "", answer).strip()  # GSM8K's calculator notes
    asks_for_tags = template is None or "{instruction}" in template or "finalanswer" in template
    if not asks_for_tags or "<finalanswer>" in answer:
        return f"{reasoning.strip()}\n{answer}".strip() if cot else answer
    if "####" in answer:
        steps, _, answer = answer.rpartition("####")
        reasoning = reasoning or steps
    elif (found := Extractor(AnswersSpec(), AnswerFormat()).read(answer)).marked and found.span:
        reasoning, answer = reasoning or answer, answer[slice(*found.span)]
    tagged = f"<finalanswer>{answer.strip()}</finalanswer>"
    return f"{reasoning.strip()}\n{tagged}".strip() if cot else tagged
