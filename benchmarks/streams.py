"""GetRecords, side by side. dynalite has no streams."""

from benchmarks import report, workloads, wrk
from benchmarks.servers import Server, running


def run(peers: list[str], seconds: int) -> None:
    rates = {}
    for name in ("streamdb", *(peer for peer in peers if peer != "dynalite")):
        with running(name) as server:
            request = {"ShardIterator": _oldest_iterator(server), "Limit": 1000}
            page_records = len(server.call("GetRecords", request)["Records"])
            result = wrk.run(server, wrk.Load.of("GetRecords", [request]), connections=4, seconds=seconds)
            rates[name] = result.per_second * page_records
    rows = [[name, f"{rate:,.0f}", report.ratio(rates["streamdb"], rate)] for name, rate in rates.items()]
    report.table("GetRecords, full pages, 4 connections", ["", "records/s", "streamdb's ratio"], rows)


def _oldest_iterator(server: Server) -> str:
    stream = {"StreamArn": workloads.create_table(server, stream=True)["LatestStreamArn"]}
    workloads.fill(server)
    shard = server.call("DescribeStream", stream)["StreamDescription"]["Shards"][0]
    request = stream | {"ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
    return str(server.call("GetShardIterator", request)["ShardIterator"])
