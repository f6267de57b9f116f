import base64
import hashlib
import json
import os
import stat
import subprocess
import sys
import zipfile

import pytest

from tests.support.functions import ROLE, create_function, create_mapping, dead_letters, invoke, zipped
from tests.support.server import clean_environment, wait_until
from tests.support.tables import invalid, refused, stream_arn

ECHO = "def handler(event, context): return event"


@pytest.fixture
def client(server):
    return server.lambda_client


def bad_value(message=""):
    return refused("InvalidParameterValueException", message)


def test_a_functions_life(server, client):
    code = zipped({"app.py": ECHO})
    created = client.create_function(
        FunctionName="life",
        Runtime="python3.9",
        Role=ROLE,
        Handler="app.handler",
        Code={"ZipFile": code},
        Tags={"team": "a"},
        TracingConfig={"Mode": "Active"},
    )
    arn = "arn:aws:lambda:us-east-1:000000000000:function:life"
    assert (created["FunctionArn"], created["Timeout"], created["MemorySize"]) == (arn, 3, 128)
    assert created["CodeSha256"] == base64.b64encode(hashlib.sha256(code).digest()).decode()
    client.get_waiter("function_active_v2").wait(FunctionName=arn)
    found = client.get_function(FunctionName="000000000000:function:life:$LATEST")
    assert (found["Tags"], found["Configuration"]["TracingConfig"]) == ({"team": "a"}, {"Mode": "Active"})
    assert server.admin.get(found["Code"]["Location"]).content == code
    with refused("ResourceConflictException"):
        create_function(server, ECHO, FunctionName="life")

    newer = zipped({"app.py": "import os\ndef handler(*_): return os.environ.get('COLOUR')"})
    client.update_function_code(FunctionName="life", ZipFile=newer, DryRun=True)
    assert invoke(server, "life", 7) == (False, 7)
    client.update_function_code(FunctionName="life", ZipFile=newer, RevisionId=created["RevisionId"])
    with refused("PreconditionFailedException"):
        client.update_function_configuration(FunctionName="life", Timeout=9, RevisionId=created["RevisionId"])
    client.update_function_configuration(FunctionName="life", Environment={"Variables": {"COLOUR": "red"}})
    assert invoke(server, "life") == (False, "red")
    client.update_function_configuration(FunctionName="life", Environment={"Variables": {}})
    assert invoke(server, "life") == (False, None)

    client.delete_function(FunctionName=arn)
    with refused("ResourceNotFoundException", arn):
        client.get_function_configuration(FunctionName="life")


def test_listing_goes_by_pages(server, client):
    names = {create_function(server, ECHO) for _ in range(5)}
    pages = client.get_paginator("list_functions").paginate(PaginationConfig={"PageSize": 2})
    listed = [function["FunctionName"] for page in pages for function in page["Functions"]]
    assert names <= set(listed)
    assert listed == sorted(set(listed))


def test_a_mappings_life(server, client, dynamodb, table):
    name, other = create_function(server, ECHO), create_function(server, ECHO)
    source = stream_arn(dynamodb, table)
    created = client.create_event_source_mapping(
        EventSourceArn=source, FunctionName=name, StartingPosition="LATEST"
    )
    expected = {
        "State": "Creating",
        "StateTransitionReason": "User action",
        "LastProcessingResult": "No records processed",
        "BatchSize": 100,
        "MaximumRetryAttempts": -1,
        "MaximumRecordAgeInSeconds": -1,
        "ParallelizationFactor": 1,
        "FunctionResponseTypes": [],
    }
    assert expected.items() <= created.items()
    with refused("ResourceConflictException", created["UUID"]):
        create_mapping(server, table, name)

    uuid = {"UUID": created["UUID"]}
    changes = {
        "BatchSize": 7,
        "MaximumRetryAttempts": 0,
        "MaximumRecordAgeInSeconds": 60,
        "FilterCriteria": {"Filters": [{"Pattern": '{"eventName": ["INSERT"]}'}]},
        "DestinationConfig": {"OnFailure": {"Destination": "arn:aws:sqs:us-east-1:000000000000:queue"}},
    }
    client.update_event_source_mapping(**uuid, **changes, FunctionName=other)
    (listed,) = client.list_event_source_mappings(EventSourceArn=source, FunctionName=other)[
        "EventSourceMappings"
    ]
    assert (changes | {"State": "Enabled"}).items() <= listed.items()
    cleared = client.update_event_source_mapping(**uuid, FilterCriteria={}, MaximumRetryAttempts=-1)
    assert ("FilterCriteria" in cleared, cleared["MaximumRetryAttempts"], cleared["BatchSize"]) == (
        False,
        -1,
        7,
    )

    assert client.delete_event_source_mapping(**uuid)["State"] == "Deleting"
    with refused("ResourceNotFoundException"):
        client.get_event_source_mapping(**uuid)


