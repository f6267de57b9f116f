"""Checks on the `:values` of an expression. They differ from request to request, so each one runs them."""

from collections.abc import Callable, Iterator
from functools import partial

from streamdb.expressions.tree import Call, ExpressionError, Node, Placeholder, walk
from streamdb.model.values import ORDER, SET_TYPES, TYPES, Item, Value, type_of

Check = Callable[[Item], None]

_ALLOWED_TYPES: dict[str, frozenset[str]] = {
    **dict.fromkeys(("<", "<=", ">", ">=", "BETWEEN"), frozenset(ORDER)),
    **dict.fromkeys(("+", "-"), frozenset({"N"})),
    "begins_with": frozenset({"S", "B"}),
    "attribute_type": frozenset({"S"}),
    "size": TYPES - {"N", "BOOL", "NULL"},
    "list_append": frozenset({"L"}),
    "ADD": frozenset({"N", *SET_TYPES}),
    "DELETE": frozenset(SET_TYPES),
}
_LONG_TYPE_NAMES = {"S": "STRING", "N": "NUMBER", "B": "BINARY", "BOOL": "BOOLEAN", "L": "LIST", "M": "MAP"}


def checks_for(*roots: Node) -> Iterator[Check]:
    for node in walk(*roots):
        if not isinstance(node, Call) or node.name not in _ALLOWED_TYPES:
            continue
        for operand in node.operands[1:] if node.name == "attribute_type" else node.operands:
            if isinstance(operand, Placeholder):
                yield partial(_check_type, node.name, _ALLOWED_TYPES[node.name], operand.name)
            elif (
                isinstance(operand, Call) and operand.name == "size" and "N" not in _ALLOWED_TYPES[node.name]
            ):
                raise _wrong_type(node.name, "N")
        match node:
            case Call("BETWEEN", (_, Placeholder(low), Placeholder(high))):
                yield partial(_check_bounds, low, high)
            case Call("attribute_type", (_, Placeholder(name))):
                yield partial(_check_type_name, name)


def _check_type(operator: str, allowed: frozenset[str], placeholder: str, values: Item) -> None:
    if allowed.isdisjoint(values[placeholder]):
        raise _wrong_type(operator, type_of(values[placeholder]))


def _wrong_type(operator: str, tag: str) -> ExpressionError:
    detail = f"operator or function: {operator}, operand type: {tag}"
    if operator in ("ADD", "DELETE"):
        detail = (
            f"operator: {operator}, operand type: {_LONG_TYPE_NAMES.get(tag, tag)}, "
            f"typeSet: ALLOWED_FOR_{operator}_OPERAND"
        )
    return ExpressionError(f"Incorrect operand type for operator or function; {detail}")


def _check_bounds(low_name: str, high_name: str, values: Item) -> None:
    low, high = values[low_name], values[high_name]
    tag = type_of(low)
    if tag not in high:
        requirement = "same data type for lower and upper bounds"
    elif ORDER[tag](low[tag]) > ORDER[tag](high[tag]):
        requirement = "upper bound to be greater than or equal to lower bound"
    else:
        return
    raise ExpressionError(
        f"The BETWEEN operator requires {requirement}; "
        f"lower bound operand: {_quoted(low)}, upper bound operand: {_quoted(high)}"
    )


def _quoted(value: Value) -> str:
    tag = type_of(value)
    return f"AttributeValue: {{{tag}:{value[tag]}}}"


def _check_type_name(placeholder: str, values: Item) -> None:
    if (name := values[placeholder]["S"]) not in TYPES:
        raise ExpressionError(
            f"Invalid attribute type name found; type: {name}, valid types: {{B,NULL,SS,BOOL,L,BS,N,NS,S,M}}"
        )
