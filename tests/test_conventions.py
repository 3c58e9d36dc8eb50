"""Each thing that the saver assumes about LangGraph, against the installed LangGraph."""

import asyncio
import dataclasses
from contextlib import suppress
from datetime import timedelta

import pytest
from langgraph import runtime
from langgraph._internal import _constants
from langgraph.channels import EphemeralValue, LastValue
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.pregel import NodeBuilder, Pregel
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers import UsageError, conventions
from tests.support import graphs
from tests.support.checkpoints import age, listed, row_counts
from tests.support.graphs import DURABILITIES, Log, disturbed, echo, thread, turns


class Recorder(InMemorySaver):
    def __init__(self):
        super().__init__()
        self.configs, self.puts, self.tasks = [], [], []

    async def aget_tuple(self, config):
        self.configs.append(config)
        return await super().aget_tuple(config)

    async def aput(self, config, checkpoint, metadata, new_versions):
        self.configs.append(config)
        self.puts.append((checkpoint, metadata))
        return await super().aput(config, checkpoint, metadata, new_versions)

    async def aput_writes(self, config, writes, task_id, task_path=""):
        self.configs.append(config)
        self.tasks.append((task_path, dict(writes)))
        return await super().aput_writes(config, writes, task_id, task_path)

    def take(self):
        configs, self.configs = self.configs, []
        return [each["configurable"] for each in configs]


@pytest.mark.parametrize("durability", [None, *DURABILITIES])
async def test_all_calls_of_a_run_carry_its_own_marker_and_its_durability(durability):
    saver, markers = Recorder(), []
    for _ in range(2):
        await turns(echo(saver), 1, durability=durability)
        calls = saver.take()
        [marker] = set(map(conventions.run_marker, calls))
        conventions.check_marker(marker)
        markers.append(marker)
        assert set(map(conventions.durability, calls)) == {durability or "async"}
    assert markers[0] is not markers[1]


async def test_update_has_a_marker_of_its_own_and_a_look_is_no_run():
    saver = Recorder()
    await turns(echo(saver), 1)
    saver.take()
    await echo(saver).aupdate_state(thread(), {"goal": "x"})
    [marker] = {id(conventions.update_marker(each)) for each in saver.configs}
    assert marker != id(None)
    await echo(saver).aget_state(thread())
    assert set(map(conventions.run_marker, saver.take())) == {None}


@pytest.mark.parametrize("checkpointer", [None, True])
async def test_subgraph_has_its_runs_control_and_says_where_it_started(checkpointer):
    saver = Recorder()
    await turns(echo(saver, node=echo(checkpointer)), 1, durability="sync")
    root_id, calls = saver.puts[1][0]["id"], saver.take()
    assert len({id(conventions.run_control(each)) for each in calls}) == 1
    inner = [each for each in calls if each.get("checkpoint_ns")]
    assert {conventions.started_from(each)[""] for each in inner} == {root_id}
    assert {conventions.durability(each) for each in inner} == {"sync"}
    for given in (inner[0], {}):
        assert conventions.remembers(inner[0]["checkpoint_ns"], given) == bool(checkpointer)
    assert conventions.enclosing(inner[0]["checkpoint_ns"])[1:] == [""]
    assert {"": root_id} in [metadata[conventions.PARENTS] for _, metadata in saver.puts]


async def test_node_is_unfinished_until_it_returns_also_with_an_answer():
    nodes = []

    async def node(_):
        interrupt("go?")
        nodes.append(conventions.task_writes(conventions.calling_node()))
        assert conventions.is_unfinished(nodes[0])

    graph = echo(Recorder(), node=node)
    await turns(graph, 1)
    await graph.ainvoke(Command(resume="yes"), thread())
    assert not conventions.is_unfinished(nodes[0]) and not conventions.calling_node()


async def test_private_key_reaches_neither_metadata_nor_a_stream():
    saver, config = Recorder(), thread(**{f"{conventions.PRIVATE}ours": "text"})
    chunks = await listed(echo(saver).astream({"log": []}, config, stream_mode="checkpoints"))
    assert "ours" in str(saver.take()) and "ours" not in str([chunks, *saver.list(None)])


async def test_metadata_says_what_made_a_checkpoint_and_which_channels_are_replayed():
    saver = Recorder()
    graph = echo(saver, graphs.DeltaLog)
    await turns(graph, 1, durability="exit")
    await graph.aupdate_state(thread(), {"goal": "x"})
    stub, step, update = (metadata for _, metadata in saver.puts)
    assert conventions.is_stub(stub) and not conventions.is_stub(step)
    assert step[conventions.SOURCE] == conventions.FROM_STEP
    assert update[conventions.SOURCE] == conventions.FROM_UPDATE
    assert [*conventions.counted_channels(step)] == ["log"] and step.keys() == conventions.STEP_KEYS
    assert conventions.seconds_ahead(saver.puts[-1][0]["id"]) == 0


async def test_tasks_paths_name_their_kind():
    async def node(_):
        await task(lambda: 1)()

    saver, builder = Recorder(), StateGraph(Log).add_node(node).add_node("sent", lambda _: {})
    builder.add_edge(START, "node").add_conditional_edges("node", lambda _: [Send("sent", 1)])
    graph = builder.compile(saver)
    await turns(graph, 1)
    await graph.aupdate_state(thread(), {"goal": "x"}, as_node="sent")
    _, called, ran, sent, update = (path for path, _ in saver.tasks)
    assert called.startswith(conventions.CALLED_TASK) and update.startswith(conventions.UPDATE_PATH)
    assert conventions.NODE_PATH.fullmatch(ran)[2] == "node"
    assert int(conventions.SEND_PATH.match(sent)[1]) == 0
    assert conventions.ERROR_SOURCE == _constants.ERROR_SOURCE_NODE


