"""How long savers wait while the schema is upgraded from the last release's revision."""

import asyncio
import time
from contextlib import suppress

import asyncpg

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.migrations import upgrading
from langgraph_checkpoint_headers.postgres.schema import DEFAULT, REVISION
from tests.support.databases import own_database
from tests.support.released import LAST
from tests.support.schemas import long_reader, migrate_to

from .seeding import add_partitions

_SECONDS_IN_THE_WAY = 5
_THREADS = """
    INSERT INTO threads (thread_key, partition_key, generation, token, created_at, active_minute,
                         updated_at, tenant, thread_id)
    SELECT gen_random_uuid(), 1, 1, 1, now(), 1, now(), '', n FROM generate_series(1, $1) n"""
# Each call of a saver begins by reading `settings`. This does so on the server, a millisecond
# apart, so that no client's pause counts as a wait.
_WATCH = f"""
    DO $$
    DECLARE
        began timestamptz;
        longest interval := '0';
        seen text;
    BEGIN
        WHILE seen IS DISTINCT FROM '{REVISION}' LOOP
            began := clock_timestamp();
            SELECT revision INTO seen FROM settings;
            longest := greatest(longest, clock_timestamp() - began);
            COMMIT;
            PERFORM pg_sleep(0.001);
        END LOOP;
        PERFORM set_config('watch.longest', extract(epoch FROM longest)::text, false);
    END $$"""


async def _nothing(url, has_begun):
    has_begun.set()


async def _dump(url, has_begun):
    async with long_reader(url, DEFAULT):
        has_begun.set()
        await asyncio.Future()


async def _short_transactions(url, has_begun):
    """Too short to be waited for in advance, and too long for an attempt to succeed."""

    async def repeat(delay):
        await asyncio.sleep(delay)
        while True:
            async with long_reader(url, DEFAULT):
                has_begun.set()
                await asyncio.sleep(0.3)

    await asyncio.gather(repeat(0), repeat(0.1), repeat(0.2))


async def _measure(url, obstacle):
    """Return the longest wait of a saver, and how long the upgrade took."""
    has_begun = asyncio.Event()

    async def be_in_the_way():
        with suppress(TimeoutError):
            await asyncio.wait_for(obstacle(url, has_begun), _SECONDS_IN_THE_WAY)

    watcher = await asyncpg.connect(url, server_settings={"search_path": DEFAULT})
    async with AsyncHeaderSaver.from_conn_string(url) as saver:
        others = asyncio.gather(watcher.execute(_WATCH), be_in_the_way())
        await has_begun.wait()
        began = time.perf_counter()
        await saver.setup()
        seconds = time.perf_counter() - began
        await others
        await upgrading.downgrade(saver.scope.database, LAST, discard=False, timeout=60)
    longest = float(await watcher.fetchval("SHOW watch.longest"))
    await watcher.close()
    return longest, seconds


async def waits(bench):
    obstacles = {"nothing": _nothing, "a dump": _dump, "300 ms transactions": _short_transactions}
    bench.heading("an upgrade; the longest wait of a saver, and the whole time", *obstacles)
    for threads, partitions in ((30_000, 36), (300_000, 365)):
        async with own_database(bench.server_url) as url:
            await migrate_to(LAST, url, DEFAULT)
            connection = await asyncpg.connect(url, server_settings={"search_path": DEFAULT})
            await add_partitions(connection, range(1, partitions + 1))
            await connection.execute(_THREADS, threads)
            await connection.close()
            found = [await _measure(url, obstacle) for obstacle in obstacles.values()]
        cells = [f"{longest * 1000:.0f} ms, {seconds:.1f} s" for longest, seconds in found]
        bench.row(f"{threads:,} threads, {partitions} partitions", *cells)
