"""Real graphs with subgraphs, sends, forks and large writes, which other workers prune and copy.

The model: a list of names decides all the rest of a state, so any checkpoint can be checked
exactly, and each worker knows which names its own threads must have. With `rewinds`, crashes take
back commits. Then turns may be lost, and whatever exists must still read whole and right.
"""

import operator
import random
from collections import Counter
from typing import Annotated, TypedDict
from zlib import crc32

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers import (
    CheckpointRemovedError,
    ThreadConflictError,
    ThreadExistsError,
)
from langgraph_checkpoint_headers.demo import corpus
from langgraph_checkpoint_headers.recovery import verify
from tests.stress import faults

# The settings of a server whose crash loses its last commits.
FORGETFUL = {"synchronous_commit": "off", "wal_writer_delay": "2s", "wal_writer_flush_after": "1GB"}
CACHE_BYTES = [0, 40_000, 400_000, 64 << 20]
STEPS = ["asks", "inner", "outer", "part0", "part1", "part2", "answer"]
LONGEST = 12 * len(STEPS)


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


class Plain(TypedDict, total=False):
    names: Annotated[list, operator.add]
    pages: Annotated[list, operator.add]
    window: list
    """The last pages, which a node returns whole."""


class WithDelta(Plain, total=False):
    delta: Annotated[list, DeltaChannel(extend, snapshot_frequency=9)]


def page(name):
    number = crc32(name.encode())
    return f"{name} {corpus.prose(number % 200_000, (50, 900, 5_000)[number % 3])}"


def adding(*names):
    return {"names": [*names], "pages": [*map(page, names)], "delta": [*map(page, names)]}


def turn_of(state):
    """LangGraph runs a resume from the start, with no input, if a rewind has taken the thread."""
    return (state["names"] or ["lost"])[-1].split("/")[0]


def build(saver, schema):
    async def inner(state):
        return adding(f"{turn_of(state)}/inner") | {"window": state["pages"][-9:]}

    subgraph = StateGraph(Plain).add_node(inner).add_edge(START, "inner").compile()

    async def outer(state):
        result = await subgraph.ainvoke({name: state[name] for name in ("names", "pages")})
        check_values(result)
        return adding(result["names"][-1], f"{turn_of(state)}/outer") | {"window": result["window"]}

    def fan_out(state):
        return [Send("part", state | {"number": number}) for number in range(3)]

    async def part(state):
        check_values(state)
        return adding(f"{turn_of(state)}/part{state['number']}")

    async def answer(state):
        if crc32(turn_of(state).encode()) % 3 == 0:
            interrupt("go on?")
        return adding(f"{turn_of(state)}/answer") | {"window": state["pages"][-9:]}

    builder = StateGraph(schema).add_node(outer).add_node(part).add_node(answer)
    builder.add_edge(START, "outer").add_conditional_edges("outer", fan_out)
    return builder.add_edge("part", "answer").compile(checkpointer=saver)


def check_pages(pages):
    assert pages == [page(each.split()[0]) for each in pages]


def check_values(values, has_delta=False):
    pages = [*map(page, values.get("names", ()))]
    assert values.get("pages", []) == pages
    if has_delta:
        names = [each.split()[0] for each in values.get("delta", ())]
        assert values.get("delta", []) == pages, (names, values.get("names"))
    check_pages(values.get("window", []))


def on(name):
    return {"configurable": {"thread_id": name}}


