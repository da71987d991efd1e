"""Cutting a reply where it runs on to another question.

A base model answers, and then invents the next question. A chat model may only restate the question
that it was asked, and such a reply is kept whole.
"""

import re
from collections.abc import Callable
from typing import Literal

from .markers import statements
from .search import Search

Progress = Literal["stated", "concluded"] | None
"""How far a text has come towards an answer."""

_QUESTIONS = (
    *("Q(?:uestion|UESTION)?", r"q(?:uestion)?(?=:[^\n]{0,300}\?)", "Next [Qq]uestion"),
    *("New [Qq]uestion", "Passage", "PASSAGE", "passage", "Instructions?", "INSTRUCTIONS?"),
    *("Article", "Frage", "Pregunta", "Pergunta", "Domanda", "Вопрос", "Swali", "지문"),
)
# These may also head a part of a reply.
_SECTIONS = (
    *("Problem", "Human", "HUMAN", "User", "USER", "문제", "질문", "問題?", "質問", "问题", "题目"),
    *("Context", "Paragraph", "Story", "Text", "Document", "Title", "Background", "Input", "Task"),
    *("Exercise", "Example", "Prompt", "Premise", "Sentence", "Review", "Tweet", "Query", "Claim"),
    *("Aufgabe", "Problema", "Problème", "Задача", "文章"),
)
_AFTER = r" ?#?\d{0,3}(?:[*\]]{0,2} ?(?:[:：]|(?<=\nQ)\.)|[\]】>]|\**(?= *\n))"
_HEADING = rf"((?:{'|'.join(_QUESTIONS + _SECTIONS)}){_AFTER}|INST\]|question>|Below is an instr)"
_FIRST_LINE = re.compile(rf"[*#>\[ ]{{0,8}}{_HEADING}")
_NEW_LINE = re.compile(rf"\n[ \t*#>\[【<]{{0,8}}+{_HEADING}")
_IN_A_LINE = Search((r"Q(?:uestion|UESTION)? ?\d{0,3}[*\]]{0,2} ?[:：]", r"Question\]", "Passage:"))
_SURE = re.compile(f"(?!Query)(?:q|INST|Below|{'|'.join(_QUESTIONS)})")
_SPEAKER = re.compile("Problem|Human|User|[^A-Za-z]", re.I)
_PASSAGE = re.compile("Passage|Context|Article|Paragraph|Story|Text|Document|지문", re.I)
_SENTENCE_START = re.compile(r"(?<=[.!?。>}] )[ \t*#>\[]{0,8}(?:Next )?\Z|(?<=\w) ?\[\Z")
# What stands above a question that is merely restated: a lead-in, a heading, the givens.
_LEAD_IN = re.compile(
    r"(?:[:：]\**|(?:\A|\n)(?:#{1,3} |[-*•] |P ?:|\s*(?:Let|I will|I'll|Sure|Okay|First)\b).*)\Z"
)
_FINAL = re.compile(r"<\s?(?:final.?)?answer>|\\boxed|final answer", re.I)
_WORKED = re.compile(
    r"[^\n]*(?:\n[^\n]+|\n\n(?=Q)[^\n]+){0,12}?"
    r"(?:\n+|\? )[*#\[ ]*(?:A|Answer|Response|Solution)\**[:\]]"
)
_MOST = 20


def own_part(reply: str, progress: Callable[[str], Progress]) -> str:
    """Return `reply`, cut before any new question that follows its answer."""
    restated, earlier = False, ""
    for start, heading in _questions(reply)[:_MOST]:
        above, below = reply[:start].rstrip(), reply[start:].strip()
        reached = progress(above) if above else None
        is_bare = reached and len(above.split()) == 1
        only_final = _FINAL.search(below) and not _FINAL.search(above) and not is_bare
        is_sure = bool(_SURE.match(heading))
        is_turn = is_sure or bool(_SPEAKER.match(heading))
        may_go_on = restated or not is_turn
        if reached == "stated" and not (may_go_on and only_final):  # else a step asked and answered
            return reply[:start]
        has_passage = restated and _PASSAGE.match(earlier)  # whose numbers are no conclusion
        if reached and not (only_final or has_passage) and _is_new(above, below, is_sure):
            return reply[:start]
        restated, earlier = restated or is_turn or not reached, heading
    return reply


def _questions(reply: str) -> list[tuple[int, str]]:
    """Return the position and the heading of each question in the reply."""
    found = [(heading.start(), heading[1]) for heading in _NEW_LINE.finditer(reply)]
    if first := _FIRST_LINE.match(reply):
        found.append((0, first[1]))
    for heading in _IN_A_LINE.matches(reply):
        margin = _SENTENCE_START.search(reply, max(0, heading.start() - 14), heading.start())
        if margin:
            found.append((margin.start(), heading[0]))
    return sorted(found)


def _is_new(above: str, below: str, is_sure: bool) -> bool:
    """Whether `below` opens with a new question, given that `above` marks no answer.

    `is_sure` says that its heading can mean nothing but a question.
    """
    worked = _WORKED.match(below[:1000])
    if _LEAD_IN.search(above[-200:]):
        return bool(worked) and below.startswith("Q:")
    if len(above.split()) <= 3:
        return (
            is_sure or not any(statements(below)) or bool(worked) or bool(re.search(r"\d", above))
        )
    if worked and (is_sure or re.search(r"\nQ(?:uestion)?:", worked[0])):
        return True
    asked, _, rest = re.split(r"[:：\]\n]|$", below, maxsplit=1)[1].strip().partition("\n")
    own_givens = set(re.findall(r"\d+", asked)) - set(re.findall(r"\d+", above))
    if not is_sure:
        return bool(worked and own_givens)
    return not any(statements(below)) and (bool(own_givens) or not (rest or "? " in asked))
