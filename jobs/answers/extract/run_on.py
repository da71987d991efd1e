"""A base model answers, and then invents the next question. A chat model may only restate one."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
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
_HEADINGS = Search(
    (
        *(
            rf"{word} ?#?\d{{0,3}}(?:[*\]]{{0,2}} ?(?:[:：]|(?<=\nQ)\.)|[\]】>]|\**(?= *\n))"
            for word in (*_QUESTIONS, *_SECTIONS)
        ),
        *("INST\\]", "question>", "Below is an instruction"),
    )
)
_SURE = re.compile(f"(?!Query)(?:q|INST|Below|{'|'.join(_QUESTIONS)})")
_LINE_START = re.compile(r"\n[ \t*#>\[【<]{0,8}\Z")
_SPEAKER = re.compile("Problem|Human|User|[^A-Za-z]", re.I)
_PASSAGE = re.compile("Passage|Context|Article|Paragraph|Story|Text|Document|지문", re.I)
_SENTENCE_START = re.compile(r"(?<=[.!?。>}] )[ \t*#>\[]{0,8}\Z")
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
    """`reply` up to a question that follows its answer."""
    restated, earlier = False, ""
    for start, heading in islice(_questions(reply), _MOST):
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


def _questions(reply: str) -> Iterator[tuple[int, str]]:
    """Where each begins, and its heading."""
    for heading in _HEADINGS.matches(reply):
        at, words = heading.start(), heading[0]
        margin = _LINE_START.search(reply, max(0, at - 9), at)
        if not margin and words[0] in "QN" and not words[-1].isalnum():
            margin = _SENTENCE_START.search(reply, max(0, at - 9), at)
        if margin:
            yield margin.start(), words
        elif at < 9 and not reply[:at].strip("*#>[ "):
            yield 0, words
        elif reply.startswith(("[Question]", " Passage:"), at - 1):
            yield at - 1, words


def _is_new(above: str, below: str, is_sure: bool) -> bool:
    """Whether the question that opens `below` is another, where `above` marks no answer.

    `is_sure`: its heading can mean nothing but a question.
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
