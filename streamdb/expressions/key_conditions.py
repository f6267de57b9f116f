"""Key condition expressions: one partition key, and at most one range of sort keys."""

from msgspec import Struct

from streamdb.expressions.tree import MIRRORED, Call, ExpressionError, Path, Placeholder, conjuncts
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.schema import IndexSchema, KeyAttribute, KeySchema
from streamdb.model.values import Item

_OPERATORS = frozenset({*MIRRORED, "BETWEEN", "begins_with"})


class _Term(Struct, frozen=True):
    operator: str
    placeholders: tuple[str, ...]

    def operands(self, attribute: KeyAttribute, values: Item) -> list[str]:
        try:
            return [values[name][attribute.type] for name in self.placeholders]
        except KeyError:
            raise invalid_parameter("Condition parameter type does not match schema type") from None


class KeyCondition:
    def __init__(self, condition: Call) -> None:
        self._terms: dict[str, _Term] = {}
        for comparison in conjuncts(condition):
            if comparison.name not in _OPERATORS:
                raise Invalid(f"Invalid operator used in KeyConditionExpression: {comparison.name}")
            attribute, term = _as_term(comparison)
            if attribute in self._terms:
                raise ExpressionError("KeyConditionExpressions must only contain one condition per key")
            self._terms[attribute] = term

    def bind(self, schema: KeySchema | IndexSchema, values: Item) -> tuple[list[str], str | None, list[str]]:
        """The values that the first key attributes must equal, and the operator and operands of the next."""
        if len(self._terms) > max(2, len(schema.attributes)):
            raise Invalid(
                f"The number of query conditions ({len(self._terms)}) exceeds the number of key attributes "
                f"defined in the schema ({len(schema.attributes)})"
            )
        equal: list[str] = []
        for attribute in schema.partition_attributes:
            equal += self._equal_to(attribute, values)
        sort_count = len(self._terms) - len(equal)
        if sort_count == 0:
            return equal, None, []
        if sort_count > len(schema.sort_attributes):
            raise Invalid("Query key condition not supported")
        *leading, last = schema.sort_attributes[:sort_count]
        for attribute in leading:
            equal += self._equal_to(attribute, values)
        term = self._term_for(last)
        return equal, term.operator, term.operands(last, values)

    def _equal_to(self, attribute: KeyAttribute, values: Item) -> list[str]:
        term = self._term_for(attribute)
        if term.operator != "=":
            raise Invalid("Query key condition not supported")
        return term.operands(attribute, values)

    def _term_for(self, attribute: KeyAttribute) -> _Term:
        if attribute.name not in self._terms:
            raise Invalid(f"Query condition missed key schema element: {attribute.name}")
        return self._terms[attribute.name]


def _as_term(comparison: Call) -> tuple[str, _Term]:
    operator, operands = comparison.name, comparison.operands
    if any(isinstance(operand, Call) for operand in operands):
        raise Invalid("KeyConditionExpressions cannot contain nested operations")
    paths = [operand for operand in operands if isinstance(operand, Path)]
    if len(paths) != 1:
        problem = "Multiple attribute names used in one condition" if paths else "No key attribute specified"
        raise Invalid(f"Invalid condition in KeyConditionExpression: {problem}")
    if len(paths[0].steps) > 1:
        raise ExpressionError("KeyConditionExpressions cannot have conditions on nested attributes")
    if operands[0] is not paths[0]:
        if operator not in MIRRORED:
            raise Invalid(
                f"Invalid condition in KeyConditionExpression: {operator} operator "
                "must have the key attribute as its first operand"
            )
        operator = MIRRORED[operator]
    placeholders = tuple(operand.name for operand in operands if isinstance(operand, Placeholder))
    return paths[0].attribute, _Term(operator, placeholders)
