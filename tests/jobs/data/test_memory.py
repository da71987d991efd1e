"""Rows that Python holds are read as the same rows in a file are."""

import collections
import dataclasses
import io

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyvote.jobs.data.formats.memory import as_source
from manyvote.jobs.errors import InputError

ROWS = [
    {
        "id": "007",
        "질문": "사과는 몇 개입니까?",
        "choices": ["하나", "둘"],
        "answer": 1,
        "level": 3,
    },
    {"id": "b", "질문": "NA", "choices": ["x", "y", "z"], "answer": None, "level": None},
    {"id": "c", "질문": "Two\nlines?", "choices": ["p", "q"], "answer": 0, "level": 5},
]


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


CONTAINERS = {
    "list": list,
    "generator": iter,
    "columns": columns_of,
    "named tuples": lambda rows: [collections.namedtuple("Row", row)(**row) for row in rows],
    "dataclasses": lambda rows: [dataclasses.make_dataclass("Row", row)(**row) for row in rows],
    "records": lambda rows: pd.DataFrame(rows, dtype=object).to_records(index=False),
    "frame": pd.DataFrame,
    "nullable frame": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "frame of arrays": lambda rows: pa.Table.from_pylist(rows).to_pandas(),
    "Arrow frame": lambda rows: pa.Table.from_pylist(rows).to_pandas(types_mapper=pd.ArrowDtype),
    "table": pa.Table.from_pylist,
    "stream": lambda rows: pa.Table.from_pylist(rows).to_reader(),
    "Dataset": lambda rows: datasets.Dataset.from_list(rows).with_format("numpy"),
    "selected": lambda rows: datasets.Dataset.from_list(rows[::-1]).select(range(len(rows))[::-1]),
}


def read(desk, data, *overrides, columns=("question_id", "question", "gold")):
    with as_source(data) as source:
        return [tuple(row[name] for name in columns) for row in desk.rows(source, *overrides)]


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_reads_as_the_file_does_under_one_name(desk, container):
    expected, notes = desk.rows(desk.save("q.jsonl", ROWS), "data.keep=level"), desk.notes
    with as_source(CONTAINERS[container](ROWS)) as source, as_source(ROWS) as plain:
        assert desk.rows(source, "data.keep=level") == expected and desk.notes == notes
        assert source == plain
    assert "passed from Python" in desk.refusal(source)


texts = st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip)
golds = st.none() | st.integers(-(10**9), 10**9)


@settings(max_examples=25)
@given(st.lists(st.fixed_dictionaries({"question": texts, "answer": golds}), min_size=1))
def test_the_name_follows_the_content_and_not_the_container(rows):
    names = set()
    for data in (rows, pd.DataFrame(rows), pa.Table.from_pylist(rows), [*rows, "One more?"]):
        with as_source(data) as source:
            names.add(source)
    assert len(names) == 2


def test_bare_questions_pairs_and_conversations(desk):
    asked = ["1 + 1?", "2 + 2?"]
    plain = (asked, np.array(asked), pd.Series(asked), pa.chunked_array([asked]))
    for data in (*plain, [[{"role": "user", "content": text}] for text in asked]):
        assert read(desk, data) == [("0", "1 + 1?", None), ("1", "2 + 2?", None)]
    pairs = list(zip(asked, np.array([2, 4]), strict=True))
    for data in (pairs, pd.DataFrame(pairs)):
        assert read(desk, data) == [("0", "1 + 1?", "2"), ("1", "2 + 2?", "4")]
    assert read(desk, pd.DataFrame(pairs), "data.question=1", "data.gold=0")[0][1] == "2"


