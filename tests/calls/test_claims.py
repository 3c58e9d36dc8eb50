"""A claim makes a thread one caller's, and shows afterwards whether that caller died."""

import asyncio
import contextvars
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import anyio
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    HeaderSaver,
    InputTypeError,
    InvalidInputError,
    ThreadBusyError,
    ThreadConflictError,
    UsageError,
)
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from tests.support import graphs
from tests.support.checkpoints import age, listed, on, put, row_counts, until
from tests.support.graphs import DURABILITIES, disturbed, echo, log_of, state_of, thread, turns
from tests.support.proxy import proxy_to

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)


async def stored_log(saver):
    return (await state_of(echo(saver)))[0].get("log")


async def with_status(saver, status):
    return [each.thread_id async for each in saver.alist_threads(status=status)]


def elsewhere(work):
    """Run it as another request does, outside the context of any claim."""
    return asyncio.create_task(work, context=contextvars.Context())


async def claimed_turn(saver, number, graph=None, **options):
    async with saver.aclaim("t", **options):
        return await turns(graph or echo(saver), 1, start=number)


async def let_time_pass(sql):
    """As if every holder had been silent for its whole lease."""
    await sql.execute("UPDATE threads SET claimed_until = '2000-01-01' WHERE claim IS NOT NULL")


async def until_renewed(sql, count=1):
    async def is_renewed():
        return await sql.fetchval(query) == count

    query = "SELECT count(*) FROM threads WHERE claimed_until > '2001-01-01'"
    await until(is_renewed)


@pytest.fixture
def die_in(open_saver, sql):
    """Has a worker of its own claim the thread, do some work, and never be heard from again."""

    async def die_in(work):
        async with open_saver() as doomed:
            claiming = doomed.aclaim("t")
            claim = await claiming.__aenter__()
            with suppress(RuntimeError):
                await work(doomed)
        await let_time_pass(sql)
        return claim

    return die_in


def stuck(saver, has_begun):
    async def wait_for_ever(_):
        has_begun.set()
        await asyncio.Event().wait()

    return echo(saver, node=wait_for_ever)


def stop_before_the_reply(saver):
    return turns(echo(saver, interrupt_before=["reply"]), 1)


# A second caller.


@pytest.mark.parametrize("if_busy", ["raise", "wait"])
@pytest.mark.parametrize("answers", [(True, True), (True, False), (False, True)])
async def test_racing_answers_pay_once_at_most_and_as_the_history_says(
    saver, other, answers, if_busy
):
    payments = []

    async def refund(_):
        if interrupt("refund?"):
            payments.append("paid")
            return {"log": ["paid"]}
        return {"log": ["rejected"]}

    async def click(worker, answer):
        with suppress(ThreadBusyError):
            async with worker.aclaim("t", if_busy=if_busy):
                resume = Command(resume={question.id: answer})
                await echo(worker, node=refund).ainvoke(resume, thread())

    [question] = (await turns(echo(saver, node=refund), 1))["__interrupt__"]
    await asyncio.gather(*map(click, (saver, other), answers, strict=True))
    assert await stored_log(other) == ["turn 0", *(payments or ["rejected"])]
    assert len(payments) <= 1 and (payments or False in answers)


@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
@pytest.mark.parametrize("rival", ["same saver", "other process"])
async def test_caller_without_the_claim_is_refused_before_any_node_runs(
    saver, other, rival, earlier
):
    rival, ran = saver if rival == "same saver" else other, []
    if earlier:
        await turns(echo(saver), 1)
    async with saver.aclaim("t"):
        for call in (
            claimed_turn(rival, 9),
            claimed_turn(rival, 9, if_busy="wait", timeout=0.05),
            turns(echo(rival, node=ran.append), 1, durability="exit"),
            echo(rival).aupdate_state(thread(), {"log": ["edit"]}, as_node="reply"),
            put(rival, on(), {}),
        ):
            with pytest.raises(ThreadBusyError, match="was not stored"):
                await elsewhere(call)
        await turns(echo(saver), 1, start=earlier)
    assert not ran and await stored_log(other) == log_of(earlier + 1)


