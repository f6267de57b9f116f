"""A server under comparison, and keeping its tables the same as the others'."""

import http.client
import json
import time
from contextlib import ExitStack
from itertools import islice

from benchmarks.servers import HEADERS, running, target_of
from tests.differential import tables
from tests.differential.answers import Answer, state_of
from tests.differential.dice import KEYS

_SETTLE_ATTEMPTS = 500


class Subject(ExitStack):
    def __init__(self, name, *options):
        super().__init__()
        self.name, self._options = name, options

    def start(self):
        """Or start again: some requests crash a peer, hang it or corrupt its tables."""
        self.close()
        server = self.enter_context(running(self.name, *self._options))
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=5)
        for table in KEYS:
            self._create(table)
        return self

    def answer(self, operation, request):
        if operation in tables.GENERATORS:
            self._create(tables.SCRATCH)
        answer = self._send(operation, request)
        if operation in tables.GENERATORS:
            self._drop_all_but(KEYS)
        elif not ("Get" in operation or operation in ("Query", "Scan")):
            answer.state = {table: state_of(self._items(table)) for table in KEYS}
        return answer

    def fill(self, items_by_table):
        for table, items in items_by_table.items():
            keys = [{name: item[name] for name in KEYS[table]} for item in self._items(table)]
            self._write(table, ({"DeleteRequest": {"Key": key}} for key in keys))
            self._write(table, ({"PutRequest": {"Item": item}} for item in items))

    def _write(self, table, requests):
        while batch := list(islice(requests, 25)):
            self._call("BatchWriteItem", {"RequestItems": {table: batch}})

    def _items(self, table):
        return self._call("Scan", {"TableName": table})["Items"]

    def _create(self, table):
        self._call("CreateTable", tables.definition_of(table))
        self._until(
            lambda: self._call("DescribeTable", {"TableName": table})["Table"]["TableStatus"] == "ACTIVE"
        )

    def _drop_all_but(self, kept):
        def is_done():
            unwanted = set(self._call("ListTables", {})["TableNames"]).difference(kept)
            for table in unwanted:
                self._send("DeleteTable", {"TableName": table})
            return not unwanted

        self._until(is_done)

    def _until(self, condition):
        for _ in range(_SETTLE_ATTEMPTS):
            if condition():
                return
            time.sleep(0.002)
        raise RuntimeError(f"{self.name}'s tables did not settle")

    def _call(self, operation, request):
        answer = self._send(operation, request)
        if answer.status != 200:
            raise RuntimeError(f"{self.name} refused {operation}: {answer.body}")
        return answer.body

    def _send(self, operation, request):
        headers = HEADERS | {"X-Amz-Target": target_of(operation)}
        self._connection.request("POST", "/", json.dumps(request).encode(), headers)
        response = self._connection.getresponse()
        body = json.loads(response.read() or "{}")
        return Answer(response.status, body or {})
