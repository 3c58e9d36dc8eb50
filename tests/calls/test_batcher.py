import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_checkpoint_headers import CheckpointRemovedError
from langgraph_checkpoint_headers.postgres import driver_errors
from langgraph_checkpoint_headers.writing import batcher
from langgraph_checkpoint_headers.writing.writer import Writer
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
    until,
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


async def test_only_what_is_unusual_takes_the_careful_way(saver, other, monkeypatch):
    careful, write = [], Writer.write_carefully
    monkeypatch.setattr(
        Writer, "write_carefully", lambda *given: careful.append(1) or write(*given)
    )
    for script in (graphs.nested_subgraphs, graphs.deep, graphs.transcript, graphs.sends_and_join):
        await graphs.play(script, saver, thread(script.__name__))
    for turn, worker in enumerate((saver, other) * 3):
        await turns(echo(worker), 1, start=turn)
    old = (await listed(echo(saver).aget_state_history(thread())))[3]
    await echo(saver).ainvoke(None, old.config)
    assert not careful
    await put(saver, on(checkpoint_id="never stored"), {})
    assert careful


async def test_time_travel_causes_no_error_in_the_server(saver, collisions):
    async def travel(saver):
        graph = echo(saver)
        for page in pages(4):
            await graph.ainvoke({"log": [page]}, thread())
        history = await listed(graph.aget_state_history(thread()))
        return [await graph.ainvoke(None, each.config) for each in history]

    assert await travel(saver) == await travel(InMemorySaver())
    assert not collisions


async def test_two_forks_of_a_subgraphs_checkpoint_are_stored_whole(saver, other):
    parent = (await grow(saver, 3, SUBGRAPH))[-1]
    await other.aget_tuple(parent)
    first = await put(saver, parent, {"log": [*pages(3), "first"]})
    second, _ = await asyncio.gather(
        put(other, parent, {"log": [*pages(3), "second"]}),
        other.aput_writes(parent, [("x", 1)], "task"),
    )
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

    async with proxy_to(url) as proxy, open_saver(proxy.url, retry_deadline=6) as saver:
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


async def test_more_threads_than_connections_take_turns(url, open_saver, other):
    async with proxy_to(url) as proxy, open_saver(proxy.url, max_size=2) as saver:
        await asyncio.gather(*(grow(saver, 3, on(n)) for n in range(30)))
        assert proxy.connections == 2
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


async def test_refused_second_put_leaves_the_first(saver, other):
    await put(saver, on(), {"log": ["first"]}, id="1")
    with pytest.raises(CheckpointRemovedError):
        await put(saver, on(checkpoint_id="gone"), {}, COUNTED, "1", channel_versions={"log": 1})
    assert await values(other, on()) == {"log": ["first"]}


async def test_put_that_sorts_before_the_head_leaves_the_status(saver):
    head = await put(saver, on(), {}, id="2")
    await put(saver, head, {"branch:to:next": None}, id="1")
    assert (await anext(saver.alist_threads())).status == "done"


@pytest.mark.single_server
async def test_new_runs_wait_while_many_large_writes_do(saver, other, sql, monkeypatch):
    monkeypatch.setattr(batcher, "_CROWD_THREADS", 2)
    monkeypatch.setattr(batcher, "_CROWD_BYTES", 10_000)
    started, later_has_started = asyncio.Event(), asyncio.Event()

    def run_on(worker, thread_id, event):
        async def start(_):
            event.set()

        return asyncio.create_task(turns(echo(worker, node=start), 1, thread(thread_id)))

    async with sql.transaction():
        await sql.execute("LOCK headers IN SHARE MODE")
        crowd = asyncio.gather(*(put(saver, on(name), {"log": pages(9)}) for name in "abc"))
        run = run_on(saver, "t", started)
        await until(lambda: sql.fetchval(WAITERS.replace("threads", "headers")))
        later = run_on(other, "later", later_has_started)
        await later_has_started.wait()
        assert not started.is_set()
    await asyncio.gather(crowd, run, later)
    assert started.is_set()
