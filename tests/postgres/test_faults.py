import asyncio
import itertools
import logging
import subprocess
import sys
import time

import asyncpg
import pytest

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    DamagedDataError,
    DatabaseError,
    DatabaseUnavailableError,
    InputTypeError,
    UsageError,
)
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from langgraph_checkpoint_headers.postgres.database import Database
from tests.support import graphs
from tests.support.checkpoints import (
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
from tests.support.commands import ROOT
from tests.support.databases import standby_of
from tests.support.graphs import disturbed, echo, log_of, play, turns
from tests.support.proxy import proxy_to, through

KILL = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'victim'"
WAITERS = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'threads'::regclass"


@pytest.fixture
async def proxy(url):
    async with proxy_to(url) as started:
        yield started


@pytest.fixture
def own_server(postgres_version):
    with throwaway_postgres(postgres_version) as server:
        yield server


def pausing(saver, every, pause):
    """A graph that awaits `pause()` in the middle of every so many turns."""
    count = itertools.count(1)
    return disturbed(
        saver, lambda: asyncio.sleep(0) if next(count) % every else pause(), graphs.DeltaLog
    )


async def test_backends_killed_while_idle_and_mid_run_are_replaced(open_saver, sql, caplog):
    async with open_saver(server_settings={"application_name": "victim"}) as saver:
        await turns(echo(saver, graphs.DeltaLog), 1)
        assert await sql.fetch(KILL)
        killed = asyncio.Event()

        def next_kill():
            killed.clear()
            return killed.wait()

        running = asyncio.create_task(turns(pausing(saver, 20, next_kill), 59, start=1))
        while not running.done():
            await sql.execute(KILL)
            killed.set()
            await asyncio.wait([running], timeout=0.06)
        assert (await running)["log"] == log_of(60)
    counts = await row_counts(sql)
    assert (counts["headers"], counts["writes"]) == (180, 120)
    assert ("langgraph_checkpoint_headers", logging.WARNING) in [
        e[:2] for e in caplog.record_tuples
    ]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_run_outlives_a_restart_or_a_crash_of_the_server(own_server, mode):
    async with AsyncHeaderSaver.from_conn_string(own_server.url, cache_bytes=0) as saver:
        await saver.setup()
        graph = echo(saver, graphs.DeltaLog)
        await turns(graph, 1)
        has_stopped = asyncio.Event()
        running = asyncio.create_task(turns(pausing(saver, 90, has_stopped.wait), 99, start=1))
        await asyncio.to_thread(own_server.stop, mode)
        has_stopped.set()
        await asyncio.to_thread(own_server.start)
        assert (await running)["log"] == log_of(100)
        await asyncio.to_thread(own_server.stop, mode)
        await asyncio.to_thread(own_server.start)
        assert (await turns(graph, 1, start=100))["log"] == log_of(101)
        assert len(await ids(saver, on())) == 303


@pytest.mark.parametrize("script", [graphs.chat, graphs.deltas, graphs.transcript])
@pytest.mark.parametrize("on_conflict", ["fork", "raise"])
async def test_lost_reply_to_every_write_stores_nothing_twice(
    open_saver, proxy, saver, sql, script, on_conflict, caplog
):
    expected = await play(script, saver), await row_counts(sql)
    await saver.adelete_thread("t")
    async with open_saver(proxy.url, on_conflict=on_conflict) as unlucky:
        fetch, writes = unlucky.scope.database.fetch, []

        async def lose_the_first_reply(name, /, **arguments):
            if name == "write":
                writes.append(arguments)
                proxy.lose_reply_to = b'"ns_key"'
            return await fetch(name, **arguments)

        unlucky.scope.database.fetch = lose_the_first_reply
        assert (await play(script, unlucky), await row_counts(sql)) == expected
    assert caplog.text.count("Retrying") >= len(writes) > 0


async def test_copy_whose_reply_is_lost_is_not_taken_for_an_existing_target(open_saver, proxy):
    async with open_saver(proxy.url) as saver:
        await grow(saver, 2)
        proxy.lose_reply_to = b"COMMIT\0"
        await saver.acopy_thread("t", "copy")
        assert proxy.lose_reply_to is None
        assert await ids(saver, on("copy")) == await ids(saver, on())


async def test_half_open_sockets_end_in_a_retry(open_saver, proxy):
    async with open_saver(proxy.url, retry_deadline=3, min_size=5) as saver:
        calls = lambda: saver.aprune(["t"]), lambda: values(saver, on()), saver.acount_threads
        for turn, call in enumerate(calls):
            await turns(echo(saver), 1, start=turn)
            proxy.go_silent()
            assert await call()
        proxy.go_silent()
        assert (await turns(echo(saver), 1, start=3))["log"] == log_of(4)


@pytest.mark.parametrize("is_silent", [False, True], ids=["refusing", "silent"])
async def test_past_the_deadline_there_is_one_clear_error(open_saver, proxy, is_silent):
    async with open_saver(proxy.url, retry_deadline=1) as saver:
        await turns(echo(saver), 1)
        proxy.is_down = True
        proxy.go_silent() if is_silent else proxy.cut()
        calls = [put(saver, on(), {}) for _ in range(5)] + [values(saver, on())]
        errors = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 20)
        assert {type(error) for error in errors} == {DatabaseUnavailableError}
        proxy.is_down = False
        assert (await turns(echo(saver), 1, start=1))["log"] == log_of(2)


