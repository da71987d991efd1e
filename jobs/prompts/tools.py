"""How the Python tool is offered to a model, and so in what form it will call it."""

import re
from typing import Any, Literal, NamedTuple

from ..data.asked.messages import tool_response
from ..errors import InputError
from ..spec import Job
from .chat_template import apply_template, uses_chat

CallFormat = Literal["harmony", "json", "xml", "own", "fences"]
"""`own` is what the tokenizer's `response_template` describes."""

PYTHON = {
    "type": "function",
    "function": {
        "name": "python",
        "description": (
            "Run Python code and return what it prints. Variables are kept between calls. "
            "NumPy, SciPy and SymPy are installed. There is no network."
        ),
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The code to run."}},
            "required": ["code"],
        },
    },
}
FENCES_INSTRUCTION = (
    "Integrate natural language reasoning with programs to solve the problem. To run a program, "
    "write it in a ```python block, and what it prints will follow in an ```output block. "
    "Variables are kept between blocks. NumPy, SciPy and SymPy are installed."
)
MARK = "7c1e0a94d3b5"
"""Stands for a model's call in a chat that is rendered only to see the template's own text."""

# These learnt fences, though their template is that of a general model.
_MATHS_MODEL = re.compile(r"qwen2(\.5)?-math|openmath|numinamath|deepseek-math", re.I)


class Offer(NamedTuple):
    format: CallFormat

    @property
    def functions(self) -> list[dict[str, Any]]:
        """What a server that makes its own prompts is sent."""
        return [] if self.format == "fences" else [PYTHON]

    @property
    def template_arguments(self) -> dict[str, Any]:
        if self.format == "harmony":
            return {"builtin_tools": ["python"]}
        return {"tools": self.functions} if self.functions else {}

    @property
    def instruction(self) -> str:
        """What the system message gains."""
        return FENCES_INSTRUCTION if self.format == "fences" else ""

    @property
    def note(self) -> str:
        if self.format == "fences":
            return "Tool: Python, offered in the system message, as ```python and ```output blocks."
        return "Tool: Python, offered through the model's chat template."


def offer_of(job: Job, tokenizer: Any) -> Offer:
    """Choose the model's own format if its calls can be read, and otherwise fences."""
    if not uses_chat(job, tokenizer) or _MATHS_MODEL.search(job.model or ""):
        return Offer("fences")
    if tokenizer is None:
        return Offer("json")
    question = {"role": "user", "content": "?"}
    result = {"role": "tool", "content": "§§"}
    try:
        (prompt,) = apply_template(tokenizer, job.prompt, [[question]], {})
        if "<|channel|>" in str(tokenizer.chat_template) or "Valid channels" in prompt:
            return Offer("harmony")
        chats = [[question], [question, calling_turn(1), result]]
        offered, called = apply_template(tokenizer, job.prompt, chats, {"tools": [PYTHON]})
    except InputError:
        return Offer("fences")
    if "\\boxed" in prompt or offered == prompt or "§§" not in called:
        return Offer("fences")
    if "tool_calls" in (getattr(tokenizer, "response_template", None) or {}).get("fields", ()):
        return Offer("own")
    if "<function=" in called:
        return Offer("xml")
    is_json = "<tool_call>" in called and "<arg_key>" not in called
    return Offer("json" if is_json else "fences")


def shows_calls(template: object) -> bool:
    """Whether a chat template writes a turn's `tool_calls`. SmolLM3's leaves that to its text."""
    return not template or "tool_calls" in str(template)


def only_offers_tools(template: object) -> bool:
    """Whether a chat template asks for calls, and has no form for them or for their results."""
    text = str(template)
    return "<tool_call>" in text and "<tool_response>" not in text and not shows_calls(template)


def result_text(output: str, template: object) -> str:
    """Return a tool message's content. A model takes an unmarked result for the user's words."""
    return tool_response(output) if only_offers_tools(template) else output


def fenced_output(output: str) -> str:
    """Return a result as a message gives it to a model that writes fences."""
    return f"```output\n{output}\n```"


def calling_turn(calls: int) -> dict[str, Any]:
    """Return an assistant's turn that is `MARK`, whichever part of it a template shows."""
    call = {"type": "function", "function": {"name": "python", "arguments": {"code": MARK}}}
    turn: dict[str, Any] = {"role": "assistant", "content": MARK}
    return turn | {"tool_calls": [call] * calls} if calls else turn
