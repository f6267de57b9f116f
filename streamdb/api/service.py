"""What every operation runs against."""

from streamdb.engine.catalog import Catalog

ACCOUNT_ID = "000000000000"
"""Twelve digits, because KCL refuses an ARN with fewer."""


class Service:
    def __init__(self, catalog: Catalog, region: str) -> None:
        self.catalog = catalog
        self.clock = catalog.clock
        self.region = region

    def table_arn(self, table_name: str) -> str:
        return f"arn:aws:dynamodb:{self.region}:{ACCOUNT_ID}:table/{table_name}"

    def stream_arn(self, table_name: str, label: str) -> str:
        return f"{self.table_arn(table_name)}/stream/{label}"
