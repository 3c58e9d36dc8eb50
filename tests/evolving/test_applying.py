import asyncio
import operator
import sys
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel, create_model

from langgraph_checkpoint_headers import (
    Changes,
    EvolveReport,
    HeaderSaver,
    InputTypeError,
    InvalidInputError,
    ThreadConflictError,
)
from langgraph_checkpoint_headers.evolving import assumptions
from langgraph_checkpoint_headers.recovery.verify import verify
from tests.evolving.shop import Order, chain, changes, new_shop, ran, shop, state_with
from tests.support import graphs
from tests.support.checkpoints import decoded_bytes, encrypting, listed, pages, row_counts
from tests.support.graphs import DURABILITIES, extend, thread

CHANGED, UNCHANGED = EvolveReport(["t"]), EvolveReport()
KINDS = {
    "plain": Annotated[list, operator.add],
    "delta": Annotated[list, DeltaChannel(extend, snapshot_frequency=4)],
    "transcript": graphs.Transcript.__annotations__["messages"],
}


@dataclass
class Purchase:
    item: str


class Receipt(BaseModel):
    number: int


def idle(state):
    return None


def ask(state):
    interrupt("Go on?")


async def question_of(saver):
    [question] = (await saver.aget_thread("t", with_interrupts=True)).interrupts
    return question


async def history_of(graph, key):
    return [each.values.get(key) async for each in graph.aget_state_history(thread())]


async def everything(sql):
    tables = "threads", "headers", "blobs", "writes", "transcripts"
    return [sorted(map(repr, await sql.fetch(f"SELECT * FROM {name}"))) for name in tables]


@pytest.mark.parametrize("remembers", [None, True])
@pytest.mark.parametrize("durability", DURABILITIES)
async def test_approval_in_a_subgraph_survives_renames_encrypted_and_per_tenant(
    open_saver, sql, durability, remembers
):
    async with open_saver(serde=encrypting()) as first, open_saver(serde=encrypting()) as second:
        worker, operator = first.for_tenant("acme"), second.for_tenant("acme")
        ran.clear()
        for given in ({"cart": ["green tea"]}, Command(resume="visa")):
            await shop(worker, remembers=remembers).ainvoke(given, thread(), durability=durability)
        await shop(first.for_tenant("other")).ainvoke({"cart": []}, thread())
        before, asked = await worker.aget_thread("t"), await question_of(worker)

        graph = new_shop(worker, remembers=remembers)
        assert await operator.aevolve(graph, changes) == CHANGED
        assert await worker.aget_thread("t") == before
        assert {each.tenant async for each in second.acheck_graph(graph)} == {"other"}
        stored = await sql.fetch("SELECT data FROM blobs UNION ALL SELECT data FROM writes")
        assert all(data.endswith(b"aes") for [data] in stored)
        question = await question_of(worker)
        assert question.value == asked.value == "Sure?" and question.id != asked.id
        assert (await graph.aget_state(thread())).interrupts == (question,)

        final = await graph.ainvoke(Command(resume={question.id: "yes"}), thread())
        assert final == {"basket": ["green tea"], "paid": [["green tea"], "visa", "yes"]}
        assert ran == {"pick": 2, "quote": 2}  # Once for each tenant.
        assert (await operator.aget_thread("t")).status == "done"


