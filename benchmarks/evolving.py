"""How long `check` and `evolve` take: python -m benchmarks.evolving [THREADS]"""

import asyncio
import resource
import sys
import time
from typing import TypedDict

import asyncpg
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_checkpoint_headers import AsyncHeaderSaver, Changes
from langgraph_checkpoint_headers.demo import agent
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres

from .seeding import copy_ours

SAMPLE = 500


def approval(saver, node, key):
    """It waits at an interrupt inside a subgraph."""
    state = TypedDict("State", {key: list})
    inner = StateGraph(state).add_node("ask", lambda _: {key: interrupt("Pay?")})
    outer = StateGraph(state).add_node(node, inner.add_edge(START, "ask").compile())
    return outer.add_edge(START, node).compile(checkpointer=saver)


async def timed(label, work):
    began, memory = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = await work
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    print(f"{label}: {time.perf_counter() - began:.2f} s, peak memory +{grown:.0f} MiB, {result}")


async def measure(url, saver, count):
    old, new = approval(saver, "billing", "cart"), approval(saver, "payments", "basket")
    changes = Changes(nodes={"billing": "payments"}, keys={"cart": "basket"})
    for name, given in (("waits", {"cart": []}), ("done", {}), ("done", Command(resume=["tea"]))):
        await old.ainvoke(given, {"configurable": {"thread_id": name}})
    waiting = [f"waits-{number}" for number in range(count // 5 - 1)]
    connection = await asyncpg.connect(url)
    await copy_ours(connection, "waits", waiting)
    await copy_ours(connection, "done", [f"done-{n}" for n in range(count - count // 5 - 1)])
    await connection.execute("ANALYZE")
    await connection.close()

    async def check(**options):
        found = 0
        async for _ in saver.acheck_graph(new, **options):
            found += 1
        return f"{found:,} misfits"

    async def evolve(graph, changes, names):
        reports = [await saver.aevolve(graph, changes, [name]) for name in names]
        return f"{sum(len(each.changed) for each in reports):,} changed"

    some = waiting[:SAMPLE]
    await timed(f"Check {count:,} threads for nodes and keys", check(classes=False))
    await timed(f"Check {len(some)} for classes too", check(thread_ids=some))
    await timed(f"Evolve {len(some)}, one call each", evolve(new, changes, some))
    await timed("The same again", evolve(new, changes, some))

    chat = agent.build().compile(checkpointer=saver)
    for turn in range(100):
        await chat.ainvoke(agent.question(turn), {"configurable": {"thread_id": "chat"}})
    renamed = agent.build(tool_node="act").compile(), Changes(nodes={"tools": "act"})
    await timed("Evolve a chat of 100 turns", evolve(*renamed, ["chat"]))
    await timed("The same again, 100 times", evolve(*renamed, ["chat"] * 100))


async def main(count):
    with throwaway_postgres() as server:
        async with AsyncHeaderSaver.from_conn_string(server.url) as saver:
            await saver.setup()
            await measure(server.url, saver, count)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
