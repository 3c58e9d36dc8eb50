import asyncio
import os

import asyncpg
import pytest

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    DatabaseError,
    DatabaseUnavailableError,
    HeaderSaver,
    SchemaError,
    UsageError,
)
from langgraph_checkpoint_headers.postgres import database
from tests.support.checkpoints import on, put, until, values
from tests.support.proxy import proxy_to, refuse

WAITERS = """
SELECT virtualtransaction FROM pg_locks WHERE NOT granted AND relation = 'threads'::regclass
"""


@pytest.fixture
async def proxy(url):
    async with proxy_to(url) as started:
        yield started


@pytest.mark.single_server
@pytest.mark.parametrize("call", ["aget_tuple", "aprune"])
async def test_cancelled_statement_stops_in_the_server(open_saver, sql, call):
    async with sql.transaction():
        async with open_saver(max_size=2) as saver:
            await saver.aget_tuple(on())
            await sql.execute("LOCK threads")
            seen = set()

            async def has_a_new_waiter():
                return {row[0] for row in await sql.fetch(WAITERS)} - seen

            for _ in range(6):
                task = asyncio.create_task(getattr(saver, call)(["t"] if "prune" in call else on()))
                seen |= await until(has_a_new_waiter)
                task.cancel()
                await asyncio.wait([task])
                assert len(await sql.fetch(WAITERS)) <= 2
        assert not await sql.fetch(WAITERS)


@pytest.mark.single_server
async def test_statement_that_timed_out_stops_in_the_server(open_saver, sql):
    async with sql.transaction():
        async with open_saver(retry_deadline=2) as saver:
            await saver.aget_tuple(on())
            await sql.execute("LOCK threads")
            with pytest.raises(DatabaseUnavailableError):
                await saver.aget_tuple(on())
        assert not await sql.fetch(WAITERS)


async def test_queue_for_connections_is_no_outage_however_long(open_saver, proxy, caplog):
    async with open_saver(proxy.url, retry_deadline=1.5, max_size=1) as saver:
        await asyncio.gather(
            *(saver.scope.database.fetch_sql("SELECT pg_sleep(0.05)") for _ in range(40))
        )
    assert proxy.connections == 1 and "Retrying" not in caplog.text


