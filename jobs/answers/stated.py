"""What one statement says, once the words around it have had their chance to hedge it."""

import re

from manyvote.jobs.answers.choice import Choices
from manyvote.jobs.answers.concluding import conclusion
from manyvote.jobs.answers.formula import read_formula
from manyvote.jobs.answers.limits import LONGEST, abridged
from manyvote.jobs.answers.markup import bare, closing_brace
from manyvote.jobs.answers.number import agree
from manyvote.jobs.answers.prose import (
    OR,
    PLACEHOLDER,
    REFUSAL,
    REMARK,
    SENTENCE_END,
    Reading,
    Void,
    without_filler,
)
from manyvote.jobs.answers.statements import Form, Statement
from manyvote.jobs.answers.values import as_words, read_value

_WORDY = re.compile(r"(?:\b[A-Za-z]{2,} ){3}|[가-힣] [가-힣]|[ぁ-ん]{2}|[一-龥]{4}")
_CORRECTION = re.compile(r"not [^,;]{1,40}?[,;]? (?:but(?: rather)?|it is|it['’]s|rather) ", re.I)
_CLOSERS = re.compile(r"(?:[\s$*.,;(]|\\[)\]]|\\text\{){0,12}(?:[a-z]{2,12}(?<!\bor) (?=or\b))?")
_ENCLOSURE = re.compile(r"\\boxed\{|<(?:final_?)?answer>", re.I)
_BETWEEN = re.compile(
    r"(?P<unit> ?[a-z]{2,12}(?<!\bor)(?<!\band))? ?(?:,|,? ?(?P<joint>and|or)(?: maybe| perhaps| possibly)?)"
    r" ?(?P<name>[a-zA-Z](?:_\{?\w\}?)? ?=)? ?"
)


def read_statement(
    reply: str, statement: Statement, kind: str, choices: Choices
) -> tuple[Reading, tuple[int, int]]:
    said = reply[statement.start : statement.end]
    content = said.strip()
    start = statement.start + len(said) - len(said.lstrip())
    span = (start, start + len(content))
    if statement.rule == "line" and kind == "choice" and len(content) > 4:
        return None, span  # the first line of a list of options
    if statement.rule == "phrase" and kind == "choice":  # an option may hold a full stop
        line = reply[start : start + LONGEST].partition("\n")[0].strip()
        if line != content and line.rstrip(".") in (choice.rstrip(".") for choice in choices):
            content = line
    value = read_content(content, statement.form, kind, choices)
    if value is None and statement.form is Form.LABELLED and not PLACEHOLDER.fullmatch(content[:99]):
        if _WORDY.search(content) and not REMARK.match(content):
            paragraph = reply[start : start + LONGEST].partition("\n\n")[0]
            whole = not reply[start + len(paragraph) :].strip() or "final" in reply[max(0, statement.opens - 8) : start].lower()
            value = conclusion(paragraph, kind, choices)[0] if whole else None
    if isinstance(value, str) and statement.form is Form.ENCLOSED and kind != "text":
        value = _with_earlier(reply, statement, value, kind, choices)
    if isinstance(value, str) and _hedged_after(reply, statement.closes, value, kind, choices):
        value = Void.HEDGED
    return value, span


