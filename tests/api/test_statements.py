import operator
import random

import pytest
from botocore.exceptions import ClientError

from tests.support.strategies import nested
from tests.support.tables import identity, index, invalid, key, refused, table_request

ROWS = [
    {"pk": pk, "sk": sk, "sg": "xyz"[sk % 3], "nl": -sk % 5, "v": sk % 4}
    for pk in "abc"
    for sk in range(-2, 7)
]
FROM = "SELECT * FROM grid"


def typed(**row):
    return {
        name: {"S": value} if isinstance(value, str) else {"N": str(value)} for name, value in row.items()
    }


def members(*texts, **more):
    return [{"Statement": text, **more} for text in texts]


@pytest.fixture(scope="module", autouse=True)
def grid(dynamodb):
    """It is only read. Its indexes have many entries with one key, and the thin ones do not hold `v`."""
    global_indexes = [index("global", ["sg"], ["nl"]), index("thin", ["sg"], projection="KEYS_ONLY")]
    local_indexes = [index("local", ["pk"], ["nl"]), index("thin-local", ["pk"], ["nl"], "KEYS_ONLY")]
    dynamodb.create_table(
        **table_request("grid", "N", indexes=global_indexes), LocalSecondaryIndexes=local_indexes
    )
    dynamodb.execute_transaction(
        TransactStatements=members(*(f"INSERT INTO grid VALUE {row}" for row in ROWS))
    )


@pytest.fixture
def run(dynamodb):
    return lambda text, **more: dynamodb.execute_statement(Statement=text, **more)


@pytest.fixture
def tab(run, table):
    """A table with the item `a`, as a statement names it."""
    run(f"""INSERT INTO "{table}" VALUE {{'pk': ?, 'n': 1}}""", Parameters=[{"S": "a"}])
    return f'"{table}"'


def pages(run, text, **more):
    while True:
        page = run(text, **more)
        yield page["Items"]
        if "NextToken" not in page:
            return
        more["NextToken"] = page["NextToken"]


def selected(run, text, **more):
    return [item for page in pages(run, text, **more) for item in page]


# SELECT.

RELATIONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def comparison(rng, name, forms=("compare", "mirrored", "between", "in")):
    """As text, and as a test of a row."""
    low, high = sorted(rng.sample({"pk": "abcd", "sg": "wxyz"}.get(name, range(-3, 8)), 2))
    sign, relation = rng.choice(list(RELATIONS.items()))
    return {
        "equal": (f"{name} = {low!r}", lambda row: row[name] == low),
        "compare": (f"{name} {sign} {low!r}", lambda row: relation(row[name], low)),
        "mirrored": (f"{high!r} {sign} {name}", lambda row: relation(high, row[name])),
        "between": (f"{name} BETWEEN {low!r} AND {high!r}", lambda row: low <= row[name] <= high),
        "in": (f"{name} IN {[high, low]}", lambda row: row[name] in (low, high)),
    }[rng.choice(forms)]


def joined(word, *conditions):
    text = f" {word} ".join(f"({text})" for text, _ in conditions)
    return text, lambda row: (all if word == "AND" else any)(test(row) for _, test in conditions)


def condition(rng, names):
    if rng.random() < 0.3:
        return joined(rng.choice(["AND", "OR"]), condition(rng, names), comparison(rng, rng.choice(names)))
    text, test = comparison(rng, rng.choice(names))
    return (f"NOT {text}", lambda row: not test(row)) if rng.random() < 0.1 else (text, test)