@pytest.mark.parametrize(
    ("members", "expectation"),
    [
        ({"BatchSize": 10_001}, lambda: invalid("batchSize")),
        ({"ParallelizationFactor": 11}, lambda: invalid("parallelizationFactor")),
        ({"Topics": ["a"]}, lambda: invalid("does not support the parameter Topics")),
        ({"MaximumRecordAgeInSeconds": 59}, lambda: bad_value("at least 60")),
        ({"StartingPosition": "AT_TIMESTAMP"}, lambda: bad_value("TRIM_HORIZON or LATEST")),
        ({"TumblingWindowInSeconds": 1, "ParallelizationFactor": 2}, lambda: bad_value("tumbling")),
        (
            {"FilterCriteria": {"Filters": [{"Pattern": '{"a": [{"cidr": "x"}]}'}]}},
            lambda: bad_value("pattern"),
        ),
        (
            {"EventSourceArn": "arn:aws:sqs:us-east-1:000000000000:queue"},
            lambda: bad_value("Stream not found"),
        ),
        ({"FunctionName": "missing"}, lambda: bad_value("Function does not exist")),
    ],
)
def test_a_bad_mapping_is_refused(server, table, members, expectation):
    with expectation():
        create_mapping(server, table, create_function(server, ECHO), **members)


@pytest.mark.parametrize(
    ("members", "expectation"),
    [
        ({"Runtime": "java21"}, lambda: bad_value("no runtime java21")),
        ({"Runtime": "provided.al2023"}, lambda: bad_value("named bootstrap")),
        ({"Publish": True}, lambda: bad_value("no versions")),
        ({"Environment": {"Variables": {"AWS_REGION": "x"}}}, lambda: bad_value("reserved: AWS_REGION")),
        ({"Environment": {"Variables": {"A=B": "x"}}}, lambda: bad_value("not a name")),
        ({"Environment": {"Variables": {"BIG": "x" * 4096}}}, lambda: bad_value("exceed")),
        ({"Code": {"ZipFile": b"not a zip"}}, lambda: bad_value("Could not unzip")),
        ({"Code": {"S3Bucket": "bucket"}}, lambda: invalid("S3Bucket")),
        ({"Layers": ["arn:aws:lambda:us-east-1:000000000000:layer:a:1"]}, lambda: invalid("layers")),
        ({"FunctionName": "../up"}, lambda: invalid("letters, digits")),
    ],
)
def test_a_bad_function_is_refused(server, members, expectation):
    with expectation():
        create_function(server, ECHO, **members)


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def test_a_zip_stays_inside_its_folder(server, tmp_path):
    escapes = [
        {"../../../../escaped": "x"},
        {"..\\..\\escaped": "x"},
        {str(tmp_path / "escaped"): "x"},
        {link("out"): str(tmp_path)},
        {link("out"): str(tmp_path), link("out/escaped"): "app.py"},
        {link("a"): "b/..", link("b"): "."},
    ]
    for files in escapes:
        with bad_value("outside its folder"):
            create_function(server, {"app.py": ECHO} | files)
    with bad_value("clash"):
        create_function(server, {link("out"): str(tmp_path), "out/escaped": "x"})
    assert not [*tmp_path.iterdir(), *server.data.parent.glob("escaped"), *server.data.glob("*/escaped")]
    assert (
        invoke(server, create_function(server, {"lib\\real.py": ECHO, link("app.py"): "lib/real.py"}), 1)[1]
        == 1
    )


def test_a_zip_cannot_expand_without_limit(server):
    bomb = zipped({"zeros": bytes(251 * 2**20)})
    with bad_value("Unzipped size"):
        create_function(server, ECHO, Code={"ZipFile": bomb})
    understated = bomb.replace((251 * 2**20).to_bytes(4, "little"), (1).to_bytes(4, "little"))
    with bad_value("Could not unzip"):
        create_function(server, ECHO, Code={"ZipFile": understated})


def test_a_package_may_be_larger_than_other_requests(server):
    name = create_function(server, {"app.py": ECHO, "ballast": os.urandom(20 * 2**20)})
    server.lambda_client.update_function_configuration(FunctionName=name, Timeout=9)
    assert invoke(server, name, 1) == (False, 1)
    server.lambda_client.delete_function(FunctionName=name)


