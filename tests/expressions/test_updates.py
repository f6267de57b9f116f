from copy import deepcopy

import pytest

from streamdb.model.errors import Invalid
from streamdb.model.plain import from_plain
from tests.support.expressions import compile_with

BEFORE = {"n": 1, "s": "x", "l": [0, 1, 2], "m": {"k": 5, "l": [{"k": 1}]}, "ss": {"$ss": ["a", "b"]}}
GONE = object()


def apply(text):
    expressions, values = compile_with("UpdateExpression", text)
    item = from_plain(BEFORE)
    kept = deepcopy((item, values))
    updated = expressions.update(item, values)
    assert (item, values) == kept
    return updated


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("SET n = :5, #status = :a", {"n": 5, "status": "a"}),
        ("SET n = s, s = n", {"n": "x", "s": 1}),
        ("SET n = n + :2, z = :10 - m.k", {"n": 3, "z": 5}),
        ("set z = (n - :2)", {"z": -1}),
        ("SET z = if_not_exists(z, :1) + :1, n = if_not_exists(n, :9)", {"z": 2}),
        ("SET l = list_append(:list, l)", {"l": [9, 0, 1, 2]}),
        ("SET z = list_append(if_not_exists(z, :list), :list)", {"z": [9, 9]}),
        ("SET l[1] = :9", {"l": [0, 9, 2]}),
        ("SET l[20] = :10, l[7] = :5", {"l": [0, 1, 2, 5, 10]}),
        ("SET m.l[0].#dotted = :2", {"m": {"k": 5, "l": [{"k": 1, "a.b": 2}]}}),
        ("REMOVE l[0], l[2], l[9]", {"l": [1]}),
        ("REMOVE l[0] SET l[1] = :9", {"l": [9, 2]}),
        ("REMOVE s, absent, m.l", {"s": GONE, "m": {"k": 5}}),
        ("ADD n :9, z :2, ss :bc", {"n": 10, "z": 2, "ss": {"$ss": ["a", "b", "c"]}}),
        ("DELETE ss :bc, absent :bc", {"ss": {"$ss": ["a"]}}),
        ("DELETE ss :ab", {"ss": GONE}),
    ],
)
def test_update(text, changes):
    expected = {name: value for name, value in (BEFORE | changes).items() if value is not GONE}
    assert apply(text) == from_plain(expected)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("SET z = absent", "does not exist in the item"),
        ("SET z = absent + :1", "does not exist in the item"),
        ("SET absent.k = :1, z = gone", "does not exist in the item"),
        ("SET z = s + :1", "incorrect data type"),
        ("SET z = list_append(s, :list)", "incorrect data type"),
        ("ADD s :1", "incorrect data type"),
        ("DELETE n :ab", "incorrect data type"),
        ("SET absent.k = :1", "invalid for update"),
        ("SET m[0] = :1", "invalid for update"),
        ("SET l[9].k = :1", "invalid for update"),
        ("REMOVE absent.k", "invalid for update"),
        ("SET z = :biggest + :2", "38 significant digits"),
    ],
)
def test_refused(text, problem):
    with pytest.raises(Invalid, match=problem):
        apply(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n, absent", {"n": 1}),
        ("l[2], l[0], l[9]", {"l": [0, 2]}),
        ("m.l[0].k, m.k", {"m": {"k": 5, "l": [{"k": 1}]}}),
        ("m.absent, s.k, l[5], n[0]", {}),
    ],
)
def test_projection(text, expected):
    assert compile_with("ProjectionExpression", text)[0].projection(from_plain(BEFORE)) == from_plain(
        expected
    )
