import os
import pty
import select
import subprocess
import time

import pytest

from tests.support.server import STREAMDB, clean_environment


def test_statements_from_an_argument_and_from_a_script(server, table):
    script = f"""\ufeff-- A comment; with a semicolon.\r
        INSERT INTO "{table}" VALUE {{'pk': 'a;\x1b', 'price': 1.50, 'tags': <<'x'>>}};;\r
        insert into "{table}" value {{'pk': 'b', 'note': '{"long " * 20}'}}"""
    assert server.run("sql", input=script).stdout == "OK\nOK\n"
    shown = server.run("sql", f"""SELECT * FROM "{table}" WHERE pk IN ['a;\x1b', 'b']""").stdout
    assert [line.split()[:3] for line in shown.splitlines()] == [
        ["pk", "price", "tags"],
        ["------", "-----", "-------------"],
        ["a;\\x1b", "1.5", '{"$ss":["x"]}'],
        ["b", "long", "long"],
        ["(2", "items)"],
    ]
    as_json = server.run("sql", "--json", f"""SELECT price FROM "{table}" WHERE price > 1""")
    assert as_json.stdout == '{"price":1.5}\n'


def test_a_script_stops_at_its_first_error(server, dynamodb, table):
    done = server.run("sql", f"""SELEKT 1; INSERT INTO "{table}" VALUE {{'pk': 'a'}}""")
    assert (done.returncode, dynamodb.scan(TableName=table)["Count"]) == (1, 0)
    assert "wasn't well formed" in done.stderr


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_script_means_the_same_with_any_line_endings(server, table, ending):
    script = f"""-- Seed.\nINSERT INTO "{table}" VALUE {{'pk': 'one\ntwo'}};\nSELECT * FROM "{table}";"""
    assert server.run("sql", "--json", input=script.replace("\n", ending)).stdout == '{"pk":"one\\ntwo"}\n'


def test_a_long_comment_before_a_statement_is_no_part_of_it(server, table):
    script = "-- DELETE FROM old WHERE pk = 'a';\n" * 300 + f'SELECT * FROM "{table}"'
    assert server.run("sql", input=script).stdout == "(0 items)\n"


def test_a_stray_quote_in_a_long_script_is_found_at_once(server, table):
    insert = f"""INSERT INTO "{table}" VALUE {{'pk': '%s'}};\n"""
    script, started = (
        insert % "a" + "\n-- Next.\n" + insert % "O'Brien" + insert % "b" * 8000,
        time.monotonic(),
    )
    problem = server.run("sql", input=script).stderr
    assert time.monotonic() - started < 10
    assert problem.startswith("streamdb: The statement at line 4 failed: ")
    assert len(problem) < 500


def test_the_shell_goes_on_after_an_error_and_keeps_its_history(server, table, tmp_path):
    environment = clean_environment(
        STREAMDB_DATA=str(server.data), XDG_STATE_HOME=str(tmp_path), TERM="xterm"
    )

    def converse(*exchanges):
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [*STREAMDB, "sql"], env=environment, stdin=theirs, stdout=theirs, stderr=theirs
        ) as shell:
            for typed, expected in (("", ""), *exchanges):
                os.write(ours, typed.encode())
                shown = ""
                while expected not in shown or not shown.endswith("> "):
                    assert select.select([ours], [], [], 60)[0], shown
                    shown += os.read(ours, 65_536).decode()
            os.write(ours, b"\x04")
        os.close(ours), os.close(theirs)
        assert shell.returncode == 0

    converse(
        ("\\d\n", table),
        ("nonsense;\n", "well formed"),
        (f'INSERT INTO "{table}"\n', "...>"),
        ("VALUE {'pk': 'a'};\n", "OK"),
        (f'SELECT * FROM "{table}";\n', "(1 item)"),
    )
    converse(("\x1b[A\n", "(1 item)"))
    assert (tmp_path / "streamdb/sql_history").stat().st_mode & 0o777 == 0o600
