"""Compiles an expression with whichever of a fixed set of placeholders it uses."""

import re
from copy import deepcopy

from streamdb.expressions import prepare

VALUES = {
    **{f":{n}": {"N": str(n)} for n in (1, 2, 5, 9, 10)},
    **{f":{text}": {"S": text} for text in ("a", "h", "NS")},
    ":10_0": {"N": "10.0"},
    ":s10": {"S": "10"},
    ":biggest": {"N": "9" * 38},
    ":uffff": {"S": "\uffff"},
    ":ff": {"B": "/w=="},
    ":zero": {"B": "AA=="},
    ":true": {"BOOL": True},
    ":ab": {"SS": ["a", "b"]},
    ":bc": {"SS": ["c", "b"]},
    ":k1": {"M": {"k": {"N": "1"}}},
    ":list": {"L": [{"N": "9"}]},
}
NAMES = {"#dotted": "a.b", "#status": "status"}


def compile_with(parameter, text):
    used = set(re.findall(r"[:#]\w+", text))
    values = {name: deepcopy(value) for name, value in VALUES.items() if name in used}
    names = {name: value for name, value in NAMES.items() if name in used}
    return prepare(((parameter, text),), names or None, values or None), values
