import base64
import operator
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdb.model import numbers
from streamdb.model.schema import KeyAttribute, KeySchema
from streamdb.storage.keys import KeySpace
from tests.support import strategies

_AWKWARD_BYTES = st.lists(st.sampled_from(b"\x00\x01\x02\xfe\xff"), min_size=1, max_size=3).map(bytes)
KINDS = {
    "S": (st.text("\x00\x01a\xff\uffff\U0001f600", min_size=1, max_size=3), str.encode),
    "N": (strategies.numbers.map(lambda text: numbers.normalise(text)[0]), Decimal),
    "B": (_AWKWARD_BYTES.map(lambda raw: base64.b64encode(raw).decode()), base64.b64decode),
}
TESTS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def keys_for(sort_type):
    return KeySpace.of_table(b"t" * 16, KeySchema(KeyAttribute("pk", "S"), KeyAttribute("sk", sort_type)))


@pytest.mark.parametrize("tag", KINDS)
@given(data=st.data())
def test_a_range_holds_exactly_the_keys_that_meet_its_condition(tag, data):
    contents, meaning = KINDS[tag]
    value, operand = data.draw(contents), data.draw(contents)
    keys = keys_for(tag)
    stored = keys.encode({"pk": {"S": "p"}, "sk": {tag: value}})
    neighbour = keys.encode({"pk": {"S": "p\x00"}, "sk": {tag: value}})
    for name, test in (TESTS if tag == "N" else TESTS | {"begins_with": bytes.startswith}).items():
        start, end = keys.query_range(["p"], name, [operand])
        assert (start <= stored < end) == test(meaning(value), meaning(operand)), name
        assert not start <= neighbour < end


def test_the_stored_form_is_fixed():
    """The hash decides which group owns an item, so it can never change."""
    stored = keys_for("N").encode({"pk": {"S": "a"}, "sk": {"N": "-1.5"}})
    assert stored.hex() == "697474747474747474747474747474747430702d7bc33141ba610001017dcecaff0001"
