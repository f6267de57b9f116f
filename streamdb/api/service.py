"""What every operation runs against."""

import re
from collections.abc import Awaitable, Iterable
from typing import Any, Protocol

from streamdb.engine.catalog import Catalog
from streamdb.engine.table import Table
from streamdb.model.errors import AccessDenied, Invalid, invalid_parameter

ACCOUNT_ID = "000000000000"
"""Twelve digits, because KCL refuses an ARN with fewer."""

_parse_table_arn = re.compile(
    r"arn:[\w-]+:dynamodb:([\w-]+):(\d{12}):table/([\w.-]{3,255})", re.ASCII
).fullmatch


class Regions(Protocol):
    """What needs a word with other regions. Replication, which lies above this layer, provides it."""

    async def add_replica(self, table: Table, region: str, echoed: dict[str, Any]) -> None: ...
    async def update_replica(self, table: Table, region: str, echoed: dict[str, Any]) -> None: ...
    async def remove_replica(self, table: Table, region: str) -> None: ...
    async def leave(self, table: Table) -> None: ...


class Service:
    def __init__(self, catalog: Catalog, region: str, address: str, regions: Regions) -> None:
        self.catalog = catalog
        self.clock = catalog.clock
        self.region = region
        self.address = address
        self.regions = regions

    def table(self, reference: str) -> Awaitable[Table]:
        return self.catalog.table(self.name_of(reference))

    def tables(self, references: Iterable[str]) -> Awaitable[list[Table]]:
        return self.catalog.tables(list(map(self.name_of, references)))

    def name_of(self, reference: str) -> str:
        """From a table's name or its ARN."""
        return self.name_in(reference) if ":" in reference else reference

    def name_in(self, arn: str) -> str:
        match = _parse_table_arn(arn)
        if match is None:
            raise invalid_parameter(f"Invalid TableArn: Invalid ResourceArn provided as input {arn}")
        if match[2] != ACCOUNT_ID:
            raise AccessDenied(f"Access is denied: {arn} is not in the account {ACCOUNT_ID}")
        if match[1] != self.region:
            raise Invalid(f"Invalid AWS region in '{arn}': this server's region is {self.region}")
        return match[3]

    def table_arn(self, table_name: str) -> str:
        return f"arn:aws:dynamodb:{self.region}:{ACCOUNT_ID}:table/{table_name}"

    def stream_arn(self, table_name: str, label: str) -> str:
        return f"{self.table_arn(table_name)}/stream/{label}"
