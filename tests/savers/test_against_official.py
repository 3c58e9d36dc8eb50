"""Generated graphs give the same states here as on the official saver, whatever is pruned."""

import operator
import random
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.savers.test_namespaces import NAMES, within
from tests.support.graphs import DURABILITIES, echo, extend, plain, thread

# No scalar is among them, since the official saver loses those.
KEYS = {
    "plan": dict,
    "todos": list,
    "notes": Annotated[list, operator.add],
    "events": Annotated[list, DeltaChannel(extend, snapshot_frequency=4)],
    "flag": Annotated[list, EphemeralValue],
}


def worker(seed, keys):
    """The graph of one release. All have the same nodes, and differ in their keys."""
    rng = random.Random(seed)
    state = TypedDict("State", {"log": KEYS["notes"]} | {k: KEYS[k] for k in keys}, total=False)
    builder, last = StateGraph(state), START
    for name in "abc"[: rng.randint(1, 3)]:
        kind = rng.choice(["plain", "plain", "asks", "subgraph", "remembers", "own namespace"])
        written = [key for key in rng.sample(sorted(KEYS), 2) if key in keys]
        builder.add_node(name, node(kind, written, name + rng.choice(NAMES)), input_schema=state)
        builder.add_edge(last, name)
        last = name
    return builder


def node(kind, written, namespace):
    inner = echo(True if kind == "remembers" else None)

    async def run(state, config):
        result = len(state["log"])
        if kind == "asks":
            result = interrupt("go?")
        elif kind != "plain":
            given = within(config, namespace) if kind == "own namespace" else config
            result = len((await inner.ainvoke({"log": ["asked"]}, given))["log"])
        values = {key: {"at": result} if key == "plan" else [result] for key in written}
        return {"log": [result], **values}

    return run


@pytest.mark.parametrize("seed", range(10))
async def test_workers_with_different_keys_keep_what_they_keep_on_the_official_saver(
    saver, other, old, seed
):
    rng = random.Random(seed)
    builders = [worker(seed, keys) for keys in (KEYS, rng.sample(sorted(KEYS), 2), ())]

    async def state_on(side):
        state = await builders[0].compile(side).aget_state(thread())
        return state.values, state.next

    for step in range(12):
        builder, ours = rng.choice(builders), rng.choice([saver, other])
        is_update, durability = step and rng.random() < 0.2, rng.choice(DURABILITIES)
        results = []
        for side in (ours, old):
            graph = builder.compile(side)
            if is_update:
                await graph.aupdate_state(thread(), {"log": ["edit"]}, as_node="a")
                continue
            is_asked = (await graph.aget_state(thread())).interrupts
            given = Command(resume=step) if is_asked else {"log": [step]}
            results.append(plain(await graph.ainvoke(given, thread(), durability=durability)))
        assert results[:1] == results[1:]
        if rng.random() < 0.5:
            await rng.choice([saver, other]).aprune(["t"], keep=rng.choice([1, 1, 3]))
        assert await state_on(other if ours is saver else saver) == await state_on(old)
