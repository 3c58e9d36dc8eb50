from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command

from langgraph_checkpoint_headers import (
    CheckpointRemovedError,
    ThreadExistsError,
)
from tests.support import graphs
from tests.support.checkpoints import (
    decoded_bytes,
    encrypting,
    id_of,
    ids,
    listed,
    on,
    pages,
    put,
    values,
)
from tests.support.deltas import DeltaMessages
from tests.support.graphs import DURABILITIES, echo, play, state_of, thread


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


async def bytes_of_only(saver, sql, thread_id):
    async for each in saver.alist_threads():
        if each.thread_id != thread_id:
            await saver.adelete_thread(each.thread_id)
    searchable = "SELECT metadata::text FROM threads UNION ALL SELECT metadata::text FROM headers"
    return (
        await decoded_bytes(sql) + "".join(row[0] for row in await sql.fetch(searchable)).encode()
    )


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("state", [graphs.Messages, DeltaMessages, graphs.Transcript])
async def test_copy_at_a_checkpoint_has_no_other_branch_and_nothing_later(
    saver, other, sql, state, durability
):
    def quote(values):
        text = values["messages"][-1].content
        return {"messages": [AIMessage(f"You said: {text}", id=f"re {text[:8]}")]}

    async def call(values):
        last = {"messages": values["messages"][-1:]}
        return {"messages": (await inner.ainvoke(last))["messages"][-1:]}

    inner, graph = echo(None, graphs.Messages, quote), echo(saver, state, call)

    async def say(word, config, **labels):
        message = HumanMessage(f"{word} {pages(2, len(word))}", id=word)
        await graph.ainvoke(
            {"messages": [message]}, config | {"metadata": labels}, durability=durability
        )
        return (await graph.aget_state(thread())).config

    first = await say("first", thread(), user_id="owner-1", topic="early")
    await say("ABANDONED", thread(), user_id="owner-1")
    at = await say("second", first, user_id="owner-1")
    await saver.aupdate_thread("t", metadata={"title": "Trip", "archived": True}, pinned=True)
    await say("LATER", thread(), user_id="owner-1", topic="LATER", mood="LATER")
    await saver.acopy_thread(
        "t", "copy", at=id_of(at), metadata={"user_id": "u2", "archived": None}
    )

    reader, expected = echo(other, state, call), (await graph.aget_state(at)).values
    assert (await reader.aget_state(thread("copy"))).values == expected
    assert len(expected["messages"]) == 4
    summary = await other.aget_thread("copy")
    assert summary.metadata == {"user_id": "u2", "topic": "early", "title": "Trip"}
    assert (summary.status, summary.pinned) == ("done", False)
    calls = {
        each.config["configurable"]["checkpoint_ns"] async for each in other.alist(thread("copy"))
    }
    assert len(calls) == (1 if durability == "exit" else 3)  # That mode stores no finished call.
    stored = await bytes_of_only(saver, sql, "copy")
    assert [word for word in (b"second", b"ABANDONED", b"LATER", b"owner-1") if word in stored] == [
        b"second"
    ]
    final = await reader.ainvoke(graphs.said("third"), thread("copy"))
    assert final["messages"][:-2] == expected["messages"]


@pytest.mark.parametrize(
    "script",
    [graphs.deltas, graphs.transcript, graphs.nested_subgraphs, graphs.delta_remembering_subgraph],
)
async def test_copy_at_each_checkpoint_has_its_state(open_saver, script):
    async with open_saver(serde=encrypting()) as root, open_saver(serde=encrypting()) as other:
        saver = root.for_tenant("acme")
        async for graph, _ in script(saver, thread()):
            reader = graph.copy({"checkpointer": other.for_tenant("acme")})
            at = id_of((await graph.aget_state(thread())).config)
            await saver.acopy_thread("t", "head", at=at)
            assert await state_of(reader, thread("head")) == await state_of(graph)
            await saver.adelete_thread("head")
        history = await listed(graph.aget_state_history(thread()))
        for place in range(0, len(history), 3):
            await saver.acopy_thread("t", place, at=id_of(history[place].config))
            copied = await listed(reader.aget_state_history(thread(place)))
            assert [each.values for each in copied] == [each.values for each in history[place:]]


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_copy_at_a_checkpoint_has_what_a_subgraph_remembered_then(saver, durability):
    ends = []
    async for graph, final in graphs.remembering_subgraph(saver, thread(), durability=durability):
        ends.append((id_of((await graph.aget_state(thread())).config), final))
    await saver.acopy_thread("t", "copy", at=ends[1][0])
    assert await graph.ainvoke({"log": ["a"]}, thread("copy")) == ends[2][1]


async def test_copy_at_a_checkpoint_that_is_not_stored_leaves_nothing(saver):
    config = await put(saver, on(), {"n": 1})
    for source in ("t", "unknown"):
        with pytest.raises(CheckpointRemovedError):
            await saver.acopy_thread(source, "copy", at="nonsense")
    with pytest.raises(TypeError, match="checkpoint_id"):
        await saver.acopy_thread("t", "copy", at=config)
    assert await saver.acount_threads() == 1
