"""A node may choose its subgraph's namespace. Only one that holds the task's id is one call."""

import pytest
from langgraph.graph import START, StateGraph

from tests.support.checkpoints import listed
from tests.support.graphs import DURABILITIES, Log, echo, thread, turns

NAMES = ["billing", "agent:billing", "a:b|c:d", "agent:7d444840-9dc0-41d1-b245-5ffdce74fad2"]


def within(config, namespace):
    return config | {"configurable": config["configurable"] | {"checkpoint_ns": namespace}}


def delegating(saver, namespace):
    async def call(_, config):
        agent = echo(None, node=echo(None, node=lambda _: {}) | (lambda _: {"log": ["reply"]}))
        answer = await agent.ainvoke({"log": ["asked"]}, within(config, namespace))
        return {"log": [len(answer["log"])]}

    return echo(saver, node=call)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("namespace", NAMES)
async def test_subagent_remembers_as_on_the_official_saver_through_prunes(
    saver, other, old, namespace, durability
):
    for worker in (saver, other, saver):
        ours = await turns(delegating(worker, namespace), 1, durability=durability)
        assert ours == await turns(delegating(old, namespace), 1, durability=durability)
        await other.aprune(["t"])
    assert durability == "exit" or ours["log"][1::2] == [2, 4, 6]
    kept = {
        each.config["configurable"]["checkpoint_ns"] for each in await listed(other.alist(None))
    }
    assert kept <= {"", namespace}


async def test_node_can_read_an_earlier_calls_namespace(saver):
    namespaces = []

    async def call(_, config):
        namespaces.append(config["configurable"]["checkpoint_ns"])
        return await echo(None).ainvoke({"log": ["inner"]})

    async def look(_, config):
        saved = await saver.aget_tuple(within(config, namespaces[0]))
        return {"goal": saved.checkpoint["channel_values"]["log"]}

    graph = StateGraph(Log).add_sequence([call, look]).add_edge(START, "call").compile(saver)
    assert (await graph.ainvoke({"log": []}, thread()))["goal"] == ["inner", "reply 1"]
