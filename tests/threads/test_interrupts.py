import asyncio

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from langgraph_checkpoint_headers import DecodingError
from langgraph_checkpoint_headers.maintenance import partitions
from tests.support import graphs
from tests.support.checkpoints import encrypting, listed, pages, until
from tests.support.graphs import DURABILITIES, echo, play, thread, turns
from tests.support.partitions import only_partition_began
from tests.support.proxy import proxy_to


async def inbox(saver):
    found = saver.alist_threads(with_interrupts=True)
    return {each.thread_id: each.interrupts async for each in found}


async def side_by_side(saver, config, **run):
    """A subgraph asks two things at once, one of them at length, and its neighbour a third."""
    inner = StateGraph(graphs.Log)
    for name, question in {"short": "?", "long": pages(5)}.items():
        inner.add_node(name, lambda _, asked=question: {"log": [interrupt(asked)]})
        inner.add_edge(START, name)
    outer = StateGraph(graphs.Log).add_node("inner", inner.compile()).add_edge(START, "inner")
    outer.add_node("own", lambda _: {"log": [interrupt({"a": 1}), interrupt("and?")]})
    graph = outer.add_edge(START, "own").compile(checkpointer=saver)
    await graph.ainvoke({"log": []}, config, **run)
    yield graph, None
    while waiting := (await graph.aget_state(config)).interrupts:
        await graph.ainvoke(Command(resume={waiting[-1].id: pages(2)}), config, **run)
        yield graph, None


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_interrupts_are_those_that_the_graph_reports(open_saver, durability):
    scripts = side_by_side, graphs.delta_interrupts, graphs.nested_subgraphs, graphs.functional
    counts = set()

    async def compare(graph):
        expected = (await graph.aget_state(thread())).interrupts
        counts.add(len(expected))
        assert await inbox(reader) == {"t": expected}
        assert (await reader.aget_thread("t", with_interrupts=True)).interrupts == expected

    async with open_saver(serde=encrypting()) as saver, open_saver(serde=encrypting()) as other:
        for script in scripts:
            tenant, reader = (each.for_tenant(script.__name__) for each in (saver, other))
            await play(script, tenant, between=compare, durability=durability)
    assert counts == {0, 1, 2, 3}


async def test_inbox_fetches_no_state(url, saver, open_saver):
    for name, question in {"a": "go?", "b": "really? " * 200, "c": "sure? " * 300}.items():
        graph = echo(saver, node=lambda _, asked=question: interrupt(asked))
        await graph.ainvoke({"log": pages(200)}, thread(name))
    await turns(echo(saver), 1, thread("done"))
    async with proxy_to(url) as proxy, open_saver(proxy.url) as reader:
        await inbox(reader)
        proxy.received = 0
        found = await inbox(reader)
        assert proxy.received < 4_000
    lengths = {name: [len(each.value) for each in waiting] for name, waiting in found.items()}
    assert lengths == {"a": [3], "b": [1_600], "c": [1_800], "done": []}


async def test_question_that_repeats_the_state_is_rebuilt_from_it(saver, other, sql):
    graph = echo(saver, node=lambda values: interrupt({"approve": values["log"]}))
    await graph.ainvoke({"log": pages(5)}, thread())
    edits = "blobs b JOIN writes w ON (b.thread_key, chain) = (w.thread_key, places[1])"
    assert await sql.fetchval(f"SELECT bases FROM {edits} WHERE outcome = 2")
    assert [each.value for each in (await inbox(other))["t"]] == [{"approve": pages(5)}]


async def test_only_the_interrupts_need_the_key(saver, open_saver):
    async with open_saver(serde=encrypting()) as encrypted:
        await turns(graphs.asking(encrypted), 1)
    assert [each.interrupts for each in await listed(saver.alist_threads())] == [None]
    with pytest.raises(DecodingError, match="thread 't'"):
        await inbox(saver)


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_question_of_a_functional_task_comes_once(saver, other, durability):
    @task
    async def ask(question):
        return interrupt(question)

    @entrypoint(checkpointer=saver)
    async def flow(_):
        return await ask("go?")

    async def sent(_):
        await ask("go?")

    builder = StateGraph(graphs.Log).add_node(sent)
    builder.add_conditional_edges(START, lambda _: Send("sent", {}))
    for name, graph in {"flow": flow, "sent": builder.compile(checkpointer=saver)}.items():
        await graph.ainvoke({}, thread(name), durability=durability)
        [question] = (await graph.aget_state(thread(name))).interrupts
        assert (await inbox(other))[name] == (question,)


@pytest.mark.single_server
async def test_question_is_found_though_its_thread_moves_during_the_read(saver, other, sql):
    old = await only_partition_began(saver, days_ago=90)
    await turns(graphs.asking(saver), 1)
    await saver.amaintain()
    # The old partition's reader is made to wait, after the thread has been looked up.
    await sql.execute(f"""
        ALTER FUNCTION read_questions_{old} RENAME TO original;
        CREATE FUNCTION read_questions_{old}(keys uuid[])
        RETURNS TABLE (a uuid, b text, c bigint, d bytea, e text, f bytea) LANGUAGE sql
        AS 'SELECT pg_advisory_xact_lock({old}); SELECT * FROM original(keys)'""")
    async with sql.transaction():
        await sql.execute(f"SELECT pg_advisory_xact_lock({old})")
        reading = asyncio.create_task(inbox(saver))
        waits = f"SELECT true FROM pg_locks WHERE objid = {old} AND NOT granted"
        await until(lambda: sql.fetchval(waits))
        assert await partitions.evacuate(other.scope, old) == (1, [])
    assert len((await reading)["t"]) == 1
