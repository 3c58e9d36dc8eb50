"""What a run's own node stores on the run's thread is no rival, and errors name their cause."""

import asyncio
import re
from contextlib import nullcontext

import pytest
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers import HeaderSaver, ThreadBusyError, ThreadConflictError
from langgraph_checkpoint_headers.writing import batcher
from tests.calls.test_claims import elsewhere
from tests.support.checkpoints import listed, until
from tests.support.graphs import (
    DURABILITIES,
    DeltaLog,
    Log,
    disturbed,
    echo,
    log_of,
    state_of,
    thread,
    turns,
)
from tests.support.races import step_is_stored

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)
MEDDLING = {
    "helper": lambda saver, state: turns(echo(saver, state), 1, start=9),
    "update": lambda saver, state: echo(saver, state).aupdate_state(thread(), {"goal": "x"}, START),
}


def meddling(saver, state, meddle, then=lambda: "answer"):
    async def reply(_):
        await meddle(saver, state)
        return {"log": [then()]}

    return echo(saver, state, reply)


@EVERY_DURABILITY
@pytest.mark.parametrize("how", MEDDLING)
@pytest.mark.parametrize("state", [Log, DeltaLog])
@pytest.mark.parametrize("is_claimed", [False, True])
async def test_node_may_use_its_own_threads_id_as_on_the_official_saver(
    saver, other, old, is_claimed, state, how, durability
):
    for _ in range(2):
        async with saver.aclaim("t") if is_claimed else nullcontext() as claim:
            graph, config = meddling(saver, state, MEDDLING[how]), claim and claim.config
            ours = await elsewhere(turns(graph, 1, config, durability=durability))
        assert ours == await turns(meddling(old, state, MEDDLING[how]), 1, durability=durability)
        assert ours == (await state_of(echo(other, state)))[0]


def test_sync_node_may_too(url, schema):
    def reply(_):
        echo(saver).invoke({"log": ["helper"]}, thread())
        echo(saver).update_state(thread(), {"goal": "x"})
        return {"log": ["answer"]}

    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        final = echo(saver, node=reply).invoke({"log": ["a"]}, thread())
        assert final == echo(saver).get_state(thread()).values == {"log": ["a", "answer"]}


@EVERY_DURABILITY
async def test_parallel_nodes_may_each_do_so(saver, other, durability):
    async def work(number):
        await MEDDLING["update"](saver, Log)
        return {"log": [number]}

    builder = StateGraph(Log).add_node(work).add_node("reply", lambda _: {})
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(5)])
    final = await turns(builder.compile(saver), 1, durability=durability)
    assert final == (await state_of(echo(other)))[0] == {"log": ["turn 0", *range(5)]}


@EVERY_DURABILITY
@pytest.mark.parametrize("how", MEDDLING)
async def test_question_that_follows_raises_and_names_the_cause(saver, how, durability):
    graph = meddling(saver, Log, MEDDLING[how], lambda: interrupt("go?"))
    with pytest.raises(ThreadConflictError, match=r"own thread's id.*question"):
        await turns(graph, 1, durability=durability)


@EVERY_DURABILITY
@pytest.mark.parametrize(("values", "as_node"), [({"log": ["x"]}, START), ({"goal": "x"}, "reply")])
async def test_update_of_a_delta_channel_raises_or_leaves_what_returned(
    saver, other, values, as_node, durability
):
    """Before langgraph 1.3.7, the update's writes hang on the run's checkpoint."""
    await turns(echo(saver, DeltaLog), 1)
    graph = meddling(
        saver, DeltaLog, lambda *_: echo(saver, DeltaLog).aupdate_state(thread(), values, as_node)
    )
    [outcome] = await asyncio.gather(turns(graph, 1, durability=durability), return_exceptions=True)
    if isinstance(outcome, ThreadConflictError):
        assert re.search(r"own thread's id.*DeltaChannel", str(outcome))
    else:
        assert outcome == (await state_of(echo(other, DeltaLog)))[0]


@EVERY_DURABILITY
async def test_helper_that_would_change_a_delta_channel_raises_and_names_the_cause(
    saver, durability
):
    """Under "exit", the helper hangs its writes on the checkpoint that it loaded."""

    async def meddle(*_):
        await step_is_stored(saver)
        await turns(echo(saver, DeltaLog), 1, start=9, durability="exit")

    await turns(echo(saver, DeltaLog), 1)
    with pytest.raises(ThreadConflictError, match=r"own thread's id.*DeltaChannel"):
        await turns(meddling(saver, DeltaLog, meddle), 1, durability=durability)


