"""A shadow refuses what the new saver alone would, whichever side is read, and on both sides."""

import asyncio

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from langgraph_checkpoint_headers import (
    DatabaseUnavailableError,
    HeaderSaver,
    ShadowSaver,
    ThreadBusyError,
    ThreadConflictError,
)
from tests.calls import test_claims, test_conflicts
from tests.calls.test_claims import claimed_turn, elsewhere
from tests.support import graphs
from tests.support.checkpoints import ids, listed, on, put, until
from tests.support.graphs import DURABILITIES, disturbed, echo, log_of, state_of, thread, turns
from tests.support.official import everything

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)


@pytest.fixture(params=["old", "new"])
async def shadows(request, saver, other, old):
    """Two workers' shadows. Whatever the test does, both sides must end up alike."""
    pair = [ShadowSaver(old, each, request.param) for each in (saver, other)]
    yield pair
    assert await everything(other) == await everything(old)
    assert [each.failures for each in pair] == [0, 0]


@EVERY_DURABILITY
@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
async def test_overtaken_run_is_refused(shadows, old, earlier, durability):
    mine, theirs = shadows
    if earlier:
        await turns(echo(old, graphs.DeltaLog), 1)
    returned = []

    async def has_stored_its_input():
        return durability == "exit" or len(await ids(mine.new, thread())) == 3 * earlier + 2

    async def advance():
        await until(has_stored_its_input)
        returned.append(await turns(echo(theirs, graphs.DeltaLog), 1, start=9))

    with pytest.raises(ThreadConflictError):
        await turns(disturbed(mine, advance, graphs.DeltaLog), 1, start=7, durability=durability)
    assert [(await state_of(echo(old, graphs.DeltaLog)))[0]] == returned


@EVERY_DURABILITY
async def test_racing_clients_each_get_their_turn_in_once(shadows, durability):
    test = test_conflicts.test_clients_that_follow_the_errors_advice_each_get_their_turn_in_once
    await test(*shadows, graphs.DeltaLog, durability)


@pytest.mark.parametrize("as_node", ["reply", "__copy__"])
async def test_update_buries_no_turn(shadows, as_node):
    test = test_conflicts.test_update_that_names_no_checkpoint_buries_no_turn
    await test(*shadows, graphs.Log, as_node)


@EVERY_DURABILITY
async def test_forks_and_left_streams_are_no_conflict(shadows, durability):
    await test_conflicts.test_forks_of_one_checkpoint_run_side_by_side(
        *shadows, graphs.Log, 1, durability
    )
    await test_conflicts.test_message_that_follows_a_stream_left_midway_is_taken(
        *shadows, graphs.Log, "cancel", durability
    )


async def test_new_run_waits_for_every_step_that_a_left_run_has_yet_to_save(shadows, old):
    """The steps wait for nothing, so they run far ahead of their saves."""
    steps, is_at_last_step = 20, asyncio.Event()

    async def step(state):
        if len(state["log"]) > steps:
            is_at_last_step.set()
            await asyncio.Future()
        return {"log": ["step"]}

    async def again(_):
        return "step"

    builder = StateGraph(graphs.Log).add_node(step).add_edge(START, "step")
    graph = builder.add_conditional_edges("step", again).compile(checkpointer=shadows[0])
    left = asyncio.create_task(graph.ainvoke({"log": ["go"]}, thread(), durability="async"))
    await is_at_last_step.wait()
    left.cancel()
    final = await turns(echo(shadows[0]), 1)
    await asyncio.wait([left])
    assert final["log"][:-1] == ["go", *["step"] * steps, "turn 0"]
    assert (await state_of(echo(old)))[0] == final


@EVERY_DURABILITY
@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
async def test_thread_that_is_deleted_while_it_runs_stays_gone(shadows, old, earlier, durability):
    mine, theirs = shadows
    if earlier:
        await turns(echo(mine), 1)
    with pytest.raises(ThreadConflictError, match="deleted"):
        await turns(disturbed(mine, lambda: theirs.adelete_thread("t")), 1, durability=durability)
    assert await ids(old, None) == await ids(mine, None) == []


