"""How the cost changes with the size of the database, and of the thread."""

import statistics
import time
from contextlib import AsyncExitStack

import asyncpg
from rich.filesize import decimal

from langgraph_checkpoint_headers import AsyncHeaderSaver

from . import seeding
from . import workloads as w
from .harness import footprint, new_id, race, seconds, spread

# One thread in a thousand waits for approval, and each user has ten.
_VARIED = seeding.last_active("now() - number * interval '1 second'") | {
    "status": "CASE WHEN number % 1000 = 0 THEN 'interrupted' ELSE 'done' END",
    "metadata": "jsonb_build_object('user_id', number / 10)",
}


async def _partitions(connection):
    await seeding.add_partitions(connection, range(1, 198))


async def _headers(connection):
    await seeding.copy_ours(connection, "seed", [f"seed-{n}" for n in range(10_000)])


async def database_size(bench):
    fills = {"empty": None, "200 partitions": _partitions, "a million headers": _headers}
    bench.heading("Against an empty database", *fills, "the same, analyzed")
    async with AsyncExitStack() as stack:
        savers = {}
        for name, fill in fills.items():
            url = await stack.enter_async_context(bench.database())
            saver = AsyncHeaderSaver.from_conn_string(url, cache_bytes=0)
            savers[name] = await stack.enter_async_context(saver)
            connection = await _without_autovacuum(url, stack)
            await w.counter(98)(savers[name], "seed")  # The plans are cached while it is small.
            await w.chat(5)(savers[name], "read")
            if fill:
                await fill(connection)
        await connection.execute("CHECKPOINT")

        async def read(saver, _):
            assert await saver.aget_tuple(w.on("read"))

        cases = {"Latest checkpoint, never seen": (read, 100), "5-turn chat": (w.chat(5), 1)}
        stale = {title: await race(savers, f, 31, calls=n) for title, (f, n) in cases.items()}
        await connection.execute("ANALYZE")
        for title, (work, calls) in cases.items():
            fresh = await race(savers, work, 31, calls=calls)
            ratios = [_against_empty(stale[title], name) for name in list(fills)[1:]]
            ratios.append(_against_empty(fresh, "a million headers"))
            bench.row(title, spread(stale[title]["empty"]), *ratios)


async def thread_listing(bench):
    bench.heading("50 of a million threads", "time")
    async with bench.database() as url, AsyncExitStack() as stack:
        saver = await stack.enter_async_context(AsyncHeaderSaver.from_conn_string(url))
        await w.counter(1)(saver, "seed")
        connection = await _without_autovacuum(url, stack)
        names = [f"seed-{number}" for number in range(1_000_000)]
        await seeding.copy_ours(connection, "seed", names, ["threads"], **_VARIED)
        await connection.execute("VACUUM ANALYZE")
        deep = await anext(saver.alist_threads(filter={"user_id": 90_000}))
        cases = {
            "The most recent": ({}, 50),
            "After a cursor near the end": ({"after": deep.cursor}, 50),
            "Interrupted": ({"status": "interrupted"}, 50),
            "One user's 10": ({"filter": {"user_id": 777}}, 10),
        }
        for title, (options, count) in cases.items():

            async def page(saver, _, options=options, count=count):
                assert len([e async for e in saver.alist_threads(limit=50, **options)]) == count

            bench.row(title, spread((await race({"": saver}, page, 11))[""]))


async def tenfold(bench):
    bench.heading("Ten times the size", "usual", "tenfold", "ratio")

    async def measure(work, units):
        async with bench.database() as url, AsyncHeaderSaver.from_conn_string(url) as saver:
            await w.chat(2)(saver, new_id())
            started = time.perf_counter()
            disk, _ = await footprint(url, work(saver, new_id()))
            return disk / units, (time.perf_counter() - started) / units

    usual, large = [await measure(w.chat(turns), turns) for turns in (200, 2_000)]
    _ratio_row(bench, "Disk per turn, at 200 and 2,000 turns", usual[0], large[0], _size)
    _ratio_row(bench, "Time per turn, of a state that is 10x", usual[1], large[1], seconds)
    usual, large = [await measure(w.fan_out(width), width) for width in (300, 3_000)]
    _ratio_row(bench, "Time per task, of 300 and 3,000", usual[1], large[1], seconds)


async def _without_autovacuum(url, stack):
    connection = await asyncpg.connect(url)
    stack.push_async_callback(connection.close)
    await seeding.stop_autovacuum(connection)
    return connection


def _against_empty(times, name):
    return f"{statistics.median(times[name]) / statistics.median(times['empty']):.2f}x"


def _size(count):
    return decimal(int(count))


def _ratio_row(bench, title, usual, large, show):
    bench.row(title, show(usual), show(large), f"{large / usual:.2f}x")
