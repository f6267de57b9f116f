"""The parameters that predate expressions: their shapes, and which of them go together."""

from collections import Counter
from copy import copy
from typing import Annotated, Literal

from msgspec import Meta

from streamdb.api.requests import Attributes, Shape
from streamdb.expressions import Expressions, Projection, prepare
from streamdb.expressions.legacy import LegacyUpdate, Lowering, joined, key_condition
from streamdb.expressions.prepare import Texts
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.values import Item, Value

ComparisonOperator = Literal[
    "IN", "NULL", "BETWEEN", "LT", "NOT_CONTAINS", "EQ", "GT", "NOT_NULL", "NE", "LE", "BEGINS_WITH", "GE",
    "CONTAINS",
]  # fmt: skip
ConditionalOperator = Literal["OR", "AND"]
AttributesToGet = Annotated[list[str], Meta(min_length=1)]


class Condition(Shape, kw_only=True):
    comparison_operator: ComparisonOperator
    attribute_value_list: list[Attributes] | None = None

    def comparison(self, attribute: str) -> tuple[str, list[Value]]:
        return self.comparison_operator, self.attribute_value_list or []


class ExpectedAttributeValue(Shape, kw_only=True):
    value: Attributes | None = None
    exists: bool | None = None
    comparison_operator: ComparisonOperator | None = None
    attribute_value_list: list[Attributes] | None = None

    def comparison(self, attribute: str) -> tuple[str, list[Value]]:
        if problem := self._problem():
            raise invalid_parameter(f"{problem} for Attribute: {attribute}")
        operands = self.attribute_value_list or [] if self.value is None else [self.value]
        return self.comparison_operator or ("EQ" if operands else "NULL"), operands

    def _problem(self) -> str | None:
        operator, has_value = self.comparison_operator, self.value is not None
        has_list = self.attribute_value_list is not None
        if has_value and has_list:
            return "Value and AttributeValueList cannot be used together"
        if operator is not None:
            if self.exists is not None:
                return "Exists and ComparisonOperator cannot be used together"
            if not (has_value or has_list or operator in ("NULL", "NOT_NULL")):
                return f"Value or AttributeValueList must be used with ComparisonOperator: {operator}"
        elif has_list:
            return "AttributeValueList can only be used with a ComparisonOperator"
        elif self.exists is False and has_value:
            return "Value cannot be used when Exists is false"
        elif self.exists is not False and not has_value:
            return f"Value must be provided when Exists is {'true' if self.exists else 'null'}"
        return None


class AttributeValueUpdate(Shape, kw_only=True):
    value: Attributes | None = None
    action: Literal["ADD", "PUT", "DELETE"] | None = None


Conditions = dict[str, Condition]
Expected = dict[str, ExpectedAttributeValue]
AttributeUpdates = dict[str, AttributeValueUpdate]


def lower(
    texts: Texts,
    names: dict[str, str] | None,
    values: Item | None = None,
    *,
    attributes_to_get: list[str] | None = None,
    updates: AttributeUpdates | None = None,
    test: tuple[str, Conditions | Expected | None] = ("", None),
    operator: ConditionalOperator | None = None,
    key_conditions: Conditions | None = None,
) -> tuple[Expressions, Item]:
    """`prepare` for a request with legacy parameters. Also gives the values to run the expressions with.

    `test` is Expected, QueryFilter or ScanFilter, with its name.
    """
    test_name, conditions = test
    _refuse_mixing(
        texts,
        {
            "AttributesToGet": attributes_to_get,
            "AttributeUpdates": updates,
            test_name: conditions,
            "ConditionalOperator": operator,
            "KeyConditions": key_conditions,
        },
    )
    if operator is not None and len(conditions or ()) < 2:
        raise Invalid(
            "ConditionalOperator can only be used when Filter or Expected has two or more elements"
            if conditions
            else "ConditionalOperator cannot be used without Filter or Expected"
        )
    expressions, lowering = copy(prepare(texts, names, values)), Lowering()
    if attributes_to_get is not None:
        ((commonest, count),) = Counter(attributes_to_get).most_common(1)
        if count > 1:
            raise invalid_parameter(f"Duplicate value in attribute name: {commonest}")
        expressions.set_projection(Projection(map(lowering.path, attributes_to_get)))
    if updates:
        actions = [lowering.action(name, each.action or "PUT", each.value) for name, each in updates.items()]
        expressions.set_update(LegacyUpdate(actions), actions)
    if conditions:
        terms = [lowering.comparison(name, *each.comparison(name)) for name, each in conditions.items()]
        expressions.set_test(joined(operator or "AND", terms))
    if key_conditions is not None:
        terms = [lowering.comparison(name, *each.comparison(name)) for name, each in key_conditions.items()]
        expressions.key_condition = key_condition(terms)
    return expressions, (values or {}) | lowering.values


_EXPRESSION_ORDER = (
    "UpdateExpression",
    "ConditionExpression",
    "ProjectionExpression",
    "FilterExpression",
    "KeyConditionExpression",
)


def _refuse_mixing(texts: Texts, parameters: dict[str, object]) -> None:
    modern = sorted((name for name, text in texts if text is not None), key=_EXPRESSION_ORDER.index)
    legacy = [name for name, value in parameters.items() if value is not None]
    if "KeyConditions" in legacy and "KeyConditionExpression" not in modern:
        legacy.remove("KeyConditions")  # It is older than its expression, so it goes with the other two.
    if modern and legacy:
        raise Invalid(
            "Can not use both expression and non-expression parameters in the same request: "
            f"Non-expression parameters: {{{', '.join(legacy)}}} "
            f"Expression parameters: {{{', '.join(modern)}}}"
        )
