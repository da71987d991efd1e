from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from manyvote.api import grade, vote
from manyvote.jobs.answers import Classes, normalise_gold
from manyvote.jobs.answers.kinds.equivalence import same

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
coefficients = st.integers(-9, 9)


def spellings(value):
    top, bottom = value.numerator, value.denominator
    return [
        f"{top}/{bottom}",
        f"\\dfrac{{{top * 3}}}{{{bottom * 3}}}",
        f"{top * 1000:,}/{bottom * 1000:,} \\text{{ kg}}",
        f"\\frac{{{top}\\sqrt{{2}}}}{{\\sqrt{{{2 * bottom**2}}}}}",
        f"x = {top} \\cdot {bottom}^{{-1}}",
    ]


@quick
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(1, 4), st.integers(0, 4)), max_size=12))
def test_classes_are_the_distinct_values_in_order_of_first_appearance(draws):
    values = [Fraction(top, bottom) for top, bottom, _ in draws]
    classes = Classes("math")
    found = [
        classes.add(normalise_gold(spellings(value)[draw[2]], "math"))
        for value, draw in zip(values, draws, strict=True)
    ]
    assert found == [list(dict.fromkeys(values)).index(value) for value in values]


def test_a_percentage_does_not_join_two_different_numbers():
    classes = Classes("number")
    assert [classes.add(v) for v in ["50%", None, "50", "0.5", "50%"]] == [0, None, 0, 1, 0]


@quick
@given(coefficients, coefficients, coefficients, coefficients, st.integers(-1, 1))
def test_a_product_equals_its_expansion_and_nothing_near_it(a, b, c, d, slip):
    product = f"\\boxed{{({a}x{b:+}y)({c}x{d:+}y)}}"
    expansion = f"{a * c}x^2{a * d + b * c + slip:+}xy{b * d:+}y^2"
    assert grade(product, expansion, "math") == (slip == 0)


@quick
@given(st.integers(-(10**60), 10**60), st.integers(-1, 1), st.sampled_from(["number", "math"]))
def test_integers_are_exact_at_any_size(number, slip, kind):
    assert grade(f"The answer is {number:,}.", number + slip, kind) == (slip == 0)


NEAR = ["1/3", "0.333333333333", "0.3333333333", "0.33333333301", "100/3%", "50%", "50", "0.5", "0"]
NEAR += [
    "0%",
    r"\sqrt{1/4}",
    "1:2",
    r"\{50\}",
    "x=50",
    "'ab'",
    "'Ab'",
    "ab",
    "paris",
    "'50'",
    "-50",
]


@quick
@given(st.permutations(NEAR), st.sampled_from(["auto", "math", "text"]))
def test_looking_a_class_up_finds_the_one_that_comparing_with_all_does(values, kind):
    classes, compared = Classes(kind), []
    for value in values:
        fits = (i for i, c in enumerate(compared) if all(same(value, other, kind) for other in c))
        if (index := next(fits, len(compared))) == len(compared):
            compared.append([])
        compared[index].append(value)
        assert classes.add(value) == index


def test_a_bare_number_does_not_join_two_units():
    classes = Classes("number")
    assert [classes.add(v) for v in ["5", "5 m", "5 km", "5 cm", "5 km"]] == [0, 0, 1, 2, 1]


def test_a_vote_spells_units_only_where_they_differ():
    def won(*answers):
        result = vote([f"The answer is {answer}." for answer in answers])
        return result.answer, result.votes

    assert won("$5", "5 dollars", "5") == ("5", 3)
    assert won("5 m", "5 km", "5 kilometres") == ("5 km", 2)
    assert won("5 hours or 5 minutes") == (None, 0)
