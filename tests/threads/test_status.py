"""A thread's status against what LangGraph says of the thread."""

import random
from contextlib import suppress
from datetime import timedelta

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import ValidationError

from tests.support.checkpoints import age, on, put
from tests.support.graphs import DURABILITIES, Log, echo, thread, turns


class Broke(Exception):
    pass


def works(_):
    return {"log": ["worked"]}


def asks(_):
    return {"log": [interrupt("how many?", response_schema=int)]}


def asks_twice(_):
    return {"log": [interrupt("first?"), interrupt("second?")]}


def breaks_after_its_answer(_):
    raise Broke(interrupt("go on?"))


def generated(rng, saver=None):
    def breaks_at_times(_):
        if rng.random() < 0.5:
            raise Broke

    nodes = [works, works, works, asks, asks_twice, breaks_after_its_answer, breaks_at_times]
    builder, names = StateGraph(Log), []
    for name in "abcd"[: rng.randint(1, 4 if saver else 2)]:
        node = generated(rng) if saver and rng.random() < 0.2 else rng.choice(nodes)
        builder.add_node(name, node, defer=rng.random() < 0.15)
        source, way = rng.choice([START, *names]), rng.random()
        if way < 0.2:
            sends = RunnableLambda(lambda _, to=name: [Send(to, {"log": []})] * 2, name=name)
            builder.add_conditional_edges(source, sends)
        elif way < 0.45 and len(names) > 1:
            builder.add_edge(rng.sample(names, 2), name)
        else:
            builder.add_edge(source, name)
        names.append(name)
    stops = {when: rng.sample(names, rng.random() < 0.2) for when in ("before", "after")}
    return builder.compile(saver, interrupt_before=stops["before"], interrupt_after=stops["after"])


def status_of(state):
    unfinished = [each for each in state.tasks if each.result is None]
    if any(each.interrupts for each in unfinished):
        return "interrupted"
    if any(each.error and "Cancelled" not in repr(each.error) for each in unfinished):
        return "error"
    return "pending" if state.tasks else "done"


async def stored_status(saver):
    return (await anext(saver.alist_threads())).status


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_status_is_what_the_state_shows_on_generated_graphs(saver, other, durability):
    seen = set()
    for seed in range(40):
        rng = random.Random(f"{durability} {seed}")
        graph, given = generated(rng, saver), {"log": []}
        for _ in range(6):
            with suppress(Broke, ValidationError):
                await graph.ainvoke(given, thread(), durability=durability)
            state = await graph.aget_state(thread())
            assert await stored_status(other) == status_of(state), (seed, state)
            seen.add(status_of(state))
            given = None if state.tasks else {"log": []}
            if waiting := [each.id for task in state.tasks for each in task.interrupts]:
                given = Command(resume={rng.choice(waiting): rng.choice([1, 1, "no number"])})
        await saver.adelete_thread("t")
    assert seen == {"interrupted", "error", "pending", "done"}


@pytest.mark.parametrize("node", [asks, breaks_after_its_answer])
async def test_question_whose_answer_failed_still_waits_and_does_not_expire(
    saver, other, sql, node
):
    graph = echo(saver, node=node)
    await turns(graph, 1)
    with pytest.raises((Broke, ValidationError)):
        await graph.ainvoke(Command(resume="no number"), thread())
    assert (await graph.aget_state(thread())).interrupts
    assert await stored_status(other) == "interrupted"
    await age(sql, ["t"], 9)
    assert (await other.amaintain(ttl=timedelta(days=1))).spared == 1


@pytest.mark.parametrize(("sends", "status"), [([Send("node", 1)], "pending"), ([], "done")])
async def test_checkpoint_that_holds_its_own_sends_has_work_left(saver, other, sends, status):
    """As one of format 3 does, when it is copied from another saver with `alist` and `aput`."""
    await put(saver, on("t"), {"n": 1}, v=3, pending_sends=sends)
    assert await stored_status(other) == status
