"""Generated graphs run to a random stop, are renamed at random, and must go on as if unchanged."""

import operator
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers import Changes
from tests.support.checkpoints import listed
from tests.support.graphs import extend, thread

KEYS = ("log", "steps", "last")
LEAVES = ("plain", "plain", "asks", "asks twice", "calls tasks", "fails once")
CALLERS = ("subgraph", "subgraph", "wraps", "remembers", "hides")
TURNS = 2


@dataclass
class Node:
    label: str
    """Its path in the old graph. What it writes and asks has this, and not its name."""
    kind: str
    is_sent: bool
    is_deferred: bool
    layers: list = field(default_factory=list)

    @property
    def name(self):
        return self.label.rpartition("|")[2]


def generate(rng, path="", *, is_parallel=False, is_sent=False):
    """Layers of nodes. Each layer waits for all of the one before."""
    depth = path.count("|")

    def node(name, width, may_be_sent):
        kind = rng.choice(LEAVES + CALLERS if depth < 2 - rng.randrange(2) else LEAVES)
        sent = may_be_sent and not is_sent and rng.random() < 0.3
        around = {"is_parallel": is_parallel or sent or width > 1, "is_sent": is_sent or sent}
        if kind == "fails once" and around["is_parallel"]:
            kind = "asks"  # A failure cancels the other nodes, at a point that is left to chance.
        if kind == "remembers" and around["is_sent"]:
            kind = "subgraph"  # Two calls at once cannot share a memory.
        layers = generate(rng, f"{path}{name}|", **around) if kind in CALLERS else []
        return Node(path + name, kind, sent, not sent and rng.random() < 0.15, layers)

    widths = [rng.choice((1, 1, 2)) for _ in range(rng.randint(1, 2 if depth else 3))]
    return [
        [node(f"{rng.choice('fm')}{number}{n}", width, width == before == 1) for n in range(width)]
        for number, (before, width) in enumerate(pairwise([1, *widths]))
    ]


def everything(layers, *, only_seen=False):
    for layer in layers:
        for node in layer:
            yield node
            if not (only_seen and node.kind == "hides"):
                yield from everything(node.layers, only_seen=only_seen)


def last_of(old, new):
    return max(old, new)


class Application:
    """The graph under some names. It counts what runs to its end."""

    def __init__(self, layers, saver, ran, changes=Changes()):  # noqa: B008 - it is frozen
        self.ran, self.changes = ran, changes
        self.keys = {key: changes.keys.get(key, key) for key in KEYS}
        self.graph = self.build(layers, self.keys).compile(checkpointer=saver)

    def build(self, layers, keys):
        kinds = {
            "log": Annotated[list, DeltaChannel(extend, snapshot_frequency=4)],
            "steps": Annotated[int, operator.add],
            "last": Annotated[str, last_of],
        }
        builder = StateGraph(TypedDict("State", {keys[key]: kinds[key] for key in KEYS}))
        before = [START]
        for layer in layers:
            names = [self.changes.nodes.get(node.label, node.name) for node in layer]
            for node, name in zip(layer, names, strict=True):
                builder.add_node(name, self.action(node, keys), defer=node.is_deferred)
                if node.is_sent:
                    sends = lambda state, name=name: [Send(name, state), Send(name, state)]  # noqa: E731
                    builder.add_conditional_edges(before[0], sends)
                else:
                    builder.add_edge(before if before[1:] else before[0], name)
            before = names
        return builder

    def action(self, node, keys):
        label, ran = node.label, self.ran

        def output(state, *answers):
            ran[label] += 1
            entry = f"{label} saw {len(state[keys['log']])} {state[keys['steps']]} {answers}"
            return {keys["log"]: [entry], keys["steps"]: 1, keys["last"]: label}

        @task
        async def inner():
            ran[f"{label} inner"] += 1
            return "inner"

        @task
        async def outer():
            return await inner(), interrupt(f"{label} in a task?")

        async def leaf(state):
            if node.kind == "fails once" and not ran[f"{label} failed"]:
                ran[f"{label} failed"] += 1
                raise ConnectionError(label)
            questions = {"asks": 1, "asks twice": 2}.get(node.kind, 0)
            answers = [interrupt(f"{label} {number}?") for number in range(questions)]
            if node.kind == "calls tasks":
                answers = [await inner(), *await outer()]
            return output(state, *answers)

        if node.kind not in CALLERS:
            return leaf
        own = {key: key for key in KEYS} if node.kind == "hides" else keys
        graph = self.build(node.layers, own).compile(checkpointer=node.kind == "remembers" or None)
        if node.kind in ("subgraph", "remembers"):
            return graph
        return calling(graph if node.kind == "wraps" else {"unseen": graph}, own, output)

    def state(self, values):
        return {key: values.get(name) for key, name in self.keys.items()}

    async def act(self, thread_id, turns, **options):
        """Start a turn, go on after a failure or a breakpoint, or answer the first question."""
        config = thread(thread_id)
        summary = await self.graph.checkpointer.aget_thread(thread_id, with_interrupts=True)
        if summary is None or summary.status == "done":
            if len(turns) == TURNS:
                return False
            turns.append(given := {self.keys["log"]: [f"turn {len(turns)}"]})
        elif questions := sorted(summary.interrupts, key=lambda each: each.value):
            same = [each for each in questions if each.value == questions[0].value]
            given = Command(resume={each.id: f"yes to {each.value}" for each in same})
        else:
            given = None
        with suppress(ConnectionError):
            await self.graph.ainvoke(given, config, **options)
        return True


