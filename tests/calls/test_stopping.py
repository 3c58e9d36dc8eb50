"""The stop button: any worker stops the run that holds a thread's claim."""

import asyncio
import threading
from contextlib import AsyncExitStack, suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from langgraph_checkpoint_headers import (
    HeaderSaver,
    InputTypeError,
    InvalidInputError,
    RunStoppedError,
    ThreadBusyError,
)
from langgraph_checkpoint_headers.runs import claims
from tests.calls.test_claims import anext_or_none, elsewhere, let_time_pass, with_status
from tests.calls.test_commits import chain, step
from tests.support.checkpoints import listed, until
from tests.support.graphs import DURABILITIES, Log, echo, log_of, state_of, thread, turns


@pytest.fixture(autouse=True)
def _listen_often(monkeypatch):
    monkeypatch.setattr(claims, "_SECONDS_BETWEEN_LOOKS", 0.02)


class Model:
    """A call that ends only if it is cancelled, or let go."""

    def __init__(self):
        self.has_begun, self.may_end, self.cancellations = asyncio.Event(), asyncio.Event(), 0

    async def call(self, _=None):
        self.has_begun.set()
        try:
            await self.may_end.wait()
        except asyncio.CancelledError:
            self.cancellations += 1
            raise
        return {"log": ["answer"]}

    def stop_when_called(self, saver):
        async def stop():
            await self.has_begun.wait()
            return await saver.astop("t")

        return elsewhere(stop())


def beside_another(saver, model):
    builder = StateGraph(Log).add_node("a", model.call).add_node("b", model.call)
    return builder.add_edge(START, "a").add_edge(START, "b").compile(saver)


def with_retries_and_a_handler(saver, model):
    options = {
        "retry_policy": RetryPolicy(retry_on=Exception),
        "error_handler": step,
        "timeout": 60,
    }
    builder = StateGraph(Log).add_node("a", model.call, **options)
    return builder.add_edge(START, "a").compile(saver)


def functional(saver, model):
    call = task(model.call, name="call")

    @entrypoint(checkpointer=saver)
    async def converse(given):
        return {"log": given["log"] + (await asyncio.gather(call(), call()))[0]["log"]}

    return converse


SHAPES = {
    "node": lambda saver, model: echo(saver, node=model.call),
    "subgraph": lambda saver, model: echo(saver, node=echo(None, node=model.call)),
    "parallel": beside_another,
    "retries": with_retries_and_a_handler,
    "functional": functional,
}


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("shape", SHAPES)
async def test_run_is_cancelled_in_its_model_call_and_can_be_resumed(
    saver, other, shape, durability
):
    model = Model()
    stopping, graph = model.stop_when_called(other), SHAPES[shape](saver, model)
    with pytest.raises(RunStoppedError, match="was stopped") as raised:
        async with saver.aclaim("t"):
            await turns(graph, 1, durability=durability)
    assert await stopping and model.cancellations and not asyncio.current_task().cancelling()
    assert type(raised.value) is RunStoppedError and raised.value.input_was_stored
    assert await with_status(other, "pending") == ["t"]
    model.may_end.set()
    async with other.aclaim("t") as claim:
        final = await SHAPES[shape](other, model).ainvoke(None, thread())
    assert claim.attempt == 1 and (final["log"][0], final["log"][-1]) == ("turn 0", "answer")


@pytest.mark.parametrize("kind", ["async", "sync saver"])
@pytest.mark.parametrize("mode", ["debug", "messages", "events"])
async def test_stream_that_other_tasks_drive_raises_and_its_holder_keeps_the_partial_answer(
    saver, other, sync_saver, kind, mode
):
    saver, model = saver if kind == "async" else sync_saver, Model()
    graph = echo(saver, node=model.call)

    async def respond():
        async with saver.aclaim("t") as claim:
            yield "accepted"
            given = {"log": ["turn 0"]}, claim.config
            try:
                if mode == "events":
                    stream = graph.astream_events(*given, version="v2")
                else:
                    stream = graph.astream(*given, stream_mode=mode)
                async for chunk in stream:
                    yield chunk
            except RunStoppedError:
                assert not stopping.done()
                await graph.aupdate_state(claim.config, {"log": ["part"]}, as_node="reply")
                raise

    stopping, stream = model.stop_when_called(other), respond()
    with pytest.raises(RunStoppedError):
        while await elsewhere(anext_or_none(stream)):
            pass
    assert await stopping and await state_of(echo(other)) == ({"log": ["turn 0", "part"]}, (), [])