@pytest.mark.parametrize("wrong", [{"password": "wr0ng-pass"}, {"database": "absent"}], ids=min)
async def test_error_that_no_retry_can_cure_is_raised_at_once(own_server, wrong, caplog):
    with pytest.raises(DatabaseError) as raised:
        async with AsyncHeaderSaver.from_conn_string(own_server.url, **wrong):
            pass
    assert "Retrying" not in caplog.text
    assert "wr0ng" not in str(raised.value) and own_server.password not in str(raised.value)


async def test_primary_that_turned_read_only_is_left_for_the_next_host(own_server):
    async with AsyncHeaderSaver.from_conn_string(own_server.url) as saver:
        await saver.setup()
        await turns(echo(saver), 1)
    with standby_of(own_server) as standby:
        both = through(own_server.url, own_server.port, standby.port)
        async with AsyncHeaderSaver.from_conn_string(both) as saver:
            await turns(echo(saver), 1, start=1)
            old, new = await asyncpg.connect(own_server.url), await asyncpg.connect(standby.url)
            await old.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            await old.execute("SELECT pg_reload_conf()")
            place = await old.fetchval("SELECT pg_current_wal_flush_lsn()")
            while await new.fetchval("SELECT pg_last_wal_replay_lsn()") < place:
                await asyncio.sleep(0.01)
            await new.execute("SELECT pg_promote()")
            assert (await turns(echo(saver), 1, start=2))["log"] == log_of(3)
            counted = "SELECT count(*) FROM checkpoint_headers.headers"
            assert (await old.fetchval(counted), await new.fetchval(counted)) == (6, 9)
            await asyncio.gather(old.close(), new.close())


WORKER = """
import asyncio, sys
from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support.checkpoints import on, pages, put

async def main():
    async with AsyncHeaderSaver.from_conn_string(sys.argv[1], schema=sys.argv[2]) as saver:
        config = on()
        for step in range(1, 10_000):
            config = await put(saver, config, {"log": pages(step), "step": step})
            print(step, flush=True)

asyncio.run(main())
"""


async def test_acknowledged_puts_outlive_a_killed_worker(url, schema, saver):
    command = [sys.executable, "-c", WORKER, url, schema]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as worker:
        while int(worker.stdout.readline()) < 40:
            pass
        time.sleep(0.003)
        worker.kill()
        acknowledged = int([b"40", *worker.stdout][-1])
    found = [each.checkpoint["channel_values"] for each in await listed(saver.alist(on()))]
    assert len(found) in (acknowledged, acknowledged + 1)
    assert found[::-1] == [{"log": pages(n), "step": n} for n in range(1, len(found) + 1)]


async def test_cancelled_call_leaks_no_connection_and_spares_its_batch(open_saver, sql):
    async with open_saver(max_size=2) as saver:
        config = await put(saver, on(), {})
        async with sql.transaction():
            await sql.execute("LOCK threads")
            writes = [
                asyncio.create_task(saver.aput_writes(config, [("x", n)], f"task {n}"))
                for n in range(5)
            ]
            for call in (lambda: saver.aget_tuple(on()), lambda: saver.aprune(["t"])) * 2:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(call(), 0.1)
            writes[0].cancel()
        await asyncio.gather(*writes[1:])
        stored = {value for _, _, value in (await saver.aget_tuple(on())).pending_writes}
        assert stored >= {1, 2, 3, 4}


@pytest.mark.single_server
async def test_one_bad_call_fails_alone(saver, sql):
    config = await put(saver, on(), {})
    await sql.execute("ALTER TABLE writes ADD CONSTRAINT refuses_pairs CHECK (slots <> 2)")
    given = [[("x", 0)], [("x", object())], [("x", 2), ("y", 2)], [("x", 3)]]
    calls = (saver.aput_writes(config, writes, f"task {n}") for n, writes in enumerate(given))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert list(map(type, results)) == [type(None), InputTypeError, DatabaseError, type(None)]
    assert [value for _, _, value in (await saver.aget_tuple(on())).pending_writes] == [0, 3]


async def test_closing_waits_for_writes_in_flight_and_then_refuses_calls(url, open_saver, other):
    async with proxy_to(url, delay=0.02) as slow, open_saver(slow.url) as saver:
        calls = [asyncio.create_task(put(saver, on(name), {"log": pages(300)})) for name in "abc"]
    assert [await values(other, on(name)) for name in "abc"] == [{"log": pages(300)}] * 3
    await asyncio.gather(*calls)
    with pytest.raises(UsageError, match="closed"):
        await saver.aget_tuple(on())


