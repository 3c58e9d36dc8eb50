from datetime import timedelta

import pytest
from langgraph.types import Command

from langgraph_checkpoint_headers import (
    ThreadExistsError,
)
from tests.support import graphs
from tests.support.checkpoints import (
    ids,
    listed,
    on,
    put,
    values,
)
from tests.support.graphs import play, state_of, thread


@pytest.mark.parametrize("script", [graphs.deltas, graphs.transcript, graphs.nested_subgraphs])
async def test_copy_stands_alone(saver, other, script):
    def without_thread(saved):
        return saved.checkpoint, saved.metadata, saved.pending_writes

    states = []

    async def copy_and_compare(graph):
        await saver.acopy_thread("t", f"copy {len(states)}")
        states.append((graph, await state_of(graph)))

    await play(script, saver, between=copy_and_compare)
    history = [without_thread(each) async for each in saver.alist(thread())]
    await saver.adelete_thread("t")
    last = thread(f"copy {len(states) - 1}")
    assert [without_thread(each) async for each in other.alist(last)] == history
    for number, (graph, state) in enumerate(states):
        await other.aprune([f"copy {number}"])
        assert await state_of(graph, thread(f"copy {number}")) == state


async def test_copy_onto_an_existing_thread_is_refused(saver):
    await put(saver, on("a"), {"n": 1})
    await put(saver, on("b"), {"n": 2})
    for target in "ab":
        with pytest.raises(ThreadExistsError):
            await saver.acopy_thread("a", target)
    await saver.acopy_thread("unknown", "c")
    assert [await values(saver, on(name)) for name in "abc"] == [{"n": 1}, {"n": 2}, None]


async def test_copy_names_itself_in_its_metadata(saver, other, sql):
    given = {"thread_id": "t", "big": 2**70, "when": timedelta(1), "keyed": {1: b"x"}}
    await put(saver, await put(saver, on(), {"n": 1}, {"step": 0}), {"n": 2}, given)
    await put(saver, on(checkpoint_ns="inner"), {"n": 3}, given)
    await saver.acopy_thread("t", "copy")
    for name in ("t", "copy"):
        wanted = {"thread_id": name}
        found = [each.metadata async for each in other.alist(thread(name))]
        assert found == [given | wanted, given | wanted, {"step": 0}]
        assert len(await listed(other.alist(None, filter=wanted))) == 2
        assert [each.thread_id async for each in other.alist_threads(filter=wanted)] == [name]
    assert await values(other, on("copy")) == {"n": 2}


@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
async def test_deleting_a_run_leaves_the_copies_of_its_thread_whole(saver, other, state):
    graph, copy = graphs.asking(saver, state), thread("copy")
    await graph.ainvoke({"log": ["a"]}, run("first"))
    await graph.ainvoke(Command(resume="b"), run("second"))
    await saver.acopy_thread("t", "copy")
    before = await listed(other.alist(copy))
    await graph.ainvoke(Command(resume="c"), copy | {"metadata": {"run_id": "its own"}})
    await saver.adelete_for_runs(["first", "second", "its own"])
    assert await ids(other, thread()) == []
    assert await listed(other.alist(copy)) == before


def run(run_id):
    return thread() | {"metadata": {"run_id": run_id}}
