"""A server's reply, put together from its chunks."""

import json
import re
import time
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....jobs.sample import Ending, Sample
from ..decoding.repetition import CHECK_EVERY, LOOP_TOKENS, is_looping
from ..protocol import Request, RequestError
from .errors import ServerError
from .logprobs import Logprobs

_STOPPED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
_TOOL_CALLS = ("tool_calls", "function_call", "tool_use")
_NOT_COPIED = ("index", "function")
_CUT_SHORT = ("length", "model_length", "max_tokens")
_BROKE_OFF = (None, "abort", "aborted", "error", "insufficient_system_resource")
_FILTERED = r"content.?filter|safety|recitation|refusal|sensitive|prohibited|moderat|flagged"


class Reply:
    def __init__(self, request: Request) -> None:
        self.finish_reason: str | None = None
        self.sent = time.monotonic()
        self._first = self.last_token = 0.0
        self._request = request
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._stop: str | int | None = None
        self._usage: dict[str, Any] = {}
        self._counted = 0
        self._streamed, self._token_ends = bytearray(), array("i")
        """The reasoning and the text as they came, and the offset at which each token ends."""
        self._calls_a_tool = False
        self._calls: dict[int, dict[str, Any]] = {}
        self._is_chat, self._reasoning_key = False, "reasoning_content"
        self.is_ended_here = False
        """The server would go on, and the sample has reached our limit or is in a loop."""
        self._token_ids, self._logprobs = array("i"), Logprobs(request.settings.top_logits)

    @property
    def broke_off(self) -> bool:
        return self.finish_reason in _BROKE_OFF

    @property
    def only_reasoned(self) -> bool:
        return self.finish_reason in _CUT_SHORT and not any(self._text)

    def take(self, chunk: dict[str, Any]) -> None:
        self._usage = chunk.get("usage") or self._usage
        for choice in (chunk.get("choices") or [])[:1]:
            message = choice.get("delta") or choice.get("message") or {}
            text = message.get("content") or choice.get("text") or ""
            reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
            self._text.append(text)
            self._reasoning.append(reasoning)
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self._is_chat |= "delta" in choice or "message" in choice
            if message.get("reasoning"):
                self._reasoning_key = "reasoning"
            self._calls_a_tool |= any(map(message.get, _TOOL_CALLS))
            arguments = "".join(map(self._take_call, message.get("tool_calls") or ()))
            if choice.get("stop_reason") is not None:
                self._stop = choice["stop_reason"]
            ids, scored = choice.get("token_ids") or [], len(self._logprobs)
            self._token_ids.extend(ids)
            self._logprobs.take(choice.get("logprobs") or {})
            piece = reasoning + text + arguments
            if count := len(ids) or len(self._logprobs) - scored or bool(piece):
                self._count(count)
                self.last_token = time.monotonic()
                self._first = self._first or self.last_token
                if not (self.finish_reason or self._request.settings.sampling.max_tokens):
                    self._check_end(piece, count)

    def _take_call(self, part: dict[str, Any]) -> str:
        """Add a piece of a tool call, and return its text. A server's own fields are kept."""
        following = len(self._calls) if part.get("id") else max(len(self._calls) - 1, 0)
        index, function = part.get("index", following), part.get("function") or {}
        begun = {"name": "", "arguments": ""}
        call = self._calls.setdefault(
            index, {"id": f"call{index:05d}", "type": "function", "function": begun}
        )
        call |= {key: value for key, value in part.items() if value and key not in _NOT_COPIED}
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += text
        return text

    def _message(self) -> dict[str, Any]:
        """Return the reply as the server wants it back in the next turn."""
        message: dict[str, Any] = {"role": "assistant", "content": "".join(self._text)}
        if reasoning := "".join(self._reasoning):
            message[self._reasoning_key] = reasoning
        return message | {"tool_calls": list(self._calls.values())} if self._calls else message

    def _check_end(self, piece: str, tokens: int) -> None:
        """End the sample at its limit or in a loop, since a server may check neither."""
        self._streamed += piece.encode(errors="replace")
        self._token_ends.extend([len(self._streamed)] * tokens)
        length, sampling = len(self._token_ends), self._request.settings.sampling
        if length > self._request.limit:
            self.finish_reason, self.is_ended_here = "length", True
        elif length > max(LOOP_TOKENS, sampling.min_tokens) and length % CHECK_EVERY < tokens:
            span = len(self._streamed) - self._token_ends[-LOOP_TOKENS - 1]
            if span and is_looping(bytes(self._streamed), span):
                self.finish_reason, self.is_ended_here = "repetition", True

    def ends_with(self, error: ServerError, body: dict[str, Any]) -> bool:
        """Whether an error only says how the sample ended. If so, record that end."""
        if error.says("output limit was reached"):  # OpenAI's, when reasoning used it all
            self.finish_reason = "length"
            limit = body.get("max_completion_tokens") or body.get("max_tokens") or 0
            self._count(max(0, limit - self._counted))
        elif self.last_token and error.says(_FILTERED):
            self.finish_reason = "content_filter"
        else:
            return False
        return True

    def finish(self, max_tokens: int, queued: float, tokenizer: Any) -> Sample:
        count = self._usage.get("completion_tokens") or self._counted
        self._count(max(0, count - self._counted))
        reasoning, text = "".join(self._reasoning), "".join(self._text)
        stop, reason, tokens = self._stop, str(self.finish_reason).lower(), self.columns()
        has_tools = bool(self._request.settings.sampling.tools)
        if has_tools and reason in _TOOL_CALLS:
            reason = "stop"
        if reasoning:
            is_closed = text or reason in _STOPPED
            text = f"<think>{reasoning}</think>{text}" if is_closed else f"<think>{reasoning}"
        if not has_tools and (self._calls_a_tool or reason in _TOOL_CALLS):
            raise RequestError(
                "The model called a tool in place of an answer. Have the server offer it none, "
                "or give it Python with sampling.tools=[python]."
            )
        ended_by: Ending = "stop_string" if isinstance(stop, str) else "stop_token"
        if reason in _CUT_SHORT:
            known = bool(self._usage or self._token_ids or self._logprobs)
            ended_by, stop = "context" if known and count < max_tokens else "max_tokens", None
        elif reason == "repetition":
            ended_by, stop = "repetition", None
        elif re.search(_FILTERED, reason):
            ended_by, stop, text, tokens = "filtered", self.finish_reason, "", {}
        elif reason not in _STOPPED:
            raise RequestError(f"The server ended the sample with {self.finish_reason!r}.")
        elif ended_by == "stop_token" and self._token_ids and tokenizer is not None:
            stop = tokenizer.decode(self._token_ids[-1])
        return Sample(
            text=text,
            ended_by=ended_by,
            generated_tokens=count,
            stop_reason=None if stop is None else str(stop),
            prompt_tokens=self._usage.get("prompt_tokens"),
            cached_tokens=(self._usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
            queue_seconds=self.sent - queued,
            prefill_seconds=max(0, self._first - self.sent),
            decode_seconds=self.last_token - self._first,
            tokens=tokens,
            messages=[self._message()] if has_tools and self._is_chat else (),
        )

    def columns(self) -> dict[str, NDArray[Any]]:
        columns = self._logprobs.columns()
        if self._token_ids and len(self._logprobs) in (0, len(self._token_ids)):
            columns["token_ids"] = np.array(self._token_ids, np.int32)
        else:
            columns.pop("top_ids", None)
        return columns

    def _count(self, tokens: int) -> None:
        self._counted += tokens
        self._request.tokens_made += tokens
