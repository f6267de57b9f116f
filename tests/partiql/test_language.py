"""What statements mean, and which are refused before any table is looked at."""

import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdb.model import limits
from streamdb.model.errors import Invalid
from streamdb.model.schema import KeyAttribute, KeySchema
from streamdb.partiql import prepare
from tests.support.strategies import texts

SCHEMA = KeySchema(KeyAttribute("pk", "N"), KeyAttribute("sk", "N"))
WHERE = "SELECT * FROM tab WHERE "


def value_of(literal, parameters=None):
    statement, values = prepare(f"INSERT INTO tab VALUE {literal}", parameters)
    return values[statement.clauses.item.name]


def item_of(literal):
    return value_of(literal)["M"]


ITEM = item_of("{'n': 5, 's': 'hello', 'l': [1, 'a'], 'm': {'k': 1}, 'ss': <<'a'>>, 'a.b': NULL, 't': TRUE}")


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ("'it''s -- ? /*'", {"S": "it's -- ? /*"}),
        ("''", {"S": ""}),
        ("-1.50", {"N": "-1.5"}),
        ("+.25e2", {"N": "25"}),
        ("/* a */ false -- b", {"BOOL": False}),
        ("[1 -- a\r, 2\n]", {"L": [{"N": "1"}, {"N": "2"}]}),
        ("<<10, 9.0>>", {"NS": ["9", "10"]}),
        ("<<?>>", {"BS": ["AA=="]}),
        ("[null, {'a': [?]}];", {"L": [{"NULL": True}, {"M": {"a": {"L": [{"B": "AA=="}]}}}]}),
    ],
)
def test_literals(literal, value):
    assert value_of(literal, [{"B": "AA=="}]) == value


@pytest.mark.parametrize(
    "condition",
    [
        "n = 5.0 AND 4 < n AND n != 'five' AND absent <> 1",
        "n = 5 OR n = 1 AND n = 2",
        "NOT n = 1 AND NOT (n = 5 AND s = 'x') AND NOT NOT n = 5",
        "n BETWEEN m.k AND size(s) AND absent NOT BETWEEN 1 AND 2",
        "n IN [1, 5] AND s IN ('hello') AND n NOT IN [s, 6]",
        'l[1] = \'a\' AND m[\'k\'] = 1 AND "m"."k" = l[0] AND "a.b" IS NULL AND a.b IS MISSING',
        "l = [1, 'a'] AND m = {'k': 1} AND ss = <<'a'>>",
        "n IS NOT MISSING AND absent IS NOT NULL AND s IS STRING AND m IS TUPLE AND n IS NOT LIST",
        "BEGINS_WITH(s, 'he') and contains(ss, 'a') and attribute_type(l, 'L') and attribute_exists(n) = t",
    ],
)
def test_conditions(condition):
    for text, expected in ((condition, True), (f"NOT ({condition})", False)):
        statement, values = prepare(WHERE + text, None)
        assert statement.expressions.test(ITEM, values) is expected


@pytest.mark.parametrize(
    ("actions", "changed"),
    [
        ("SET n = n - 1, x = n SET m.j = 2", "{'n': 4, 'x': 5, 'm': {'k': 1, 'j': 2}}"),
        ("SET x = if_not_exists(x, 0) + 1, l = LIST_APPEND([0], l)", "{'x': 1, 'l': [0, 1, 'a']}"),
        ("SET ss = set_add(ss, <<'b'>>), x = set_add(x, <<1>>)", "{'ss': <<'a', 'b'>>, 'x': <<1>>}"),
        ("REMOVE l[0] SET l[9] = 2 REMOVE m.k", "{'l': ['a', 2], 'm': {}}"),
    ],
)
def test_updates(actions, changed):
    for text in (f"UPDATE tab {actions} WHERE pk = 1", f"FROM tab WHERE pk = 1 {actions}"):
        statement, values = prepare(text, None)
        assert statement.expressions.update(ITEM, values) == ITEM | item_of(changed)


