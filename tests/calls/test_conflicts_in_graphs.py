"""No turn is lost and nothing lawful is refused, whatever the graph and however it is driven."""

import asyncio
from contextlib import nullcontext, suppress
from itertools import islice

import pytest
from langchain_core.runnables import ensure_config
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, StateUpdate, interrupt

from langgraph_checkpoint_headers import HeaderSaver, ThreadBusyError, ThreadConflictError
from tests.calls.test_claims import elsewhere, with_status
from tests.support import graphs
from tests.support.checkpoints import encrypting, listed, row_counts
from tests.support.graphs import DURABILITIES, echo, log_of, plain, state_of, thread, turns
from tests.support.races import load_together

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)


def answering(pause):
    async def reply(values):
        await pause()
        return {"log": [f"reply to {values['log'][-1]}"]}

    return reply


def with_subgraph(saver, pause):
    inner = echo(None, node=answering(pause))

    async def call(values):
        return {"log": (await inner.ainvoke(values))["log"][-1:]}

    return echo(saver, node=call)


def with_streaming_subgraph(saver, pause):
    inner = echo(None, node=answering(lambda: asyncio.sleep(0)))

    async def call(values):
        await pause()
        chunks = await listed(inner.astream(values, stream_mode=["custom", "values"]))
        return {"log": chunks[-1][1]["log"][-1:]}

    return echo(saver, node=call)


def with_remembering_subgraph(saver, pause, state=graphs.Log):
    inner = echo(True, state, answering(pause))

    async def call(values):
        remembered = (await inner.ainvoke({"log": values["log"][-1:]}))["log"]
        return {"log": remembered[-1:], "goal": remembered}

    return echo(saver, node=call)


def with_remembering_delta_subgraph(saver, pause):
    return with_remembering_subgraph(saver, pause, graphs.DeltaLog)


def functional(saver, pause):
    reply = task(answering(pause))

    @entrypoint(checkpointer=saver)
    async def converse(given, previous=None):
        log = [*(previous or {"log": []})["log"], *given["log"]]
        return {"log": log + (await reply({"log": log}))["log"]}

    return converse


SHAPES = [
    with_subgraph,
    with_streaming_subgraph,
    with_remembering_subgraph,
    with_remembering_delta_subgraph,
    functional,
]
EVERY_SHAPE = pytest.mark.parametrize("build", SHAPES)


def no_pause():
    return asyncio.sleep(0)


@EVERY_DURABILITY
@EVERY_SHAPE
@pytest.mark.parametrize("rival", ["same saver", "other process"])
async def test_every_turn_that_returned_is_there_in_the_end(saver, other, rival, build, durability):
    async def send(number):
        graph = build(other if number % 2 and rival != "same saver" else saver, no_pause)
        # Rivals may refuse each other every time, so the last one goes on until a turn returns.
        for turn in range(10 * number, 99):
            if turn >= 10 * number + 3 and (returned or number < 3):
                return
            try:
                await turns(graph, 1, start=turn, durability=durability)
                returned.append(turn)
            except ThreadConflictError:
                refused.append(turn)

    returned, refused = [], []
    load_together(4, saver, other)
    await asyncio.gather(*map(send, range(4)))
    assert refused
    final = await turns(build(other, no_pause), 1, start=99)
    for log in (final["log"], final.get("goal", final["log"])):
        assert returned and all(f"reply to turn {turn}" in log for turn in returned)


@EVERY_DURABILITY
@EVERY_SHAPE
async def test_thread_that_is_deleted_under_two_runs_stays_gone(
    saver, other, sql, build, durability
):
    async def pause():
        if await both_have_begun.wait():
            await elsewhere(other.adelete_thread("t"))
        await both_have_begun.wait()

    both_have_begun = asyncio.Barrier(2)
    await turns(build(saver, no_pause), 1)
    latest = (await saver.aget_tuple(thread())).config
    forks = [turns(build(saver, pause), 1, latest, durability=durability) for _ in range(2)]
    outcomes = await asyncio.wait_for(asyncio.gather(*forks, return_exceptions=True), 20)
    assert [type(each) for each in outcomes] == [ThreadConflictError] * 2
    assert not any((await row_counts(sql)).values())


