"""A request's expressions, taken together with the names and values that they share."""

import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from streamdb.expressions.conditions import Test, compile_condition
from streamdb.expressions.key_conditions import KeyCondition
from streamdb.expressions.operand_checks import Check, checks_for
from streamdb.expressions.parser import Parser
from streamdb.expressions.projections import Projection
from streamdb.expressions.tree import Call, ExpressionError, Node, Path, Placeholder, walk
from streamdb.expressions.updates import Update
from streamdb.model import limits
from streamdb.model.errors import INVALID_PARAMETER, Invalid
from streamdb.model.values import Item, check_attribute_name, normalise_item, utf8_length

Texts = tuple[tuple[str, str | None], ...]
"""Each expression parameter that an operation takes, with its text if the request has one."""

T = TypeVar("T")

_ENTRY_CHARACTERS = 64
"""What even the shortest expression costs the cache."""
_is_placeholder = re.compile(r"[#:][A-Za-z0-9_]+").fullmatch


class Expressions:
    """Compiled expressions. They hold no `:values`, so all requests with the same text share them."""

    def __init__(self, texts: Texts, names: Mapping[str, str]) -> None:
        self.test: Test | None = None
        """The condition or the filter: no operation has both."""
        self.tested_attributes: frozenset[str] = frozenset()
        self.attributes: frozenset[str] = frozenset()
        """Every top-level attribute that the test, the update or the projection names."""
        self.update: Update | None = None
        self.key_condition: KeyCondition | None = None
        self.projection: Projection | None = None
        self._parameter_using: dict[str, str] = {}
        self._checks: list[tuple[str, Check]] = []

        used_names: set[str] = set()
        for parameter, text in texts:
            if text is not None:
                try:
                    self._compile(parameter, Parser(text, names, used_names))
                except ExpressionError as error:
                    raise Invalid(f"Invalid {parameter}: {error}") from None
        self._unused_names = names.keys() - used_names

    def _compile(self, parameter: str, parser: Parser) -> None:
        if parameter == "ProjectionExpression":
            self.set_projection(Projection(parser.projection()))
        elif parameter == "UpdateExpression":
            actions = parser.update()
            self.set_update(Update(actions), actions)
            self._note_values(parameter, *actions)
        elif parameter == "KeyConditionExpression":
            condition = parser.condition()
            self.key_condition = KeyCondition(condition)
            self._note_values(parameter, condition)
        else:
            condition = parser.condition()
            self.set_test(condition)
            self._note_values(parameter, condition)

    def set_projection(self, projection: Projection) -> None:
        self.projection = projection
        self.attributes = self.attributes.union(projection.attributes)

    def set_update(self, update: Update, actions: list[Call]) -> None:
        self.update = update
        self.attributes = self.attributes | _attributes_in(*actions)

    def set_test(self, condition: Call) -> None:
        self.test = compile_condition(condition)
        self.tested_attributes = _attributes_in(condition)
        self.attributes = self.attributes | self.tested_attributes

    def _note_values(self, parameter: str, *roots: Node) -> None:
        for node in walk(*roots):
            if isinstance(node, Placeholder):
                _check_placeholder("ExpressionAttributeValues", ":", node.name)
                self._parameter_using.setdefault(node.name, parameter)
        self._checks += [(parameter, check) for check in checks_for(*roots)]

    def check_values(self, values: Item) -> None:
        if self._unused_names or values.keys() != self._parameter_using.keys():
            self._refuse_placeholders(values)
        for parameter, check in self._checks:
            try:
                check(values)
            except ExpressionError as error:
                raise Invalid(f"Invalid {parameter}: {error}") from None

    def _refuse_placeholders(self, values: Item) -> None:
        for name in values:
            _check_placeholder("ExpressionAttributeValues", ":", name)
        for name, parameter in self._parameter_using.items():
            if name not in values:
                raise Invalid(
                    f"Invalid {parameter}: An expression attribute value used in expression is not defined; "
                    f"attribute value: {name}"
                )
        if self._unused_names:
            raise _unused("ExpressionAttributeNames", self._unused_names)
        raise _unused("ExpressionAttributeValues", values.keys() - self._parameter_using.keys())


