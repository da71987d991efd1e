"""Whether the replies that end a data set's chats are answers to grade by, or only talk.

With no other gold, the replies are the gold if most of them state an answer or are a few words.
They are also the gold if the job has a grader, or if its answers are prose or code. Replies that
are only talk stay in the prompt.
"""

import re
from collections.abc import Sequence

from ...answers import stated_in

_LONGEST_LABEL = 5
"""In words."""
_TALK = re.compile(
    r"(?i:\b(?:thanks?|thx|sorry|apolog\w+|please|welcome|hello|hi|sure|ok(?:ay)?|done|noted|bye"
    r"|glad|help|got it|will do|no problem|you|your|we|our|gracias|merci|danke)\b)"
    r"|\b[Ii](?:['’]| \w)|[?？!！]\s*$|<tool_call>|니다|[어아에예세해]요|です|ます|ました|谢谢|您"
)
_MARKED = re.compile(r"(?i)####|\\boxed|<(?:final)?answer>|\banswer(?: is\b|\W*:)|정답|答案|答え")


def are_answers(replies: Sequence[str]) -> bool:
    return 2 * sum(map(_is_answer, replies)) > len(replies)


def _is_answer(reply: str) -> bool:
    if _MARKED.search(reply) and stated_in(reply) != reply.strip():
        return True
    if not reply.strip() or _TALK.search(reply):
        return False
    if re.search(r"\d\s*=\s*\W?\d", reply):  # it works something out
        return True
    words = re.findall(r"[^\W\d]{2,12}", reply)
    is_sentence = len(words) > 1 and reply.rstrip().endswith((".", "。"))
    has_number = any(map(str.isdigit, reply))
    return len(words) <= _LONGEST_LABEL and (has_number or not is_sentence)
