"""What the catalog records about a connector."""

from typing import Literal

from msgspec import Struct

CONNECTOR_PREFIX = "connector:"

Format = Literal["debezium", "dynamodb", "flat"]


class ConnectorSpec(Struct, frozen=True):
    """Its URL and its options may hold secrets."""

    id: bytes
    name: str
    url: str
    is_source: bool
    format: Format
    options: dict[str, str]
    filters: tuple[str, ...] = ()
    local_only: bool = False

    @property
    def consumer_name(self) -> str:
        return CONNECTOR_PREFIX + self.name