@EVERY_DURABILITY
async def test_holder_can_do_all_that_a_caller_without_a_claim_can(saver, other, durability):
    for script in graphs.SCRIPTS:
        name = script.__name__
        async with saver.aclaim(name):
            found = await graphs.play(script, saver, thread(name), durability=durability)
        assert found == await graphs.play(script, InMemorySaver(), durability=durability)


async def test_waiting_callers_each_get_a_turn_and_those_of_one_process_in_order(saver, other):
    async with saver.aclaim("t"):
        waiting = [
            elsewhere(claimed_turn((saver, other)[number % 2], number, if_busy="wait"))
            for number in range(12)
        ]
        await asyncio.sleep(0)
    await asyncio.gather(*waiting)
    order = [int(line[5:]) for line in (await stored_log(other))[::2]]
    assert sorted(order, key=lambda number: number % 2) == [*range(0, 12, 2), *range(1, 12, 2)]


async def test_timeout_of_nothing_still_gets_a_free_thread(saver):
    assert (await claimed_turn(saver, 0, if_busy="wait", timeout=0))["log"] == log_of(1)


async def test_reads_prunes_copies_and_deletes_are_never_refused(saver, other, sql):
    await turns(echo(saver), 2)
    async with saver.aclaim("t"):
        assert (await other.aprune(["t"])).checkpoints == 5
        await other.acopy_thread("t", "copy")
        await turns(echo(other), 1, thread("copy"))
        await turns(echo(saver), 1, start=2)
        assert await stored_log(other) == log_of(3)
        await other.aprune(["t", "copy"], strategy="delete")
        with pytest.raises(ThreadConflictError, match="deleted"):
            await turns(echo(saver), 1)
    assert not any((await row_counts(sql)).values())


async def test_claim_is_on_one_thread_of_one_tenant(saver, other):
    acme = saver.for_tenant("acme")
    async with acme.aclaim("t"), saver.aclaim(42):
        await turns(echo(acme), 1)
        await turns(echo(saver), 1, thread("42"))
        await claimed_turn(other.for_tenant("globex"), 0)
        await turns(echo(saver), 1)
        with pytest.raises(ThreadBusyError):
            await claimed_turn(other.for_tenant("acme"), 1)


# A holder that loses its claim.


@EVERY_DURABILITY
@pytest.mark.parametrize("how", ["takeover", "pause and claim", "pause and plain run"])
async def test_holder_that_lost_its_claim_stores_nothing_more(saver, other, sql, how, durability):
    seen = []

    async def shut_out():
        if how != "takeover":
            await let_time_pass(sql)
        if how == "pause and plain run":
            await turns(echo(other), 1, start=9)
        else:
            async with other.aclaim("t", if_busy="take" if how == "takeover" else "raise") as claim:
                assert claim.attempt == (1 if how == "takeover" else 2)
        seen.append(await row_counts(sql))

    await turns(echo(saver), 1)
    async with saver.aclaim("t"):
        with pytest.raises(ThreadConflictError, match=r"claim .* is gone"):
            await turns(disturbed(saver, shut_out), 1, start=1, durability=durability)
        with pytest.raises(ThreadConflictError, match=r"claim .* is gone"):
            await turns(echo(saver), 1)
    assert seen == [await row_counts(sql)]


async def test_holder_that_was_shut_out_does_not_free_its_successors_claim(saver, other):
    async with AsyncExitStack() as successor:
        async with saver.aclaim("t"):
            await successor.enter_async_context(other.aclaim("t", if_busy="take"))
        with pytest.raises(ThreadBusyError):
            await claimed_turn(saver, 0)


async def test_pause_that_nobody_made_use_of_costs_no_turn(saver, other, sql):
    await claimed_turn(saver, 0, disturbed(saver, lambda: let_time_pass(sql)))
    assert await stored_log(other) == log_of(1)


