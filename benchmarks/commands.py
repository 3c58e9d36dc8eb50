"""The command line and the shadow saver. The official saver has nothing to compare them with."""

import asyncio
import subprocess
import sys
import time

import asyncpg

from langgraph_checkpoint_headers import ShadowSaver

from . import seeding
from . import workloads as w
from .harness import OURS, SINGLE, contenders, race, seconds, spread

KEY = b"k" * 32
_LINES = [
    "import --from {url}",
    "import --from {url}",
    "status",
    "threads",
    "show original",
    "verify",
    "export --to {other} --restore-deleted",
    "rekey --serde benchmarks.commands:KEY",
    "prune --idle-for 0s --serde benchmarks.commands:KEY",
    "maintain --ttl 0s",
]


async def command(url, *arguments, given=None):
    """In a new interpreter, so that the time includes all of its start-up."""
    line = [sys.executable, "-m", "langgraph_checkpoint_headers.cli", *arguments, "--url", url]
    return await asyncio.to_thread(
        subprocess.run, line, input=given, capture_output=True, check=True
    )


async def command_line(bench):
    cases = {"1 short chat": (5, 0), "500 short chats": (5, 499), "The 200-turn chat": (200, 0)}
    bench.heading("Commands, with start-up", *cases)
    times = [await _time_commands(bench, *case) for case in cases.values()]
    for number, (line, *each) in enumerate(zip(_LINES, *times, strict=True)):
        bench.row(f"`{line.split()[0]}`{', again' * (number == 1)}", *map(seconds, each))


async def _time_commands(bench, turns, copies):
    async with bench.database() as url, bench.database() as other, contenders(url) as savers:
        await w.chat(turns)(savers[SINGLE], "original")
        connection = await asyncpg.connect(url)
        await seeding.copy_official(connection, "original", list(map(str, range(copies))))
        await connection.execute("ANALYZE checkpoints, checkpoint_blobs, checkpoint_writes")
        await connection.close()
        times = []
        for line in _LINES:
            arguments = line.format(url=url, other=other).split()
            started = time.perf_counter()
            await command(url, *arguments, "--json")
            times.append(time.perf_counter() - started)
        return times


async def shadowing(bench):
    bench.heading("Shadowing", "official alone", "reading old", "reading new")
    for turns, repeats in ((5, 11), (50, 3)):
        async with bench.database() as url, contenders(url) as savers:
            old, new = savers[SINGLE], savers[OURS]
            pairs = {"alone": old} | {side: ShadowSaver(old, new, side) for side in ("old", "new")}
            times = await race(pairs, w.chat(turns), repeats)
            assert pairs["old"].failures == pairs["new"].failures == 0
            bench.row(f"{turns}-turn chat", *(spread(times[name]) for name in pairs))
