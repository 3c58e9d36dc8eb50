"""Savers that only hold references: what a run costs with no saving at all."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from langgraph_checkpoint_headers.conventions import has_work_left
from langgraph_checkpoint_headers.keys import make_config


class FloorSaver(BaseCheckpointSaver):
    def __init__(self):
        super().__init__()
        self._saved = {}
        self._writes = defaultdict(list)

    def emptied(self):
        return type(self)()

    def get_tuple(self, config):
        key = _key(config)
        if key not in self._saved:
            return None
        config, *rest = self._saved[key]
        return CheckpointTuple(config, *rest, self._writes[_key(config)])

    def put(self, config, checkpoint, metadata, new_versions):
        thread_id, namespace, parent_id = _key(config)
        own = make_config(thread_id, namespace, checkpoint["id"])
        saved = own, checkpoint, metadata, parent_id and make_config(*_key(config))
        self._saved[_key(own)] = self._saved[thread_id, namespace, None] = saved
        return own

    def put_writes(self, config, writes, task_id, task_path=""):
        self._writes[_key(config)] += [(task_id, *write) for write in writes]

    async def aget_tuple(self, config):
        return self.get_tuple(config)

    async def aput(self, config, checkpoint, metadata, new_versions):
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.put_writes(config, writes, task_id, task_path)

    async def aget_delta_channel_history(self, *, config, channels):
        return self.get_delta_channel_history(config=config, channels=channels)


def _key(config):
    given = config["configurable"]
    return given["thread_id"], given.get("checkpoint_ns", ""), given.get("checkpoint_id")


class DurableFloorSaver(FloorSaver):
    """Adds the least that any durable saver does: an empty commit for each put, and a round trip
    for each load."""

    def __init__(self, connections):
        super().__init__()
        self._connections = connections

    async def aget_tuple(self, config):
        await self._run("SELECT")
        return self.get_tuple(config)

    async def aput(self, config, checkpoint, metadata, new_versions):
        await self._run("INSERT INTO floor DEFAULT VALUES")
        return self.put(config, checkpoint, metadata, new_versions)

    async def _run(self, statement):
        connection = await self._connections.get()
        await connection.fetch(statement)
        self._connections.put_nowait(connection)

    def emptied(self):
        return type(self)(self._connections)


class PausingFloorSaver(DurableFloorSaver):
    """The least for a turn of an agent: a round trip for its load, and an empty commit at each of
    its three pauses. It waits only for the last, and serializes nothing."""

    async def aget_tuple(self, config):
        if _key(config)[1]:
            return self.get_tuple(config)
        self._pauses = [asyncio.create_task(self._commit_after(s)) for s in (0.01, 0.07)]
        return await super().aget_tuple(config)

    async def aput(self, config, checkpoint, metadata, new_versions):
        values = checkpoint["channel_values"]
        if _key(config)[1] or has_work_left(checkpoint, values, values.get):
            return self.put(config, checkpoint, metadata, new_versions)
        for pause in self._pauses:  # They are over by now, unless the model takes no time.
            pause.cancel()
        return await super().aput(config, checkpoint, metadata, new_versions)

    async def _commit_after(self, seconds):
        await asyncio.sleep(seconds)
        await asyncio.shield(self._run("INSERT INTO floor DEFAULT VALUES"))


@asynccontextmanager
async def durable_floor(url, size=10, kind=DurableFloorSaver):
    async with AsyncExitStack() as stack:
        connections = asyncio.LifoQueue()
        for _ in range(size):
            connection = await asyncpg.connect(url)
            stack.push_async_callback(connection.close)
            await connection.execute("CREATE TABLE IF NOT EXISTS floor ()")
            connections.put_nowait(connection)
        yield kind(connections)
