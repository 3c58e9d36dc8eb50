"""Whole graph runs: their time, their disk and their WAL."""

import subprocess

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langgraph_checkpoint_headers.keys import Thread
from tests.support.pgbouncer import pgbouncer_to

from . import workloads as w
from .floor import durable_floor
from .harness import DURABLE, OURS, SINGLE, contenders, footprint, race, sync_contenders
from .latency import far_away

# A title, the workload and how often to run it.
RUNS = [
    ("200-turn chat", w.chat(200), 3),
    ("5-turn chat", w.chat(5), 61),
    ('5-turn chat, `durability="sync"`', w.chat(5, durability="sync"), 31),
    ('5-turn chat, `durability="exit"`', w.chat(5, durability="exit"), 31),
    ("64 5-turn chats at once", w.chat(5, threads=64), 5),
    ("300-way fan-out", w.fan_out(300), 11),
    ("200-turn `DeltaChannel` chat", w.chat(200, w.DeltaChat), 5),
    ("200-turn `TranscriptChannel` chat", w.transcript_chat(200), 1),
    ("Dict of files being edited", w.edited_files(), 5),
    ("Trimmed window of messages", w.trimmed_window(), 5),
    ("Growing string", w.growing_string(), 5),
    ("Pydantic state", w.pydantic_state(), 5),
    ("Large value that never changes", w.unchanging_value(), 5),
    ("Incompressible bytes", w.incompressible_bytes(), 5),
    ("500 tiny steps", w.counter(500), 5),
    ("100 subgraph calls", w.subgraph_calls(100), 5),
    ("50 interrupts and resumes", w.approvals(), 5),
    ("50 breakpoints and resumes", w.breakpoints(), 5),
    ("5 rounds of 20 parallel subgraphs", w.parallel_subgraphs(), 5),
    ("60 fields, of which 3 change", w.many_fields(), 5),
    ("30 turns, each regenerated", w.regenerated_answers(), 5),
]
ELSEWHERE = [("5-turn chat", w.chat(5), 21), ("50-turn chat", w.chat(50), 5), RUNS[3]]


async def whole_runs(bench):
    bench.heading("Whole runs", "official", "ours", "ratio", "floor", "with commits")
    for title, work, repeats in RUNS:
        if bench.wants(title):
            async with bench.database() as url, durable_floor(url) as durable:
                await _row(bench, title, work, repeats, url, {DURABLE: durable})


async def other_settings(bench):
    bench.heading("Other settings")
    for title, work, repeats in ELSEWHERE:
        async with bench.database() as url:
            if bench.wants(name := f"{title}, encrypted"):
                serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 32)
                await _row(bench, name, work, repeats, url, serde=serde)
            if bench.pgbouncer and bench.wants(name := f"{title}, through PgBouncer"):
                with pgbouncer_to(url, bench.pgbouncer) as pooled:
                    can_prepare = _keeps_prepared_statements(bench.pgbouncer)
                    await _row(bench, name, work, repeats, pooled, can_prepare=can_prepare)
            if bench.wants(name := f"{title}, 2 ms of latency"):
                with far_away(url) as distant:
                    await _row(bench, name, work, repeats, distant)
    for turns, repeats in ((5, 21), (100, 3)):
        if bench.wants(name := f"{turns}-turn chat, sync savers"):
            async with bench.database() as url:
                with sync_contenders(url) as savers:
                    await race(savers, w.sync_chat(2), 1)
                    bench.timed_row(name, await race(savers, w.sync_chat(turns), repeats))


async def sizes(bench):
    bench.heading("Disk, and WAL", "official", "ours", "ratio", "official", "ours", "ratio")
    for title, work, _ in RUNS:
        if not title.startswith("5-turn chat") and bench.wants(f"{title}, size"):
            await size_row(bench, title, work)


async def size_row(bench, title, work):
    """A thread that grows at the end of an index fills its pages, and one that grows before
    another thread leaves them half empty. Both are measured, and the worse ratio is shown."""
    orders = []
    for neighbour in _first_and_last_thread():
        official, ours = [await _footprint(bench, work, n, neighbour) for n in (SINGLE, OURS)]
        orders.append(zip(official, ours, strict=True))
    worst = (min(pairs, key=lambda pair: pair[0] / pair[1]) for pairs in zip(*orders, strict=True))
    bench.sized_row(title, *worst)


def _first_and_last_thread():
    """On both savers: the official one's indexes sort by id, and ours by a hash of it."""
    return [
        extreme((f"{letter}{n}" for n in range(10_000)), key=lambda id: Thread.named("", id).key)
        for extreme, letter in ((min, "a"), (max, "z"))
    ]


async def _footprint(bench, work, name, neighbour):
    """In a database of its own, so that no vacuum of the other's tables adds to its WAL."""
    async with bench.database() as url, contenders(url) as savers:
        await w.chat(2)(savers[name], neighbour)  # A new database logs its catalog at first use.
        return await footprint(url, work(savers[name], "thread"))


async def _row(bench, title, work, repeats, url, more=(), **options):
    async with contenders(url, **options) as savers:
        savers.update(more)
        await race(savers, w.chat(2, threads=20), 1)  # Warms every connection.
        times = await race(savers, work, repeats)
    bench.timed_row(title, times)


def _keeps_prepared_statements(program):
    version = subprocess.check_output([program, "--version"], text=True).split()[1]
    return tuple(map(int, version.split("."))) >= (1, 24)  # By default, that is.
