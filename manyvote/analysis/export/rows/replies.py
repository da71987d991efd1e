"""A sample as the assistant's turn of a chat, in the form that chat templates take."""

import itertools
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from ....jobs.answers.extract.models import MARKERS
from ....jobs.answers.extract.reply import closes_unopened, open_marker
from ....jobs.errors import InputError
from ....jobs.prompts.tools import FENCES_INSTRUCTION, PYTHON
from ....jobs.store.contents.images import in_parts, mark, marked
from ....jobs.store.contents.samples import calls_of
from ....jobs.store.manifest import part_path
from ....jobs.store.run_folder import RunFolder, read_part
from ....jobs.store.storage.parquet import read_table
from .samples import Json, Voted
from .template_check import template_arguments
from .tool_turns import TOOL_CALLS, tool_turns

Turn = dict[str, Any]
_PARTS = pa.list_(pa.struct([("type", pa.string()), ("text", pa.string())]))

# gpt-oss's channels, with its special tokens or without.
_FINAL = re.compile(
    r"(?:<\|end\|>)?(?:<\|start\|>)?(?:assistant)?<\|channel\|>final[^<]{0,20}"
    r"(?:<\|constrain\|>\w{1,20})?<\|message\|>|assistantfinal"
)
_THOUGHT = re.compile(
    r"(?:<\|end\|>)?(?:<\|start\|>)?(?:assistant)?<\|channel\|>(?:analysis|commentary)<\|message\|>"
    r"|assistant(?:analysis|commentary)|\Aanalysis"
)
_LAST_TOKEN = re.compile(r"<\|(?:return|end)\|>\s*\Z")
_FROM_A_SERVER = re.compile(r"<think>(.*?)</think>(.*)", re.S)
_CLOSES = re.compile("|".join(m.closes for m in MARKERS.values() if m.opens and m.closes))
_TO_OPENING = {
    "/": "",
    "END": "START",
    "end": "begin",
    "close": "open",
    "<channel|>": "<|channel>thought",
}
"""The replacements that turn a closing marker into its opening marker."""


class ChatForm(NamedTuple):
    """The fields that an export's turns have beside a role and a content."""

    has_thinking: bool
    has_tools: bool
    has_images: bool
    """Every content is then a list of parts, as a vision model's template takes it."""

    @classmethod
    def of(cls, runs: Sequence[RunFolder]) -> Self:
        has_tools = any(run.job.sampling.tools for run in runs)
        has_images = any(run.manifest.has_images for run in runs)
        return cls(any(map(_needs_thinking_field, runs)), has_tools, has_images)

    @property
    def turns(self) -> pa.DataType:
        fields = [("role", pa.string()), ("content", _PARTS if self.has_images else pa.string())]
        fields += [("thinking", pa.string())] if self.has_thinking else []
        return pa.list_(pa.struct([*fields, *([TOOL_CALLS] if self.has_tools else [])]))

    @property
    def tools(self) -> list[pa.Field]:
        """The column that offers the tools, as TRL names it."""
        return [pa.field("tools", pa.array([[PYTHON]]).type)] if self.has_tools else []


def is_chat(column: pa.DataType) -> bool:
    forms = itertools.product((False, True), repeat=3)
    return any(column == ChatForm(*form).turns for form in forms if any(form))


class Chats:
    """Makes chats of one run's samples."""

    def __init__(self, run: RunFolder, form: ChatForm) -> None:
        self._run, self._form = run, form
        self._template = self.tools = None
        if run.job.sampling.tools:
            self._template = template_arguments(run).get("chat_template")
            first = read_part(run, 0, ["messages"])["messages"][0].as_py()
            self.tools = (
                None if not first or FENCES_INSTRUCTION in first[0]["content"] else [PYTHON]
            )

    def chat(self, voted: Voted, index: int) -> tuple[list[Turn], list[Turn]]:
        """Return what the model was given, and its whole reply, which the prompt may have begun."""
        run, question, sample = self._run, voted.question, voted.samples[index]
        reply = tool_turns(sample["text"], calls_of(sample.get("calls")), self._template)
        turns, reply[0]["content"] = _with_prompt(run, question, reply[0]["content"])
        members = question.get("ballot_members")
        model = run.manifest.members[members[index]].model if members else run.job.model
        apart = partial(
            _with_channels_apart,
            has_thinking=self._form.has_thinking,
            is_gpt_oss=_is_gpt_oss(model),
        )
        turns, reply = list(map(apart, turns)), list(map(apart, reply))
        if not self._form.has_images:
            return turns, reply
        return _in_parts(turns, question.get("prompt_images") or []), _in_parts(reply, [])


