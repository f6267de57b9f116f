"""What a server answered, without what it is free to choose: orders, times and identifiers."""

import json
import re
from dataclasses import dataclass

_UNORDERED = {"SS", "NS", "BS", "AttributeDefinitions", "GlobalSecondaryIndexes", "ConsumedCapacity"}
_is_incidental = re.compile(
    r".*(DateTime|Arn|Id|Label|Status|Summary)|WarmThroughput|Backfilling|DeletionProtectionEnabled"
).fullmatch

ASPECTS = ("fault", "status", "type", "reasons", "result", "state", "capacity", "metrics", "message")
"""The gravest first."""


@dataclass
class Answer:
    status: int
    body: dict
    state: object = None
    """The items of every table, after a write."""

    def aspects(self, operation, request):
        body = _canonical(self.body)
        if self.status != 200:
            reasons = body.get("CancellationReasons", [body])
            return {
                "status": self.status,
                "type": body.get("__type", "").rpartition("#")[2],
                "reasons": [reason.get("Code") for reason in reasons],
                "result": [reason.get("Item") for reason in reasons],
                "state": self.state,
                "message": [self.message, *(each.get("Message") for each in reasons if each is not body)],
            }
        capacity, metrics = body.pop("ConsumedCapacity", None), body.pop("ItemCollectionMetrics", None)
        if _depends_on_order(operation, request):
            return {"status": 200}
        if operation == "Scan" or "IndexName" in request:
            body["Items"] = _sorted(body.get("Items", []))
        if body.get("Attributes") == {}:
            del body["Attributes"]
        if operation == "BatchGetItem":
            body["Responses"] = {table: _sorted(items) for table, items in body["Responses"].items()}
        metrics = _sorted(re.findall(r'"ItemCollectionKey": .*?}}', json.dumps(metrics)))
        return {"status": 200, "result": body, "state": self.state, "capacity": capacity, "metrics": metrics}

    @property
    def is_opinion(self):
        """dynalite has no transactions or PartiQL."""
        return self.status < 500 and "UnknownOperation" not in self.body.get("__type", "")

    @property
    def message(self):
        text = self.body.get("message") or self.body.get("Message") or ""
        return text.removeprefix("1 validation error detected: ")  # AWS's regions differ in when they say it.

    @property
    def summary(self):
        """The same for answers that differ only in what they quote."""
        if self.status == 200:
            return "OK"
        text = self.message.removeprefix("One or more parameter values were invalid: ")
        text = re.sub(r"^Invalid \w+Expression: |'[^']*'|\[.*|\d+|(?<=[;:] )\w+ ?\w*:.*", "", text)
        codes = sorted({each["Code"] for each in self.body.get("CancellationReasons", [])} - {"None"})
        return f"{self.body.get('__type', '').rpartition('#')[2]}: {' '.join(codes) or text[:70]}"


def _depends_on_order(operation, request):
    """Of a scan, or among an index's equal keys."""
    is_partial = any(request.get(name) is not None for name in ("Limit", "ExclusiveStartKey", "Segment"))
    return is_partial and (operation == "Scan" or "IndexName" in request)


def _canonical(node, name=None):
    if isinstance(node, dict):
        return {key: _canonical(node[key], key) for key in sorted(node) if not _is_incidental(key)}
    if isinstance(node, list):
        elements = list(map(_canonical, node))
        return _sorted(elements) if name in _UNORDERED else elements
    return float(node) if type(node) is int else node


def _sorted(elements):
    return sorted(elements, key=json.dumps)


def state_of(items):
    return _sorted(_canonical(items))
