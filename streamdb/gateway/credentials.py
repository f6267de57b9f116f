"""Access keys: the admin key that a data folder keeps, and the short-lived keys of handlers."""

import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from streamdb.model.errors import Fault
from streamdb.storage.folder import write_private_file

ADMIN_KEY_FILE = "ADMIN_KEY"
HANDLER_KEY_PREFIX = "ASIAHANDLER"

_parse = re.compile(r"([\w.-]{1,128}):([!-~]{1,256})", re.ASCII).fullmatch


@dataclass(frozen=True)
class AccessKey:
    id: str
    secret: str = field(repr=False)

    @property
    def text(self) -> str:
        return f"{self.id}:{self.secret}"


def new_key(prefix: str) -> AccessKey:
    return AccessKey(prefix + secrets.token_hex(8).upper(), secrets.token_hex(20))


class HandlerKeys:
    """Each is good for item calls only, and only for as long as its process lives."""

    def __init__(self) -> None:
        self.secrets: dict[bytes, bytes] = {}

    def issue(self) -> AccessKey:
        key = new_key(HANDLER_KEY_PREFIX)
        self.secrets[key.id.encode()] = key.secret.encode()
        return key

    def revoke(self, key: AccessKey) -> None:
        self.secrets.pop(key.id.encode(), None)


def parse_key(text: str, source: str) -> AccessKey:
    match = _parse(text.strip())
    if match is None:
        raise Fault(
            f"{source} must be ID:SECRET, with an ID of letters, digits, '.', '-' or '_', "
            "and a secret of printable ASCII without spaces."
        )
    return AccessKey(*match.groups())


def read_admin_key(folder: Path) -> AccessKey:
    path = folder / ADMIN_KEY_FILE
    return parse_key(path.read_text(errors="replace"), str(path))


def ensure_admin_key(folder: Path) -> AccessKey:
    if not (folder / ADMIN_KEY_FILE).exists():
        write_private_file(folder / ADMIN_KEY_FILE, new_key("SDB").text + "\n")
    return read_admin_key(folder)
