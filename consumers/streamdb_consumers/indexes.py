"""Global secondary indexes, kept up from the log."""

from streamdb.engine.indexes import stage_entry
from streamdb_consumers.followers import Follower
from streamdb_consumers.reader import Batch


class IndexWriter(Follower):
    @property
    def delay_seconds(self) -> float:
        return self.table.index_policy.delay_seconds

    def stage(self, batch: Batch) -> None:
        entry_of = self.table.indexes[self.consumer.spec.name.removeprefix("index:")].entry_of
        commit = self.consumer.group.admit()
        checkpoint = self.consumer.edit()
        for change in batch.changes:
            old, new = entry_of(change.old_json, change.old_size), entry_of(change.new_json, change.new_size)
            if old != new:
                stage_entry(commit, checkpoint, old, new, change.time_micros)
