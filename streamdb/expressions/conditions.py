"""Condition and filter expressions, compiled to tests. Unlike types and missing attributes never fail: they
just do not match."""

import operator
from binascii import a2b_base64
from collections.abc import Callable
from typing import Any

from streamdb.expressions.paths import Operand, compile_reference
from streamdb.expressions.tree import Call, Node
from streamdb.model.values import ORDER, SET_TYPES, Item, Value

Test = Callable[[Item, Item], bool]
"""Takes an item and the request's `:values`."""

_Relation = Callable[[Value, Value], bool]


def compile_condition(node: Node) -> Test:
    assert isinstance(node, Call)
    if node.name == "NOT":
        negated = compile_condition(node.operands[0])
        return lambda item, values: not negated(item, values)
    if node.name in ("AND", "OR"):
        first, second = map(compile_condition, node.operands)
        if node.name == "AND":
            return lambda item, values: first(item, values) and second(item, values)
        return lambda item, values: first(item, values) or second(item, values)

    subject, *others = map(_compile_operand, node.operands)
    match node.name:
        case "attribute_exists":
            return lambda item, values: subject(item, values) is not None
        case "attribute_not_exists":
            return lambda item, values: subject(item, values) is None
        case "<>":
            equal = _relate(operator.eq, subject, others[0])
            return lambda item, values: not equal(item, values)
        case "BETWEEN":
            above = _relate(_RELATIONS[">="], subject, others[0])
            below = _relate(_RELATIONS["<="], subject, others[1])
            return lambda item, values: above(item, values) and below(item, values)
        case "IN":
            return lambda item, values: (
                (value := subject(item, values)) is not None
                and any(other(item, values) == value for other in others)
            )
        case name:
            return _relate(_RELATIONS[name], subject, others[0])


def _relate(relation: _Relation, left: Operand, right: Operand) -> Test:
    def test(item: Item, values: Item) -> bool:
        first, second = left(item, values), right(item, values)
        return first is not None and second is not None and relation(first, second)

    return test


def _compile_operand(node: Node) -> Operand:
    if not isinstance(node, Call):
        return compile_reference(node)
    if node.name != "size":  # PartiQL can compare a function's truth.
        test = compile_condition(node)
        return lambda item, values: {"BOOL": test(item, values)}
    measured = _compile_operand(node.operands[0])
    return lambda item, values: _size(measured(item, values))


def _size(value: Value | None) -> Value | None:
    if value is None:
        return None
    ((tag, content),) = value.items()
    if tag in ("N", "BOOL", "NULL"):
        return None
    if tag == "B":
        content = a2b_base64(content)
    elif tag == "S" and not content.isascii():
        return {"N": str(len(content.encode("utf-16-le")) // 2)}  # DynamoDB counts UTF-16 code units.
    return {"N": str(len(content))}


def _ordered(compare: Callable[[Any, Any], bool]) -> _Relation:
    def relation(left: Value, right: Value) -> bool:
        (tag,) = left
        sort_key = ORDER.get(tag)
        return sort_key is not None and tag in right and compare(sort_key(left[tag]), sort_key(right[tag]))

    return relation


def _begins_with(value: Value, prefix: Value) -> bool:
    (tag,) = value
    return tag in ("S", "B") and tag in prefix and ORDER[tag](value[tag]).startswith(ORDER[tag](prefix[tag]))


def _contains(whole: Value, part: Value) -> bool:
    (tag,) = whole
    if tag == "L":
        return part in whole[tag]
    if tag in SET_TYPES:
        return part.get(SET_TYPES[tag]) in whole[tag]
    return tag in ("S", "B") and tag in part and ORDER[tag](part[tag]) in ORDER[tag](whole[tag])


_RELATIONS: dict[str, _Relation] = {
    "=": operator.eq,
    "<": _ordered(operator.lt),
    "<=": _ordered(operator.le),
    ">": _ordered(operator.gt),
    ">=": _ordered(operator.ge),
    "begins_with": _begins_with,
    "contains": _contains,
    "attribute_type": lambda value, name: name.get("S") in value,
}
