"""An index: which entry an item has in it."""

from collections.abc import Callable
from functools import cached_property

from streamdb.engine.consumers import Consumer
from streamdb.engine.group import Commit, Register
from streamdb.model.errors import EmptyKey, Invalid, invalid_parameter
from streamdb.model.schema import KeyAttribute, KeySchema, empty_key
from streamdb.model.tables import IndexSpec
from streamdb.model.values import Item, encode_item, normalise_item, picker_of, type_of
from streamdb.storage import keys
from streamdb.storage.records import Checkpoint, ItemRecord, item_json, item_size, pack_item

Entry = tuple[bytes, bytes, int]
"""Its stored key, its JSON and its size."""


class Index:
    def __init__(self, spec: IndexSpec, table_schema: KeySchema, totals: Register[Checkpoint]) -> None:
        self.spec = spec
        self.totals = totals
        self.keys = keys.KeySpace.of_index(spec.id, spec.schema, table_schema)
        self.projected = None if spec.projection_type == "ALL" else self.keys.names.union(spec.included)
        """None stands for every attribute."""
        self._last_key: tuple[Item | None, bytes] = None, b""

    @property
    def is_removed(self) -> bool:
        return False

    @cached_property
    def _pick(self) -> Callable[[bytes], Item]:
        return picker_of(self.projected or self.keys.names)

    def entry_for(self, record: ItemRecord | None) -> Entry | None:
        return None if record is None else self.entry_of(item_json(record), item_size(record))

    def entry_of(self, json: bytes, size_bytes: int) -> Entry | None:
        """An item has none if it lacks a key attribute, or had an unfit one before the index was defined."""
        if not json:
            return None
        item, (last_item, stored_key) = self._pick(json), self._last_key
        if item != last_item:  # A change's two images mostly have the same.
            try:
                stored_key = self.keys.key_in(item)
            except (KeyError, Invalid):
                return None
            self._last_key = item, stored_key
        if self.projected is None:
            return stored_key, json, size_bytes
        return stored_key, encode_item(item), normalise_item(item)

    def check_keys(self, attributes: Item, is_update: bool) -> None:
        """Refuse to write a value that this index could not take as a key."""
        schema = self.spec.schema
        for attribute in schema.attributes:
            if (value := attributes.get(attribute.name)) is None:
                continue
            if attribute.type not in value:
                raise invalid_parameter(
                    f"Type mismatch for Index Key {attribute.name} Expected: {attribute.type} "
                    f"Actual: {type_of(value)} IndexName: {self.spec.name}"
                )
            if attribute.type != "N":
                try:
                    keys.encode_value(
                        attribute, value[attribute.type], attribute in schema.partition_attributes
                    )
                except EmptyKey:
                    raise self._empty_key(attribute, is_update) from None
                except Invalid as error:
                    raise type(error)(f"{error}, {self._place_of(attribute)}") from None

    def _empty_key(self, attribute: KeyAttribute, is_update: bool) -> EmptyKey:
        if is_update:
            return empty_key(
                attribute,
                before="The update expression attempted to update a secondary index key to a value that is "
                "not supported. ",
            )
        return empty_key(
            attribute,
            before="A value specified for a secondary index key is not supported. ",
            after=f" {self._place_of(attribute)}",
        )

    def _place_of(self, attribute: KeyAttribute) -> str:
        return f"IndexName: {self.spec.name}, IndexKey: {attribute.name}"


class GlobalIndex(Index):
    """A consumer of the table's log writes its entries."""

    def __init__(self, spec: IndexSpec, table_schema: KeySchema, consumer: Consumer) -> None:
        super().__init__(spec, table_schema, consumer.checkpoint)
        self.consumer = consumer

    @property
    def is_removed(self) -> bool:
        return self.consumer.removed


def stage_entry(
    commit: Commit, totals: Checkpoint, old: Entry | None, new: Entry | None, time_micros: int
) -> None:
    if old is not None:
        commit.values[old[0]] = None
        totals.entry_count -= 1
        totals.entries_bytes -= old[2]
    if new is not None:
        stored_key, json, size_bytes = new
        commit.values[stored_key] = pack_item(size_bytes, time_micros, json)
        commit.size_bytes += len(json)
        totals.entry_count += 1
        totals.entries_bytes += size_bytes
