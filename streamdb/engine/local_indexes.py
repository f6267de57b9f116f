"""A table's local indexes. Their entries are staged with the item, so they are never behind it."""

from msgspec import Struct

from streamdb.engine.group import Commit, Group, Register
from streamdb.engine.indexes import Entry, Index, stage_entry
from streamdb.engine.writes import Image, Write
from streamdb.model import limits
from streamdb.model.errors import CollectionTooLarge, Invalid
from streamdb.model.schema import KeySchema
from streamdb.model.tables import IndexSpec, TableSpec
from streamdb.model.values import TOO_LARGE, Item
from streamdb.storage import keys
from streamdb.storage.records import Checkpoint, ItemRecord, item_size


class LocalIndex(Index):
    def __init__(self, spec: IndexSpec, table_schema: KeySchema, group: Group) -> None:
        super().__init__(
            spec, table_schema, Register(group.store, keys.checkpoint_key(spec.id), Checkpoint())
        )


class LocalChange(Struct, gc=False):
    """What a write does beside the item."""

    entries: list[tuple[LocalIndex, Entry | None, Entry | None]]
    collection_key: bytes
    growth_bytes: int


class LocalIndexes:
    def __init__(self, spec: TableSpec, table_keys: keys.KeySpace, group: Group) -> None:
        self.by_name = {each.name: LocalIndex(each, spec.schema, group) for each in spec.local_indexes}
        self._table_id, self._table_keys, self._group = spec.id, table_keys, group

    def decide(self, write: Write, old: ItemRecord | None, image: Image | None) -> LocalChange:
        json, size_bytes = image or (b"", 0)
        entries = [
            (each, each.entry_for(old), each.entry_of(json, size_bytes)) for each in self.by_name.values()
        ]
        size_bytes += sum([new[2] for _, _, new in entries if new])
        growth_bytes = size_bytes - item_size(old) - sum([before[2] for _, before, _ in entries if before])
        collection_key = self._table_keys.collection_size_key(write.key)
        if write.cause == "user":  # Another region's write has been acknowledged already.
            if size_bytes > limits.ITEM_BYTES:
                raise Invalid(f"{TOO_LARGE}, together with its entries in local secondary indexes")
            if (
                growth_bytes > 0
                and self._size_at(collection_key) + growth_bytes > limits.ITEM_COLLECTION_BYTES
            ):
                raise CollectionTooLarge("Collection size exceeded.")
        return LocalChange(entries, collection_key, growth_bytes)

    def stage(self, commit: Commit, change: LocalChange, time_micros: int) -> None:
        for index, old, new in change.entries:
            if old != new:
                stage_entry(commit, index.totals.edit(commit), old, new, time_micros)
        if change.growth_bytes:
            size_bytes = self._size_at(change.collection_key) + change.growth_bytes
            commit.values[change.collection_key] = size_bytes.to_bytes(8) if size_bytes else None

    def collection_bytes(self, key: Item) -> int:
        """Of the items that share a key's partition key, with their entries."""
        return self._size_at(self._table_keys.collection_size_key(key))

    def _size_at(self, collection_key: bytes) -> int:
        return int.from_bytes(self._group.staged(collection_key)[0] or b"")

    def drop(self) -> None:
        """Stage the removal of all that they have stored."""
        self._group.clear(keys.collection_sizes_range(self._table_id), 0)
        for index in self.by_name.values():
            self._group.clear(index.keys.everything, index.totals.staged.entries_bytes)
            self._group.gathering().values[index.totals.key] = None