@pytest.mark.parametrize("build", [with_remembering_subgraph, with_remembering_delta_subgraph])
async def test_loser_does_not_bury_the_winners_turn_in_a_subgraphs_memory(saver, other, build):
    has_loaded, has_answered = asyncio.Event(), asyncio.Event()

    async def lose():
        async def pause():
            has_loaded.set()
            await has_answered.wait()

        with pytest.raises(ThreadConflictError):
            await turns(build(other, pause), 1, start=9, durability="exit")

    await turns(build(saver, no_pause), 1)
    losing = asyncio.create_task(lose())
    await has_loaded.wait()
    winner = build(saver, no_pause).astream({"log": ["turn 1"]}, thread(), durability="exit")
    async for _ in winner:  # Its subgraph has stored its turn, and it has not.
        has_answered.set()
        await losing
    memory = (await turns(build(other, no_pause), 1, start=2))["goal"]
    assert memory[::2] == ["turn 0", "turn 1", "turn 2"]


@EVERY_DURABILITY
async def test_deep_agent_that_returned_is_what_is_stored(saver, other, durability):
    async def send(worker, text):
        with suppress(ThreadConflictError):
            given = graphs.said(text)
            return plain(
                await graphs.deep_agent(worker).ainvoke(given, thread(), durability=durability)
            )

    await send(saver, "first")
    load_together(2, saver, other)
    results = await asyncio.gather(send(saver, "a"), send(other, "b"))
    stored = (await state_of(graphs.deep_agent(other)))[0]["messages"]
    assert any(results) and not all(results)
    assert all(e["messages"] == stored[: len(e["messages"])] for e in results if e)


@EVERY_DURABILITY
@pytest.mark.parametrize("checkpointer", [None, True])
async def test_of_two_answers_to_a_subgraph_the_one_that_returns_is_stored(
    saver, other, checkpointer, durability
):
    both_have_loaded = asyncio.Barrier(2)

    async def ask(_):
        answer = interrupt("go?")
        await both_have_loaded.wait()
        return {"log": [answer]}

    def build(worker):
        return echo(worker, node=echo(checkpointer, node=ask))

    [question] = (await turns(build(saver), 1))["__interrupt__"]
    resumes = (
        build(each).ainvoke(Command(resume={question.id: name}), thread(), durability=durability)
        for each, name in ((saver, "yes"), (other, "no"))
    )
    results = await asyncio.gather(*resumes, return_exceptions=True)
    assert {type(each) for each in results} == {dict, ThreadConflictError}
    assert (await state_of(build(other)))[0] in results


@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
@pytest.mark.parametrize("overtaken_at", [None, 1])
async def test_bulk_update_is_refused_only_if_overtaken(saver, other, state, overtaken_at):
    await turns(echo(saver, state), 1)
    load, loads, returned = saver.aget_tuple, [], []

    async def load_and_be_overtaken(config):
        saved = await load(config)
        loads.append(saved)
        if len(loads) == overtaken_at:
            returned.append(await elsewhere(turns(echo(other, state), 1, start=1)))
        return saved

    saver.aget_tuple = load_and_be_overtaken
    steps = [[StateUpdate({"log": [text]}, "reply")] for text in "abc"]
    with pytest.raises(ThreadConflictError) if overtaken_at else nullcontext():
        await echo(saver, state).abulk_update_state(thread(), steps)
    expected = returned[0] if overtaken_at else {"log": [*log_of(1), *"abc"]}
    assert (await state_of(echo(other, state)))[0] == expected


