"""A statement's tokens, and a cursor over them."""

import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from streamdb.model.errors import Invalid

T = TypeVar("T")

END = ""
KEYWORDS = frozenset(
    [
        "ALL",
        "AND",
        "AS",
        "ASC",
        "BETWEEN",
        "BY",
        "DELETE",
        "DESC",
        "DISTINCT",
        "EXISTS",
        "FALSE",
        "FROM",
        "GROUP",
        "HAVING",
        "IN",
        "INNER",
        "INSERT",
        "INTO",
        "IS",
        "JOIN",
        "LIKE",
        "LIMIT",
        "MISSING",
        "NOT",
        "NULL",
        "OFFSET",
        "ON",
        "OR",
        "ORDER",
        "REMOVE",
        "RETURNING",
        "SELECT",
        "SET",
        "TRUE",
        "UNION",
        "UPDATE",
        "VALUE",
        "VALUES",
        "WHERE",
    ]
)
_MAX_DEPTH = 150

# Comments match outside the group, and so come out empty. What is never closed runs to the end.
_TOKEN = re.compile(
    r"""--[^\r\n]*|/\*.*?\*/|(
        '[^']*+(?:''[^']*+)*+'? | "[^"]*+(?:""[^"]*+)*+"? | /\*.*
      | (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)? | [A-Za-z_$][\w$]* | << | >> | <> | <= | >= | != | \S
    )""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)


def split(text: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(text)))


def located(text: str) -> Iterator[tuple[int, str]]:
    """The tokens, each after its offset."""
    return ((match.start(), match[1]) for match in _TOKEN.finditer(text) if match[1])


def is_number(token: str) -> bool:
    return token.lstrip(".")[:1].isdigit() and token.isascii()


def is_quoted(token: str, quote: str) -> bool:
    return token[:1] == quote and token.count(quote) % 2 == 0


def unquoted(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def malformed(problem: str) -> Invalid:
    return Invalid(f"Statement wasn't well formed, can't be processed: {problem}")


class Cursor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [*split(text), END, END]
        self._depth = 0
        self.at = 0

    @property
    def token(self) -> str:
        return self._tokens[self.at]

    def peek(self, ahead: int = 0) -> str:
        """In upper case, as keywords are compared."""
        token = self._tokens[self.at + ahead]
        return token.upper() if token.isascii() else token

    def advance(self) -> str:
        self.at += 1
        return self._tokens[self.at - 1]

    def take(self, expected: str) -> bool:
        found = self.peek() == expected
        self.at += found
        return found

    def expect(self, *expected: str) -> None:
        for each in expected:
            if not self.take(each):
                self.fail(f"Expected {each}")

    def list_of(self, element: Callable[[], T], closer: str | None = None) -> list[T]:
        """With a closer, the list may be empty."""
        if closer is not None and self.take(closer):
            return []
        elements = [self.nested(element)]
        while self.take(","):
            elements.append(self.nested(element))
        if closer is not None:
            self.expect(closer)
        return elements

    def nested(self, inner: Callable[[], T]) -> T:
        """Keeps within Python's stack."""
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Invalid(f"The statement is nested more than {_MAX_DEPTH} levels deep")
        result = inner()
        self._depth -= 1
        return result

    @property
    def at_word(self) -> bool:
        return self.token.isascii() and self.token.replace("$", "_").isidentifier()

    def name(self) -> str:
        if is_quoted(self.token, '"'):
            if self.token == '""':
                raise Invalid("Path component cannot be an empty string")
            return unquoted(self.advance())
        if self.peek() in KEYWORDS:
            self.fail(f'Unexpected keyword. As a name, write it in quotes: "{self.token}"')
        if not self.at_word:
            self.fail("Expected identifier for simple path")
        return self.advance()

    @property
    def place(self) -> str:
        """The token's line, column and length."""
        starts = [start for start, _ in located(self._text)]
        before = self._text[: starts[self.at]] if self.at < len(starts) else self._text
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        return f"{line}:{column}:{len(self.token)}"

    def fail(self, problem: str) -> NoReturn:
        token = self.token
        if token.startswith("/*") or (token[:1] in ("'", '"') and not is_quoted(token, token[0])):
            problem = "A quote or a comment is never closed"
        raise malformed(f"{problem} at {self.place}")
