"""Statements that differ only in their literals share one parse, and must not be able to tell."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from streamdb.model.errors import Invalid
from streamdb.partiql import prepare

# A literal can be a value, or part of the structure: an index, a step in a path, or a name in a map.
TEMPLATES = [
    "SELECT l[#], m[@] FROM $ WHERE pk = @ AND l[#] BETWEEN -# AND #",
    "SELECT * FROM $ WHERE m[@] IN [@, #, ?] AND attribute_type(a, @)",
    "SELECT * FROM $ WHERE a = @",
    "INSERT INTO $ VALUE {@: #, @: {@: <<@, @>>}}",
    "UPDATE $ SET l[#] = # + ?, m[@] = @ REMOVE l[#] WHERE pk = #",
]
USUAL = {"#": ["0", "1", "2"], "@": ["'N'", "'S'", "'L'"]}
ODD = ["1.5", ".5", "1e999", "01", "''", "'''", "'", "'it''s'", "'1'", '"N"', "?", "7", "'N' --'"]

_table_numbers = itertools.count()


def outcome(text):
    try:
        statement, values = prepare(text, [{"N": "7"}])
    except Invalid as refusal:
        return refusal.message
    clauses = statement.clauses
    return clauses.columns, clauses.where, clauses.actions, clauses.item, values


def on_a_new_table(*texts):
    name = f"t{next(_table_numbers):09}"
    return [text.replace("$", name) for text in texts]


@given(st.sampled_from(TEMPLATES), st.randoms(use_true_random=False))
def test_a_cached_shape_behaves_as_a_fresh_parse(template, random):
    first = [random.choice(USUAL.get(character, [character])) for character in template]
    texts = ["".join(first)]
    for at in (at for at, character in enumerate(template) if character in USUAL):
        texts.append("".join([*first[:at], random.choice(USUAL[template[at]] + ODD), *first[at + 1 :]]))
    fresh = [outcome(*on_a_new_table(text)) for text in texts]
    primer, *others = on_a_new_table(*texts)
    for text, expected in zip(others, fresh[1:], strict=True):
        assert (outcome(primer), outcome(text), outcome(text)) == (fresh[0], expected, expected)


def test_other_literals_share_a_parse():
    one, other = (prepare(f"DELETE FROM tab WHERE pk = '{n}' AND sk = {n}", None) for n in (1, 22))
    assert one[0] is other[0]
    assert one[1] != other[1]
