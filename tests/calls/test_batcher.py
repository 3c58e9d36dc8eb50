import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from msgspec.structs import replace

from langgraph_checkpoint_headers import CheckpointRemovedError, ThreadConflictError
from langgraph_checkpoint_headers.calls import folding
from langgraph_checkpoint_headers.calls.write_request import PutCall, Request
from langgraph_checkpoint_headers.keys import Thread
from langgraph_checkpoint_headers.postgres import driver_errors
from tests.support import graphs
from tests.support.checkpoints import (
    decoded_bytes,
    grow,
    id_of,
    ids,
    listed,
    on,
    pages,
    put,
    row_counts,
    values,
)
from tests.support.graphs import echo, thread, turns
from tests.support.proxy import proxy_to

COUNTED = {"counters_since_delta_snapshot": {"log": [1, 1]}}
WAITERS = "SELECT count(*) FROM pg_locks WHERE relation = 'threads'::regclass AND NOT granted"
SUBGRAPH = on(checkpoint_ns="sub")


@pytest.fixture
def collisions(monkeypatch):
    """Each is an error in the server's log."""
    seen, is_collision = [], driver_errors.is_collision
    monkeypatch.setattr(driver_errors, "is_collision", lambda e: seen.append(e) or is_collision(e))
    return seen


async def written(saver, config):
    return [value for _, _, value in (await saver.aget_tuple(config)).pending_writes]


async def until(condition):
    async with asyncio.timeout(10):
        while not await condition():
            await asyncio.sleep(0.005)


@pytest.mark.single_server
async def test_only_a_threads_first_write_and_a_fork_are_checked(open_saver, sql):
    async def checks_during(work):
        count = "SELECT calls FROM pg_stat_user_functions WHERE funcid = 'check_calls'::regproc"
        before = await sql.fetchval(count) or 0
        async with open_saver(max_size=1, server_settings={"track_functions": "pl"}) as saver:
            await work(saver)
            for statement in ("SELECT pg_stat_force_next_flush()", "SELECT"):
                await saver.scope.database.fetch_sql(statement)
        return await sql.fetchval(count) - before

    async def fork_and_go_on(saver, count):
        graph = echo(saver)
        await turns(graph, 2)
        old = (await listed(graph.aget_state_history(thread())))[3]
        await graph.aupdate_state(old.config, {"goal": "another"})
        await turns(graph, count)

    assert await checks_during(lambda saver: graphs.play(graphs.nested_subgraphs, saver)) == 1
    assert await checks_during(lambda saver: turns(echo(saver), 5)) == 0
    assert await checks_during(lambda saver: fork_and_go_on(saver, 5)) == 1


async def test_time_travel_causes_no_error_in_the_server(saver, collisions):
    async def travel(saver):
        graph = echo(saver)
        for page in pages(4):
            await graph.ainvoke({"log": [page]}, thread())
        history = await listed(graph.aget_state_history(thread()))
        return [await graph.ainvoke(None, each.config) for each in history]

    assert await travel(saver) == await travel(InMemorySaver())
    assert not collisions


async def test_fork_that_only_a_primary_key_notices_is_stored_whole(saver, other, collisions):
    parent = (await grow(saver, 3, SUBGRAPH))[-1]
    await other.aget_tuple(parent)
    first = await put(saver, parent, {"log": [*pages(3), "first"]})
    second, _ = await asyncio.gather(
        put(other, parent, {"log": [*pages(3), "second"]}),
        other.aput_writes(parent, [("x", 1)], "task"),
    )
    assert collisions
    found = {id_of(e.config): e.checkpoint["channel_values"] async for e in saver.alist(SUBGRAPH)}
    assert [found[id_of(each)]["log"][3] for each in (first, second)] == ["first", "second"]
    assert await written(saver, parent) == [1]


@pytest.mark.parametrize("config", [on(), SUBGRAPH])
async def test_second_put_keeps_the_first_ones_time_and_parent(saver, other, config):
    parent = await put(saver, config, {})
    own = await put(saver, parent, {"log": ["first"]})
    before = await anext(saver.alist_headers(own))
    await asyncio.gather(*(put(saver, own, {"log": [n]}, id=id_of(own)) for n in range(3)))
    after = await anext(saver.alist_headers(own))
    assert (after.created_at, after.parent_config) == (before.created_at, parent)
    assert await values(other, own) == {"log": [2]}


async def test_refused_put_spares_its_batch(saver):
    config = await put(saver, on(), {})
    results = await asyncio.gather(
        saver.aput_writes(config, [("x", 1)], "task"),
        put(saver, on(checkpoint_id="gone"), {}, COUNTED, channel_versions={"log": 1}),
        return_exceptions=True,
    )
    assert list(map(type, results)) == [type(None), CheckpointRemovedError]
    assert (await ids(saver, on()), await written(saver, config)) == ([id_of(config)], [1])


