"""Exact numbers of up to 38 digits, held as normalised decimal text: no exponent, no padding."""

import re
from decimal import Context, Decimal

from streamdb.model import limits
from streamdb.model.errors import Invalid

_is_normal = re.compile(r"-?[1-9][0-9]*(?:\.[0-9]*[1-9])?|-?0\.[0-9]*[1-9]").fullmatch
_parse = re.compile(r"([+-]?)([0-9]*+)(?:\.([0-9]*+))?(?:[eE]([+-]?)([0-9]++))?").fullmatch

# Wide enough that no sum of two storable numbers is rounded.
_EXACT = Context(prec=limits.NUMBER_MAX_EXPONENT - limits.NUMBER_MIN_EXPONENT + 2 * limits.NUMBER_DIGITS)


def normalise(text: str) -> tuple[str, int]:
    """The one spelling of a number and its size in bytes, or a refusal if it cannot be stored exactly.

    The size is a byte for every two significant digits on each side of the point, one more, and the sign.
    """
    is_plain_integer = text.isdigit() and text.isascii() and (text[0] != "0" or text == "0")
    if len(text) > limits.NUMBER_DIGITS or not (is_plain_integer or _is_normal(text)):
        text = _respell(text)
    if text.isdigit():
        return text, (len(text.rstrip("0")) + 3) >> 1
    whole, _, fraction = text.lstrip("-0").partition(".")
    if not whole:
        fraction = fraction.lstrip("0")
    elif not fraction:
        whole = whole.rstrip("0")
    return text, ((len(whole) + 3) >> 1) + ((len(fraction) + 1) >> 1) + (text[0] == "-")


_SMALL = {text: normalise(text) for text in map(str, range(1000))}
find_small = _SMALL.get
"""`normalise`, looked up, for the numbers that most items are full of."""


def _respell(text: str) -> str:
    negative, digits, point = split(text)
    if not digits:
        return "0"
    _check_range(digits, point)
    if point <= 0:
        plain = "0." + "0" * -point + digits
    elif point >= len(digits):
        plain = digits.ljust(point, "0")
    else:
        plain = f"{digits[:point]}.{digits[point:]}"
    return "-" + plain if negative else plain


def split(text: str) -> tuple[bool, str, int]:
    """Whether a number is negative, its significant digits, and how many precede the point."""
    match = _parse(text)
    if match is None or not (match[2] or match[3]):
        raise Invalid(f"The parameter cannot be converted to a numeric value: {text}".removesuffix(": "))
    sign, whole, fraction, exponent_sign, exponent = match.groups("")
    digits = (whole + fraction).lstrip("0")
    # Twelve digits put any number out of range, and int() refuses thousands.
    shift = int(exponent_sign + (exponent.lstrip("0")[:12] or "0"))
    return sign == "-", digits.rstrip("0"), len(digits) - len(fraction) + shift


def _check_range(digits: str, point: int) -> None:
    if len(digits) > limits.NUMBER_DIGITS:
        raise Invalid(f"Attempting to store more than {limits.NUMBER_DIGITS} significant digits in a Number")
    if point - 1 > limits.NUMBER_MAX_EXPONENT:
        raise Invalid(
            "Number overflow. Attempting to store a number with magnitude larger than supported range"
        )
    if point - 1 < limits.NUMBER_MIN_EXPONENT:
        raise Invalid(
            "Number underflow. Attempting to store a number with magnitude smaller than supported range"
        )


def add(left: str, right: str) -> str:
    if "." in left or "." in right:
        return normalise(str(_EXACT.add(Decimal(left), Decimal(right))))[0]
    return normalise(str(int(left) + int(right)))[0]


def subtract(left: str, right: str) -> str:
    return add(left, right[1:] if right[0] == "-" else "-" + right)
