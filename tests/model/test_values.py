from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import json

from streamdb.model import plain
from streamdb.model.errors import Invalid, Malformed
from streamdb.model.values import encode_item, normalise_item, open_item, pick_from_each
from tests.support import strategies


@pytest.mark.parametrize(
    ("value", "size"),
    [
        ({"S": ""}, 0),
        ({"S": "aé語"}, 6),
        ({"B": "AAEC"}, 3),
        ({"BOOL": False}, 1),
        ({"NULL": True}, 1),
        ({"SS": ["é", "ab"]}, 4),
        ({"NS": ["1", "123"]}, 5),
        ({"BS": ["AA==", "AAE="]}, 3),
        ({"L": []}, 3),
        ({"L": [{"S": "ab"}, {"NULL": True}]}, 8),
        ({"M": {"né": {"S": "ab"}}}, 9),
        ({"S": "ab", "N": None, "Unknown": 1}, 2),
    ],
)
def test_size(value, size):
    assert normalise_item({"a": value}) == 1 + size


@pytest.mark.parametrize(
    ("tag", "word", "truth"), [("BOOL", "true", True), ("BOOL", "No", False), ("NULL", "1", True)]
)
def test_a_boolean_may_be_spelled(tag, word, truth):
    item = {"a": {tag: word}}
    assert normalise_item(item) == 2
    assert item["a"][tag] is truth


def test_equal_items_encode_to_equal_bytes():
    one = {"a": {"NS": ["10", "9.0"]}, "b": {"M": {"x": {"B": "QR=="}, "y": {"SS": ["b", "a"]}}}}
    other = {"b": {"M": {"y": {"SS": ["a", "b"]}, "x": {"B": "QQ=="}}}, "a": {"NS": ["9", "1e1"]}}
    assert normalise_item(one) == normalise_item(other)
    assert encode_item(one) == encode_item(other)
    assert one["a"] == {"NS": ["9", "10"]}


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({}, "is empty"),
        ({"X": "1"}, "is empty"),
        ({"S": None}, "is empty"),
        ({"N": None}, "is empty"),
        (None, "is empty"),
        ({"S": "a", "N": "1"}, "more than one datatypes"),
        ({"NULL": False}, "must have the value of true"),
        ({"NULL": "false"}, "must have the value of true"),
        ({"SS": []}, "may not be empty"),
        ({"BS": []}, "should not be empty"),
        ({"NS": ["1", "1.0"]}, "contains duplicates"),
        ({"BS": ["QQ==", "QR=="]}, "contains duplicates"),
        ({"M": {"": {"S": "a"}}}, "Empty attribute name"),
        ({"M": {"é" * 32_768: {"S": "a"}}}, "name is too large"),
        (strategies.nested(33), "Nesting Levels"),
    ],
)
def test_invalid(value, problem):
    with pytest.raises(Invalid, match=problem):
        normalise_item({"a": value})


_MISTYPED = [
    1,
    True,
    "S",
    "SN",
    ["S"],
    [],
    {"S": 1},
    {"S": ["a"]},
    {"N": 1},
    {"N": ["1"]},
    {"B": 1},
    {"BOOL": 1},
]
_MISTYPED += [{"NULL": "sure"}, {"L": {}}, {"M": []}, {"SS": "ab"}, {"SS": [1]}, {"NS": [1]}, {"BS": [None]}]
_MISTYPED += [[1], {"L": [[0]]}, {"B": "Q"}, {"B": "QQ"}, {"B": "Q Q=="}, {"B": "é"}, {"B": "QQ==QQ=="}]


@pytest.mark.parametrize("value", _MISTYPED)
def test_malformed(value):
    with pytest.raises(Malformed):
        normalise_item({"a": value})


def test_the_deepest_nesting_is_allowed():
    assert normalise_item({"a": strategies.nested(32)}) > 0


@given(strategies.items)
def test_normalising_twice_changes_nothing(item):
    size = normalise_item(item)
    again = deepcopy(item)
    assert (normalise_item(again), again) == (size, item)


@given(strategies.items)
def test_a_partly_opened_item_encodes_to_the_same_bytes(item):
    normalise_item(item)
    stored = encode_item(item)
    assert encode_item(open_item(stored, ["a", "missing"])) == stored


@given(strategies.items)
def test_plain_json_loses_nothing(item):
    normalise_item(item)
    back = plain.from_plain(plain.DECODER.decode(json.encode(plain.to_plain(item))))
    normalise_item(back)
    assert back == item


@given(st.dictionaries(st.text(min_size=1), st.just({"S": "x"})), st.sets(st.text(min_size=1)), st.booleans())
def test_every_way_of_picking_finds_the_same_attributes(item, others, picks_own):
    names = frozenset(others | ({*list(item)[::2]} if picks_own else set()))
    expected = {name: value for name, value in item.items() if name in names}
    for count in (1, 50):
        assert pick_from_each([encode_item(item)] * count, names) == [expected] * count
