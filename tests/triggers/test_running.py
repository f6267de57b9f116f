"""Handlers' processes: the runtimes, what they are given, and what they are held to."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.functions import create_function, create_mapping, dead_letters, invoke, keys_in, wait_for
from tests.support.server import wait_until
from tests.support.tables import key, refused, table_request
from tests.support.tools import require

PID = "import os\ndef handler(event, context): return os.getpid()"
EVALUATING = """
import os, subprocess, sys, time
def handler(event, context):
    return eval(event)
"""
AWSLAMBDARIC = f'#!/bin/sh\nexec "{sys.executable}" -m awslambdaric "$_HANDLER"\n'


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_process_stays_warm_and_is_replaced_when_it_dies(server):
    name = create_function(server, PID)
    _, pid = invoke(server, name)
    assert invoke(server, name) == (False, pid)
    psutil.Process(pid).kill()
    wait_until(lambda: not psutil.pid_exists(pid))
    failed, successor = invoke(server, name)
    assert not failed
    assert successor != pid


@pytest.mark.parametrize("files", [{}, {"bootstrap": AWSLAMBDARIC}], ids=["own", "awslambdaric"])
def test_the_python_runtime_behaves_as_awss_own(server, files):
    source = """
        import decimal, logging
        def handler(event, context):
            logging.warning("careful")
            if event == "raise":
                raise KeyError("gone")
            if event == "unfit":
                return {1, 2}
            return [
                context.function_name, context.function_version, context.memory_limit_in_mb,
                context.invoked_function_arn, context.log_group_name, len(context.aws_request_id),
                0 < context.get_remaining_time_in_millis() <= 60_000, context.identity.cognito_identity_id,
                {2: decimal.Decimal("1" * 30)}, event,
            ]
    """
    name = create_function(server, {"app.py": source} | files, Runtime="provided" if files else "python3.13")
    arn = f"arn:aws:lambda:us-east-1:000000000000:function:{name}"
    expected = [name, "$LATEST", "128", arn, f"/aws/lambda/{name}", 36, True, None, {"2": int("1" * 30)}, "é"]
    assert invoke(server, name, "é") == (False, expected)
    failed, error = invoke(server, name, "raise")
    assert (failed, error["errorType"], error["errorMessage"]) == (True, "KeyError", "'gone'")
    assert "app.py" in error["stackTrace"][0]
    assert invoke(server, name, "unfit")[1]["errorType"] == "Runtime.MarshalError"
    assert "[WARNING]" in server.admin.get(f"/v1/triggers/{name}/logs").text


@pytest.mark.parametrize("files", [{}, {"bootstrap": AWSLAMBDARIC}], ids=["own", "awslambdaric"])
@pytest.mark.parametrize(
    ("source", "error_type"),
    [
        ("import missing_package", "Runtime.ImportModuleError"),
        ("def handler(:", "Runtime.UserCodeSyntaxError"),
        ("other = 1", "Runtime.HandlerNotFound"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_failure_to_start_is_the_invocations_error(server, files, source, error_type):
    name = create_function(server, {"app.py": source} | files, Runtime="provided" if files else "python3.13")
    failed, error = invoke(server, name)
    assert (failed, error["errorType"]) == (True, error_type)


def test_an_async_handler_keeps_its_event_loop(server):
    source = """
        import asyncio
        loop = asyncio.get_event_loop()
        async def handler(event, context):
            await asyncio.sleep(0)
            return asyncio.get_running_loop() is loop
    """
    name = create_function(server, {"pkg/app.py": source}, Handler="pkg/app.handler")
    assert [invoke(server, name) for _ in range(2)] == [(False, True)] * 2


def test_forked_children_share_their_memory_and_a_scratch_folder_ends_with_its_process(server):
    source = """
        import multiprocessing, os, time
        held = b"x" * 2**26
        def handler(event, context):
            multiprocessing.Manager().shutdown()
            children = [multiprocessing.Process(target=time.sleep, args=[1.2]) for _ in range(4)]
            [child.start() for child in children], [child.join() for child in children]
            return os.environ["TMPDIR"]
    """
    name = create_function(server, source, MemorySize=200)
    failed, folder = invoke(server, name)
    assert not failed, folder
    server.lambda_client.delete_function(FunctionName=name)
    wait_until(lambda: not Path(folder).exists())


def test_a_powertools_batch_processor(server, dynamodb, table):
    source = """
        from aws_lambda_powertools import Logger
        from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
        from aws_lambda_powertools.utilities.parser.models import DynamoDBStreamRecordModel

        processor, logger = BatchProcessor(EventType.DynamoDBStreams, DynamoDBStreamRecordModel), Logger()

        def handle_record(record):
            assert record.dynamodb.NewImage["pk"] != "c"

        @logger.inject_lambda_context
        def handler(event, context):
            return process_partial_response(event, handle_record, processor, context)
    """
    for pk in "abcd":
        dynamodb.put_item(TableName=table, Item=key(pk))
    name = create_function(server, {"app.py": source, "bootstrap": AWSLAMBDARIC}, Runtime="provided.al2023")
    create_mapping(
        server, table, name, FunctionResponseTypes=["ReportBatchItemFailures"], MaximumRetryAttempts=0
    )
    wait_for(server, table)
    assert [keys_in(letter["event"]) for letter in dead_letters(server, name)] == [["c", "d"]]


def test_a_bootstrap_in_shell(server):
    require("curl", "--version")
    bootstrap = """
        #!/bin/sh
        api="http://$AWS_LAMBDA_RUNTIME_API/2018-06-01/runtime/invocation"
        while true; do
          curl -sS -D "$TMPDIR/head" -o "$TMPDIR/event" "$api/next"
          id=$(grep -i request-id "$TMPDIR/head" | tr -d '\\r' | cut -d' ' -f2)
          curl -sS --data-binary "@$TMPDIR/event" "$api/$id/response"
        done
    """
    name = create_function(server, {"bootstrap": bootstrap}, Runtime="provided")
    for event in (1, "x" * 2_000_000):
        assert invoke(server, name, event) == (False, event)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"app.js": "exports.handler = async (event, context) => [event, context.functionVersion]"},
            [1, "$LATEST"],
        ),
        ({"app.mjs": "await 0; export const handler = async (event) => event + 1"}, 2),
        ({"app.js": "export const handler = async () => 3", "package.json": '{"type": "module"}'}, 3),
        ({"app.cjs": "exports.handler = (event, context, done) => { setTimeout(done, 5, null, 4) }"}, 4),
        ({"app.js": "exports.handler = (event) => 5"}, 5),
        ({"app.js": "exports.handler = async (event, context, done) => { done(null, 6) }"}, 6),
        ({"app.js": "exports.handler = (event) => { setTimeout(() => {}, 5) }"}, None),
    ],
)
def test_node_handlers(server, files, expected):
    require("node", "--version")
    name = create_function(server, files, Runtime="nodejs20.x")
    assert [invoke(server, name, 1) for _ in range(2)] == [(False, expected)] * 2


@pytest.mark.parametrize(
    ("source", "error_type"),
    [
        ("exports.handler = async () => { throw new RangeError('x') }", "RangeError"),
        ("exports.handler = (event, context, done) => done('text')", "string"),
        ("exports.handler = () => new Promise(() => {})", "Runtime.ExitError"),
        (
            "exports.handler = () => { Promise.reject(new Error('unheard')) }",
            "Runtime.UnhandledPromiseRejection",
        ),
        ("require('missing-package')", "Runtime.ImportModuleError"),
        ("exports.handler = (", "Runtime.UserCodeSyntaxError"),
        ("", "Runtime.HandlerNotFound"),
    ],
)
def test_node_failures(server, source, error_type):
    require("node", "--version")
    failed, error = invoke(server, create_function(server, {"app.js": source}, Runtime="nodejs22.x"))
    assert (failed, error["errorType"]) == (True, error_type)


@pytest.mark.parametrize(
    ("expression", "error_type", "members"),
    [
        ("time.sleep(60)", "Sandbox.Timedout", {"Timeout": 1}),
        ("len(b'x' * 200_000_000)", "Runtime.OutOfMemory", {}),
        (
            "subprocess.run([sys.executable, '-c', 'import time; _ = b\"x\" * 2**28; time.sleep(50)'])",
            "Runtime.OutOfMemory",
            {},
        ),
        ("os._exit(3)", "Runtime.ExitError", {}),
        ("__import__('threading').Timer(600, print).start() or sys.exit()", "Runtime.ExitError", {}),
        ("'x' * 7_000_000", "Function.ResponseSizeTooLarge", {}),
        ("'x' * 20_000_000", "Function.ResponseSizeTooLarge", {}),
    ],
)
def test_limits_are_enforced_and_the_next_call_works(server, expression, error_type, members):
    name = create_function(server, EVALUATING, **members)
    failed, error = invoke(server, name, expression)
    assert (failed, error["errorType"]) == (True, error_type)
    assert invoke(server, name, "1 + 1") == (False, 2)


def test_logs_are_bounded_and_keep_their_end(server):
    name = create_function(server, EVALUATING)
    invoke(server, name, "[print('x' * 20_000_000), print('the end', end='')]")
    text = "".join(entry["text"] for entry in server.admin.get(f"/v1/triggers/{name}/logs").json()["entries"])
    assert len(text) <= 2**20
    assert text.endswith("the end\n")


@pytest.mark.parametrize("ending", ["timeout", "delete", "stop", "kill"])
def test_no_orphan_is_left(start_server, ending):
    server = start_server()
    name = create_function(server, EVALUATING, Timeout=2 if ending == "timeout" else 60)
    _, pids = invoke(server, name, "[os.getpid(), subprocess.Popen(['sleep', '600']).pid]")
    assert all(map(is_running, pids))
    pids += [
        child.pid for child in psutil.Process(server.process.pid).children() if ending in ("stop", "kill")
    ]
    if ending == "timeout":
        invoke(server, name, "time.sleep(60)")
    elif ending == "delete":
        server.lambda_client.delete_function(FunctionName=name)
    else:
        getattr(server, ending)()
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("options", [(), ("--auth", "required")])
def test_a_handler_gets_a_key_for_items_and_none_of_the_servers_secrets(start_server, options):
    secrets = {
        "STREAMDB_ADMIN_KEY": "admin:top-secret",
        "AWS_SECRET_ACCESS_KEY": "top-secret",
        "OTHER": "top-secret",
    }
    server = start_server(*options, env=secrets)
    server.lambda_client = server.client("lambda", ("admin", "top-secret"))
    dynamodb = server.client(key=("admin", "top-secret"))
    dynamodb.create_table(**table_request("things"))
    source = """
        import os, boto3
        def handler(event, context):
            boto3.client("dynamodb").put_item(TableName="things", Item={"pk": {"S": "from the handler"}})
            return dict(os.environ)
    """
    name = create_function(server, source)
    failed, environment = invoke(server, name)
    assert not failed, environment
    assert "top-secret" not in str(environment)

    handler_key = environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"]
    as_handler = server.client(key=handler_key)
    assert as_handler.scan(TableName="things")["Items"] == [key("from the handler")]
    with refused("AccessDeniedException"):
        as_handler.delete_table(TableName="things")
    with refused("AccessDeniedException"):
        server.client("lambda", handler_key).list_functions()
    bearer = {"Authorization": "Bearer " + ":".join(handler_key)}
    assert server.http.delete("/v1/tables/things", headers=bearer).status_code == 403

    server.lambda_client.delete_function(FunctionName=name)
    if options:
        with refused("UnrecognizedClientException"):
            as_handler.scan(TableName="things")


def test_only_the_handler_can_use_its_runtime_api(server):
    name = create_function(server, EVALUATING)
    host, port = invoke(server, name, "os.environ['AWS_LAMBDA_RUNTIME_API']")[1].split(":")
    with socket.create_connection((host, int(port)), timeout=30) as stranger:
        assert stranger.recv(1) == b""
    assert invoke(server, name, "1") == (False, 1)


def test_functions_share_a_bounded_number_of_processes(start_server, tmp_path):
    server = start_server("--max-handlers", "2")
    hanging_source = f"""
        import os, time
        def handler(*_):
            print("x", end="", file=open({str(tmp_path / "began")!r}, "a"), flush=True)
            while not os.path.exists({str(tmp_path / "release")!r}):
                time.sleep(0.01)
            return 1
    """
    hog = create_function(server, hanging_source)
    others = [create_function(server, EVALUATING) for _ in range(3)]
    with ThreadPoolExecutor(3) as callers:
        hanging = [callers.submit(invoke, server, hog) for _ in range(3)]
        wait_until((tmp_path / "began").exists)
        pids = [invoke(server, name, "os.getpid()")[1] for name in others]
        wait_until(lambda: list(map(is_running, pids)) == [False, False, True])
        assert (tmp_path / "began").read_text() == "x"
        (tmp_path / "release").touch()
        assert [each.result() for each in hanging] == [(False, 1)] * 3
