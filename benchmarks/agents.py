"""Real agents, in the shapes of `tests/support/shapes.py`: what saving costs, and what it stores.

A run's cost is its time above the same run on a saver that stores nothing.
"""

import asyncio

from langgraph.checkpoint.memory import InMemorySaver

from tests.support import shapes

from . import workloads as w
from .floor import durable_floor
from .harness import DURABLE, contenders, race
from .runs import size_row

SHAPES = {
    "One `create_agent`": shapes.one_agent,
    "With three middlewares": shapes.middlewares,
    "deepagents": shapes.deep,
    "Supervisor of two agents": shapes.supervisor,
    "Hand-off with `Command.PARENT`": shapes.hand_off,
    "Nodes return the whole state": shapes.whole_state,
    "Each answer regenerated": shapes.regenerated,
    "`Send` of the state, 50 KB a turn": shapes.sent_state,
    "A 300 KB image every fifth turn": shapes.images,
    "Forks beside a 2 MB document": shapes.forks_beside_a_document,
}


def conversation(shape, turns, threads=1):
    graph, play = shape(InMemorySaver())  # Building it takes longer than a short run.

    async def converse(thread_id):
        for turn in range(turns):
            assert await play(turn, w.on(thread_id))

    async def run(saver, thread_id):
        graph.checkpointer = saver
        await asyncio.gather(*(converse(f"{thread_id}-{n}") for n in range(threads)))

    return run


# On these, one long run of the official saver takes many seconds.
_HEAVY = shapes.sent_state, shapes.images, shapes.forks_beside_a_document


async def costs(bench):
    bench.heading("Cost of saving", "official", "ours", "ratio", "floor", "with commits")
    for turns, usual, if_heavy in (5, 31, 5), (60, 9, 1):
        for name, shape in SHAPES.items():
            if not bench.wants(title := f"{name}, {turns} turns"):
                continue
            async with (
                bench.database() as url,
                contenders(url) as savers,
                durable_floor(url) as savers[DURABLE],
            ):
                await race(savers, conversation(shape, 2, threads=3), 1)
                repeats = if_heavy if shape in _HEAVY else usual
                bench.cost_row(title, await race(savers, conversation(shape, turns), repeats))


async def sizes(bench):
    bench.heading("100 turns: disk, and WAL", *("official", "ours", "ratio") * 2)
    works = {
        name: conversation(shape, 40 if shape is shapes.sent_state else 100)
        for name, shape in SHAPES.items()
    }
    works["100 threads, six steps beside 1 MB"] = conversation(
        shapes.steps_beside_a_document, 1, threads=100
    )
    for title, work in works.items():
        if bench.wants(title):
            await size_row(bench, title, work)
