"""Requests at a limit, or one past it."""

from tests.differential import tables

_KEY = {"pk": {"S": "edge"}}
_ONE = {":v": {"N": "1"}}


def _around(dice, limit):
    return limit + dice.pick(0, 1)


def _nested(levels):
    return {"M": {"m": _nested(levels - 1)}} if levels > 1 else {"S": "leaf"}


def _keys(count):
    return [{"pk": {"S": f"k{number}"}} for number in range(count)]


def _put(dice):
    attributes = dice.pick(
        {"s": {"S": "x" * (_around(dice, 409_600) - len("pkedges"))}},
        {"x" * _around(dice, dice.pick(255, 65_535)): {"NULL": True}},
        {"m": _nested(_around(dice, 32))},
        {"pk": {"S": "é" * _around(dice, 1024)}},
        {
            "n": {
                "N": dice.pick("1" * _around(dice, 38), f"1e{_around(dice, 125)}", f"1e-{_around(dice, 130)}")
            }
        },
        {"bool": {dice.pick("BOOL", "NULL"): dice.pick("true", "No", "maybe", 1)}},
    )
    return {"TableName": "plain", "Item": _KEY | attributes}


def _update(dice):
    long_name, long_value = (sigil + "x" * (_around(dice, 255) - 1) for sigil in "#:")
    text, values, names = dice.pick(
        ("SET n = :v".ljust(_around(dice, 4096)), _ONE, None),
        (f"SET {long_name} = :v", _ONE, {long_name: "n"}),
        (f"SET n = {long_value}", {long_value: {"N": "1"}}, None),
        ("SET #n = :v", _ONE, {"#n": "x" * _around(dice, 65_535)}),
        ("SET m = :v", {":v": _nested(_around(dice, 32))}, None),
        ("SET " + ",".join(f"a{at}=:v+:v" for at in range(_around(dice, 300))), _ONE, None),
        (f"SET l[{_around(dice, 2**31 - 1)}] = :v", _ONE, None),
        ("SET m" + ".m" * (_around(dice, 32) - 1) + " = :v", _ONE, None),
    )
    members = {"ExpressionAttributeValues": values, "ExpressionAttributeNames": names}
    return {"TableName": "plain", "Key": _KEY, "UpdateExpression": text} | members


def _scan(dice):
    total, long_name = _around(dice, 1_000_000), "x" * _around(dice, 65_535)
    among = f"n IN ({','.join([':v'] * _around(dice, 100))})"
    return {"TableName": "plain"} | dice.pick(
        {"Segment": total - 1, "TotalSegments": total},
        {"Limit": dice.pick(0, 1, 2**31 - 1)},
        {"FilterExpression": among, "ExpressionAttributeValues": _ONE},
        {"ProjectionExpression": "#n", "ExpressionAttributeNames": {"#n": long_name}},
        {"AttributesToGet": [long_name]},
        {"ScanFilter": {long_name: {"ComparisonOperator": "NULL"}}},
    )


def _batch_get(dice):
    return {"RequestItems": {"plain": {"Keys": _keys(_around(dice, 100))}}}


def _batch_write(dice):
    return {"RequestItems": {"plain": [{"DeleteRequest": {"Key": key}} for key in _keys(_around(dice, 25))]}}


def _transact_write(dice):
    deletes = [{"Delete": {"TableName": "plain", "Key": key}} for key in _keys(_around(dice, 100))]
    token = str(dice.random()).ljust(_around(dice, 36), "0")
    return {"TransactItems": deletes, "ClientRequestToken": token}


def _create(dice):
    request = tables.definition_of("indexed") | {"TableName": "made"}

    def copies(kind, count, **changes):
        return {kind: [request[kind][0] | {"IndexName": f"index{at}"} | changes for at in range(count)]}

    included = {
        "ProjectionType": "INCLUDE",
        "NonKeyAttributes": [f"a{at}" for at in range(_around(dice, 20))],
    }
    return request | dice.pick(
        {"TableName": "x" * dice.pick(2, 3, 255, 256)},
        copies("GlobalSecondaryIndexes", _around(dice, 20)),
        copies("LocalSecondaryIndexes", _around(dice, 5)),
        copies("GlobalSecondaryIndexes", _around(dice, 4), Projection=included),
        {"Tags": [{"Key": f"k{at}", "Value": ""} for at in range(_around(dice, 50))]},
        {"Tags": [{"Key": "k" * _around(dice, 128), "Value": "v" * _around(dice, 256)}]},
    )


GENERATORS = {
    "PutItem": _put,
    "UpdateItem": _update,
    "Scan": _scan,
    "BatchGetItem": _batch_get,
    "BatchWriteItem": _batch_write,
    "TransactWriteItems": _transact_write,
    "CreateTable": _create,
}
