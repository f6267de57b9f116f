"""The simulation's faults, with real servers and real connections."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from harness.proxy import Proxy
from tests.support.functions import wait_for
from tests.support.regions import AP, EU, PEER_KEY, US, add_replica
from tests.support.tables import (
    all_items,
    all_records,
    assert_stream_rebuilds,
    key,
    stream_arn,
    table_request,
)

REGIONS = US, EU, AP


def write_some(server, generator, marks):
    for _ in range(30):
        path = f"/v1/tables/things/items/{generator.randrange(40)}"
        is_delete = generator.random() < 0.3
        reply = server.http.delete(path) if is_delete else server.http.put(path, json={"mark": next(marks)})
        assert reply.is_success
    server.http.put(f"/v1/tables/things/items/only-{next(marks)}", json={}).raise_for_status()


def test_regions_agree_after_broken_links_and_kills(start_server, tmp_path):
    generator, marks, servers = random.Random(6), itertools.count(), {}
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        proxies = {pair: stack.enter_context(closing(Proxy())) for pair in itertools.permutations(REGIONS, 2)}

        def start(region):
            peers = [
                f"--peer={to}={proxy.url}" for (source, to), proxy in proxies.items() if source == region
            ]
            servers[region] = start_server("--region", region, *peers, data=tmp_path / region, env=PEER_KEY)
            for source in set(REGIONS) - {region}:
                proxies[source, region].target_port = servers[region].port

        list(pool.map(start, REGIONS))
        servers[US].client().create_table(**table_request("things"))
        for region in (EU, AP):
            add_replica(servers[US], "things", region)

        for number in range(12):
            for proxy in proxies.values():
                proxy.break_chance = generator.choice([0, 0.05, 0.3, 1])
                proxy.delay_seconds = generator.choice([0, 0.002, 0.05])
            seeds = [random.Random(generator.random()) for _ in REGIONS]
            list(pool.map(write_some, servers.values(), seeds, itertools.repeat(marks)))
            if number % 3 == 1:
                servers[region := generator.choice(REGIONS)].kill()
                start(region)

        for proxy in proxies.values():
            proxy.break_chance = proxy.delay_seconds = 0
        for server in servers.values():
            wait_for(server, "things")
        contents = [all_items(server.client().scan, TableName="things") for server in servers.values()]
        assert contents[0] == contents[1] == contents[2]
        assert sum(item == key(item["pk"]["S"]) for item in contents[0]) == 36
        for server in servers.values():
            records = all_records(server.client("dynamodbstreams"), stream_arn(server.client(), "things"))
            assert_stream_rebuilds(records, contents[0])
            replicas = server.admin.get("/v1/tables/things/replicas").json()["replicas"]
            assert "ERROR" not in server.stderr and len(replicas) == 2