def test_tags(server, client, table):
    function = client.get_function_configuration(FunctionName=create_function(server, ECHO))["FunctionArn"]
    mapping = client.get_event_source_mapping(UUID=create_mapping(server, table, function))
    for arn in (function, mapping["EventSourceMappingArn"]):
        client.tag_resource(Resource=arn, Tags={"a b": "1", "c": "2", "d": ""})
        client.untag_resource(Resource=arn, TagKeys=["a b", "unknown"])
        assert client.list_tags(Resource=arn)["Tags"] == {"c": "2", "d": ""}
        with bad_value("at most 50"):
            client.tag_resource(Resource=arn, Tags={str(n): "" for n in range(49)})


def test_invoke_options(server, client):
    name = create_function(
        server, "def handler(event, context):\n print('hi')\n return context.client_context.custom"
    )
    context = base64.b64encode('{"custom":\n{"é": "\\r\\n"}}'.encode()).decode()
    reply = client.invoke(FunctionName=name, LogType="Tail", ClientContext=context)
    assert (json.load(reply["Payload"]), base64.b64decode(reply["LogResult"])) == ({"é": "\r\n"}, b"hi\n")
    assert client.invoke(FunctionName=name, InvocationType="DryRun")["StatusCode"] == 204
    with refused("InvalidRequestContentException"):
        client.invoke(FunctionName=name, Payload=b"{")
    with refused("RequestTooLargeException"):
        invoke(server, name, "x" * 6 * 2**20)
    with refused("ResourceNotFoundException", ":live"):
        client.invoke(FunctionName=name, Qualifier="live")
    client.put_function_concurrency(FunctionName=name, ReservedConcurrentExecutions=0)
    with refused("TooManyRequestsException"):
        client.invoke(FunctionName=name)


def test_an_event_that_keeps_failing_is_a_dead_letter(server, client, recorder):
    name = create_function(server, recorder.source("raise OSError('down')"))
    assert client.invoke(FunctionName=name, InvocationType="Event", Payload=b'{"n": 1}')["StatusCode"] == 202
    (letter,) = wait_until(lambda: dead_letters(server, name))
    assert (letter["event"], letter["error"], recorder.events) == ({"n": 1}, "OSError: down", [{"n": 1}] * 3)


def test_every_route_that_runs_code_needs_the_admin_key(server, table):
    name = create_function(server, ECHO)
    uuid = create_mapping(server, table, name)
    consumer = server.admin.get("/v1/triggers", params={"table": table}).json()["triggers"][0]["consumer"]
    described = server.http.get("/openapi.json").json()["paths"]
    routes = [
        (method, path.format(name=name, letter_id="1"))
        for path, methods in described.items()
        for method in methods
        if path.startswith(("/v1/triggers", "/v1/dead-letters"))
    ]
    steering = f"/v1/tables/{table}/consumers/{consumer.replace('t', '%74', 1)}"
    routes += [("post", f"{steering}/pause"), ("post", f"{steering}/resume"), ("delete", steering)]
    assert len(routes) > 12
    for method, path in routes:
        assert server.http.request(method, path).status_code == 401, path
    assert server.http.post(f"{steering}/rewind", json={"to": "oldest"}).status_code == 401

    stranger = server.client("lambda")
    for call in (
        stranger.list_functions,
        stranger.list_event_source_mappings,
        lambda: stranger.invoke(FunctionName=name),
        lambda: stranger.list_tags(Resource=name),
        lambda: stranger.delete_event_source_mapping(UUID=uuid),
    ):
        with refused("UnrecognizedClientException", "needs the admin key"):
            call()


def test_the_aws_cli(server, tmp_path):
    (tmp_path / "code.zip").write_bytes(zipped({"app.py": ECHO}))
    key_id, secret = server.admin_key
    environment = clean_environment(
        AWS_ENDPOINT_URL=server.url,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ACCESS_KEY_ID=key_id,
        AWS_SECRET_ACCESS_KEY=secret,
    )
    for arguments in (
        f"create-function --runtime python3.12 --role {ROLE} --handler app.handler --zip-file fileb://code.zip",
        "invoke --payload [1] result.json",
    ):
        command = [sys.executable, "-m", "awscli", "lambda", *arguments.split(), "--function-name", "by-cli"]
        subprocess.run(command, env=environment, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "result.json").read_text() == "[1]"
