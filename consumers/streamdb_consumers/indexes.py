"""Global secondary indexes, kept up from the log."""

from streamdb.storage import records
from streamdb_consumers.followers import Follower
from streamdb_consumers.reader import Batch


class IndexWriter(Follower):
    @property
    def delay_seconds(self) -> float:
        return self.table.index_policy.delay_seconds

    def stage(self, batch: Batch) -> None:
        entry_of = self.table.indexes[self.consumer.spec.name.removeprefix("index:")].entry_of
        commit = self.consumer.group.admit()
        checkpoint, values = self.consumer.edit(), commit.values
        for change in batch.changes:
            old, new = entry_of(change.old_json, change.old_size), entry_of(change.new_json, change.new_size)
            if old == new:
                continue
            if old is not None:
                values[old[0]] = None
                checkpoint.entry_count -= 1
                checkpoint.entries_bytes -= old[2]
            if new is not None:
                stored_key, json, size_bytes = new
                values[stored_key] = records.pack_item(size_bytes, change.time_micros, json)
                commit.size_bytes += len(json)
                checkpoint.entry_count += 1
                checkpoint.entries_bytes += size_bytes