@EVERY_DURABILITY
async def test_nodes_own_call_does_not_hide_a_rival(saver, other, durability):
    async def meddle(*_):
        await step_is_stored(saver)
        rival.append(await elsewhere(turns(echo(other), 1, start=9)))
        await MEDDLING["update"](saver, Log)

    rival = []
    with pytest.raises(ThreadConflictError):
        await turns(meddling(saver, Log, meddle), 1, durability=durability)
    assert (await state_of(echo(other)))[0]["log"] == rival[0]["log"]


@EVERY_DURABILITY
async def test_background_update_overtakes_once_its_node_has_ended(saver, other, durability):
    may_update, tasks = asyncio.Event(), []

    async def set_title():
        await may_update.wait()
        await graph.aupdate_state(thread(), {"goal": "title"}, START)

    async def begin(_):
        tasks.append(asyncio.create_task(set_title()))

    async def go_on(_):
        may_update.set()
        await tasks[0]

    graph = StateGraph(Log).add_sequence([begin, go_on]).add_edge(START, "begin").compile(saver)
    with pytest.raises(ThreadConflictError, match=r"An `update_state`.*`aupdate_thread`"):
        await turns(graph, 1, durability=durability)
    assert (await state_of(graph))[0]["goal"] == "title"


async def test_run_that_overtakes_is_not_called_an_update(saver, other):
    with pytest.raises(ThreadConflictError, match="Another run"):
        await turns(disturbed(saver, lambda: turns(echo(other), 1)), 1, durability="exit")


@EVERY_DURABILITY
async def test_refused_run_that_shares_the_holders_control_is_harmless(saver, other, durability):
    async def be_refused(_):
        with pytest.raises(ThreadBusyError) as refused:  # The error keeps its run alive.
            await elsewhere(turns(echo(saver), 1, control=control))
        errors.append(refused)

    control, errors = RunControl(), []
    builder = StateGraph(Log).add_sequence([be_refused, ("inner", echo(None))])
    graph = builder.add_edge(START, "be_refused").compile(saver)
    async with saver.aclaim("t"):
        final = await turns(graph, 1, control=control, durability=durability)
    assert errors and final == (await state_of(echo(other)))[0]


async def test_config_that_was_streamed_under_one_claim_serves_under_another(saver):
    graph = echo(saver)
    async with saver.aclaim("t") as claim:
        given = {"log": ["turn 0"]}
        chunks = await listed(graph.astream(given, claim.config, stream_mode="checkpoints"))
    async with saver.aclaim("t"):
        assert (await graph.ainvoke(None, chunks[1]["config"]))["log"] == log_of(1)


@EVERY_DURABILITY
@pytest.mark.parametrize("by_id", [False, True])
async def test_run_whose_answer_is_stored_is_not_told_to_send_it_again(
    saver, other, sql, by_id, durability
):
    async def answer_is_stored():
        return await sql.fetchval("SELECT count(*) FROM writes WHERE outcome & 16 = 16")

    async def pay(_):
        if durability != "exit":
            await until(answer_is_stored)
        await elsewhere(turns(echo(other), 1))

    inner = StateGraph(Log).add_sequence([("ask", lambda _: {"log": [interrupt("Pay?")]}), pay])
    graph = echo(saver, node=inner.add_edge(START, "ask").compile())
    [question] = (await turns(graph, 1))["__interrupt__"]
    answer = Command(resume={question.id: True} if by_id else True)
    with pytest.raises(ThreadConflictError) as raised:
        await graph.ainvoke(answer, thread(), durability=durability)
    assert raised.value.input_was_stored == bool(await answer_is_stored()) == (durability != "exit")


async def test_helper_that_hides_the_nodes_output_is_found_also_in_one_batch_with_it(
    saver, monkeypatch
):
    """The helper runs the unfinished task again, and so takes the slots of its output."""

    async def meddle(*_):
        await step_is_stored(saver)
        await echo(saver, DeltaLog, lambda _: {"goal": "x"}).ainvoke(None, thread())

    monkeypatch.setattr(batcher, "_TICK_SECONDS", 3_600)
    with pytest.raises(ThreadConflictError, match="DeltaChannel"):
        await turns(meddling(saver, DeltaLog, meddle), 1)
