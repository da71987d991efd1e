"""A sample as the assistant's turn of a chat, in the form that chat templates take."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...jobs.answers.extract.models import MARKERS
from ...jobs.answers.extract.reply import closes_unopened, open_marker
from ...jobs.errors import InputError
from ...jobs.store.manifest import part_path
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.parquet import read_table
from .samples import Voted

Turn = dict[str, Any]
TURNS = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))
THINKING_TURNS = pa.list_(pa.struct([*TURNS.value_type, ("thinking", pa.string())]))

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
"""What makes an opening marker of a closing one."""


def chat_of(run: RunFolder, voted: Voted, index: int, has_thinking: bool) -> list[Turn]:
    """Return what the model was given, and its whole reply, which the prompt may have begun.

    `has_thinking` says whether the export's turns have a `thinking` field.
    """
    question, text = voted.question, voted.samples[index]["text"]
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
    turns = [*(turns or [{"role": "user", "content": asked}]), _assistant_turn(text)]
    members = question.get("ballot_members")
    model = run.manifest.members[members[index]].model if members else run.job.model
    return [_with_channels_apart(turn, has_thinking, _is_gpt_oss(model)) for turn in turns]


def needs_thinking_field(run: RunFolder) -> bool:
    """Whether its replies are gpt-oss's, by the model's name or by its winning samples."""
    if any(map(_is_gpt_oss, [run.job.model, *(member.model for member in run.manifest.members)])):
        return True
    names = (part_path("results", part) for part in run.manifest.parts)
    texts = (read_table(run.folder, name, ["text"])["text"] for name in names)
    return any(pc.any(pc.match_substring_regex(each, _FINAL.pattern)).as_py() for each in texts)


def _is_gpt_oss(model: str | None) -> bool:
    return (model or "").rpartition("/")[2].lower().startswith("gpt-oss")


def _assistant_turn(text: str) -> Turn:
    return {"role": "assistant", "content": text}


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
    elif is_gpt_oss and (wrapped := _FROM_A_SERVER.match(text)):
        thinking, content = wrapped.groups()
    else:  # the template fails on an assistant's turn whose `thinking` is null
        return turn | {"thinking": ""} if has_thinking else turn
    if has_thinking:
        return _assistant_turn(content) | {"thinking": thinking}
    return _assistant_turn(f"<think>\n{thinking}\n</think>\n\n{content}" if thinking else content)