async def test_time_travel_into_a_finished_subgraph_call_goes_as_without_the_change(saver, other):
    async def travel(graph, config):
        [*_, calling, _, _] = await listed(graph.aget_state_history(config))
        inner = await listed(graph.aget_state_history(calling.tasks[0].state))
        ran.clear()
        await graph.ainvoke(None, inner[1].config)
        await graph.ainvoke(Command(resume="cash"), config)
        final = await graph.ainvoke(Command(resume="no"), config)
        return [each.next for each in inner], final["paid"], dict(ran)

    for name in ("t", "unchanged"):
        for given in ({"cart": ["tea"]}, Command(resume="visa"), Command(resume="yes")):
            await shop(saver).ainvoke(given, thread(name))
    assert await other.aevolve(new_shop(), changes, ["t"]) == CHANGED
    _, _, reruns = await travel(shop(saver), thread("unchanged"))
    steps = [(), ("charge",), ("quote",), (START,)]
    assert await travel(new_shop(saver), thread()) == (steps, [["tea"], "cash", "no"], reruns)


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("kind", KINDS)
async def test_key_and_class_change_in_all_history_and_storage_stays_compact(
    saver, other, sql, monkeypatch, kind, is_pruned
):
    def build(owner, key, order):
        def reply(state):
            count = len(state[key])
            extra = {"order": order(f"item {count}")}
            message = AIMessage(pages(1, count), id=f"a{count}", additional_kwargs=extra)
            return {key: [message], "orders": [order("last")]}

        return chain(state_with(**{key: KINDS[kind], "orders": list}), owner, reply=reply)

    old, new = build(saver, "chat", Order), build(saver, "talk", Purchase)
    for turn in range(9):
        await old.ainvoke({"chat": [HumanMessage("hello", id=f"h{turn}")]}, thread())
    if is_pruned:
        await saver.aprune(["t"], keep=2)
    before = await history_of(old, "chat"), await history_of(old, "orders")
    size = (await saver.aprune(["t"], strategy="delete", dry_run=True)).bytes

    monkeypatch.delattr(sys.modules[Order.__module__], "Order")
    moves = {"tests.evolving.shop:Order": f"{__name__}:Purchase"}
    assert await other.aevolve(new, Changes(keys={"chat": "talk"})) == CHANGED
    assert await other.aevolve(new, Changes(classes=moves)) == CHANGED
    assert await other.aevolve(new, Changes(keys={"chat": "talk"}, classes=moves)) == UNCHANGED

    after = await history_of(new, "talk"), await history_of(new, "orders")
    assert repr(after) == repr(before).replace("Order(", "Purchase(") != repr(before)
    stored = await decoded_bytes(sql)
    assert b"Order" not in stored and b"\xa4chat" not in stored
    assert not await sql.fetch("SELECT FROM headers WHERE metadata::text LIKE '%chat%'")
    assert (await saver.aprune(["t"], strategy="delete", dry_run=True)).bytes < 1.15 * size
    assert await verify(other.scope, other.scope.thread("t"))
    earlier = (await listed(new.aget_state_history(thread())))[1]
    assert len((await new.ainvoke(None, earlier.config))["talk"]) == 18
    assert (
        len((await new.ainvoke({"talk": [HumanMessage("more", id="h")]}, thread()))["talk"]) == 20
    )


async def test_conversion_reaches_history_inputs_sends_and_pending_writes(saver, other):
    def build(key, price):
        state = create_model("State", **{key: (float, 0), "seen": (float, 0)})
        builder = StateGraph(state).add_node("price", lambda _: {key: price})
        builder.add_node("ask", lambda sent: {"seen": interrupt("?") and sent[key]})
        builder.add_conditional_edges(START, lambda e: ["price", Send("ask", e.model_dump())])
        return builder.compile(checkpointer=saver)

    await build("cents", 250).ainvoke({"cents": 100}, thread())
    graph = build("euros", "must not run again")
    assert (
        await other.aevolve(graph, Changes(keys={"cents": ("euros", lambda c: c / 100)})) == CHANGED
    )
    assert await graph.ainvoke(Command(resume=True), thread()) == {"euros": 2.5, "seen": 1}
    first = (await listed(graph.aget_state_history(thread())))[-1]
    assert (await build("euros", 7).ainvoke(None, first.config))["euros"] == 7
    assert (await graph.ainvoke(Command(resume=True), thread()))["seen"] == 1


async def test_key_is_renamed_in_an_input_that_is_an_object(saver, monkeypatch):
    def build(key):
        state = create_model("Input", __module__=__name__, **{key: (int, 0)})
        monkeypatch.setitem(globals(), "Input", state)
        return state, chain(state, saver, node=idle)

    state, graph = build("old")
    await graph.ainvoke(state(old=5), thread())
    _, graph = build("new")
    assert await saver.aevolve(graph, Changes(keys={"old": "new"})) == CHANGED
    first = (await listed(graph.aget_state_history(thread())))[-1]
    assert await graph.ainvoke(None, first.config) == {"new": 5}


