"""TagResource, UntagResource and ListTagsOfResource."""

import re
from typing import Annotated

from msgspec import Meta, json
from msgspec.structs import replace

from streamdb.api.requests import Shape
from streamdb.api.service import Service
from streamdb.engine.table import Table
from streamdb.model import limits
from streamdb.model.errors import AccessDenied, Invalid, NotFound, TableNotFound, invalid_parameter

ResourceArn = Annotated[str, Meta(min_length=1, max_length=1283)]
_TagKey = Annotated[str, Meta(min_length=1, max_length=128)]
_is_tag_text = re.compile(r"[\w\s.:/=+@-]*").fullmatch


class Tag(Shape):
    key: _TagKey
    value: Annotated[str, Meta(max_length=256)]


class TagResource(Shape):
    resource_arn: ResourceArn
    tags: list[Tag]


class UntagResource(Shape):
    resource_arn: ResourceArn
    tag_keys: list[_TagKey]


class ListTagsOfResource(Shape):
    resource_arn: ResourceArn
    next_token: str | None = None


def with_added(tags: dict[str, str], added: list[Tag]) -> dict[str, str]:
    new = {tag.key: tag.value for tag in added}
    if len(new) != len(added):
        raise invalid_parameter("Duplicate Tag Keys provided as input")
    for key, value in new.items():
        for part, text in (("Key", key), ("Value", value)):
            if not _is_tag_text(text):
                raise Invalid(f"The Tag {part} provided is invalid, {part}: {text}")
    if reserved := [key for key in new if key.lower().startswith("aws:")]:
        raise invalid_parameter(f"Tag Key cannot be prefixed with aws:, Key: {reserved[0]}")
    if len(tags | new) > limits.TAGS:
        raise invalid_parameter(
            f"Number of Tags exceed the current limit ({limits.TAGS}) for the provided ResourceArn"
        )
    return tags | new


async def tag_resource(service: Service, request: TagResource) -> bytes:
    if not request.tags:
        raise Invalid("Atleast one Tag needs to be provided as Input.")
    table = await table_at(service, request.resource_arn)
    await service.catalog.change(table, replace(table.spec, tags=with_added(table.spec.tags, request.tags)))
    return b"{}"


async def untag_resource(service: Service, request: UntagResource) -> bytes:
    if not request.tag_keys:
        raise Invalid("Atleast one Tag Key needs to be provided as Input.")
    table, unwanted = await table_at(service, request.resource_arn), set(request.tag_keys)
    tags = {key: value for key, value in table.spec.tags.items() if key not in unwanted}
    await service.catalog.change(table, replace(table.spec, tags=tags))
    return b"{}"


async def list_tags_of_resource(service: Service, request: ListTagsOfResource) -> bytes:
    if request.next_token is not None:
        raise Invalid("Invalid NextToken: all of a table's tags are on its first page")
    try:
        table = await table_at(service, request.resource_arn)
    except NotFound as missing:
        raise AccessDenied(f"Access is denied, as on AWS. {missing}") from None
    return json.encode({"Tags": [Tag(key, value) for key, value in table.spec.tags.items()]})


async def table_at(service: Service, arn: str) -> Table:
    try:
        return await service.catalog.any_table(service.name_in(arn))
    except TableNotFound:
        raise NotFound(f"Requested resource not found: ResourceArn: {arn} not found") from None
