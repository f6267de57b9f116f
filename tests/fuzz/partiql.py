"""Fuzzes PartiQL's parser and planner. Anything raised but a Refusal is a fault.

pip install -e '.[fuzz]' && python -m tests.fuzz.partiql -max_total_time=180
"""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["streamdb"]):
    from streamdb import partiql
    from streamdb.api.selecting import Select
    from streamdb.model import limits
    from streamdb.model.errors import Refusal
    from streamdb.model.values import encode_item, normalise_item
    from streamdb.partiql.tokens import KEYWORDS
    from streamdb.storage.keys import KeySpace
    from tests.fuzz.inputs import ITEM, PATHS, SCHEMA, text_of

FRAMES = [
    "%s",
    "SELECT %s FROM tab",
    "SELECT * FROM tab WHERE %s",
    "SELECT * FROM tab WHERE pk IN ['a', 'b'] %s",
    "INSERT INTO tab VALUE {'pk': %s}",
    "UPDATE tab SET n = %s WHERE pk = 'a' AND sk = 1",
    "DELETE FROM tab WHERE pk = 'a' AND %s",
]
WORDS = [
    *PATHS,
    *sorted(KEYWORDS),
    *"()[]{},=?",
    *["<<", ">>", "<>", "<=", "'a'", "''", "1", "1e125", "-.5", "tab", "STRING", "ORDER BY", ", l)", ", ?)"],
    *["attribute_exists(", "attribute_type(", "begins_with(", "contains(", "size(", "if_not_exists("],
    *["list_append(", "set_add(n,", "set_delete(n,", "AND sk >", "OR pk = 'a'", "RETURNING ALL OLD *"],
]


class Table:
    """All that planning asks of one."""

    keys = KeySpace.of_table(bytes(16), SCHEMA)

    class spec:
        schema = SCHEMA


def run(data):
    frame, first_parameter = divmod(sum(data[:1]), len(ITEM))
    text = (FRAMES[frame % len(FRAMES)] % text_of(data[1:], WORDS))[: limits.STATEMENT_CHARACTERS]
    try:
        statement, values = partiql.prepare(text, list(ITEM.values())[first_parameter:])
    except Refusal:
        return
    test, update = statement.expressions.test, statement.expressions.update
    for use in (
        lambda: Select(statement, values, Table, None).only_key,
        lambda: Table.keys.encode(statement.target(SCHEMA).key(values)),
        lambda: test and test(ITEM, values),
        lambda: update and normalise_item(update(ITEM, values)),
        lambda: statement.projection and encode_item(statement.projection(ITEM)),
    ):
        with suppress(Refusal):
            use()


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