@pytest.mark.parametrize(
    ("source", "partition", "sort"), [("", "pk", "sk"), (".global", "sg", "nl"), (".local", "pk", "nl")]
)
def test_a_paged_select_gives_what_filtering_a_scan_would(run, source, partition, sort):
    rng, compared = random.Random(source), 0
    for _ in range(80):
        pins = [comparison(rng, partition, ["equal", "in"]) for _ in range(rng.choice([1, 1, 2]))]
        names = [sort, sort, sort, "v", partition]
        where, test = joined("OR", *(joined("AND", pin, condition(rng, names)) for pin in pins))
        text, rows = f"{FROM}{source} WHERE {where}", list(filter(test, ROWS))
        order = [(name, rng.choice(["ASC", "DESC"])) for name in (partition, sort) * rng.randrange(2)]
        if order:
            text += " ORDER BY " + ", ".join(map(" ".join, order))
        try:
            items = selected(run, text, Limit=rng.choice([1, 2, 3, 7, 100]))
        except ClientError as error:
            assert "Overlapping conditions" in str(error), text
            continue
        compared += 1
        for name, direction in reversed(order):
            rows.sort(key=operator.itemgetter(name), reverse=direction == "DESC")
        expected = [typed(**row) for row in rows]
        assert sorted(items, key=identity) == sorted(expected, key=identity), text
        for name, _ in order:
            assert [item[name] for item in items] == [item[name] for item in expected], text
    assert compared > 50


@pytest.mark.parametrize(
    ("rest", "rows_read"),
    [
        (" WHERE pk = 'a' AND sk = 1 AND v = 9", 1),
        (" WHERE 'a' = pk AND v = 9", 9),
        (" WHERE pk = 'a' AND sk > 0 AND 3 > sk", 2),
        (" WHERE pk IN ['a', 'b'] AND (sk IN [1, 2] OR sk > 5)", 6),
        (" WHERE pk = 'a' AND sk < 0 OR pk = 'b' AND sk BETWEEN 1 AND 3", 5),
        (" WHERE pk = 'a' AND (v = 1 OR v = 2)", 9),
        (" WHERE pk = 'a' AND sk > 0 AND sk < 4 OR pk = 'a' AND sk IN [2, 6]", 4),
        (".global WHERE sg = 'x' AND nl = 0", 3),
        (".local WHERE pk = 'a' AND nl > 3", 2),
        (" WHERE pk = 'a' OR v = 9", len(ROWS)),
        (" WHERE pk > 'b'", len(ROWS)),
    ],
)
def test_keys_are_used(run, rest, rows_read):
    """With a Limit of 1, each row that is read makes a page. The last page may have read none."""
    assert len(list(pages(run, FROM + rest, Limit=1))) - rows_read in (0, 1)


@pytest.mark.parametrize(
    ("tag", "prefix", "keys"), [("S", "a", ["a", "ab", "b"]), ("B", b"\0", [b"\0", b"\0\xff", b"\1"])]
)
def test_a_prefix_is_a_range_of_keys(run, make_table, tag, prefix, keys):
    table = make_table(sort_type=tag)
    for each in keys:
        run(f"""INSERT INTO "{table}" VALUE {{'pk': 'a', 'sk': ?}}""", Parameters=[{tag: each}])
    text = f"""SELECT sk FROM "{table}" WHERE pk = 'a' AND begins_with(sk, ?) ORDER BY sk DESC"""
    found = list(pages(run, text, Parameters=[{tag: prefix}], Limit=1))
    assert found == [[{"sk": {tag: keys[1]}}], [{"sk": {tag: keys[0]}}], []]


def test_only_a_local_index_fetches_what_it_lacks(run):
    text = """SELECT v FROM grid."thin-local" WHERE pk = 'a' AND nl = 0 ORDER BY nl"""
    reply = run(text, ConsistentRead=True, ReturnConsumedCapacity="INDEXES")
    assert reply["Items"] == [typed(v=0), typed(v=1)]
    assert (reply["ConsumedCapacity"]["CapacityUnits"], reply["ConsumedCapacity"]["Table"]) == (
        3,
        {"CapacityUnits": 2},
    )
    for columns in ("*", "v"):
        assert selected(run, f'SELECT {columns} FROM grid."thin-local" WHERE v = 1') == []
    assert set(run(f"{FROM}.thin")["Items"][0]) == {"pk", "sk", "sg"}
    with invalid("does not project [v]"):
        run("SELECT v FROM grid.thin")