async def test_object_in_a_send_keeps_a_field_that_its_class_still_has(saver):
    def build(key):
        builder = StateGraph(state_with(**{key: str}))
        builder.add_node("ask", lambda order: {key: interrupt("?") + order.item})
        builder.add_conditional_edges(START, lambda _: Send("ask", Order("tea")))
        return builder.compile(checkpointer=saver)

    await build("item").ainvoke({"item": "none"}, thread())
    assert await saver.aevolve(build("good"), Changes(keys={"item": "good"})) == CHANGED
    assert await build("good").ainvoke(Command(resume="hot "), thread()) == {"good": "hot tea"}


def add_each(items, writes):
    return [*items, *writes]


@pytest.mark.parametrize(
    "reducer", [lambda items, item: [*items, item], DeltaChannel(add_each, snapshot_frequency=3)]
)
async def test_key_with_a_reducer_is_converted_only_if_told_how_to_convert_writes(saver, reducer):
    old, new = (chain(state_with(**{e: Annotated[list, reducer]}), saver, node=idle) for e in "ab")
    for write in (1, 2, Overwrite([3]), 4, 5, 6, 7):
        await old.ainvoke({"a": write}, thread())
    before = await history_of(old, "a")

    def convert(items):
        return [str(each) for each in items]

    with pytest.raises(InvalidInputError, match="has a reducer"):
        await saver.aevolve(new, Changes(keys={"a": ("b", convert)}))
    assert await saver.aevolve(new, Changes(keys={"a": ("b", convert, str)})) == CHANGED
    assert await history_of(new, "b") == [convert(each) for each in before]


@pytest.mark.parametrize("kind", KINDS)
async def test_dropped_key_leaves_no_bytes_and_its_writer_stays_finished(saver, sql, kind):
    def build(**keys):
        builder = StateGraph(state_with(kept=int, **keys)).add_node("ask", ask)
        builder.add_node("write", lambda _: ran.update(["write"]) or {"scrap": [AIMessage("junk")]})
        return builder.add_edge(START, "ask").add_edge(START, "write").compile(checkpointer=saver)

    ran.clear()
    await build(scrap=KINDS[kind]).ainvoke({"kept": 1, "scrap": [AIMessage("junk")]}, thread())
    assert await saver.aevolve(build(), Changes(keys={"scrap": None})) == CHANGED
    assert b"junk" not in await decoded_bytes(sql)
    assert await build().ainvoke(Command(resume=True), thread()) == {"kept": 1}
    assert ran == {"write": 1}


async def test_key_of_a_subgraph_changes_only_where_the_graph_has_changed(saver):
    def build(outer, own, shared):
        def inner(key):
            return chain(state_with(**{key: int}), True, set=lambda e: {key: e.get(key, 0) + 1})

        return chain(state_with(**{outer: int}), saver, own=inner(own), same=inner(shared))

    await build("n", "count", "n").ainvoke({"n": 10}, thread())
    graph = build("number", "tally", "n")
    assert (
        await saver.aevolve(graph, Changes(keys={"n": "number", "own|count": "tally"})) == CHANGED
    )
    await graph.ainvoke({}, thread())
    for namespace, values in (("", {"number": 11}), ("own", {"tally": 2}), ("same", {"n": 12})):
        assert (await graph.aget_state(thread(checkpoint_ns=namespace))).values == values


async def test_finished_steps_replay_in_their_order_through_two_renames(saver, other):
    def build(name):
        builder = StateGraph(graphs.DeltaLog).add_node("ask", ask)
        for each, entry in ((name, "first"), ("m", "second")):
            builder.add_node(each, lambda _, entry=entry: {"log": [entry]}).add_edge(START, each)
        return builder.add_edge([name, "m"], "ask").compile(checkpointer=saver)

    await build("a").ainvoke({}, thread())
    for old, new in ("az", "zy"):
        assert await other.aevolve(build(new), Changes(nodes={old: new})) == CHANGED
        [now, parallel, _] = await listed(build(new).aget_state_history(thread()))
        assert now.values["log"] == ["first", "second"] and now.interrupts
        assert {e.name: e.result["log"] for e in parallel.tasks} == {
            new: ["first"],
            "m": ["second"],
        }


