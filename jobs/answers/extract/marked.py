"""Reading the answer in one statement: a tag, a box, a field or a phrase."""

import re
from dataclasses import dataclass
from functools import partial

from ...answer_format import QUANTITIES
from ..kinds.choice import Choices, has_values, numbered_choice
from ..kinds.literal import code_value, literal_in
from ..kinds.values import as_words, read_value
from ..limits import LONGEST, abridged
from ..markup import bare
from ..prose import CALCULATION, CODE, PLACEHOLDER, REFUSAL, REMARK, Parsed, Void, without_filler
from .as_asked import without_grouping_points
from .concluding import conclusion
from .hedges import hedged_after, with_earlier
from .json_replies import Document, document_of
from .markers import Form, Statement

_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,11}")
_WORDY = re.compile(r"(?:\b[A-Za-z]{2,} ){3}|[가-힣] [가-힣]|[ぁ-ん]{2}|[一-龥]{4}")
_CORRECTION = re.compile(
    r"(?:not|isn['’]t) [^,;]{1,40}?[,;]? (?:but(?: rather)?|it is|it['’]s|rather) "
    r"|\S{1,40}(?:,|\.{3}| [-—])? (?:or rather,?|I mean|(?:no|sorry|wait),(?: I mean| make that)?) "
    r"(?=\S+(?: \w+)?$)",
    re.I,
)
_BOUND = re.compile(r"\b(?:not|than|isn|under|over|below|above|of)\b")
# Where the answers are words, these are classes of their own, as in True, False or Unknown.
_CLASS_LABEL = re.compile(r"(?i)(?:unknown|undetermined|not enough info\w*|cannot be determined)")
_WORD = re.compile(r"(?i)(?:(?:the|a) )?(?!answer)[a-z]+")
_BRACKETS = re.compile(r"[`*]*[][(){}<> ]+[`*.]*")
_HAS_WORDS = re.compile(r"(?<![\\\w])[A-Za-z]{2,}[:,]? |[^\W\dA-Za-zα-ωΑ-Ω_]| [a-z]{3}")
_BULLETS = re.compile(r"(?: *[-*•] \**\(?[A-Z]\b[^\n]{0,200}(?:\n|$)){2,26}")
_POINTER = re.compile(r"(?i)(?:as|see) (?:\w+ ){0,3}(?:above|below)\W*")
_SENTENCE = re.compile(r"^(?=.*\d)(?:\S+ ){3}.*[a-z]{3}")
_WORKED = re.compile(r"\d ?= ?\W?\d")
_REPEATED = re.compile(r"(?i)(?:the )?(?:final |correct )?answer(?: is:?|:) (?=\S)")
_WORD_LIST = re.compile(
    r"(?:(?!(?:the|an?|of|on|in|to|by|as|with|for|from|that|is|it|and|because|not)\b)"
    r"[a-z']+\b,? ?)+"
)
_LABEL = re.compile(r"(?:not|wrong|incorrect|verified)(?: [a-z]+){1,5}\.?")  # not hate speech
# Unreadable text that matches this repeats the instructions, and is no attempt at an answer.
_ECHO = re.compile(r"(?i)answer|\byour\b|\bhere\b|^\W*(?:[XN]|something|ans|integer|\w+_\w+)\W*$")


@dataclass(frozen=True)
class StatedAnswer:
    value: Parsed
    span: tuple[int, int]
    doubtful: bool = False
    """It may be only a remark, as in "the answer is even". Any other answer outranks it."""
    attempted: bool = False
    """It has no value, yet it was meant as the answer: no number before it may stand in."""


def read_statement(reply: str, statement: Statement, kind: str, choices: Choices) -> StatedAnswer:
    raw = reply[statement.start : statement.end]
    content, form = raw.strip(), statement.form
    start = statement.start + len(raw) - len(raw.lstrip())
    span = (start, start + len(content))
    if statement.decoded is not None:
        return StatedAnswer(_json_answer(statement.decoded, kind, choices), span)
    if statement.groups_with_points:
        content = without_grouping_points(content)
    if kind == "auto" and statement.found_by == "box" and re.fullmatch(r"\d+k", content):
        kind = "math"  # in LaTeX, k is a variable
    if kind == "literal" and form is not Form.ENCLOSED:  # a string may hold a full stop
        line = reply[start : start + LONGEST].partition("\n")[0].strip()
        content = line if literal_in(line) else content
    if kind == "choice" and form is not Form.ENCLOSED:
        line = reply[start : start + LONGEST].partition("\n")[0].strip()
        if statement.found_by == "line" and len(content) > 4:  # the first of a list of options
            return StatedAnswer(None, span)
        quoted = reply[statement.opens : statement.end]
        if len(quoted.split()) > 3 and any(quoted in choice for choice in choices):
            return StatedAnswer(None, span)  # an option that speaks of "the answer"
        if line.rstrip(".") in (choice.rstrip(".") for choice in choices):  # it holds a full stop
            content = line
        if bullets := _BULLETS.match(reply, reply.rfind("\n", 0, start) + 1):
            content = re.sub(r"\n? *[-*•] ", ", ", bullets[0]).strip(", \n")
    value: Parsed = _by_number(reply, statement, content, choices) if kind == "choice" else None
    if value is None and form is Form.LABELLED:
        value = _in_solution(reply, statement, content, kind, choices)
    value = value or read_content(content, form, kind, choices)
    if isinstance(value, str) and form is Form.ENCLOSED:
        read = partial(read_content, form=form, kind=kind, choices=choices)
        value = with_earlier(reply, statement.opens, value, kind, read)
    if isinstance(value, str) and statement.closes < len(reply) - 3:
        read = partial(read_content, form=Form.PHRASED, kind=kind, choices=choices)
        value = Void.HEDGED if hedged_after(reply, statement.closes, value, kind, read) else value
    if value is None:
        return _without_value(reply, statement, content, span, kind, choices)
    # With no kind to go by, a sentence after "Answer:" may be where a solution begins.
    begins = kind == "auto" and form is not Form.ENCLOSED and bool(_SENTENCE.search(str(value)))
    return StatedAnswer(
        value, span, begins or (form is Form.PHRASED and _is_doubtful(content, value, kind))
    )


