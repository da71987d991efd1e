"""How models mark their thinking and their answers. To add a model, add a line.

vLLM's reasoning parsers are the reference. A pattern must suit `search.Search`.
"""

from typing import NamedTuple


class Markers(NamedTuple):
    opens: str | None = None
    """A regular expression for the start of thinking."""
    closes: str | None = None
    """A regular expression for the end of thinking."""
    box: tuple[str, str] | None = None
    """The texts that stand before and after an answer."""
    closing: str | None = None
    """What the model writes to end its thinking. Default: its opening, with a slash: </think>."""


_THINK = r"\s{0,3}(?i:think(?:ing)?|thought)\s{0,3}>"

MARKERS = {
    "DeepSeek, Qwen, GLM, Phi, EXAONE and most others": Markers(
        f"<{_THINK}", rf"<\s{{0,3}}/{_THINK}"
    ),
    "Cohere": Markers(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>", closing="<|END_THINKING|>"),
    "CRUXEval's prompt": Markers(r"\[THOUGHT\]", r"\[/THOUGHT\]", ("[ANSWER]", "[/ANSWER]")),
    "Gemma 4": Markers(r"<\|channel>(?:thought)?", r"<channel\|>", closing="<channel|>"),
    "GLM's vision models": Markers(box=("<|begin_of_box|>", "<|end_of_box|>")),
    "gpt-oss": Markers(
        r"<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?",
        r"<\|channel\|>final ?(?:(?:<\|constrain\|>)?\w{1,20})?<\|message\|>",
        closing="<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    "gpt-oss without its special tokens": Markers(
        "assistant(?:analysis|commentary)",
        r"assistantfinal(?: json(?=\{))?",
        closing="assistantfinal",
    ),
    "gpt-oss without them, at its start": Markers(
        r"\Aanalysis(?![:,.]| [^A-Z])", r"\Afinal(?=[A-Z\d{*\\<$])", closing="assistantfinal"
    ),
    "Granite": Markers(closes=r"Here(?: is|'s) my response:"),
    "Hunyuan": Markers(r"<think:\w{1,20}>", r"</think:\w{1,20}>"),
    "Inkling": Markers(
        r"<\|content_thinking\|>", r"<\|content_text\|>", closing="<|content_text|>"
    ),
    "K2": Markers(r"<ifm\|think\w{0,7}>", r"</ifm\|think\w{0,7}>"),
    "Kimi K3": Markers(
        r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>", closing="<|close|>think<|sep|>"
    ),
    "Kimi VL": Markers("◁think▷", "◁/think▷"),
    "Magistral": Markers(r"\[(?i:think)\]", r"\[/(?i:think)\]"),
    "MiniMax": Markers("<mm:think>", "</mm:think>"),
    "Muse": Markers(
        r"to=self<\|message\|>",
        r"to=user<\|message\|>",
        closing="<|eom|><|start|>assistant to=user<|message|>",
    ),
    "OpenThinker": Markers(
        r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>", closing="<|end_of_thought|>"
    ),
    "PLaMo": Markers(
        r"<\|plamo:begin_think:plamo\|>",
        r"<\|plamo:end_think:plamo\|>",
        closing="<|plamo:end_think:plamo|>",
    ),
    "Seed-OSS": Markers("<seed:think>", "</seed:think>"),
}

BOXES = dict(markers.box for markers in MARKERS.values() if markers.box)

TOOL_CALLS = (
    r"<(?:\||\w{1,20}:)?(?i:tool_?calls?)(?:_section_begin|_begin)?\|?>",
    "<｜tool▁calls?▁begin｜>",
    *(r"\[TOOL_CALLS\]", r"<\|python_tag\|>", r"<function(?:=|_calls?>)", r"<\|START_ACTION\|>"),
    r"=(?<= to=)(?:python|functions\.|browser\.)",
)
"""Regular expressions for the start of a tool call."""