async def test_queue_behind_a_silent_server_fails_with_the_calls_ahead(open_saver, proxy):
    async with open_saver(proxy.url, retry_deadline=0.6, max_size=1) as saver:
        calls = [saver.scope.database.fetch_sql("SELECT pg_sleep(5)") for _ in range(50)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {DatabaseUnavailableError}
    assert proxy.connections < 25


async def test_applications_busy_pool_is_named_and_keeps_its_connections(url, schema):
    async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
        saver = AsyncHeaderSaver(pool, schema=schema, retry_deadline=0.2)
        async with pool.acquire() as held:
            pid = held.get_server_pid()
            with pytest.raises(DatabaseUnavailableError, match="no connection came free"):
                await saver.aget_tuple(on())
        assert await pool.fetchval("SELECT pg_backend_pid()") == pid


async def test_large_read_takes_as_long_as_its_bytes_keep_coming(saver, open_saver, proxy, caplog):
    stored = {"image": os.urandom(1 << 20)}
    await put(saver, on(), stored)
    async with open_saver(proxy.url, retry_deadline=1.5) as distant:
        proxy.bytes_per_second = 1 << 19
        assert await values(distant, on()) == stored
    assert "Retrying" not in caplog.text


@pytest.mark.parametrize(
    "error",
    [
        ("XX000", "Couldn't connect to compute node"),
        ("XX000", "Control plane request failed"),
        ("XX000", "Max client connections reached"),
        ("58000", "could not get connection from the pool - AllServersDown"),
        ("08P01", "query_wait_timeout"),
    ],
)
async def test_poolers_passing_error_is_retried(open_saver, proxy, error):
    proxy.refusals = [error] * 2
    async with open_saver(proxy.url, ssl=False) as saver:
        await put(saver, on(), {"n": 1})
        proxy.go_silent()
        reading = asyncio.create_task(values(saver, on()))
        await asyncio.sleep(0)
        for link in proxy.links:
            refuse(link.writers[0], *error)
        assert await reading == {"n": 1}


@pytest.mark.parametrize(
    "error",
    [
        ("XX000", "Tenant or user not found"),
        ("XX000", "The endpoint has been disabled. Enable it using Neon API and retry."),
        ("XX000", "password authentication failed for user 'app'"),
        ("58000", 'No pool configured for database: "absent", user: "app"'),
        ("08P01", 'server login has been failing, cached error: database "absent" does not exist'),
    ],
)
async def test_poolers_lasting_error_is_raised_at_once(open_saver, proxy, error, caplog):
    proxy.refusals = [error]
    with pytest.raises(DatabaseError, match=error[1][:20]):
        async with open_saver(proxy.url, ssl=False):
            pass
    assert "Retrying" not in caplog.text


@pytest.mark.parametrize(
    ("code", "expected", "message"),
    [("XX000", DatabaseError, "As it is"), ("LG001", SchemaError, "As it is")],
)
async def test_servers_own_error_is_not_retried(saver, code, expected, message, caplog):
    raising = f"DO $$ BEGIN RAISE 'As it is.' USING ERRCODE = '{code}', DETAIL = 'More.'; END $$"
    with pytest.raises(expected, match=message):
        await saver.scope.database.fetch_sql(raising)
    assert "Retrying" not in caplog.text


@pytest.mark.single_server
async def test_running_saver_whose_schema_moved_on_says_which_side_to_upgrade(saver, sql):
    await put(saver, on(), {})
    await sql.execute("UPDATE settings SET oldest_saver = '9999'; DROP FUNCTION read")
    with pytest.raises(SchemaError, match="pip install --upgrade"):
        await saver.aget_tuple(on())


def test_saver_made_at_import_works_on_the_loop_that_first_uses_it(url, schema):
    async def use(pool, saver):
        await asyncio.gather(*(put(saver, on(n), {"n": n}) for n in range(3)))
        assert await values(saver, on(2)) == {"n": 2}
        await pool.close()

    with asyncio.Runner() as runner:
        pool = asyncpg.create_pool(url, min_size=1, loop=runner.get_loop())
        runner.get_loop().run_until_complete(pool)
        runner.run(use(pool, AsyncHeaderSaver(pool, schema=schema)))

        unopened = asyncpg.create_pool(url, min_size=1)
        saver = AsyncHeaderSaver(unopened, schema=schema)
    with pytest.raises(UsageError, match="HeaderSaver"):
        saver.get_tuple(on())
    asyncio.run(use(unopened, saver))


def test_saver_that_was_not_entered_says_how_to_open_it(url):
    with pytest.raises(UsageError, match="`async with AsyncHeaderSaver"):
        AsyncHeaderSaver.from_conn_string(url).setup()
    with pytest.raises(UsageError, match="`async with"), AsyncHeaderSaver.from_conn_string(url):
        pass
    with pytest.raises(UsageError, match="`with HeaderSaver"):
        HeaderSaver.from_conn_string(url).setup()


async def test_transaction_that_waits_on_others_outlasts_the_idle_limit(saver, monkeypatch):
    monkeypatch.setattr(database, "_HEARTBEAT_SECONDS", 0.02)
    attempts = []

    async def work(transaction):
        attempts.append(transaction)
        if len(attempts) == 1:
            await transaction.execute("SET LOCAL idle_in_transaction_session_timeout = '500ms'")
            await asyncio.sleep(0.7)

    for waits_on_others, expected in ((True, 1), (False, 2)):
        attempts.clear()
        await saver.scope.database.transact(work, waits_on_others=waits_on_others)
        assert len(attempts) == expected