def test_an_index_is_the_id_unless_it_is_what_filtering_left(desk):
    frame = pd.DataFrame({"question": ["a?", "b?"], "key": [7, 5], "topic": ["x", "x"]})

    def ids(data):
        return [row[0] for row in read(desk, data)]

    assert ids(frame.set_index("key")) == ["7", "5"]
    assert ids(frame.set_axis(["p", "q"])) == ["p", "q"]
    assert ids(frame.assign(qid=["m", "n"]).set_index("key")) == ["m", "n"]
    for numbered in (frame[::-1], frame.set_index("topic"), frame.set_index("question")):
        assert ids(numbered) == ["0", "1"]
    both = frame.set_index(["topic", "key"])
    assert read(desk, both, "data.keep=[topic, key]", columns=["topic", "key"])[1] == ("x", 5)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([0.1, np.nan], np.float32), ["0.1", None]),
        (pd.array([True, None], "boolean"), ["true", None]),
        (pd.array([2**60 + 1, None], "Int64"), [str(2**60 + 1), None]),
        (pd.Categorical(["x", None]), ["x", None]),
        (pd.to_datetime(["2020-03-04", None]), ["2020-03-04", None]),
    ],
)
def test_gold_is_spelled_as_it_shows(desk, column, expected):
    frame = pd.DataFrame({"question": ["a?", "b?"], "answer": column})
    for data in (frame, pa.Table.from_pandas(frame), frame.to_dict("series")):
        assert [row[2] for row in read(desk, data)] == expected


def test_lists_that_read_csv_left_as_text(desk):
    frame = pd.read_csv(io.StringIO("question,answer\nCity?,\"['Mumbai', 'Bombay']\""))
    assert read(desk, frame, columns=["gold", "other_golds"]) == [("Mumbai", ["Bombay"])]


def test_a_dataset_keeps_its_shuffle_its_labels_and_its_transform(desk):
    rows = {"question": [f"Is {n} odd?" for n in range(600)], "label": [0, 1] * 300}
    data = datasets.Dataset.from_dict(rows).shuffle(seed=1)
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"])).shuffle(seed=2)
    expected = [(row["question"], ["no", "yes"][row["label"]]) for row in data]
    assert read(desk, data, columns=["question", "gold"]) == expected
    loud = data.with_transform(lambda rows: {"question": [*map(str.upper, rows["question"])]})
    assert read(desk, loud)[0][1] == expected[0][0].upper()


def test_splits_are_chosen_as_on_disk(desk):
    splits = {name: [{"question": f"{name}?", "answer": "1"}] for name in ("train", "test")}
    both = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    for data in (both, splits):
        assert read(desk, data)[0][1] == "test?" and "Using data.split=test" in desk.notes
        assert read(desk, data, "data.split=train")[0][1] == "train?"
        assert "train?" in str(read(desk, data, "prompt.examples.count=1", columns=["messages"]))
        with pytest.raises(InputError, match="one of: train, test"):
            read(desk, data, "data.split=dev")


def test_what_is_left_out_is_said(desk):
    rows = [{"question": "a?", "picture": object()}, None, {"question": "c?"}]
    assert [row[1] for row in read(desk, rows)] == ["a?", "c?"]
    assert "row 1 (counting from 0), is empty" in desk.notes and "not text" in desk.notes


@pytest.mark.parametrize(
    ("data", "named"),
    [
        ([], "is empty"),
        (pd.DataFrame(), "is empty"),
        ({"a?", "b?"}, "type set"),
        (7, "type int"),
        (["a?", 7], "row 1 .* is not a row"),
        (["a.jsonl", "b.jsonl"], "lists files"),
        ({"question": ["a?", "b?"], "answer": [1]}, "question has 2, answer has 1"),
        ({"question": ["a?", "b?"], "answer": "12"}, "answer is not a list"),
        (pd.DataFrame([["a?", 1, 2]], columns=["question", "answer", "answer"]), "two columns"),
        (pa.table([["a?"], ["b?"]], names=["question"] * 2), "two columns"),
        (pd.DataFrame({"question": ["a?", np.nan], "answer": [1, 2]}), "row 1 .* no question"),
        ([{"id": 1, "question": "a?"}, {"id": 1, "question": "b?"}], "duplicate id"),
        ([{"ask": "a?"}], "Its columns are: ask"),
        (datasets.Dataset.from_list(ROWS).to_iterable_dataset(), "take"),
    ],
)
def test_what_cannot_be_read_is_refused(desk, data, named):
    with pytest.raises(InputError, match=named):
        read(desk, data)
