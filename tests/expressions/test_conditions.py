import pytest

from streamdb.model.values import normalise_item
from tests.support.expressions import compile_with

ITEM = {
    "s": {"S": "héllo"},
    "emoji": {"S": "\U0001f600"},
    "n": {"N": "10"},
    "big": {"N": "9" * 37 + "8"},
    "b": {"B": "AAH/"},
    "yes": {"BOOL": True},
    "nothing": {"NULL": True},
    "ss": {"SS": ["b", "a"]},
    "ns": {"NS": ["1.5", "2"]},
    "l": {"L": [{"S": "x"}, {"M": {"k": {"N": "1"}}}]},
    "m": {"M": {"a.b": {"N": "10"}, "l": {"L": [{"N": "3"}]}}},
}
normalise_item(ITEM)

TRUE = """
n = :10
n = :10_0
n > :9
:9 < n
n <> :s10
absent <> :10
absent <> gone
NOT absent = gone
big < :biggest
s > :h
emoji > :uffff
b < :ff
n BETWEEN :9 AND :10
n IN (:9, :s10, :10)
n IN (absent, m.#dotted)
ss = :ab
attribute_exists(nothing)
attribute_exists(l[1].k)
attribute_not_exists(l[2])
attribute_not_exists(s[0])
attribute_not_exists(l.k)
attribute_type(ns, :NS)
NOT attribute_type(:1, :NS)
begins_with(s, :h)
begins_with(b, :zero)
contains(s, :h)
contains(b, :ff)
contains(ss, :a)
contains(ns, :2)
contains(l, :k1)
size(s) = :5
size(emoji) = :2
size(b) = m.l[0]
size(m) = size(ss)
size(n) <> :2
n = :9 AND n = :2 OR n = :10
n = :10 OR n = :9 AND n = :2
NOT n = :9 AND NOT n = :2
not (n = :10 and n = :9)
(n) = (:10)
((n = :10) AND (s > :h))
"""
FALSE = """
n = :s10
n < :s10
n >= :s10
absent = gone
absent < :10
yes > nothing
n BETWEEN :2 AND :9
s BETWEEN :2 AND :9
absent IN (gone, :9)
attribute_type(absent, :NS)
begins_with(n, :s10)
begins_with(ss, :a)
contains(ns, :s10)
contains(ss, :ab)
contains(m, :a)
size(absent) >= :2
size(n) >= :2
(n = :10 OR n = :9) AND n = :2
NOT n = :10 AND n = :9
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (text, expected)
        for texts, expected in ((TRUE, True), (FALSE, False))
        for text in texts.strip().split("\n")
    ],
)
def test_condition(text, expected):
    expressions, values = compile_with("ConditionExpression", text)
    assert expressions.test(ITEM, values) is expected
