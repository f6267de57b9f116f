import json
import subprocess
import zipfile

import pytest

from tests.support.functions import wait_for, zipped
from tests.support.server import STREAMDB, clean_environment, wait_until
from tests.support.tables import key, table_request
from tests.support.tools import require

PRINTING = (
    "def {function}(event, context):\n    print('{word}', len(event['Records']))\n    return '{word}'\n"
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def trigger(server, tmp_path):
    def run(*arguments, fails=False):
        done = server.run("trigger", *arguments, cwd=tmp_path)
        assert bool(done.returncode) == fails, done.stderr
        return done.stderr if fails else done.stdout

    return run


def status_on(server, table):
    (status,) = server.admin.get("/v1/triggers", params={"table": table}).json()["triggers"]
    return status


def test_a_triggers_life(server, dynamodb, make_table, trigger, tmp_path):
    table = make_table(view_type=None)
    name = f"{table}-totals"
    write(tmp_path, {"totals.py": PRINTING.format(function="handler", word="saw\x1b")})
    dynamodb.put_item(TableName=table, Item=key("a"))
    assert (
        trigger("deploy", "totals.py:handler", "--table", table, "--start", "snapshot")
        == f"Deployed {name} on {table}.\n"
    )
    assert server.run("wait", "--table", table).returncode == 0
    assert trigger("logs", name).endswith(" saw\\x1b 1\n")

    assert "paused" in trigger("pause", name)
    for pk in "bc":
        dynamodb.put_item(TableName=table, Item=key(pk))
    assert trigger("list", "--table", table).splitlines()[1].split()[:4] == [name, table, "paused", "2"]
    assert "It is paused" in trigger("deploy", "totals.py", "--table", table, "--start", "snapshot")
    assert "consumer rewind" in trigger(
        "deploy", "totals.py", "--table", table, "--start", "oldest", fails=True
    )
    trigger("resume", name)
    wait_for(server, table)
    assert [line.split()[-1] for line in trigger("logs", name).splitlines()] == ["1", "2"]

    trigger("delete", name)
    assert "There is no trigger" in trigger("delete", name, fails=True)
    assert name not in str(server.lambda_client.list_functions())


def test_every_setting_has_an_option_and_a_redeploy_keeps_it(server, table, trigger, tmp_path):
    write(tmp_path, {"app.py": "import os\ndef handler(*_): return [os.environ['A'], os.environ['B']]"})
    options = (
        "--batch-size 7 --batch-window 2s --parallelization-factor 3 --max-retries 4 --max-record-age 2m"
    )
    options += (
        ' --bisect --report-failures --filter {"eventName":["INSERT"]} --timeout 1m --memory 1GB --env A=1=2'
    )
    trigger("deploy", "app.py", "--table", table, "--name", table, *options.split())
    trigger(
        "deploy", "app.py", "--table", table, "--name", table, "--env", "B=", "--max-retries", "unlimited"
    )
    assert status_on(server, table)["settings"] == {
        "BatchSize": 7,
        "MaximumBatchingWindowInSeconds": 2,
        "ParallelizationFactor": 3,
        "MaximumRetryAttempts": -1,
        "MaximumRecordAgeInSeconds": 120,
        "BisectBatchOnFunctionError": True,
        "FunctionResponseTypes": ["ReportBatchItemFailures"],
        "TumblingWindowInSeconds": 0,
        "FilterCriteria": {"Filters": [{"Pattern": '{"eventName":["INSERT"]}'}]},
    }
    function = server.lambda_client.get_function_configuration(FunctionName=table)
    assert (function["Timeout"], function["MemorySize"], trigger("test", table)) == (
        60,
        1024,
        '["1=2", ""]\n',
    )
    assert "tumbling" in trigger(
        "deploy", "app.py", "--table", table, "--name", table, "--tumbling-window", "5", fails=True
    )


def test_a_handler_that_fails_to_import_is_refused_and_the_old_one_stays(server, table, trigger, tmp_path):
    write(tmp_path, {"app.py": "def handler(*_): return 'old'"})
    trigger("deploy", "app.py", "--table", table)
    write(tmp_path, {"app.py": "import os\nlimit = os.environ['LIMIT']\n"})
    error = trigger("deploy", "app.py", "--table", table, "--batch-size", "5", fails=True)
    assert 'File "app.py", line 2' in error
    assert "KeyError: 'LIMIT'" in error
    assert (
        trigger("test", status_on(server, table)["name"]),
        status_on(server, table)["settings"]["BatchSize"],
    ) == (
        '"old"\n',
        100,
    )


HANDLER = "import helper\ndef run(*_): return helper.WORD"
FILES = {"main.py": HANDLER, "helper.py": "WORD = 'found'"}


@pytest.mark.parametrize(
    ("files", "argument"),
    [
        ({f"src/{name}": text for name, text in FILES.items()}, "src:main.run"),
        ({f"src/{name}": text for name, text in FILES.items()}, "src/:run"),
        ({"pkg/deep/entry.py": HANDLER, "helper.py": FILES["helper.py"]}, ".:pkg.deep.entry.run"),
        ({"code.zip": zipped(FILES)}, "code.zip:main.run"),
        (
            {"Code.ZIP": zipped({f"Code/{name}": text for name, text in FILES.items()} | {"__MACOSX/x": ""})},
            "Code.ZIP:run",
        ),
        ({"my handler.PY": b"\xef\xbb\xbfdef run(*_):\r\n    return 'found'\r\n"}, "my handler.PY:run"),
    ],
)
def test_files_folders_and_zips(table, trigger, tmp_path, files, argument):
    write(tmp_path, files)
    trigger("deploy", argument, "--table", table, "--name", table)
    assert trigger("test", table) == '"found"\n'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py:handler"], "There is no file or folder missing.py"),
        ([".:handler"], "Give PATH:MODULE.FUNCTION"),
        ([".:three.handler"], "has no one module three"),
        (["one.py:other"], "Handler 'other' missing on module 'one'"),
        (["sibling.py"], "deploy the folder"),
        (["notes.txt:handler"], "not a Python or JavaScript file"),
        (["bad.zip:app.handler"], "Could not unzip"),
        (["one.py", "--batch-size", "0"], "greater than or equal to 1"),
        (["one.py", "--timeout", "1.5s"], "whole seconds"),
        (["one.py", "--env", "A"], "NAME=VALUE"),
        (["one.py", "--table", "missing"], "Table: missing not found"),
    ],
)
def test_mistakes_are_named(table, trigger, tmp_path, arguments, message):
    write(tmp_path, dict.fromkeys(("one.py", "two.py", "notes.txt", "bad.zip"), "def handler(*_): pass"))
    write(tmp_path, {"sibling.py": "import one"})
    assert message in trigger("deploy", "--table", table, *arguments, fails=True)


