import asyncio
import sys
from dataclasses import dataclass
from enum import Enum
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver, InputTypeError, Misfit
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from tests.evolving.shop import Order, chain, new_shop, shop, state_with
from tests.support import graphs, shapes
from tests.support.checkpoints import listed, on, pages, put
from tests.support.databases import standby_of
from tests.support.graphs import DURABILITIES, extend, said, thread

Plain = state_with(cart=list)


def idle(state):
    return None


def ask(state):
    interrupt("Go on?")


async def misfits(saver, graph, **options):
    return [(each.kind, each.name) async for each in saver.acheck_graph(graph, **options)]


class Stage(Enum):
    PAID = "paid"


@dataclass
class Parcel:
    grams: int


class Invoice(BaseModel):
    cents: int = Field(alias="Cents")


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_waiting_nodes_and_stored_keys_are_named_as_changes_takes_them(
    saver, other, durability
):
    await shop(saver).ainvoke({"cart": ["tea"]}, thread(), durability=durability)
    assert await misfits(other, shop()) == []
    assert await misfits(other, shop(pay="charge")) == [("node", "billing|pay")]
    assert await misfits(other, shop(cart="basket")) == [("key", "billing|cart"), ("key", "cart")]
    assert await listed(other.acheck_graph(new_shop())) == [
        Misfit("t", "key", "cart"),
        Misfit("t", "node", "billing"),
    ]


@pytest.mark.parametrize(("remembers", "expected"), [(None, []), (True, [("node", "billing")])])
async def test_finished_thread_needs_no_node_but_one_with_a_memory(saver, remembers, expected):
    graph = shop(saver, remembers=remembers)
    for given in ({"cart": ["tea"]}, Command(resume="visa"), Command(resume="yes")):
        await graph.ainvoke(given, thread())
    assert await misfits(saver, shop(None, "payments", "charge", remembers=remembers)) == expected


@pytest.mark.parametrize("size", [0, 4])
async def test_waiting_send_is_named_once_however_it_is_stored(saver, other, size):
    def build(name):
        builder = StateGraph(Plain).add_node(name, ask)
        builder.add_conditional_edges(START, lambda state: [Send(name, state)] * 3)
        return builder.compile(checkpointer=saver, interrupt_before=[name])

    await build("work").ainvoke({"cart": [pages(size)]}, thread())
    assert await misfits(other, build("work")) == []
    assert await misfits(other, build("labour")) == [("node", "work")]


async def test_send_that_langgraph_js_stored_is_named(saver):
    await put(saver, on(), {"__pregel_tasks": [{"node": "work", "args": {}}]})
    assert await misfits(saver, chain(Plain, node=idle)) == [("node", "work")]


async def test_what_a_finished_task_of_a_waiting_step_wrote_counts(saver):
    def build(key, following):
        builder = StateGraph(state_with(**{key: int}))
        builder.add_node("ask", ask).add_node("write", lambda state: {key: 1})
        builder.add_node(following, idle).add_edge("write", following)
        return builder.add_edge(START, "ask").add_edge(START, "write").compile(checkpointer=saver)

    await build("total", "ship").ainvoke({}, thread())
    assert await misfits(saver, build("sum", "post")) == [("key", "total"), ("node", "ship")]


async def test_node_that_has_arrived_at_a_barrier_counts(saver):
    def build(early):
        builder = StateGraph(Plain).add_sequence([("slow", idle), ("ask", ask)])
        builder.add_node(early, idle).add_node("ship", idle).add_edge([early, "ask"], "ship")
        return builder.add_edge(START, "slow").add_edge(START, early).compile(checkpointer=saver)

    await build("pack").ainvoke({}, thread())
    assert await misfits(saver, build("wrap")) == [("node", "pack")]
    await build("pack").ainvoke(Command(resume=True), thread())
    assert await misfits(saver, build("wrap")) == []


@pytest.mark.parametrize("state", [graphs.DeltaLog, graphs.Transcript])
async def test_key_without_a_value_in_the_checkpoint_is_named(saver, state):
    key = next(iter(state.__annotations__))
    await chain(state, saver, node=idle).ainvoke({key: ["hello"]}, thread())
    assert await misfits(saver, chain(Plain, node=idle)) == [("key", key)]


@pytest.mark.parametrize("where", ["value", "delta", "transcript", "question"])
async def test_class_that_is_gone_is_named_wherever_its_object_is(saver, monkeypatch, where):
    delta = Annotated[list, DeltaChannel(extend)]
    state = state_with(
        value=list, delta=delta, transcript=graphs.Transcript.__annotations__["messages"]
    )
    held = [AIMessage("a", additional_kwargs={"at": Stage.PAID})]
    graph = chain(
        state,
        saver,
        write=lambda _: {where: held},
        wait=idle,
        ask=lambda _: interrupt(held if where == "question" else "?"),
    )
    await graph.ainvoke({}, thread())
    assert await misfits(saver, graph) == []
    monkeypatch.delattr(sys.modules[__name__], "Stage")
    assert await misfits(saver, graph) == [("class", f"{__name__}:Stage")]
    assert await misfits(saver, graph, classes=False) == []


