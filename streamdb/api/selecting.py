"""Running a PartiQL SELECT: as lookups and queries where it names keys, and otherwise as a scan."""

from itertools import pairwise

from msgspec import Struct, msgpack
from xxhash import xxh3_64_digest

from streamdb.api import indexes
from streamdb.api.service import Service
from streamdb.engine.indexes import GlobalIndex, Index
from streamdb.engine.pages import Page, Selection
from streamdb.engine.table import Table
from streamdb.expressions import Test
from streamdb.model import tokens
from streamdb.model.errors import Invalid
from streamdb.model.values import ORDER, Item
from streamdb.partiql import Branch, Statement, Unplannable
from streamdb.storage import keys


class _Stretch(Struct, gc=False):
    partition_key: str
    start: bytes
    end: bytes
    is_one_item: bool


class _Token(Struct, array_like=True):
    request_digest: bytes
    last_key: bytes


class Select:
    def __init__(self, statement: Statement, values: Item, table: Table, index: Index | None) -> None:
        self._statement, self._values, self._table, self._index = statement, values, table, index
        self._source = source = index or table
        self._branches = statement.branches(source.spec.schema)
        self._reverse = False
        descending = self._directions() if statement.clauses.order else None
        if self._branches is None:
            self._stretches = [_Stretch("", *source.keys.everything, False)]
        else:
            self._stretches = [self._stretch_of(branch) for branch in self._branches]
            if len(self._branches) > 1:
                self._make_disjoint(self._branches)
        if descending is not None:
            self._order(descending)

    @property
    def only_key(self) -> bytes | None:
        """The stored key of the one item that it names, if it asks nothing else of it."""
        if self._branches and len(self._branches) == 1 and self._branches[0].is_exact:
            return self._stretches[0].start if self._stretches[0].is_one_item else None
        return None

    def _stretch_of(self, branch: Branch) -> _Stretch:
        schema, key_space = self._source.spec.schema, self._source.keys
        equal = branch.partition[0].operands(schema.attributes[0], self._values)
        if not branch.sort:
            is_one_item = self._index is None and not schema.sort_attributes
            return _Stretch(equal[0], *key_space.query_range(equal, None, []), is_one_item)
        ranges = [
            key_space.query_range(equal, bound.operator, bound.operands(schema.attributes[1], self._values))
            for bound in branch.sort
        ]
        start, end = max([each[0] for each in ranges]), min([each[1] for each in ranges])
        is_one_item = (
            self._index is None and start < end and any(bound.operator == "=" for bound in branch.sort)
        )
        return _Stretch(equal[0], start, end, is_one_item)

    def _make_disjoint(self, branches: list[Branch]) -> None:
        """No item may be read twice, and a token's key must lie in one stretch only."""
        self._stretches = [each for each in self._stretches if each.start < each.end]
        ordered = sorted(self._stretches, key=lambda each: each.start)
        if all(first.end <= second.start for first, second in pairwise(ordered)):
            return
        if all(branch.is_plain for branch in branches):
            raise Unplannable("Overlapping conditions with range keys are not supported in where clause")
        self._stretches = merged = ordered[:1]
        for each in ordered[1:]:
            if each.start < (last := merged[-1]).end:
                merged[-1] = _Stretch(last.partition_key, last.start, max(last.end, each.end), False)
            else:
                merged.append(each)

    def _directions(self) -> dict[str, bool]:
        """Whether each attribute in ORDER BY descends."""
        clauses, key_names = self._statement.clauses, [a.name for a in self._source.spec.schema.attributes]
        if clauses.where is None:
            raise Unplannable("Must have WHERE clause in the statement when using ORDER BY clause.")
        for path, _ in clauses.order:
            if len(path.steps) > 1:
                raise Unplannable("Argument to ORDER BY must be of type VariableRef")
            if path.attribute not in key_names:
                raise Unplannable(
                    f"Attribute {path.attribute} in ORDER BY clause must be part of the primary key"
                )
        return {path.attribute: is_descending for path, is_descending in reversed(clauses.order)}

    def _order(self, descending: dict[str, bool]) -> None:
        partition, *sort = self._source.spec.schema.attributes
        if self._branches is None:
            raise Unplannable(
                "Must have at least one non-optional hash key condition in WHERE clause "
                "when using ORDER BY clause."
            )
        if partition.name not in descending and len({each.partition_key for each in self._stretches}) > 1:
            raise Unplannable(
                "Must have hash key in ORDER BY clause when more than one hash key condition specified in "
                "WHERE clause."
            )
        self._reverse = bool(sort) and descending.get(sort[0].name, True)  # As on AWS, where it is not named.
        self._stretches.sort(key=lambda each: each.start, reverse=self._reverse)
        self._stretches.sort(
            key=lambda each: ORDER[partition.type](each.partition_key),
            reverse=descending.get(partition.name, False),
        )

    async def read(self, limit: int | None, after: bytes | None) -> tuple[Page, bool]:
        """Also returns whether there may be more."""
        page, stretches = Page(self._table, self._index, self._selection(), limit), self._resumed(after)
        for count, stretch in enumerate(stretches, 1):
            if stretch.is_one_item:
                await page.read_item(stretch.start)
            elif stretch.start < stretch.end:
                await page.read((stretch.start, stretch.end), self._reverse)
            if page.is_full:
                return page, count < len(stretches) or not stretch.is_one_item
        return page, False

    def _selection(self) -> Selection:
        statement, index, test = self._statement, self._index, self._statement.expressions.test
        attributes = statement.projected
        if self._branches is not None and all(branch.is_exact for branch in self._branches):
            test = None
        else:
            attributes |= statement.expressions.tested_attributes
        fetches = False
        if index is not None and index.projected is not None:
            if isinstance(index, GlobalIndex):
                indexes.check_projected(index, sorted(statement.projected))
            if self._branches is not None:
                indexes.check_filterable(index, statement.expressions.tested_attributes)
            fetches = not statement.projected <= index.projected
            if fetches and test is not None:
                test = _confined(test, index.projected)
        return Selection(test, self._values, statement.projection, attributes, fetches)

    def _resumed(self, after: bytes | None) -> list[_Stretch]:
        if after is None:
            return self._stretches
        for count, each in enumerate(self._stretches, 1):
            if each.start <= after < each.end:
                start, end = (each.start, after) if self._reverse else (keys.just_after(after), each.end)
                rest = [] if each.is_one_item else [_Stretch(each.partition_key, start, end, False)]
                return rest + self._stretches[count:]
        raise Invalid("Invalid NextToken")