async def test_after_the_block_its_config_is_refused_and_its_context_holds_nothing(saver):
    async with saver.aclaim("t") as claim:
        context = contextvars.copy_context()
    with pytest.raises(ThreadConflictError, match="has ended"):
        await turns(echo(saver), 1, claim.config)
    assert (await asyncio.create_task(turns(echo(saver), 1), context=context))["log"] == log_of(1)


# Renewal.


async def test_claims_hold_no_connection_and_one_statement_renews_them_all(open_saver, sql):
    async with open_saver(max_size=1) as saver, AsyncExitStack() as claims:
        for number in range(20):
            await claims.enter_async_context(saver.aclaim(number, lease=3600))
        await claims.enter_async_context(saver.aclaim("t", lease=0.3))
        for _ in range(2):
            await let_time_pass(sql)
            await until_renewed(sql, 21)
            # Each statement has a time of its own, and there are two leases.
            assert await sql.fetchval("SELECT count(DISTINCT claimed_until) FROM threads") == 2
        await turns(echo(saver), 1)


async def test_renewal_passes_over_a_locked_thread_and_comes_back_to_it(saver, other, sql):
    async def hold_the_lock(transaction):
        await transaction.fetch("lock_thread", thread_key=other.scope.thread("locked").key)
        renewed = "SELECT claimed_until FROM threads WHERE thread_id = 'free'"
        seen = set()

        async def is_renewed_twice():
            seen.add(await sql.fetchval(renewed))
            return len(seen) > 2

        await until(is_renewed_twice)

    async with saver.aclaim("locked", lease=0.3), saver.aclaim("free", lease=0.3):
        await other.scope.database.transact(hold_the_lock)
        await let_time_pass(sql)
        await until_renewed(sql, 2)


@pytest.mark.single_server
async def test_claim_outlives_a_crash_of_the_server(postgres_version):
    with throwaway_postgres(postgres_version) as server:
        opening = AsyncHeaderSaver.from_conn_string
        async with opening(server.url) as saver, opening(server.url) as other:
            await saver.setup()

            async def is_running():
                return await with_status(other, "running") == ["t"]

            async def crash():
                await asyncio.to_thread(server.stop, "immediate")
                await asyncio.sleep(1)
                await asyncio.to_thread(server.start)
                await until(is_running)

            await turns(echo(saver), 1)
            await claimed_turn(saver, 1, disturbed(saver, crash), lease=1)
            assert (await claimed_turn(other, 2))["log"] == log_of(3)


@pytest.mark.parametrize("statement", ["take_claim", "free_claim"])
async def test_lost_reply_changes_nothing(open_saver, other, url, statement, caplog):
    async with proxy_to(url) as proxy, open_saver(proxy.url) as saver:
        fetch = saver.scope.database.fetch

        async def lose_the_reply(name, /, **arguments):
            if name == statement:
                proxy.lose_reply_to = bytes.fromhex(saver.scope.thread("t").key)
            return await fetch(name, **arguments)

        saver.scope.database.fetch = lose_the_reply
        async with saver.aclaim("t") as claim:
            await turns(echo(saver), 1)
    assert "Retrying" in caplog.text and claim.attempt == 1
    assert (await claimed_turn(other, 1))["log"] == log_of(2)


async def test_claim_that_cannot_be_freed_does_not_hide_the_turn(open_saver, url, caplog):
    async with (
        proxy_to(url) as proxy,
        open_saver(proxy.url, retry_deadline=1) as saver,
        saver.aclaim("t"),
    ):
        await turns(echo(saver), 1)
        proxy.is_down = True
        proxy.cut()
    assert "left to lapse" in caplog.text


async def test_claim_costs_two_round_trips(open_saver, url):
    async def round_trips(work):
        proxy.requests.clear()
        await work
        return len(proxy.requests)

    async with proxy_to(url) as proxy, open_saver(proxy.url, max_size=1) as saver:
        await claimed_turn(saver, 0)
        plain = await round_trips(turns(echo(saver), 1, durability="exit"))

        async def claimed():
            async with saver.aclaim("t"):
                await turns(echo(saver), 1, durability="exit")

        assert await round_trips(claimed()) == plain + 2


