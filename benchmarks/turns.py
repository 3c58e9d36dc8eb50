"""One turn of a short chat as it runs in production: a model that takes time, a distant database.

Each figure is the cost above the same turn on a saver that stores nothing. The savers play each
turn one after another, so that a drift of the machine's speed meets them all.
"""

import asyncio
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from typing import NamedTuple

import asyncpg

from tests.support import shapes

from . import workloads as w
from .floor import FloorSaver, PausingFloorSaver, durable_floor
from .harness import FLOOR, OURS, POOL, SINGLE, contenders, new_id, seconds, sync_contenders
from .latency import far_away
from .resources import backends, cpu_seconds

SHAPES = {
    "One `create_agent`": shapes.one_agent,
    "With three middlewares": shapes.middlewares,
    "deepagents": shapes.deep,
    "Supervisor of two agents": shapes.supervisor,
}
TURNS, MODEL_SECONDS, REPEATS = 5, 0.05, 4
_PLAIN, _CLAIMED, _SYNC = "plain", "under a claim", "sync savers"
_LEAST = "floor with commits"
# Work that a saver does just after a turn has returned still counts towards that turn's CPU.
_SETTLE_SECONDS = 0.005
# Only a transaction that writes takes an id, and only such a one has a commit to flush.
_NEXT_TRANSACTION = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"


class Cost(NamedTuple):
    commits: float
    worker_cpu: float
    server_cpu: float
    wait: float


async def short_chats(bench):
    timed = [
        column
        for name in ("worker's CPU", "server's CPU", "wait")
        for column in (f"{name}: official", "ours", "ratio")
    ]
    bench.heading("One turn of five", "commits: official", "ours", *timed)
    for name, shape in SHAPES.items():
        # The official saver has no claims, so both of these rows have its plain turn as the rival.
        for ways in (_PLAIN, _CLAIMED, _LEAST), (_SYNC,):
            if ways := [way for way in ways if bench.wants(f"{name}, {way}")]:
                costs = await _measure(bench, shape, ways)
                for way in ways:
                    _row(bench, f"{name}, {way}", costs[way], costs)


def _row(bench, title, ours, costs):
    official = Cost(*map(min, zip(*(costs[n] for n in (SINGLE, POOL) if n in costs), strict=True)))
    cells = [
        cell
        for theirs, own in zip(official[1:], ours[1:], strict=True)
        for cell in (seconds(theirs), seconds(own), f"{theirs / own:.1f}x")
    ]
    bench.row(title, f"{official.commits:.3g}", f"{ours.commits:.3g}", *cells)


async def _measure(bench, shape, ways):
    """The cost of a turn for each of our `ways`, and for each official saver."""
    async with bench.database() as url, AsyncExitStack() as stack:
        distant = stack.enter_context(far_away(url))
        if ways == [_SYNC]:
            savers = stack.enter_context(sync_contenders(distant))
        else:
            savers = await stack.enter_async_context(contenders(distant))
        savers |= dict.fromkeys(ways, savers.pop(OURS))
        if _LEAST in ways:
            savers[_LEAST] = await stack.enter_async_context(
                durable_floor(distant, kind=PausingFloorSaver)
            )
        observer = await asyncpg.connect(url)
        stack.push_async_callback(observer.close)
        players = {}
        for name, saver in savers.items():
            options = {"is_sync": ways == [_SYNC], "claims": name == _CLAIMED}
            await _warm_up(_player(shape(saver)[0], **options), saver)
            players[name] = _player(shape(saver, MODEL_SECONDS)[0], **options)
        return await _race(players, observer, bench.repeats or REPEATS)


def _player(graph, *, is_sync, claims):
    async def play(thread_id, turn):
        arguments = {"messages": [shapes.question(turn)]}, w.on(thread_id)
        if claims:
            async with graph.checkpointer.aclaim(thread_id):
                final = await graph.ainvoke(*arguments)
        else:
            final = graph.invoke(*arguments) if is_sync else await graph.ainvoke(*arguments)
        assert len(final["messages"]) == 4 * (turn + 1)

    return play


async def _warm_up(play, saver):
    """Several chats at once, so that each connection of a pool prepares its statements."""

    async def chat(thread_id):
        for turn in range(2):
            await play(thread_id, turn)

    count = 1 if type(saver) is FloorSaver else 5
    await asyncio.gather(*(chat(new_id()) for _ in range(count)))


async def _race(players, observer, repeats):
    """The mean of the five turns, each of them the median of its repeats."""
    samples = defaultdict(lambda: [[] for _ in range(TURNS)])
    order = list(players)
    for _ in range(repeats):
        thread_ids = {name: new_id() for name in players}
        for turn in range(TURNS):
            order.append(order.pop(0))
            costs = {n: await _cost_of(players[n](thread_ids[n], turn), observer) for n in order}
            for name, cost in costs.items():
                samples[name][turn].append([a - b for a, b in zip(cost, costs[FLOOR], strict=True)])
    return {
        name: _summary(statistics.mean, [_summary(statistics.median, each) for each in turns])
        for name, turns in samples.items()
    }


def _summary(average, costs):
    return Cost(*map(average, zip(*costs, strict=True)))


async def _cost_of(turn, observer):
    pids, first_transaction = await backends(observer), await observer.fetchval(_NEXT_TRANSACTION)
    server_cpu, worker_cpu, started = cpu_seconds(pids), time.process_time(), time.perf_counter()
    await turn
    wait = time.perf_counter() - started
    await asyncio.sleep(_SETTLE_SECONDS)
    worker_cpu = time.process_time() - worker_cpu
    # The turn may have opened another connection.
    server_cpu = cpu_seconds(await backends(observer)) - server_cpu
    commits = await observer.fetchval(_NEXT_TRANSACTION) - first_transaction
    return Cost(commits, worker_cpu, server_cpu, wait)
