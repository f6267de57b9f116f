"""Lambda's filter patterns: JSON shaped like a stream record, with lists of what each field may be.

Patterns are alternatives, a pattern's fields must all match, and a list's entries are alternatives.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from streamdb.model import limits
from streamdb.model.errors import Invalid

Matcher = Callable[[Any], bool]

_ABSENT = object()
_MAX_DEPTH = 2 * limits.NESTING_LEVELS + 8
_SCALARS = (str, int, float, bool, type(None))
_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_STRING_TESTS: dict[str, Callable[[str, str], bool]] = {
    "prefix": str.startswith,
    "suffix": str.endswith,
    "equals-ignore-case": lambda value, wanted: value.casefold() == wanted.casefold(),
}


def compile_patterns(texts: Sequence[str]) -> Matcher:
    if len(texts) > limits.FILTER_PATTERNS:
        raise _invalid(f"there may be at most {limits.FILTER_PATTERNS}")
    return _any_of([_compile_object(_parse(text), depth=0) for text in texts])


def _parse(text: str) -> Any:
    if len(text) > limits.FILTER_PATTERN_CHARACTERS:
        raise _invalid(f"it is longer than {limits.FILTER_PATTERN_CHARACTERS} characters")
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _invalid(f"it is not JSON ({error})") from None


def _compile_object(pattern: Any, depth: int) -> Matcher:
    if not isinstance(pattern, dict) or (depth and not pattern):
        raise _invalid(f"expected an object with fields, or a list of values, not {_shown(pattern)}")
    if depth > _MAX_DEPTH:
        raise _invalid("it is nested too deeply")
    tests = [_compile_field(name, wanted, depth) for name, wanted in pattern.items()]
    return lambda value: all(test(value) for test in tests)


def _compile_field(name: str, wanted: Any, depth: int) -> Matcher:
    if wanted == []:
        raise _invalid(f"the list for {name} is empty")
    if name == "$or" and isinstance(wanted, list):
        return _any_of([_compile_object(alternative, depth + 1) for alternative in wanted])
    if isinstance(wanted, list):
        matches = _any_of([_compile_entry(entry) for entry in wanted])
    else:
        matches = _compile_object(wanted, depth + 1)

    def test(parent: Any) -> bool:
        value = parent.get(name, _ABSENT) if isinstance(parent, dict) else _ABSENT
        # A set or a list matches if any of its members does.
        return any(map(matches, value or [_ABSENT])) if isinstance(value, list) else matches(value)

    return test


def _compile_entry(entry: Any) -> Matcher:
    if isinstance(entry, _SCALARS):
        return lambda value: type(value) is type(entry) and value == entry
    match list(entry.items()) if isinstance(entry, dict) else None:
        case [("exists", bool(exists))]:
            return lambda value: isinstance(value, _SCALARS) is exists
        case [(str(name), str(text))] if name in _STRING_TESTS:
            return lambda value: isinstance(value, str) and _STRING_TESTS[name](value, text)
        case [("numeric", list(terms))] if len(terms) in (2, 4):
            return _compile_numeric(terms)
        case [("anything-but", unwanted)]:
            values = unwanted if isinstance(unwanted, list) else [unwanted]
            if values and all(isinstance(each, _SCALARS) for each in values):
                is_unwanted = _any_of([_compile_entry(each) for each in values])
                return lambda value: isinstance(value, _SCALARS) and not is_unwanted(value)
    raise _invalid(
        f"{_shown(entry)} is not a value, or a well-formed prefix, suffix, equals-ignore-case, "
        "anything-but, numeric or exists"
    )


def _compile_numeric(terms: list[Any]) -> Matcher:
    pairs = list(zip(terms[::2], terms[1::2], strict=True))
    if not all(isinstance(sign, str) and sign in _COMPARISONS and _is_number(bound) for sign, bound in pairs):
        raise _invalid(f'numeric takes comparisons such as [">", 0, "<=", 5], not {_shown(terms)}')
    return lambda value: _is_number(value) and all(_COMPARISONS[sign](value, bound) for sign, bound in pairs)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _any_of(matchers: list[Matcher]) -> Matcher:
    return matchers[0] if len(matchers) == 1 else lambda value: any(matches(value) for matches in matchers)


def _shown(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _invalid(problem: str) -> Invalid:
    return Invalid(f"Invalid filter pattern: {problem}")
