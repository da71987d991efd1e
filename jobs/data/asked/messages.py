"""A conversation in a cell, in OpenAI's, Anthropic's, Gemini's or ShareGPT's spelling.

A message is a role and a text, so that any engine can send it. A tool call is written into the
text, in the tags that most open models are trained on. An image is replaced in the text by its
index in the row's `image_parts`.
"""

import re
from typing import Any

from .. import names
from ..rows import Row, composed, fold_name, get, unpack

Message = dict[str, str]

_ROLES = {
    **dict.fromkeys(("human", "customer", "client"), "user"),
    **dict.fromkeys(("gpt", "model", "bot", "chatbot", "ai", "agent"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython", "tool_response"), "tool"),
    "developer": "system",
}
_CONTENT = ("content", "value", "parts", "text", "message")
_IMAGE_TYPES = ("image", "image_url", "input_image", "image_path")
_GEMINI_MEDIA = ("inline_data", "inlineData", "file_data", "fileData")
IMAGE_PART = re.compile("\ufdd0([0-9]{1,6})\ufdd1")  # Unicode keeps these two out of any text


def read_messages(value: Any, row: Row) -> list[Message] | None:
    """Return the messages in a list of them, and None for any other value."""
    value = unpack(value)
    if not (isinstance(value, list) and value and all(isinstance(m, dict) for m in value)):
        return None
    roles = [message.get("role") or message.get("from") for message in value]
    if not all(isinstance(role, str) for role in roles):
        return None
    return [_message(role.lower(), each, row) for role, each in zip(roles, value, strict=True)]


def earlier_turns(row: Row, column: str) -> list[Message]:
    """Return the turns before the question, from messages or from [user, assistant] pairs."""
    turns = read_messages(get(row, column), row)
    if turns is None:
        return _paired_turns(unpack(get(row, column)), row)
    # A column such as `messages` holds the question too, and perhaps its reply.
    has_question = fold_name(column) in names.QUESTION or turns[-1]["role"] == "user"
    return turns[: last_user_turn(turns)] if has_question else turns


def last_user_turn(turns: list[Message]) -> int | None:
    return max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=None)


def last_reply(turns: list[Message] | None) -> str | None:
    """Return the assistant's text if the conversation ends with it."""
    return turns[-1]["content"] if turns and turns[-1]["role"] == "assistant" else None


def _paired_turns(pairs: Any, row: Row) -> list[Message]:
    if not pairs:
        return []
    if isinstance(pairs, list):
        pairs = [list(pair.values()) if _is_exchange(pair) else pair for pair in pairs]
    if isinstance(pairs, list) and all(isinstance(p, list) and len(p) == 2 for p in pairs):
        return [
            {"role": role, "content": composed(text) or ""}
            for pair in pairs
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    raise row.refuse(
        "has earlier turns that are neither messages nor [user, assistant] pairs. Correct them, "
        "or leave them out by naming the question's own column in data.question."
    )


def _is_exchange(pair: Any) -> bool:
    return isinstance(pair, dict) and next(iter(pair), "") in ("user", "human", *names.QUESTION)


def _message(role: str, message: dict[str, Any], row: Row) -> Message:
    content = next((message[key] for key in _CONTENT if message.get(key) is not None), None)
    if role in ("function_call", "tool_call"):
        text = _tool_call(content)
    elif isinstance(content, list) and _ROLES.get(role, role) != "tool":
        text = "".join(_part(part, row) for part in content)
    else:
        text = _tool_result(content, row)
    if isinstance(images := message.get("images"), list):  # Ollama's
        text = "".join(_image(each, row) for each in images) + text
    calls = unpack(message.get("tool_calls") or message.get("function_call")) or []
    shown = [text, *map(_tool_call, calls if isinstance(calls, list) else [calls])]
    return {"role": _ROLES.get(role, role), "content": "\n".join(filter(None, shown))}


def _part(part: Any, row: Row) -> str:
    fields = part if isinstance(part, dict) else {"text": part}
    if _is_image(fields):
        return _image(fields, row)
    if fields.get("text") is not None:
        return composed(fields["text"]) or ""
    if fields.get("type") == "tool_use":
        return _tool_call(part)
    if fields.get("type") == "tool_result":
        return tool_response(_tool_result(part.get("content"), row))
    raise row.refuse("has a part of a message that is neither text nor an image. Remove it.")


def _is_image(part: dict[str, Any]) -> bool:
    is_bare = not part.get("type") and any(map(part.get, (*_IMAGE_TYPES, *_GEMINI_MEDIA)))
    return is_bare or part.get("type") in _IMAGE_TYPES


def _image(part: Any, row: Row) -> str:
    row.image_parts += (part,)
    return f"\ufdd0{len(row.image_parts) - 1}\ufdd1"


def _tool_result(content: Any, row: Row) -> str:
    parts: list[Any] = content if isinstance(content, list) else [None]
    if all(isinstance(part, dict) and ("text" in part or _is_image(part)) for part in parts):
        content = "".join(_image(p, row) if _is_image(p) else str(p["text"]) for p in parts)
    return composed(content) or ""


def _tool_call(call: Any) -> str:
    call = unpack(call)
    call = (call.get("function") or call) if isinstance(call, dict) else call
    if isinstance(call, dict) and "name" in call:
        arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
        call = call if arguments is None else {"name": call["name"], "arguments": unpack(arguments)}
    return f"<tool_call>\n{composed(call)}\n</tool_call>"


def tool_response(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"
