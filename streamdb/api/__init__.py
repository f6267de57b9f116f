"""DynamoDB's and Streams' operations: a request struct in, the reply's JSON out."""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from streamdb.api import (
    account,
    batches,
    features_off,
    items,
    queries,
    statements,
    streams,
    tables,
    tags,
    time_to_live,
    transactions,
)
from streamdb.api.requests import RequestDecoder
from streamdb.api.service import Service

__all__ = ["ITEM_TARGETS", "OPERATIONS", "Operation", "Service"]


class Operation:
    def __init__(self, run: Callable[[Service, Any], Awaitable[bytes]]) -> None:
        self.run = run
        self.decode = RequestDecoder(get_type_hints(run)["request"]).decode


def _by_target(prefix: str, *functions: Callable[[Service, Any], Awaitable[bytes]]) -> dict[bytes, Operation]:
    return {f"{prefix}.{run.__name__.title().replace('_', '')}".encode(): Operation(run) for run in functions}


_ITEM_OPERATIONS = _by_target(
    "DynamoDB_20120810",
    items.get_item,
    items.put_item,
    items.update_item,
    items.delete_item,
    queries.query,
    queries.scan,
    batches.batch_get_item,
    batches.batch_write_item,
    transactions.transact_get_items,
    transactions.transact_write_items,
    statements.execute_statement,
    statements.batch_execute_statement,
    statements.execute_transaction,
)
_TABLE_OPERATIONS = _by_target(
    "DynamoDB_20120810",
    tables.create_table,
    tables.describe_table,
    tables.update_table,
    tables.delete_table,
    tables.list_tables,
    time_to_live.update_time_to_live,
    time_to_live.describe_time_to_live,
    tags.tag_resource,
    tags.untag_resource,
    tags.list_tags_of_resource,
    account.describe_limits,
    account.describe_endpoints,
    *features_off.OPERATIONS,
)
_STREAM_OPERATIONS = _by_target(
    "DynamoDBStreams_20120810",
    streams.list_streams,
    streams.describe_stream,
    streams.get_shard_iterator,
    streams.get_records,
)

OPERATIONS = _ITEM_OPERATIONS | _TABLE_OPERATIONS | _STREAM_OPERATIONS
"""By the value of the `X-Amz-Target` header."""
ITEM_TARGETS = frozenset(_ITEM_OPERATIONS)
