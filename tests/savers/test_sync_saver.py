import asyncio
import contextvars
import gc
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_checkpoint_headers import (
    DamagedDataError,
    DatabaseError,
    HeaderSaver,
    ThreadConflictError,
    UsageError,
)
from tests.support import graphs
from tests.support.checkpoints import listed, on, put, values
from tests.support.commands import ROOT
from tests.support.graphs import echo, log_of, play, thread, turns


def converse(saver, thread_id, start=0, count=3):
    for turn in range(start, start + count):
        final = echo(saver, graphs.DeltaLog).invoke({"log": [f"turn {turn}"]}, thread(thread_id))
    return final["log"]


def test_every_method_has_a_sync_twin(url, empty_schema):
    with HeaderSaver.from_conn_string(url, schema=empty_schema) as root:
        root.setup()
        saver = root.for_tenant("acme")
        graph = graphs.talking(saver, graphs.Transcript)
        for text in "ab":
            final = graph.invoke(graphs.said(text), thread() | {"metadata": {"run_id": text}})
        assert saver.get_channels(thread(), ["messages"]) == final
        assert saver.get_progress(thread(), "messages").items == final["messages"]
        saver.delete_for_runs(["b"])
        saver.copy_thread("t", "copy")
        saver.delete_thread("t")
        assert [*root.list_tenants()] == ["acme"]
        assert len([*saver.list_headers(thread("copy"))]) == len([*saver.list(None)]) == 3
        assert saver.prune(["copy"]).checkpoints == 2
        assert [each.thread_id for each in saver.list_threads()] == ["copy"]
        assert root.maintain(ttl=timedelta(0), dry_run=True).expired == ["copy"]
        assert root.delete_tenant("acme").checkpoints == 1
    assert "checkpoint-headers" not in [each.name for each in threading.enumerate()]
    with pytest.raises(UsageError, match="closed"):
        root.get_tuple(thread())


def test_threads_share_one_saver(url, schema):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda name: converse(saver, name), range(16))) == [log_of(3)] * 16


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_inherit_a_saver_and_leave_their_parents_alone(url, schema, caplog):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        for name in "ab":
            converse(saver, name)
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=converse, args=(saver, name, 3)) for name in "ab"]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(60)
        assert [converse(saver, name, 6) for name in "ab"] == [log_of(9)] * 2
    assert "Retrying" not in caplog.text


def test_each_request_may_run_an_event_loop_of_its_own(url, schema):
    def serve(name):
        for turn in range(3):
            final = asyncio.run(turns(echo(saver, graphs.DeltaLog), 1, thread(name), start=turn))
        return final["log"], len(asyncio.run(listed(saver.alist(thread(name)))))

    with HeaderSaver.from_conn_string(url, schema=schema) as saver, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, range(8))) == [(log_of(3), 9)] * 8


@pytest.mark.parametrize("script", graphs.SCRIPTS)
async def test_async_graphs_run_on_it(url, schema, script):
    with HeaderSaver.from_conn_string(url, schema=schema, on_conflict="raise") as saver:
        assert await play(script, saver) == await play(script, InMemorySaver())


async def test_async_run_is_tied_to_its_load(url, schema, other):
    async def delete(_):
        await other.adelete_thread("t")
        return {"log": ["late"]}

    with (
        HeaderSaver.from_conn_string(url, schema=schema) as saver,
        pytest.raises(ThreadConflictError),
    ):
        await echo(saver, node=delete).ainvoke({"log": []}, thread())


async def test_async_write_is_serialized_before_another_task_can_change_it(url, schema, other):
    with HeaderSaver.from_conn_string(url, schema=schema) as saver:
        config, log = await put(saver, on(), {}), ["given"]
        busy = threading.Event()
        saver.scope.database.loop.call_soon_threadsafe(busy.wait, 0.1)
        asyncio.get_running_loop().call_soon(lambda: (log.append("changed"), busy.set()))
        await saver.aput_writes(config, [("log", log)], "task")
    assert (await other.aget_tuple(on())).pending_writes == [("task", "log", ["given"])]


