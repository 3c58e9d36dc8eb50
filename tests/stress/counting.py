"""A run of many quick steps, in a subgraph too, for a worker to be killed in the middle of."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph


def extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


class Counts(TypedDict):
    plain: Annotated[list, operator.add]
    delta: Annotated[list, DeltaChannel(extend, snapshot_frequency=9)]


class Inner(TypedDict):
    number: int


def build(saver, limit, report=lambda _: None):
    inner = (
        StateGraph(Inner).add_node("same", lambda given: given).add_edge(START, "same").compile()
    )

    async def count(state):
        number = len(state["plain"])
        report(number)
        if number % 7 == 6:
            number = (await inner.ainvoke({"number": number}))["number"]
        await asyncio.sleep(0.003 * (number % 5 == 4))
        return {"plain": [number], "delta": [number]}

    builder = StateGraph(Counts).add_node(count).add_edge(START, "count")
    builder.add_conditional_edges("count", lambda s: "count" if len(s["plain"]) < limit else END)
    return builder.compile(saver)


def on(name):
    return {"configurable": {"thread_id": name}, "recursion_limit": 10**7}


async def counting(saver, name, limit, report):
    graph = build(saver, limit, lambda number: report(name, number))
    await graph.ainvoke({"plain": [], "delta": []}, on(name))


async def resume_and_check(saver, name):
    """Return how many checkpoints were stored. They must be the run's first ones, each whole."""
    history = [each async for each in build(saver, 0).aget_state_history(on(name))]
    assert [each.metadata["step"] for each in history] == [*range(len(history) - 2, -2, -1)]
    for each in history[:-1]:
        numbers = [*range(each.metadata["step"])]
        assert each.values == {"plain": numbers, "delta": numbers}
    numbers = [*range(len(history) + 10)]
    final = await build(saver, len(numbers)).ainvoke(None, on(name))
    assert final == (await build(saver, 0).aget_state(on(name))).values
    assert final == {"plain": numbers, "delta": numbers}
    return len(history)
