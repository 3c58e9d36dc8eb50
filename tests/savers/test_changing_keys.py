"""A key keeps its value while workers whose graphs lack it serve the thread."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from langgraph_checkpoint_headers import CheckpointRemovedError
from tests.support import graphs
from tests.support.checkpoints import listed, mark_time, pages, row_counts
from tests.support.graphs import DURABILITIES, Log, disturbed, echo, state_of, thread, turns

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)


class Newer(Log, total=False):
    plan: dict
    count: int
    nothing: None
    notes: Annotated[list, operator.add]
    events: Annotated[list, DeltaChannel(graphs.extend)]
    messages: Annotated[list, TranscriptChannel]


ADDED = {"plan": {"steps": pages(3)}, "count": 7, "nothing": None, "notes": ["a"], "events": ["b"]}


async def added_keys(saver):
    state = (await state_of(echo(saver, Newer)))[0]
    return {key: value for key, value in state.items() if key != "log"}


@EVERY_DURABILITY
@pytest.mark.parametrize("cache_bytes", [0, 2**26])
async def test_keys_outlive_turns_updates_and_prunes_of_a_graph_that_lacks_them(
    saver, other, open_saver, durability, cache_bytes
):
    await echo(saver, Newer).ainvoke({"log": [], **ADDED, **graphs.said("hi")}, thread())
    expected = ADDED | {"messages": [("human", "hi")]}
    async with open_saver(cache_bytes=cache_bytes) as older:
        for change in (
            turns(echo(older), 2, durability=durability),
            echo(older).aupdate_state(thread(), {"log": ["edit"]}),
            echo(older).aupdate_state(thread(), None, as_node="__copy__"),
            other.aprune(["t"]),
            turns(echo(older), 1, durability=durability),
            other.aprune(["t"]),
        ):
            await change
            assert await added_keys(other) == expected


async def test_kept_value_is_not_stored_again(saver, other, sql):
    await echo(saver, Newer).ainvoke({"log": [], "plan": pages(200)}, thread())
    stored = "SELECT sum(length(data)) FROM blobs"
    before = await sql.fetchval(stored)
    await turns(echo(other), 3)
    assert await sql.fetchval(stored) - before < 1_000


async def test_cleared_key_stays_cleared_and_a_prune_keeps_no_history_for_it(saver, other, sql):
    class Flagged(Log, total=False):
        flag: Annotated[str, EphemeralValue]

    await echo(saver, Flagged).ainvoke({"log": [], "flag": "set"}, thread())
    await turns(echo(saver), 1)
    await other.aprune(["t"])
    assert "flag" not in (await other.aget_tuple(thread())).checkpoint["channel_values"]
    assert (await row_counts(sql))["headers"] == 1


async def test_triggers_and_sends_of_a_node_that_the_graph_lacks_are_not_kept(saver, other):
    builder = StateGraph(Log).add_node("gone", lambda _: {})
    builder.add_conditional_edges(START, lambda _: ["gone", Send("gone", {})])
    await turns(builder.compile(checkpointer=saver, interrupt_before=["gone"]), 1)
    await turns(echo(other), 1)
    assert (await builder.compile(checkpointer=saver).aget_state(thread())).next == ()
    assert (await saver.aget_thread("t")).status == "done"


async def test_prune_keeps_what_langgraph_replays_for_a_key_that_was_stored_without_its_value(
    saver, other, monkeypatch
):
    class WithReducer(TypedDict):
        log: Annotated[list, operator.add]
        notes: Annotated[list, operator.add]

    await echo(saver, WithReducer).ainvoke({"log": [], "notes": ["a"]}, thread())
    await turns(echo(saver), 2)
    for each in reversed(await listed(saver.alist(thread()))):  # As the last release stored them.
        parent = each.parent_config and each.parent_config["configurable"]["checkpoint_id"]
        if each.metadata["step"] > 1:
            del each.checkpoint["channel_values"]["notes"]
        with monkeypatch.context() as patch:
            patch.setattr(
                "langgraph_checkpoint_headers.storage.headers.unvalued_channels", lambda *_: []
            )
            config = thread("old", checkpoint_id=parent)
            await saver.aput(config, each.checkpoint, each.metadata, {})
    assert "notes" not in (await other.aget_tuple(thread("old"))).checkpoint["channel_values"]
    for _ in range(2):
        assert (await other.aprune(["old"])).checkpoints
        assert (await state_of(echo(other, WithReducer), thread("old")))[0]["notes"] == ["a"]
        await turns(echo(saver), 1, thread("old"))


async def test_run_whose_parent_is_lost_raises_rather_than_drop_a_key(saver, other, sql):
    await echo(saver, Newer).ainvoke({"log": [], "plan": {"a": 1}}, thread())
    rewind = await mark_time(sql)
    await turns(echo(saver), 1)
    with pytest.raises(CheckpointRemovedError):
        await turns(disturbed(saver, rewind), 1, durability="exit")
    assert (await added_keys(other))["plan"] == {"a": 1}