async def test_calls_see_the_callers_context(url, schema):
    caller, seen = contextvars.ContextVar("caller"), set()

    class Serializer(JsonPlusSerializer):
        def dumps_typed(self, value):
            seen.add(caller.get(None))
            return super().dumps_typed(value)

    with HeaderSaver.from_conn_string(url, schema=schema, serde=Serializer()) as saver:
        caller.set("async")
        config = await put(saver, on(), {"log": [{1}]})
        caller.set("sync")
        saver.put_writes(config, [("log", [{2}])], "task")
    assert seen == {"async", "sync"}


@pytest.mark.single_server
async def test_cancelled_async_call_stops_in_the_server(url, schema, sql):
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'threads'::regclass"
    with HeaderSaver.from_conn_string(url, schema=schema, retry_deadline=3000) as saver:
        async with sql.transaction(), asyncio.timeout(60):
            await sql.execute("LOCK threads")
            reading = asyncio.create_task(saver.aget_tuple(on()))
            while not await sql.fetchval(waiting):
                await asyncio.sleep(0.005)
            reading.cancel()
            while await sql.fetchval(waiting):
                await asyncio.sleep(0.005)
        assert reading.cancelled() and await saver.aget_tuple(on()) is None


async def test_saver_that_is_never_closed_leaves_nothing_once_collected(url, schema, sql):
    backends = "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1"
    request = contextvars.ContextVar("request")

    def serve():
        saver = HeaderSaver(url, schema=schema, server_settings={"application_name": schema})
        request.set(tenant := saver.for_tenant("acme"))
        del saver
        gc.collect()
        assert converse(tenant, "t") == log_of(3)

    before = set(threading.enumerate())
    contextvars.copy_context().run(serve)
    async with asyncio.timeout(20):
        while set(threading.enumerate()) - before or await sql.fetchval(backends, schema):
            await asyncio.sleep(0.1)
            gc.collect()


def run_program(url, schema, body, first=""):
    program = f"""{first}
import atexit, sys
from langgraph_checkpoint_headers import HeaderSaver
saver = HeaderSaver(sys.argv[1], schema=sys.argv[2])
{body}"""
    command = [sys.executable, "-c", program, url, schema]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)


AT_EXIT = """
import asyncio
from langgraph.checkpoint.base import empty_checkpoint
config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
saver.get_tuple(config)
database = saver.scope.database
asyncio.run_coroutine_threadsafe(database.leases.expire(), database.loop).result()
checkpoint = empty_checkpoint() | {"channel_values": {"text": "long " * 100_000}}
atexit.register(saver.put, config, checkpoint, {}, {})

class Late:
    def __del__(self, saver=saver, config=config, write=sys.stdout.write):
        try:
            saver.get_tuple(config)
        except Exception as error:
            write(str(error))
        saver.close()

late = Late()
"""


async def test_at_exit_a_large_write_is_stored_and_a_call_too_late_is_refused(url, schema, other):
    done = run_program(url.replace("127.0.0.1", "localhost"), schema, AT_EXIT)
    assert done.stderr == "" and "not from `__del__`" in done.stdout
    assert await values(other, on()) == {"text": "long " * 100_000}


@pytest.mark.parametrize("threads", [True, False])
def test_under_gevent_the_error_says_what_to_use(url, schema, threads):
    pytest.importorskip("gevent")
    patch = f"from gevent import monkey; monkey.patch_all(thread={threads})"
    done = run_program(url, schema, "saver.delete_thread('t')", first=patch)
    assert "UsageError" in done.stderr and "gevent" in done.stderr and "gthread" in done.stderr


def test_failure_to_connect_reaches_the_caller(url):
    with pytest.raises(DatabaseError), HeaderSaver.from_conn_string(url, database="absent"):
        pass


async def test_listing_gives_what_comes_before_a_damaged_checkpoint(url, schema, saver, sql):
    config = on()
    for step in range(5):
        config = await put(saver, config, {"step": step})
        await saver.aput_writes(config, [("x", step)], "task")
    await sql.execute("UPDATE writes SET data = 'damaged' WHERE seq = 4")
    steps = []
    with (
        HeaderSaver.from_conn_string(url, schema=schema) as sync,
        pytest.raises(DamagedDataError),
    ):
        for each in sync.list(on()):
            steps.append(each.checkpoint["channel_values"]["step"])
    assert steps == [4, 3, 2]
