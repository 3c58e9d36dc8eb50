"""Several processes write, fork, prune, move, expire and delete the same threads, under faults.

The model: a checkpoint's id decides its state, so every read is checked exactly. In the end the
thread that nobody prunes must hold every acknowledged put, and the pruned one the latest.
"""

import asyncio
import random
import time
from collections import Counter
from datetime import timedelta

from langgraph_checkpoint_headers import AsyncHeaderSaver, ThreadExistsError
from langgraph_checkpoint_headers.postgres.arguments import as_texts
from langgraph_checkpoint_headers.recovery import verify
from tests.stress import faults
from tests.support import graphs
from tests.support.checkpoints import checkpoint, id_of, on, pages

# What may be removed from each: anything, all but its latest, and nothing.
DELETED, PRUNED, KEPT = "deleted", "pruned", "kept"


def state_at(checkpoint_id):
    """A window of pages that slides as the length in the id grows, and the id itself."""
    length = int(checkpoint_id.split()[1])
    return {"log": pages(min(length, 30), max(length - 30, 0) % 300), "id": checkpoint_id}


def check(saved):
    if saved is not None:
        assert saved.checkpoint["channel_values"] == state_at(saved.checkpoint["id"])
        assert all(value == saved.checkpoint["id"] for _, _, value in saved.pending_writes)
    return saved


class Worker:
    def __init__(self, saver, seed):
        self.saver, self.random, self.seed = saver, random.Random(seed), seed
        self.known = {name: [] for name in (DELETED, PRUNED, KEPT)}
        self.puts = []
        self.turns = 0
        self.done = Counter()

    async def step(self):
        actions = {self.append: 30, self.fork: 6, self.read: 10, self.converse: 10, self.prune: 6}
        actions |= {self.delete: 1, self.copy: 1, self.expire: 1, self.rotate_partition: 0.3}
        [action] = self.random.choices(list(actions), actions.values())
        await action(self.random.choice(list(self.known)))
        self.done[action.__name__] += 1

    async def append(self, name, parent_id=None):
        saver = self.tenant_of(name)
        if parent_id is None:
            latest = check(await saver.aget_tuple(on(name)))
            parent_id = latest and latest.checkpoint["id"]
        length = int(parent_id.split()[1]) + 1 if parent_id else 1
        new_id = f"{time.time_ns()} {length} {self.seed}"
        made = checkpoint(state_at(new_id), new_id)
        await asyncio.gather(
            saver.aput(on(name, checkpoint_id=parent_id), made, {}, made["channel_versions"]),
            saver.aput_writes(on(name, checkpoint_id=new_id), [("x", new_id)], "task"),
        )
        self.known[name].append(new_id)
        self.puts.append((name, new_id))

    async def fork(self, name):
        await self.append(name, self.random.choice(self.known[name][-9:] or [None]))

    async def read(self, name):
        found = [check(each) async for each in self.tenant_of(name).alist(on(name), limit=8)]
        if name != DELETED and self.known[name]:
            latest = check(await self.saver.aget_tuple(on(name)))
            assert latest.checkpoint["id"] >= self.known[name][-1]
            assert found or name == PRUNED

    async def converse(self, _):
        """A real graph with a DeltaChannel, which the other workers prune as it runs."""
        config = graphs.thread(f"delta {self.seed % 100}")
        durability = self.random.choice(graphs.DURABILITIES)
        graph = graphs.echo(self.saver, graphs.TwoDeltas)
        final = await graphs.turns(graph, 1, config, self.turns, durability=durability)
        self.turns += 1
        assert final["log"] == graphs.log_of(self.turns)

    async def prune(self, name):
        names = [f"delta {self.random.randrange(4)}", *([] if name == KEPT else [name])]
        await self.tenant_of(name).aprune(names, keep=self.random.choice([1, 1, 3]))

    async def delete(self, _):
        await self.tenant_of(DELETED).adelete_thread(DELETED)

    async def copy(self, _):
        try:
            await self.saver.acopy_thread(PRUNED, "copy")
        except ThreadExistsError:
            await self.saver.adelete_thread("copy")
        check(await self.saver.aget_tuple(on("copy")))

    async def expire(self, _):
        await self.tenant_of(DELETED).amaintain(ttl=timedelta(0))

    async def rotate_partition(self, _):
        """Partitions a second wide are retired as soon as a newer one has begun."""
        await self.saver.amaintain(partition_width=timedelta(seconds=1))
        database = self.saver.scope.database
        begun = [key for key, _, ahead in await database.fetch("all_partitions") if not ahead]
        await database.fetch("close_partitions", partition_keys=as_texts(begun[:-1]))
        await self.saver.amaintain(ttl=timedelta(days=1))

    def tenant_of(self, name):
        return self.saver.for_tenant("expiring") if name == DELETED else self.saver


async def work(url, schema, seed, seconds):
    async with faults.open_saver(url, schema) as saver:
        worker = Worker(saver, seed)
        await faults.keep_stepping(worker, seconds, {"append", "fork", "prune"})
    return worker.puts, worker.done


async def stress(url, schema, seed, seconds, server=None):
    """Return how often each action and each fault happened."""
    totals, puts = Counter(), []
    async with faults.injected(url, schema, seed, server, totals) as struck:
        for own_puts, done in await faults.in_workers(struck, work, url, schema, seed, seconds):
            puts += own_puts
            totals += done

    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        kept = [check(each) async for each in saver.alist(on(KEPT))]
        assert {id_of(each.config) for each in kept} == {id for name, id in puts if name == KEPT}
        assert all(len(each.pending_writes) == 1 for each in kept)
        latest = check(await saver.aget_tuple(on(PRUNED)))
        assert latest.checkpoint["id"] == max(id for name, id in puts if name == PRUNED)
        for scoped in (saver, saver.for_tenant("expiring")):
            async for each in scoped.alist_threads():
                await verify.verify(scoped.scope, scoped.scope.thread(each.thread_id))
    return totals