def _confined(test: Test, names: frozenset[str]) -> Test:
    """A filter sees only what the index holds, even when the item is fetched for its other attributes."""
    return lambda item, values: test({name: item[name] for name in names if name in item}, values)


async def index_for(service: Service, table: Table, name: str, consistent: bool | None) -> Index:
    index = table.index(name)
    if consistent and isinstance(index, GlobalIndex):
        raise Invalid("Strongly consistent read is not supported on Global Secondary Indexes")
    if max(len(index.spec.schema.partition_attributes), len(index.spec.schema.sort_attributes)) > 1:
        raise Invalid(
            "PartiQL statements cannot be executed on tables with multi-attribute HASH keys or "
            "multi-attribute RANGE keys."
        )
    return await indexes.readable(service, table, name)


def next_token(page: Page, request: object) -> bytes:
    return tokens.encode(_Token(_digest(request), page.source.keys.key_in(page.last_key)))


def key_in_token(text: str, request: object) -> bytes:
    token = tokens.decode(text, _Token)
    if token is None:
        raise Invalid("Invalid NextToken")
    if token.request_digest != _digest(request):
        raise Invalid("NextToken does not match request")
    return token.last_key


def _digest(request: object) -> bytes:
    return xxh3_64_digest(msgpack.encode(request, order="sorted"))