# Leaving the block.


@pytest.mark.parametrize("ending", [None, RuntimeError], ids=["return", "exception"])
async def test_claim_on_a_thread_that_does_not_exist_leaves_nothing(saver, other, sql, ending):
    with suppress(RuntimeError):
        async with saver.aclaim("t"):
            assert await listed(other.alist(None)) == [] and not await other.aget_tuple(on())
            if ending:
                raise ending
    assert not any((await row_counts(sql)).values())


async def test_caller_that_is_cancelled_at_any_point_leaves_the_thread_free(open_saver, other):
    for turns_of_the_loop in range(0, 60, 2):
        async with open_saver() as saver:
            await saver.aget_tuple(on())
            claiming = elsewhere(claimed_turn(saver, 0))
            for _ in range(turns_of_the_loop):
                await asyncio.sleep(0)
            while not claiming.done():
                claiming.cancel()
                await asyncio.sleep(0)
        async with other.aclaim("t") as claim:
            assert claim.attempt == 1


@EVERY_DURABILITY
@pytest.mark.parametrize("how", ["cancel", "timeout", "scope", "break", "aclose"])
@pytest.mark.parametrize("kind", ["async", "sync"])
async def test_run_that_its_caller_ended_is_pending_with_its_input_stored(
    saver, other, sync_saver, kind, how, durability
):
    if (how, durability) == ("scope", "exit"):
        pytest.skip("the scope cancels LangGraph's own clean-up, which then calls no saver")
    has_begun = asyncio.Event()
    saver = saver if kind == "async" else sync_saver

    async def request():
        async with saver.aclaim("t"):
            if how in ("break", "aclose"):
                graph = echo(saver, node=echo(None, node=announce))
                options = {"durability": durability, "stream_mode": "custom", "subgraphs": True}
                streams = [graph.astream({"log": ["turn 0"]}, thread(), **options)]
                async for _ in streams[0] if how == "aclose" else streams.pop():
                    break
                for stream in streams:
                    await stream.aclose()
            else:
                await turns(stuck(saver, has_begun), 1, durability=durability)

    async def announce(_, writer):
        writer("begun")
        await asyncio.Event().wait()

    if how == "scope":  # As Starlette does: every later await is cancelled too.
        async with anyio.create_task_group() as group:
            group.start_soon(request)
            await has_begun.wait()
            group.cancel_scope.cancel()
        async with other.aclaim("t", if_busy="wait", timeout=10):
            pass
    else:
        running = asyncio.create_task(request())
        if how in ("cancel", "timeout"):
            await has_begun.wait()
            with suppress(TimeoutError):
                running.cancel("gone") if how == "cancel" else await asyncio.wait_for(running, 0)
        await asyncio.wait([running])
        assert running.cancelled() or running.result() is None
    if how == "break":  # The garbage collector closes the stream, which may be after the block.
        await until(lambda: with_status(other, "pending"))
    assert await with_status(other, "pending") == ["t"]
    async with other.aclaim("t") as claim:
        assert claim.attempt == 1 and await stored_log(other) == ["turn 0"]


@pytest.mark.parametrize("kind", ["async", "sync"])
async def test_stream_that_is_left_on_a_busy_event_loop_is_still_stored(
    saver, other, sync_saver, kind
):
    async def hog():
        while True:
            time.sleep(0.01)
            await asyncio.sleep(0)

    saver = saver if kind == "async" else sync_saver
    options = {"durability": "exit", "stream_mode": "values"}
    async with saver.aclaim("t"):
        async for _ in echo(saver).astream({"log": ["turn 0"]}, thread(), **options):
            hogging = asyncio.create_task(hog())
            break
    hogging.cancel()
    await until(lambda: stored_log(other))
    assert await stored_log(other) == ["turn 0"]


# Streams, threads and loops.