@pytest.mark.parametrize(
    "complete", [ensure_config, lambda c: c | {"recursion_limit": 9, "metadata": {"a": 1}}]
)
async def test_one_config_serves_looks_updates_and_runs_for_ever(saver, other, complete):
    config, graph = complete(thread()), echo(saver)
    for turn in range(3):
        await graph.aget_state(config)
        saved = await saver.aget_tuple(config)
        await turns(echo(other), 1, start=turn)
        await graph.aupdate_state(config, {"goal": turn})
        await graph.aupdate_state(config, None, as_node="__copy__")
        async with saver.aclaim("t"):
            await graph.aupdate_state(config, {"goal": turn})
            saved = await saver.aget_tuple(config)
            await saver.aput(config, saved.checkpoint, saved.metadata, {})
        await graph.ainvoke(None, config)
    assert (await state_of(echo(other)))[0] == {"log": log_of(3), "goal": 2}


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_run_that_streams_events_has_its_claim_and_is_guarded(saver, other, version):
    async with saver.aclaim("t"):
        await listed(echo(saver).astream_events({"log": ["turn 0"]}, thread(), version=version))
        with pytest.raises(ThreadBusyError):
            await listed(echo(other).astream_events({"log": ["x"]}, thread(), version=version))
    assert (await state_of(echo(other)))[0]["log"] == log_of(1)


@EVERY_DURABILITY
async def test_graph_that_a_node_runs_on_another_thread_is_a_run_of_its_own(
    saver, other, durability
):
    async def delegate(values):
        await turns(echo(saver), 2, thread("child"))
        async with other.aclaim("child"):
            with pytest.raises(ThreadBusyError):
                await turns(echo(saver), 1, thread("child"))
        async with saver.aclaim("child"):
            await echo(saver).aupdate_state(thread("child"), {"goal": "done"})
            return await turns(echo(saver), 1, thread("child"), start=2)

    async with saver.aclaim("t"):
        final = await echo(saver, node=delegate).ainvoke(
            {"log": []}, thread(), durability=durability
        )
    assert final == {"log": log_of(3), "goal": "done"}


@EVERY_DURABILITY
@pytest.mark.parametrize("checkpointer", [None, True])
async def test_retried_subgraph_is_no_rival_of_itself(saver, other, checkpointer, durability):
    failures = [ConnectionError(), ConnectionError()]

    async def flaky(_):
        await elsewhere(other.aprune(["t"]))
        if failures:
            raise failures.pop()
        return {"goal": "done"}

    policy = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(graphs.Log).add_node(
        "a", echo(checkpointer, node=flaky), retry_policy=policy
    )
    graph = builder.add_edge(START, "a").compile(checkpointer=saver)
    assert (await turns(graph, 2, durability=durability))["goal"] == "done"


@EVERY_DURABILITY
@EVERY_SHAPE
@pytest.mark.parametrize("message", [None, "the client has gone"])
async def test_cancelled_run_is_pending(open_saver, build, message, durability):
    has_begun = asyncio.Event()

    async def pause():
        has_begun.set()
        await asyncio.Event().wait()

    async def request():
        async with saver.aclaim("t"):
            await turns(build(saver, pause), 1, durability=durability)

    async with open_saver(serde=encrypting() if message else None) as saver:
        running = asyncio.create_task(request())
        await has_begun.wait()
        running.cancel(message)
        await asyncio.wait([running])
        assert await with_status(saver, "pending") == ["t"]
        final = await build(saver, no_pause).ainvoke(None, thread())
        assert final["log"] == ["turn 0", "reply to turn 0"]


@EVERY_DURABILITY
@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
@pytest.mark.parametrize("is_async", [False, True])
async def test_sync_savers_stream_can_be_left_and_followed_at_once(
    url, schema, other, is_async, state, durability
):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        graph = echo(saver, state, echo(None))
        options = {"durability": durability, "stream_mode": "debug", "subgraphs": True}
        for wanted in range(1, 9):
            chunks = []
            if is_async:
                async for chunk in graph.astream({"log": []}, thread(), **options):
                    chunks.append(chunk)
                    if len(chunks) == wanted:
                        break
            else:
                chunks += islice(graph.stream({"log": []}, thread(), **options), wanted)
            final = await turns(echo(saver, state), 1, durability=durability)
            assert final == (await state_of(echo(other, state)))[0]