def test_a_folders_secrets_and_clutter_stay_behind(server, table, trigger, tmp_path):
    clutter = (
        "streamdb-data/ADMIN_KEY",
        "env/pyvenv.cfg",
        "env/lib/big.py",
        ".git/config",
        "__pycache__/a.pyc",
    )
    write(tmp_path, dict.fromkeys(("app.py", "data/rates.csv", *clutter), "def handler(*_): pass"))
    trigger("deploy", ".", "--table", table, "--name", table)
    (tmp_path / "got.zip").write_bytes(server.admin.get(f"/2015-03-31/functions/{table}/code").content)
    assert zipfile.ZipFile(tmp_path / "got.zip").namelist() == ["app.py", "data/rates.csv"]


def test_requirements_are_installed(table, trigger, tmp_path):
    wheel = {
        "greeting.py": "WORD = 'installed'",
        "greeting-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
        "greeting-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeting-1.dist-info/RECORD": "",
    }
    files = {"src/app.py": "import greeting\ndef handler(*_): return greeting.WORD"}
    write(tmp_path, files | {"src/requirements.txt": "--no-index\n--find-links ../wheels\ngreeting\n"})
    assert "Could not install" in trigger("deploy", "src/app.py", "--table", table, fails=True)
    write(tmp_path, {"wheels/greeting-1-py3-none-any.whl": zipped(wheel)})
    trigger("deploy", ".:src.app.handler", "--table", table, "--name", table)
    assert trigger("test", table) == '"installed"\n'
    trigger("deploy", "src/app.py", "--table", table)
    assert trigger("test", f"{table}-src") == '"installed"\n'


