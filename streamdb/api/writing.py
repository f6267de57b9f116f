"""Conditions and updates as the engine's writes, for items, transactions and PartiQL alike."""

from msgspec import Struct

from streamdb.engine.table import Table
from streamdb.engine.writes import Edit, Guard
from streamdb.expressions import Expressions, Update
from streamdb.model.errors import ConditionFailed, invalid_parameter
from streamdb.model.values import Item, encode_item, open_item, pick_attributes
from streamdb.storage.records import ItemRecord, item_json

_NO_UPDATE = Update([])


class Terms(Struct, gc=False):
    """A write's expressions, with the values of one request."""

    expressions: Expressions
    values: Item
    shows_refused_item: bool

    def check(self, old: Item | None) -> None:
        test = self.expressions.test
        if test is not None and not test(old or {}, self.values):
            raise ConditionFailed(encode_item(old) if old and self.shows_refused_item else None)

    def guard(self) -> Guard | None:
        if self.expressions.test is None:
            return None
        attributes = self.expressions.attributes
        return lambda old: self.check(None if old is None else open_item(item_json(old), attributes))

    def edit(self, table: Table, key: Item) -> Edit:
        stored_key, update = table.keys.encode(key), self.expressions.update or _NO_UPDATE
        for name in key:
            if name in update.attributes:
                raise invalid_parameter(f"Cannot update attribute {name}. This attribute is part of the key")

        def apply(old: Item | None) -> Item | None:
            self.check(old)
            new = update(old or key, self.values)
            return new if old or update.creates else None

        reads = self.expressions.attributes
        return Edit(key, stored_key, None, apply, reads, update.attributes, table.check_updated_keys)

    def returned(
        self, wanted: str | None, key: Item, old: ItemRecord | None, new: ItemRecord | None
    ) -> bytes | None:
        """The attributes that a value of ReturnValues asks for."""
        update, parts = self.expressions.update or _NO_UPDATE, {}
        if wanted == "UPDATED_NEW":
            before = key if old is None else pick_attributes(item_json(old), self.expressions.attributes)
            parts = update.written_parts(before, self.values)
        elif wanted == "UPDATED_OLD" and old is not None:
            parts = update.replaced_parts(pick_attributes(item_json(old), update.attributes))
        elif record := old if wanted == "ALL_OLD" else new if wanted == "ALL_NEW" else None:
            return item_json(record)
        return encode_item(parts) if parts else None


NO_TERMS = Terms(Expressions((), {}), {}, False)
