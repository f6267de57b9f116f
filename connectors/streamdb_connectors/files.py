"""`file://` and `s3://`: gzipped JSON Lines, in folders by date.

A delivery is one file. All its attempts have the same name and none overwrites, so only one can land. The
time in the gzip header says which.
"""

import asyncio
import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store
from pydantic import Field, SecretStr
from zlib_ng import zlib_ng

from streamdb.model.errors import Invalid
from streamdb.model.limits import MB
from streamdb.settings import Bytes, Seconds
from streamdb.storage.folder import sync_to_disk
from streamdb_connectors.sinks import Delivery, Message, Options, Sink

_GZIP, _LEVEL = 31, 2
_HEADER_TIME = slice(4, 8)


class FileOptions(Options):
    roll_size: Annotated[Bytes, Field(ge=1, le=1024 * MB)] = 64 * MB
    """Before compression."""
    roll_time: Annotated[Seconds, Field(gt=0, le=86_400)] = 60


class _Files(Sink):
    is_exactly_once = True
    options: FileOptions
    _store: LocalStore | S3Store

    async def open(self) -> None:
        if self.url.query or self.url.fragment:
            raise Invalid("Percent-encode a ? or # in the URL. Options are given separately.")
        self.commit_bytes, self.linger_seconds = self.options.roll_size, self.options.roll_time
        self._begin_file()

    def _begin_file(self) -> None:
        self._compressor, self._content = zlib_ng.compressobj(_LEVEL, wbits=_GZIP), bytearray()

    async def check(self) -> None:
        await self._store.put_async(probe := f".{self.unique_name}.check", b"")
        with suppress(BaseError):  # It needs no right to delete.
            await self._store.delete_async(probe)

    async def write(self, messages: list[Message]) -> None:
        lines = b"\n".join([*(each.value for each in messages), b""])
        self._content += await asyncio.to_thread(self._compressor.compress, lines)

    async def commit(self, delivery: Delivery) -> None:
        self._content += self._compressor.flush()
        self._content[_HEADER_TIME] = delivery.attempt.to_bytes(4, "little")
        await self._create(self._path_of(delivery), self._content)
        self._begin_file()

    async def _create(self, path: str, content: bytearray) -> None:
        await self._store.put_async(path, memoryview(content), mode="create")

    async def committed_attempt(self, delivery: Delivery) -> int | None:
        try:
            header = await self._store.get_range_async(
                self._path_of(delivery), start=0, end=_HEADER_TIME.stop
            )
        except FileNotFoundError:
            return None
        return int.from_bytes(bytes(header)[_HEADER_TIME], "little")

    def _path_of(self, delivery: Delivery) -> str:
        date = datetime.fromtimestamp(delivery.time_seconds, UTC).date()
        return f"date={date}/{self.unique_name}-{delivery.run:03d}-{delivery.number:010d}.jsonl.gz"


class FolderSink(_Files):
    options_type = FileOptions

    async def open(self) -> None:
        await super().open()
        self._folder = Path(unquote(self.url.path))
        if self.url.netloc not in ("", "localhost") or not self._folder.is_absolute():
            raise Invalid("A folder's URL is file:// and a whole path on the server: file:///var/changes")
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._store = LocalStore(self._folder)
        for leftover in self._folder.glob(f".{self.unique_name}.*.unfinished*"):
            leftover.unlink(missing_ok=True)

    async def _create(self, path: str, content: bytearray) -> None:
        """The library does not sync, so the file takes its name only once it is on disk."""
        unfinished = f".{self.unique_name}.{os.urandom(4).hex()}.unfinished"
        await self._store.put_async(unfinished, memoryview(content), use_multipart=False)
        await asyncio.to_thread(sync_to_disk, self._folder / unfinished)
        await self._store.rename_async(unfinished, path, overwrite=False)
        await self._sync_name(path)

    async def committed_attempt(self, delivery: Delivery) -> int | None:
        if (attempt := await super().committed_attempt(delivery)) is not None:
            await self._sync_name(self._path_of(delivery))
        return attempt

    async def _sync_name(self, path: str) -> None:
        for folder in (self._folder / path).parents[:3]:
            await asyncio.to_thread(sync_to_disk, folder)


class S3Options(FileOptions):
    endpoint: str | None = Field(None, pattern=r"^https?://[^@\s]+$")
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: SecretStr | None = None
    session_token: SecretStr | None = None


class S3Sink(_Files):
    options_type = S3Options
    options: S3Options

    async def open(self) -> None:
        await super().open()
        if not self.url.netloc or "@" in self.url.netloc:
            raise Invalid("A bucket's URL is s3://BUCKET/FOLDER. Credentials are options.")
        given = self.options.model_dump(exclude=set(FileOptions.model_fields), exclude_none=True)
        if ("access_key_id" in given) != ("secret_access_key" in given):
            raise Invalid("Give both access_key_id and secret_access_key, or neither")
        config: Any = {k: v.get_secret_value() if isinstance(v, SecretStr) else v for k, v in given.items()}
        self._store = S3Store(
            self.url.netloc,
            prefix=unquote(self.url.path).strip("/") or None,
            config=config,
            client_options={"allow_http": True, "timeout": timedelta(minutes=10)},
            # The worker tries again itself, and shows the error meanwhile.
            retry_config={"max_retries": 1},
        )