async def test_claim_shuts_out_every_other_caller(shadows, old):
    await turns(echo(old), 1, thread("elsewhere"))
    test = test_claims.test_caller_without_the_claim_is_refused_before_any_node_runs
    await test(*shadows, "other process", 1)


async def test_racing_answers_pay_once(shadows):
    test = test_claims.test_racing_answers_pay_once_at_most_and_as_the_history_says
    await test(*shadows, (True, True), "wait")


@EVERY_DURABILITY
async def test_holder_that_was_shut_out_stores_nothing_more(shadows, sql, durability):
    test = test_claims.test_holder_that_lost_its_claim_stores_nothing_more
    await test(*shadows, sql, "takeover", durability)


async def test_many_parallel_tasks_stay_in_step(shadows):
    builder = StateGraph(graphs.Log).add_node("work", lambda n: {"log": [n]})
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(100)])
    assert len((await turns(builder.compile(checkpointer=shadows[0]), 1))["log"]) == 101


async def test_call_that_the_old_saver_refuses_is_not_stored_in_the_new(saver, old):
    shadow = ShadowSaver(old, saver, "old")
    with pytest.raises(Exception, match="u0000"):
        await put(shadow, on(), {"text": "a\0b"})
    assert await listed(saver.alist(None)) == [] and shadow.failures == 0


async def test_run_that_our_side_lost_sight_of_is_not_refused_after_a_repair(breakable, old):
    shadow = await breakable("old")
    proxy = breakable.proxy

    async def fail(_):
        proxy.is_down = True
        proxy.cut()
        return {"log": ["a"]}

    async def recover(_):
        proxy.is_down = False
        failures = None
        while failures != shadow.failures:
            failures = shadow.failures
            await elsewhere(shadow.aget_tuple(thread()))
            await asyncio.sleep(0.01)
        return {"log": ["b"]}

    graph = StateGraph(graphs.Log).add_sequence([fail, recover]).add_edge(START, "fail")
    await turns(graph.compile(checkpointer=shadow), 1, durability="sync")
    assert (await state_of(echo(old)))[0]["log"] == ["turn 0", "a", "b"] and shadow.failures


async def test_claim_survives_a_delete_that_had_missed_our_side(breakable, saver, old):
    shadow = await breakable("old")
    await turns(echo(shadow), 1)
    breakable.proxy.is_down = True
    breakable.proxy.cut()
    await shadow.adelete_thread("t")
    assert (await claimed_turn(ShadowSaver(old, saver), 0))["log"] == log_of(1)


@pytest.mark.parametrize("read_from", ["old", "new"])
def test_sync_shadow_claims_too(url, schema, old_url, read_from):
    with (
        PostgresSaver.from_conn_string(old_url) as old,
        HeaderSaver.from_conn_string(url, schema=schema) as new,
        HeaderSaver.from_conn_string(url, schema=schema) as rival,
    ):
        old.setup()
        shadow = ShadowSaver(old, new, read_from)
        with shadow.claim("t"):
            with pytest.raises(ThreadBusyError):
                echo(ShadowSaver(old, rival, read_from)).invoke({"log": ["rival"]}, thread())
            echo(shadow).invoke({"log": ["turn 0"]}, thread())
        assert echo(old).get_state(thread()).values["log"] == log_of(1)


async def test_claim_is_not_pretended_while_our_side_is_down(breakable):
    shadow = await breakable("old")
    await turns(echo(shadow), 1)
    breakable.proxy.is_down = True
    breakable.proxy.cut()
    with pytest.raises(DatabaseUnavailableError):
        await claimed_turn(shadow, 1)
    assert (await turns(echo(shadow), 1, start=1))["log"] == log_of(2)
