"""Finding the keys in a WHERE clause."""

from collections.abc import Iterator

from msgspec import Struct

from streamdb.expressions.tree import MIRRORED, Call, Node, Path, Placeholder
from streamdb.model.errors import Invalid
from streamdb.model.schema import IndexSchema, KeyAttribute, KeySchema
from streamdb.model.values import ORDER, Item, type_of

_MAX_BRANCHES = 2500
"""Past it, alternatives for the sort key are left to the filter."""


class Bound(Struct, frozen=True):
    """A condition that a range of keys can stand for."""

    operator: str
    placeholders: tuple[str, ...]

    def operands(self, attribute: KeyAttribute, values: Item) -> list[str]:
        try:
            return [values[name][attribute.type] for name in self.placeholders]
        except KeyError:
            tag = next(
                type_of(values[name]) for name in self.placeholders if attribute.type not in values[name]
            )
        if tag not in ORDER:
            raise Invalid(
                f"Key value must be of type S, N, or B. Key name: {attribute.name}, Key type: {tag}"
            )
        raise WrongKeyType(
            f"Key attribute's data type should match its data type in table's schema: Key {attribute.name}"
        )


class WrongKeyType(Invalid):
    pass


class Branch(Struct, frozen=True):
    """One partition key, and bounds on the sort key."""

    partition: Bound
    sort: list[Bound]
    is_exact: bool
    """Whether every item within it passes the WHERE clause."""


def branches_of(where: Call | None, schema: KeySchema | IndexSchema) -> list[Branch] | None:
    partition, sort = (
        schema.attributes[0].name,
        schema.sort_attributes[0].name if schema.sort_attributes else None,
    )
    options = None if where is None else _pinned(list(_flattened("AND", where)), partition)
    if options is None:
        return None
    branches = []
    for option in options:
        for terms in _split_by_sort_key(option, sort, _MAX_BRANCHES // len(options)):
            pin = next(bound for bound in _bounds(terms, partition) if bound.operator == "=")
            bounds = _bounds(terms, sort)
            branches.append(Branch(pin, bounds, is_exact=len(set(terms)) == 1 + len(bounds)))
    return branches


def key_of(where: Call | None, schema: KeySchema, values: Item) -> Item:
    """Of the one item that a write is to."""
    terms = [] if where is None else list(_flattened("AND", where))
    key: Item = {}
    for attribute in schema.attributes:
        equalities = [bound for bound in _bounds(terms, attribute.name) if bound.operator == "="]
        if not equalities:
            raise Invalid("Where clause does not contain a mandatory equality on all key attributes")
        contents = {bound.operands(attribute, values)[0] for bound in equalities}
        if len(contents) > 1:
            raise Invalid(
                f"Multiple conditions on same key {attribute.name}. "
                "Only single item Update/Insert/Delete are supported"
            )
        key[attribute.name] = {attribute.type: contents.pop()}
    return key


def _pinned(terms: list[Call], partition: str) -> list[list[Call]] | None:
    """The same condition as alternatives that each give the partition key, if it can be put so."""
    if any(bound.operator == "=" for bound in _bounds(terms, partition)):
        return [terms]
    for term in terms:
        pinned = [_pinned(alternative, partition) for alternative in _alternatives(term)]
        if pinned and all(pinned):
            rest = [other for other in terms if other is not term]
            return [option + rest for options in pinned for option in options or ()]
    return None


def _split_by_sort_key(terms: list[Call], sort: str | None, max_count: int) -> list[list[Call]]:
    if not _bounds(terms, sort):
        for term in terms:
            alternatives = _alternatives(term)
            if 0 < len(alternatives) <= max_count and all(_bounds(each, sort) for each in alternatives):
                return [each + [other for other in terms if other is not term] for each in alternatives]
    return [terms]


def _alternatives(term: Call) -> list[list[Call]]:
    """Of an OR or an IN, each as a list of conditions that must all hold."""
    if term.name == "IN":
        return [[Call("=", (term.operands[0], member))] for member in term.operands[1:]]
    return [list(_flattened("AND", each)) for each in _flattened("OR", term)] if term.name == "OR" else []


def _flattened(operator: str, node: Node) -> Iterator[Call]:
    assert isinstance(node, Call)
    if node.name == operator:
        for operand in node.operands:
            yield from _flattened(operator, operand)
    else:
        yield node


def _bounds(terms: list[Call], attribute: str | None) -> list[Bound]:
    bounds = []
    for term in terms:
        match term:
            case Call("BETWEEN", (Path((name,)), Placeholder(low), Placeholder(high))) if name == attribute:
                bounds.append(Bound("BETWEEN", (low, high)))
            case Call(operator, (Path((name,)), Placeholder(value))) if name == attribute and (
                operator in MIRRORED or operator == "begins_with"
            ):
                bounds.append(Bound(operator, (value,)))
            case Call(operator, (Placeholder(value), Path((name,)))) if (
                name == attribute and operator in MIRRORED
            ):
                bounds.append(Bound(MIRRORED[operator], (value,)))
    return bounds
