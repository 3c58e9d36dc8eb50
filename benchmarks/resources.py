"""What a saver takes from its process and from the server. These read Linux's /proc."""

import asyncio
import gc
import multiprocessing
import os
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import asyncpg
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from rich.filesize import decimal

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo import corpus
from langgraph_checkpoint_headers.postgres.database import _keep_session
from tests.support.checkpoints import on, put

from . import workloads as w
from .harness import footprint, new_id, seconds, spread

_REPEATS = 3


async def _history(saver, thread_id):
    await w.chat(60)(saver, thread_id)
    assert sum([1 async for _ in saver.alist(w.on(thread_id))]) == 300


async def _many_threads(saver, _):
    async def lane(numbers):
        for number in numbers:
            await put(saver, on(str(number)), {"log": [corpus.prose(number, 2_000)]})

    await asyncio.gather(*(lane(range(start, 100_000, 8)) for start in range(8)))


_WORK = {
    "200-turn chat": w.chat(200),
    "300-way fan-out": w.fan_out(300),
    "A 10 MB value": w.unchanging_value(5, 10_000_000),
    "All history of a 60-turn chat": _history,
    "100,000 threads": _many_threads,
}


async def process(bench):
    bench.heading("Longest stall, and peak memory", "official", "ours", "official", "ours")
    loop, spawn = asyncio.get_running_loop(), multiprocessing.get_context("spawn")
    for title in filter(bench.wants, _WORK):
        measured = {AsyncPostgresSaver: [], AsyncHeaderSaver: []}
        for _ in range(_REPEATS):
            async with bench.database() as url:
                for kind, runs in measured.items():
                    with ProcessPoolExecutor(1, spawn) as fresh:
                        runs.append(await loop.run_in_executor(fresh, _alone, kind, url, title))
        stalls, peaks = zip(*(zip(*runs, strict=True) for runs in measured.values()), strict=True)
        bench.row(title, *map(spread, stalls), *map(decimal, map(statistics.median, peaks)))


def _alone(kind, url, title):
    async def run():
        async with kind.from_conn_string(url) as saver:
            await w.chat(2)(saver, "warm-up")
            gc.collect()  # Else the imports leave a full collection due, at any moment.
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
            before = _memory("VmRSS")
            working, stall = asyncio.create_task(_WORK[title](saver, "measured")), 0
            while not working.done():
                started = time.perf_counter()
                await asyncio.sleep(0.001)
                stall = max(stall, time.perf_counter() - started)
            await working
            return stall, _memory("VmHWM") - before

    return asyncio.run(run())


def _memory(name):
    return 1_024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


async def cost_per_step(bench):
    bench.heading("Cost per checkpoint", "disk", "WAL", "statements", "server CPU")
    cases = [
        ("20-turn chats", w.chat(20), 100, 20),
        ("200-turn chat", w.chat(200), 1_000, 2),
        ("Tiny steps", w.counter(498), 500, 4),
    ]
    for title, work, checkpoints, runs in cases:
        async with (
            bench.database() as url,
            asyncpg.create_pool(url, min_size=1, max_size=1, reset=_keep_session) as pool,
        ):
            saver, statements = AsyncHeaderSaver(pool), []
            await work(saver, new_id())
            async with pool.acquire() as connection:
                backend = connection.get_server_pid()
                connection._con.add_query_logger(statements.append)

            async def repeat(work=work, saver=saver, runs=runs):
                for _ in range(runs):
                    await work(saver, new_id())

            started, count = _cpu_seconds(backend), checkpoints * runs
            disk, wal = await footprint(url, repeat())
            cpu = _cpu_seconds(backend) - started
            sizes = decimal(disk // count), decimal(wal // count)
            bench.row(title, *sizes, f"{len(statements) / count:.2f}", seconds(cpu / count))


def _cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
