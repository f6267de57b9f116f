"""Raw HTTP, for what no client library would send."""

import json
import socket
from contextlib import contextmanager


def wire_request(operation, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = ["POST / HTTP/1.1", "Host: localhost", f"X-Amz-Target: DynamoDB_20120810.{operation}", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


class RawConnection:
    def __init__(self, connection):
        self.socket = connection
        self.send = connection.sendall
        self.file = connection.makefile("rb")

    def reply(self):
        """The status and the JSON body."""
        status, length = int(self.file.readline().split()[1]), 0
        while (line := self.file.readline().lower()) != b"\r\n":
            if line.startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        return status, json.loads(self.file.read(length) or b"null")

    def is_closed(self):
        return self.file.read(1) == b""


@contextmanager
def connect(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        raw = RawConnection(connection)
        with raw.file:
            yield raw
