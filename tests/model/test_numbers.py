from fractions import Fraction

import pytest
from hypothesis import given

from streamdb.model import numbers
from streamdb.model.errors import Invalid
from tests.support import strategies


@pytest.mark.parametrize(
    ("text", "normal", "size"),
    [
        ("0", "0", 1),
        ("-0.000e99", "0", 1),
        ("0e" + "9" * 5000, "0", 1),
        ("+007.50", "7.5", 3),
        ("42", "42", 2),
        ("-42", "-42", 3),
        ("1200", "1200", 2),
        (".5", "0.5", 2),
        ("5.", "5", 2),
        ("1.5E3", "1500", 2),
        ("15e-4", "0.0015", 2),
        ("9" * 38, "9" * 38, 20),
        ("9" * 38 + "E88", "9" * 38 + "0" * 88, 20),
        ("-1E-130", "-0." + "0" * 129 + "1", 3),
    ],
)
def test_normal_form_and_size(text, normal, size):
    assert numbers.normalise(text) == (normal, size)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((text, "cannot be converted") for text in ["", ".", "-", "e5", "1e", " 1", "1\n", "1_0", "0x1"]),
        *((text, "cannot be converted") for text in ["NaN", "Infinity", "1,5", "--1", "\u0661", "\u00b2"]),
        ("1" * 39, "38 significant digits"),
        ("1E126", "overflow"),
        ("1e" + "9" * 5000, "overflow"),
        ("9.9E-131", "underflow"),
    ],
)
def test_refused(text, problem):
    with pytest.raises(Invalid, match=problem):
        numbers.normalise(text)


@given(strategies.numbers)
def test_normalising_keeps_the_value_and_is_final(text):
    normal, size = numbers.normalise(text)
    assert Fraction(normal) == Fraction(text)
    assert numbers.normalise(normal) == (normal, size)


@given(strategies.numbers, strategies.numbers)
def test_arithmetic_is_exact_or_refused(left, right):
    left, right = numbers.normalise(left)[0], numbers.normalise(right)[0]
    for operation, sign in ((numbers.add, 1), (numbers.subtract, -1)):
        exact = Fraction(left) + sign * Fraction(right)
        if len(str(abs(exact * 10**130)).rstrip("0")) > 38 or abs(exact) >= 10**126:
            with pytest.raises(Invalid):
                operation(left, right)
        else:
            assert Fraction(operation(left, right)) == exact
