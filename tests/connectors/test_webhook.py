import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from harness import free_ports
from streamdb.model.connectors import ConnectorSpec
from streamdb_connectors.ends import FarEnd
from tests.support.connectors import assert_rebuilds, create, refusal_of, status
from tests.support.events import put
from tests.support.functions import dead_letters, wait_for
from tests.support.server import wait_until
from tests.support.tables import table_request

SECRETS = [f"whsec_{letter * 32}" for letter in "AB"]


class Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((time.monotonic(), self.path, dict(self.headers), body))
        code, headers = next(self.server.answers, (204, {}))
        self.send_response(code)
        for name, value in (headers | {"content-length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.requests, receiver.answers = [], iter(())
        receiver.url = f"http://127.0.0.1:{receiver.server_port}/hooks/a-token?also=a-token"
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        yield receiver
        receiver.shutdown()


def batches(hook):
    return ["".join(each["after"]["pk"] for each in json.loads(body)["data"]) for *_, body in hook.requests]


def test_batches_are_ordered_and_signed(server, table, hook):
    put(server, table, *"abcde")
    done = server.run(
        "connector",
        "create",
        table,
        "--table",
        table,
        "--to",
        hook.url,
        "--start",
        "oldest",
        "-o",
        "batch-size=2",
    )
    secret = done.stdout.splitlines()[0].split()[-1]
    wait_for(server, table)
    assert batches(hook) == ["ab", "cd", "e"]
    payloads = [Webhook(secret).verify(body, headers) for _, _, headers, body in hook.requests]
    assert {each["type"] for each in payloads} == {"streamdb.changes"}
    assert_rebuilds([change for each in payloads for change in each["data"]], [{"pk": pk} for pk in "abcde"])
    assert len({headers["webhook-id"] for _, _, headers, _ in hook.requests}) == 3

    shown = "".join(server.run("connector", *command).stdout for command in (["list"], ["status", table]))
    assert "secret=***" in shown and secret not in shown and "a-token" not in shown


def test_a_secret_is_replaced_with_both_in_use(server, table, hook, monkeypatch):
    create(server, table, to=hook.url, options={"secret": SECRETS[0]})
    options = {"secret": " ".join(SECRETS), "authorization": "Bearer abcdef"}
    server.admin.patch(f"/v1/connectors/{table}", json={"options": options}).raise_for_status()
    put(server, table, "a")
    wait_for(server, table)
    ((_, _, headers, body),) = hook.requests
    assert all(Webhook(secret).verify(body, headers) for secret in SECRETS)
    assert headers["authorization"] == "Bearer abcdef"


def test_retries_keep_their_id_wait_as_asked_and_follow_no_redirect(server, table, hook):
    hook.answers = iter([(429, {"retry-after": "1"}), (307, {"location": "/elsewhere"})])
    create(server, table, to=hook.url)
    put(server, table, "a")
    wait_until(lambda: hook.requests)
    put(server, table, "b")
    wait_for(server, table)
    assert batches(hook) == ["a", "a", "a", "b"]
    times, paths, headers, _ = zip(*hook.requests, strict=True)
    assert times[1] - times[0] >= 1
    assert set(paths) == {"/hooks/a-token?also=a-token"}
    assert len({each["webhook-id"] for each in headers[:3]}) == 1


def test_what_keeps_failing_is_a_dead_letter_until_it_is_redriven(server, table, hook):
    hook.answers = iter([(500, {})] * 2 + [(204, {}), (400, {})])
    put(server, table, *"ab")
    create(server, table, to=hook.url, start="oldest", options={"retries": "1", "batch_size": "1"})
    wait_for(server, table)
    (letter,) = dead_letters(server, f"connector:{table}")
    assert (letter["attempts"], letter["error"]) == (2, "The webhook answered 500")
    assert status(server, table)["dead_letters"] == 1

    assert "answered 400" in server.run("dead-letters", "redrive", letter["id"]).stderr
    assert server.run("dead-letters", "redrive", "--connector", table).returncode == 0
    assert batches(hook) == ["a", "a", "b", "a", "a"]
    assert status(server, table)["dead_letters"] == 0


def test_gone_pauses_it(server, table, hook):
    hook.answers = iter([(410, {})])
    create(server, table, to=hook.url)
    put(server, table, "a")
    wait_until(lambda: status(server, table)["state"] == "paused")
    assert server.run("connector", "resume", table).returncode == 0
    wait_for(server, table)
    assert batches(hook) == ["a", "a"]


def test_a_batch_that_was_not_accepted_comes_again_after_a_crash(start_server, hook):
    hook.answers, server = itertools.repeat((503, {})), start_server()
    server.client().create_table(**table_request("things"))
    create(server, "things", to=hook.url.replace("//", "//ada:a-password@"))
    put(server, "things", "a")
    wait_until(lambda: status(server, "things")["error"])
    server.kill()
    assert "held up" in server.stderr and "a-token" not in server.stderr and "a-password" not in server.stderr
    hook.answers, count = iter(()), len(hook.requests)
    wait_for(start_server(), "things")
    assert len(hook.requests) > count
    assert len({headers["webhook-id"] for _, _, headers, _ in hook.requests}) == 1


def test_refusals_name_no_secret(server, table, hook):
    unreachable = refusal_of(server, table, to=f"http://ada:a-password@127.0.0.1:{free_ports(1)[0]}/a-token")
    assert "Cannot reach" in unreachable and "a-token" not in unreachable and "a-password" not in unreachable
    short = refusal_of(server, table, to=hook.url, options={"secret": "whsec_c2hvcnQ="})
    assert "24 to 64 bytes" in short and "c2hvcnQ" not in short
    assert "a-token" not in refusal_of(server, table, to="http:///a-token")
    assert "must begin with" in refusal_of(server, table, to="ftp://127.0.0.1/")


def test_secrets_that_a_library_quotes_are_hidden():
    url = "http://ada:a%20password@127.0.0.1/a-token?key=a-query"
    far_end = FarEnd(ConnectorSpec(b"id", "link", url, False, "flat", {"secret": SECRETS[0]}))
    shown = far_end.explain(OSError(f"{url} refused a password and {SECRETS[0]}"))
    assert shown == "OSError: http://***@127.0.0.1***?*** refused *** and ***"
