"""The object or the label that a reply gives. What does not fit the job's form abstains."""

import json
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ...errors import InputError
from ..kinds.fields import spell_object, value_key
from .finding import Answer, answer_of
from .json_replies import documents
from .reply import Reply

MISFIT = Answer(None, "misfit")
OPENING, CLOSING = "<finalanswer>", "</finalanswer>"
_TAGGED = re.compile(f"{OPENING}([^<]*(?:(?!{OPENING}|{CLOSING})<[^<]*)*){CLOSING}")
_CLOSES = re.compile(rf"[\s`]*{CLOSING}")


def parse_object(text: str) -> dict[str, Any] | None:
    """Return the object that `text` is, in JSON's notation or in Python's."""
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        found = documents(text)
        value = found[0].value if found and found[0].source == text.strip() else None
    return value if isinstance(value, dict) else None


def _checker(schema: Mapping[str, Any]) -> Callable[[Any], bool]:
    """Return a function that says whether a value fits. No address in the schema is fetched."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(dict(schema), offline=True).is_valid
    except jsonschema_rs.ValidationError as error:
        place = ".".join(["answers.schema", *map(str, error.instance_path)])
        fix = "A $ref must point inside it." if "$ref" in json.dumps(schema) else "Correct it."
        raise InputError(f"{place} is not valid JSON Schema: {error.message}. {fix}") from None


class ObjectReader:
    def __init__(self, schema: Mapping[str, Any] | None) -> None:
        self._fits = _checker(schema) if schema else None

    def bare(self, text: str, offset: int = 0, found_by: str = "json") -> Answer | None:
        """Read a text that is nothing but an object. Markers inside its strings are only text."""
        stripped = text.strip()
        if stripped[:1] + stripped[-1:] != "{}" or (value := parse_object(stripped)) is None:
            return None
        start = offset + text.index("{")
        return self._answer(value, found_by, (start, start + len(stripped)))

    def read(self, reply: Reply, truncated: bool) -> Answer:
        """Read the last object in answer tags, or else the last object of the reply."""
        text = reply.text
        start, tagged = max(text.rfind(OPENING), 0), _last_tagged(text)
        if tagged and (bare := self.bare(tagged[1], reply.start + tagged.start(1), "tag")):
            return bare
        if tagged and "{" in tagged[1]:
            start, text = tagged.start(1), text[: tagged.end()]
        elif "{" not in text[start:]:
            start = 0
        found = [each for each in documents(text[start:]) if "{" in each.source]
        if not found:
            return Answer(None, "truncated" if truncated else "none")
        last, offset = found[-1], reply.start + start
        is_tagged = bool(_CLOSES.match(text, start + last.end))
        # In a reply that was cut off, an object among other text may be a draft.
        if truncated and not is_tagged and (last.value is None or text.strip() != last.source):
            return Answer(None, "truncated")
        span = offset + last.start, offset + last.end
        return self._answer(last.value, "tag" if is_tagged else "json", span)

    def _answer(self, value: Any, found_by: str, span: tuple[int, int]) -> Answer:
        if (text := spell_object(value)) is None:
            return Answer(None, "unreadable")
        answer = answer_of(text, found_by, True, span)
        if self._fits and not self._fits(json.loads(answer.value or "")):
            return MISFIT
        return answer


class LabelReader:
    def __init__(self, labels: Sequence[str]) -> None:
        self._labels: dict[Hashable, str] = {}
        for label in labels:
            if earlier := self.label(label):
                raise InputError(
                    f"answers.labels has {earlier!r} and {label!r}, which read as one answer. "
                    "Remove or rename one."
                )
            self._labels[value_key(label)] = label

    def label(self, text: str) -> str | None:
        """Return the label that a text is, as the job spells it."""
        return self._labels.get(value_key(text))

    def stated(self, reply: Reply, truncated: bool) -> Answer | None:
        """Read the label that the reply's last tags hold, or that is the whole reply."""
        if tagged := _last_tagged(reply.text):
            found_by, (start, end) = "tag", tagged.span(1)
        elif truncated:  # "bill" may have been going to be "billing"
            return None
        else:
            found_by, start, end = "label", 0, len(reply.text)
        label = self.label(reply.text[start:end].strip())
        span = reply.start + start, reply.start + end
        return None if label is None else answer_of(label, found_by, True, span)


def _last_tagged(text: str) -> re.Match[str] | None:
    end = text.rfind(CLOSING)
    return _TAGGED.match(text, max(text.rfind(OPENING, 0, end), 0)) if end >= 0 else None
