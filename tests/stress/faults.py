"""The worker processes of a scenario, and the faults of their database."""

import asyncio
import logging
import random
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager

import asyncpg

from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support.programs import PROCESSES

WORKERS = 4
_have_struck = None


def open_saver(url, schema, **options):
    """The schema's name marks its connections as those that may be killed."""
    settings = {"application_name": schema}
    return AsyncHeaderSaver.from_conn_string(
        url, schema=schema, server_settings=settings, **options
    )


def run(work, *arguments):
    logging.disable(logging.WARNING)
    return asyncio.run(work(*arguments))


def _begin_worker(have_struck):
    global _have_struck
    _have_struck = have_struck


async def keep_stepping(worker, seconds, actions):
    """For that long, and on a slow machine until each of these actions and each fault has come."""
    end = time.monotonic() + seconds
    while time.monotonic() < end or not _have_struck.is_set() or actions - worker.done.keys():
        await worker.step()


async def in_workers(have_struck, work, url, schema, seed, *arguments):
    """Each worker's seed ends in its number."""
    with ProcessPoolExecutor(WORKERS, PROCESSES, _begin_worker, [have_struck]) as pool:
        futures = [
            pool.submit(run, work, url, schema, 100 * seed + number, *arguments)
            for number in range(WORKERS)
        ]
        await asyncio.wait(map(asyncio.wrap_future, futures))
        return [future.result() for future in futures]


@asynccontextmanager
async def injected(url, schema, seed, server, counts, crash_rate=0.04):
    """Kills the workers' backends during the block, and crashes `server` if there is one.

    It gives an event, which is set once each of these faults has struck.
    """
    rng, is_over, have_struck = random.Random(seed), False, PROCESSES.Event()

    async def inject():
        while not is_over:
            await asyncio.sleep(rng.uniform(0.05, 0.5))
            if server and rng.random() < crash_rate:
                counts["crashes that lost commits"] += await _crash(server)
                counts["server crashes"] += 1
            counts["killed backends"] += await fetch(
                url,
                "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity "
                "WHERE application_name = $1 AND random() < 0.4",
                schema,
            )
            if counts["killed backends"] and (counts["server crashes"] or not server):
                have_struck.set()

    injecting = asyncio.create_task(inject())
    injecting.add_done_callback(lambda _: have_struck.set())  # Should it fail, the workers end.
    try:
        yield have_struck
    finally:
        is_over = True
        await injecting


async def _crash(server):
    """Return whether the server has forgotten a commit."""
    await fetch(server.url, "CREATE TABLE IF NOT EXISTS public.witness ()")
    await fetch(server.url, "INSERT INTO public.witness DEFAULT VALUES")
    count = "SELECT count(*) FROM public.witness"
    before = await fetch(server.url, count)
    await asyncio.to_thread(server.stop, "immediate")
    await asyncio.to_thread(server.start)
    await fetch(server.url, "CREATE TABLE IF NOT EXISTS public.witness ()")
    return await fetch(server.url, count) < before


async def fetch(url, query, *arguments):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(query, *arguments)
    finally:
        await connection.close()
