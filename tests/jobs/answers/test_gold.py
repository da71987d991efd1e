import pytest

from manyvote.api import grade
from manyvote.jobs.answers import decide_format, is_correct, normalise_gold
from manyvote.jobs.spec.sections.answers import AnswersSpec


@pytest.mark.parametrize(
    ("golds", "kind"),
    [
        (["3 + 4 = 7\n#### 7", "1,200", "-2.5", "51.0", "$3", "40%", "3/4", None, ""], "number"),
        (["5 apples", "12 cm", "1e-05"], "number"),
        (["7", "\\frac{\\pi}{2}", "\\text{east}", "(C)"], "math"),
        (["7", "4m"], "math"),
        (["1, 2"], "math"),
        (["e"], "math"),
        (["So we get $\\boxed{\\sqrt{2}}$."], "math"),
        (["A", "(D)"], "choice"),
        (["a", "e"], "choice"),
        (["True", "false", "Yes"], "boolean"),
        (["True", "False", "Unknown"], "text"),
        (["Paris", "AC/DC", "Jean-Paul Sartre", "R2-D2"], "text"),
        (["04/01/2021", "12/25/1999"], "text"),
        (["24", "지민", "(1/2)"], "auto"),
        ([None, " "], "auto"),
        (["(B)", "(K)", "R"], "choice"),
        (["AC", "B", "A, D"], "choice"),
        (["(A)"] * 99 + ["dearth, wind, & fire"], "choice"),
        (["7"] * 99 + ["Tuesday"], "number"),
        (["7"] * 200 + ["x+1"], "number"),
        (["7"] * 97 + ["x+1"] * 3, "math"),
        (["yes"] * 99 + ["maybe"], "boolean"),
        (["Paris"] * 95 + ["1000"] * 5, "text"),
        (["(A)"] * 6 + ["True", "12", "] )", "apple fig"], "auto"),
        (["'ab'", "[]", "6", "True", "[1, 2]", "(1, 'a')"], "literal"),
    ],
)
def test_the_kind_is_decided_from_all_the_golds(golds, kind):
    assert decide_format(AnswersSpec(), ((gold, None) for gold in golds)).kind == kind


def test_choices_or_the_job_settle_the_kind():
    assert decide_format(AnswersSpec(), [("1", "ab")]).kind_for("ab") == "choice"
    assert decide_format(AnswersSpec(kind="text"), [("1", "ab")]).kind_for("ab") == "text"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("She has 2*3=<<2*3=6>>6, so 6-9=-3.\n#### -3", "-3", "6"),
        ("First $\\boxed{2}$ is wrong, so it is $\\boxed{\\frac{1}{4}}$. See page 9.", "0.25", "2"),
        ("The roots are $\\boxed{2}$ and $\\boxed{3}$.", "3, 2", "3"),
        ("The answer is 12.", "12", "1"),
        ("2 \\text{ or } 3", "3, 2", "2"),
        ("120,240", "120240", "120"),
        (51.0, "51", "510"),
        (1e22, "10^{22}", "10^{22}+1"),
        (0, "0", ""),
        ("one hundred and five", "105", "100"),
        ("Four years", "4", "4 days"),
        ("十二", "12", "10"),
        ("fifty-fifty", "50-50", "100"),
        ("lost_or_stolen_card", "lost or stolen card", "lost or found card"),
        (False, "no", "yes"),
    ],
)
def test_a_gold_is_read_as_data_sets_ship_it(gold, right, wrong):
    assert grade(f"\\boxed{{{right}}}", gold)
    assert not grade(f"\\boxed{{{wrong}}}", gold)


@pytest.mark.parametrize("gold", ["B", "b", "(B)", "B)", "1", "1.0", "40", "B) 40", "\\boxed{B}"])
def test_a_gold_names_an_option_by_letter_index_or_text(gold):
    assert normalise_gold(gold, "choice", ["1", "40", "2", "3"]) == "B"


def test_an_option_listed_twice_is_right_under_either_letter():
    choices = ["cat", "dog", "cat"]
    assert [is_correct(letter, "C", "choice", choices) for letter in "ABC"] == [True, False, True]


@pytest.mark.parametrize(("gold", "kind"), [("Paris", "number"), ("7", "boolean"), (None, "text")])
def test_nothing_matches_a_gold_that_holds_no_answer(gold, kind):
    assert normalise_gold(gold, kind) is None
    assert not is_correct(None, gold, kind)
