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
_CORRECTION = re.compile(
    r"(?:not|isn['’]t) [^,;]{1,40}?[,;]? (?:but(?: rather)?|it is|it['’]s|rather) ", re.I
)
# Where the answers are words, these are classes of their own, as in True, False or Unknown.
_CLASS_LABEL = re.compile(
    r"(?i)(?:unknown|undetermined|not enough info\w*|cannot be determined)\.?"
)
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
    if value is None and statement.form is Form.LABELLED and _is_sentence(content):
        paragraph = reply[start : start + LONGEST].partition("\n\n")[0]
        final = "final" in reply[max(0, statement.opens - 8) : start].lower()
        if final or not reply[start + len(paragraph) :][:200].strip():  # else a solution begins
            value = conclusion(paragraph, kind, choices)[0]
    if isinstance(value, str) and statement.form is Form.ENCLOSED:
        value = _with_earlier(reply, statement, value, kind, choices)
    if isinstance(value, str) and _hedged_after(reply, statement.closes, value, kind, choices):
        value = Void.HEDGED
    return value, span


def read_content(content: str, form: Form, kind: str, choices: Choices) -> Reading:
    """The answer in the words of a statement, a gold or a custom extraction."""
    exact = form is Form.ENCLOSED
    if len(content) > LONGEST:
        if not _WORDY.search(content[:300]):
            stand_in = abridged(content)
            return None if kind in ("choice", "boolean") else stand_in
        if exact:
            return conclusion(content, kind, choices)[0]
        content = content[:300]
    if content in choices:
        return read_value(content, kind, choices, exact)
    if _is_placeholder(content, kind):
        return None
    if not exact and (correction := _CORRECTION.match(content)):
        content = content[correction.end() :]
    if kind != "text" and (value := read_value(content, kind, choices, exact)):
        return value
    words = without_filler(bare(content))
    if REFUSAL.search(words) and not (kind == "text" and _CLASS_LABEL.fullmatch(words)):
        return Void.REFUSED
    if not exact and (
        _is_remark(words, kind) or (form is Form.PHRASED and words.startswith("isn"))
    ):
        return None
    if kind == "text":
        return read_value(content, kind, choices, exact)
    return _in_prose(content, words, exact, kind, choices)


def _is_sentence(content: str) -> bool:
    wordy = _WORDY.search(content[:300]) or len(content.split()) > 2
    return bool(wordy) and not REMARK.match(content) and not _is_placeholder(content, "auto")


def _is_placeholder(content: str, kind: str) -> bool:
    if len(content) > 100 or not PLACEHOLDER.fullmatch(content):
        return False
    # In words, "solution" and "] )" can be the answer itself.
    return kind != "text" or not re.fullmatch(
        r"(?i)(?:(?:the|a) )?(?!answer)[a-z]+|[][(){}<> ]+", content
    )


def _is_remark(words: str, kind: str) -> bool:
    remark = REMARK.match(words)
    if remark is None or kind != "text":
        return remark is not None
    noun_follows = re.fullmatch(
        r" (?!as|because|since|for|here|too|now)[a-z]+", words[remark.end() :]
    )
    return words[0].islower() and not (noun_follows and re.match("right|simple|clear", words))


def _in_prose(content: str, words: str, exact: bool, kind: str, choices: Choices) -> Reading:
    """The answer in a statement that does not lead with a value."""
    numeric = bool(re.search(r"\d", words))
    open_ended = kind in ("math", "auto")
    if exact or words.startswith("that "):
        first, _, rest = content.partition("\n")
        if rest and (value := read_value(first, kind, choices, exact)):
            return value
        firm = kind == "math" or (kind == "auto" and not _WORDY.search(words))
        if (numeric or not open_ended) and (value := conclusion(content, kind, choices, firm)[0]):
            return value
    short = exact or len(words.split()) <= 4 or "\\" in words or (kind == "auto" and not numeric)
    return as_words(content, exact) if open_ended and short else None


def _with_earlier(
    reply: str, statement: Statement, value: str, kind: str, choices: Choices
) -> Reading:
    """Joins \\boxed{1} and \\boxed{2} into a list, and sees the hedge in \\boxed{1} or \\boxed{2}."""
    values, hedged = [value], False
    opens = statement.opens
    while len(values) < 20 and (earlier := _enclosure_before(reply, opens)):
        opens, content, between = earlier
        other = read_content(content, Form.ENCLOSED, kind, choices)
        if not isinstance(other, str) or (between["unit"] and between["joint"] != "or"):
            break
        values.insert(0, other)
        hedged = hedged or (between["joint"] == "or" and not between["name"])
    if len(values) == 1:
        offer = re.search(
            r"(?<![\w/^])(\d[\d.,/]*|\b[A-J])\$?,? or [$\\( ]{0,3}\Z",
            reply[max(0, opens - 40) : opens],
        )
        other = read_value(offer[1], kind, choices, True) if offer else None
        return Void.HEDGED if isinstance(other, str) and not agree(other, value) else value
    if all(agree(value, other) for other in values):
        return value
    if kind == "text" and not hedged:
        return ", ".join(values)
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
    converted = re.search(r"[a-z]{2} $", closers[0] if closers else "") and re.search(
        r"\d [a-z]", offer
    )
    if converted and closers and closers[0].strip(" $*.,;(\\)")[:3] not in offer:
        return False
    return isinstance(other, str) and not agree(value, other)