async def test_answer_is_kept_when_a_barrier_that_was_never_reached_is_renamed(saver):
    def build(name):
        builder = StateGraph(state_with(answers=list)).add_node(name, idle).add_node("b", idle)
        builder.add_node("ask", lambda _: {"answers": [interrupt(1), interrupt(2)]})
        return (
            builder.add_edge(START, "ask").add_edge([name, "b"], "ask").compile(checkpointer=saver)
        )

    for given in ({}, Command(resume="one")):
        await build("a").ainvoke(given, thread())
    for expected in (CHANGED, UNCHANGED):
        assert await saver.aevolve(build("c"), Changes(nodes={"a": "c"})) == expected
    final = await build("c").ainvoke(
        Command(resume={(await question_of(saver)).id: "two"}), thread()
    )
    assert final == {"answers": ["one", "two"]}


async def test_question_of_an_error_handler_survives_a_rename_of_its_node(saver):
    def build(name):
        def fail(state):
            ran.update(["fail"])
            raise ConnectionError

        def handle(state):
            return {"answers": [interrupt(1), interrupt(2)]}

        builder = StateGraph(state_with(answers=list)).add_node(name, fail, error_handler=handle)
        return builder.add_edge(START, name).compile(checkpointer=saver)

    ran.clear()
    for given in ({}, Command(resume="one")):
        await build("old").ainvoke(given, thread())
    assert await saver.aevolve(build("new"), Changes(nodes={"old": "new"})) == CHANGED
    answer = Command(resume={(await question_of(saver)).id: "two"})
    assert await build("new").ainvoke(answer, thread()) == {"answers": ["one", "two"]}
    assert ran == {"fail": 1}


@task
async def reserve():
    ran.update(["reserve"])
    return "seat 7"


async def book(given):
    return await reserve(), interrupt("Pay?")


async def buy(given):
    return await book(given)


async def test_entrypoint_is_renamed_and_its_finished_task_does_not_run_again(saver):
    ran.clear()
    await entrypoint(saver)(book).ainvoke({}, thread())
    graph = entrypoint(saver)(buy)
    assert await saver.aevolve(graph, Changes(nodes={"book": "buy"})) == CHANGED
    answer = Command(resume={(await question_of(saver)).id: "yes"})
    assert await graph.ainvoke(answer, thread()) == ("seat 7", "yes")
    assert ran == {"reserve": 1}


@pytest.mark.parametrize("unknown", ["task", "hash"])
async def test_thread_is_refused_if_an_id_cannot_be_worked_out(saver, sql, monkeypatch, unknown):
    await entrypoint(saver)(book).ainvoke({}, thread())
    if unknown == "task":
        monkeypatch.setattr(assumptions, "task_names", set)
    else:
        monkeypatch.setattr(assumptions, "_PULL", "another rule")
    before = await everything(sql)
    report = await saver.aevolve(entrypoint()(buy), Changes(nodes={"book": "buy"}))
    assert "would run again" in report.failed["t"]
    assert await everything(sql) == before


class Strict(BaseModel):
    new: int = 0


@pytest.mark.parametrize(
    ("state", "entries", "reason"),
    [
        (state_with(both=int), {"keys": {"old": "both"}}, "holds both"),
        (state_with(new=int), {"keys": {"old": ("new", lambda old: 1 / old)}}, "ZeroDivisionError"),
        (
            state_with(new=int),
            {"keys": {"old": ("new", lambda old: old or object())}},
            "serialized",
        ),
        (Strict, {"keys": {"old": ("new", lambda old: old or "text")}}, "would fail to load"),
        (state_with(new=int), {"keys": {"delta": "new"}}, "has no reducer"),
        (state_with(new=int), {"keys": {"transcript": ("new", len)}}, "TranscriptChannel"),
        (Strict, {"classes": {"tests.evolving.shop:Order": f"{__name__}:Receipt"}}, "not fit"),
    ],
)
async def test_thread_that_cannot_be_changed_is_left_whole_and_the_rest_go_on(
    saver, state, entries, reason
):
    old = chain(state_with(old=int, both=Order, **KINDS), saver, ask=ask)
    lists = {"delta": ["a"], "transcript": ["a"]}
    await old.ainvoke({"old": 0, "both": Order("tea"), **lists}, thread())
    await chain(state_with(old=int), saver, ask=ask).ainvoke({"old": 1}, thread("fine"))
    before = await listed(saver.alist(thread()))
    report = await saver.aevolve(chain(state, ask=ask), Changes(**entries))
    assert [*report.failed] == ["t"] and reason in report.failed["t"]
    assert report.changed == (["fine"] if "old" in entries.get("keys", ()) else [])
    assert await listed(saver.alist(thread())) == before


