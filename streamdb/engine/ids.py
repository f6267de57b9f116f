"""Things are named by ids, because names get reused."""

import uuid


def new_id() -> bytes:
    return uuid.uuid4().bytes