@pytest.mark.single_server
async def test_put_cancelled_after_its_commit_is_not_taken_for_the_calls_behind_it(
    url, open_saver, other, sql
):
    async def is_stored():
        return (await row_counts(sql))["headers"] == 2

    async with proxy_to(url) as proxy, open_saver(proxy.url) as saver:
        config = await put(saver, on(), {})
        async with sql.transaction():
            await sql.execute("LOCK threads")
            before = asyncio.create_task(saver.aput_writes(config, [("x", 1)], "a"))
            cancelled = asyncio.create_task(put(saver, config, {"log": ["a"]}))
            await until(lambda: sql.fetchval(WAITERS))
            proxy.go_silent()
        await until(is_stored)
        behind = asyncio.create_task(saver.aput_writes(config, [("x", 2)], "b"))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.gather(before, behind)
    assert await written(other, config) == [1, 2]
    assert (await row_counts(sql))["writes"] == 2
    assert await values(other, on()) == {"log": ["a"]}


async def test_put_cancelled_before_it_was_sent_is_stored_by_the_time_of_closing(open_saver, other):
    async with open_saver() as saver:
        cancelled = asyncio.create_task(put(saver, on(), {"log": ["a"]}))
        await asyncio.sleep(0)
        cancelled.cancel()
    assert cancelled.cancelled() and await values(other, on()) == {"log": ["a"]}


async def test_more_threads_than_connections_take_turns(open_saver, other):
    async with open_saver(max_size=2) as saver:
        await asyncio.gather(*(grow(saver, 3, on(n)) for n in range(30)))
        assert saver.scope.database.leases._pool.get_size() == 2
    assert [(await values(other, on(n)))["step"] for n in range(30)] == [3] * 30


async def test_flag_that_goes_back_needs_no_new_blob_and_outlives_a_prune(saver, other, sql):
    config = on()
    for status in ["working", "idle"] * 5:
        config = await put(saver, config, {"status": status})
    assert (await row_counts(sql))["blobs"] == 2
    await other.aprune(["t"])
    assert b"working" not in await decoded_bytes(sql)
    for status in ["working", "idle"]:
        await saver.aget_tuple(on())
        config = await put(saver, config, {"status": status})
        assert await values(other, on()) == {"status": status}


async def in_one_batch(saver, *calls):
    """They queue up behind a put in a namespace of its own."""
    ahead = put(saver, on(checkpoint_ns="ahead"), {})
    results = await asyncio.gather(ahead, *calls, return_exceptions=True)
    return list(map(type, results[1:]))


async def test_refused_second_put_leaves_the_first(saver, other):
    await put(saver, on(), {"log": ["first"]}, id="1")
    with pytest.raises(CheckpointRemovedError):
        await put(saver, on(checkpoint_id="gone"), {}, COUNTED, "1", channel_versions={"log": 1})
    assert await values(other, on()) == {"log": ["first"]}


async def test_put_that_sorts_before_the_head_leaves_the_status(saver):
    head = await put(saver, on(), {}, id="2")
    await put(saver, head, {"branch:to:next": None}, id="1")
    assert (await anext(saver.alist_threads())).status == "done"


async def test_of_two_puts_after_one_parent_in_one_batch_the_second_conflicts(open_saver):
    async with open_saver(on_conflict="raise") as saver:
        parent = await put(saver, on(), {})
        outcomes = await in_one_batch(saver, put(saver, parent, {}), put(saver, parent, {}))
    assert outcomes == [dict, ThreadConflictError]


async def test_of_two_runs_writes_in_one_batch_the_second_conflicts(open_saver):
    async def run(name):
        await saver.aget_tuple(on())
        await loaded.wait()
        await saver.aput_writes(config, [("x", name)], name)

    async with open_saver(on_conflict="raise") as saver:
        config, loaded = await put(saver, on(), {}), asyncio.Barrier(2)
        results = await asyncio.gather(run("a"), run("b"), return_exceptions=True)
        assert set(map(type, results)) == {type(None), ThreadConflictError}
        assert len(await written(saver, config)) == 1


@pytest.mark.parametrize("premise", ["parent_epoch", "generation"])
def test_puts_that_rely_on_different_pasts_are_checked(premise):
    call = PutCall(ns_key=0, id="1", namespace="", stamp=1, group_id=1, manifest="", metadata={})
    call = replace(call, parent_stamp=1, parent_epoch=7, generation=5, counted=["log"])
    for second, needs_checks in (call, False), (replace(call, **{premise: 8}), True):
        requests = [Request(call, b""), Request(replace(second, ns_key=1), b"")]
        assert folding.fold(Thread.named("", "t"), requests).needs_checks == needs_checks