async def test_class_that_refuses_its_fields_or_is_not_allowed_is_named(
    saver, open_saver, monkeypatch
):
    graph = chain(Plain, saver, node=idle)
    await graph.ainvoke({"cart": [Parcel(5), Invoice(Cents=5), Order("tea")]}, thread())
    assert await misfits(saver, graph) == []
    async with open_saver(
        serde=JsonPlusSerializer(allowed_msgpack_modules=[Parcel, Invoice])
    ) as strict:
        assert await misfits(strict, graph) == [("class", "tests.evolving.shop:Order")]

    class InEuros(BaseModel):
        euros: float

    monkeypatch.setitem(globals(), "Invoice", InEuros)
    monkeypatch.setitem(globals(), "Parcel", Order)
    assert await misfits(saver, graph) == [
        ("class", f"{__name__}:{e}") for e in ("Invoice", "Parcel")
    ]


@pytest.mark.parametrize("script", graphs.SCRIPTS, ids=lambda script: script.__name__)
async def test_no_graph_is_a_misfit_for_its_own_threads_at_any_stop(saver, other, script):
    stops = 0
    async for graph, _ in script(saver, thread()):
        stops += 1
        assert await misfits(other, graph) == []
    assert stops


async def test_subgraph_that_a_tool_calls_is_no_misfit_and_is_said_once(saver, caplog):
    inner = chain(Plain, True, private=ask)

    @tool
    async def read_page(page: int) -> str:
        """Read a page."""
        return str(await inner.ainvoke({"cart": [page]}))

    agent = create_agent(shapes.ScriptedModel(), [read_page], checkpointer=saver)
    for name in "ab":
        assert "__interrupt__" in await agent.ainvoke(
            {"messages": [shapes.question(0)]}, thread(name)
        )
    assert await misfits(saver, agent) == []
    assert [each.args for each in caplog.records] == [("tools",)]


async def test_node_that_chooses_among_subgraphs_or_names_their_namespace_is_no_misfit(saver):
    one, two = chain(Plain, first=ask), chain(state_with(own=int), second=ask)

    async def choose(state):
        await (one.ainvoke({}) if state["cart"] else two.ainvoke({"own": 1}))

    async def name_it(state, config):
        own = config["configurable"] | {"checkpoint_ns": "made up"}
        await two.ainvoke({"own": 1}, config | {"configurable": own})

    for node in (choose, name_it):
        graph = chain(Plain, saver, node=node)
        assert "__interrupt__" in await graph.ainvoke({"cart": []}, thread(node.__name__))
        assert await misfits(saver, graph, thread_ids=[node.__name__]) == []


async def test_entrypoint_fits_until_it_is_renamed(saver):
    inner = chain(Plain, True, private=ask)

    @task
    async def call():
        return await inner.ainvoke({"cart": []})

    async def order(given):
        return await call()

    async def purchase(given):
        return await call()

    await entrypoint(saver)(order).ainvoke({"any": "input"}, thread())
    assert await misfits(saver, entrypoint()(order)) == []
    assert await misfits(saver, entrypoint()(purchase)) == [("node", "order")]


async def test_root_saver_covers_every_tenant_and_a_filter_narrows_it(saver):
    for owner, name in ((saver, "shop"), (saver.for_tenant("acme"), "shop"), (saver, "other")):
        await shop(owner).ainvoke({"cart": []}, thread(name) | {"metadata": {"graph": name}})

    async def found(owner, **options):
        listing = owner.acheck_graph(shop(pay="charge"), **options)
        return {(each.tenant, each.thread_id) async for each in listing}

    assert await found(saver, filter={"graph": "shop"}) == {(None, "shop"), ("acme", "shop")}
    assert await found(saver.for_tenant("acme")) == {("acme", "shop")}
    assert await found(saver, thread_ids=["other", "absent"]) == {(None, "other")}
    assert await found(saver, thread_ids=[]) == set()
    with pytest.raises(InputTypeError, match="must be a list"):
        await found(saver, thread_ids="shop")
    with pytest.raises(InputTypeError, match="compiled graph"):
        saver.acheck_graph(shop().builder)


async def test_check_only_reads_and_serves_sync_programs_and_other_loops(saver, url, schema):
    await shop(saver).ainvoke({"cart": [Order("tea")]}, thread())
    await graphs.deep_agent(saver).ainvoke(said("hello"), thread("deep"))
    read_only = {"default_transaction_read_only": "on"}
    with HeaderSaver.from_conn_string(url, schema=schema, server_settings=read_only) as sync:
        found = await asyncio.to_thread(lambda: list(sync.check_graph(new_shop())))
        assert found == await listed(sync.acheck_graph(new_shop()))
    assert {each.thread_id for each in found} == {"t", "deep"}


@pytest.mark.single_server
async def test_check_runs_on_a_standby(postgres_version):
    with throwaway_postgres(postgres_version, fsync="off") as primary:
        async with AsyncHeaderSaver.from_conn_string(primary.url) as saver:
            await saver.setup()
            await shop(saver).ainvoke({"cart": [Order("tea")]}, thread())
        with standby_of(primary) as standby:
            async with AsyncHeaderSaver.from_conn_string(standby.url, retry_deadline=5) as saver:
                assert await misfits(saver, shop()) == []
                assert {("node", "billing"), ("key", "cart")} <= {*await misfits(saver, new_shop())}
