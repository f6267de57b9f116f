"""Key schemas in DynamoDB's shapes."""

from typing import Annotated, Literal

from msgspec import Meta

from streamdb.api.requests import Shape
from streamdb.model import limits
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.schema import IndexSchema, KeyAttribute, KeySchema, KeyType
from streamdb.model.tables import TableSpec

KeyName = Annotated[str, Meta(min_length=1, max_length=255)]


class AttributeDefinition(Shape):
    attribute_name: KeyName
    attribute_type: KeyType


class KeySchemaElement(Shape):
    attribute_name: KeyName
    key_type: Literal["HASH", "RANGE"]


def schema_from(elements: list[KeySchemaElement], definitions: list[AttributeDefinition]) -> KeySchema:
    if len(elements) > len(definitions):
        raise Invalid("Invalid KeySchema: Some index key attribute have no definition")
    attributes = _attributes_of(elements, definitions)
    for element, ordinal, key_type in zip(elements, ("first", "second"), ("HASH", "RANGE"), strict=False):
        if element.key_type != key_type:
            raise Invalid(f"Invalid KeySchema: The {ordinal} KeySchemaElement is not a {key_type} key type")
    return KeySchema(*attributes)


def index_schema_from(
    elements: list[KeySchemaElement], definitions: list[AttributeDefinition]
) -> IndexSchema:
    attributes = _attributes_of(elements, definitions)
    roles = [element.key_type for element in elements]
    if roles[0] != "HASH":
        raise Invalid("Invalid KeySchema: The first KeySchemaElement is not a HASH key type")
    if roles != sorted(roles):
        raise invalid_parameter(
            "All HASH key attributes must precede the RANGE key attributes in a KeySchema"
        )
    for role in ("HASH", "RANGE"):
        if roles.count(role) > limits.INDEX_KEY_ATTRIBUTES:
            raise invalid_parameter(
                f"The KeySchema exceeds the maximum of {limits.INDEX_KEY_ATTRIBUTES} {role} key attributes"
            )
    return IndexSchema(attributes[: roles.count("HASH")], attributes[roles.count("HASH") :])


def _attributes_of(
    elements: list[KeySchemaElement], definitions: list[AttributeDefinition]
) -> tuple[KeyAttribute, ...]:
    types = {definition.attribute_name: definition.attribute_type for definition in definitions}
    names = [element.attribute_name for element in elements]
    if len(types) != len(definitions):
        raise Invalid("Cannot have two attributes with the same name")
    if not types.keys() >= set(names):
        raise invalid_parameter(
            "Some index key attributes are not defined in AttributeDefinitions. "
            f"Keys: [{', '.join(names)}], AttributeDefinitions: [{', '.join(types)}]"
        )
    if len(set(names)) != len(names):
        raise Invalid("Both the Hash Key and the Range Key element in the KeySchema have the same name")
    return tuple(KeyAttribute(name, types[name]) for name in names)


def elements_of(schema: KeySchema | IndexSchema) -> list[KeySchemaElement]:
    return [
        KeySchemaElement(attribute.name, "HASH" if attribute in schema.partition_attributes else "RANGE")
        for attribute in schema.attributes
    ]


def definitions_of(spec: TableSpec) -> list[AttributeDefinition]:
    """Only what a key uses is defined, so removing an index prunes its definitions."""
    schemas: list[KeySchema | IndexSchema] = [spec.schema]
    schemas += (index.schema for index in (*spec.local_indexes, *spec.indexes))
    attributes = dict.fromkeys(attribute for schema in schemas for attribute in schema.attributes)
    return [AttributeDefinition(attribute.name, attribute.type) for attribute in attributes]


def check_all_used(spec: TableSpec, definitions: list[AttributeDefinition]) -> None:
    used = definitions_of(spec)
    if len(used) == len(definitions):
        return
    if not (spec.indexes or spec.local_indexes):
        raise invalid_parameter(
            "Number of attributes in KeySchema does not exactly match "
            "number of attributes defined in AttributeDefinitions"
        )
    defined, in_keys = (", ".join(each.attribute_name for each in listed) for listed in (definitions, used))
    raise invalid_parameter(
        f"Some AttributeDefinitions are not used. AttributeDefinitions: [{defined}], keys used: [{in_keys}]"
    )
