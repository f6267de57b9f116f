"""Server-sent events, read as a program in any language would."""

import json
from contextlib import contextmanager
from itertools import islice


class Events:
    def __init__(self, response):
        self._lines = response.iter_lines()
        self.greeting = self.next_event()
        assert self.greeting["event"] == "ready"

    def next_event(self):
        event = dict(line.split(": ", 1) for line in iter(self._lines.__next__, ""))
        return {"event": "change"} | event | {"data": json.loads(event["data"])}

    def take(self, count):
        """The next events that are not heartbeats."""
        return list(
            islice((event for event in iter(self.next_event, None) if event["event"] != "heartbeat"), count)
        )

    def until_heartbeat(self):
        """Skips one heartbeat, which may be from before the caller's last step."""
        events, heartbeats = [], 0
        while heartbeats < 2:
            event = self.next_event()
            heartbeats += event["event"] == "heartbeat"
            events += [event] * (event["event"] != "heartbeat")
        return events


@contextmanager
def events_of(server, table, last_event_id=None, **parameters):
    headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
    with server.http.stream(
        "GET", f"/v1/tables/{table}/changes", params=parameters, headers=headers
    ) as response:
        assert response.status_code == 200, response.read()
        yield Events(response)


def put(server, table, *names, **attributes):
    for name in names:
        server.http.put(f"/v1/tables/{table}/items/{name}", json=attributes).raise_for_status()
