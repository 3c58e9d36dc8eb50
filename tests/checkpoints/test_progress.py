import pytest
from langgraph.graph import START, StateGraph

from langgraph_checkpoint_headers import InputTypeError, InvalidInputError
from tests.support import graphs
from tests.support.checkpoints import grow, on, pages, put
from tests.support.graphs import echo, thread, turns


@pytest.mark.parametrize(
    ("state", "name"),
    [(graphs.Log, "log"), (graphs.DeltaLog, "log"), (graphs.Transcript, "messages")],
)
async def test_progress_gives_each_item_once_through_prunes_and_processes(
    saver, other, state, name
):
    graph = echo(saver, state) if name == "log" else graphs.talking(saver, state)
    seen, cursor = [], None
    for turn in range(45):
        for reader in (saver, other):
            progress = await reader.aget_progress(
                thread(), name, after=cursor, channels=graph.channels
            )
            assert not progress.reset
            seen, cursor = seen + progress.items, progress.cursor
        assert seen == (await graph.aget_state(thread())).values.get(name, [])
        text = pages(1, turn)[0]
        await graph.ainvoke({"log": [text]} if name == "log" else graphs.said(text), thread())
        if turn % 20 == 3:
            await other.aprune(["t"])
    assert len(seen) == 88


@pytest.mark.parametrize("rewritten", [["a"], ["a", "x"], ["x", "b", "c"], []], ids=str)
async def test_progress_says_when_the_list_was_rewritten(saver, rewritten):
    config = await put(saver, on(), {"log": ["a", "b"]})
    cursor = (await saver.aget_progress(on(), "log")).cursor
    await put(saver, config, {"log": rewritten})
    progress = await saver.aget_progress(on(), "log", after=cursor)
    assert (progress.reset, progress.items) == (True, rewritten)


async def test_progress_refuses_a_bad_cursor_and_a_channel_that_is_no_list(saver):
    await grow(saver, 1)
    with pytest.raises(InvalidInputError, match="cursor"):
        await saver.aget_progress(on(), "log", after="3")
    with pytest.raises(InputTypeError, match="not a list"):
        await saver.aget_progress(on(), "step")


async def test_progress_inside_a_running_subgraph_can_be_followed_by_its_name(saver, other):
    seen = []

    async def look(_):
        progress = await other.aget_progress(thread(checkpoint_ns="reply"), "log")
        seen.append(progress.items)
        return {}

    inner = StateGraph(graphs.Log).add_sequence([("work", lambda _: {"log": ["step"]}), look])
    graph = echo(saver, node=inner.add_edge(START, "work").compile())
    await turns(graph, 2, durability="sync")
    assert [each[-2:] for each in seen] == [["turn 0", "step"], ["turn 1", "step"]]