def test_a_token_belongs_to_its_statement_and_parameters(run):
    text, a = f"{FROM} WHERE pk = ?", [{"S": "a"}]
    token = run(text, Parameters=a, Limit=8)["NextToken"]
    assert run(text, Parameters=a, NextToken=token)["Items"] == [typed(**ROWS[8])]
    for other, parameters in ((text + " ", a), (text, [{"S": "b"}])):
        with invalid("NextToken does not match request"):
            run(other, Parameters=parameters, NextToken=token)
    with invalid("Invalid NextToken"):
        run(text, Parameters=a, NextToken=token[1:])


def test_a_statement_follows_its_table_to_a_new_schema(dynamodb, run, table_name):
    for sort_type in (None, "N"):
        dynamodb.create_table(**table_request(table_name, sort_type))
        run(f"""INSERT INTO "{table_name}" VALUE {{'pk': 'a', 'sk': 1}}""")
        run(f"""UPDATE "{table_name}" SET n = 2 WHERE pk = 'a' AND sk = 1""")
        assert selected(run, f"""SELECT n FROM "{table_name}" WHERE pk = 'a' AND sk = 1""") == [typed(n=2)]
        dynamodb.delete_table(TableName=table_name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{FROM} WHERE pk = 1", "should match its data type"),
        (f"{FROM} WHERE pk = 'a' AND sk = [1]", "must be of type S, N, or B"),
        (f"{FROM} WHERE pk = ''", "empty string"),
        (f"{FROM} WHERE pk IN ['a', 'a']", "Overlapping"),
        (f"{FROM} WHERE pk = 'a' AND (sk < 2 OR sk > 1)", "Overlapping"),
        (f"{FROM} WHERE pk IN {list(map(str, range(51)))}", "Too many decomposed read operations"),
        (f"{FROM} ORDER BY sk", "Must have WHERE clause"),
        (f"{FROM} WHERE v = 1 ORDER BY sk", "non-optional hash key"),
        (f"{FROM} WHERE pk = 'a' ORDER BY v", "must be part of the primary key"),
        (f"{FROM} WHERE pk IN ['a', 'b'] ORDER BY sk", "Must have hash key in ORDER BY"),
        (f"{FROM}.absent", "does not have the specified index"),
        (f"{FROM}.thin WHERE sg = 'x' AND v = 1", "filter attributes: [v]"),
        (f"EXISTS({FROM} WHERE pk = 'a' AND sk = 1 AND v = 1)", "only be used in ExecuteTransaction"),
        ("INSERT INTO grid VALUE 1", "must be a map"),
        ("INSERT INTO grid VALUE {'pk': 'a'}", "Missing the key sk"),
        ("INSERT INTO grid VALUE {'pk': 'z', 'sk': 1, 'sg': 1}", "Type mismatch for Index Key"),
        ("UPDATE grid SET sk = 2 WHERE pk = 'a' AND sk = 1", "part of the key"),
        ("DELETE FROM grid", "mandatory equality"),
        ("DELETE FROM grid WHERE pk = 'a' AND sk IN [1]", "mandatory equality"),
        ("DELETE FROM grid WHERE pk = 'a' AND sk = 1 OR v = 1", "mandatory equality"),
        ("DELETE FROM grid WHERE pk = 'a' AND sk = 1 AND sk = 2", "Multiple conditions on same key"),
        (FROM.ljust(8193), "less than or equal to 8192"),
    ],
    ids=lambda text: text[:70],
)
def test_refusals(run, text, message):
    with invalid(message):
        run(text)


# Writes.


@pytest.mark.parametrize(
    ("returning", "items"),
    [
        ("", []),
        ("RETURNING ALL OLD *", [typed(pk="a", n=1)]),
        ("RETURNING ALL NEW *", [typed(pk="a", n=2, s="x")]),
        ("RETURNING MODIFIED OLD *", [typed(n=1)]),
        ("RETURNING MODIFIED NEW *", [typed(n=2, s="x")]),
    ],
)
def test_update(run, tab, returning, items):
    assert (
        run(f"UPDATE {tab} SET n = n + 1 SET s = 'x' WHERE pk = 'a' AND n = 1 {returning}")["Items"] == items
    )
    assert selected(run, f"SELECT * FROM {tab}") == [typed(pk="a", n=2, s="x")]