async def test_thread_on_which_the_new_graph_has_run_is_mended_unless_it_has_both_names(saver):
    for name, given in (("t", Command(resume="lost")), ("both", {"basket": []})):
        await shop(saver, remembers=True).ainvoke({"cart": ["tea"]}, thread(name))
        await new_shop(saver, remembers=True).ainvoke(given, thread(name))
    graph = new_shop(saver, remembers=True)
    report = await saver.aevolve(graph, changes)
    assert report.changed == ["t"] and "both" in report.failed["both"]
    for answer in ("visa", "yes"):
        final = await graph.ainvoke(Command(resume=answer), thread())
    assert final["paid"] == [["tea"], "visa", "yes"]


async def test_work_that_a_later_turn_has_discarded_does_not_come_back(saver):
    def build(name):
        builder = StateGraph(state_with(asks=bool)).add_node(name, ask).add_node("chat", idle)
        builder.add_conditional_edges(START, lambda state: name if state["asks"] else "chat")
        return builder.compile(checkpointer=saver)

    await build("old").ainvoke({"asks": True}, thread())
    await build("new").ainvoke({"asks": False}, thread())
    assert await listed(saver.acheck_graph(build("new"))) == []
    assert await saver.aevolve(build("new"), Changes(nodes={"old": "new"})) == CHANGED
    assert (await build("new").aget_state(thread())).next == ()


async def test_namespace_that_a_node_chose_is_not_guessed_at(saver):
    inner = chain(state_with(n=int), count=lambda state: {"n": 1})

    async def call(state, config):
        own = config["configurable"] | {"checkpoint_ns": "old:user-7"}
        await inner.ainvoke({}, config | {"configurable": own})

    await chain(state_with(), saver, old=call).ainvoke({}, thread())
    report = await saver.aevolve(chain(state_with(), new=call), Changes(nodes={"old": "new"}))
    assert "old:user-7" in report.failed["t"]


async def test_thread_in_clear_stays_so(saver, open_saver):
    await shop(saver).ainvoke({"cart": ["tea"]}, thread())
    async with open_saver(serde=encrypting()) as with_key:
        assert await with_key.aevolve(new_shop(), changes) == CHANGED
    assert (await new_shop(saver).aget_state(thread())).values == {"basket": ["tea"]}


async def test_names_are_not_left_behind_in_a_pickled_value(open_saver):
    async with open_saver(serde=JsonPlusSerializer(pickle_fallback=True)) as saver:
        await shop(saver).ainvoke({"cart": [range(3)]}, thread())
        assert "'pickle'" in (await saver.aevolve(new_shop(), changes)).failed["t"]


async def test_dry_run_reports_and_changes_nothing(saver, sql):
    await shop(saver).ainvoke({"cart": []}, thread())
    before = await everything(sql)
    assert await saver.aevolve(new_shop(), changes, dry_run=True) == CHANGED
    assert await everything(sql) == before


async def test_evolution_that_is_stopped_midway_is_finished_by_the_next(saver, other):
    names = [f"t{n}" for n in range(24)]
    for name in names:
        await shop(saver).ainvoke({"cart": [name]}, thread(name))
    converted = set()

    def convert(cart):
        converted.update(cart)
        if len(converted) == len(names) // 2:
            loop.call_soon_threadsafe(stopped.cancel)
        return [f"one {item}" for item in cart]

    loop = asyncio.get_running_loop()
    converting = Changes(nodes=changes.nodes, keys={"cart": ("basket", convert)})
    stopped = asyncio.create_task(saver.aevolve(new_shop(), converting))
    with pytest.raises(asyncio.CancelledError):
        await stopped
    report = await other.aevolve(new_shop(), converting)
    assert 0 < len(report.changed) < len(names) and report == EvolveReport(report.changed)
    for name in names:
        for answer in ("visa", "yes"):
            final = await new_shop(other).ainvoke(Command(resume=answer), thread(name))
        assert final["paid"] == [[f"one {name}"], "visa", "yes"]