def test_a_column_is_named_by_the_end_of_its_path():
    statement, _ = prepare('SELECT n, m.k, l[1], "a.b", absent FROM tab', None)
    assert statement.projection(ITEM) == item_of("{'n': 5, 'k': 1, 'l[1]': 'a', 'a.b': NULL}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DROP TABLE tab", "Expected data manipulation"),
        ("-- nothing", "Expected data manipulation"),
        ("SELECT * FROM tab; SELECT * FROM tab", "Only one query is allowed"),
        ("SELECT * FROM tab t", "Aliasing is not supported"),
        ("SELECT * FROM my-table", "double quotes"),
        ("SELECT * FROM a.b.c", "at most 2 components"),
        ("SELECT *\nFROM tab LIMIT 1", "Unsupported clause: LIMIT at 2:10:5"),
        ("SELECT COUNT(*) FROM tab", "Unexpected path component at 1:8:5"),
        ("SELECT a.k, b.k FROM tab", "Duplicate identifiers"),
        ("SELECT value FROM tab", "Unexpected keyword"),
        (WHERE, "Unexpected term"),
        (WHERE + "a = 1 b", "Unexpected token after expression"),
        (WHERE + "a = 'open", "never closed"),
        (WHERE + "a = 1 /* open", "never closed"),
        (WHERE + "a = ?", "Number of parameters"),
        (WHERE + "a + 1 = 2", "Unsupported operator"),
        (WHERE + "a IN []", "no operands"),
        (WHERE + f"a IN {[1] * 101}", "too many operands"),
        (WHERE + "a IN [1, a]", "must be distinct"),
        (WHERE + "a < TRUE", "Incorrect operand type"),
        (WHERE + "contains(a, 1) < 1", "Incorrect operand type"),
        (WHERE + "a BETWEEN 2 AND 1", "upper bound"),
        (WHERE + "1 IS MISSING", "requires a document path"),
        (WHERE + "a IS DATE", "Unsupported data type for IS"),
        (WHERE + "upper(a) = 'A'", "Unrecognized function"),
        (WHERE + "size(a, b) = 1", "Incorrect number of operands"),
        (WHERE + "a[2147483648] = 1", "allowable range"),
        (WHERE + "a = 1e126", "Number overflow"),
        (WHERE + "NOT " * 300 + "a = 1", "too many operators"),
        ("INSERT INTO tab VALUES (1)", "multiple items"),
        ("INSERT INTO tab VALUE {'a': 1, 'b': 1, 'b': 2}", "Duplicate keys in a map are not supported: b"),
        ("INSERT INTO tab VALUE {'': 1}", "empty string"),
        ("INSERT INTO tab VALUE {'a': <<>>}", "Empty bags"),
        ("INSERT INTO tab VALUE {'a': <<1, 'a'>>}", "Unsupported data type in Bag"),
        ("INSERT INTO tab VALUE {'a': <<1, 1.0>>}", "contains duplicates"),
        ("UPDATE tab REMOVE a, b WHERE pk = 1", "REMOVE of its own"),
        ("UPDATE tab SET a = 1 REMOVE a.b WHERE pk = 1", "overlap"),
        ("UPDATE tab SET a = set_add(a, 1) WHERE pk = 1", "type SET"),
        ("UPDATE tab SET a = set_add(b, <<1>>) WHERE pk = 1", "the path that is set"),
        ("UPDATE tab SET a = 1 + set_add(a, <<1>>) WHERE pk = 1", "not allowed to be used this way"),
        ("UPDATE tab.idx SET a = 1 WHERE pk = 1", "not supported on an index"),
        ("DELETE FROM tab WHERE pk = 1 RETURNING ALL NEW *", "Only RETURNING ALL OLD"),
    ],
    ids=lambda text: text[:60],
)
def test_refusals(text, message):
    with pytest.raises(Invalid, match=message):
        prepare(text, None)


@given(texts | st.text("'\"?-/*;\n,}\\ a"))
def test_text_stays_text(text):
    single, double = (quote + f"a{text}".replace(quote, quote * 2) + quote for quote in "'\"")
    item = {f"a{text}": {"S": f"a{text}"}}
    assert item_of(f"{{{single}: {single}}}") == item
    assert value_of(f"{{{single}: ?}}", [{"S": f"a{text}"}]) == {"M": item}
    statement, values = prepare(f"SELECT {double} FROM tab WHERE {double} = {single}", None)
    assert statement.expressions.test(item, values)
    assert statement.projection(item | ITEM) == item


HUNDRED = "[" + ",".join("1" * 100) + "]"


@pytest.mark.parametrize(
    "text",
    [
        WHERE + "(" * 8000,
        WHERE + "(" * 150 + "pk = 1" + ")" * 150,
        WHERE + "pk=1 AND(a=1 OR(" * 74 + "a=1" + "))" * 74,
        WHERE + "size(" * 1000,
        WHERE + "a = " + "[" * 8000,
        WHERE + "a[" + "9" * 8000 + "] = 1",
        WHERE + "(" + " OR ".join([f"pk IN{HUNDRED}"] * 30) + ")" + " AND a=1" * 110,
        WHERE + f"pk IN{HUNDRED}" + f" AND sk IN{HUNDRED}" * 36,
        WHERE + "pk = 1" + " AND (sk = 1 OR sk = 2)" * 70,
        "UPDATE tab SET a = " + "if_not_exists(a," * 149 + "1" + ")" * 149,
        "/*" * 4096,
    ],
    ids=lambda text: text[15:50],
)
def test_the_hardest_statements_take_little_time_and_stack(text):
    assert len(text) <= limits.STATEMENT_CHARACTERS
    started = time.process_time()
    with suppress(Invalid):
        prepare(text, None)[0].branches(SCHEMA)
    assert time.process_time() - started < 0.4
