"""Which questions of two runs are the same."""

import pytest

from manyvote import InputError, compare
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.results.comparison.pairing import Result, Results, pair_rows
from tests.deployed import command
from tests.scored import vote_on


def rows(*questions, ids=None):
    """Each question is its text, its gold and perhaps its options."""
    blank = Result(*[None] * len(Result._fields))._replace(is_numbered=ids is None)
    return [
        blank._replace(
            row=row, question_id=str(ids[row] if ids else row), question=text, gold=gold
        )._replace(choices=options or None)
        for row, (text, gold, *options) in enumerate(questions)
    ]


OTHER_SET = [(f"b{i}", str(i % 4)) for i in range(40)]
CASES = {
    "a position, though the golds agree": (rows(("x", "1")), rows(("y", "1")), []),
    "a position and an id": (rows(("x", "1")), rows(("y", "1"), ids="0"), []),
    "reordered": (rows(("x", "1"), ("y", "2")), rows(("y", "2"), ("x", "1")), [(0, 1), (1, 0)]),
    "one text is edited": (rows(("x", "1"), ("y", "2")), rows(("x", "1"), ("z", "2")), [(0, 0)]),
    "spaces and accents": (rows(("é  b", None)), rows(("e\u0301 b\n", None)), [(0, 0)]),
    "ids and equal golds": (rows(("x", "1000"), ids="p"), rows(("y", "1,000"), ids="p"), [(0, 0)]),
    "ids and other golds": (rows(("x", "1"), ids="p"), rows(("y", "2"), ids="p"), []),
    "other units": (rows(("x", "2 hours"), ids="p"), rows(("y", "2 days"), ids="p"), []),
    "ids and no golds": (rows(("x", None), ids="p"), rows(("y", None), ids="p"), []),
    "no texts": (rows((None, "1"), (None, "2")), rows((None, "1"), (None, "3")), [(0, 0)]),
    "one text for all": (rows(("?", "1"), ("?", "2")), rows(("?", "2"), ("?", "3")), [(1, 0)]),
    "other options": (rows(("?", "A", "cat", "dog")), rows(("?", "A", "oak", "elm")), []),
    "reworded and shuffled": (
        rows(("x", "A", "cat", "dog"), ("y", "A", "cat", "dog"), ids="pq"),
        rows(("v", "B", "dog", "cat"), ("w", "A", "dog", "cat"), ids="pq"),
        [(0, 0)],
    ),
    "golds that agree by chance": (
        rows(*((f"a{i}", "1") for i in range(40)), ids=range(1, 41)),
        rows(*OTHER_SET, ids=range(1, 41)),
        [],
    ),
}


@pytest.mark.parametrize(("a", "b", "expected"), CASES.values(), ids=CASES)
def test_only_the_same_questions_pair(a, b, expected):
    a, b = Results(a), Results(b)
    assert [(x.row, y.row) for x, y in pair_rows(a, b, AnswerFormat("number"))] == expected
    assert len(pair_rows(b, a, AnswerFormat("number"))) == len(expected)


def test_other_questions_at_the_same_rows_are_refused_until_their_ids_are_named(tmp_path):
    def voted(word, *overrides):
        own = [{"n": i, "question": f"{word} {i}?", "gold": "1"} for i in range(3)]
        own = [row | {"samples": [f"{word}\n#### 1"]} for row in own]
        return vote_on(tmp_path, own, *overrides, name=word).location

    a, b = voted("Apples"), voted("Pears")
    with pytest.raises(InputError, match="row number is no id"):
        compare(a, b)
    done = command("vote", a, b, "--out", tmp_path / "both")
    assert done.returncode == 2 and "row number is no id" in done.stderr
    assert compare(voted("Plums", "data.id=n"), voted("Prunes", "data.id=n"))["paired"] == 3
