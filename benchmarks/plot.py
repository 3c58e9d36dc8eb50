"""Draws docs/growth.png: time and disk against the length of a conversation."""

import time

import asyncpg
from matplotlib.figure import Figure

from langgraph_checkpoint_headers.demo import agent
from tests.support.commands import ROOT

from . import workloads as w
from .harness import DISK, FLOOR, OURS, POOL, SINGLE, contenders

_TURNS, _STRIDE = 200, 10


async def growth(bench):
    async with bench.database() as url, contenders(url) as savers:
        connection = await asyncpg.connect(url)
        curves = {name: [(0, 0, 0)] for name in savers}
        for start in range(0, _TURNS, _STRIDE):
            for name, saver in savers.items():
                graph = agent.build().compile(checkpointer=saver)
                disk, started = await connection.fetchval(DISK), time.perf_counter()
                for turn in range(start, start + _STRIDE):
                    final = await graph.ainvoke(agent.question(turn), w.on(name))
                spent, grown = time.perf_counter() - started, await connection.fetchval(DISK) - disk
                assert len(final["messages"]) == 4 * (turn + 1)
                _, seconds, megabytes = curves[name][-1]
                curves[name].append((turn + 1, seconds + spent, megabytes + float(grown) / 1e6))
        await connection.close()
    official = min(curves[SINGLE], curves[POOL], key=lambda curve: curve[-1][1])
    lines = {"AsyncPostgresSaver": official, "AsyncHeaderSaver": curves[OURS]}
    _draw(lines | {"no saving": curves[FLOOR]}).savefig(ROOT / "docs/growth.png", dpi=110)


def _draw(lines):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for column, (axes, title) in enumerate(
        zip(figure.subplots(1, 2), ("Time so far (s)", "Disk (MB)"), strict=True), 1
    ):
        for (label, curve), colour in zip(
            lines.items(), ("#d55e00", "#0072b2", "#999"), strict=True
        ):
            if curve[-1][column]:
                axes.plot([p[0] for p in curve], [p[column] for p in curve], colour, label=label)
        axes.set(title=title, xlabel="Turns of a tool-calling chat", xlim=(0, _TURNS))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    return figure
