"""Values that build on each other across subgraphs, sends, forks and pending writes, while prunes,
deletes, evictions and rewinds take their bases away."""

import copy
import random
import uuid
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers.recovery.verify import verify
from tests.support.checkpoints import decoded_bytes, encrypting, id_of, listed, mark_time, pages
from tests.support.graphs import DURABILITIES, extend, plain, thread

WINDOW = 12


def merge(log, given):
    """Each page once, and only the last few."""
    return sorted({*log, *given})[-WINDOW:]


class Shared(TypedDict, total=False):
    log: Annotated[list, merge]
    way: str
    page: str


class State(Shared, total=False):
    deltas: Annotated[list, DeltaChannel(extend, snapshot_frequency=9)]


def build(saver):
    async def whole(state):
        return {"log": [*state["log"], state["page"]]}

    async def ask(state):
        interrupt(state["log"])
        return await whole(state)

    async def hand_up(state):
        return Command(graph=Command.PARENT, update=await whole(state), goto="note")

    async def note(state):
        return {"deltas": [state["page"][:1_100].swapcase()]}

    async def route(state):
        return [Send("whole", state)] * 3 if state["way"] == "sends" else state["way"]

    def inside(node):
        return StateGraph(Shared).add_node("inner", node).add_edge(START, "inner").compile()

    builder = StateGraph(State).add_node(note).add_conditional_edges(START, route)
    ways = {"whole": whole, "subgraph": inside(whole), "ask": inside(ask), "up": inside(hand_up)}
    for name, node in ways.items():
        builder.add_node(name, node).add_edge(name, "note")
    return builder.compile(saver)


def recording(saver, puts, writes):
    put, put_writes = saver.aput, saver.aput_writes

    async def aput(config, checkpoint, *rest):
        puts[checkpoint["id"]] = copy.deepcopy(checkpoint["channel_values"])
        return await put(config, checkpoint, *rest)

    async def aput_writes(config, given, task_id, task_path=""):
        writes.setdefault((id_of(config), task_id), []).extend(copy.deepcopy([*given]))
        await put_writes(config, given, task_id, task_path)

    saver.aput, saver.aput_writes = aput, aput_writes
    return saver


@pytest.mark.parametrize("seed", range(6))
async def test_every_stored_value_is_the_one_that_was_put(open_saver, sql, seed):
    rng, puts, writes = random.Random(seed), {}, {}
    serde = encrypting() if seed % 3 == 0 else None
    async with (
        open_saver(serde=serde) as roomy,
        open_saver(serde=serde, cache_bytes=rng.choice([0, 60_000, 150_000])) as cramped,
        open_saver(serde=serde, cache_bytes=0) as reader,
    ):
        graphs = [build(recording(each, puts, writes)) for each in (roomy, cramped)]
        ends, rewind, written = {None: ([], [])}, None, []

        async def latest():
            saved = await reader.aget_tuple(thread())
            return saved and id_of(saved.config)

        async def check():
            stored = await listed(reader.alist(thread()))
            for each in stored:
                assert each.checkpoint["channel_values"] == puts[id_of(each.config)]
                for task_id, *write in each.pending_writes:
                    assert plain(write) in plain(writes[id_of(each.config), task_id])
            await verify(reader.scope, reader.scope.thread("t"))
            return [id_of(each.config) for each in stored if id_of(each.config) in ends]

        graph = graphs[0]
        for turn in range(45):
            graph = rng.choice(graphs) if rng.random() < 0.3 else graph
            start, run_id = await latest(), str(uuid.uuid4())
            config = thread() | {"metadata": {"run_id": run_id}}
            begin = config
            if start and rng.random() < 0.15:
                start = rng.choice(await check())
                begin = config | thread(checkpoint_id=start)
            page = f"<{turn:02}>" + "".join(pages(rng.choice([1, 2, 5, 20]), 5 * turn))
            way = rng.choice(["whole", "sends", "subgraph", "ask", "up"])
            run = {"durability": rng.choice(DURABILITIES)}
            final = await graph.ainvoke({"way": way, "page": page}, begin, **run)
            if way == "ask":
                final = await rng.choice(graphs).ainvoke(Command(resume=True), config, **run)
            log, deltas = ends[start]
            expected = merge(log, [page]), [*deltas, page[:1_100].swapcase()]
            assert (final["log"], final["deltas"]) == expected
            ends[await latest()] = expected
            written.append(page)

            chance = rng.random()
            if chance < 0.1:
                await rng.choice([roomy, reader]).aprune(["t"])
                stored = await decoded_bytes(sql)
                for gone in set(written) - set(expected[0]) if serde is None else ():
                    assert gone[:60].encode() not in stored
            elif chance < 0.2:
                await rng.choice([roomy, reader]).adelete_for_runs([run_id])
            elif chance < 0.3:
                rewind = await mark_time(sql)
            elif chance < 0.4 and rewind:
                await rewind()
            elif chance < 0.43:
                await reader.adelete_thread("t")
            if chance < 0.43:
                await check()
        await check()