def test_channels_are_replayed_as_langgraph_does():
    delta = DeltaChannel(graphs.extend, list)
    assert conventions.is_replayed(delta) and not conventions.is_replayed(LastValue(list))
    assert conventions.replay(delta, ["a"], [("task", "log", ["b"])]) == ["a", "b"]


class OrderCancelledError(Exception):
    pass


@pytest.mark.parametrize("length", [0, 50, 500, 70_000])
def test_only_a_cancelled_task_passes_for_one(length):
    def is_cancelled(error):
        return bool(conventions.CANCELLED.match(JsonPlusSerializer().dumps_typed(error)[1]))

    assert is_cancelled(asyncio.CancelledError("x" * length))
    assert not is_cancelled(OrderCancelledError("x" * length))
    assert not is_cancelled(ValueError("CancelledError(" + "x" * length))


async def test_node_that_raises_an_error_named_like_a_cancellation_has_failed(saver, other):
    def fail(_):
        raise OrderCancelledError

    with suppress(OrderCancelledError):
        await turns(echo(saver, node=fail), 1)
    assert (await other.aget_thread("t")).status == "error"


# When an assumption fails.


async def assert_refused(saver, sql, match):
    ran = []
    with pytest.raises(UsageError, match=match):
        await turns(echo(saver, node=ran.append), 1)
    assert not ran and not any((await row_counts(sql)).values())


@pytest.mark.parametrize("version", ["1.0.6", "1.1.10", "1.2.19", "2.0.0a1"])
async def test_langgraph_outside_the_supported_range_is_refused(saver, sql, monkeypatch, version):
    monkeypatch.setattr(conventions, "_VERSION", version)
    await assert_refused(saver, sql, f"langgraph {version} is not supported")


async def test_langgraph_that_has_renamed_a_key_of_the_config_is_refused(saver, sql, monkeypatch):
    monkeypatch.setattr(conventions, "_VERSION", "1.99.0")
    monkeypatch.setattr(_constants, "CONFIG_KEY_DURABILITY", "__pregel_persistence")
    await assert_refused(saver, sql, "__pregel_durability")


def shared_stream_writer(chunk):
    pass


async def test_langgraph_whose_runs_share_a_stream_writer_is_refused(saver, sql, monkeypatch):
    def merge(_, other):
        return dataclasses.replace(other, stream_writer=shared_stream_writer)

    monkeypatch.setattr(runtime.Runtime, "merge", merge)
    await assert_refused(saver, sql, "stream writer")


# What expiry spares.


def pregel(saver):
    channels = {"in": EphemeralValue(str), "half": LastValue(str), "out": LastValue(str)}
    nodes = {
        "one": NodeBuilder().subscribe_only("in").do(str.upper).write_to("half"),
        "two": NodeBuilder().subscribe_only("half").do(str.lower).write_to("out"),
    }
    return Pregel(
        nodes=nodes, channels=channels, input_channels="in", output_channels="out",
        checkpointer=saver,
    )  # fmt: skip


async def assert_waits_and_is_spared(graph, other, sql):
    assert (await graph.aget_state(thread())).next
    await age(sql, ["t"], 9)
    assert (await other.amaintain(ttl=timedelta(days=1))).spared == 1


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("node", ["one", "two"])
async def test_graph_built_with_pregel_does_not_expire_at_a_breakpoint(
    saver, other, sql, node, durability
):
    await pregel(saver).ainvoke("a", thread(), interrupt_before=[node], durability=durability)
    await assert_waits_and_is_spared(pregel(saver), other, sql)


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("starts", [["a", "a"], ["a+b", "a"], ["a", "a+b", "a"]])
async def test_graph_does_not_expire_behind_a_barrier(saver, other, sql, starts, defer):
    builder = StateGraph(Log).add_node("z", lambda _: {}, defer=defer)
    for name in set(starts):
        builder.add_node(name, lambda _: {}).add_edge(START, name)
    graph = builder.add_edge(starts, "z").compile(saver, interrupt_before=["z"])
    await turns(graph, 1)
    await assert_waits_and_is_spared(graph, other, sql)
    await graph.ainvoke(None, thread())
    assert (await other.aget_thread("t")).status == "done"


async def test_thread_does_not_expire_under_a_run_that_stores_only_at_its_exit(saver, other, sql):
    await turns(echo(saver), 1)
    await age(sql, ["t"], 9)
    graph = disturbed(saver, lambda: other.amaintain(ttl=timedelta(days=1)))
    assert (await turns(graph, 1, start=1, durability="exit"))["log"] == graphs.log_of(2)


async def test_thread_does_not_expire_while_its_failed_node_is_tried_again(saver, other, sql):
    with suppress(RuntimeError):
        await turns(graphs.failing(saver), 1)
    await age(sql, ["t"], 9)
    graph = disturbed(saver, lambda: other.amaintain(ttl=timedelta(days=1)))
    assert (await graph.ainvoke(None, thread()))["log"] == graphs.log_of(1)