def test_trying_a_handler_moves_no_checkpoint(server, dynamodb, table, trigger, tmp_path):
    source = "def handler(event, _): return event['Records'][0]['dynamodb']['NewImage']"
    write(tmp_path, {"app.py": source, "event.json": b'\xef\xbb\xbf{"Records": []}'})
    trigger("deploy", "app.py", "--table", table, "--name", table, "--paused")
    assert json.loads(trigger("test", table)) == key("sample")
    dynamodb.put_item(TableName=table, Item=key("last"))
    assert json.loads(trigger("test", table)) == key("last")
    assert json.loads(trigger("test", table, "--item", '{"pk": "é", "n": 1.50}')) == key("é") | {
        "n": {"N": "1.5"}
    }
    assert "IndexError" in trigger("test", table, "--event", "event.json", fails=True)
    assert status_on(server, table)["lag_records"] == 1


def test_watching_deploys_each_save_and_shows_the_logs(server, dynamodb, table, tmp_path):
    write(tmp_path, {"app.py": PRINTING.format(function="handler", word="first")})
    command = [
        *STREAMDB,
        "trigger",
        "deploy",
        tmp_path / "app.py",
        "--table",
        table,
        "--watch",
        "--start",
        "snapshot",
    ]
    dynamodb.put_item(TableName=table, Item=key("before"))
    environment, output = clean_environment(STREAMDB_DATA=str(server.data)), tmp_path / "output"
    with (
        output.open("w") as sink,
        subprocess.Popen(command, env=environment, stdout=sink, stderr=sink) as watch,
    ):
        try:
            wait_until(lambda: "Deployed" in output.read_text() and "first 1" in output.read_text())
            write(tmp_path, {"app.py": "def broken(:"})
            wait_until(lambda: "SyntaxError" in output.read_text())
            dynamodb.put_item(TableName=table, Item=key("a"))
            wait_until(lambda: output.read_text().count("first 1") == 2)
            write(tmp_path, {"app.py": PRINTING.format(function="handler", word="second")})
            wait_until(lambda: "Redeployed" in output.read_text())
            dynamodb.put_item(TableName=table, Item=key("b"))
            wait_until(lambda: "second 1" in output.read_text())
        finally:
            watch.kill()


def test_deploying_on_a_new_stream_keeps_the_options(server, dynamodb, table, trigger, tmp_path):
    write(tmp_path, {"totals.py": "def handler(*_): pass"})
    trigger("deploy", "totals.py", "--table", table, "--report-failures")
    dynamodb.delete_table(TableName=table)
    dynamodb.create_table(**table_request(table))
    wait_until(lambda: status_on(server, table)["state"] == "ended")
    trigger("deploy", "totals.py", "--table", table)
    status = status_on(server, table)
    assert (status["state"], status["settings"]["FunctionResponseTypes"]) == (
        "running",
        ["ReportBatchItemFailures"],
    )


def test_a_node_project_with_a_local_package_around_the_data_folder(start_server, tmp_path):
    require("npm", "--version")
    files = {
        "package.json": '{"type": "module"}',
        "fn/package.json": '{"dependencies": {"word": "file:./word"}}',
        "fn/word/package.json": '{"name": "word", "version": "1.0.0"}',
        "fn/word/index.js": "module.exports = 'found'",
        "fn/index.js": "exports.handler = async () => require('word')",
        "lone/index.js": "exports.handler = async () => 'found'",
    }
    write(tmp_path, files)
    server = start_server()
    server.client().create_table(**table_request("things"))
    for folder in ("fn", "lone"):
        assert server.run("trigger", "deploy", tmp_path / folder, "--table", "things").returncode == 0
        assert server.run("trigger", "test", f"things-{folder}").stdout == '"found"\n'
