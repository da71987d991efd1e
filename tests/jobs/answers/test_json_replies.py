import json

import pytest

from manyvote.api import grade, vote

KINDS = ["auto", "number", "math", "text", "literal"]
LAYOUTS = {
    "compact": lambda value: json.dumps(value, separators=(",", ":")),
    "indented": lambda value: json.dumps(value, indent=2),
    "Python": repr,
    "fenced": lambda value: f"```json\n{json.dumps(value, indent=2)}\n```",
    "after prose": lambda value: f"Sure. Order 88 is filed as: {json.dumps(value)}",
    "before prose": lambda value: f"{json.dumps(value, indent=1)}\n\nThe order is 88.",
    "after thinking": lambda value: f"<think>The answer is 88.</think>\n{json.dumps(value)}",
    "tagged": lambda value: f"<finalanswer>\n{json.dumps(value, indent=2)}\n</finalanswer>",
    "labelled": lambda value: f"**Final answer:**\n```json\n{json.dumps(value, indent=2)}\n```",
    "in a field": lambda value: json.dumps({"reasoning": "It is 88.", "answer": value}),
}
SHAPES = [
    lambda team: {"team": team, "order": "A-88"},
    lambda team: {"team": team, "urgent": True},
    lambda team: {"team": team, "total": 88, "note": "The answer is 88."},
    lambda team: {"ticket": {"team": team}, "meta": {"answer": 88}},
    lambda team: [{"team": team}, {"answer": 88}],
    lambda team: [team, "A-88"],
    lambda team: {"reason": team, "order": 88},
    lambda team: {team: 88, "order": 88},
    lambda team: {"team": team, "log": "x " * 3000, "order": 88},
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_objects_pool_only_if_they_are_equal(kind, layout):
    for shape in SHAPES:
        texts = [LAYOUTS[layout](shape(team)) for team in ("legal", "sales", "help", "sales")]
        if layout != "Python" or len(texts[0]) < 4000:
            won = vote(texts, kind)
            assert (won.votes, won.text) == (2, texts[1])


@pytest.mark.parametrize("kind", KINDS)
def test_neither_layout_nor_the_order_of_keys_matters(kind):
    texts = [write({"team": "help", "order": 88}) for write in LAYOUTS.values()]
    assert vote([*texts, '{"order": 88, "team": "help"}'], kind).votes == len(texts) + 1


def test_objects_on_consecutive_lines_are_one_answer():
    assert vote([f'{{"team": "{team}"}}\n{{"order": 88}}' for team in ("a", "b")]).votes == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_array_of_numbers_is_one_answer(kind):
    texts = [
        json.dumps([first, 88], indent=indent) for first, indent in [(1, 2), (2, 2), (2, None)]
    ]
    assert (vote(texts, kind).votes, vote(texts, kind).text) == (2, texts[1])


def test_an_object_is_graded_against_an_object():
    reply = '```json\n{\n "b": [1, 2],\n "a": true\n}\n```'
    assert grade(reply, '{"a": true, "b": [1, 2]}')
    assert not grade(reply, '{"a": false, "b": [1, 2]}')
    assert not grade(reply, 2)