@pytest.mark.parametrize(
    ("text", "code", "item"),
    [
        ("INSERT INTO %s VALUE {'pk': 'a'}", "DuplicateItemException", None),
        ("UPDATE %s SET n = 2 WHERE pk = 'b'", "ConditionalCheckFailedException", None),
        (
            "UPDATE %s SET n = 2 WHERE pk = 'a' AND n = 2",
            "ConditionalCheckFailedException",
            typed(pk="a", n=1),
        ),
        ("DELETE FROM %s WHERE pk = 'a' AND n = 2", "ConditionalCheckFailedException", typed(pk="a", n=1)),
    ],
)
def test_a_refused_write_changes_nothing(run, tab, text, code, item):
    with refused(code) as caught:
        run(text % tab, ReturnValuesOnConditionCheckFailure="ALL_OLD")
    assert caught.value.response.get("Item") == item
    assert selected(run, f"SELECT * FROM {tab}") == [typed(pk="a", n=1)]


def test_deleting_a_missing_item_succeeds(run, tab):
    text = f"DELETE FROM {tab} WHERE pk = 'a' AND n = 1 RETURNING ALL OLD *"
    assert [run(text)["Items"], run(text)["Items"]] == [[typed(pk="a", n=1)], []]


# Batches.


def codes(reply):
    return [(each.get("Error", {}).get("Code"), "TableName" in each) for each in reply["Responses"]]


def test_a_batch_of_reads(dynamodb):
    texts = [
        f"SELECT v FROM grid WHERE pk = 'a' AND sk {rest}"
        for rest in ("= 1", "IN [9]", "> 1", "= 2 AND v = 2", "=")
    ]
    reply = dynamodb.batch_execute_statement(
        Statements=members(*texts, "SELECT * FROM absent WHERE pk = 1", ConsistentRead=True),
        ReturnConsumedCapacity="TOTAL",
    )
    assert reply["Responses"][:2] == [{"TableName": "grid", "Item": typed(v=1)}, {"TableName": "grid"}]
    assert codes(reply)[2:] == [("ValidationError", False)] * 3 + [("ResourceNotFound", True)]
    assert reply["ConsumedCapacity"] == [{"TableName": "grid", "CapacityUnits": 2}]


def test_each_write_of_a_batch_stands_alone(dynamodb, run, table, tab):
    statements = members(
        f"UPDATE {tab} SET n = 2 WHERE pk = 'a' RETURNING MODIFIED NEW *",
        f"UPDATE {tab} SET n = 2 WHERE pk = 'b'",
        f"UPDATE {tab} SET pk = 'e' WHERE pk = 'd'",
        f"DELETE FROM {tab}",
        "INSERT INTO grid VALUE {'pk': 'a', 'sk': 1}",
    )
    reply = dynamodb.batch_execute_statement(Statements=statements, ReturnConsumedCapacity="TOTAL")
    assert reply["Responses"][0] == {"TableName": table, "Item": typed(n=2)}
    assert codes(reply)[1:] == [
        ("ConditionalCheckFailed", True),
        ("ValidationError", True),
        ("ValidationError", False),
        ("DuplicateItem", True),
    ]
    assert reply["ConsumedCapacity"] == [{"TableName": table, "CapacityUnits": 2}]
    assert selected(run, f"SELECT * FROM {tab}") == [typed(pk="a", n=2)]
    reply = dynamodb.batch_execute_statement(Statements=statements[1:], ReturnConsumedCapacity="TOTAL")
    assert "ConsumedCapacity" not in reply


ONE = "FROM grid WHERE pk = 'a' AND sk = 1"


