"""The official saver, with its tables in the test's schema."""

from contextlib import asynccontextmanager

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from tests.support.graphs import plain, thread


def official_url(url, schema):
    return f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"


@asynccontextmanager
async def open_official(url, serde=None):
    async with AsyncPostgresSaver.from_conn_string(url, serde=serde) as saver:
        await saver.setup()
        yield saver


async def everything(saver, thread_id="t"):
    """A thread's whole history, to compare between savers."""
    return [
        (each.config, each.parent_config, _checkpoint(each), plain(each.metadata), _writes(each))
        async for each in saver.alist(thread(thread_id))
    ]


def _checkpoint(saved):
    # The official saver also gives a snapshot to later checkpoints of its version. They count it.
    counters = saved.metadata.get("counters_since_delta_snapshot", {})
    counted = [name for name, counts in counters.items() if any(counts)]
    values = {k: v for k, v in saved.checkpoint["channel_values"].items() if k not in counted}
    return saved.checkpoint | {"channel_values": values}


def _writes(saved):
    # The official saver keeps an earlier resume when the task's output comes with a later one.
    return [write for write in saved.pending_writes if write[1] != "__resume__"]
