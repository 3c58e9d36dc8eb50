"""A thread stays locked while it is copied, for as long as the official saver takes."""

import asyncio

import pytest

from langgraph_checkpoint_headers import ShadowSaver
from langgraph_checkpoint_headers.postgres import database
from langgraph_checkpoint_headers.switching.official import Official
from tests.support.checkpoints import on, put, values


@pytest.fixture
def slow_reads(monkeypatch):
    """Scales the server's idle limit down, and makes the first read of a thread outlast it."""
    sql, contents, reads = database.Database.sql, Official.contents, []

    async def slow_contents(self, thread_id):
        await asyncio.sleep(0 if reads else 0.9)
        reads.append(thread_id)
        return await contents(self, thread_id)

    def with_short_limit(self, name):
        text = sql(self, name)
        assert name != "begin" or "'20s'" in text
        return text.replace("'20s'", "'600ms'")

    monkeypatch.setattr(database, "_HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(database.Database, "sql", with_short_limit)
    monkeypatch.setattr(Official, "contents", slow_contents)
    return reads


@pytest.mark.parametrize("way", ["import", "export", "old", "new"])
async def test_copy_outlasts_the_limit_on_idle_transactions(
    saver, old, bring_in, send_out, slow_reads, caplog, way
):
    source, target = (saver, old) if way == "export" else (old, saver)
    await put(source, on(), {"n": 1})
    if way in ("old", "new"):
        await ShadowSaver(old, saver, way).aget_tuple(on())
    else:
        await (bring_in if way == "import" else send_out)()
    assert await values(target, on()) == {"n": 1}
    assert slow_reads and "Retrying" not in caplog.text