def _in_parts(turns: list[Turn], images: list[str]) -> list[Turn]:
    """Give each of `images` a part. One that no turn marks, as in a recorded chat, goes first."""
    shown = marked((turn["content"] for turn in turns), images)
    if unmarked := "".join(mark(name) for name in images if name not in shown):
        first = next(turn for turn in turns if turn["role"] == "user")
        first["content"] = unmarked + first["content"]
    return [in_parts(turn, images, lambda _: {"type": "image"}) for turn in turns]


def _with_prompt(run: RunFolder, question: Json, text: str) -> tuple[list[Turn], str]:
    """Return the prompt's turns, and the reply with whatever of it the prompt had begun."""
    turns, prompt = question["messages"], question["prompt"] or ""
    prefill = run.job.prompt.prefill or ""
    if turns and turns[-1]["role"] == "assistant":
        turns, prefill = turns[:-1], turns[-1]["content"]
    elif not prompt.endswith(prefill):
        prefill = ""
    prompt, text = prompt.removesuffix(prefill), prefill + text
    # An ensemble holds its leading member's prompt, and the others' replies had their own.
    is_own_prompt = prompt and not run.manifest.members
    if marker := open_marker(prompt, "", ""):
        prompt, _, spaces = prompt.rpartition(marker)
        if is_own_prompt and not text.lstrip().startswith(marker):
            text = marker + spaces + text
    if not is_own_prompt:
        text = _with_opening(text, run.manifest.answer_format.starts_in_thinking)
    if not (turns or (asked := prompt or question["question"])):
        raise InputError(
            f"{run.folder} holds answers without their questions, so they make no chat. "
            "Vote on a file that has a question column, or export --samples."
        )
    return turns or [{"role": "user", "content": asked}], text


def _needs_thinking_field(run: RunFolder) -> bool:
    """Whether its replies are gpt-oss's, by the model's name or by its winning samples."""
    if any(map(_is_gpt_oss, [run.job.model, *(member.model for member in run.manifest.members)])):
        return True
    names = (part_path("results", part) for part in run.manifest.parts)
    texts = (read_table(run.folder, name, ["text"])["text"] for name in names)
    return any(pc.any(pc.match_substring_regex(each, _FINAL.pattern)).as_py() for each in texts)


def _is_gpt_oss(model: str | None) -> bool:
    return (model or "").rpartition("/")[2].lower().startswith("gpt-oss")


def _with_opening(text: str, is_usual: bool) -> str:
    """Open a think block that a reply closes, where its prompt is unknown."""
    if not (closes_unopened(text) and (closing := _CLOSES.search(text))):
        return text
    before, after = text[: closing.start()], text[closing.end() :]
    may_be_a_mention = before.endswith((" ", "`", "'", '"')) and not after.startswith("\n")
    if may_be_a_mention and not is_usual:
        return text
    markers = (closing[0].replace(old, new, 1) for old, new in _TO_OPENING.items())
    opening = next((marker for marker in markers if open_marker(marker, "", "") == marker), None)
    return f"{opening}\n{text.lstrip()}" if opening else text


def _with_channels_apart(turn: Turn, has_thinking: bool, is_gpt_oss: bool) -> Turn:
    """Split a gpt-oss reply by channel, since its template refuses the markers in `content`."""
    if turn["role"] != "assistant":
        return turn
    text = turn["content"]
    if finals := list(_FINAL.finditer(text)):
        thoughts = _THOUGHT.split(_FINAL.sub("\n\n", text[: finals[-1].start()]))
        thinking = "\n\n".join(filter(None, thoughts))
        content = _LAST_TOKEN.sub("", text[finals[-1].end() :])
    elif "tool_calls" in turn and _THOUGHT.match(text):  # it thought, and then called
        thinking, content = "\n\n".join(filter(None, _THOUGHT.split(text))), ""
    elif is_gpt_oss and (wrapped := _FROM_A_SERVER.match(text)):
        thinking, content = wrapped.groups()
    else:  # the template fails on an assistant's turn whose `thinking` is null
        return turn | {"thinking": ""} if has_thinking else turn
    if has_thinking:
        return turn | {"content": content, "thinking": thinking}
    inline = f"<think>\n{thinking}\n</think>\n\n" if thinking else ""
    return turn | {"content": inline + content}
