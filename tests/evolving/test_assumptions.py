"""Each thing that `evolving/assumptions.py` takes for granted, against what LangGraph does."""

import operator
import os
import subprocess
import sys
from typing import Annotated

from langchain_core.tools import tool
from langgraph._internal import _constants
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.topic import Topic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.pregel._checkpoint import _bump_keys
from langgraph.types import Command, Overwrite, Send, interrupt

from langgraph_checkpoint_headers.evolving import assumptions
from langgraph_checkpoint_headers.evolving.assumptions import Step
from tests.evolving.shop import chain, state_with
from tests.support.graphs import extend, thread

State = state_with(log=list)


def idle(state):
    return None


def fail(state):
    raise ConnectionError


def ask_twice(state):
    interrupt(1), interrupt(2)


def stored_tasks(saver, namespace, checkpoint_id):
    rows = saver.writes["t", namespace, checkpoint_id].values()
    return {(task_id, path) for task_id, _, _, path in rows if path}


def test_reserved_names_are_langgraphs():
    ours = assumptions.START, assumptions.NO_WRITES, assumptions.NULL_TASK
    assert ours == (START, _constants.NO_WRITES, _constants.NULL_TASK_ID)
    assert assumptions.SNAPSHOT_BUMPS == _constants.SNAPSHOT_BUMPS
    assert _bump_keys("node", "key") == ("node|key", "node:key")
    builder = StateGraph(State).set_node_defaults(error_handler=idle).add_node("a", idle)
    graph = builder.add_node("b", idle, error_handler=idle).add_edge(START, "a").compile()
    handlers = [graph.nodes[name].error_handler_node for name in "ab"]
    assert handlers == [assumptions.DEFAULT_ERROR_HANDLER, assumptions.ERROR_HANDLER + "b"]


def test_triggers_are_named_after_their_nodes():
    def build(a, c):
        builder = StateGraph(State).add_node(a, idle).add_node("b", idle).add_node(c, idle)
        return builder.add_edge(START, a).add_edge([a, "b"], c).compile()

    old, new = build("a", "c"), build("x", "z")
    assert [name for name in old.channels if assumptions.is_key(name)] == ["log"]
    triggers = old.nodes["c"].triggers
    assert [assumptions.nodes_of_trigger(each) for each in triggers] == [["c"], ["a", "b", "c"]]
    assert [assumptions.is_barrier(each) for each in triggers] == [False, True]
    renamed = [assumptions.renamed_trigger(each, {"a": "x", "c": "z"}) for each in triggers]
    assert renamed == new.nodes["z"].triggers
    [main] = entrypoint()(idle).nodes.values()
    assert assumptions.likely_triggers("c", old.channels) == [triggers, main.triggers]


def test_tasks_and_interrupts_get_the_ids_and_paths_that_langgraph_gives_them():
    @task
    def called():
        return 1

    builder = StateGraph(State).add_node("a, b", lambda _: called().result() and ask_twice(_))
    builder.add_node("sent", idle).add_node("fails", fail, error_handler=idle)
    builder.add_conditional_edges(START, lambda _: ["a, b", "fails", Send("sent", {})])
    saver = InMemorySaver()
    graph = chain(State, saver, outer=builder.compile())
    [first] = graph.invoke({}, thread())["__interrupt__"]
    [second] = graph.invoke(Command(resume=True), thread())["__interrupt__"]

    root = graph.get_state(thread(), subgraphs=True)
    outer = Step("", root.config["configurable"]["checkpoint_id"], root.metadata["step"] + 1)
    outer = outer.of_node("outer", graph.nodes["outer"].triggers)
    inner = root.tasks[0].state
    assert inner.config["configurable"]["checkpoint_ns"] == outer.namespace
    assert assumptions.parts_of(outer.namespace) == [("outer", root.tasks[0].id)]

    inner_id = inner.config["configurable"]["checkpoint_id"]
    step = Step(outer.namespace, inner_id, inner.metadata["step"] + 1)
    asks, fails = (step.of_node(name, [f"branch:to:{name}"]) for name in ("a, b", "fails"))
    tasks = [asks, step.of_call("called", asks, 0), step.of_send("sent", 0), fails]
    tasks.append(step.of_error_handler("__error_handler__fails", fails))
    assert stored_tasks(saver, outer.namespace, inner_id) == {(e.id, e.path) for e in tasks}
    assert [first.id, second.id] == [asks.interrupt_id(0), asks.interrupt_id(1)]
    nodes = [assumptions.node_of_path(each.path, ["sent"]) for each in tasks]
    assert nodes == ["a, b", "a, b", "sent", "fails", "fails"]
    callers = [assumptions.caller_of_path(each.path) for each in tasks]
    assert callers == [None, (asks.path, 0), None, None, None]
    assert "called" in assumptions.task_names()


