"""A question's options in another order, with its gold following.

The order depends on the seed and the question's id alone. Resuming relies on that, so its recipe
can never change.
"""

import hashlib
import json
import re

from ..answers import normalise_gold
from ..spec.sections.inputs import DataSpec
from .asked.choices import LETTERS, settle_gold
from .columns.layout import Layout
from .question import Question

_SUMS_UP = re.compile(r"(?i)(?:all|none|both|neither|any) of (?:the above|these|the previous)\b")
_NAMES_LETTERS = re.compile(
    r"(?i:(?:both|either|neither|only|options?) )*\(?[A-Ea-e]\)?"
    r"(?:,? (?:and |n?or |& )?\(?[A-Ea-e]\)?)+(?: only| are \w+)?\.?"
)


def settled(
    question: Question, question_id: str, gold_as: str, layout: Layout, spec: DataSpec
) -> Question:
    """Return a question as it is asked and graded. `gold_as` says what a number in gold means."""
    if not question.choices:
        return question
    question.gold = settle_gold(question.gold, question.choices, gold_as)
    others = (settle_gold(gold, question.choices, gold_as) for gold in question.other_golds)
    question.other_golds = list(filter(None, others))
    if layout.wrong_choices or spec.shuffle_choices:
        _shuffle(question, spec.shuffle_seed, question_id, bool(layout.wrong_choices))
    return question


def _shuffle(question: Question, seed: int, question_id: str, right_is_first: bool) -> None:
    """Shuffle options, unless one names others by letter. One that sums up the rest goes last."""
    choices = question.choices
    if not choices or (not right_is_first and _refer_to_letters(choices)):
        return

    def place(index: int) -> tuple[bool, bytes]:
        digest = hashlib.sha256(json.dumps([seed, question_id, index]).encode()).digest()
        return bool(_SUMS_UP.match(choices[index])), digest

    order = sorted(range(len(choices)), key=place)
    moved = {LETTERS[old]: LETTERS[new] for new, old in enumerate(order)}

    def follow(gold: str) -> str:
        letters = normalise_gold(gold, "choice", choices) or ""
        return "".join(sorted(moved[letter] for letter in letters)) or gold

    question.choices = [choices[index] for index in order]
    question.gold = question.gold and follow(question.gold)
    question.other_golds = list(map(follow, question.other_golds))


def _refer_to_letters(choices: list[str]) -> bool:
    naming = [choice for choice in choices if _NAMES_LETTERS.fullmatch(choice.strip())]
    return 0 < len(naming) < len(choices) - 1  # where all do, the letters name something else
