"""Handlers for tests, and ways to deploy them and to see what they were given."""

import io
import itertools
import json
import textwrap
import zipfile

from tests.support.tables import stream_arn

ROLE = "arn:aws:iam::000000000000:role/any"
_numbers = itertools.count()

# Writes each event to a file, and then runs the test's own lines.
_RECORDING = """
import json, os, time
def handler(event, context):
    with open({path!r}, "a") as file:
        file.write(json.dumps(event) + "\\n")
    records = event.get("Records", [])
    keys = [record["dynamodb"]["Keys"]["pk"]["S"] for record in records]
    numbers = [record["dynamodb"]["SequenceNumber"] for record in records]
{body}
"""


def zipped(files):
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, textwrap.dedent(text).lstrip("\n") if isinstance(text, str) else text)
    return package.getvalue()


def create_function(server, files, **members):
    name = members.setdefault("FunctionName", f"function-{next(_numbers)}")
    code = {"ZipFile": zipped({"app.py": files} if isinstance(files, str) else files)}
    defaults = {"Runtime": "python3.12", "Role": ROLE, "Handler": "app.handler", "Code": code, "Timeout": 60}
    server.lambda_client.create_function(**defaults | members)
    return name


def invoke(server, name, event=None, **members):
    """Returns whether it failed, and its result."""
    reply = server.lambda_client.invoke(FunctionName=name, Payload=json.dumps(event), **members)
    return "FunctionError" in reply, json.loads(reply["Payload"].read())


def create_mapping(server, table, function, **members):
    source = stream_arn(server.client(), table)
    request = {"EventSourceArn": source, "FunctionName": function, "StartingPosition": "TRIM_HORIZON"}
    return server.lambda_client.create_event_source_mapping(**request | members)["UUID"]


def wait_for(server, table):
    reply = server.http.post("/v1/wait", params={"table": table, "timeout_seconds": 50})
    assert reply.status_code == 204, reply.text


def dead_letters(server, function):
    listed = server.admin.get("/v1/dead-letters", params={"source": function}).json()["dead_letters"]
    return [server.admin.get(f"/v1/dead-letters/{letter['id']}").json() for letter in listed]


def keys_in(event):
    return [record["dynamodb"]["Keys"]["pk"]["S"] for record in event["Records"]]


class Recorder:
    def __init__(self, folder):
        self.path = folder / f"events-{next(_numbers)}.jsonl"
        self.path.touch()

    def source(self, body="pass"):
        return _RECORDING.format(path=str(self.path), body=textwrap.indent(textwrap.dedent(body), "    "))

    @property
    def events(self):
        return list(map(json.loads, self.path.read_text().split("\n")[:-1]))

    @property
    def records(self):
        return [record for event in self.events for record in event["Records"]]

    @property
    def batches(self):
        """Each as its keys, joined."""
        return ["".join(keys_in(event)) for event in self.events]
