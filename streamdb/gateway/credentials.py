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


class HandlerKeys:
    """Each is good for item calls only, and only for as long as its process lives."""

    def __init__(self) -> None:
        self.secrets: dict[bytes, bytes] = {}

    def issue(self) -> AccessKey:
        key = AccessKey(HANDLER_KEY_PREFIX + secrets.token_hex(8).upper(), secrets.token_hex(20))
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
        key_id = "SDB" + secrets.token_hex(9).upper()[:17]
        write_private_file(folder / ADMIN_KEY_FILE, f"{key_id}:{secrets.token_hex(20)}\n")
    return read_admin_key(folder)
