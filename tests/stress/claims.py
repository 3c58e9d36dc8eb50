"""Workers claim a few threads, are killed and frozen, and stop and recover each other's runs.

Each writes what it does to one ledger. In the end every turn that returned must be in its thread,
every turn there must be whole, and no node whose writes were stored may have run again.
"""

import asyncio
import operator
import os
import random
import secrets
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

from langgraph_checkpoint_headers import ThreadBusyError, ThreadConflictError
from tests.stress import faults

THREADS = [f"thread-{number}" for number in range(6)]
NODES = ["plan", "pay", "report"]
LEASE = 1


class Log(TypedDict):
    log: Annotated[list, operator.add]
    """A turn's id, and then for each node: the turn, the node, and the holder that ran it."""


class Worker:
    def __init__(self, saver, seed, ledger):
        self.saver, self.random = saver, random.Random(seed)
        self._ledger = os.open(ledger, os.O_WRONLY | os.O_APPEND)
        self._put_writes, saver.aput_writes = saver.aput_writes, self._note_writes
        builder = StateGraph(Log).add_sequence([(name, self._node(name)) for name in NODES])
        self.graph = builder.add_edge(START, NODES[0]).compile(checkpointer=saver)

    def note(self, *words):
        os.write(self._ledger, f"{' '.join(words)}\n".encode())

    def _node(self, name):
        async def node(state, config):
            line = f"{state['log'][-1].split()[0]} {name} {config['configurable']['holder']}"
            self.note("ran", line)
            is_slow = self.random.random() < 0.01  # It needs its claim renewed.
            await asyncio.sleep(1.5 * LEASE if is_slow else self.random.uniform(0, 0.03))
            return {"log": [line]}

        return node

    async def _note_writes(self, config, writes, task_id, task_path=""):
        await self._put_writes(config, writes, task_id, task_path)
        for channel, value in writes:
            if channel == "log" and " " in value[0]:
                self.note("stored", value[0])

    async def hold(self, name, if_busy, sends):
        holder = secrets.token_hex(6)
        config = {"configurable": {"thread_id": name, "holder": holder}}
        self.note("asks", holder)
        try:
            async with self.saver.aclaim(name, if_busy=if_busy, timeout=0.3, lease=LEASE) as claim:
                if not sends or (await self.graph.aget_state(config)).tasks:  # Or it was stopped.
                    await self.graph.ainvoke(None, config, durability="sync")
                    self.note("recovered" if claim.attempt > 1 else "resumed", name)
                if sends:
                    await self.graph.ainvoke({"log": [holder]}, config, durability="sync")
                    self.note("returned", holder)
        except ThreadConflictError as error:
            self.note(type(error).__name__, name)

    async def send(self):
        [if_busy] = self.random.choices(["raise", "wait", "take"], [10, 10, 1])
        await self.hold(self.random.choice(THREADS), if_busy, sends=True)

    async def recover(self):
        for each in [each async for each in self.saver.alist_threads(status="abandoned")]:
            await self.hold(each.thread_id, "raise", sends=False)

    async def stop(self):
        await asyncio.sleep(self.random.uniform(0, 0.5))
        with suppress(ThreadBusyError):
            if await self.saver.astop(name := self.random.choice(THREADS), timeout=0.3):
                self.note("stopped", name)

    async def repeat(self, action):
        while True:
            await action()
            await asyncio.sleep(self.random.uniform(0, 0.1))


async def work(url, schema, seed, ledger):
    async with faults.open_saver(url, schema) as saver:
        worker = Worker(saver, seed, ledger)
        actions = worker.send, worker.send, worker.recover, worker.stop
        await asyncio.gather(*map(worker.repeat, actions))


async def kill_and_freeze(start, rng, seconds, counts):
    workers = [start() for _ in range(faults.WORKERS)]
    end = time.monotonic() + seconds
    try:
        while time.monotonic() < end:
            await asyncio.sleep(rng.uniform(0.3, 1.5))
            assert all(each.is_alive() for each in workers), "A worker has failed."
            victim = rng.choice(workers)
            if counts["killed workers"] <= counts["frozen workers"]:
                victim.kill()
                victim.join()
                workers[workers.index(victim)] = start()
                counts["killed workers"] += 1
            else:
                os.kill(victim.pid, signal.SIGSTOP)
                await asyncio.sleep(rng.uniform(0.5, 2.5) * LEASE)
                os.kill(victim.pid, signal.SIGCONT)
                counts["frozen workers"] += 1
    finally:
        for each in workers:
            each.kill()
            each.join()


def check(logs, ledger):
    """Return how often each kind of line stands in the ledger."""
    lines = [line for log in logs for line in log]
    for log in logs:
        turns = log[:: len(NODES) + 1]
        whole = [each for turn in turns for each in ([turn], *([turn, node] for node in NODES))]
        assert [line.split()[:2] for line in log] == whole
    kept = set(lines)
    assert len(kept) == len(lines)
    counts, asked_at, stored_at, ran = Counter(), {}, {}, set()
    for place, (kind, _, what) in enumerate(line.partition(" ") for line in ledger):
        counts[kind] += 1
        step, _, holder = what.rpartition(" ")
        if kind == "asks":
            asked_at[holder] = place
        elif kind == "ran":
            # A frozen holder may still start a node that its successor has stored since.
            assert asked_at[holder] < stored_at.get(step, place), f"{step} ran again."
            counts["ran again before it was stored"] += step in ran
            ran.add(step)
        elif kind in ("stored", "returned"):
            assert what in kept, f"{what} was {kind}, and is missing."
            stored_at.setdefault(step, place)
    return counts


async def stress(url, schema, seed, seconds, server=None):
    """Return how often each event and each fault happened."""
    rng, counts = random.Random(seed), Counter()
    with tempfile.NamedTemporaryFile("r") as ledger:

        def start():
            arguments = work, url, schema, rng.random(), ledger.name
            process = faults.PROCESSES.Process(target=faults.run, args=arguments)
            process.start()
            return process

        async with faults.open_saver(url, schema) as saver:
            last = Worker(saver, seed, ledger.name)
            for name in THREADS:
                await last.hold(name, "raise", sends=True)
            async with faults.injected(url, schema, seed, server, counts):
                await kill_and_freeze(start, rng, seconds, counts)
            async with asyncio.timeout(30):
                while left := [e async for e in saver.alist_threads() if e.status != "done"]:
                    for each in left:
                        await last.hold(each.thread_id, "raise", sends=False)
                    await asyncio.sleep(0.1)
            saved = [await saver.aget_tuple({"configurable": {"thread_id": n}}) for n in THREADS]
        logs = [each.checkpoint["channel_values"]["log"] for each in saved]
        return counts + check(logs, ledger.read().splitlines())
