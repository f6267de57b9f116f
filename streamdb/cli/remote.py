"""What the commands that talk to a running server share."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from streamdb.gateway.credentials import ADMIN_KEY_FILE, read_admin_key
from streamdb.gateway.endpoint import Endpoint
from streamdb.settings import Settings
from streamdb_consumers.client.api import Api

OTHER_REGIONS = "regions"
"""Where in a data folder `streamdb dev` keeps those of its other regions. They share its admin key."""
_PATIENCE_SECONDS = 600
decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode

EndpointOption = Annotated[
    str | None,
    typer.Option(
        "--endpoint",
        envvar="STREAMDB_ENDPOINT",
        metavar="URL",
        help="By default, where the data folder was served.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TableArgument = Annotated[str, typer.Argument(metavar="TABLE")]


@dataclass(frozen=True)
class Remote:
    endpoint: str
    key: str | None

    @classmethod
    def find(cls, endpoint: str | None) -> "Remote":
        """A data folder's key is sent only to the address at which that folder was served."""
        defaults = Settings()
        folder = Path(os.environ.get("STREAMDB_DATA") or defaults.data)
        served = Endpoint.saved_in(folder)
        url = endpoint or (served or Endpoint.of(defaults.host, defaults.port, defaults.region)).url
        key = os.environ.get("STREAMDB_ADMIN_KEY")
        nearby = filter(None, map(Endpoint.saved_in, (folder, *(folder / OTHER_REGIONS).glob("*"))))
        is_local = url.rstrip("/").replace("//localhost:", "//127.0.0.1:") in (each.url for each in nearby)
        if not key and is_local and (folder / ADMIN_KEY_FILE).exists():
            key = read_admin_key(folder).text
        return cls(url, key)

    def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        patience_seconds: float = _PATIENCE_SECONDS,
        has_items: bool = False,
        **query: Any,
    ) -> Any:
        with closing(Api(self.endpoint, self.key, patience_seconds)) as api:
            reply = api.call(method, path, body, parameters=query)
        return (decode_exactly if has_items else msgspec.json.decode)(reply) if reply else None

    def run(self, operation: str, request: dict[str, Any]) -> Any:
        """One of DynamoDB's operations."""
        headers = {"X-Amz-Target": f"DynamoDB_20120810.{operation}"}
        with closing(Api(self.endpoint, self.key, _PATIENCE_SECONDS)) as api:
            return msgspec.json.decode(api.call("POST", "/", request, headers=headers))


def print_json(document: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def print_rows(rows: Iterable[Sequence[object]], ruled: bool = False) -> None:
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    if ruled:
        texts.insert(1, ["-" * width for width in widths])
    for row in texts:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def printable(text: str) -> str:
    """Stored text must not be able to steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs()) for line in text.splitlines()]
