"""Literals and parameters. Each compiles to a builder, so that the parse does not depend on its value."""

from collections import Counter
from collections.abc import Callable

from streamdb.model import limits, numbers
from streamdb.model.errors import Invalid
from streamdb.model.values import Value, normalise_item, type_of
from streamdb.partiql.tokens import Cursor, is_number, is_quoted, unquoted

Builder = Callable[[list[str], list[Value]], Value]
"""Takes a statement's tokens and its normalised parameters, and gives a normalised value."""

_CONSTANTS: dict[str, Value] = {"TRUE": {"BOOL": True}, "FALSE": {"BOOL": False}, "NULL": {"NULL": True}}
_STARTS = frozenset({"?", "[", "{", "<<", "-", "+", *_CONSTANTS})


class Literals:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.parameter_count = 0
        self.slots: set[int] = set()
        """The tokens that builders read. Other strings and numbers are part of the statement's structure."""

    @property
    def are_next(self) -> bool:
        token = self._cursor.peek()
        return token in _STARTS or token[:1] == "'" or is_number(token)

    def parse(self, level: int = 0) -> Builder:
        cursor = self._cursor
        if level > limits.NESTING_LEVELS:
            raise Invalid("Nesting Levels have exceeded supported limits")
        if cursor.take("?"):
            number, self.parameter_count = self.parameter_count, self.parameter_count + 1
            return lambda tokens, parameters: parameters[number]
        if cursor.take("["):
            elements = cursor.list_of(lambda: self.parse(level + 1), "]")
            return lambda tokens, parameters: {"L": [build(tokens, parameters) for build in elements]}
        if cursor.take("{"):
            return self._map(level)
        if cursor.take("<<"):
            return self._bag(level)
        if (constant := _CONSTANTS.get(cursor.peek())) is not None:
            cursor.advance()
            return lambda tokens, parameters: constant
        return self._scalar()

    def _scalar(self) -> Builder:
        cursor = self._cursor
        sign = cursor.advance() if cursor.token in ("-", "+") else ""
        at, is_string = cursor.at, not sign and is_quoted(cursor.token, "'")
        if not (is_string or is_number(cursor.token)):
            cursor.fail("Unsupported data type, or not a value")
        self.slots.add(at)
        cursor.advance()
        if is_string:
            return lambda tokens, parameters: {"S": unquoted(tokens[at])}
        return lambda tokens, parameters: {"N": numbers.normalise(sign + tokens[at])[0]}

    def _map(self, level: int) -> Builder:
        cursor = self._cursor

        def member() -> tuple[str, Builder]:
            if not is_quoted(cursor.token, "'"):
                cursor.fail("Expected a name in single quotes")
            if not (name := unquoted(cursor.advance())):
                raise Invalid("Path component cannot be an empty string")
            cursor.expect(":")
            return name, self.parse(level + 1)

        members = cursor.list_of(member, "}")
        if len(dict(members)) != len(members):
            repeated, _ = Counter(name for name, _ in members).most_common(1)[0]
            raise Invalid(f"Duplicate keys in a map are not supported: {repeated}")
        return lambda tokens, parameters: {"M": {name: build(tokens, parameters) for name, build in members}}

    def _bag(self, level: int) -> Builder:
        builders = self._cursor.list_of(lambda: self.parse(level + 1), ">>")
        if not builders:
            raise Invalid("Empty bags are not supported")

        def build_set(tokens: list[str], parameters: list[Value]) -> Value:
            members = [build(tokens, parameters) for build in builders]
            tag = type_of(members[0])
            if tag not in ("S", "N", "B") or any(tag not in member for member in members):
                raise Invalid(
                    "Unsupported data type in Bag. DynamoDB only supports either numbers or strings in bags"
                )
            value = {f"{tag}S": [member[tag] for member in members]}
            normalise_item({"bag": value})
            return value

        return build_set
