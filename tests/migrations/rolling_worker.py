"""A worker under load, which today's code and the last release's both run.

As a program, it answers each line of input once every kind of work has been done again. At the end
of its input it stops, and prints how many turns it took. A call that fails ends it.
"""

import asyncio
import sys
from collections import Counter
from contextlib import asynccontextmanager
from datetime import timedelta

from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support.graphs import DeltaLog, Log, echo, log_of, thread, turns

SHARED_THREADS = {"plain": Log, "deltas": DeltaLog}
COUNTS = ("counts",)


class Worker:
    def __init__(self, saver, name, width):
        self.saver, self.store, self.name = saver, saver.store(), name
        self.width = timedelta(seconds=int(width))
        self.done = Counter()
        self.is_stopping = False
        self._progress = asyncio.Condition()
        self.jobs = self.converse, self.prune, self.maintain, self.remember, self.browse

    async def converse(self, number):
        """Take the next turn of each thread that all workers share."""
        for name, state in SHARED_THREADS.items():
            async with self.saver.aclaim(name, if_busy="wait"):
                found = await self.store.aget(COUNTS, name)
                count = found.value["turns"] if found else 0
                final = await turns(echo(self.saver, state), 1, thread(name), count)
                assert final["log"] == log_of(count + 1)
                await self.store.aput(COUNTS, name, {"turns": count + 1})

    async def prune(self, number):
        await self.saver.aprune(list(SHARED_THREADS), keep=4)

    async def maintain(self, number):
        report = await self.saver.amaintain(ttl=timedelta(seconds=1), partition_width=self.width)
        assert not getattr(report, "unmoved", None)  # Before 0003, that was raised.

    async def remember(self, number):
        namespace = ("notes", self.name)
        await self.store.aput(namespace, "note", {"number": number})
        [found] = await self.store.asearch(namespace, filter={"number": number})
        await self.store.adelete(namespace, found.key)

    async def browse(self, number):
        copy = f"copy {number} of {self.name}"
        await self.saver.acopy_thread("plain", copy)
        assert [each async for each in self.saver.alist(thread("deltas"), limit=3)]
        assert [each async for each in self.saver.alist_threads()]
        if number % 2:  # The others expire.
            await self.saver.adelete_thread(copy)

    async def repeat(self, job):
        while not self.is_stopping:
            await job(self.done[job.__name__])
            async with self._progress:
                self.done[job.__name__] += 1
                self._progress.notify_all()
            await asyncio.sleep(0.02)  # Lets another worker have the claim.

    async def do_everything_again(self):
        """Return when each job has run from its start to its end."""
        wanted = Counter({job.__name__: self.done[job.__name__] + 2 for job in self.jobs})
        async with self._progress:
            await self._progress.wait_for(lambda: self.done >= wanted)


@asynccontextmanager
async def working(url, schema, name, width):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        await saver.setup()
        worker = Worker(saver, name, width)
        await worker.converse(0)
        worker.done["converse"] += 1
        for shared in SHARED_THREADS:
            await saver.aupdate_thread(shared, pinned=True)
        async with asyncio.TaskGroup() as group:
            for job in worker.jobs:
                group.create_task(worker.repeat(job))
            yield worker
            worker.is_stopping = True


async def main(url, schema, name, width):
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(lines), sys.stdin
    )
    async with working(url, schema, name, width) as worker:
        async for line in lines:
            if line == b"set up\n":  # As a worker does that has just been restarted.
                await worker.saver.setup()
            await worker.do_everything_again()
            print("done", flush=True)
    print(worker.done["converse"])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
