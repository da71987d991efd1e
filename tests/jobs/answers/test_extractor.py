import pytest

from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.answers import Extractor, closing_marker
from manyvote.jobs.errors import InputError
from manyvote.jobs.spec.sections.answers import AnswersSpec


def read(text, kind="number", truncated=False, **settings):
    return Extractor(AnswersSpec(**settings), AnswerFormat(kind)).read(text, truncated=truncated)


@pytest.mark.parametrize(
    ("text", "found_by", "marked"),
    [
        ("<think>3 or 4</think> So <finalanswer> 17 </finalanswer>", "tag", True),
        ("<think>3</think> So \\boxed{17}.", "box", True),
        ("9 + 8\n#### 17", "hashes", True),
        ("9 + 8\nA: 17", "line", True),
        ("9 + 8. The answer is 17. Done.", "phrase", True),
        ("We add 9 and 8.\n17", "concluding", False),
    ],
)
def test_an_answer_says_what_found_it_and_where(text, found_by, marked):
    answer = read(text)
    assert (answer.value, answer.found_by, answer.marked) == ("17", found_by, marked)
    assert text[slice(*answer.span)] == "17"


@pytest.mark.parametrize(
    ("text", "found_by"),
    [("Hmm.", "none"), ("The answer is 1 or 2.", "hedged"), ("I cannot tell.", "refused")],
)
def test_no_answer_says_why(text, found_by):
    assert (read(text).value, read(text).found_by) == (None, found_by)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("So far we have 17.", None),
        ("The answer is 1", None),
        ("<finalanswer>1", None),
        ("\\boxed{1", None),
        ("\\boxed{17}", "17"),
        ("<finalanswer>17</finalanswer>", "17"),
        ("The answer is 17. Let me check th", "17"),
        ("\\boxed{17}. To repeat, the answer is 1", "17"),
    ],
)
def test_a_truncated_sample_counts_only_an_answer_that_it_finished_stating(text, value):
    assert read(text, truncated=True).value == value


@pytest.mark.parametrize(
    "pattern", [r"=> (\S+)", r"(=>) (?P<answer>\S+)", r"(?<==> )\S+", r"never (\d)|=> (\S+)"]
)
def test_a_pattern_replaces_extraction_and_its_last_match_is_normalised(pattern):
    answer = read("=> 3\n=> $1,200\n\\boxed{5}", pattern=pattern)
    assert (answer.value, answer.found_by, answer.span) == ("1200", "pattern", (8, 14))
    assert read("\\boxed{5}", pattern=pattern).value is None


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    name = f"own_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(
        "def first(text):\n    return int(text.split()[0]) if text else None\n"
        "def two(text, gold):\n    pass\n"
    )
    (tmp_path / "broken_answers.py").write_text("def first(:\n")
    monkeypatch.chdir(tmp_path)
    return name


def test_a_function_in_the_working_directory_replaces_extraction(own_module, caplog):
    extractor = Extractor(AnswersSpec(function=f"{own_module}:first"), AnswerFormat("number"))
    assert extractor.read("0 then \\boxed{5}").value == "0"
    assert extractor.read("").value is None
    assert [extractor.read("words").found_by for _ in range(2)] == ["function_error"] * 2
    assert caplog.text.count("ValueError") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pattern": "(unclosed"}, "not a regular expression"),
        ({"pattern": "a", "function": "b:c"}, "Keep one"),
        ({"function": "no_colon"}, "module:name"),
        ({"function": "no_such_module:first"}, "working directory"),
        ({"function": "broken_answers:first"}, "SyntaxError"),
        ({"function": "OWN:absent"}, "no function named absent"),
        ({"function": "OWN:two"}, "one argument"),
    ],
)
def test_extraction_that_cannot_work_is_refused_up_front(own_module, settings, message):
    spec = AnswersSpec(**{key: value.replace("OWN", own_module) for key, value in settings.items()})
    with pytest.raises(InputError, match=message):
        Extractor(spec, AnswerFormat("number"))


def test_gemma_4s_unfinished_thinking_holds_no_answer_and_a_budget_can_close_it():
    turn, opens, thought = "<|turn>model\n", "<|channel>thought\n", "The answer is 24."
    assert read(opens + thought, truncated=True).value is None
    assert closing_marker(turn, "", opens + thought) == "<channel|>"
    assert closing_marker(turn + opens, "", thought) == "<channel|>"
    assert closing_marker(turn + opens + "<channel|>", "", thought) is None


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("number", "Perhaps the answer is 4. No, hold on, that", None),
        ("number", "So \\boxed{4}. But is it? Let me", None),
        ("number", "<finalanswer>4\nBut is it", None),
        ("number", "<finalanswer>4</finalanswer> Or the answer is 5. Let me", "4"),
        ("number", "It is 5.</think>The answer is 4. To see why", "4"),
        ("number", "The answer is 4.\n\nQuestion: What is 2 +", "4"),
        ("boolean", "Yes, that might work. But then", None),
        ("code", "A draft:\n```python\nx = 1\n```\nNo, wait", None),
        ("code", "```python\nx = 1\n```\nThis sets", "x = 1"),
    ],
)
def test_a_truncated_sample_that_may_be_thinking_needs_a_closed_block_or_tag(kind, text, value):
    extractor = Extractor(AnswersSpec(), AnswerFormat(kind, may_start_in_thinking=True))
    assert extractor.read(text, truncated=True).value == value
    assert extractor.read(text).value is not None


@pytest.mark.parametrize(
    ("question", "said", "value"),
    [
        ("Ein Boot kostet 12.500 $. Wie viel kosten zwei?", "25.000", "25000"),
        ("Wie viele Meter sind 3 km und 125 m?", "3.125", "3125"),
        ("¿Cuántos gramos pesa una caja?", "1.250.000", "1250000"),
        ("Wie viel ist ein Achtel von 9.0?", "1.125", "1.125"),
        ("Wie viel ist ein Achtel?", "0.125", "0.125"),
        ("A boat costs 12.500 euros. What do two cost?", "25.000", "25000"),
        ("How many grams are in 2.000 mol of it?", "4.032", "4.032"),
        ("What is $1.125 \\times 8$?", "9.000", "9"),
        ("How many dozen eggs does she sell?", "7 dozen", "7"),
        ("She sells 7 dozen eggs. How many eggs is that?", "7 dozen", "84"),
    ],
)
def test_a_number_is_read_as_its_question_writes_numbers(question, said, value):
    extractor = Extractor(AnswersSpec(), AnswerFormat("number"))
    assert extractor.read(f"<finalanswer>{said}</finalanswer>", question=question).value == value


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("So it takes \\boxed{5} hours.", "h"),
        ("So it takes $\\boxed{5}$ minutes in all.", "min"),
        ("So she pays \\$\\boxed{5}.", "USD"),
        ("So she pays $\\boxed{\\$5}$.", "USD"),
        ("The answer is $5$.", None),
        ("She has \\boxed{5} in total.", None),
        ("She walks 5 km in 2 hours.", "km"),
        ("The area is 5 m * 1 m = 5 m^2.", "m^2"),
        ("The answer is 5 km, not 5 m.", "km"),
        ('{"answer": "5 kg"}', "kg"),
    ],
)
def test_the_unit_is_the_one_beside_the_value(text, unit):
    assert (read(text).value, read(text).unit) == ("5", unit)
