"""Staging what a trigger has done: its checkpoint, and with it window states and dead letters.

Invariant: every record behind the checkpoint was handled, filtered out, or is a dead letter. What must
accompany a checkpoint is staged in the same commit or an earlier one, and a void commit voids those after it.

The trigger works ahead of what is durable, so a void commit, like a rewind or a deletion, makes all that it
holds in memory *stale*. It then stages nothing more, and starts again from the stored checkpoint.
"""

from msgspec import msgpack

from streamdb.engine.consumers import Consumer, Cursors
from streamdb.engine.group import Commit
from streamdb.storage import keys
from streamdb_consumers.triggers.windows import Window


class Progress:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self.cursors = consumer.checkpoint.staged.cursors
        self.rewinds = consumer.checkpoint.staged.rewinds
        self._was_void = False

    @property
    def is_stale(self) -> bool:
        return self._was_void or self._consumer.checkpoint.staged.cursors is not self.cursors

    def advance(self, partition: int, successors: Cursors) -> None:
        if successors != {partition: self.cursors[partition]}:
            others = {number: cursor for number, cursor in self.cursors.items() if number != partition}
            self.cursors = self._consumer.edit().cursors = others | successors

    def depend_on(self, commit: Commit) -> None:
        self._consumer.checkpoint.edit(commit)  # So that its outcome wakes the trigger.
        commit.on_settled.append(self._note_outcome)

    def _note_outcome(self, is_durable: bool) -> None:
        self._was_void |= not is_durable

    def stored_window(self, partition: int) -> Window | None:
        stored, _ = self._consumer.group.staged(keys.window_key(self._consumer.spec.id, partition))
        window = None if stored is None else msgpack.decode(stored, type=Window)
        return window if window is not None and window.rewinds == self.rewinds else None

    def store_window(self, partition: int, window: Window | None) -> None:
        commit, checkpoint = self._consumer.group.gathering(), self._consumer.edit()
        stored = None if window is None else msgpack.encode(window)
        commit.values[keys.window_key(self._consumer.spec.id, partition)] = stored
        checkpoint.entries_bytes = max(checkpoint.entries_bytes, len(stored or b""))
        self.depend_on(commit)
