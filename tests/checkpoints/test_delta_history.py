"""A run takes a `DeltaChannel`'s history from the cache only while that is all there is of it."""

from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.support.checkpoints import listed
from tests.support.graphs import echo, extend, log_of, thread, turns


class State(TypedDict):
    log: Annotated[list, DeltaChannel(extend)]


async def test_later_turns_fetch_no_history(saver, other, monkeypatch):
    graph, readers = echo(saver, State), []
    await turns(graph, 2)
    fetch = saver.scope.database.fetch

    def noting(name, /, **arguments):
        readers.extend([arguments["reader"]] if name == "read" else ())
        return fetch(name, **arguments)

    monkeypatch.setattr(saver.scope.database, "fetch", noting)
    assert (await turns(graph, 5, start=2))["log"] == log_of(7)
    assert readers == ["checkpoint"] * 5
    assert (await echo(other, State).aget_state(thread())).values["log"] == log_of(7)


@pytest.mark.parametrize("writer", ["saver", "other"])
async def test_write_on_an_old_checkpoint_is_replayed(saver, other, writer):
    await turns(echo(saver, State), 3)
    oldest = (await listed(saver.alist(thread())))[-2].config
    await {"saver": saver, "other": other}[writer].aput_writes(oldest, [("log", ["late"])], "task")
    final = await turns(echo(saver, State), 1, start=3)
    assert "late" in final["log"]
    assert final == (await echo(other, State).aget_state(thread())).values


async def test_writes_that_the_loaded_checkpoint_already_had_are_replayed(saver, other):
    builder = StateGraph(State).add_node("ask", lambda _: {"log": [interrupt("go?")]})
    builder.add_node("work", lambda _: {"log": ["worked"]})
    builder.add_edge(START, "ask").add_edge(START, "work")
    await builder.compile(other).ainvoke({"log": []}, thread())
    await builder.compile(saver).ainvoke(Command(resume="yes"), thread())
    assert (await turns(echo(saver, State), 1))["log"] == ["yes", "worked", "turn 0", "reply 3"]