def _attributes_in(*roots: Node) -> frozenset[str]:
    return frozenset(node.attribute for node in walk(*roots) if isinstance(node, Path))


def _unused(parameter: str, keys: Collection[str]) -> Invalid:
    return Invalid(
        f"Value provided in {parameter} unused in expressions: keys: {{{', '.join(sorted(keys))}}}"
    )


def _check_placeholder(parameter: str, sigil: str, key: str) -> None:
    if not (_is_placeholder(key) and key[0] == sigil):
        raise Invalid(f'{parameter} contains invalid key: Syntax error; key: "{key}"')
    if len(key) > limits.PLACEHOLDER_BYTES:
        raise Invalid(
            f"{parameter} contains invalid key: The expression attribute map contains a key that is "
            f"too long; size of key: {len(key)}"
        )


class BoundedCache(dict[object, T]):
    """Bounded by the length of the texts, which is what the memory of compiled expressions follows."""

    characters = 0

    def add(self, key: object, compiled: T, characters: int) -> None:
        characters += _ENTRY_CHARACTERS
        if characters > limits.CACHED_EXPRESSION_CHARACTERS:
            return
        if self.characters + characters > limits.CACHED_EXPRESSION_CHARACTERS:
            self.clear()
            self.characters = 0
        self[key] = compiled
        self.characters += characters


_cache: BoundedCache[Expressions] = BoundedCache()


def prepare(texts: Texts, names: dict[str, str] | None, values: Item | None = None) -> Expressions:
    """Compile the expressions, or find them compiled, and normalise and check the values."""
    key = (texts, values is None, None if names is None else tuple(names.items()))
    expressions = _cache.get(key)
    if expressions is None:
        characters = _check_parameters(texts, names, has_values=values is not None)
        expressions = Expressions(texts, names or {})
        _cache.add(key, expressions, characters)
    if values is not None:
        _normalise_values(values)
    expressions.check_values(values or {})
    return expressions


def _check_parameters(texts: Texts, names: dict[str, str] | None, has_values: bool) -> int:
    """Returns the length of the texts and names."""
    if names is not None and all(text is None for _, text in texts):
        raise Invalid("ExpressionAttributeNames can only be specified when using expressions")
    with_values = {parameter: text for parameter, text in texts if parameter != "ProjectionExpression"}
    if has_values and all(text is None for text in with_values.values()):
        raise Invalid(
            "ExpressionAttributeValues can only be specified when using expressions: "
            f"{' and '.join(with_values)} {'is' if len(with_values) == 1 else 'are'} null"
        )
    if names == {}:
        raise Invalid("ExpressionAttributeNames must not be empty")
    names_bytes = 0
    for placeholder, name in (names or {}).items():
        _check_placeholder("ExpressionAttributeNames", "#", placeholder)
        try:
            check_attribute_name(name)
        except Invalid as error:
            problem = str(error).removeprefix(INVALID_PARAMETER)
            raise Invalid(
                f"ExpressionAttributeNames contains invalid value: {problem} for key {placeholder}"
            ) from None
        names_bytes += len(placeholder) + utf8_length(name)
    _check_substitution_size("ExpressionAttributeNames", names_bytes)
    return names_bytes + sum(len(text) for _, text in texts if text)


def _normalise_values(values: Item) -> None:
    if not values:
        raise Invalid("ExpressionAttributeValues must not be empty")
    try:
        size_bytes = normalise_item(values)
    except Invalid:
        for name, value in values.items():
            try:
                normalise_item({name: value})
            except Invalid as error:
                raise Invalid(
                    f"ExpressionAttributeValues contains invalid value: {error} for key {name}"
                ) from None
        raise
    _check_substitution_size("ExpressionAttributeValues", size_bytes)


def _check_substitution_size(parameter: str, size_bytes: int) -> None:
    if size_bytes > limits.SUBSTITUTION_BYTES:
        raise Invalid(f"{parameter} exceeds max size of {limits.SUBSTITUTION_BYTES} bytes")
