"""Random values, items and keys, from pools small enough that requests run into each other."""

from base64 import b64encode
from random import Random

KEYS = {
    "plain": {"pk": "S"},
    "indexed": {"pk": "S", "sk": "N"},
    "binary": {"pk": "N", "sk": "B"},
    "texts": {"pk": "S", "sk": "S"},
}
"""The tables that item requests go to."""
INDEX_KEYS = {"global": {"s": "S", "n": "N"}, "keys": {"n": "N"}, "local": {"pk": "S", "b": "B"}}
"""The indexes of `indexed`."""
ATTRIBUTES = {tag.lower(): tag for tag in ("S", "N", "B", "BOOL", "SS", "NS", "BS", "L", "M")} | {"z": "NULL"}
"""Each with the type that it usually has."""

_SCALARS = {
    "S": ["a", "ab", "b", "B", "10", "a\0", "é", "\uffff", "😀", "S", "NS"],
    "N": ["0", "1", "2", "10", "-1", "-10", "1.50", "0.1", "-0.0", "1e1", "9" * 38, "1e-130", "9.9E+125"],
    "B": [b64encode(raw).decode() for raw in (b"\0", b"\0\0", b"a", b"ab", b"\x7f", b"\x80", b"\xff\xff")],
    "BOOL": [True, False],
    "NULL": [True],
}
_BAD_NUMBERS = ["", "x", " 1", "1e126", "1e-131", "1" * 39, "NaN", "0x1", "1e", ".", "+.5", "5.", "0e999"]
_EDGES = [
    *({"N": text} for text in _BAD_NUMBERS),
    *({"S": "x" * size} for size in (0, 1024, 1025, 2048, 2049, 5000)),
    *({tag: []} for tag in ("SS", "NS", "BS", "L")),
    *({}, {"B": ""}, {"B": "a"}, {"NULL": False}, {"S": "a", "N": "1"}, {"S": "a", "N": None}, {"X": "a"}),
    *({"SS": ["a", "a"]}, {"NS": ["1", "1.0"]}, {"SS": [""]}, {"BS": [""]}, {"M": {"": {"S": "a"}}}),
]


class Dice(Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *choices):
        return self.choice(choices)

    def mostly(self, usual, *unusual):
        return self.choice(unusual) if self.chance(0.03) else usual

    def some(self, make, most):
        return [make() for _ in range(self.randint(1, most))]

    def maybe(self, probability, **members):
        return {name: value for name, value in members.items() if self.chance(probability)}

    def valid_value(self, tag=None, depth=2):
        tag = tag or self.choice(list(ATTRIBUTES.values()))
        if tag in _SCALARS:
            return {tag: self.choice(_SCALARS[tag])}
        if tag in ("L", "M"):
            names = self.sample(["s", "n", "l", "m"], self.randint(0, 4) if depth else 0)
            members = {name: self.valid_value(ATTRIBUTES[name], depth - 1) for name in names}
            return {tag: members if tag == "M" else list(members.values())}
        return {tag: self.sample(_SCALARS[tag[0]][:5], self.randint(1, 3))}

    def value(self, tag=None):
        return self.mostly(self.valid_value(tag), self.valid_value(), self.choice(_EDGES))

    def table(self):
        return self.choice([*KEYS, "indexed"])

    def partition_value(self, tag):
        return {tag: self.choice(_SCALARS[tag][:2])}

    def valid_key(self, table):
        return {
            name: self.partition_value(tag) if name == "pk" else {tag: self.choice(_SCALARS[tag][:8])}
            for name, tag in KEYS[table].items()
        }

    def key(self, table):
        key = self.valid_key(table)
        name = self.choice(list(key))
        others = [key | {name: self.valid_value()}, key | {name: self.choice(_EDGES)}]
        return self.mostly(key, *others, key | {"s": {"S": "a"}}, {"pk": key["pk"]}, {})

    def valid_item(self, table):
        item = {name: self.valid_value(tag) for name, tag in ATTRIBUTES.items() if self.chance(0.8)}
        return item | self.maybe(0.2, pad={"S": "x" * self.randint(500, 5000)}) | self.valid_key(table)

    def item(self, table):
        name = self.choice(list(ATTRIBUTES))
        attributes = {
            name: value for name, value in self.valid_item(table).items() if name not in KEYS[table]
        }
        return attributes | {name: self.value(ATTRIBUTES[name])} | self.key(table)