@pytest.mark.parametrize("verbs", [("SELECT *", "DELETE"), ("SELECT *", "SELECT v"), ("DELETE", "DELETE")])
def test_members_are_of_one_kind_and_on_distinct_items(dynamodb, verbs):
    statements = members(*(f"{verb} {ONE}" for verb in verbs))
    with invalid():
        dynamodb.batch_execute_statement(Statements=statements)
    with invalid():
        dynamodb.execute_transaction(TransactStatements=statements)


# Transactions.


def test_a_transaction_of_reads(dynamodb):
    statements = members(f"SELECT v {ONE}", f"{FROM} WHERE pk = 'z' AND sk = 1")
    reply = dynamodb.execute_transaction(TransactStatements=statements, ReturnConsumedCapacity="TOTAL")
    assert reply["Responses"] == [{"Item": typed(v=1)}, {}]
    assert reply["ConsumedCapacity"][0]["ReadCapacityUnits"] == 4


def test_a_transaction_is_applied_once_for_its_token(dynamodb, run, table, tab):
    texts = [f"UPDATE {tab} SET n = n + 1 WHERE pk = 'a'", f"EXISTS(SELECT * {ONE} AND v = 1)"]
    for more in ({}, {"ReturnValuesOnConditionCheckFailure": "NONE"}):
        dynamodb.execute_transaction(TransactStatements=members(*texts, **more), ClientRequestToken=table)
    assert selected(run, f"SELECT n FROM {tab}") == [typed(n=2)]
    with refused("IdempotentParameterMismatchException"):
        dynamodb.execute_transaction(TransactStatements=members(texts[0]), ClientRequestToken=table)


def test_a_transaction_inserts_the_deepest_item(dynamodb, table):
    text = f"""INSERT INTO "{table}" VALUE {{'pk': 'a', 'deep': ?}}"""
    dynamodb.execute_transaction(TransactStatements=members(text, Parameters=[nested(32)]))
    assert dynamodb.get_item(TableName=table, Key=key("a"))["Item"]["deep"] == nested(32)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (f"EXISTS(SELECT * {ONE} AND v = 9)", "ConditionalCheckFailed"),
        (f"EXISTS({FROM} WHERE pk = 'z' AND sk = 1 AND v IS MISSING)", "ConditionalCheckFailed"),
        ("INSERT INTO grid VALUE {'pk': 'a', 'sk': 1}", "DuplicateItem"),
        ("INSERT INTO grid VALUE {'pk': 'z', 'sk': 1, 'sg': 1}", "ValidationError"),
        ("UPDATE grid SET sk = 2 WHERE pk = 'a' AND sk = 1", "ValidationError"),
        ("UPDATE grid SET v = absent + 1 WHERE pk = 'a' AND sk = 1", "ValidationError"),
        ("DELETE FROM grid WHERE pk = 1 AND sk = 1", "ValidationError"),
        ("DELETE FROM absent WHERE pk = 1", "ResourceNotFound"),
    ],
)
def test_one_member_cancels_a_transaction(dynamodb, run, tab, text, code):
    with refused("TransactionCanceledException", f"[None, {code}]"):
        dynamodb.execute_transaction(TransactStatements=members(f"DELETE FROM {tab} WHERE pk = 'a'", text))
    assert selected(run, f"SELECT n FROM {tab}") == [typed(n=1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DELETE", "Statement wasn't well formed"),
        (f"DELETE {ONE} RETURNING ALL OLD *", "RETURNING clause is not supported"),
        ("DELETE FROM grid WHERE pk = 'a'", "Where clause does not contain"),
        (f"EXISTS(SELECT * {ONE})", "EXISTS() must contain a single item read with additional condition"),
        (f"SELECT * {ONE} AND v = 1", "Select statements within ExecuteTransaction must specify"),
        (f"{FROM}.local WHERE pk = 'a' AND nl = 1", "Reads on indices"),
    ],
)
def test_a_transaction_names_the_statement_that_cannot_run(dynamodb, text, message):
    with invalid(f"Validation failed in TransactStatements[0]: {message}"):
        dynamodb.execute_transaction(TransactStatements=members(text))
