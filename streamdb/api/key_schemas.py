"""Key schemas in DynamoDB's shapes."""

from typing import Annotated, Literal

from msgspec import Meta

from streamdb.api.requests import Shape
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.schema import KeyAttribute, KeySchema, KeyType

_KeyName = Annotated[str, Meta(min_length=1, max_length=255)]


class AttributeDefinition(Shape):
    attribute_name: _KeyName
    attribute_type: KeyType


class KeySchemaElement(Shape):
    attribute_name: _KeyName
    key_type: Literal["HASH", "RANGE"]


def schema_from(elements: list[KeySchemaElement], definitions: list[AttributeDefinition]) -> KeySchema:
    types = {definition.attribute_name: definition.attribute_type for definition in definitions}
    names = [element.attribute_name for element in elements]
    if len(elements) > len(definitions):
        raise Invalid("Invalid KeySchema: Some index key attribute have no definition")
    if len(types) != len(definitions):
        raise Invalid("Cannot have two attributes with the same name")
    if not types.keys() >= set(names):
        raise invalid_parameter(
            "Some index key attributes are not defined in AttributeDefinitions. "
            f"Keys: [{', '.join(names)}], AttributeDefinitions: [{', '.join(types)}]"
        )
    if len(set(names)) != len(names):
        raise Invalid("Both the Hash Key and the Range Key element in the KeySchema have the same name")
    for element, ordinal, key_type in zip(elements, ("first", "second"), ("HASH", "RANGE"), strict=False):
        if element.key_type != key_type:
            raise Invalid(f"Invalid KeySchema: The {ordinal} KeySchemaElement is not a {key_type} key type")
    if len(types) != len(names):
        raise invalid_parameter(
            "Number of attributes in KeySchema does not exactly match "
            "number of attributes defined in AttributeDefinitions"
        )
    return KeySchema(*(KeyAttribute(name, types[name]) for name in names))


def elements_of(schema: KeySchema) -> list[KeySchemaElement]:
    return [
        KeySchemaElement(attribute.name, "HASH" if attribute is schema.partition else "RANGE")
        for attribute in schema.attributes
    ]


def definitions_of(schema: KeySchema) -> list[AttributeDefinition]:
    return [AttributeDefinition(attribute.name, attribute.type) for attribute in schema.attributes]