def test_second_call_of_a_subgraph_has_a_counter_and_a_memory_has_no_ids():
    saver, inner = InMemorySaver(), chain(State, True, node=idle)
    chain(State, saver, twice=lambda _: inner.invoke({}) or inner.invoke({})).invoke({}, thread())
    parts = sorted(assumptions.parts_of(each) for each in saver.storage["t"])
    assert parts == [[], [("twice", "")], [("twice", ""), ("1", "")]]
    assert [assumptions.is_counter(*each) for each in parts[-1]] == [False, True]


def test_subgraph_is_seen_only_if_its_node_can_run_no_other():
    one, two = chain(State, one=idle), chain(State, two=idle)
    others = {"two": two}

    @tool
    def use_two():
        """Run the other."""
        return two.invoke({})

    def helper():
        return two.invoke({})

    graph = chain(
        State,
        itself=one,
        wraps=lambda state: one.invoke(state),
        plain=idle,
        chooses=lambda state: (one if state else two).invoke(state),
        looks_up=lambda state: others.get(state["log"][0], one).invoke(state),
        has_tool=lambda state: one.invoke(state) and use_two.invoke({}),
        has_helper=lambda state: one.invoke(state) and helper(),
    )
    found = {name: assumptions.subgraph_of(node) for name, node in graph.nodes.items()}
    assert {name: each for name, each in found.items() if each} == {"itself": one, "wraps": one}


def test_reducers_and_overwrites_are_recognized():
    kinds = [operator.add, DeltaChannel(extend), Topic(str)]
    state = state_with(plain=list, **{f"k{n}": Annotated[list, e] for n, e in enumerate(kinds)})
    channels = chain(state, node=idle).channels
    found = [assumptions.has_reducer(channels[name]) for name in state.__annotations__]
    assert found == [False, True, True, True]
    writes = [assumptions.overwrite([1]), Overwrite(None), {"__overwrite__": 2}, [3]]
    assert [assumptions.overwritten_with(each) for each in writes] == [[[1]], [None], [2], []]


async def test_graph_loads_a_state_from_a_saver_that_is_not_its_own():
    saver = InMemorySaver()
    await chain(State, saver, node=idle).ainvoke({"log": [1]}, thread())
    state = await assumptions.state_of(chain(State, InMemorySaver(), node=idle), saver, "t", "")
    assert state.values == {"log": [1]}


STRICT = """
import sys
from langgraph_checkpoint_headers import HeaderSaver
assert "langgraph.pregel" not in sys.modules
from tests.evolving.shop import Order, chain, state_with

saver = HeaderSaver(sys.argv[1], schema=sys.argv[2])
declared, other = (chain(state_with(order=e), saver, node=lambda _: None) for e in (Order, object))
declared.invoke({"order": Order("tea")}, {"configurable": {"thread_id": "t"}})
print([[each.name for each in saver.check_graph(graph)] for graph in (declared, other)])
"""


def test_strict_serializer_allows_the_classes_that_the_graph_declares(url, schema):
    strict = os.environ | {"LANGGRAPH_STRICT_MSGPACK": "true"}
    printed = subprocess.check_output([sys.executable, "-c", STRICT, url, schema], env=strict)
    assert printed.decode().strip() == "[[], ['tests.evolving.shop:Order']]"
