"""What is refused on default options, and all that must not be."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers import HeaderSaver, ThreadConflictError
from tests.support import graphs
from tests.support.checkpoints import listed, row_counts, until
from tests.support.graphs import (
    DURABILITIES,
    SCRIPTS,
    disturbed,
    echo,
    log_of,
    play,
    state_of,
    thread,
    turns,
)
from tests.support.races import load_together

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)
BOTH_STATES = pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])


async def stored_log(saver, state=graphs.Log):
    return (await state_of(echo(saver, state)))[0].get("log")


async def test_with_fork_two_runs_succeed_and_one_turn_drops_out(open_saver, other):
    async with open_saver(on_conflict="fork") as saver:
        await turns(echo(saver), 1)
        graph = disturbed(saver, lambda: turns(echo(other), 1, start=9))
        await turns(graph, 1, start=1, durability="exit")
    assert await stored_log(other) == log_of(2)


@EVERY_DURABILITY
@BOTH_STATES
@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
@pytest.mark.parametrize("rival", ["same saver", "other process"])
async def test_run_on_an_advanced_thread_raises_and_stores_no_more(
    saver, other, sql, rival, earlier, state, durability
):
    if earlier:
        await turns(echo(saver, state), 1)
    seen = []

    async def has_stored_its_input():
        return durability == "exit" or (await row_counts(sql))["headers"] == 3 * earlier + 2

    async def advance():
        await until(has_stored_its_input)
        await turns(echo(saver if rival == "same saver" else other, state), 1, start=9)
        seen.extend((await stored_log(other, state), await row_counts(sql)))

    with pytest.raises(ThreadConflictError) as raised:
        await turns(disturbed(saver, advance, state), 1, start=7, durability=durability)
    assert [await stored_log(other, state), await row_counts(sql)] == seen
    assert raised.value.input_was_stored == ("turn 7" in seen[0]) == (durability != "exit")
    assert ("do not send it again" in str(raised.value)) == raised.value.input_was_stored
    assert (await turns(echo(saver, state), 1, start=5))["log"][-2] == "turn 5"


@EVERY_DURABILITY
@BOTH_STATES
@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
@pytest.mark.parametrize("removal", ["thread", "tenant"])
async def test_thread_that_is_deleted_while_it_runs_stays_gone(
    saver, other, sql, removal, earlier, state, durability
):
    acme = saver.for_tenant("acme")
    if earlier:
        await turns(echo(acme, state), 1)

    def delete():
        if removal == "tenant":
            return other.adelete_tenant("acme")
        return other.for_tenant("acme").adelete_thread("t")

    with pytest.raises(ThreadConflictError, match="deleted"):
        await turns(disturbed(acme, delete, state), 1, durability=durability)
    assert not any((await row_counts(sql)).values())


async def test_run_cannot_bring_back_a_run_that_was_deleted_meanwhile(saver, other):
    await turns(echo(saver), 1)
    await turns(echo(saver), 1, thread(run_id="undone"), start=1)
    graph = disturbed(saver, lambda: other.adelete_for_runs(["undone"]))
    with pytest.raises(ThreadConflictError):
        await turns(graph, 1, start=2, durability="exit")
    assert await stored_log(other) == log_of(1)


@EVERY_DURABILITY
@BOTH_STATES
async def test_clients_that_follow_the_errors_advice_each_get_their_turn_in_once(
    saver, other, state, durability
):
    async def send(number):
        while True:
            try:
                return await turns(
                    echo((saver, other)[number % 2], state), 1, start=number, durability=durability
                )
            except ThreadConflictError as error:
                refusals.append(error)
                if error.input_was_stored:
                    return None

    refusals = []
    await turns(echo(saver, state), 1)
    load_together(8, saver, other)
    results = await asyncio.gather(*map(send, range(1, 9)))
    log = await stored_log(other, state)
    assert refusals and sorted(e for e in log if "turn" in e) == [f"turn {n}" for n in range(9)]
    assert all(each["log"] == log[: len(each["log"])] for each in results if each)


@EVERY_DURABILITY
@BOTH_STATES
@pytest.mark.parametrize("questions", [1, 2])
async def test_of_two_answers_to_one_question_the_one_that_returns_is_stored(
    saver, other, state, questions, durability
):
    both_have_loaded = asyncio.Barrier(2)

    async def ask(_):
        answer = interrupt("go?")
        await both_have_loaded.wait()
        return {"log": [answer, *(interrupt("and?") for _ in range(questions - 1))]}

    [question] = (await turns(echo(saver, state, ask), 1))["__interrupt__"]
    resumes = (
        echo(each, state, ask).ainvoke(
            Command(resume={question.id: name}), thread(), durability=durability
        )
        for each, name in ((saver, "yes"), (other, "no"))
    )
    results = await asyncio.gather(*resumes, return_exceptions=True)
    assert {type(each) for each in results} == {dict, ThreadConflictError}
    assert [each["log"] for each in results if type(each) is dict] == [
        await stored_log(other, state)
    ]


@EVERY_DURABILITY
@BOTH_STATES
async def test_two_people_can_answer_different_questions_of_one_step(
    saver, other, state, durability
):
    both_have_loaded = asyncio.Barrier(2)

    def build(saver):
        async def ask(_):
            answer = interrupt("go?")
            await both_have_loaded.wait()
            return {"log": [answer]}

        builder = StateGraph(state).add_node("a", ask).add_node("b", ask)
        return builder.add_edge(START, "a").add_edge(START, "b").compile(checkpointer=saver)

    questions = (await turns(build(saver), 1))["__interrupt__"]
    await asyncio.gather(
        *(
            build(each).ainvoke(
                Command(resume={question.id: name}), thread(), durability=durability
            )
            for each, question, name in zip((saver, other), questions, "xy", strict=True)
        )
    )
    assert sorted((await build(other).ainvoke(None, thread()))["log"]) == ["turn 0", "x", "y"]


@BOTH_STATES
@pytest.mark.parametrize("as_node", ["reply", "__input__", "__copy__"])
async def test_update_that_names_no_checkpoint_buries_no_turn(saver, other, state, as_node):
    await turns(echo(saver, state), 1)
    load = saver.aget_tuple

    async def load_and_be_overtaken(config):
        del saver.aget_tuple
        saved = await load(config)
        await turns(echo(other, state), 1, start=1)
        return saved

    saver.aget_tuple = load_and_be_overtaken
    values = None if as_node == "__copy__" else {"log": ["edit"]}
    with pytest.raises(ThreadConflictError):
        await echo(saver, state).aupdate_state(thread(), values, as_node)
    assert await stored_log(other, state) == log_of(2)


@pytest.mark.parametrize("skew", [0.2, 5])
async def test_worker_whose_clock_is_behind_loses_no_turn(saver, other, monkeypatch, skew):
    await turns(echo(saver), 1)
    with monkeypatch.context() as patch:
        slow = SimpleNamespace(time_ns=lambda: time.time_ns() - int(skew * 1e9))
        patch.setattr(checkpoint_ids, "time", slow)
        patch.setattr(checkpoint_ids, "_last_v6_timestamp", None)
        if skew < 1:
            await turns(echo(other), 1, start=1)
        else:
            for call in (turns(echo(other), 1), echo(other).aupdate_state(thread(), {"goal": "x"})):
                with pytest.raises(ThreadConflictError, match="clock"):
                    await call
    assert await stored_log(saver) == log_of(2 if skew < 1 else 1)


@EVERY_DURABILITY
async def test_lone_runs_and_prunes_are_no_conflict(saver, other, durability):
    for script in SCRIPTS:
        name = script.__name__
        found = await play(
            script, saver, thread(name), lambda _, name=name: other.aprune([name]),
            durability=durability,
        )  # fmt: skip
        assert found == await play(script, InMemorySaver(), durability=durability)
    graph = disturbed(saver, lambda: other.aprune(["t"]), graphs.DeltaLog)
    assert (await turns(graph, 3, durability=durability))["log"] == log_of(3)


@EVERY_DURABILITY
@BOTH_STATES
async def test_time_travel_is_no_conflict_also_through_the_base_class_walk(
    saver, state, durability
):
    saver.aget_delta_channel_history = BaseCheckpointSaver.aget_delta_channel_history.__get__(saver)
    graph = echo(saver, state)
    await turns(graph, 3)
    for past in await listed(graph.aget_state_history(thread())):
        await graph.ainvoke(None, past.config, durability=durability)
        await graph.aupdate_state(past.config, None, as_node="__copy__")
        edited = await graph.aupdate_state(past.config, {"log": ["edit"]}, as_node="reply")
        final = await graph.ainvoke({"log": ["on"]}, edited, durability=durability)
        assert final["log"][-3:-1] == ["edit", "on"]


@EVERY_DURABILITY
@BOTH_STATES
@pytest.mark.parametrize("place", [0, 1, 3])
async def test_forks_of_one_checkpoint_run_side_by_side(saver, other, state, place, durability):
    await turns(echo(saver, state), 2)
    past = (await listed(echo(saver, state).aget_state_history(thread())))[place]
    load_together(5, saver, other)
    forks = (
        echo((saver, other)[number % 2], state).ainvoke(given, past.config, durability=durability)
        for number, given in enumerate([{"log": ["a"]}, {"log": ["b"]}, {"log": ["c"]}, None, None])
    )
    results = await asyncio.gather(*forks)
    stored = [each.values async for each in echo(other, state).aget_state_history(thread())]
    assert all(each in stored for each in results)


async def test_stream_can_be_driven_by_a_task_for_each_chunk_and_looked_at_meanwhile(saver):
    graph = echo(saver)
    for turn in range(3):
        await graph.aget_state(thread())
        stream = graph.astream({"log": [f"turn {turn}"]}, thread(), stream_mode="debug")
        while await asyncio.ensure_future(anext(stream, None)):
            await graph.aget_state(thread())
    assert await stored_log(saver) == log_of(3)


def test_sync_stream_can_be_driven_through_a_thread_pool(url, schema):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        graph = echo(saver)
        for turn in range(3):
            graph.get_state(thread())
            stream, chunk = (
                graph.stream({"log": [f"turn {turn}"]}, thread(), stream_mode="debug"),
                True,
            )
            while chunk:
                with ThreadPoolExecutor(1) as pool:
                    chunk = pool.submit(next, stream, None).result()
        assert graph.get_state(thread()).values["log"] == log_of(3)


@EVERY_DURABILITY
@BOTH_STATES
@pytest.mark.parametrize("ending", ["break", "cancel"])
async def test_message_that_follows_a_stream_left_midway_is_taken(
    saver, other, state, ending, durability
):
    async def step(values):
        await asyncio.sleep(0)
        return {"log": ["step"]}

    def route(values):
        return (
            "step" if values["log"][-1] == "step" and "new" not in values["log"][-3:] else "__end__"
        )

    builder = StateGraph(state).add_node(step).add_edge(START, "step")
    graph = builder.add_conditional_edges("step", route).compile(checkpointer=saver)
    for chunks in range(1, 6):
        has_begun = asyncio.Event()

        async def read(chunks=chunks, has_begun=has_begun):
            async for _ in graph.astream({"log": ["old"] * 3}, thread(), durability=durability):
                if not (chunks := chunks - 1):
                    has_begun.set()
                    if ending == "break":
                        break

        reading = asyncio.create_task(read())
        await has_begun.wait()
        reading.cancel()
        builder = StateGraph(state).add_node(step).add_edge(START, "step")
        final = await builder.compile(checkpointer=saver).ainvoke(
            {"log": ["new"]}, thread(), durability=durability
        )
        assert final["log"] == await stored_log(other, state)


@pytest.mark.parametrize("neighbour", ["node", "send", "called task"])
@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize("kind", ["async", "sync"])
async def test_answer_that_follows_a_stream_left_at_its_question_is_taken(
    saver, other, sync_saver, kind, neighbour, durability
):
    """The question is stored by then, and its neighbour ends just as the stream is left."""
    saver = saver if kind == "async" else sync_saver

    async def ask(_):
        return {"log": [interrupt("sure?")]}

    async def work(_):
        await may_end.wait()
        for _ in range(delay):
            await asyncio.sleep(0)
        return {"log": ["worked"]}

    async def call_both(_):
        results = await asyncio.gather(task(ask)(None), task(work)(None))
        return {"log": [entry for result in results for entry in result["log"]]}

    first = {"node": ["ask", "work"], "send": ["ask", Send("work", 0)], "called task": "call_both"}
    builder = StateGraph(graphs.Log).add_node(ask).add_node(work).add_node(call_both)
    builder.add_conditional_edges(START, lambda _: first[neighbour])
    graph = builder.compile(checkpointer=saver)

    async def is_asked():
        return await other.acount_threads(status="interrupted")

    for delay in range(12):  # noqa: B007 - `work` reads it
        may_end = asyncio.Event()
        async for chunk in graph.astream({"log": []}, thread(), durability=durability):
            [question] = chunk["__interrupt__"]
            await until(is_asked)
            may_end.set()
            break
        final = await graph.ainvoke(Command(resume={question.id: "yes"}), thread())
        assert final["log"] == await stored_log(other) == ["yes", "worked"]
        await saver.adelete_thread("t")
    gc.collect()  # LangGraph's abandoned futures log when they go, which belongs to this test.


def test_subgraph_on_a_plain_thread_and_looks_at_other_threads_are_no_conflict(url, schema):
    inner, results = echo(None), []

    def call(values, config):
        worker = threading.Thread(target=lambda: results.append(inner.invoke({"log": []}, config)))
        worker.start()
        worker.join()
        for name in (*range(20), "t"):
            graph.get_state(thread(name))
        return results[-1]

    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        graph = echo(saver, node=call)
        for _ in range(2):
            graph.invoke({"log": ["a"]}, thread())
        assert graph.get_state(thread()).values["log"] == ["a", "reply 0"] * 2


async def test_direct_calls_can_copy_a_thread_and_put_a_deleted_one_back(saver):
    await turns(echo(saver), 2)
    history = await listed(saver.alist(thread()))
    await saver.aget_tuple(thread())
    await saver.adelete_thread("t")
    for name, order in (("t", history[::-1]), ("copy", history)):
        for each in order:
            parent = each.parent_config and each.parent_config["configurable"]["checkpoint_id"]
            await saver.aput(thread(name, checkpoint_id=parent), each.checkpoint, each.metadata, {})
        assert (await state_of(echo(saver), thread(name)))[0]["log"] == log_of(2)


def test_sync_runs_raise_too(url, schema):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver, ThreadPoolExecutor() as pool:

        def advance(_):
            pool.submit(echo(saver).invoke, {"log": ["rival"]}, thread()).result()
            return {"log": ["late"]}

        with pytest.raises(ThreadConflictError):
            echo(saver, node=advance).invoke({"log": ["b"]}, thread(), durability="sync")
        assert "late" not in echo(saver).get_state(thread()).values["log"]
