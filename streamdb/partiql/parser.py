"""A statement's clauses.

SELECT (* | path, ...) FROM table[.index] [WHERE condition] [ORDER BY path [ASC | DESC], ...]
INSERT INTO table VALUE item
UPDATE table { SET path = value, ... | REMOVE path } WHERE condition
    [RETURNING (ALL | MODIFIED) (OLD | NEW) *]
DELETE FROM table WHERE condition [RETURNING ALL OLD *]
EXISTS(SELECT ...)

An UPDATE may also be written FROM table WHERE condition SET ...
"""

from typing import Literal

from msgspec import Struct

from streamdb.expressions.tree import Call, Path, Placeholder
from streamdb.model.errors import Invalid
from streamdb.partiql.conditions import ExpressionParser
from streamdb.partiql.tokens import END, KEYWORDS, Cursor, malformed

Verb = Literal["SELECT", "INSERT", "UPDATE", "DELETE", "EXISTS"]

_UNSUPPORTED_CLAUSES = ("GROUP", "HAVING", "INNER", "JOIN", "LIMIT", "OFFSET", "ON", "UNION")


class Clauses(Struct):
    verb: Verb = "SELECT"
    table: str = ""
    index: str | None = None
    columns: list[Path] | None = None
    where: Call | None = None
    order: list[tuple[Path, bool]] = []
    """With whether each is descending."""
    item: Placeholder | None = None
    actions: list[Call] = []
    returning: str | None = None
    """As ReturnValues spells it."""


class Parser:
    def __init__(self, text: str) -> None:
        self._cursor = Cursor(text)
        self.expressions = ExpressionParser(self._cursor)
        self._clauses = Clauses()

    def statement(self) -> Clauses:
        cursor = self._cursor
        verbs = {
            "SELECT": self._select,
            "INSERT": self._insert,
            "UPDATE": self._update,
            "FROM": self._update_from,
            "DELETE": self._delete,
            "EXISTS": self._exists,
        }
        if (parse := verbs.get(cursor.peek())) is None:
            raise malformed("Expected data manipulation")
        cursor.advance()
        parse()
        if cursor.peek() in _UNSUPPORTED_CLAUSES:
            raise Invalid(f"Unsupported clause: {cursor.peek()} at {cursor.place}")
        if cursor.take(";") and cursor.token != END:
            raise malformed("Unexpected token after semicolon. (Only one query is allowed.)")
        if cursor.token != END:
            cursor.fail("Unexpected token after expression")
        if self._clauses.index is not None and self._clauses.verb != "SELECT":
            raise Invalid("This operation is not supported on an index")
        return self._clauses

    def _select(self) -> None:
        cursor = self._cursor
        if not cursor.take("*"):
            self._clauses.columns = cursor.list_of(self._column)
        cursor.expect("FROM")
        self._source()
        self._where()
        if cursor.take("ORDER"):
            cursor.expect("BY")
            self._clauses.order = cursor.list_of(self._ordering)

    def _column(self) -> Path:
        cursor = self._cursor
        if cursor.peek(1) == "(" or self.expressions.literals.are_next:
            raise Invalid(f"Unexpected path component at {cursor.place}")
        path = self.expressions.path()
        self._refuse_alias()
        return path

    def _ordering(self) -> tuple[Path, bool]:
        cursor, path = self._cursor, self.expressions.path()
        is_descending = not cursor.take("ASC") and cursor.take("DESC")
        if cursor.take("NULLS") and not cursor.take("FIRST"):  # A key is never null.
            cursor.expect("LAST")
        return path, is_descending

    def _exists(self) -> None:
        self._clauses.verb = "EXISTS"
        self._cursor.expect("(", "SELECT")
        self._select()
        self._cursor.expect(")")

    def _insert(self) -> None:
        self._clauses.verb = "INSERT"
        self._cursor.expect("INTO")
        self._source()
        if self._cursor.peek() == "VALUES":
            raise Invalid(
                "Unsupported operation: Inserting multiple items is not supported. Use VALUE {...}."
            )
        self._cursor.expect("VALUE")
        self._clauses.item = self.expressions.value()

    def _update(self) -> None:
        self._source()
        self._actions()
        self._where()
        self._returning()

    def _update_from(self) -> None:
        self._source()
        self._where()
        self._actions()
        self._returning()

    def _actions(self) -> None:
        cursor, actions = self._cursor, self._clauses.actions
        self._clauses.verb = "UPDATE"
        while not actions or cursor.peek() in ("SET", "REMOVE"):
            if cursor.take("REMOVE"):
                actions.append(Call("REMOVE", (self.expressions.path(),)))
                if cursor.token == ",":
                    cursor.fail("Each path needs a REMOVE of its own")
            else:
                cursor.expect("SET")
                actions += cursor.list_of(self.expressions.assignment)

    def _delete(self) -> None:
        self._clauses.verb = "DELETE"
        self._cursor.expect("FROM")
        self._source()
        self._where()
        if (written := self._returning()) not in (None, "ALL OLD"):
            raise Invalid(
                f"Invalid returning clause: RETURNING {written} *. "
                "Only RETURNING ALL OLD * is allowed in DELETE statements."
            )

    def _source(self) -> None:
        cursor = self._cursor
        self._clauses.table = cursor.name()
        if cursor.take("."):
            self._clauses.index = cursor.name()
        if cursor.token == ".":
            raise Invalid("A path may contain at most 2 components in the FROM clause")
        if cursor.token == "-":
            cursor.fail("Unexpected operator. Write a table's name in double quotes")
        if cursor.token == ",":
            raise Invalid("Only select from a single table or index is supported.")
        self._refuse_alias()

    def _refuse_alias(self) -> None:
        cursor = self._cursor
        is_name = cursor.token[:1] == '"' or (cursor.at_word and cursor.peek() not in KEYWORDS)
        if cursor.peek() == "AS" or (is_name and cursor.peek(1) in (END, ",", ";", *KEYWORDS)):
            raise Invalid("Aliasing is not supported")

    def _where(self) -> None:
        if self._cursor.take("WHERE"):
            self._clauses.where = self.expressions.condition()

    def _returning(self) -> str | None:
        cursor = self._cursor
        if not cursor.take("RETURNING"):
            return None
        extent, moment = cursor.peek(), cursor.peek(1)
        if extent not in ("ALL", "MODIFIED") or moment not in ("OLD", "NEW"):
            cursor.fail("Expected ( MODIFIED | ALL ) ( NEW | OLD ) in each returning element")
        cursor.expect(extent, moment, "*")
        self._clauses.returning = f"{'ALL' if extent == 'ALL' else 'UPDATED'}_{moment}"
        return f"{extent} {moment}"