def _by_number(reply: str, statement: Statement, content: str, choices: Choices) -> str | None:
    """Return the option that a bare number names, unless it is a result or begins a list."""
    letter = numbered_choice(content, choices)
    if letter is None or read_value(content, "choice", choices, False) not in (None, Void.HEDGED):
        return None
    before, after = reply[: statement.opens][-LONGEST:], reply[statement.closes :][:LONGEST]
    number = re.findall(r"\d+", bare(content))[0]
    is_result = has_values(choices) and re.search(rf"=\W*(?:{number}(?!\.?\d)|\Z)", before)
    is_list = re.search(rf"\n\W*{int(number) + 1}[.)] ", after) and number == "1"
    if is_result or is_list or isinstance(conclusion(after, "choice", ())[0], str):
        return None
    return letter


def read_document(document: Document, kind: str, choices: Choices) -> Parsed:
    """Read a JSON value that has no answer field. The answer is never a stray fragment of it."""
    result = document.only_result(kind)
    return (result and _json_answer(result, kind, choices)) or document.whole(kind)


def _json_answer(decoded: str, kind: str, choices: Choices) -> Parsed:
    """Read an answer field. Even an empty field counts, since the reply gives no other answer."""
    content = decoded.strip()
    if kind == "literal":
        return (literal_in(decoded) if content == decoded else None) or repr(decoded)
    if kind in ("text", "auto") and not content:
        return repr(decoded)
    if content == "null":
        return Void.UNREADABLE
    value = read_given(content, kind, choices)
    is_echo = re.search(r"[^\W\d]|\.\.", content) and is_placeholder(content, kind)
    return value or (None if is_echo else Void.UNREADABLE)


def _without_value(
    reply: str,
    statement: Statement,
    content: str,
    span: tuple[int, int],
    kind: str,
    choices: Choices,
) -> StatedAnswer:
    """Decide whether an unreadable statement makes the sample abstain, or is only talk."""
    form, words = statement.form, len(content.split())
    if is_placeholder(content, kind) or _ECHO.search(content):
        return StatedAnswer(None, span)
    if form is not Form.ENCLOSED and REMARK.match(without_filler(bare(content))):
        return StatedAnswer(None, span)
    after = reply[statement.closes :]
    if form is Form.ENCLOSED:
        last_word = statement.closes > statement.end  # an unclosed tag may be talk of the format
    else:
        last_word = form is Form.LABELLED and words <= 4 and not re.search(r"\w", after)
    if kind == "choice" and last_word:  # a value may be a step on the way to a letter
        if isinstance(letter := conclusion(after, kind, ())[0], str):
            return StatedAnswer(read_content(letter, Form.ENCLOSED, kind, choices), span)
        last_word = bool(choices) and "=" not in content
    attempted = (form is not Form.PHRASED or words <= 4) and (kind != "choice" or bool(choices))
    return StatedAnswer(Void.UNREADABLE if last_word else None, span, attempted=attempted)


def read_given(content: str, kind: str, choices: Choices) -> Parsed:
    """Read the answer in a field, or in what the user's pattern or function found."""
    value = read_content(content, Form.ENCLOSED, kind, choices)
    return value or (numbered_choice(content, choices) if kind == "choice" else None)


