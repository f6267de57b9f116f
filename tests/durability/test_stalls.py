import pytest
import rocksdict

from streamdb.model.errors import Throttled
from tests.support.node import running_node
from tests.support.tables import assert_stream_rebuilds


async def test_a_write_stall_is_a_throttle_and_reads_go_on(tmp_path):
    """Without background threads RocksDB cannot flush, so its write buffers really fill."""
    threads = rocksdict.Env()
    async with running_node(tmp_path, cache_size="16MB") as node:
        arn = await node.create_table()
        threads.set_background_threads(0)
        threads.set_high_priority_background_threads(0)
        try:
            with pytest.raises(Throttled):
                for n in range(1000):
                    await node.put(str(n), "x" * 100_000)
            assert await node.get("0") and await node.get(str(n)) is None
        finally:
            threads.set_background_threads(3)
            threads.set_high_priority_background_threads(1)
        node.folder.store.flush()
        await node.put("after")
        records = await node.records(arn)
        assert len(records) == n + 1
        assert_stream_rebuilds(records, await node.items())
