"""Finding the keys in a WHERE clause."""

from msgspec import Struct

from streamdb.expressions.tree import MIRRORED, Call, Node, Path, Placeholder, conjuncts, walk
from streamdb.model.errors import Invalid
from streamdb.model.schema import IndexSchema, KeyAttribute, KeySchema
from streamdb.model.values import ORDER, Item, type_of

_MAX_BRANCHES = 50


class Unplannable(Invalid):
    """A statement that does not name its keys as it must. DynamoDB refuses it before anything runs."""


class WrongKeyType(Unplannable):
    pass


class Bound(Struct, frozen=True):
    """A condition on one attribute that a range of keys can stand for."""

    attribute: str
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
            raise Unplannable(
                f"Key value must be of type S, N, or B. Key name: {attribute.name}, Key type: {tag}"
            )
        raise WrongKeyType(
            f"Key attribute's data type should match its data type in table's schema: Key {attribute.name}"
        )


class Branch(Struct, frozen=True):
    """One of the alternatives that a WHERE clause multiplies out to."""

    partition: tuple[Bound, ...] = ()
    """Only equalities. The first is the one to read by."""
    sort: tuple[Bound, ...] = ()
    filtered: frozenset[str] | None = None
    """The key attributes that its other conditions name, or None if it has no others."""

    @property
    def is_exact(self) -> bool:
        """Whether every item within its range passes the WHERE clause."""
        return self.filtered is None and len(self.partition) == 1

    @property
    def is_plain(self) -> bool:
        """Whether a Query could say it: one condition at most on each key, and none in the filter."""
        return not self.filtered and len(self.partition) == 1 and len(self.sort) <= 1

    def __and__(self, other: "Branch") -> "Branch":
        return Branch(self.partition + other.partition, self.sort + other.sort, _filtered_in([self, other]))


def _filtered_in(branches: list[Branch]) -> frozenset[str] | None:
    filters = [each.filtered for each in branches if each.filtered is not None]
    return frozenset().union(*filters) if filters else None


def branches_of(where: Call | None, schema: KeySchema | IndexSchema) -> list[Branch] | None:
    """None unless every alternative gives the partition key."""
    names = [attribute.name for attribute in schema.attributes]
    return _branches(where, names) if where is not None and _pins(where, names[0]) else None


def key_placeholders(branches: list[Branch] | None, schema: KeySchema) -> list[tuple[str, str]] | None:
    """Each key attribute's name and placeholder, if a WHERE clause is one equality on each and no more."""
    if not branches or len(branches) > 1 or not branches[0].is_exact:
        return None
    bounds = branches[0].partition + branches[0].sort
    if [each.operator for each in bounds] != ["="] * len(schema.attributes):
        return None
    return [(each.attribute, each.placeholders[0]) for each in bounds]


def _pins(term: Node, partition: str) -> bool:
    assert isinstance(term, Call)
    if term.name in ("AND", "OR"):
        return (any if term.name == "AND" else all)([_pins(each, partition) for each in term.operands])
    return any(bound.operator == "=" for bound in _bounds(term, [partition]))


def _branches(term: Node, key_names: list[str]) -> list[Branch]:
    assert isinstance(term, Call)
    if term.name in ("AND", "OR"):
        left, right = [_branches(each, key_names) for each in term.operands]
        branches = left + right if term.name == "OR" else [one & other for one in left for other in right]
        if not any(each.partition or each.sort for each in branches):
            return [Branch(filtered=_filtered_in(branches))]
    else:
        branches = [
            Branch(partition=(bound,)) if bound.attribute == key_names[0] else Branch(sort=(bound,))
            for bound in _bounds(term, key_names)
            if bound.attribute != key_names[0] or bound.operator == "="
        ]
    if len(branches) > _MAX_BRANCHES:
        raise Unplannable("Too many decomposed read operations for a given query.")
    return branches or [Branch(filtered=_attributes_in(term).intersection(key_names))]


def _attributes_in(term: Call) -> frozenset[str]:
    return frozenset(node.attribute for node in walk(term) if isinstance(node, Path))


def _bounds(term: Call, names: list[str]) -> list[Bound]:
    """The alternatives that one comparison allows, if it sets one of these attributes against values."""
    operator, (subject, *others) = term.name, term.operands
    if operator in MIRRORED and isinstance(subject, Placeholder):
        operator, subject, others = MIRRORED[operator], others[0], [subject]
    if not isinstance(subject, Path) or len(subject.steps) > 1 or subject.attribute not in names:
        return []
    placeholders = tuple(each.name for each in others if isinstance(each, Placeholder))
    if len(placeholders) < len(others):
        return []
    if operator == "IN":
        return [Bound(subject.attribute, "=", (each,)) for each in placeholders]
    is_range = operator in MIRRORED or operator in ("BETWEEN", "begins_with")
    return [Bound(subject.attribute, operator, placeholders)] if is_range else []


class Target:
    """The one item that a write is to. Only equalities that the whole WHERE clause depends on name it."""

    def __init__(self, where: Call | None, schema: KeySchema) -> None:
        terms = [] if where is None else list(conjuncts(where))
        self._equalities = [
            (attribute, [b for term in terms if term.name == "=" for b in _bounds(term, [attribute.name])])
            for attribute in schema.attributes
        ]
        if not all(bounds for _, bounds in self._equalities):
            raise Unplannable("Where clause does not contain a mandatory equality on all key attributes")
        self.has_condition = len(terms) > sum(len(bounds) for _, bounds in self._equalities)

    def key(self, values: Item) -> Item:
        key: Item = {}
        for attribute, bounds in self._equalities:
            (content,) = bounds[0].operands(attribute, values)
            if len(bounds) > 1 and {each.operands(attribute, values)[0] for each in bounds} != {content}:
                raise Unplannable(
                    f"Multiple conditions on same key {attribute.name}. "
                    "Only single item Update/Insert/Delete are supported"
                )
            key[attribute.name] = {attribute.type: content}
        return key