@pytest.mark.parametrize("yields_first", [False, True])
async def test_claim_works_in_a_stream_driven_by_a_task_for_each_chunk(saver, other, yields_first):
    async def respond(turn):
        async with saver.aclaim("t") as claim:
            if yields_first:
                yield "accepted"
            config = claim.config if yields_first else thread()
            graph = echo(saver, node=echo(None))
            async for chunk in graph.astream({"log": [turn]}, config, stream_mode="debug"):
                yield chunk

    for turn in "ab":
        stream = respond(turn)
        while await elsewhere(anext_or_none(stream)):
            pass
    assert (await stored_log(other))[-2:] == ["b", "reply 4"]
    assert all("claim" not in str(each.metadata) for each in await listed(other.alist(None)))


async def anext_or_none(stream):
    return await anext(stream, None)


def test_sync_claim_works_in_a_stream_driven_through_a_thread_pool(url, schema):
    def respond(turn):
        with saver.claim("t"):
            yield from graph.stream({"log": [f"turn {turn}"]}, thread(), stream_mode="debug")

    def pull(stream):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(next, stream, None).result()

    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        graph = echo(saver)
        for turn in range(2):
            stream = respond(turn)
            pull(stream)
            with pytest.raises(ThreadBusyError):
                graph.invoke({"log": ["rival"]}, thread())
            while pull(stream):
                pass
        left = respond(2)
        pull(left)
        del left
        gc.collect()
        with saver.claim("t") as claim:
            assert graph.invoke(None, claim.config)["log"] == log_of(3)


def test_one_sync_saver_serves_the_claims_of_many_threads_and_loops(url, schema):
    def send(number):
        if number % 2:
            return asyncio.run(claimed_turn(saver, number, if_busy="wait"))
        with saver.claim("t", if_busy="wait"):
            return echo(saver).invoke({"log": [f"turn {number}"]}, thread())

    with HeaderSaver.from_conn_string(url, schema=schema) as saver, ThreadPoolExecutor(8) as pool:
        assert sorted(len(each["log"]) for each in pool.map(send, range(8))) == [*range(2, 18, 2)]


def test_subgraph_on_a_plain_thread_has_its_runs_claim(url, schema):
    inner, results = echo(None), []

    def call(_, config):
        worker = threading.Thread(target=lambda: results.append(inner.invoke({"log": []}, config)))
        worker.start()
        worker.join()
        return results[-1]

    with HeaderSaver.from_conn_string(url, schema=schema) as saver, saver.claim("t"):
        assert echo(saver, node=call).invoke({"log": []}, thread())["log"] == ["reply 0"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"thread_id": ""}, InvalidInputError),
        ({"thread_id": thread()}, InputTypeError),
        ({"if_busy": "queue"}, InvalidInputError),
        ({"lease": 0}, InvalidInputError),
        ({"lease": float("inf")}, InvalidInputError),
        ({"lease": timedelta(seconds=5)}, InputTypeError),
        ({"timeout": float("nan")}, InvalidInputError),
    ],
)
async def test_bad_argument_is_named(saver, options, error):
    with pytest.raises(error, match=next(iter(options)).replace("_", ".")):
        async with saver.aclaim(**{"thread_id": "t"} | options):
            pass


async def test_sync_claim_on_the_savers_own_loop_names_the_async_one(saver):
    with pytest.raises(UsageError, match="aclaim"), saver.claim("t"):
        pass


# Recovery.


async def test_exactly_one_of_many_workers_resumes_an_abandoned_run(open_saver, other, die_in):
    ran = []

    async def recover():
        async with open_saver() as worker:
            abandoned = await with_status(worker, "abandoned")
            await all_have_listed.wait()
            async with worker.aclaim(*abandoned, if_busy="wait") as claim:
                if claim.attempt > 1:
                    ran.append(await echo(worker).ainvoke(None, claim.config))

    await die_in(stop_before_the_reply)
    all_have_listed = asyncio.Barrier(5)
    await asyncio.gather(*(recover() for _ in range(5)))
    assert ran == [{"log": log_of(1)}] and await with_status(other, "done") == ["t"]


