"""Where a server is reached. It leaves a note of that in its data folder, for the command line to find."""

import ipaddress
from pathlib import Path

from msgspec import Struct, json

from streamdb.gateway.credentials import AccessKey
from streamdb.storage.folder import write_private_file

_FILE = "ENDPOINT"


class Endpoint(Struct, frozen=True):
    url: str
    region: str

    @classmethod
    def of(cls, bound_address: str, port: int, region: str) -> "Endpoint":
        address = ipaddress.ip_address(bound_address)
        if address.version == 4:
            return cls(f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}", region)
        return cls(f"http://[{'::1' if address.is_unspecified else address}]:{port}", region)

    @property
    def address(self) -> str:
        return self.url.partition("://")[2]

    def aws_variables(self, key: AccessKey) -> dict[str, str]:
        """What points AWS's tools at it."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",  # A profile may say otherwise.
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_ACCESS_KEY_ID": key.id,
            "AWS_SECRET_ACCESS_KEY": key.secret,
        }

    def save(self, folder: Path) -> None:
        write_private_file(folder / _FILE, json.encode(self).decode() + "\n")

    @classmethod
    def saved_in(cls, folder: Path) -> "Endpoint | None":
        path = folder / _FILE
        return json.decode(path.read_bytes(), type=cls) if path.exists() else None
