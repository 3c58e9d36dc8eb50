"""The worker processes of a scenario, and the faults of their database."""

import asyncio
import logging
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager

import asyncpg

from langgraph_checkpoint_headers import AsyncHeaderSaver

WORKERS = 4
# The imports are made once, so a killed worker's successor starts at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "langgraph.graph"])


def open_saver(url, schema, **options):
    """The schema's name marks its connections as those that may be killed."""
    settings = {"application_name": schema}
    return AsyncHeaderSaver.from_conn_string(
        url, schema=schema, server_settings=settings, **options
    )


def run(work, *arguments):
    logging.disable(logging.WARNING)
    return asyncio.run(work(*arguments))


async def in_workers(work, url, schema, seed, *arguments):
    """Each worker's seed ends in its number."""
    with ProcessPoolExecutor(WORKERS, PROCESSES) as pool:
        futures = [
            pool.submit(run, work, url, schema, 100 * seed + number, *arguments)
            for number in range(WORKERS)
        ]
        await asyncio.wait(map(asyncio.wrap_future, futures))
        return [future.result() for future in futures]


@asynccontextmanager
async def injected(url, schema, seed, server, counts, crash_rate=0.04):
    """Kills the workers' backends during the block, and crashes `server` if there is one."""
    rng, is_over = random.Random(seed), False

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

    injecting = asyncio.create_task(inject())
    try:
        yield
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