def calling(holder, keys, output):
    async def call(state):
        graph = holder["unseen"] if isinstance(holder, dict) else holder
        result = await graph.ainvoke({keys["log"]: ["called"]})
        return output(state, *sorted(result[keys["log"]]))

    return call


async def history_of(application):
    return [
        (
            each.config["configurable"]["checkpoint_id"],
            application.state(each.values),
            len(each.tasks),
            sorted(str(question.value) for question in each.interrupts),
            sorted(bool(one.result) for one in each.tasks),
        )
        async for each in application.graph.aget_state_history(thread("t"))
    ]


@pytest.mark.parametrize("seed", range(20))
async def test_evolved_thread_ends_as_on_the_unchanged_graph(saver, other, seed):
    rng = random.Random(seed)
    layers = generate(rng)
    nodes = {
        each.label: f"{rng.choice('az')}_{each.name}"
        for each in everything(layers, only_seen=True)
        if rng.random() < 0.6
    }
    changes = Changes(nodes=nodes, keys={key: f"new_{key}" for key in KEYS if rng.random() < 0.5})
    options = {"durability": rng.choice(["sync", "async", "exit"])}
    breakpoints = {"interrupt_before": "*"} if rng.random() < 0.3 else {}

    async def play(thread_id, stop, evolve):
        ran, turns, acts = Counter(), [], 0
        application = Application(layers, saver, ran)
        while await application.act(thread_id, turns, **options, **breakpoints):
            acts += 1
            assert acts < 500
            if acts == stop:
                application = await evolve(application, Application(layers, other, ran, changes))
        final = application.state((await application.graph.aget_state(thread(thread_id))).values)
        # Parallel nodes write in the order of their names, which a rename may change.
        return final | {"log": sorted(final["log"])}, ran, acts

    async def evolve(old, new):
        history = await history_of(old)
        assert await listed(saver.acheck_graph(old.graph, ["t"])) == []
        misfits = await listed(saver.acheck_graph(new.graph, ["t"]))
        report = await saver.aevolve(new.graph, changes, ["t"])
        assert not report.failed and (report.changed or not misfits)
        assert await listed(other.acheck_graph(new.graph, ["t"])) == []
        for now, then in zip(await history_of(new), history, strict=True):
            assert now == then
        assert (await other.aevolve(new.graph, changes, ["t"])).changed == []
        return new

    expected = await play("unchanged", None, None)
    assert await play("t", rng.randint(1, expected[2]), evolve) == expected
