"""Random values in DynamoDB's wire form."""

import base64
from decimal import Decimal

from hypothesis import strategies as st

texts = st.text(st.characters(codec="utf-8"), max_size=8)
names = st.sampled_from(["$b", "$ss", "$m", "a", "b"]) | texts.filter(bool)
binaries = st.binary(max_size=8).map(lambda raw: base64.b64encode(raw).decode())
numbers = st.integers(-20, 2000).map(str) | st.builds(
    "{}E{}".format, st.integers(-(10**38) + 1, 10**38 - 1), st.integers(-130, 88) | st.integers(-5, 5)
)

_scalars = st.one_of(
    st.fixed_dictionaries({tag: content})
    for tag, content in {
        "S": texts,
        "N": numbers,
        "B": binaries,
        "BOOL": st.booleans(),
        "NULL": st.just(True),
        "SS": st.lists(texts, min_size=1, max_size=3, unique=True),
        "NS": st.lists(numbers, min_size=1, max_size=3, unique_by=Decimal),
        "BS": st.lists(binaries, min_size=1, max_size=3, unique=True),
    }.items()
)
values = st.recursive(
    _scalars,
    lambda inner: (
        st.fixed_dictionaries({"L": st.lists(inner, max_size=3)})
        | st.fixed_dictionaries({"M": st.dictionaries(names, inner, max_size=3)})
    ),
    max_leaves=6,
)
items = st.dictionaries(names, values, max_size=4)


def nested(levels):
    value = {"S": "leaf"}
    for level in range(levels - 1):
        value = {"M": {"a": value}} if level % 2 else {"L": [value]}
    return value
