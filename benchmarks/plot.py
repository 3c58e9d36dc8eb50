"""Draws docs/growth.png: time and disk against the length of a conversation."""

import time

import asyncpg
from matplotlib.figure import Figure

from tests.support import shapes
from tests.support.commands import ROOT

from . import workloads as w
from .harness import DISK, FLOOR, OURS, POOL, SINGLE, contenders

_TURNS, _STRIDE = 100, 10
_SHAPES = {
    "One agent": shapes.one_agent,
    "A supervisor of two agents": shapes.supervisor,
    "deepagents": shapes.deep,
}
_LINES = ("AsyncPostgresSaver", "#d55e00"), ("AsyncHeaderSaver", "#0072b2"), ("no saving", "#999")


async def growth(bench):
    figure = Figure(figsize=(10, 5), layout="constrained")
    columns = figure.subplots(2, len(_SHAPES), sharex=True).T
    for (title, shape), (timed, sized) in zip(_SHAPES.items(), columns, strict=True):
        curves = await _measure(bench, shape)
        official = min(curves[SINGLE], curves[POOL], key=lambda curve: curve[-1][1])
        drawn = official, curves[OURS], curves[FLOOR]
        for curve, (label, colour) in zip(drawn, _LINES, strict=True):
            turns, seconds, megabytes = zip(*curve, strict=True)
            timed.plot(turns, seconds, colour, label=label)
            if megabytes[-1]:
                sized.plot(turns, megabytes, colour)
        timed.set(title=title, ylabel="Time so far (s)")
        sized.set(xlabel="Turns", ylabel="Disk (MB)", xlim=(0, _TURNS))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(ROOT / "docs/growth.png", dpi=100)


async def _measure(bench, shape):
    """For each saver: the turn, and the seconds and megabytes so far."""
    async with bench.database() as url, contenders(url) as savers:
        connection = await asyncpg.connect(url)
        plays = {name: shape(saver)[1] for name, saver in savers.items()}
        curves = {name: [(0, 0, 0)] for name in savers}
        for start in range(0, _TURNS, _STRIDE):
            for name, play in plays.items():
                disk, started = await connection.fetchval(DISK), time.perf_counter()
                for turn in range(start, start + _STRIDE):
                    final = await play(turn, w.on(name))
                spent, grown = time.perf_counter() - started, await connection.fetchval(DISK) - disk
                assert len(final["messages"]) == 4 * (turn + 1)
                _, seconds, megabytes = curves[name][-1]
                curves[name].append((turn + 1, seconds + spent, megabytes + float(grown) / 1e6))
        await connection.close()
    return curves
