"""A reply's answer: the last one that it states, else the value that it concludes with."""

import re
from dataclasses import dataclass

from ..kinds.choice import Choices, named_choice, numbered_choice
from ..kinds.text import fold
from ..limits import LONGEST, give_up
from ..prose import CALCULATION, OR, Parsed, Void, without_explanation
from .concluding import conclusion, lists_options
from .json_replies import Document, documents
from .marked import read_content, read_document, read_statement
from .markers import Form, Statement, statements
from .opening import opening_label, opening_verdict
from .run_on import Progress

_BUDGET = 10 * LONGEST  # characters of statements read in one sample
_ENDLESS = re.compile(rf"\S{{{LONGEST + 1}}}")
_FENCE_OPENS = re.compile(r"[\s*]*(?:`+\w*\s*)?")
_GOES_ON = re.compile(r"[^\n.]*(?:=|\b(?:is|are|be|equals|gives|returns|outputs)\b)")
_INFERS = re.compile(r"(?i)\b(?:so|thus|therefore|hence)\b")


@dataclass(frozen=True)
class Answer:
    value: str | None
    """The normalised answer. None if the sample abstains."""
    found_by: str
    """The kind of marker that held the answer, or why there is no answer."""
    marked: bool = False
    """False for a concluding value, which `answers.strict` rejects."""
    span: tuple[int, int] | None = None
    """Where the answer stands in the sample's text."""
    unclosed: bool = False
    """The sample never closed a think block, and gave no answer outside it."""
    unit: str | None = None
    """The unit that the answer states, which `value` leaves out."""


def answer_of(
    value: Parsed, found_by: str = "", marked: bool = False, span: tuple[int, int] | None = None
) -> Answer:
    if isinstance(value, str):
        # A lone surrogate, which JSON can carry, cannot be written to Parquet.
        return Answer(value.encode(errors="replace").decode(), found_by, marked, span)
    return Answer(None, value.value if value else "none")


def progress_of(reply: str, kind: str, choices: Choices) -> Progress:
    answer = find_answer(reply, kind, choices)
    if answer.marked or answer.found_by in (Void.HEDGED.value, Void.UNREADABLE.value):
        return "stated"
    return None if answer.found_by == "none" else "concluded"


def find_answer(
    reply: str, kind: str, choices: Choices, cut_at: int | None = None, tags_only: bool = False
) -> Answer:
    """Return the last answer that the reply states, or else the value that it concludes with.

    `cut_at` is where a truncated reply ends. With `tags_only`, only a closed tag counts.
    """
    budget = _BUDGET
    unanswered = [each for each in documents(reply) if _lacks_answer(each, kind)]
    wholes = [each for each in unanswered if not each.is_commentary]
    doubtful: Answer | None = None
    empty: list[Statement] = []
    attempt = 0
    for statement in statements(reply):
        if statement.end == cut_at:  # "The answer is 1" may have been going to be 18
            continue
        if tags_only and not (statement.found_by == "tag" and statement.closes > statement.end):
            continue
        if any(each.start <= statement.opens < each.end for each in wholes):
            continue
        if document := _stated_document(reply, statement, wholes):
            return _document_answer(document, statement.found_by, kind, choices)
        stated = read_statement(reply, statement, kind, choices)
        if stated.value is not None and not stated.doubtful:
            return answer_of(stated.value, statement.found_by, True, stated.span)
        if stated.value is not None:
            doubtful = doubtful or answer_of(stated.value, statement.found_by, True, stated.span)
        if stated.attempted and not attempt:
            attempt = statement.start
        budget -= statement.end - statement.start
        if budget < 0:
            give_up()
            return Answer(None, "too_costly")
        if statement.form is Form.ENCLOSED or len(reply[slice(*stated.span)].split()) < 4:
            empty.append(statement)
    if tags_only:
        return Answer(None, "truncated")
    if wholes and (answer := _unmarked_document(reply, wholes[-1], kind, choices, cut_at)):
        return answer
    for each in unanswered:
        reply = reply[: each.start] + " " * len(each.source) + reply[each.end :]
    if doubtful and doubtful.span and not re.search(r"\d", reply[doubtful.span[1] :]):
        return doubtful
    if opening := _opening(reply, kind, choices):
        return opening
    if cut_at is not None:
        return Answer(None, "truncated")
    answer = _concluding(reply, empty, attempt, kind, choices)
    return answer_of(Void.UNREADABLE) if attempt and answer.found_by == "none" else answer