def read_content(content: str, form: Form, kind: str, choices: Choices) -> Reading:
    """The answer in the words of a statement, a gold or a custom extraction."""
    exact = form is Form.ENCLOSED
    if len(content) > LONGEST:
        if not _WORDY.search(content[:300]):
            return abridged(content)
        return conclusion(content, kind, choices)[0] if exact else read_content(content[:300], form, kind, choices)
    if content in choices:
        return read_value(content, kind, choices, exact)
    if len(content) < 100 and PLACEHOLDER.fullmatch(content):
        return None
    if not exact and (correction := _CORRECTION.match(content)):
        content = content[correction.end() :]
    if kind in ("number", "choice", "boolean") or (not REFUSAL.search(content) and kind != "text"):
        if value := read_value(content, kind, choices, exact):
            return value
    if REFUSAL.search(content) and (kind != "text" or not exact or REFUSAL.match(content)):
        return Void.REFUSED
    words = without_filler(bare(content))
    if not exact and REMARK.match(words) and (form is Form.PHRASED or kind != "text"):
        if kind != "text" or words[0].islower():
            return None
    if kind == "text":
        return read_value(content, kind, choices, exact)
    if exact or words.startswith("that "):
        lines = content.splitlines()
        if len(lines) > 1 and (value := read_value(lines[0], kind, choices, exact)):
            return value
        firm = kind == "math" or (kind == "auto" and not _WORDY.search(words))
        wordy = kind not in ("math", "auto") or re.search(r"\d", words)
        if wordy and (value := conclusion(content, kind, choices, firm)[0]):
            return value
    if kind in ("math", "auto") and (exact or len(words.split()) <= 4 or "\\" in words or (kind == "auto" and not re.search(r"\d", words))):
        return as_words(content, exact)
    return None


def _with_earlier(
    reply: str, statement: Statement, value: str, kind: str, choices: Choices
) -> Reading:
    """Joins \\boxed{1} and \\boxed{2} into a list, and sees the hedge in \\boxed{1} or \\boxed{2}."""
    values, names, hedged = [value], [], False
    opens = statement.opens
    while len(values) < 20 and (earlier := _enclosure_before(reply, opens)):
        opens, content, between = earlier
        other = read_content(content, Form.ENCLOSED, kind, choices)
        if not isinstance(other, str) or (between["unit"] and between["joint"] != "or"):
            break
        values.insert(0, other)
        names.append(between["name"])
        hedged = hedged or (between["joint"] == "or" and not between["name"])
    if len(values) == 1:
        offer = re.search(r"(?<![\w/^])(\d[\d.,/]*|\b[A-J])\$?,? or [$\\( ]{0,3}\Z", reply[max(0, opens - 40) : opens])
        other = read_value(offer[1], kind, choices, True) if offer else None
        return Void.HEDGED if isinstance(other, str) and not agree(other, value) else value
    if all(agree(value, other) for other in values):
        return value
    if hedged or kind not in ("math", "auto"):
        return Void.HEDGED
    return read_formula(", ".join(values)) or value


def _enclosure_before(reply: str, opens: int) -> tuple[int, str, re.Match[str]] | None:
    window = max(0, opens - 300)
    earlier = list(_ENCLOSURE.finditer(reply, window, opens))
    if not earlier:
        return None
    start = earlier[-1].end()
    end = closing_brace(reply, start) if earlier[-1][0][0] == "\\" else reply.find("</", start)
    if end is None or not start <= end < opens:
        return None
    between = _BETWEEN.fullmatch(bare(re.sub(r"^\}|^</\w+>", "", reply[end:opens])))
    return (earlier[-1].start(), reply[start:end].strip(), between) if between else None


def _hedged_after(reply: str, closes: int, value: str, kind: str, choices: Choices) -> bool:
    """Sees the hedge in "\\boxed{14} or 15" and in "The answer is 14. Or maybe 15." """
    following = reply[closes : closes + 120]
    closers = _CLOSERS.match(following)
    joint = OR.match(following, closers.end()) if closers and len(following) > 3 else None
    if joint is None:
        return False
    stop = SENTENCE_END.search(following, joint.end())
    offer = following[joint.end() : stop.start() if stop else None].strip("} )")
    if len(offer.split()) > (3 if kind == "text" else 8) or "=" in offer:
        return False
    other = read_value(offer, kind, choices, False)
    converted = re.search(r"[a-z]{2} $", closers[0] if closers else "") and re.search(r"\d [a-z]", offer)
    if converted and closers and closers[0].strip(" $*.,;(\\)")[:3] not in offer:
        return False
    return isinstance(other, str) and not agree(value, other)