async def test_paused_stream_raises_when_it_is_resumed_and_no_new_run_starts(saver):
    ran = []
    async with saver.aclaim("t"):
        stream = chain(saver, Log, step, ran.append).astream({"log": []}, thread())
        await anext(stream)
        with pytest.raises(ThreadBusyError, match="asked to stop"):
            await saver.astop("t", timeout=0)
        for call in (listed(stream), turns(echo(saver, node=ran.append), 1)):
            with pytest.raises(RunStoppedError):
                await call
    assert not ran


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("is_nested", [False, True])
def test_sync_run_stops_at_the_end_of_its_step(url, schema, is_nested, durability):
    def ask_to_stop(_):
        with suppress(ThreadBusyError):
            saver.stop("t", timeout=0)
        return {"log": ["stored"]}

    ran = []
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        graph = chain(None if is_nested else saver, Log, ask_to_stop, ran.append)
        graph = echo(saver, node=graph) if is_nested else graph
        with pytest.raises(RunStoppedError), saver.claim("t"):
            graph.invoke({"log": []}, thread(), durability=durability)
        assert not ran and saver.get_thread("t").status == "pending"
        graph.invoke(None, thread())
        assert ran == [{"log": ["stored"]}]


async def test_no_other_run_is_affected(saver, other):
    """Not even those that share its context, or that one of its nodes has set going."""
    stopped, spared, background = Model(), Model(), []

    async def start_another(_):
        background.append(asyncio.create_task(turns(echo(saver, node=spared.call), 1, thread("c"))))
        await spared.has_begun.wait()
        await stopped.call()

    stopping = stopped.stop_when_called(other)
    async with AsyncExitStack() as inner, saver.aclaim("t"):
        await inner.enter_async_context(saver.aclaim("a"))
        for name in "ab":
            background.append(
                asyncio.create_task(turns(echo(saver, node=spared.call), 1, thread(name)))
            )
        with pytest.raises(RunStoppedError):
            await turns(echo(saver, node=start_another), 1)
        spared.may_end.set()
        assert await asyncio.gather(*background) == [{"log": ["turn 0", "answer"]}] * 3
        assert (await turns(echo(saver), 1, thread("d")))["log"] == log_of(1)
    assert await stopping and not spared.cancellations


async def test_other_handlers_hear_that_the_node_has_ended(saver, other):
    class Tracer(BaseCallbackHandler):
        def on_chain_start(self, *_, run_id, **details):
            with lock:
                open_spans.add(run_id)

        def on_chain_end(self, *_, run_id, **details):
            with lock:
                open_spans.remove(run_id)

        on_chain_error = on_chain_end

    model, open_spans, lock = Model(), set(), threading.Lock()
    stopping = model.stop_when_called(other)
    with pytest.raises(RunStoppedError):
        async with saver.aclaim("t"):
            await turns(echo(saver, node=model.call), 1, thread() | {"callbacks": [Tracer()]})
    assert await stopping and not open_spans


async def test_run_whose_config_lacks_the_handler_is_refused_at_its_next_write(saver):
    async def ask_to_stop(_):
        with suppress(ThreadBusyError):
            await saver.astop("t", timeout=0)

    with pytest.raises(RunStoppedError):
        async with saver.aclaim("t") as claim:
            config = {"configurable": claim.config["configurable"]}
            await elsewhere(turns(chain(saver, Log, ask_to_stop, step), 1, config))


