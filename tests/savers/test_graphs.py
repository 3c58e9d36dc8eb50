import asyncio

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from tests.support import graphs
from tests.support.checkpoints import encrypting, listed
from tests.support.graphs import DURABILITIES, SCRIPTS, echo, play, summary, thread, turns


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("script", SCRIPTS)
async def test_graph_behaves_as_on_the_in_memory_saver(saver, script, durability):
    async def with_history(saver):
        last = []

        async def note(graph):
            last[:] = [summary(each) async for each in graph.aget_state_history(thread())]

        return await play(script, saver, between=note, durability=durability), last

    assert await with_history(saver) == await with_history(InMemorySaver())


@pytest.mark.parametrize("options", [{"cache_bytes": 0}, {"serde": encrypting()}], ids=min)
async def test_graphs_behave_the_same_uncached_and_encrypted(open_saver, options):
    async with open_saver(**options) as saver:
        for script in SCRIPTS:
            config = thread(script.__name__)
            assert await play(script, saver, config) == await play(script, InMemorySaver(), config)


@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
async def test_forks_from_every_checkpoint_match_the_in_memory_saver(saver, state):
    async def fork_everywhere(saver):
        graph = echo(saver, state)
        await turns(graph, 5)
        results = []
        for past in await listed(graph.aget_state_history(thread())):
            results.append(await graph.ainvoke(None, past.config))
            edited = await graph.aupdate_state(past.config, {"log": ["edit"]}, as_node="reply")
            results.append(await graph.ainvoke({"log": ["on"]}, edited))
        return results, [summary(each) async for each in graph.aget_state_history(thread())]

    assert await fork_everywhere(saver) == await fork_everywhere(InMemorySaver())


async def test_two_processes_can_take_turns_on_one_thread(saver, other):
    for turn in range(12):
        final = await turns(echo((saver, other)[turn % 2], graphs.DeltaLog), 1, start=turn)
    assert final["log"] == graphs.log_of(12)


async def test_native_history_equals_the_base_class_walk_also_after_a_prune(saver):
    await play(graphs.deltas, saver)
    for _ in range(2):
        for saved in await listed(saver.alist(thread())):
            asked = {"config": saved.config, "channels": ["log", "rare"]}
            walked = await BaseCheckpointSaver.aget_delta_channel_history(saver, **asked)
            assert await saver.aget_delta_channel_history(**asked) == walked
        await saver.aprune(["t"])


async def test_overlapping_runs_fork_a_transcript(saver, other):
    await graphs.talking(saver, graphs.Transcript).ainvoke(graphs.said("a"), thread())
    start = (await saver.aget_tuple(thread())).config
    results = await asyncio.gather(
        *(
            graphs.talking(each, graphs.Transcript).ainvoke(graphs.said(text), start)
            for each, text in ((saver, "b"), (other, "c"))
        )
    )
    assert [[m.text for m in each["messages"]] for each in results] == [
        ["a", "reply 1", text, "reply 3"] for text in "bc"
    ]
    graph = graphs.talking(saver, graphs.Transcript)
    stored = [each.values["messages"] async for each in graph.aget_state_history(thread())]
    assert all(each["messages"] in stored for each in results)


async def test_sync_graph_runs_from_a_worker_thread(saver):
    graph = echo(saver, graphs.DeltaLog)
    for turn in range(2):
        final = await asyncio.to_thread(graph.invoke, {"log": [f"turn {turn}"]}, thread())
    assert final["log"] == graphs.log_of(2)
    assert len(await asyncio.to_thread(lambda: [*graph.get_state_history(thread())])) == 6


@pytest.mark.parametrize("durability", graphs.DURABILITIES)
async def test_loop_whose_tasks_start_eagerly_serves_runs_claims_and_the_store(
    saver, other, durability
):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    async with saver.aclaim("t"):
        await graphs.turns(graphs.echo(saver, graphs.DeltaLog), 3, durability=durability)
    await saver.store().aput(("users",), "key", {"a": 1})
    assert (await graphs.state_of(graphs.echo(other, graphs.DeltaLog)))[0]["log"] == graphs.log_of(
        3
    )
    assert (await other.store().aget(("users",), "key")).value == {"a": 1}
