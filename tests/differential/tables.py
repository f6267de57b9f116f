"""Requests for tables and tags. Those that change something go to a table that lasts for one request."""

from tests.differential.dice import INDEX_KEYS, KEYS

SCRATCH = "scratch"
_THROUGHPUT = {"ReadCapacityUnits": 5, "WriteCapacityUnits": 5}
_INCLUDE = {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["m", "ss", "pad"]}


def _schema(names):
    roles = zip(names, ("HASH", "RANGE"), strict=False)
    return [{"AttributeName": name, "KeyType": role} for name, role in roles]


def _definitions(types):
    return [{"AttributeName": name, "AttributeType": tag} for name, tag in types.items()]


def _index(name, projection):
    return {"IndexName": name, "KeySchema": _schema(INDEX_KEYS[name]), "Projection": projection}


def definition_of(table):
    """The scratch table is provisioned, and has one global index."""
    keys = KEYS.get(table, KEYS["indexed"])
    request = {"TableName": table, "KeySchema": _schema(keys), "BillingMode": "PAY_PER_REQUEST"}
    only_keys = _index("keys", {"ProjectionType": "KEYS_ONLY"})
    if table == "indexed":
        keys = keys | INDEX_KEYS["global"] | INDEX_KEYS["local"]
        request["GlobalSecondaryIndexes"] = [_index("global", {"ProjectionType": "ALL"}), only_keys]
        request["LocalSecondaryIndexes"] = [_index("local", _INCLUDE)]
    elif table == SCRATCH:
        keys = keys | INDEX_KEYS["keys"]
        request |= {"BillingMode": "PROVISIONED", "ProvisionedThroughput": _THROUGHPUT}
        request["GlobalSecondaryIndexes"] = [only_keys | {"ProvisionedThroughput": _THROUGHPUT}]
    return request | {"AttributeDefinitions": _definitions(keys)}


def _throughput(dice):
    return {name: dice.mostly(dice.pick(1, 5, 9), 0, 40_001, 10**12 + 1) for name in _THROUGHPUT}


def _settings(dice, probability):
    return dice.maybe(
        probability,
        BillingMode=dice.pick("PROVISIONED", "PAY_PER_REQUEST"),
        ProvisionedThroughput=_throughput(dice),
        OnDemandThroughput=dice.maybe(0.7, MaxReadRequestUnits=dice.pick(-1, 0, 9), MaxWriteRequestUnits=9),
        StreamSpecification={"StreamEnabled": dice.chance(0.7)} | dice.maybe(0.7, StreamViewType="KEYS_ONLY"),
        SSESpecification=dice.maybe(0.5, Enabled=dice.chance(0.7), SSEType=dice.pick("KMS", "AES256")),
        TableClass=dice.pick("STANDARD", "STANDARD_INFREQUENT_ACCESS"),
    )


def _tags(dice):
    return dice.some(lambda: {"Key": dice.mostly(dice.choice("abcdef"), "", "aws:a", "a!"), "Value": "v"}, 2)


def _create(dice):
    request = definition_of(dice.pick(SCRATCH, *KEYS, "indexed")) | {
        "TableName": dice.mostly("made", "plain")
    }
    if dice.chance(0.2):
        request["KeySchema"] = _schema(dice.some(lambda: dice.pick("pk", "sk", "n"), 2))[:: dice.pick(1, -1)]
    if dice.chance(0.2):
        projection = {"ProjectionType": dice.pick("ALL", "INCLUDE")} | dice.maybe(0.5, NonKeyAttributes=["s"])
        added = _index(dice.choice(list(INDEX_KEYS)), projection)
        request.setdefault(dice.pick("GlobalSecondaryIndexes", "LocalSecondaryIndexes"), []).append(added)
    return request | _settings(dice, 0.1) | dice.maybe(0.2, Tags=_tags(dice))


def _update(dice):
    def index_update():
        name = dice.pick("keys", "keys", "global")
        throughput = dice.maybe(0.85, ProvisionedThroughput=_throughput(dice))
        return dice.pick(
            {"Create": _index(dice.pick("global", name), _INCLUDE) | throughput},
            {"Update": {"IndexName": name} | throughput},
            {"Delete": {"IndexName": name}},
        )

    request = {"TableName": dice.mostly(SCRATCH, "missing")} | _settings(dice, 0.15)
    if dice.chance(0.5):
        request["GlobalSecondaryIndexUpdates"] = dice.some(index_update, 2)
        types = dice.mostly(INDEX_KEYS["global"], {"s": "S"}, {"s": "S", "n": "S"})
        request |= dice.maybe(0.8, AttributeDefinitions=_definitions(types))
    return request


def _resource(dice):
    arn = f"arn:aws:dynamodb:us-east-1:000000000000:table/{dice.mostly(SCRATCH, 'missing')}"
    return {"ResourceArn": dice.mostly(arn, SCRATCH, "arn:aws:s3:::bucket", f"{arn}/index/keys")}


def _time_to_live(dice):
    wanted = {"Enabled": dice.chance(0.7), "AttributeName": dice.pick("expires", "pk")}
    return {"TableName": dice.mostly(SCRATCH, "missing"), "TimeToLiveSpecification": wanted}


GENERATORS = {
    "CreateTable": _create,
    "UpdateTable": _update,
    "ListTables": lambda dice: dice.maybe(0.6, Limit=dice.randint(0, 6), ExclusiveStartTableName="plain"),
    "UpdateTimeToLive": _time_to_live,
    "TagResource": lambda dice: _resource(dice) | {"Tags": _tags(dice)},
    "UntagResource": lambda dice: _resource(dice) | {"TagKeys": [tag["Key"] for tag in _tags(dice)]},
}
