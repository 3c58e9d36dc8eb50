"""Work whose cost must not grow with the database, at one size and at ten times that.

Each scene fills a database of a given size, and yields the calls to measure in it. The tests of
plans use the same scenes.
"""

import itertools
import statistics
import time
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import NamedTuple

import asyncpg
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from rich.filesize import decimal

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo import agent
from langgraph_checkpoint_headers.switching import transfer
from langgraph_checkpoint_headers.switching.official import Official
from tests.support.checkpoints import listed, on, put
from tests.support.costs import buffers

from . import seeding
from . import workloads as w
from .harness import footprint, seconds
from .resources import backends, cpu_seconds

TTL = timedelta(days=30)
DAY = timedelta(days=1)
_SECONDS_PER_CALL = 3


class Scene(NamedTuple):
    url: str
    saver: AsyncHeaderSaver
    """It remembers nothing, and has one connection."""
    sql: asyncpg.Connection


@asynccontextmanager
async def scene_in(url):
    async with AsyncExitStack() as stack:
        opening = AsyncHeaderSaver.from_conn_string(url, cache_bytes=0, min_size=1, max_size=1)
        saver = await stack.enter_async_context(opening)
        await saver.setup()
        sql = await asyncpg.connect(url)
        stack.push_async_callback(sql.close)
        await seeding.stop_autovacuum(sql)
        yield Scene(url, saver, sql)


async def _count(items, expected):
    assert len(await listed(items)) == expected


async def many_threads(scene, count):
    """In five tenants. One user had the first fifth of a tenant's threads, and has gone quiet."""
    _, saver, sql = scene
    await w.counter(1)(saver, "seed")
    user = f"CASE WHEN number % 5 = 0 AND number > {count * 0.8} THEN -1 ELSE number / 50 END"
    await seeding.copy_ours(
        sql,
        "seed",
        map(str, range(count)),
        ["threads"],
        tenant="'tenant ' || number % 5",
        metadata=f"jsonb_build_object('app', 'chat', 'user_id', {user})",
        **seeding.last_active(f"now() - number * interval '20 days' / {count}"),
    )
    await sql.execute("VACUUM ANALYZE")

    async def maintain():
        assert not (await saver.amaintain(ttl=TTL)).expired

    def twenty(count=20, **wanted):
        return _count(saver.for_tenant("tenant 0").alist_threads(filter=wanted, limit=20), count)

    return {
        "`amaintain` with nothing due": maintain,
        "`alist_tenants`": lambda: _count(saver.alist_tenants(), 5),
        "20 threads of a user who has many, and went quiet": lambda: twenty(user_id=-1),
        "The 10 threads of a user": lambda: twenty(10, user_id=7),
        "20 threads, by a filter that all pass": lambda: twenty(app="chat"),
    }


async def many_partitions(scene, count, questions=500):
    _, saver, sql = scene
    builder = StateGraph(agent.Chat).add_node("ask", lambda _: interrupt("May I?"))
    graph = builder.add_edge(START, "ask").compile(checkpointer=saver)
    await graph.ainvoke(agent.question(0), on("seed"))
    await seeding.add_partitions(sql, range(1, count + 1))
    names = map(str, range(questions * 4))
    await seeding.copy_ours(sql, "seed", names, partition_key=f"1 + number % {count}")
    await sql.execute("VACUUM ANALYZE")

    async def inbox(size):
        found = await listed(saver.alist_threads(limit=size, with_interrupts=True))
        assert [len(each.interrupts) for each in found] == [1] * size

    async def one():
        assert (await saver.aget_thread("1", with_interrupts=True)).interrupts

    return {
        f"An inbox of {questions}": lambda: inbox(questions),
        "An inbox of 30": lambda: inbox(30),
        "One thread's questions": one,
    }


async def long_thread(scene, count, beside=4_000):
    """The planner takes a thread for an average one, and all the others are short."""
    url, saver, sql = scene
    await w.counter(1)(saver, "seed")
    await seeding.copy_ours(sql, "seed", map(str, range(beside)))
    async with AsyncHeaderSaver.from_conn_string(url) as writer:
        config = on("long")
        for step in range(count):
            config = await put(writer, config, {"note": f"secret {step:06}"})
            await writer.aput_writes(config, [("note", step)], "task")
    await sql.execute("VACUUM ANALYZE")

    unmasked = itertools.count()

    async def read():
        assert await saver.aget_tuple(on("long"))

    async def redact():
        assert await saver.aredact("long", [f"secret {next(unmasked):06}"])

    return {
        "A cold read": read,
        "`alist` of 20": lambda: _count(saver.alist(on("long"), limit=20), 20),
        "`alist` of all": lambda: _count(saver.alist(on("long")), count),
        "`alist` of all, in any namespace": lambda: _count(saver.alist(w.on("long")), count),
        "`aredact`": redact,
    }


