"""Fuzzes the expression language. Anything raised but a Refusal is a fault.

pip install -e '.[fuzz]' && python -m tests.fuzz.expressions -max_total_time=180
"""

import sys
from contextlib import suppress
from itertools import product

import atheris

with atheris.instrument_imports(include=["streamdb"]):
    from streamdb.model.errors import Refusal
    from streamdb.model.values import encode_item, normalise_item
    from tests.fuzz.inputs import ITEM, PATHS, SCHEMA, text_of
    from tests.support.expressions import NAMES, VALUES, compile_with

PARAMETERS = ["ConditionExpression", "KeyConditionExpression", "ProjectionExpression", "UpdateExpression"]
WORDS = [
    *PATHS,
    *NAMES,
    *VALUES,
    *"()[].,=<>+-",
    *["<>", "<=", ">=", "AND", "OR", "NOT", "BETWEEN", "IN (", "SET", "REMOVE", "ADD", "DELETE"],
    *["attribute_exists(", "attribute_not_exists(", "attribute_type(", "begins_with(", "contains(", "size("],
    *["if_not_exists(", "list_append(", "pk = :a", "sk > :1", "SET n =", ", l)", ", :a)"],
]


def apply(update, item, values):
    normalise_item(update(item, values))
    encode_item(update.written_parts(item, values))
    encode_item(update.replaced_parts(item))


def run(data):
    parameter = PARAMETERS[sum(data[:1]) % len(PARAMETERS)]
    try:
        compiled, values = compile_with(parameter, text_of(data[1:], WORDS))
    except Refusal:
        return
    uses = [
        lambda item: compiled.test and compiled.test(item, values),
        lambda item: compiled.key_condition and compiled.key_condition.bind(SCHEMA, values),
        lambda item: compiled.projection and encode_item(compiled.projection(item)),
        lambda item: compiled.update and apply(compiled.update, item, values),
    ]
    for use, item in product(uses, (ITEM, {})):
        with suppress(Refusal):
            use(item)


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
