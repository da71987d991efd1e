"""However a file was saved, it gives the questions that went into it, or says what is wrong."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import subprocess
import sys
import unicodedata

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from manyvote.jobs import charsets
from manyvote.jobs.data.formats import json_files
from manyvote.jobs.errors import InputError

PAIRS = [
    ("What is 2, plus 3?", "5"),
    ('"Zoë" is agent; which one?', "007"),
    ("Two lines:\nsodium's symbol, in capitals?", "NA"),
]
ROWS = [{"question": question, "answer": gold} for question, gold in PAIRS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FRAME, TABLE = pd.DataFrame(ROWS), pa.Table.from_pylist(ROWS)
fuzz = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])


def table(rows=PAIRS, header=("question", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def arrow_stream(sink):
    with pa.ipc.new_stream(sink, TABLE.schema) as writer:
        writer.write_table(TABLE)


SHEET = [("question", "answer"), *PAIRS]
SAVED = {
    "lines.jsonl": LINES,
    "lines-named.json": LINES,
    "no-extension": LINES,
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "gzip-named.jsonl": gzip.compress(LINES.encode()),
    "lines.jsonl.bz2": bz2.compress(LINES.encode(), 1),
    "lines.jsonl.xz": lzma.compress(LINES.encode()),
    "lines.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "joined-with-marks.jsonl": "".join("\ufeff" + line for line in LINES.splitlines(True)),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array.json": json.dumps(ROWS),
    "keyed.json": json.dumps(dict(enumerate(ROWS))),
    "wrapped.json": json.dumps({"canary": "x", "examples": ROWS}),
    "splits.json": json.dumps({"train": ROWS[:1], "test": ROWS}),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    **{
        f"pandas-{o}.json": FRAME.to_json(orient=o) for o in ("columns", "split", "table", "values")
    },
    "decomposed.jsonl": unicodedata.normalize("NFD", LINES),
    "plain.csv": table(),
    "pandas.csv": FRAME.to_csv(),
    "UPPER.CSV": table(header=(" Question ", "ANSWER")),
    "semicolons.csv": table(delimiter=";"),
    "bars.txt": table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.csv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "declared.csv": "sep=;\n" + table(delimiter=";"),
    "old-mac.csv": table().replace("\r\n", "\n").replace("\n", "\r"),
    "titled.csv": "Quiz, week 3\nExported: today\n\n" + table() + ",\n,\nTotal,12\n",
    "titled-question.csv": "Questions;\n;\n" + table(delimiter=";"),
    "two-pasted.csv": table(PAIRS[:1]) + table(PAIRS[1:]),
    "headerless.csv": table(header=None),
    "headerless.tsv": table(header=None, delimiter="\t"),
    **{
        f"{codec}.{kind}": text.encode(codec)
        for codec in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
        for kind, text in (("csv", table()), ("jsonl", LINES.replace("\n", "\r\n")))
    },
    "book.xlsx": written(workbook(quiz=SHEET).save),
    "notes-first.xlsx": written(workbook(notes=[["Read me"]], quiz=[["Quiz"], [], *SHEET]).save),
    "offset.xlsx": written(workbook(quiz=[[], *([None, *row] for row in SHEET)]).save),
    "table.parquet": written(lambda sink: pq.write_table(TABLE, sink)),
    "table.parquet.gz": gzip.compress(written(lambda sink: pq.write_table(TABLE, sink))),
    "table.feather": written(lambda sink: pyarrow.feather.write_feather(TABLE, sink)),
    "stream.arrow": written(arrow_stream),
    "folder [2]/q.jsonl": LINES,
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_questions(desk, name):
    assert desk.pairs(desk.save(name, SAVED[name])) == PAIRS


@pytest.mark.parametrize(
    ("codec", "question"),
    [
        ("cp949", "사과가 3개 있습니다. 2개를 더 사면 모두 몇 개입니까?"),
        ("cp949", "똠방각하 더하기 3은 얼마입니까?"),
        ("cp949", "2 더하기 3은?"),
        ("cp932", "りんごが3個あります。表の①は何個ですか？"),
        ("cp932", "2たす3は？"),
        ("gb18030", "小明有3个苹果，又买了2个，一共有多少个？"),
        ("cp950", "小明有3個蘋果，又買了2個，一共有多少個？"),
        ("cp1251", "Сколько будет два плюс три?"),
        ("cp1252", "Janet’s ducks lay 5 eggs. What’s left?"),
        ("cp1252", "Größe: Wie viele Äpfel für 5 € – à peu près?"),
        ("cp1252", "Take pages 3–9 — how many is 6 ÷ 2?"),
        ("cp1252", "Quantas maçãs são 2 × 3?"),
    ],
)
def test_a_legacy_encoding_is_recognised_and_named(desk, codec, question):
    path = desk.save("q.csv", table([(question, "5")]).encode(codec))
    assert desk.pairs(path) == [(question, "5")]
    assert codec in desk.notes


@pytest.mark.parametrize(
    ("codec", "question"),
    [("cp1250", "Ile jabłek mają Łucja i Paweł?"), ("cp1253", "Πόσα μήλα έχει;")],
)
def test_a_wrong_guess_is_printed_with_the_key_that_overrules_it(desk, codec, question):
    path = desk.save("q.csv", table([(question, "5")]).encode(codec))
    assert desk.pairs(path) != [(question, "5")]
    assert "was read as" in desk.notes and "data.encoding" in desk.notes
    assert desk.pairs(path, f"data.encoding={codec}") == [(question, "5")]


def test_a_byte_order_mark_outweighs_the_key_and_a_wrong_key_is_refused(desk):
    marked = desk.save("q.csv", table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"))
    assert desk.pairs(marked, "data.encoding=utf-8") == PAIRS
    legacy = desk.save("q.csv", table().encode("cp1252"))
    assert "not valid utf-8" in desk.refusal(legacy, "data.encoding=utf-8")


def test_an_encoding_that_shows_only_late_in_a_file_is_still_recognised(desk):
    rows = [("x" * 999, "1")] * 600 + [("사과는 모두 몇 개입니까?", "2")]
    assert desk.pairs(desk.save("q.csv", table(rows).encode("cp949"))) == rows


GOOD = '{"question": "한국어 질문입니다", "answer": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("q.jsonl", GOOD * 2 + '{"question": "cut\n' + GOOD, "line 3,"),
        ("q.jsonl", GOOD * 2 + '{"question": "a", "answer": 1\n\n\n' + GOOD, "line 3,"),
        ("q.jsonl", '{"question": "a",\n' + GOOD, "line 1,"),
        ("q.jsonl", GOOD * 9000 + '{"question": "a", "ans', "line 9001,"),
        ("q.jsonl", GOOD + "{'question': 'a'}\n", "line 2,"),
        ("q.jsonl", GOOD + '{"question": "\\sqrt 4"}\n', "backslash"),
        ("q.jsonl", f"{GOOD}// a comment\n{GOOD}", "line 2,"),
        ("q.json", '[\n{"question": "a",\n}]', "is not valid JSON"),
        ("q.jsonl", GOOD + "17\n", "line 2,"),
        ("q.jsonl", GOOD + '{"answer": 2}\n', "line 2, has no question"),
        ("q.jsonl", GOOD.encode() * 9000 + b'{"question": "\xff"}\n', "not valid utf-8"),
        ("q.json", '[\n{\n"question": "a"\n"answer": 1\n}\n]', "line 4,"),
        ("q.json", f"[{GOOD},{GOOD}", "cut short"),
        ("q.jsonl", GOOD + '{"question": "a", "x": ' + "[" * 150 + "]" * 150 + "}", "100 levels"),
        ("q.json", "[" * 200_000, "100 levels"),
        ("q.jsonl", '{"question": "a", "answer": ' + "9" * 5000 + "}", "4,300 digits"),
        ("q.csv", "question,answer\na?,1\nb, or c?,2\n", "line 3, has 3 cells"),
        ("q.csv", 'question,answer\n"a\nb?",1\nhalf a\nc?,2\n', "line 4, has 1 cell"),
        ("q.csv", 'question,answer\na?,1\n"b?,2\nc?,3\n', "line 3, has a double quote"),
        ("q.csv", "question,answer,answer\na?,1,2\n", "two columns named answer"),
        ("q.csv", "question,answer\na?,#REF!\n", "line 2, has the spreadsheet error"),
        ("q.csv", "question,answer\n", "no questions"),
        ("q.jsonl", "", "no questions"),
        ("q.json", "[]", "no questions"),
        ("q.json", "{}", "no questions"),
        ("q.jsonl.gz", gzip.compress(LINES.encode())[:-20], "cut short"),
        ("q.parquet", SAVED["table.parquet"][:-20], "cut short"),
        ("q.xlsx", SAVED["book.xlsx"][:-200], "cut short"),
        ("q.xls", b"\xd0\xcf\x11\xe0" + bytes(99), "Save it as a plain .xlsx"),
        ("q.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("q.csv", "<!DOCTYPE html>\n<html>", "web page"),
    ],
    # Archives hold the time of writing, and parallel test processes must agree on every id.
    ids=lambda value: "bytes" if isinstance(value, bytes) else ascii(value)[:20],
)
def test_a_broken_file_is_refused_with_its_place_and_cause(desk, name, content, said):
    message = desk.refusal(desk.save(name, content))
    assert said in message and name in message


def test_a_value_past_the_size_limit_is_refused(desk, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_ROW_CHARACTERS", 1 << 20)
    path = desk.save("q.jsonl", GOOD + '{"question": "' + "x" * (3 << 20) + '"}')
    assert "line 2, starts a value of over 1 MiB" in desk.refusal(path)


def test_numbers_and_strings_mix_in_one_column(desk):
    golds = [5, "five", 51.0, True, 10**30, None, float("nan")]
    path = desk.save("q.jsonl", [{"question": "q", "answer": gold} for gold in golds])
    expected = ["5", "five", "51.0", "true", "1" + "0" * 30, None, None]
    assert [gold for _, gold in desk.pairs(path)] == expected
    assert "2 of 7 questions have no gold" in desk.notes


def test_quotes_in_an_unquoted_tsv_stay_in_the_text(desk):
    pairs = [('"Go," she said. How far?', "1"), ('"Open quote', "2"), ('A 12"', '12"'), ("x?", "3")]
    text = "".join(f"{question}\t{gold}\n" for question, gold in pairs)
    assert desk.pairs(desk.save("q.tsv", text)) == pairs


def test_a_text_file_has_one_question_a_line(desk):
    lines = ["If I have 3, and get 4, how many?", "Name a fish, please, now.", "Why, oh why, not?"]
    assert desk.pairs(desk.save("q.txt", "\n".join(lines))) == [(line, None) for line in lines]
    path = desk.save("q.csv", "\n".join(["question", *lines]))
    assert desk.pairs(path) == [(line, None) for line in lines]


def test_a_title_above_a_table_with_no_header_is_never_a_question(desk):
    assert desk.pairs(desk.save("q.csv", "Quiz\n\n" + table(header=None))) == PAIRS


def test_a_first_line_that_could_be_a_header_names_the_key_that_settles_it(desk):
    path = desk.save("q.csv", "Capital of Peru,Lima\nCapital of Mali,Bamako\n")
    assert "data.header=false" in desk.refusal(path)
    assert desk.pairs(path, "data.header=false")[0] == ("Capital of Peru", "Lima")


def test_a_decimal_comma_is_never_guessed(desk):
    path = desk.save("q.csv", "question;answer\na?;12,5\nb?;1.234,5\nc?;1.500\n")
    assert "line 2" in desk.refusal(path) and "data.decimal=comma" in desk.refusal(path)
    assert [gold for _, gold in desk.pairs(path, "data.decimal=comma")] == [
        "12.5",
        "1234.5",
        "1500",
    ]
    assert desk.pairs(desk.save("q.csv", "question;answer\na?;2,125\n")) == [("a?", "2,125")]


def test_a_point_that_may_mark_thousands_is_never_guessed(desk):
    assert "data.decimal" in desk.refusal(desk.save("q.tsv", "a?\t18\nb?\t70.000\n"))
    assert desk.pairs(desk.save("q.tsv", "a?\t18\nb?\t3.142\n"))[1] == ("b?", "3.142")


def test_numbers_with_no_header_are_not_taken_for_questions(desk):
    for text in ("\t18\n\t3\n", "q1\tHow many?\nq2\tHow far?\n"):
        assert "data.question" in desk.refusal(desk.save("q.tsv", text))


def test_workbook_cells_read_as_they_are_shown(desk):
    cells = [(7, "000"), (0.25, "0%"), (0.1 + 0.2, "General"), (datetime.date(2020, 3, 4), "yyyy")]
    book = workbook(quiz=[("question", "answer"), *(("q", value) for value, _ in cells)])
    for row, (_, shape) in enumerate(cells, 2):
        book["quiz"].cell(row, 2).number_format = shape
    path = desk.save("q.xlsx", written(book.save))
    assert [gold for _, gold in desk.pairs(path)] == ["007", "25%", "0.3", "2020-03-04"]


def test_a_formula_that_was_never_calculated_is_pointed_out(desk):
    book = workbook(quiz=[("question", "answer"), ("a?", 1), ("b?", "=1+1")])
    assert desk.pairs(desk.save("q.xlsx", written(book.save))) == [("a?", "1"), ("b?", None)]
    assert "never calculated" in desk.notes


def test_two_sheets_of_questions_name_the_key_that_settles_it(desk):
    path = desk.save("q.xlsx", written(workbook(easy=SHEET[:2], hard=SHEET).save))
    assert "data.sheet to one of: easy, hard" in desk.refusal(path)
    assert desk.pairs(path, "data.sheet=hard") == PAIRS


cell = st.text("ab ,;|\t\"'\n{}[]#?é한", max_size=12).map(lambda text: f"{text}x".strip())


@fuzz
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_reads_back(desk, pairs, delimiter):
    # Lines that each hold a full row's tabs are rows, as unquoted TSV files need.
    assume(delimiter != "\t" or not any({"\t", "\n"} <= set(a + b) for a, b in pairs))
    assert desk.pairs(desk.save("q.csv", table(pairs, delimiter=delimiter))) == pairs


@fuzz
@given(st.lists(st.tuples(cell, cell), min_size=2), st.integers(4, 40), st.sampled_from([None, 2]))
def test_json_reads_the_same_wherever_its_pieces_are_cut(desk, monkeypatch, pairs, size, indent):
    monkeypatch.setattr(charsets, "_CHUNK", size * 4)
    rows = [{"question": q, "answer": gold, "x": [-1.5e10, None, True]} for q, gold in pairs]
    assert desk.pairs(desk.save("q.json", json.dumps(rows, indent=indent))) == pairs


@settings(fuzz, max_examples=400)
@given(
    st.sampled_from(sorted(SAVED)), st.integers(0, 9999), st.binary(max_size=3), st.integers(0, 3)
)
def test_a_damaged_file_never_gives_a_traceback(desk, name, at, added, dropped):
    content = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    at %= len(content)
    try:
        assert desk.rows(desk.save(name, content[:at] + added + content[at + dropped :]))
    except InputError as refusal:
        assert name in str(refusal)


def shared_question(path):
    column = pa.DictionaryArray.from_arrays([0] * 256, ["?" * (20 << 20)])
    pq.write_table(pa.table({"question": column}), path, compression="zstd", store_schema=False)


def unclosed_quote(path):
    lines = gzip.compress(b"a,b\n" * (1 << 22))
    path.write_bytes(gzip.compress(b'question,answer\nWhy?,1\n"How,2\n') + lines * 256)


def tiny_lists(path):
    lists = gzip.compress(b"[]," * (1 << 22))
    path.write_bytes(
        gzip.compress(b'{"question": "Why?", "x": [') + lists * 16 + gzip.compress(b"[]]}")
    )


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("q.parquet", shared_question, "16 MiB"),
        ("q.csv.gz", unclosed_quote, "line 3, has a double quote"),
        ("q.jsonl.gz", tiny_lists, "tiny lists"),
    ],
)
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_in_little_memory(
    tmp_path, name, write, cause
):
    write(tmp_path / name)
    script = """
import re, sys
from manyvote.jobs.prompts.questions import read_questions
from manyvote.jobs.spec.loading import load_job
try:
    read_questions(load_job({"model": "m", "data": {"source": sys.argv[1]}}))
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / name], capture_output=True, text=True
    )
    assert cause in done.stderr.rpartition("InputError")[2]
    assert int(done.stdout) < 768 << 10
