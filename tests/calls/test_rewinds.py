"""A database that goes back in time, as after a failover to a standby that was behind."""

import asyncio
import itertools
from typing import Annotated, TypedDict

import asyncpg
import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    CheckpointRemovedError,
    ThreadConflictError,
)
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from langgraph_checkpoint_headers.recovery.repair import repair
from langgraph_checkpoint_headers.recovery.verify import verify
from tests.support.checkpoints import listed, mark_time, pages
from tests.support.databases import standby_of
from tests.support.graphs import DURABILITIES, Log, extend, thread
from tests.support.proxy import through

STEPS = 4


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def paging(saver, state, is_nested, at_page):
    """Each step adds the next page to the log, after awaiting `at_page` with its number."""

    async def add(values):
        await at_page(len(values["log"]))
        return {"log": pages(1, len(values["log"]))}

    inner = Log if is_nested else state
    builder = StateGraph(inner)
    for step in range(STEPS):
        builder.add_node(str(step), add, input_schema=inner)
        builder.add_edge(str(step - 1) if step else START, str(step))
    if not is_nested:
        return builder.compile(saver)
    subgraph = builder.compile()

    async def call(values):
        return {"log": (await subgraph.ainvoke(values))["log"][len(values["log"]) :]}

    outer = StateGraph(state).add_node("call", call, input_schema=state)
    return outer.add_edge(START, "call").compile(saver)


async def nothing(_):
    pass


async def second_turn(graph, config, durability):
    """What it returned, or None if it was refused."""
    try:
        return (await graph.ainvoke({"log": []}, config, durability=durability))["log"]
    except CheckpointRemovedError, ThreadConflictError:
        return None


async def check_whole(reader, state, is_nested, config, returned):
    graph = paging(reader, state, is_nested, nothing)
    if returned is None:
        assert state is Deltas, "Any other value can be stored whole."
    else:
        assert (await graph.aget_state(config)).values["log"] == returned == pages(2 * STEPS)
    await listed(reader.alist(config))
    async for each in graph.aget_state_history(config):
        assert each.values["log"] == pages(len(each.values["log"]))
    log = (await graph.ainvoke({"log": []}, config))["log"]
    assert log == pages(len(log))


KINDS = [*itertools.product([Log, Deltas], [False, True], DURABILITIES)]


@pytest.mark.parametrize("on_conflict", ["raise", "fork"])
@pytest.mark.parametrize(("state", "is_nested", "durability"), KINDS)
async def test_put_after_a_rewind_to_any_step_is_stored_whole_or_refused(
    open_saver, other, sql, state, is_nested, durability, on_conflict
):
    async with open_saver(on_conflict=on_conflict) as saver:
        for back_to, lost_at in itertools.product((1, 3, 4, 5), (5, 7)):
            marks = []

            async def at_page(number, marks=marks, back_to=back_to, lost_at=lost_at):
                if number == back_to:
                    marks.append(await mark_time(sql))
                if number == lost_at:
                    await marks[0]()

            graph = paging(saver, state, is_nested, at_page)
            await graph.ainvoke({"log": []}, thread(), durability=durability)
            returned = await second_turn(graph, thread(), durability)
            await check_whole(other, state, is_nested, thread(), returned)
            await saver.adelete_thread("t")


async def test_runs_go_on_after_a_standby_that_is_behind_is_promoted(postgres_version):
    falls_behind, fails = (asyncio.Barrier(len(KINDS) + 1) for _ in range(2))

    async def at_page(number):
        for _ in range(2) if (barrier := {5: falls_behind, 7: fails}.get(number)) else ():
            await barrier.wait()

    async def two_turns(saver, name, state, is_nested, durability):
        graph = paging(saver, state, is_nested, at_page)
        await graph.ainvoke({"log": []}, thread(name), durability=durability)
        return await second_turn(graph, thread(name), durability)

    with throwaway_postgres(postgres_version) as primary, standby_of(primary) as standby:
        both = through(primary.url, primary.port, standby.port)
        async with AsyncHeaderSaver.from_conn_string(both) as saver, asyncio.timeout(60):
            await saver.setup()
            runs = asyncio.gather(*(two_turns(saver, n, *kind) for n, kind in enumerate(KINDS)))
            await falls_behind.wait()
            old, new = await asyncpg.connect(primary.url), await asyncpg.connect(standby.url)
            place = await old.fetchval("SELECT pg_current_wal_flush_lsn()")
            while await new.fetchval("SELECT pg_last_wal_replay_lsn()") < place:
                await asyncio.sleep(0.01)
            await new.execute("ALTER SYSTEM SET primary_conninfo = ''")
            await new.execute("SELECT pg_reload_conf()")
            while await new.fetchval("SELECT count(*) FROM pg_stat_wal_receiver"):
                await asyncio.sleep(0.01)
            await falls_behind.wait()

            await fails.wait()
            counted = "SELECT count(*) FROM checkpoint_headers.headers"
            assert await new.fetchval(counted) < await old.fetchval(counted)
            await old.close()
            await asyncio.to_thread(primary.stop, "immediate")
            await new.execute("SELECT pg_promote()")
            await new.close()
            await fails.wait()
            results = await runs
        async with AsyncHeaderSaver.from_conn_string(standby.url) as reader:
            for name, (state, is_nested, _) in enumerate(KINDS):
                await check_whole(reader, state, is_nested, thread(name), results[name])


async def test_put_is_refused_if_only_the_write_that_it_is_rebuilt_from_was_lost(
    saver, other, sql, monkeypatch
):
    put = saver.aput

    async def rewind_and_put(*arguments):
        monkeypatch.undo()
        await sql.execute("DELETE FROM writes WHERE seq = (SELECT max(seq) FROM writes)")
        await sql.execute("UPDATE threads SET token = token - 1, seq = seq - 1")
        return await put(*arguments)

    async def at_page(number):
        if number == STEPS:  # The put after this page is no snapshot.
            monkeypatch.setattr(saver, "aput", rewind_and_put)

    graph = paging(saver, Deltas, False, at_page)
    await graph.ainvoke({"log": []}, thread())
    assert await second_turn(graph, thread(), "sync") is None
    await check_whole(other, Deltas, False, thread(), None)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("steps", [1, STEPS])
async def test_run_that_started_from_nothing_after_a_rewind_is_not_taken_for_damaged(
    saver, other, sql, durability, steps
):
    """LangGraph starts from an empty state if it is given the id of a checkpoint that is gone."""
    graph = paging(saver, Deltas, False, nothing)
    await graph.ainvoke({"log": []}, thread())
    rewind = await mark_time(sql)
    await graph.ainvoke({"log": []}, thread())
    lost = (await graph.aget_state(thread())).config
    await rewind()
    await graph.ainvoke({"log": []}, lost, durability=durability, interrupt_after=[str(steps - 1)])

    stored, scope = await listed(other.alist(thread())), other.scope
    assert await verify(scope, scope.thread("t")) == len(stored)
    assert (await repair(scope, scope.thread("t"), dry_run=False)).removed == 0
    state = await paging(other, Deltas, False, nothing).aget_state(thread())
    assert state.values["log"] == pages(steps)
