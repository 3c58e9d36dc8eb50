import asyncio
import contextvars

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_checkpoint_headers import CheckpointRemovedError, HeaderSaver, ThreadConflictError
from tests.support import graphs
from tests.support.checkpoints import listed, on, put, row_counts
from tests.support.graphs import DURABILITIES, SCRIPTS, echo, log_of, play, state_of, thread, turns


@pytest.fixture
async def strict(open_saver):
    async with open_saver(on_conflict="raise") as saver:
        yield saver


def disturbed(saver, disturb, state=graphs.Log):
    """A graph in whose node something else happens, in a context of its own."""

    async def reply(values):
        await asyncio.create_task(disturb(), context=contextvars.Context())
        return {"log": [f"reply {len(values['log'])}"]}

    return echo(saver, state, reply)


async def test_by_default_two_runs_fork_and_one_turn_drops_out(saver, other):
    await turns(echo(saver), 1)
    await turns(
        disturbed(saver, lambda: turns(echo(other), 1, start=9)), 1, start=1, durability="exit"
    )
    assert (await state_of(echo(saver)))[0]["log"] == log_of(2)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
@pytest.mark.parametrize("rival", ["same saver", "other process"])
async def test_run_on_an_advanced_thread_raises_and_stores_no_more(
    strict, other, sql, rival, earlier, durability
):
    if earlier:
        await turns(echo(strict), 1)
    seen = []

    async def advance():
        await asyncio.sleep(0.1)  # Lets the run's first checkpoints land.
        await turns(echo(strict if rival == "same saver" else other), 1, start=9)
        seen.extend((await state_of(echo(other)), await row_counts(sql)))

    with pytest.raises(ThreadConflictError):
        await turns(disturbed(strict, advance), 1, durability=durability)
    assert [await state_of(echo(other)), await row_counts(sql)] == seen
    assert (await turns(echo(strict), 1, start=5))["log"][-2] == "turn 5"


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_run_on_a_deleted_thread_raises_and_leaves_it_gone(strict, other, sql, durability):
    await turns(echo(strict), 1)
    with pytest.raises(ThreadConflictError):
        await turns(disturbed(strict, lambda: other.adelete_thread("t")), 1, durability=durability)
    assert not any((await row_counts(sql)).values())


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
async def test_thread_deleted_while_it_runs_ends_whole_or_gone(saver, other, state, durability):
    await echo(saver, state).ainvoke({"log": ["turn 0"], "goal": "kept"}, thread())
    graph = disturbed(saver, lambda: other.adelete_thread("t"), state)
    try:
        expected = await turns(graph, 1, start=1, durability=durability)
        assert expected == {"log": log_of(2), "goal": "kept"}
    except CheckpointRemovedError:
        expected = {}
    assert (await state_of(echo(other, state)))[0] == expected


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_of_many_runs_at_once_no_turn_that_succeeded_is_lost(strict, open_saver, durability):
    async with open_saver(on_conflict="raise") as second:
        await turns(echo(strict), 1)
        runs = (
            turns(echo((strict, second)[n % 2]), 1, start=n, durability=durability)
            for n in range(1, 9)
        )
        results = await asyncio.gather(*runs, return_exceptions=True)
    assert {type(each) for each in results} == {dict, ThreadConflictError}
    log = (await state_of(echo(strict)))[0]["log"]
    assert all(each["log"][-2] in log for each in results if type(each) is dict)


async def test_second_look_does_not_excuse_a_put_on_a_parent_that_is_stale(strict, other):
    parent = await put(strict, on(), {"n": 1})
    await strict.aget_tuple(on())
    await put(other, parent, {"n": 2})
    await strict.aget_tuple(on())
    with pytest.raises(ThreadConflictError):
        await put(strict, parent, {"n": 3})


async def test_delta_put_is_refused_if_a_delete_took_its_parents_writes(saver, other):
    first = await put(saver, on(), {"log": []})
    await saver.aget_tuple(on())
    await saver.aput_writes(on(checkpoint_id="z1"), [("log", ["lost"])], "task")
    await other.adelete_thread("t")
    snapshot = await put(saver, first, {"log": []}, id="z1")
    counters = {"counters_since_delta_snapshot": {"log": [1, 1]}}
    with pytest.raises(CheckpointRemovedError):
        await put(saver, snapshot, {}, counters, "z2", channel_versions={"log": 2})


async def test_two_resumes_of_one_interrupt_do_not_both_succeed(strict, open_saver):
    async with open_saver(on_conflict="raise") as second:
        await turns(graphs.asking(strict), 1)
        await second.aget_tuple(thread())
        resumes = (
            graphs.asking(s).ainvoke(Command(resume="x"), thread()) for s in (strict, second)
        )
        results = await asyncio.gather(*resumes, return_exceptions=True)
    assert {type(each) for each in results} == {dict, ThreadConflictError}


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_lone_runs_and_prunes_are_no_conflict(strict, other, durability):
    for script in SCRIPTS:
        name = script.__name__
        found = await play(
            script, strict, thread(name), lambda _, name=name: other.aprune([name]),
            durability=durability,
        )  # fmt: skip
        assert found == await play(script, InMemorySaver(), durability=durability)
    graph = disturbed(strict, lambda: other.aprune(["t"]), graphs.DeltaLog)
    assert (await turns(graph, 3, durability=durability))["log"] == log_of(3)


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_time_travel_is_no_conflict(strict, durability):
    graph = echo(strict)
    await turns(graph, 3)
    for past in await listed(graph.aget_state_history(thread())):
        await graph.ainvoke(None, past.config, durability=durability)
        await graph.aupdate_state(past.config, None, as_node="__copy__")
        edited = await graph.aupdate_state(past.config, {"log": ["edit"]}, as_node="reply")
        final = await graph.ainvoke({"log": ["on"]}, edited, durability=durability)
        assert final["log"][-3:-1] == ["edit", "on"]


async def test_looking_at_the_state_while_streaming_is_no_conflict(strict):
    graph = echo(strict)
    for turn in range(3):
        async for _ in graph.astream({"log": [f"turn {turn}"]}, thread(), stream_mode="debug"):
            await graph.aget_state(thread())
    assert (await state_of(graph))[0]["log"] == log_of(3)


def test_sync_runs_raise_too(url, schema):
    with HeaderSaver.from_conn_string(url, schema=schema, on_conflict="raise") as saver:

        def advance(_):
            contextvars.Context().run(echo(saver).invoke, {"log": ["rival"]}, thread())
            return {"log": ["late"]}

        echo(saver).invoke({"log": ["a"]}, thread())
        past = next(saver.list(thread(), limit=1)).parent_config
        echo(saver).invoke({"log": ["fork"]}, past)
        with pytest.raises(ThreadConflictError):
            echo(saver, node=advance).invoke({"log": ["b"]}, thread(), durability="sync")
        assert "late" not in echo(saver).get_state(thread()).values["log"]
