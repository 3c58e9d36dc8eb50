"""Opens the contenders on one server, times them in turns, and prints the table."""

import gc
import itertools
import operator
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import asyncpg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from rich.filesize import decimal

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver
from tests.support.databases import own_database

from .floor import FloorSaver

OURS, FLOOR, DURABLE = "ours", "floor", "durable floor"
SINGLE, POOL = "official, one connection", "official, pool"
DISK = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' "
    "AND relnamespace::regnamespace::text IN ('public', 'checkpoint_headers')"
)
_WAL = "SELECT pg_current_wal_insert_lsn() - '0/0'"
_names = itertools.count()


def new_id():
    return f"thread-{next(_names)}"


def plain_serde():
    return JsonPlusSerializer(allowed_msgpack_modules=[("benchmarks.workloads", "Note")])


@dataclass
class Bench:
    server_url: str
    only: list[str]
    pgbouncer: str | None
    repeats: int | None = None
    _printed: set = field(default_factory=set)

    def wants(self, *titles):
        return not self.only or any(part in title for part in self.only for title in titles)

    @asynccontextmanager
    async def database(self):
        """An empty database with the tables of both savers."""
        async with own_database(self.server_url) as url:
            for kind in (AsyncHeaderSaver, AsyncPostgresSaver):
                async with kind.from_conn_string(url) as saver:
                    await saver.setup()
            yield url

    def heading(self, title, *columns):
        self._heading = title, columns or ("official", "ours", "ratio", "floor")

    def row(self, *cells):
        title, columns = self._heading
        if title not in self._printed:
            self._printed.add(title)
            print(f"\n| {title} | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
        cells = [*cells, *[""] * (1 + len(columns) - len(cells))]
        print(f"| {' | '.join(cells)} |", flush=True)

    def timed_row(self, title, times):
        official = best_official(times)
        floor = [spread(times[name]) for name in (FLOOR, DURABLE) if name in times]
        ratio = statistics.median(official) / statistics.median(times[OURS])
        self.row(title, spread(official), spread(times[OURS]), f"{ratio:.1f}x", *floor)

    def cost_row(self, title, times):
        """Each repeat is set against its own floor, since a machine's speed drifts."""
        floors = times[FLOOR]
        official, ours, commits = (
            statistics.median(map(operator.sub, each, floors, strict=True))
            for each in (best_official(times), times[OURS], times[DURABLE])
        )
        costs = seconds(official), seconds(ours), f"{official / ours:.1f}x"
        self.row(title, *costs, spread(floors), f"+{seconds(commits)}")

    def sized_row(self, title, *pairs):
        cells = (
            (decimal(theirs), decimal(ours), f"{theirs / ours:.1f}x") for theirs, ours in pairs
        )
        self.row(title, *itertools.chain(*cells))


@asynccontextmanager
async def contenders(url, serde=None, *, can_prepare=True, floor=True):
    serde = serde or plain_serde()
    options = {
        "autocommit": True,
        "row_factory": dict_row,
        "prepare_threshold": 0 if can_prepare else None,
    }
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        pool = await enter(AsyncConnectionPool(url, min_size=10, kwargs=options, open=False))
        await pool.wait()
        single = await enter(AsyncPostgresSaver.from_conn_string(url, serde=serde))
        single.conn.prepare_threshold = options["prepare_threshold"]
        yield {
            OURS: await enter(AsyncHeaderSaver.from_conn_string(url, serde=serde, min_size=10)),
            SINGLE: single,
            POOL: AsyncPostgresSaver(pool, serde=serde),
        } | ({FLOOR: FloorSaver()} if floor else {})


@contextmanager
def sync_contenders(url):
    """The official sync saver makes one call at a time, so a pool would gain it nothing."""
    with HeaderSaver.from_conn_string(url) as ours, PostgresSaver.from_conn_string(url) as official:
        yield {OURS: ours, SINGLE: official, FLOOR: FloorSaver()}


async def race(savers, work, repeats, *, prepare=None, calls=1):
    """Seconds per call of `work(saver, thread_id)`, for each saver and repeat."""
    times = defaultdict(list)
    order = list(savers.items())
    for repeat in range(repeats):
        shift = repeat % len(order)
        for name, saver in order[shift:] + order[:shift]:
            saver = saver.emptied() if isinstance(saver, FloorSaver) else saver
            subject = (await prepare(saver) if prepare else None) or new_id()
            gc.collect()
            started = time.perf_counter()
            for _ in range(calls):
                await work(saver, subject)
            times[name].append((time.perf_counter() - started) / calls)
    return times


def best_official(times):
    return min((times[name] for name in (SINGLE, POOL) if name in times), key=statistics.median)


def spread(times):
    """The median, and half the range of the middle half."""
    median = statistics.median(times)
    low, _, high = statistics.quantiles(times, method="inclusive") if times[1:] else [median] * 3
    return f"{seconds(median)} ±{(high - low) / 2 / median:.0%}"


def seconds(time):
    return f"{time:.3g} s" if time >= 0.9995 else f"{time * 1_000:.3g} ms"


async def footprint(url, work):
    """The bytes of disk and of WAL that `work` adds."""
    connection = await asyncpg.connect(url)
    await connection.fetchval(DISK)  # Sets hint bits in the catalog, which would be logged.
    await connection.execute("CHECKPOINT")
    size, place = await connection.fetchval(DISK), await connection.fetchval(_WAL)
    await work
    grown = await connection.fetchval(DISK) - size, await connection.fetchval(_WAL) - place
    await connection.close()
    return tuple(map(int, grown))
