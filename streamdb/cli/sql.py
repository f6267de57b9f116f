"""`streamdb sql`."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import typer

from streamdb.cli.remote import EndpointOption, Remote, print_rows, printable
from streamdb.model import limits, plain
from streamdb.model.values import Item
from streamdb.partiql import tokens
from streamdb_consumers import StreamdbError

_HISTORY_LINES = 1000
_MAX_CELL_CHARACTERS = 60
_HELP = r"""End a statement with `;`. Names with a hyphen go in "double quotes", and strings in 'single' ones.
  SELECT * FROM orders WHERE customer = 'ada';
  \d  list the tables      \q or Ctrl-D  leave      Ctrl-C  drop the statement"""


class _Statement(NamedTuple):
    offset: int
    text: str
    has_semicolon: bool


def sql(
    statements: Annotated[
        str | None, typer.Argument(metavar="[STATEMENTS]", help="By default, from standard input.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print each item whole, as a line of JSON.")] = False,
    endpoint: EndpointOption = None,
) -> None:
    """Run PartiQL statements, or open a shell for them."""
    remote = Remote.find(endpoint)
    if statements is None and sys.stdin.isatty():
        _Shell(remote, json).run()
        return
    if statements is None:
        statements = TextIOWrapper(sys.stdin.buffer, "utf-8-sig").read()
    for statement in _split(statements):
        try:
            _run(remote, statement.text, json)
        except StreamdbError as error:
            line = statements.count("\n", 0, statement.offset) + 1
            raise StreamdbError(error.code, f"The statement at line {line} failed: {error}") from None


class _Shell:
    def __init__(self, remote: Remote, as_json: bool) -> None:
        self._remote, self._as_json = remote, as_json
        self._unfinished = ""

    def run(self) -> None:
        import readline

        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        history = state / "streamdb/sql_history"
        with suppress(OSError):
            history.parent.mkdir(parents=True, exist_ok=True)
            history.touch(0o600)
            readline.read_history_file(history)
        readline.set_history_length(_HISTORY_LINES)
        print(rf"PartiQL on {self._remote.endpoint}. \? shows help.")
        while self._take_line():
            with suppress(OSError):
                readline.write_history_file(history)

    def _take_line(self) -> bool:
        """Returns whether to go on."""
        try:
            line = input("   ...> " if self._unfinished else "streamdb> ")
            command = "" if self._unfinished else line.strip().rstrip(";").lower()
            if command in (r"\q", "quit", "exit"):
                return False
            if command == r"\d":
                self._list_tables()
            elif command.startswith("\\") or command == "help":
                print(_HELP)
            else:
                typed, self._unfinished = f"{self._unfinished}{line}\n", ""
                for statement in _split(typed):
                    if statement.has_semicolon:
                        _run(self._remote, statement.text, self._as_json)
                    else:
                        self._unfinished = typed[statement.offset :]
        except EOFError:
            print()
            return False
        except KeyboardInterrupt:
            print()
            self._unfinished = ""
        except (StreamdbError, UnicodeError) as error:
            typer.secho(printable(str(error)), fg="red", err=True)
        return True

    def _list_tables(self) -> None:
        for page in _pages(
            self._remote, "ListTables", {}, "LastEvaluatedTableName", "ExclusiveStartTableName"
        ):
            print(*page["TableNames"], sep="\n")


def _split(text: str) -> Iterator[_Statement]:
    """Without the comments between statements, which would count towards a statement's length."""
    start = None
    for offset, token in tokens.located(text):
        if token != ";":
            start = offset if start is None else start
            end = offset + len(token)
        elif start is not None:
            yield _Statement(start, text[start:end], has_semicolon=True)
            start = None
    if start is not None:
        yield _Statement(start, text[start:end], has_semicolon=False)


def _pages(remote: Remote, operation: str, request: dict[str, Any], last: str, start: str) -> Iterator[Any]:
    while True:
        yield (page := remote.run(operation, request))
        if last not in page:
            return
        request = request | {start: page[last]}


def _run(remote: Remote, statement: str, as_json: bool) -> None:
    if len(statement) > limits.STATEMENT_CHARACTERS:  # The server's refusal would quote all of it.
        problem = f"Longer than {limits.STATEMENT_CHARACTERS:,} characters. Is a quote never closed?"
        raise StreamdbError("ValidationException", problem, 400)
    count = 0
    for page in _pages(remote, "ExecuteStatement", {"Statement": statement}, "NextToken", "NextToken"):
        count += len(items := page["Items"])
        if as_json:
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(map(plain.to_plain, items)))
            sys.stdout.flush()
        elif items:
            _print_table(items)
    if not as_json:
        is_select = tokens.split(statement)[0].upper() == "SELECT"
        print(f"({count:,} {'item' if count == 1 else 'items'})" if is_select else "OK")


def _print_table(items: list[Item]) -> None:
    rows = list(map(plain.to_plain, items))
    columns = list(dict.fromkeys(name for row in rows for name in row))
    print_rows(
        [columns, *([_cell(row[name]) if name in row else "" for name in columns] for row in rows)],
        ruled=True,
    )


def _cell(value: Any) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= _MAX_CELL_CHARACTERS else text[: _MAX_CELL_CHARACTERS - 3] + "..."
