"""Deciding a write. All of it is pure: the stored item goes in, and the new item or a refusal comes out."""

from collections.abc import Callable, Iterable, Set
from typing import ClassVar

from msgspec import Struct

from streamdb.model import limits
from streamdb.model.changes import Cause
from streamdb.model.errors import Invalid
from streamdb.model.values import TOO_LARGE, TOO_LARGE_TO_UPDATE, Item, encode_item, normalise_item, open_item
from streamdb.storage.records import ITEM_JSON_START, ItemRecord, item_json, item_size

Image = tuple[bytes, int]
"""An item's JSON and its size."""

Guard = Callable[[ItemRecord | None], None]
"""Raises a refusal if the write must not go ahead."""


class Write(Struct, gc=False):
    """A request to change one item."""

    key: Item
    stored_key: bytes
    guard: Guard | None

    cause: ClassVar[Cause] = "user"

    def decide(self, old: ItemRecord | None) -> tuple[bool, Image | None]:
        """Whether the item changes, and what it becomes."""
        if self.guard is not None:
            self.guard(old)
        image = self.new_image(old)
        if old is None or image is None:
            return old is not None or image is not None, image
        return len(old) != ITEM_JSON_START + len(image[0]) or not old.endswith(image[0]), image

    def new_image(self, old: ItemRecord | None) -> Image | None:
        raise NotImplementedError


class Put(Write):
    image: Image

    def new_image(self, old: ItemRecord | None) -> Image:
        return self.image


class Delete(Write):
    def new_image(self, old: ItemRecord | None) -> None:
        return None


class Replicated(Write):
    """Another region's write. It applies only if its version wins."""

    image: Image | None
    version: int
    author: int
    written_micros: int
    replaced_micros: int
    is_repair: bool

    cause = "replica"

    def new_image(self, old: ItemRecord | None) -> Image | None:
        return self.image


class Check(Write):
    """Only its guard runs."""

    def decide(self, old: ItemRecord | None) -> tuple[bool, None]:
        if self.guard is not None:
            self.guard(old)
        return False, None


class Edit(Write):
    edit: Callable[[Item | None], Item | None]
    """Gives a new item and leaves the old one as it is. Given None, it may leave the item missing."""
    reads: Set[str]
    """The top-level attributes that `edit` looks into or changes."""
    changes: Iterable[str]
    check: Callable[[Item], None]
    """Is given the changed attributes, and may refuse them."""

    def new_image(self, old: ItemRecord | None) -> Image | None:
        before = self.key if old is None else open_item(item_json(old), self.reads)
        after = self.edit(None if old is None else before)
        if after is None:
            return None
        replaced = {name: before[name] for name in self.changes if name in before}
        written = {name: after[name] for name in self.changes if name in after}
        size_bytes = normalise_item(before) if old is None else item_size(old)
        # Measuring also refuses a value that the edit has nested too deeply.
        size_bytes += normalise_item(written) - normalise_item(replaced)
        if size_bytes > limits.ITEM_BYTES:
            raise Invalid(TOO_LARGE_TO_UPDATE)
        self.check(after if old is None else written)
        return encode_item(after), size_bytes


def image_of(item: Item) -> Image:
    """Validate and normalise a client's item."""
    size_bytes = normalise_item(item)
    if size_bytes > limits.ITEM_BYTES:
        raise Invalid(TOO_LARGE)
    return encode_item(item), size_bytes
