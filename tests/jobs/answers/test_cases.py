"""The cases in replies.txt and pairs.txt, one test a section so that a failure lists them all."""

import re
from pathlib import Path

import pytest

from manyvote.api import grade, vote
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.answers import Extractor, is_correct
from manyvote.jobs.spec.sections.answers import AnswersSpec


def sections(name):
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    _, *parts = re.split(
        r"^\[(number|math|choice|boolean|text|trivia|literal|auto)\](.*)$", text, flags=re.M
    )
    for kind, heading, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        topic, *choices = heading.strip().split(" | ")
        lines = [line.replace("⏎", "\n") for line in body.split("\n") if line]
        yield pytest.param(kind, choices or None, lines, id=f"{kind} {topic}".strip())


@pytest.mark.parametrize(("kind", "choices", "lines"), list(sections("replies.txt")))
def test_a_reply_gives_its_answer(kind, choices, lines):
    extractor = Extractor(AnswersSpec(), AnswerFormat(kind))
    misread = []
    for line in lines:
        reply, gold = line.split(" ⟹ ")
        value = extractor.read(reply, choices).value
        if not (value is None if gold == "∅" else is_correct(value, gold, kind, choices)):
            misread.append(f"{line!r} gave {value!r}")
    assert not misread, "\n".join(misread)


@pytest.mark.parametrize(("kind", "choices", "lines"), list(sections("pairs.txt")))
def test_two_answers_are_equal_or_not_whichever_is_the_gold(kind, choices, lines):
    misjudged = []
    for line in lines:
        a, sign, b = re.split(" ([≡≢]) ", line)
        tagged = [f"<finalanswer>{answer}</finalanswer>" for answer in (a, b)]
        verdicts = [grade(tagged[0], b, kind, choices), grade(tagged[1], a, kind, choices)]
        verdicts.append(vote(tagged, kind, choices).votes == 2)
        if set(verdicts) != {sign == "≡"} or not grade(tagged[0], a, kind, choices):
            misjudged.append(f"{line} gave {[vote([text], kind).answer for text in tagged]}")
    assert not misjudged, "\n".join(misjudged)
