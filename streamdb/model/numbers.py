"""Exact numbers of up to 38 digits, held as normalised decimal text: no exponent, no padding."""

import re
from decimal import Context, Decimal

from streamdb.model import limits
from streamdb.model.errors import Invalid

_is_normal = re.compile(r"-?[1-9][0-9]*(?:\.[0-9]*[1-9])?|-?0\.[0-9]*[1-9]|0").fullmatch
_parse = re.compile(r"([+-]?)([0-9]*+)(?:\.([0-9]*+))?(?:[eE]([+-]?)([0-9]++))?").fullmatch

# Wide enough that no sum of two storable numbers is rounded.
_EXACT = Context(prec=limits.NUMBER_MAX_EXPONENT - limits.NUMBER_MIN_EXPONENT + 2 * limits.NUMBER_DIGITS)


def normalise(text: str) -> str:
    """The one spelling of a number, or a refusal if it cannot be stored exactly."""
    if len(text) <= limits.NUMBER_DIGITS and _is_normal(text):
        return text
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


def size_bytes(number: str) -> int:
    """A normalised number's share of an item's size: a byte per two digits, one more, and the sign."""
    if number.isdigit():
        return (len(number.rstrip("0")) + 3) >> 1
    whole, _, fraction = number.lstrip("-0").partition(".")
    if not whole:
        fraction = fraction.lstrip("0")
    elif not fraction:
        whole = whole.rstrip("0")
    return ((len(whole) + 3) >> 1) + ((len(fraction) + 1) >> 1) + (number[0] == "-")


def add(left: str, right: str) -> str:
    return normalise(str(_EXACT.add(Decimal(left), Decimal(right))))


def subtract(left: str, right: str) -> str:
    return normalise(str(_EXACT.subtract(Decimal(left), Decimal(right))))
