"""The operators and actions that predate expressions, lowered onto expression trees.

A legacy name is one top-level attribute, whatever dots or brackets it holds.
"""

from collections.abc import Iterable

from streamdb.expressions.key_conditions import KeyCondition
from streamdb.expressions.tree import Call, Path, Placeholder
from streamdb.expressions.updates import WRONG_TYPE, Update
from streamdb.model import limits
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.values import (
    ORDER,
    SET_TYPES,
    TYPES,
    Item,
    Value,
    check_attribute_name,
    normalise_item,
    type_of,
)

_SCALARS = TYPES - {"L", "M", *SET_TYPES}
_COMPARISONS: dict[str, tuple[str, int | None, Iterable[str]]] = {
    "EQ": ("=", 1, TYPES),
    "NE": ("<>", 1, TYPES),
    "LT": ("<", 1, ORDER),
    "LE": ("<=", 1, ORDER),
    "GT": (">", 1, ORDER),
    "GE": (">=", 1, ORDER),
    "BETWEEN": ("BETWEEN", 2, ORDER),
    "IN": ("IN", None, ORDER),
    "NULL": ("attribute_not_exists", 0, ()),
    "NOT_NULL": ("attribute_exists", 0, ()),
    "BEGINS_WITH": ("begins_with", 1, ("S", "B")),
    "CONTAINS": ("contains", 1, _SCALARS),
    "NOT_CONTAINS": ("contains", 1, _SCALARS),
}
"""Each operator's name in a tree, how many operands it takes (None for one or more), and their types."""
_INDEXABLE = frozenset({"=", "<", "<=", ">", ">=", "BETWEEN", "begins_with"})


class Lowering:
    """Builds one request's trees, and gathers the values that their placeholders stand for."""

    def __init__(self) -> None:
        self.values: Item = {}
        self._leaves = 0

    def path(self, attribute: str) -> Path:
        check_attribute_name(attribute)
        self._count_leaf()
        return Path((attribute,))

    def comparison(self, attribute: str, operator: str, operands: list[Value]) -> Call:
        name, count, allowed_types = _COMPARISONS[operator]
        call = Call(name, (self.path(attribute), *map(self._placeholder, operands)))
        if not operands if count is None else len(operands) != count:
            raise invalid_parameter(f"Invalid number of argument(s) for the {operator} ComparisonOperator")
        if operands:
            tag = type_of(operands[0])
            if any(tag not in operand for operand in operands):
                raise invalid_parameter("AttributeValues inside AttributeValueList must be of same type")
            if tag not in allowed_types:
                raise invalid_parameter(
                    f"ComparisonOperator {operator} is not valid for {tag} AttributeValue type"
                )
            if operator == "BETWEEN" and ORDER[tag](operands[0][tag]) > ORDER[tag](operands[1][tag]):
                raise Invalid(
                    "The BETWEEN condition was provided a range where the lower bound is greater than "
                    "the upper bound"
                )
        return Call("NOT", (call,)) if operator == "NOT_CONTAINS" else call

    def action(self, attribute: str, action: str, value: Value | None) -> Call:
        path = self.path(attribute)
        if value is None:
            if action != "DELETE":
                raise invalid_parameter("Only DELETE action is allowed when no attribute value is specified")
            return Call("REMOVE", (path,))
        operand = self._placeholder(value)
        tag = type_of(value)
        if action == "PUT":
            return Call("SET", (path, operand))
        if action == "ADD" and tag == "L":  # An expression's ADD takes no list.
            current = Call("if_not_exists", (path, self._placeholder({"L": []})))
            return Call("SET", (path, Call("list_append", (current, operand))))
        if action == "ADD" and tag not in ("N", *SET_TYPES):
            raise invalid_parameter(f"ADD action is not supported for the type {tag}")
        if action == "DELETE" and tag not in SET_TYPES:
            raise invalid_parameter(f"DELETE action with value is not supported for the type {tag}")
        return Call(action, (path, operand))

    def _placeholder(self, value: Value) -> Placeholder:
        self._count_leaf()
        name = str(len(self.values))  # Without a colon, it is none of the client's own placeholders.
        normalise_item({name: value})
        self.values[name] = value
        return Placeholder(name)

    def _count_leaf(self) -> None:
        self._leaves += 1
        if self._leaves > limits.LEGACY_NAMES_AND_VALUES:
            raise Invalid(
                f"Non-expression parameters can hold at most {limits.LEGACY_NAMES_AND_VALUES} "
                "attribute names and values"
            )


def joined(operator: str, conditions: list[Call]) -> Call:
    """Balanced, because compiling and testing recurse."""
    if len(conditions) == 1:
        return conditions[0]
    half = len(conditions) // 2
    return Call(operator, (joined(operator, conditions[:half]), joined(operator, conditions[half:])))


def key_condition(comparisons: list[Call]) -> KeyCondition:
    if not 1 <= len(comparisons) <= 2 * limits.INDEX_KEY_ATTRIBUTES:
        raise Invalid("Conditions can be of length 1 or 2 only")
    if any(comparison.name not in _INDEXABLE for comparison in comparisons):
        raise Invalid("Attempted conditional constraint is not an indexable operation")
    return KeyCondition(joined("AND", comparisons))


class LegacyUpdate(Update):
    """Differs only in the words of one refusal."""

    def __call__(self, item: Item, values: Item) -> Item:
        try:
            return super().__call__(item, values)
        except Invalid as error:
            if str(error) == WRONG_TYPE:
                raise Invalid("Type mismatch for attribute to update") from None
            raise