def hedge_as_name(reply: str) -> Answer | None:
    """Read words with an "or" as one name: the last statement, or the whole of a short reply."""
    statement = next(statements(reply), None)
    if statement is None:
        is_name = len(reply.split()) < 10
        return answer_of(fold(reply), "concluding", False, (0, len(reply))) if is_name else None
    words = statement.decoded or reply[statement.start : statement.end]
    words = words if statement.form is Form.ENCLOSED else without_explanation(words)
    span = statement.start, statement.end
    return answer_of(fold(words), statement.found_by, True, span) if OR.search(words) else None


def _lacks_answer(document: Document, kind: str) -> bool:
    names_options = kind == "choice" and "{" not in document.source  # ["A", "C"]
    return not (names_options or document.has_answer_field)


def _stated_document(reply: str, statement: Statement, wholes: list[Document]) -> Document | None:
    """Return the document that the statement holds. It may run past the statement's line."""
    if not wholes or statement.decoded is not None:
        return None
    fence = _FENCE_OPENS.match(reply, statement.start)
    document = next((each for each in wholes if fence and each.start == fence.end()), None)
    is_all = document and not re.search(r"\w", reply[document.end : statement.end])
    return document if is_all else None


def _document_answer(document: Document, found_by: str, kind: str, choices: Choices) -> Answer:
    result = document.only_result(kind)
    stated = find_answer(result, kind, choices) if result else None
    value = stated.value if stated and stated.marked else read_document(document, kind, choices)
    return answer_of(value, found_by, True, (document.start, document.end))


def _unmarked_document(
    reply: str, document: Document, kind: str, choices: Choices, cut_at: int | None
) -> Answer | None:
    """Take the document as the answer, unless the reply goes on to work something out."""
    after = reply[document.end :]
    in_a_sentence = _GOES_ON.match(after)
    goes_on = in_a_sentence or CALCULATION.search(after) or _INFERS.search(after)
    if goes_on and conclusion(after, kind, choices, firm=not CALCULATION.search(after))[0]:
        return None
    if cut_at == document.end:
        return Answer(None, "truncated")
    return _document_answer(document, "json", kind, choices)


def _opening(reply: str, kind: str, choices: Choices) -> Answer | None:
    opening = opening_verdict(reply, kind) if kind in ("boolean", "auto") else None
    if opening is None and kind in ("text", "auto"):
        opening = opening_label(reply)
        # With no gold to say that answers are words, a number or a letter outranks them.
        if opening and kind == "auto" and not _is_in_words(opening[0], reply, choices):
            return None
    return answer_of(opening[0], "opening", True, opening[1]) if opening and opening[0] else None


def _is_in_words(label: Parsed, reply: str, choices: Choices) -> bool:
    concluded = conclusion(reply, "auto", choices)[0]
    is_other = isinstance(concluded, str) and re.search(r"[\d\\]|^[A-Z]$", concluded)
    return bool(re.fullmatch(r"\D{2,}", str(label))) and not is_other


def _first_line_choice(reply: str, first: str, choices: Choices) -> str | None:
    if lists_options(reply):
        return None
    is_list = len(re.findall(r"(?m)^\W*(?:Option )?\d\d?[.):번]", reply[:LONGEST])) > 1
    is_alone = len(first.split()) == 1 or any(choice in first for choice in choices)
    numbered = numbered_choice(first, choices) if is_alone else None
    if is_list:
        return named_choice(first, choices) if not re.search(r"\d", first[:9]) else None
    return named_choice(first, choices) or numbered


def _concluding(
    reply: str, empty: list[Statement], attempt: int, kind: str, choices: Choices
) -> Answer:
    """Return the answer of a reply in which no statement gave one.

    `empty` are the statements that said nothing, the last first. `attempt` is where an unreadable
    statement begins, and no value before that place may stand in for it.
    """
    first = reply.lstrip()[:300].partition("\n")[0]
    if kind == "choice" and (letter := _first_line_choice(reply, first, choices)):
        start = reply.find(first)
        return Answer(letter, "concluding", False, (start, start + len(first)))
    # A reply that ends on an empty marker meant to answer there, so a passing number will not do.
    firm = bool(empty) and not reply[empty[0].closes :].strip(" \n.$*")
    reply = "\n" * attempt + reply[attempt:]
    for blank in empty:
        reply = reply[: blank.opens] + " " * (blank.closes - blank.opens) + reply[blank.closes :]
    if _ENDLESS.match(reply.rstrip()[-LONGEST - 1 :]):
        endless = read_content(reply.rsplit(None, 1)[-1], Form.ENCLOSED, kind, choices)
        return answer_of(endless, "concluding", False, None)
    value, sentence = conclusion(reply, kind, choices, firm)
    return answer_of(value, "concluding", False, sentence)