async def ten_times(bench):
    scenes = [
        (many_threads, 30_000, "threads"),
        (many_partitions, 36, "partitions"),
        (long_thread, 3_000, "checkpoints in a thread, beside 4,000 short ones"),
    ]
    for fill, size, unit in scenes:
        if bench.wants(title := f"{size:,} and {10 * size:,} {unit}", fill.__name__):
            bench.heading(title, "time", "tenfold", "its first call", "buffers", "tenfold")
            small, large = [await _measure(bench, fill, each) for each in (size, 10 * size)]
            for name, (took, _, pages) in small.items():
                *times, more_pages = large[name]
                bench.row(name, *map(seconds, (took, *times)), f"{pages:,}", f"{more_pages:,}")
    if bench.wants("import"):
        await _import_rows(bench)
    if bench.wants("expiry"):
        await _expiry_rows(bench)


async def _measure(bench, fill, size):
    """For each call: its median time, the time of its first use, and its buffers."""
    measured = {}
    async with bench.database() as url, scene_in(url) as scene:
        for title, call in (await fill(scene, size)).items():
            times = []

            async def timed(call=call, times=times):
                started = time.perf_counter()
                await call()
                times.append(time.perf_counter() - started)

            while len(times) < 21 and min(times, default=0) * len(times) < _SECONDS_PER_CALL:
                pages = await buffers(scene.saver.scope.database, timed())
            measured[title] = statistics.median(times), times[0], pages
    return measured


async def _import_rows(bench):
    bench.heading("Importing 5-turn chats", "the source's CPU", "again", "time", "again")
    for count in (100, 1_000):
        async with bench.database() as source, bench.database() as url, scene_in(source) as scene:
            await _chat_in_both(scene, 5)
            await seeding.copy_official(scene.sql, "seed", [*map(str, range(count - 1))])
            await scene.sql.execute("VACUUM ANALYZE")
            async with AsyncHeaderSaver.from_conn_string(url) as saver:
                first, again = [await _import(saver, scene, count) for _ in range(2)]
        bench.row(f"{count:,} threads", *map(seconds, (first[0], again[0], first[1], again[1])))


async def _import(saver, source, count):
    others, started = set(await backends(source.sql)), time.perf_counter()
    async with Official.connect(source.url) as official:
        outcomes = transfer.import_threads(saver.scope, official, transfer.ImportOptions())
        assert [each.result async for each in outcomes] == ["in both"] * count
        spent = cpu_seconds(set(await backends(source.sql)) - others)
    return spent, time.perf_counter() - started


async def _chat_in_both(scene, turns):
    async with AsyncPostgresSaver.from_conn_string(scene.url) as official:
        await official.setup()
        for saver in (official, scene.saver):
            await w.chat(turns)(saver, "seed")


async def _expiry_rows(bench):
    ways = {
        "official, daily": _delete_daily,
        "ours, daily": expire_daily,
        "one drop": expire_at_once,
    }
    bench.heading(
        "Expiry of a week's threads", *(f"{e}: {way}" for e in ("WAL", "time") for way in ways)
    )
    for count in (1_000, 10_000):
        costs = []
        for expire in ways.values():
            async with bench.database() as url, scene_in(url) as scene:
                costs.append(await expire(scene, count))
        wal, times = zip(*costs, strict=True)
        bench.row(f"{count:,} 2-turn chats", *map(decimal, wal), *map(seconds, times))


async def _week_of_threads(scene, count):
    """In one partition, which began 30 days ago. So its threads are due over the next seven."""
    await w.chat(2)(scene.saver, "seed")
    began = int(time.time() - TTL.total_seconds())
    await seeding.add_partitions(scene.sql, [began])
    moment = f"to_timestamp({began}) + (number - 0.5) * interval '7 days' / {count}"
    columns = seeding.last_active(moment) | {"partition_key": str(began)}
    await seeding.copy_ours(scene.sql, "seed", map(str, range(count)), **columns)
    await scene.sql.execute("VACUUM ANALYZE")


async def expire_daily(scene, count, days=range(1, 8)):
    """Return the WAL and the time of all the runs. A shorter ttl stands for a later day."""
    await _week_of_threads(scene, count)
    reports = []

    async def maintain(day):
        reports.append(await scene.saver.amaintain(ttl=TTL - day * DAY))

    cost = await _total(scene.url, maintain, days)
    assert sum(len(each.expired) for each in reports) == count and reports[-1].dropped
    return cost


async def expire_at_once(scene, count):
    return await expire_daily(scene, count, [7])


async def _delete_daily(scene, count):
    """The official saver has no expiry. It is given the ids for nothing, and deletes by them."""
    await _chat_in_both(scene, 2)
    names = [*map(str, range(count))]
    await seeding.copy_official(scene.sql, "seed", names)
    await scene.sql.execute("VACUUM ANALYZE")
    async with AsyncPostgresSaver.from_conn_string(scene.url) as official:

        async def delete(day):
            due = names[day * count // 7 : (day + 1) * count // 7]
            await official.aprune(due, strategy="delete")

        return await _total(scene.url, delete, range(7))


async def _total(url, run, days):
    """Each day's run follows a checkpoint of the server, as it would in production."""
    wal = took = 0

    async def timed(day):
        nonlocal took
        started = time.perf_counter()
        await run(day)
        took += time.perf_counter() - started

    for day in days:
        wal += (await footprint(url, timed(day)))[1]
    return wal, took