async def test_claimed_thread_is_busy_for_all_but_its_holder(saver, other, url, schema):
    await shop(saver).ainvoke({"cart": ["tea"]}, thread())
    async with saver.aclaim("t"):
        assert await other.aevolve(new_shop(), changes) == EvolveReport(busy=["t"])

    def serve():
        with HeaderSaver.from_conn_string(url, schema=schema) as sync, sync.claim("t"):
            assert sync.evolve(new_shop(), changes, ["t"]) == CHANGED
            return new_shop(sync).invoke(Command(resume="visa"), thread())

    assert (await asyncio.to_thread(serve))["__interrupt__"][0].value == "Sure?"


async def test_unclaimed_run_is_refused_at_its_next_write(saver, other):
    new = chain(state_with(new=int), other, node=idle)

    async def meanwhile(state):
        assert await other.aevolve(new, Changes(keys={"old": "new"})) == CHANGED
        return {"old": 2}

    with pytest.raises(ThreadConflictError):
        old = chain(state_with(old=int), saver, node=meanwhile)
        await old.ainvoke({"old": 1}, thread(), durability="sync")
    assert (await new.aget_state(thread())).values == {"new": 1}


async def test_thread_that_needs_nothing_costs_one_read(saver, sql, monkeypatch):
    def build(name):
        builder = StateGraph(state_with(basket=list)).add_node(name, new_shop())
        builder.add_conditional_edges(START, lambda state: Send(name, state))
        return builder.compile(checkpointer=saver)

    await build("old").ainvoke({"basket": [pages(4)]}, thread())
    renames = Changes(nodes={"old": "new", "old|billing": "payments"}, keys={"cart": "basket"})
    assert await saver.aevolve(build("new"), renames) == CHANGED
    database, statements, before = saver.scope.database, [], await row_counts(sql)
    fetch = database.fetch
    monkeypatch.setattr(
        database, "fetch", lambda name, /, **given: statements.append(name) or fetch(name, **given)
    )
    monkeypatch.setattr(database, "transact", None)
    for name in ("t", "absent"):
        assert await saver.aevolve(build("new"), renames, [name]) == UNCHANGED
    assert len(statements) == 2 and await row_counts(sql) == before


@pytest.mark.parametrize(
    ("entries", "advice"),
    [
        ({"nodes": {"billing": "paymnts"}}, "has no node 'paymnts'"),
        ({"nodes": {"payments|pay": "chrge"}}, "'payments' has no node 'chrge'"),
        ({"nodes": {"pick": "payments"}}, "still has the node 'pick'"),
        ({"nodes": {"pick|a": "b"}}, "no subgraph is seen at 'pick'"),
        ({"nodes": {"payments|pay": "payments|charge"}}, "without the path"),
        ({"nodes": {"a": "b", "b": "a"}}, "both an old name and a new"),
        ({"nodes": {"billing": None}}, "a new name"),
        ({"nodes": ["billing"]}, "must be a dict"),
        ({"keys": {"cart": "baskt"}}, "has no key 'baskt'"),
        ({"keys": {"paid": None}}, "still has the key 'paid'"),
        ({"keys": {"basket": ("basket", list)}}, "both an old name and a new"),
        ({"keys": {"cart": list}}, r"\(new name, function\)"),
        ({"classes": {"a.Order": "b.Order"}}, "module:Class"),
        ({"classes": {"a:Order": "absent:Order"}}, "cannot be imported"),
    ],
)
async def test_changes_that_do_not_lead_to_the_graph_are_refused_at_once(entries, advice):
    with pytest.raises((InvalidInputError, InputTypeError), match=advice):
        await HeaderSaver("postgresql:///unused").aevolve(new_shop(), Changes(**entries))
