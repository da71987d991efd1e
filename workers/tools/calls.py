"""Reads the calls that a model's turn ends with. Transformers' response parser does the parsing."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...jobs.answers.extract.reply import without_thoughts
from ...jobs.prompts.tools import CallFormat

OUTPUT_FENCE = "```output"
"""A stop string, so that a model that writes fences does not make up its program's output."""
CALL_ENDS = ("}</tool_call>", "}\n</tool_call>")
"""Stop strings for a model that goes on after its call. A mere mention of the tags has no brace."""

_NAMED = {"function": {"name": "{name}", "arguments": "{content}"}}
_FIELDS: dict[CallFormat, dict[str, Any]] = {
    "json": {
        "open": "<tool_call>",
        "close": "</tool_call>",
        "content": "json",
        "content_args": {"allow_non_json": True},
        "transform": {"function": "{content}"},
    },
    "xml": {
        "open_pattern": r"<tool_call>\s*<function=(?P<name>[^>\n]+)>",
        "close": "</function>",
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"<parameter=(?P<key>\w+)>\n?(?P<value>.*?)</parameter>"},
        "transform": _NAMED,
    },
    "harmony": {
        "open_pattern": (
            r"(?:<\|start\|>assistant|\A)(?:<\|channel\|>\w+)? ?to=(?P<name>[\w.]+)"
            r"[^\n]{0,80}?<\|message\|>"
        ),
        "close": "<|call|>",
        "transform": _NAMED,
    },
}
_PROGRAM_START = re.compile(r"^[ \t]*```(?:i?python3?|py)[ \t]*\n|<tool_call>", re.M | re.I)
_PROGRAM = re.compile(r"(.*?)(?:```|</tool_call>)\s*", re.S)
_HOW_TO_CALL = 'Call the tool "python", with one argument: "code", a string.'


class Call(NamedTuple):
    code: str
    fault: str | None = None
    """Why it cannot be run. `code` is then whatever the model wrote."""


class Calls(NamedTuple):
    start: int
    """Where the first call begins in the turn."""
    calls: Sequence[Call]


class CallReader:
    def __init__(self, call_format: CallFormat, tokenizer: Any) -> None:
        from transformers.utils.chat_parsing import response_templates

        if call_format == "own":
            field = tokenizer.response_template["fields"]["tool_calls"]
        else:
            field = _FIELDS.get(call_format, _FIELDS["json"]) | {"repeats": True}
        spec = {"start_anchor": "\0", "fields": {"tool_calls": field}}
        self._template = response_templates.load_response_template(spec)

    def read(self, turn: str) -> Calls | None:
        """Return the calls in the model's own format. A call inside its thinking does not count."""
        from transformers.utils.chat_parsing import parse_response

        said = without_thoughts(turn)
        if not (first := self._template.fields["tool_calls"].open_re.search(said)):
            return None
        written = said[first.start() :]
        try:
            parsed = parse_response(written, self._template, prefix="").get("tool_calls")
        except (ValueError, KeyError):
            parsed = None
        listed = parsed if isinstance(parsed, list) else [parsed]
        return Calls(first.start(), [call_of(each, written) for each in listed])


def call_of(parsed: Any, written: str) -> Call:
    """Return a call in OpenAI's form as code. In place of JSON, a model may write bare code."""
    try:
        function = _decoded(parsed["function"])
        if isinstance(function, str):
            return Call(_encodable(function))
        name, arguments = function["name"], _decoded(function["arguments"])
        code = arguments if isinstance(arguments, str) else arguments["code"]
    except json.JSONDecodeError as error:
        return Call(_encodable(error.doc), f"The call is not valid JSON: {error}. {_HOW_TO_CALL}")
    except (KeyError, TypeError, RecursionError):
        return Call(_encodable(written), f"The call cannot be read. {_HOW_TO_CALL}")
    if str(name).removeprefix("functions.") != "python" or not isinstance(code, str):
        return Call(_encodable(written), f"There is no such tool. {_HOW_TO_CALL}")
    return Call(_encodable(code))


def fenced_call(turn: str) -> Calls | None:
    """Return the block of Python that a turn ends with."""
    starts = list(_PROGRAM_START.finditer(turn))
    program = _PROGRAM.fullmatch(turn, starts[-1].end()) if starts else None
    if not program or re.search(r"^\s*```", program[1], re.M):
        return None
    start, code = starts[-1].start(), _encodable(program[1]).strip("\n")
    is_tagged = starts[-1][0].startswith("<")
    return Calls(start, [call_of({"function": code}, code) if is_tagged else Call(code)])


def _decoded(value: Any) -> Any:
    """Read an object in JSON, or in Python's spelling, which SmolLM3 copies from its template."""
    opening = re.match(r"""\s*\{\s*(["'])""", value) if isinstance(value, str) else None
    if not opening:
        return value
    if opening[1] == "'":
        with suppress(SyntaxError, ValueError, OverflowError, MemoryError):
            return ast.literal_eval(value.strip())
    return json.loads(value, strict=False)


def _encodable(text: str) -> str:
    """Replace half of a surrogate pair, which JSON can spell and no file can hold."""
    return text.encode(errors="replace").decode()
