"""A sink that keeps a copy of a table in SQLite. Install this folder beside streamdb, start the server, and:

streamdb connector create copy --table orders --to sqlite:///tmp/copy.db --format flat --snapshot
"""

import asyncio
import sqlite3
from contextlib import closing

from streamdb_connectors import Message, Sink


class SqliteSink(Sink):
    async def check(self) -> None:
        await self.write([])

    async def write(self, messages: list[Message]) -> None:
        await asyncio.to_thread(self._apply, messages)

    def _apply(self, messages: list[Message]) -> None:
        """Messages can come again after a crash, in order, which leaves the same rows."""
        with closing(sqlite3.connect(self.url.path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS items (key TEXT PRIMARY KEY, value TEXT)")
            for message in messages:
                key, value = message.key.decode(), message.value.decode()
                if message.is_delete:
                    database.execute("DELETE FROM items WHERE key = ?", [key])
                else:
                    database.execute("REPLACE INTO items VALUES (?, ?)", [key, value])
