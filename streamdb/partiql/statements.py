"""Compiled statements, and the cache that lets a request skip parsing."""

from collections.abc import Callable

from streamdb.expressions import Expressions, Update
from streamdb.expressions.operand_checks import checks_for
from streamdb.expressions.paths import compile_reference
from streamdb.expressions.prepare import BoundedCache
from streamdb.expressions.tree import Call, ExpressionError, Path, Placeholder
from streamdb.model.errors import Invalid
from streamdb.model.schema import IndexSchema, KeySchema
from streamdb.model.values import SET_TYPES, Item, Value, normalise_values
from streamdb.partiql import tokens as tokenising
from streamdb.partiql.parser import Parser
from streamdb.partiql.plans import Branch, Target, branches_of, key_placeholders

_LITERAL_STARTS = frozenset("'0123456789")


class Statement:
    """It holds no values, so requests that differ only in their literals and parameters share it."""

    def __init__(self, text: str, tokens: list[str]) -> None:
        parser = Parser(text)
        self.clauses = clauses = parser.statement()
        self._builders, literals = parser.expressions.builders, parser.expressions.literals
        self._parameter_count = literals.parameter_count
        self._fixed = [
            (at, token)
            for at, token in enumerate(tokens)
            if token[0] in _LITERAL_STARTS and at not in literals.slots
        ]
        self.expressions = Expressions((), {})
        if clauses.actions:
            self.expressions.set_update(Update(clauses.actions), clauses.actions)
        if clauses.where is not None:
            self.expressions.set_test(clauses.where)
        self._checks = list(checks_for(*filter(None, (clauses.where, *clauses.actions))))
        self._sets = [each for each in clauses.actions if each.name in ("ADD", "DELETE")]
        self.projection = None if clauses.columns is None else _projection(clauses.columns)
        self.projected = frozenset(path.attribute for path in clauses.columns or ())
        self._plan: tuple[KeySchema | IndexSchema | None, list[Branch] | None] = None, None
        self._target: tuple[KeySchema, Target] | None = None
        self._lookup: tuple[KeySchema | None, list[tuple[str, str]] | None] = None, None

    def fits(self, tokens: list[str]) -> bool:
        return all(tokens[at] == token for at, token in self._fixed)

    def bind(self, tokens: list[str], parameters: list[Value]) -> Item:
        """The values of its placeholders. As on AWS, spare parameters are allowed."""
        if len(parameters) < self._parameter_count:
            raise Invalid("Number of parameters in request and statement don't match.")
        values = {name: build(tokens, parameters) for name, build in self._builders.items()}
        for action in self._sets:
            _check_is_set(action, values)
        for check in self._checks:
            check(values)
        return values

    def branches(self, schema: KeySchema | IndexSchema) -> list[Branch] | None:
        """The keys that a SELECT can go to. None means a scan."""
        if self._plan[0] is not schema:
            self._plan = schema, branches_of(self.clauses.where, schema)
        return self._plan[1]

    def whole_key(self, schema: KeySchema, values: Item) -> Item | None:
        """Unchecked, if it is a SELECT of one item by its key alone. That needs no plan."""
        if self._lookup[0] is not schema:
            is_simple = not (self.clauses.index or self.clauses.order)
            self._lookup = schema, key_placeholders(self.branches(schema), schema) if is_simple else None
        placeholders = self._lookup[1]
        return None if placeholders is None else {name: values[each] for name, each in placeholders}

    def target(self, schema: KeySchema) -> Target:
        if self._target is None or self._target[0] is not schema:
            self._target = schema, Target(self.clauses.where, schema)
        return self._target[1]


def _check_is_set(action: Call, values: Item) -> None:
    operand = action.operands[1]
    if isinstance(operand, Placeholder) and SET_TYPES.keys().isdisjoint(values[operand.name]):
        raise Invalid(f"The second argument to SET_{action.name} must be a value with type SET")


def _projection(columns: list[Path]) -> Callable[[Item], Item]:
    """Unlike a projection expression, it gives a nested value under the last name in its path."""
    readers = {}
    for path in columns:
        name = ""
        for step in path.steps:
            name = f"{name}[{step}]" if isinstance(step, int) else step
        if name in readers:
            raise Invalid(f"Duplicate identifiers in select clause: {name}")
        readers[name] = compile_reference(path)
    return lambda item: {
        name: value for name, read in readers.items() if (value := read(item, item)) is not None
    }


_by_text: BoundedCache[tuple[Statement, list[str]]] = BoundedCache()
_by_shape: BoundedCache[Statement] = BoundedCache()


def prepare(text: str, parameters: list[Value] | None) -> tuple[Statement, Item]:
    """A statement, and the values of its placeholders."""
    if parameters:
        normalise_values(parameters)
    try:
        statement, tokens = _by_text.get(text) or _compile(text, is_reusable=parameters is not None)
        return statement, statement.bind(tokens, parameters or [])
    except ExpressionError as error:
        raise Invalid(str(error)) from None


def _compile(text: str, is_reusable: bool) -> tuple[Statement, list[str]]:
    tokens = tokenising.split(text)
    # A string that is never closed can only be the last token, and must not pass for a whole one.
    is_unclosed = bool(tokens) and tokens[-1].count("'") % 2
    shape = (is_unclosed, *[token[0] == "'" if token[0] in _LITERAL_STARTS else token for token in tokens])
    statement = _by_shape.get(shape)
    if statement is None or not statement.fits(tokens):
        statement = Statement(text, tokens)
        _by_shape.add(shape, statement, len(text))
    if is_reusable:
        _by_text.add(text, (statement, tokens), len(text))
    return statement, tokens
