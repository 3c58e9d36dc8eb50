"""Large values that are reordered or changed all over at each step, so that edits gain little.

They are the hardest input for the search for edits. Each figure is for one step.
"""

import random
import statistics
import time
from collections import defaultdict
from functools import partial
from typing import TypedDict

import asyncpg
from langgraph.graph import START, StateGraph
from rich.filesize import decimal

from langgraph_checkpoint_headers.demo import corpus

from . import workloads as w
from .harness import DISK, FLOOR, OURS, SINGLE, contenders, new_id, seconds
from .resources import backends, cpu_seconds

STEPS, REPEATS = 8, 5


def _shuffled(item, count, channels=1):
    def make(dice):
        lists = ([item(n + c * count) for n in range(count)] for c in range(channels))
        return [dice.sample(items, count) for items in lists]

    return make


def _prose(size):
    return lambda number: corpus.prose(number * size, size)


def _record(number, score=0):
    return {"id": number, "kind": "result", "text": corpus.prose(0, 150), "score": score}


def _scored(dice):
    return [[_record(n, dice.random()) | {"text": _prose(600)(n)} for n in range(2_000)]]


def _sparse_vector(number):
    return [(place * number % 97 == 1) * number / 7 for place in range(384)]


def _drawn_from(letters, dice):
    return [dice.randbytes(1_200_000).translate((letters * 256)[:256]).decode()]


# Each gives the value of every channel for one step.
INPUTS = {
    "Similar records, shuffled": _shuffled(_record, 6_000),
    "Sparse vectors, shuffled": _shuffled(_sparse_vector, 350),
    "Sentences, shuffled": _shuffled(_prose(120), 10_000),
    "Paragraphs, shuffled": _shuffled(_prose(400), 3_000),
    "Pages, shuffled": _shuffled(_prose(3_000), 400),
    "Records that each get a new score": _scored,
    "New prose": lambda dice: [corpus.code(dice.randrange(10**7), 1_200_000)],
    "Two letters at random": partial(_drawn_from, b"01"),
    "One letter, and seldom another": partial(_drawn_from, b"0" * 255 + b"x"),
    "20 KB of sentences, shuffled": _shuffled(_prose(120), 170),
    "30 channels of 3 KB, each shuffled": _shuffled(_prose(120), 25, channels=30),
    "30 channels of 40 KB, each shuffled": _shuffled(_prose(400), 100, channels=30),
}


def _builder(make):
    steps = [
        {f"channel{n}": value for n, value in enumerate(make(random.Random(step)))}
        for step in range(STEPS)
    ]

    async def change(state):
        return steps[state["step"]] | {"step": state["step"] + 1}

    async def again(state):
        return "change" if state["step"] < STEPS else []

    state = TypedDict("State", {"step": int} | dict.fromkeys(steps[0], object))
    builder = StateGraph(state).add_node(change).add_edge(START, "change")
    return builder.add_conditional_edges("change", again), steps[-1]


async def churning_values(bench):
    kinds = "worker's CPU", "with the server's", "disk"
    bench.heading(
        "One step", *(c for kind in kinds for c in (f"{kind}: official", "ours", "ratio"))
    )
    for title in filter(bench.wants, INPUTS):
        official, ours = await _measure(bench, *_builder(INPUTS[title]))
        cells = (
            (show(theirs), show(own), f"{theirs / own:.2f}x")
            for show, theirs, own in zip((seconds, seconds, decimal), official, ours, strict=True)
        )
        bench.row(title, *(cell for three in cells for cell in three))


async def _measure(bench, builder, last):
    """Each saver's costs above the floor. A step is stored before the next, as if it took time."""
    costs = defaultdict(list)
    async with bench.database() as url, contenders(url) as savers:
        observer = await asyncpg.connect(url)
        pids = await backends(observer)

        async def spent():
            worker = time.process_time()
            return worker, worker + cpu_seconds(pids), int(await observer.fetchval(DISK))

        for _ in range(REPEATS):
            of_run = {}
            for name in (FLOOR, SINGLE, OURS):
                graph, config = builder.compile(savers[name]), w.on(new_id())
                before = await spent()
                await graph.ainvoke({"step": 0}, config, durability="sync")
                of_run[name] = [b - a for a, b in zip(before, await spent(), strict=True)]
                assert (await graph.aget_state(config)).values == last | {"step": STEPS}
                costs[name].append(
                    [(a - b) / STEPS for a, b in zip(of_run[name], of_run[FLOOR], strict=True)]
                )
        await observer.close()
    return [[*map(statistics.median, zip(*costs[name], strict=True))] for name in (SINGLE, OURS)]