async def test_attempt_counts_the_holders_in_a_row_that_died(saver, die_in):
    assert [(await die_in(stop_before_the_reply)).attempt for _ in range(3)] == [1, 2, 3]
    async with saver.aclaim("t") as giving_up:
        assert await with_status(saver, "running") == ["t"]
    assert await with_status(saver, "pending") == ["t"]
    async with saver.aclaim("t") as later:
        assert (giving_up.attempt, later.attempt) == (4, 1)


@pytest.mark.parametrize(
    ("build", "status"),
    [(echo, "done"), (graphs.asking, "interrupted"), (graphs.failing, "abandoned")],
)
async def test_dead_holders_thread_is_abandoned_only_with_work_left(other, die_in, build, status):
    await die_in(lambda saver: turns(build(saver), 1))
    assert await with_status(other, status) == ["t"]


@pytest.mark.parametrize("durability", ["sync", "async"])
@pytest.mark.parametrize(("dies_in", "status"), [("act", "abandoned"), ("", "interrupted")])
async def test_worker_that_dies_after_a_subgraph_took_its_answer_is_found(
    other, die_in, dies_in, status, durability
):
    is_stuck = asyncio.Event()

    def build(saver, dies_in=""):
        async def act(_):
            if dies_in:
                is_stuck.set()
                await asyncio.Event().wait()
            return {"log": ["acted"]}

        inner = StateGraph(graphs.Log).add_edge(START, "ask")
        inner.add_sequence(
            [
                ("ask", lambda _: {"log": [interrupt("Pay?")]}),
                ("act", act),
                ("again", lambda _: {"log": [interrupt("More?")]}),
            ]
        )
        builder = StateGraph(graphs.Log).add_node("inner", inner.compile())
        return builder.add_edge(START, "inner").compile(checkpointer=saver)

    [question] = (await build(other).ainvoke({"log": []}, thread()))["__interrupt__"]
    runs = []

    async def answer(saver):
        given = Command(resume={question.id: "yes"})
        run = build(saver, dies_in).ainvoke(given, thread(), durability=durability)
        runs.append(asyncio.create_task(run))
        await (is_stuck.wait() if dies_in else runs[0])
        while not (await other.aget_channels(thread(checkpoint_ns="inner"), ["log"]))["log"]:
            await asyncio.sleep(0.01)

    await die_in(answer)
    runs[0].cancel()
    await asyncio.wait(runs)
    assert await with_status(other, status) == ["t"]
    async with other.aclaim("t"):
        [question] = (await build(other).ainvoke(None, thread()))["__interrupt__"]
        final = await build(other).ainvoke(Command(resume={question.id: "no"}), thread())
    assert final["log"] == ["yes", "acted", "no"]


async def test_recovery_does_not_run_again_a_node_whose_writes_were_stored(other, die_in):
    ran = []

    def build(saver):
        builder = StateGraph(graphs.Log)
        for name in "ab":
            builder.add_node(name, lambda _, name=name: ran.append(name) or {"log": [name]})
        return builder.add_edge(START, "a").add_edge("a", "b").compile(checkpointer=saver)

    await die_in(lambda saver: turns(build(saver), 1, interrupt_after=["a"]))
    async with other.aclaim("t"):
        assert (await build(other).ainvoke(None, thread()))["log"] == ["turn 0", *ran]


async def test_claimed_and_abandoned_threads_do_not_expire(saver, other, sql, die_in):
    await die_in(lambda worker: turns(graphs.failing(worker), 1))
    await turns(echo(saver), 1, thread("claimed"))
    await age(sql, ["t", "claimed"], days=9)
    async with saver.aclaim("claimed"), saver.aclaim("new"):
        assert (await other.amaintain(ttl=timedelta(0))).expired == []
        everything = await other.amaintain(ttl=timedelta(0), include_unfinished=True)
        assert everything.expired == ["t"]
        await turns(echo(saver), 1, thread("new"))
    assert (await other.amaintain(ttl=timedelta(days=1))).expired == ["claimed"]
