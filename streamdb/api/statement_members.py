"""One PartiQL statement of a request, as a write or as the lookup of one item."""

from typing import Annotated, Literal

from msgspec import Meta

from streamdb import partiql
from streamdb.api.requests import Attributes, Shape, check_table_reference
from streamdb.api.selecting import Select
from streamdb.api.writing import Terms
from streamdb.engine.decisions import Outcome
from streamdb.engine.table import Table
from streamdb.engine.writes import Check, Image, Write, image_of
from streamdb.model import limits
from streamdb.model.errors import DuplicateItem, Invalid
from streamdb.model.values import Item, encode_item, normalise_item, pick_attributes
from streamdb.partiql import Unplannable
from streamdb.storage.records import ItemRecord, item_json


class ParameterizedStatement(Shape, kw_only=True):
    statement: Annotated[str, Meta(min_length=1, max_length=limits.STATEMENT_CHARACTERS)]
    parameters: Annotated[list[Attributes], Meta(min_length=1)] | None = None
    return_values_on_condition_check_failure: Literal["ALL_OLD", "NONE"] | None = None

    @property
    def meaning(self) -> object:
        """What two requests must share to be the same one."""
        return self.statement, self.parameters, self.return_values_on_condition_check_failure == "ALL_OLD"


class Member:
    def __init__(self, request: ParameterizedStatement) -> None:
        self.statement, self.values = partiql.prepare(request.statement, request.parameters)
        self.clauses = self.statement.clauses
        self.is_read = self.clauses.verb == "SELECT"
        shows_item = request.return_values_on_condition_check_failure == "ALL_OLD"
        self._terms = Terms(self.statement.expressions, self.values, shows_item)
        check_table_reference(self.clauses.table)
        self._inserted: tuple[Item, Image] | None = None
        if self.clauses.item is not None:
            if (item := self.values[self.clauses.item.name].get("M")) is None:
                raise Invalid("Unsupported operation: The value of an INSERT must be a map")
            self._inserted = item, image_of(item)

    @property
    def size_bytes(self) -> int:
        """What it counts towards the size of a transaction."""
        return normalise_item(self.values) if self._inserted is None else self._inserted[1][1]

    def simple_key(self, table: Table) -> bytes | None:
        """A short way for the commonest SELECT. A key that does not fit is left for `Select` to refuse."""
        try:
            key = self.statement.whole_key(table.spec.schema, self.values)
            return None if key is None else table.keys.key_in(key)
        except (KeyError, Invalid):
            return None

    def key_to_read(self, table: Table, operation: str) -> bytes:
        """It must name one item by its key, and ask nothing else of it."""
        key = self.simple_key(table)
        if key is None and not self.clauses.index:
            key = Select(self.statement, self.values, table, None).only_key
        if key is None:
            raise Unplannable(
                f"Select statements within {operation} must specify the primary key in the where clause."
            )
        return key

    def shown(self, record: ItemRecord) -> bytes:
        if (projection := self.statement.projection) is None:
            return item_json(record)
        return encode_item(projection(pick_attributes(item_json(record), self.statement.projected)))

    def write_to(self, table: Table) -> Write:
        if self._inserted is not None:
            return table.put_of(*self._inserted, _refuse_existing)
        target = self.statement.target(table.spec.schema)
        key = target.key(self.values)
        if self.clauses.verb == "UPDATE":
            return self._terms.edit(table, key)  # Its WHERE names the key, so it fails on a missing item.
        guard = self._terms.guard()
        if self.clauses.verb == "EXISTS":
            if not target.has_condition:
                raise Unplannable("EXISTS() must contain a single item read with additional condition")
            return Check(key, table.keys.encode(key), guard)
        return table.delete_of(key, lambda old: None if old is None or guard is None else guard(old))

    def returned(self, write: Write, outcome: Outcome) -> bytes | None:
        return self._terms.returned(self.clauses.returning, write.key, *outcome)


def _refuse_existing(old: ItemRecord | None) -> None:
    if old is not None:
        raise DuplicateItem("Duplicate primary key exists in table")
