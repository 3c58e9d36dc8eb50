"""What a saver takes from its process and from the server. These read Linux's /proc."""

import asyncio
import gc
import multiprocessing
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
from tests.support import shapes
from tests.support.checkpoints import on, put

from . import workloads as w
from .agents import conversation
from .harness import OURS, SINGLE, contenders, new_id, seconds, spread

_REPEATS = 3
_BACKENDS = (
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
    "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
)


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
    "500 threads of 1 MB at once": conversation(shapes.steps_beside_a_document, 1, threads=500),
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


async def server_cpu(bench):
    """The time of the backends that serve a saver. Vacuum and the WAL writer are left out."""
    bench.heading("Server CPU for each turn", "official", "ours", "ratio")
    cases = {
        "5-turn chats": (w.chat(5), 5, 100),
        "200-turn chat": (w.chat(200), 200, 1),
        "`create_agent`, 20 turns": (conversation(shapes.one_agent, 20), 20, 10),
        "Supervisor, 20 turns": (conversation(shapes.supervisor, 20), 20, 10),
        "deepagents, 20 turns": (conversation(shapes.deep, 20), 20, 10),
    }
    for title in filter(bench.wants, cases):
        work, turns, runs = cases[title]
        async with bench.database() as url, contenders(url) as savers:
            connection, spent = await asyncpg.connect(url), dict.fromkeys((SINGLE, OURS), 0)
            pids = await backends(connection)
            await connection.close()
            for is_warm in (False, *[True] * runs):
                for name in spent:
                    before = cpu_seconds(pids)
                    await work(savers[name], new_id())
                    spent[name] += is_warm * (cpu_seconds(pids) - before) / turns / runs
        bench.row(title, *map(seconds, spent.values()), f"{spent[SINGLE] / spent[OURS]:.1f}x")


async def backends(connection):
    """The processes that serve the other connections to its database."""
    return [pid for [pid] in await connection.fetch(_BACKENDS)]


def cpu_seconds(pids):
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9