EDITS = "SELECT chain FROM blobs WHERE bases IS NOT NULL"
BASES = "SELECT bases[1] FROM blobs"


@pytest.mark.single_server
@pytest.mark.parametrize(
    "damage",
    [
        f"DELETE FROM blobs WHERE chain IN ({EDITS}) AND chain IN ({BASES})",
        f"DELETE FROM blobs WHERE chain = (SELECT max(chain) FROM ({EDITS}) edits)",
        f"DELETE FROM blobs WHERE chain IN ({BASES}) AND bases IS NULL",
        "UPDATE blobs SET data = set_byte(data, 50, get_byte(data, 50) # 1) WHERE bases[1] > 0",
        f"UPDATE blobs SET data = substr(data, 1, 20) WHERE chain IN ({BASES})",
        "UPDATE blobs SET bases = ARRAY[chain, 1] WHERE bases IS NOT NULL",
        "UPDATE blobs SET bases = NULL",
    ],
)
async def test_damaged_blob_is_named_and_harms_nothing_else(saver, other, sql, damage):
    head = (await grow(saver, 4))[-1]  # Its list is two edits away from a whole one.
    await sql.execute(damage)
    await grow(saver, 3, on("sound"))
    for call in (values(other, on()), other.aprune(["t"])):
        with pytest.raises(DamagedDataError, match=f"'log' of thread 't', .*'{id_of(head)}'"):
            await call
    with pytest.raises(DamagedDataError, match="'log' of thread 't'") as raised:
        await listed(other.alist(on()))
    with pytest.raises(DamagedDataError):  # The listing may name an earlier one, which is damaged.
        await values(other, on(checkpoint_id=str(raised.value).split("'")[5]))
    assert len(await ids(other, on("sound"))) == 3
    await other.adelete_thread("t")
    assert await values(saver, on()) is None


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE blobs SET data = set_byte(data, 4, get_byte(data, 4) # 1)",
        "UPDATE headers SET body = set_byte(body, 20, get_byte(body, 20) # 1)",
        "UPDATE headers SET manifest = '{}'",
        "UPDATE writes SET data = set_byte(data, 20, get_byte(data, 20) # 1)",
    ],
)
async def test_flipped_bit_in_any_row_is_an_error(saver, other, sql, damage):
    await saver.aput_writes(await put(saver, on(), {"n": "text"}), [("x", "a value")], "task")
    await sql.execute(damage)
    with pytest.raises(DamagedDataError, match="thread 't'"):
        await other.aget_tuple(on())


async def test_attempt_that_runs_out_of_time_does_not_hide_why_the_first_failed(url, schema):
    errors = []

    async def before_each_use(_):
        if errors:
            raise errors.pop() if len(errors) > 1 else errors[0]

    async with asyncpg.create_pool(url, min_size=1, setup=before_each_use) as pool:
        saver = AsyncHeaderSaver(pool, schema=schema, retry_deadline=1)
        await saver.aget_tuple(on())
        errors += TimeoutError(), ConnectionRefusedError("shut for the night")
        with pytest.raises(DatabaseUnavailableError, match=r"shut for the night.*TimeoutError"):
            await saver.aget_tuple(on())


LISTINGS = {
    "threads": lambda saver: listed(saver.alist_threads(filter={"a": 1}, with_interrupts=True)),
    "count": lambda saver: saver.acount_threads(),
    "tenants": lambda saver: listed(saver.alist_tenants()),
    "checkpoints": lambda saver: listed(saver.alist_headers(None)),
}


@pytest.mark.single_server
@pytest.mark.parametrize("listing", LISTINGS)
@pytest.mark.parametrize("ends", [True, False], ids=["and ends", "and is given up"])
async def test_listing_that_is_slow_is_no_outage(
    open_saver, sql, caplog, monkeypatch, listing, ends
):
    monkeypatch.setattr(f"{Database.__module__}._LONG_STATEMENT_DEADLINES", 100 if ends else 1)
    async with open_saver(retry_deadline=1.2, max_size=1, min_size=1) as saver:
        await put(saver.for_tenant("acme"), on(), {})
        await put(saver, on(), {}, {"a": 1})
        backend = await saver.scope.database.fetch_sql("SELECT pg_backend_pid()")
        async with sql.transaction():
            await sql.execute("LOCK threads")
            slow = asyncio.create_task(LISTINGS[listing](saver))
            await until(lambda: sql.fetch(WAITERS))
            # A lone statement would be given up after a third of the deadline.
            await asyncio.wait([slow], timeout=0.6 if ends else None)
        if ends:
            assert await slow
        else:
            with pytest.raises(DatabaseUnavailableError, match="listing"):
                await slow
        assert await saver.scope.database.fetch_sql("SELECT pg_backend_pid()") == backend
    assert "Retrying" not in caplog.text