async def test_callers_own_cancellation_stays_one(saver):
    async def request():
        async with saver.aclaim("t"):
            await turns(echo(saver, node=resist), 1)

    async def resist(_):
        try:
            await model.call()
        finally:
            running.cancel()

    model = Model()
    stopping, running = model.stop_when_called(saver), asyncio.create_task(request())
    await asyncio.wait([running])
    assert await stopping and running.cancelled()


@pytest.mark.parametrize("how", ["takeover", "delete"])
async def test_holder_that_has_lost_its_claim_is_stopped(saver, other, how):
    async def shut_out():
        await model.has_begun.wait()
        if how == "delete":
            return await other.adelete_thread("t")
        async with other.aclaim("t", if_busy="take"):
            return None

    model = Model()
    rival = elsewhere(shut_out())
    with pytest.raises(RunStoppedError, match=r"claim .* is gone"):
        async with saver.aclaim("t"):
            await turns(echo(saver, node=model.call), 1)
    await rival
    assert model.cancellations == 1


async def test_holder_that_deletes_its_own_thread_goes_on(saver, other):
    async def delete_and_go_on(_):
        await saver.adelete_thread("t")
        # Once a later claim has been heard to be lost, this one has been looked at too.
        with suppress(RunStoppedError):
            async with saver.aclaim("probe"):
                await turns(echo(saver, node=lose), 1, thread("probe"))
        went_on.append(True)

    async def lose(_):
        await other.adelete_thread("probe")
        await asyncio.Event().wait()

    went_on = []
    with pytest.raises(RunStoppedError):  # As ever, its run cannot bring the thread back.
        async with saver.aclaim("t"):
            await turns(echo(saver, node=delete_and_go_on), 1)
    assert went_on


async def test_stopped_run_is_not_abandoned_if_its_holder_dies_first(open_saver, other, sql):
    async with open_saver() as doomed:
        await (claiming := doomed.aclaim("t")).__aenter__()
        await turns(echo(doomed, interrupt_before=["reply"]), 1)
    with pytest.raises(ThreadBusyError):
        await other.astop("t", timeout=0.05)
    await let_time_pass(sql)
    assert await with_status(other, "pending") == ["t"] and not await other.astop("t")
    async with other.aclaim("t") as claim:
        assert claim.attempt == 1 and claiming


async def test_stop_never_hits_a_later_claim(saver, other):
    fetch, successor = other.scope.database.fetch, AsyncExitStack()

    async def let_the_claim_pass_on(name, /, **arguments):
        found = await fetch(name, **arguments)
        if not claim:
            await first.aclose()
            claim.append(await successor.enter_async_context(saver.aclaim("t")))
        return found

    claim = []
    assert not await other.astop("t")
    async with AsyncExitStack() as first, successor:
        await first.enter_async_context(saver.aclaim("t"))
        other.scope.database.fetch = let_the_claim_pass_on
        assert await other.astop("t")
        assert (await turns(echo(saver), 1, claim[0].config))["log"] == log_of(1)
        assert await with_status(other, "running") == ["t"]


@pytest.mark.single_server
async def test_one_statement_that_writes_nothing_listens_for_all_claims(open_saver, sql):
    async def has_looked_twice():
        return len(looks) >= 2

    async with open_saver(max_size=1) as saver, AsyncExitStack() as held:
        for number in range(50):
            await held.enter_async_context(saver.aclaim(number, lease=3_600))
        versions = "SELECT array_agg(xmin::text || xmax::text ORDER BY thread_key) FROM threads"
        before, looks, fetch = await sql.fetchval(versions), [], saver.scope.database.fetch
        saver.scope.database.fetch = lambda name, /, **given: (
            looks.append(given) or fetch(name, **given)
        )
        await until(has_looked_twice)
        assert [len(given["thread_keys"]) for given in looks[:2]] == [50, 50]
        assert await sql.fetchval(versions) == before


@pytest.mark.parametrize(("timeout", "error"), [(-1, InvalidInputError), ("5", InputTypeError)])
async def test_bad_timeout_is_named(saver, timeout, error):
    with pytest.raises(error, match="timeout"):
        await saver.astop("t", timeout=timeout)