def read_content(content: str, form: Form, kind: str, choices: Choices) -> Parsed:
    """Read the answer in the words of a statement, a gold or a custom extraction."""
    if kind in QUANTITIES and not choices and _WHOLE_NUMBER.fullmatch(content):
        return content  # most answers are one, and nothing below would change it
    exact = form is Form.ENCLOSED
    document = document_of(content) if content not in choices else None
    if document and (kind != "choice" or "{" in content):  # ["A", "C"] names two options
        return read_document(document, kind, choices)
    if len(content) > LONGEST:
        if not _WORDY.search(content[:300]):
            stand_in = abridged(content)
            return None if kind in ("choice", "boolean") else stand_in
        if exact:
            worked = kind not in ("text", "literal") and _may_conclude(content, kind)
            return conclusion(content, kind, choices)[0] if worked else abridged(content)
        content = content[:300]
    in_quotes = not exact and re.fullmatch("'.+'", content)  # as prose puts a name
    if kind in ("text", "auto") and not in_quotes and (code := code_value(content)):
        return code
    if kind == "literal" and (code := literal_in(content)):
        return code
    if content not in choices and is_placeholder(content, kind):
        return None
    if content not in choices and (lead := (_REPEATED if exact else _CORRECTION).match(content)):
        content = content[lead.end() :]
    if kind in QUANTITIES and CODE.search(content):
        return None if kind == "number" else as_words(content, exact=True)
    if kind not in ("text", "literal") and (value := read_value(content, kind, choices, exact)):
        return value
    words = without_filler(bare(content))
    if REFUSAL.search(words) and not (kind == "text" and _CLASS_LABEL.fullmatch(words.rstrip("."))):
        return Void.REFUSED
    if not exact and _POINTER.fullmatch(words):
        return None
    is_label = form is Form.LABELLED and kind in ("text", "auto") and _LABEL.fullmatch(words)
    is_remark = not exact and REMARK.match(words) and not is_label
    if is_remark and words[0].islower() and len(words.split()) > 2:
        listed = kind in ("text", "auto") and _WORD_LIST.fullmatch(words)  # "above below zinc"
        return read_value(content, "text", choices, exact) if listed else None
    if kind in ("text", "literal"):
        return read_value(content, kind, choices, exact)
    return _in_prose(content, words, exact, kind, choices)


def is_placeholder(content: str, kind: str) -> bool:
    if len(content) > 100 or not PLACEHOLDER.fullmatch(content):
        return False
    if kind in ("text", "auto", "literal") and _BRACKETS.fullmatch(content):
        return False
    return kind not in ("text", "literal") or not _WORD.fullmatch(content)  # "solution" is a text


def _is_doubtful(content: str, value: Parsed, kind: str) -> bool:
    if _CORRECTION.match(content):
        return False
    if kind in ("text", "literal"):
        return content[:1].islower() and bool(REMARK.match(content))
    spoken = isinstance(value, str) and re.match(r"[a-z]{3}", value) and value != "yes"
    return bool(spoken) and content[:1].islower() and not content.startswith("the ")


def _in_solution(
    reply: str, statement: Statement, content: str, kind: str, choices: Choices
) -> Parsed:
    """Return the value that a sentence or a closing paragraph after "Answer:" arrives at."""
    if kind in ("text", "literal") or " " not in content or len(content) > LONGEST:
        return None
    emphasised = re.search(r"\w [^*]*\*\*[^*]*\d[^*]*\*\*", content) and content[0].isdigit()
    sentence = _WORDY.search(content) or len(content.split()) > 2
    if not sentence or REMARK.match(content) or is_placeholder(content, kind):
        return None
    if read_value(content, kind, choices, False) and not (emphasised and " or " not in content):
        return None
    paragraph = reply[statement.start : statement.start + LONGEST].partition("\n\n")[0]
    final = "final" in reply[max(0, statement.opens - 8) : statement.start].lower()
    if not final and reply[statement.start + len(paragraph) :][:200].strip():
        return None  # the solution only begins here
    if kind in ("math", "auto") and not re.search(r"[\d\\]", paragraph):
        return None
    return conclusion(paragraph, kind, choices)[0]


def _in_prose(content: str, words: str, exact: bool, kind: str, choices: Choices) -> Parsed:
    """Read the answer in a statement that does not lead with a value."""
    numeric, length = bool(re.search(r"\d", words)), len(words.split())
    open_ended = kind in ("math", "auto")
    first, _, rest = content.partition("\n")
    if exact and rest and kind != "auto" and (value := read_value(first, kind, choices, exact)):
        return value
    named = kind == "number" and length <= 3 and not _BOUND.search(words)  # "Day 12"
    if (exact and _may_conclude(content, kind)) or named or words.startswith("that "):
        firm = kind == "math" or (kind == "auto" and not _WORDY.search(words))
        promising = numeric if open_ended else kind != "choice" or length > 3
        if promising and (value := conclusion(content, kind, choices, firm)[0]):
            return value
    sentence = not numeric or (re.match("[A-Za-z]{2}", words) and not CALCULATION.search(words))
    short = exact or length <= 4 or "\\" in words
    return (
        as_words(content, exact)
        if open_ended and (short or (kind == "auto" and sentence))
        else None
    )


def _may_conclude(content: str, kind: str) -> bool:
    """Whether a tag holds a sentence that arrives at a value. Anything else is taken whole."""
    has_words = bool(_HAS_WORDS.search(bare(content[-LONGEST:])))
    if kind == "auto":  # it must have worked the value out
        return has_words and bool(_WORKED.search(content)) and not CODE.search(content)
    return has_words or kind not in ("number", "math")
