import json

import pytest

from streamdb.expressions.patterns import compile_patterns
from streamdb.model.errors import Invalid

RECORD = {
    "eventName": "INSERT",
    "time": 300,
    "nothing": None,
    "image": {"state": {"S": "Open"}, "n": {"N": "5"}, "tags": {"SS": ["a", "b"]}, "on": {"BOOL": True}},
}


def state(*entries):
    return {"image": {"state": {"S": list(entries)}}}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ({}, True),
        ({"eventName": ["MODIFY", "INSERT"], "time": [300], "nothing": [None]}, True),
        ({"eventName": ["INSERT"], "time": [301]}, False),
        ({"time": [300.0]}, False),
        ({"absent": [None]}, False),
        ({"image": {"on": {"BOOL": [1]}}}, False),
        (state("open"), False),
        (state({"prefix": "Op"}), True),
        (state({"suffix": "Op"}), False),
        (state({"equals-ignore-case": "OPEN"}), True),
        (state({"anything-but": ["Open", "x"]}), False),
        (state({"anything-but": "x"}), True),
        ({"absent": [{"anything-but": "x"}]}, False),
        ({"time": [{"numeric": [">", 0, "<=", 300]}]}, True),
        ({"image": {"n": {"N": [{"numeric": [">", 0]}]}}}, False),
        (state({"exists": True}), True),
        ({"image": {"state": [{"exists": True}]}}, False),
        ({"image": {"state": [{"exists": False}]}}, True),
        ({"absent": {"deep": [{"exists": False}]}}, True),
        ({"image": {"tags": {"SS": ["b"]}}}, True),
        ({"$or": [{"time": [1]}, state("Open")]}, True),
        ({"$or": [{"time": [1]}, state("Shut")]}, False),
    ],
    ids=json.dumps,
)
def test_pattern(pattern, expected):
    assert compile_patterns([json.dumps(pattern)])(RECORD) is expected
    assert compile_patterns(['{"time": [0]}', json.dumps(pattern)])(RECORD) is expected


@pytest.mark.parametrize(
    "texts",
    [
        ["{"],
        ["[]"],
        ['{"a": "b"}'],
        ['{"a": []}'],
        ['{"a": {}}'],
        ['{"a": [["b"]]}'],
        ['{"a": [{"wildcard": "*"}]}'],
        ['{"a": [{"prefix": 1}]}'],
        ['{"a": [{"numeric": [[], 1]}]}'],
        ['{"a": [{"anything-but": {"prefix": "x"}}]}'],
        ['{"a":' * 600 + "[1]" + "}" * 600],
        ['{"a": ["' + "x" * 4096 + '"]}'],
        ["{}"] * 6,
    ],
    ids=lambda texts: texts[0][:30],
)
def test_refused(texts):
    with pytest.raises(Invalid, match="Invalid filter pattern"):
        compile_patterns(texts)
