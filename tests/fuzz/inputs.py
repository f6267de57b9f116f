"""What both fuzzers run their texts against, and how they make a text."""

from streamdb.model.schema import KeyAttribute, KeySchema

SCHEMA = KeySchema(KeyAttribute("pk", "S"), KeyAttribute("sk", "N"))
ITEM = {
    "pk": {"S": "a"},
    "sk": {"N": "1"},
    "n": {"N": "9" * 38},
    "s": {"S": "hé"},
    "b": {"B": "/w=="},
    "t": {"BOOL": True},
    "ss": {"SS": ["a", "b"]},
    "ns": {"NS": ["1", "2"]},
    "l": {"L": [{"N": "9"}, {"L": []}]},
    "m": {"M": {"k": {"NULL": True}}},
}
PATHS = [*ITEM, "absent", "m.k", "l[0]", "l[1][0]", "l[7]"]


def text_of(data, words):
    """A byte is an ASCII character, or from 128 a word, so that a small mutation can be grammatical.

    255 repeats the piece before it, to reach the limits on length and depth.
    """
    vocabulary, pieces = [*words, "é", "²", "\U0001f600"], [""]
    for byte in data:
        if byte == 255:
            pieces[-1] = (pieces[-1] * 4)[:4096]
        else:
            pieces.append(chr(byte) if byte < 128 else f" {vocabulary[(byte - 128) % len(vocabulary)]} ")
    return "".join(pieces)
