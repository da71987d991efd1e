"""What a turn asks of the tool, and how the results are put to the model.

Results go where the model learnt to find them: in its chat template's tool messages, in an output
fence, or in the messages of a server that makes its own prompts.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ...jobs.answer_format import WHOLE
from ...jobs.answers import defused
from ...jobs.data.asked.messages import tool_response
from ...jobs.model.finding import Model
from ...jobs.prompts.chat_template import apply_template, template_of
from ...jobs.prompts.tools import (
    MARK,
    calling_turn,
    fenced_output,
    offer_of,
    only_offers_tools,
    result_text,
)
from ...jobs.sample import Prompt, Sample
from ...jobs.spec import Job
from ...jobs.store.contents.token_columns import join_columns
from ...jobs.store.manifest import EngineFacts
from ..engines.decoding.stop_and_ban import StopsAndBans
from ..engines.protocol import Settings
from .calls import CALL_ENDS, OUTPUT_FENCE, Call, CallReader, Calls, call_of, fenced_call

Role = Literal["tool", "user", "assistant"]

_HAS_ANSWER = re.compile(r"\\boxed|<finalanswer>")
_NO_PROGRAM = Call("", "No ```python block stands right before this, so nothing was run.")
_NO_START = Call("", "The call does not begin with <tool_call>, so nothing was run.")


class CallingTurn(NamedTuple):
    """A turn that calls the tool."""

    text: str
    """All that the model wrote, with whatever ended the turn."""
    start: int
    calls: Sequence[Call]
    role: Role
    """The role of the message that is to hold the results."""


class Turns:
    def __init__(self, job: Job, model: Model) -> None:
        self._job, self._tokenizer = job, model.tokenizer
        self._offer = offer_of(job, model.tokenizer)
        self._template = template_of(job.prompt, model.tokenizer)
        self._reader = CallReader(self._offer.format, model.tokenizer)
        self._wants_value = job.answers.kind not in WHOLE
        # Where a program is the answer, it must not be taken for a call.
        self._reads_fences = self._wants_value or self._offer.format == "fences"
        stop = [*job.sampling.stop, *([OUTPUT_FENCE] if self._reads_fences else [])]
        # A server may drop a stop string without saying which, and with it the end of the call.
        if only_offers_tools(self._template) and job.engine.traits.loads_weights:
            stop += CALL_ENDS
        stop_token_ids = list(job.sampling.stop_token_ids)
        self._markers: list[str] = []
        if tokenizer := model.tokenizer:
            self._coder = StopsAndBans(job.sampling, model, None)
            added = tokenizer.get_added_vocab()
            self._markers = [token for token in added if re.match(r"[^\w\s].", token)]
            if self._offer.format == "harmony":  # its early configs left this one out
                stop_token_ids += {*self._coder.encode("<|call|>")} - model.eos_token_ids
            ends = (re.escape(self._coder.text([token])) for token in self._coder.stop_tokens)
            self._end_of_turn = re.compile("|".join(filter(None, ends)))
        sampling = job.sampling.model_copy(update={"stop": stop, "stop_token_ids": stop_token_ids})
        self.settings = replace(
            Settings.of(job), sampling=sampling, functions=self._offer.functions
        )

    def read_calls(self, turn: Sample, prompt: Prompt, is_first: bool) -> CallingTurn | None:
        """Return the calls that a turn makes, or None if it ends its sample."""
        if turn.ended_by != "stop_token" and turn.stop_reason not in (OUTPUT_FENCE, *CALL_ENDS):
            return None
        if turn.messages and (parsed := turn.messages[0].get("tool_calls")):
            written = [json.dumps(each["function"], ensure_ascii=False) for each in parsed]
            text = turn.text + "".join(f"\n<tool_call>\n{each}\n</tool_call>" for each in written)
            return CallingTurn(text, len(turn.text), list(map(call_of, parsed, written)), "tool")
        prefill = (self._job.prompt.prefill or "") if is_first else ""
        if not (found := self._find(prefill + turn.text, turn, prompt)):
            return None
        start, calls, role = found
        text = turn.text + (OUTPUT_FENCE if role == "assistant" else "")
        if turn.messages:
            text, role = turn.text, "user"
        elif self._has_ids(turn):
            text = self._coder.text(turn.tokens["token_ids"].tolist())
        return CallingTurn(text, max(start - len(prefill), 0), calls, role)

    def _find(
        self, text: str, turn: Sample, prompt: Prompt
    ) -> tuple[int, Sequence[Call], Role] | None:
        if turn.stop_reason == OUTPUT_FENCE:
            start, calls = fenced_call(text) or Calls(len(text), [_NO_PROGRAM])
            return start, calls, "assistant"
        if turn.stop_reason in CALL_ENDS:
            text += turn.stop_reason
            return *(self._reader.read(text) or Calls(len(text), [_NO_START])), "tool"
        if self._offer.format != "fences" and (found := self._reader.read(text)):
            return *found, "tool"
        if not self._wants_value or _HAS_ANSWER.search(text) or not (found := fenced_call(text)):
            return None
        if turn.stop_reason is None:  # a server may not say that the fence stopped it
            return *found, "assistant"
        return (*found, "user") if prompt.messages else None

    def readable(self, output: str) -> str:
        return defused(output, self._markers)

    def answered(
        self,
        turn: Sample,
        calling: CallingTurn,
        outputs: Sequence[str],
        prompt: Prompt,
        facts: EngineFacts,
    ) -> Sample:
        """Return the turn with the outputs inserted after it."""
        results = _results(turn, calling, outputs, self._template)
        if calling.role == "assistant":
            inserted = ("" if calling.text.endswith("\n") else "\n") + f"{outputs[0]}\n```\n"
        elif turn.messages or not self._tokenizer:
            inserted = "".join(f"\n{_framed(output, calling.role)}\n" for output in outputs)
        else:
            inserted = self._through_template(turn, calling, results, prompt)
        columns = self._inserted_columns(turn, calling, inserted, facts)
        return replace(
            turn,
            text=calling.text + inserted,
            tokens=join_columns([with_mask(turn, facts).tokens, columns]),
            inserted_tokens=len(columns["inserted"]),
            messages=[*turn.messages, *results] if turn.messages else (),
        )

    def _through_template(
        self, turn: Sample, calling: CallingTurn, results: list[dict[str, Any]], prompt: Prompt
    ) -> str:
        """Return what the template writes between the model's turn and its next."""
        # Whether its text has the token that ends a turn.
        has_ended = self._has_ids(turn) and turn.ended_by == "stop_token"
        if self._offer.format == "harmony" and calling.role == "tool":
            # The template has only functions' results. This is how its built-in tool answers.
            channel = (
                "commentary" if "commentary" in calling.text[calling.start :][:60] else "analysis"
            )
            header = f"<|start|>python to=assistant<|channel|>{channel}<|message|>"
            reply = "".join(f"{header}{result['content']}<|end|>" for result in results)
            return f"{'' if has_ended else '<|call|>'}{reply}<|start|>assistant"
        asked = list(prompt.messages or ())
        if asked[-1]["role"] == "assistant":
            asked.pop()
        chat = [*asked, calling_turn(len(results) if calling.role == "tool" else 0), *results]
        arguments = self._offer.template_arguments
        (whole,) = apply_template(self._tokenizer, self._job.prompt, [chat], arguments)
        after = whole.partition(MARK)[2]
        end = self._end_of_turn.search(after)
        return after[end.end() if has_ended else end.start() :] if end else after

    def _inserted_columns(
        self, turn: Sample, calling: CallingTurn, inserted: str, facts: EngineFacts
    ) -> dict[str, Any]:
        """Return the columns of inserted text. Without a tokenizer, it counts as one token."""
        columns: dict[str, Any] = {}
        if self._has_ids(turn):
            # Encoded alone, it would gain the space that SentencePiece starts a text with.
            last = self._coder.text(turn.tokens["token_ids"][-1:].tolist())
            lead, ids = self._coder.encode(last), self._coder.encode(last + inserted)
            ids = ids[len(lead) :] if ids[: len(lead)] == lead else self._coder.encode(inserted)
            columns["token_ids"] = np.array(ids, np.int32)
        elif facts.token_bytes:
            written = calling.text[len(turn.text) :] + inserted
            columns["token_bytes"] = np.array([written.encode(errors="replace")], object)
        count = len(columns["token_ids"]) if "token_ids" in columns else 1
        return columns | {"inserted": np.ones(count, bool)}

    def _has_ids(self, turn: Sample) -> bool:
        return bool(self._tokenizer) and "token_ids" in turn.tokens and not turn.messages


def with_mask(turn: Sample, facts: EngineFacts) -> Sample:
    """Mark a turn's tokens as the model's own. A server may give no tokens for a turn."""
    rows = turn.generated_tokens if facts.capture == "off" else 0
    rows = max(map(len, turn.tokens.values()), default=rows)
    return replace(turn, tokens=turn.tokens | {"inserted": np.zeros(rows, bool)})


def _results(
    turn: Sample, calling: CallingTurn, outputs: Sequence[str], template: object
) -> list[dict[str, Any]]:
    if calling.role != "tool":
        return [{"role": "user", "content": "\n".join(map(fenced_output, outputs))}]
    if not turn.messages:
        contents = (result_text(output, template) for output in outputs)
        return [{"role": "tool", "name": "python", "content": content} for content in contents]
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": output}
        for call, output in zip(turn.messages[0]["tool_calls"], outputs, strict=True)
    ]


def _framed(output: str, role: Role) -> str:
    return tool_response(output) if role == "tool" else fenced_output(output)
