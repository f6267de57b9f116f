"""Requests for items, pages, batches and transactions."""

from tests.differential import expressions
from tests.differential.dice import ATTRIBUTES, INDEX_KEYS, KEYS
from tests.differential.expressions import Writer, by_attribute, legacy_condition


def _target(dice, table):
    return {"TableName": dice.mostly(table, table, "missing")}


def _reports(dice, is_write=False):
    metrics = dice.maybe(0.2, ReturnItemCollectionMetrics="SIZE") if is_write else {}
    return metrics | dice.maybe(0.5, ReturnConsumedCapacity=dice.pick("TOTAL", "INDEXES", "INDEXES", "NONE"))


def _styles(dice):
    """Whether to use expressions, and whether legacy parameters."""
    return dice.mostly(dice.pick((True, False), (True, False), (False, True)), (True, True))


def _texts(dice, **makers):
    """Each maker is the probability of its expression, and a function of a `Writer`."""
    writer = Writer(dice)
    return writer.members(
        **{name: make(writer) for name, (odds, make) in makers.items() if dice.chance(odds)}
    )


def _guarded(dice, odds=0.5, **makers):
    members = _texts(dice, ConditionExpression=(odds, Writer.condition), **makers)
    return members | dice.maybe(0.3, ReturnValuesOnConditionCheckFailure="ALL_OLD")


def _legacy_test(dice, name, make):
    operator = dice.maybe(0.15, ConditionalOperator=dice.pick("AND", "OR"))
    return dice.maybe(0.7, **{name: by_attribute(dice, lambda tag: make(dice, tag))}) | operator


def _legacy_projection(dice):
    return dice.maybe(0.4, AttributesToGet=dice.some(lambda: dice.choice([*ATTRIBUTES, "pk", "m.s"]), 3))


def _projecting(dice):
    modern, legacy = _styles(dice)
    members = _texts(dice, ProjectionExpression=(0.7 * modern, Writer.projection))
    return members | (_legacy_projection(dice) if legacy else {}) | dice.maybe(0.3, ConsistentRead=True)


def _write(dice, is_update=False):
    modern, legacy = _styles(dice)
    members = _guarded(dice, 0.4 * modern, UpdateExpression=(0.97 * modern * is_update, Writer.update))
    if legacy:
        members |= _legacy_test(dice, "Expected", expressions.expectation)
    if legacy and is_update:
        members["AttributeUpdates"] = by_attribute(dice, lambda tag: expressions.attribute_update(dice, tag))
    wanted = dice.pick("ALL_OLD", "ALL_NEW", "UPDATED_OLD", "UPDATED_NEW", "NONE")
    members |= dice.maybe(0.7, ReturnValues=wanted if is_update else dice.mostly("ALL_OLD", wanted))
    return members | _reports(dice, is_write=True)


def _keyed(dice):
    table = dice.table()
    return _target(dice, table) | {"Key": dice.key(table)}


def _with_item(dice):
    table = dice.table()
    return _target(dice, table) | {"Item": dice.item(table)}


def _page(dice, is_query):
    table, (modern, legacy) = dice.table(), _styles(dice)
    index = dice.pick(None, *INDEX_KEYS) if table == "indexed" else None
    keys = INDEX_KEYS.get(index, KEYS[table])
    request = (
        _target(dice, table) | _reports(dice) | ({"IndexName": dice.mostly(index, "nope")} if index else {})
    )
    request |= _texts(
        dice,
        KeyConditionExpression=(modern * is_query, lambda writer: writer.key_condition(keys)),
        FilterExpression=((0.4 if is_query else 0.9) * modern, Writer.condition),
        ProjectionExpression=(0.2 * modern, Writer.projection),
    )
    if legacy:
        request |= _legacy_test(dice, "QueryFilter" if is_query else "ScanFilter", legacy_condition)
        request |= _legacy_projection(dice)
    if legacy and is_query:
        request["KeyConditions"] = {
            name: legacy_condition(dice, tag, None if place else "EQ")
            for place, (name, tag) in enumerate(list(keys.items())[: dice.randint(1, 2)])
        }
    start = {name: dice.value(tag) for name, tag in keys.items()} | dice.key(table)
    select = dice.pick("COUNT", "ALL_ATTRIBUTES", "ALL_PROJECTED_ATTRIBUTES", "SPECIFIC_ATTRIBUTES")
    request |= dice.maybe(0.12, ExclusiveStartKey=start, Select=select, ConsistentRead=True)
    request |= dice.maybe(0.3 if is_query else 0.05, Limit=dice.randint(1, 4))
    if is_query:
        return request | dice.maybe(0.4, ScanIndexForward=False)
    return request | dice.mostly({}, dice.maybe(0.8, Segment=dice.randint(0, 2), TotalSegments=2))


def _batch(dice, part):
    tables = dice.some(dice.table, 2)
    return {"RequestItems": {dice.mostly(table, "missing"): part(table) for table in tables}}


def _batch_get(dice):
    def part(table):
        return {"Keys": dice.some(lambda: dice.key(table), 3)} | _projecting(dice)

    return _batch(dice, part) | _reports(dice)


def _batch_write(dice):
    def one(table):
        put, delete = {"PutRequest": {"Item": dice.item(table)}}, {"DeleteRequest": {"Key": dice.key(table)}}
        return dice.mostly(dice.pick(put, delete), put, put | delete, {})

    return _batch(dice, lambda table: dice.some(lambda: one(table), 3)) | _reports(dice, is_write=True)


def _transact_get(dice):
    def one():
        return {"Get": _keyed(dice) | _texts(dice, ProjectionExpression=(0.4, Writer.projection))}

    return {"TransactItems": dice.some(one, 3)} | _reports(dice)


def _transact_write(dice):
    def one():
        return dice.pick(
            {"Put": _with_item(dice) | _guarded(dice, 0.2)},
            {"Delete": _keyed(dice) | _guarded(dice, 0.2)},
            {"ConditionCheck": _keyed(dice) | _guarded(dice, 0.98)},
            {"Update": _keyed(dice) | _guarded(dice, 0.2, UpdateExpression=(0.98, Writer.update))},
        )

    return {"TransactItems": dice.some(one, 3)} | _reports(dice, is_write=True)


GENERATORS = {
    "GetItem": lambda dice: _keyed(dice) | _projecting(dice) | _reports(dice),
    "PutItem": lambda dice: _with_item(dice) | _write(dice),
    "DeleteItem": lambda dice: _keyed(dice) | _write(dice),
    "UpdateItem": lambda dice: _keyed(dice) | _write(dice, is_update=True),
    "Query": lambda dice: _page(dice, is_query=True),
    "Scan": lambda dice: _page(dice, is_query=False),
    "BatchGetItem": _batch_get,
    "BatchWriteItem": _batch_write,
    "TransactGetItems": _transact_get,
    "TransactWriteItems": _transact_write,
}
