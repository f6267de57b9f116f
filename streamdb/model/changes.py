"""What every view of a change shares: why it happened, what it is called, and its number."""

from typing import Literal

Cause = Literal["user", "expiry", "replica"]
EventName = Literal["INSERT", "MODIFY", "REMOVE"]
ViewType = Literal["NEW_IMAGE", "OLD_IMAGE", "NEW_AND_OLD_IMAGES", "KEYS_ONLY"]

SEQUENCE_NUMBER_FORMAT = "1%020d{partition:06d}"
"""27 digits, so that text order is numeric order and it fits a DynamoDB number."""
SNAPSHOT_NUMBER_FORMAT = "0%020d{partition:06d}"
"""For a row that a trigger is given: a hash of its key and time, below any change's number."""
EXPIRY_PRINCIPAL = "dynamodb.amazonaws.com"

_PARTITION_DIGITS = 6


def sequence_number(partition: int, position: int) -> str:
    return SEQUENCE_NUMBER_FORMAT.format(partition=partition) % position


def parse_sequence_number(text: str) -> tuple[int, int] | None:
    """The partition and the position."""
    if len(text) != len(sequence_number(0, 0)) or text[0] != "1" or not (text.isascii() and text.isdigit()):
        return None
    return int(text[-_PARTITION_DIGITS:]), int(text[1:-_PARTITION_DIGITS])