class Worker:
    def __init__(self, saver, seed, rewinds):
        self.saver, self.random, self.rewinds = saver, random.Random(seed), rewinds
        self.graphs = {"plain": build(saver, Plain), "delta": build(saver, WithDelta)}
        self.own = {f"{kind} {seed % 100}": [] for kind in self.graphs}
        """The names that each of its threads holds."""
        self.done = Counter()

    def graph_of(self, name):
        return self.graphs[name.split()[0]]

    def any_thread(self):
        return f"{self.random.choice([*self.graphs])} {self.random.randrange(faults.WORKERS)}"

    async def step(self):
        actions = {self.converse: 10, self.fork: 3, self.prune: 2, self.copy: 1, self.read: 1}
        [action] = self.random.choices(list(actions), actions.values())
        name = self.random.choice(list(self.own))
        if len(self.own[name]) > LONGEST:
            action = self.delete
        try:
            await action(name)
            self.done[action.__name__] += 1
        except (CheckpointRemovedError, ThreadConflictError, ThreadExistsError) as error:
            # Only a fork's or a reader's checkpoint can be pruned from under it.
            may_be_pruned = (
                action in (self.fork, self.read) and type(error) is CheckpointRemovedError
            )
            assert self.rewinds or may_be_pruned, error
            self.done[type(error).__name__] += 1
            if action == self.fork and not self.rewinds:
                await self.delete(name)

    async def finish(self, name, given, config):
        graph = self.graph_of(name)
        durability = self.random.choice(["sync", "async", "exit"])
        final = await graph.ainvoke(given, config, durability=durability)
        for question in final.get("__interrupt__", ()):
            resume = Command(resume={question.id: True})
            final = await graph.ainvoke(resume, on(name), durability=durability) or {}
        check_values(final, "delta" in name)
        return final.get("names", [])

    async def converse(self, name, past=None):
        turn = f"{self.random.getrandbits(40):x}"
        before = past.values["names"] if past else self.own[name]
        after = await self.finish(name, adding(f"{turn}/asks"), past.config if past else on(name))
        added = [f"{turn}/{step}" for step in STEPS]
        # LangGraph starts from nothing if it is given the id of a checkpoint that is gone.
        assert self.rewinds or after == before + added or (past and after == added)
        self.own[name] = after

    async def fork(self, name):
        history = self.graph_of(name).aget_state_history(on(name), limit=20)

        if ends := [each async for each in history if each.values.get("names") and not each.next]:
            await self.converse(name, self.random.choice(ends))

    async def prune(self, _):
        await self.saver.aprune([self.any_thread()], keep=self.random.choice([1, 3, 10]))

    async def delete(self, name):
        await self.saver.adelete_thread(name)
        self.own[name] = []

    async def copy(self, name):
        source = self.any_thread()
        target = f"{source.split()[0]} copy of {name[-1]}"
        await self.saver.adelete_thread(target)
        await self.saver.acopy_thread(source, target)
        await self.check(target, limit=10)

    async def read(self, _):
        await self.check(self.any_thread(), limit=10)

    async def check(self, name, limit=None):
        async for state in self.graph_of(name).aget_state_history(on(name), limit=limit):
            check_values(state.values, "delta" in name)
            self.done["checkpoints checked"] += 1
        async for saved in self.saver.alist(on(name), limit=limit):
            check_values(saved.checkpoint["channel_values"])
            for _, channel, value in saved.pending_writes:
                if channel in ("pages", "delta", "window"):
                    check_pages(value)
                elif isinstance(value, Send):
                    check_values(value.arg)


async def work(url, schema, seed, seconds, rewinds):
    async with faults.open_saver(url, schema, cache_bytes=CACHE_BYTES[seed % 100]) as saver:
        worker = Worker(saver, seed, rewinds)
        await faults.keep_stepping(worker, seconds, {"converse"})
    return worker.own, worker.done


async def stress(url, schema, seed, seconds, server=None, rewinds=False):
    """Return how often each action and each fault happened."""
    totals, expected = Counter(), {}
    if rewinds:
        await faults.fetch(url, "CHECKPOINT")  # Or the schema itself could be lost.
    crash_rate = 0.2 if rewinds else 0.04
    async with faults.injected(url, schema, seed, server, totals, crash_rate) as struck:
        for own, done in await faults.in_workers(struck, work, url, schema, seed, seconds, rewinds):
            expected |= own
            totals += done
    async with faults.open_saver(url, schema, cache_bytes=0) as saver:
        reader = Worker(saver, seed, rewinds)
        for name in [each.thread_id async for each in saver.alist_threads()]:
            await reader.check(name)
            await verify.verify(saver.scope, saver.scope.thread(name))
        for name, names in {} if rewinds else expected.items():
            assert (await reader.graph_of(name).aget_state(on(name))).values.get(
                "names", []
            ) == names
    return totals + reader.done
