from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from langgraph_checkpoint_headers import InputTypeError, InvalidInputError
from langgraph_checkpoint_headers.threads import directory
from tests.support import graphs
from tests.support.checkpoints import age, grow, id_of, ids, listed, on, pages, put, values
from tests.support.graphs import DURABILITIES, SCRIPTS, echo, log_of, play, thread, turns
from tests.support.proxy import proxy_to


async def test_channels_gives_those_asked_for_that_are_present(saver, other):
    first, _ = await grow(saver, 2)
    for reader in (saver, other):
        assert await reader.aget_channels(on(), ["step", "absent"]) == {"step": 2}
        assert await reader.aget_channels(first, ["log"]) == {"log": pages(1)}
        assert await reader.aget_channels(on("unknown"), ["step"]) == {}
    with pytest.raises(TypeError):
        await saver.aget_channels(on(), "step")


async def test_status_poll_idle_progress_and_headers_fetch_no_large_blob(url, saver, open_saver):
    await grow(saver, 100)
    cursor = (await saver.aget_progress(on(), "log")).cursor
    async with proxy_to(url) as proxy, open_saver(proxy.url) as reader:
        await reader.aget_channels(on("warm-up"), [])
        proxy.received = 0
        assert await reader.aget_channels(on(), ["step"]) == {"step": 100}
        assert (await reader.aget_progress(on(), "log", after=cursor)).items == []
        assert len(await listed(reader.alist_headers(on(), limit=2))) == 2
        assert proxy.received < 3_000


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_channels_and_status_agree_with_the_graph(saver, other, durability):
    for script in SCRIPTS:
        config = thread(script.__name__)

        async def compare(graph, config=config):
            state = await graph.aget_state(config)
            stored = (await graph.aget_state(state.config)).values  # With no pending writes.
            if isinstance(stored, dict):
                names = [name for name, value in stored.items() if value]
                found = await other.aget_channels(config, names, channels=graph.channels)
                assert found == {name: stored[name] for name in names}
            expected = "pending" if state.next else "done"
            expected = "error" if any(task.error for task in state.tasks) else expected
            expected = "interrupted" if state.interrupts else expected
            assert (await anext(other.alist_threads())).status == expected

        await play(script, saver, config, compare, durability=durability)


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_delta_channel_without_the_graphs_channels_raises(saver, durability):
    async def check(_):
        for _ in range(2):
            with pytest.raises(InvalidInputError, match=r"graph\.channels"):
                await saver.aget_channels(thread(), ["log"])
            with pytest.raises(InvalidInputError, match=r"graph\.channels"):
                await saver.aget_progress(thread(), "log")
            await saver.aprune(["t"])

    await play(graphs.delta_updates, saver, between=check, durability=durability)


@pytest.mark.parametrize("is_delta", [True, False])
async def test_delta_channel_that_only_an_ancestor_names_is_told_from_a_cleared_one(
    saver, is_delta
):
    counters = {"counters_since_delta_snapshot": {"log": [1, 1]}} if is_delta else {}
    config = await put(saver, on(), {}, counters)
    await saver.aput_writes(config, [("log", ["a"])], "task")
    await put(saver, config, {}, channel_versions={"log": 1})
    if is_delta:
        with pytest.raises(InvalidInputError, match=r"graph\.channels"):
            await saver.aget_channels(on(), ["log"])
    else:
        assert await saver.aget_channels(on(), ["log"]) == {}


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


async def test_headers_are_what_alist_lists(saver):
    await play(graphs.nested_subgraphs, saver)
    for options in ({}, {"filter": {"source": "input"}, "limit": 3}):
        headers = await listed(saver.alist_headers(thread(), **options))
        assert [(each.config, each.parent_config, each.metadata) for each in headers] == [
            (each.config, each.parent_config, each.metadata)
            async for each in saver.alist(thread(), **options)
        ]
    assert abs(datetime.now(UTC) - headers[0].created_at) < timedelta(minutes=5)


async def names(saver, **options):
    return [each.thread_id async for each in saver.alist_threads(**options)]


async def test_threads_come_most_recent_first_by_status_and_idleness(saver, sql):
    await turns(echo(saver), 1, thread("done"))
    await turns(graphs.asking(saver), 1, thread("interrupted"))
    await turns(echo(saver, interrupt_before=["reply"]), 1, thread("pending"))
    with suppress(RuntimeError):
        await turns(graphs.failing(saver), 1, thread("error"))
    assert await names(saver) == ["error", "pending", "interrupted", "done"]
    for status in await names(saver):
        assert await names(saver, status=status) == [status]
    await age(sql, ["pending"], 2)
    assert await names(saver, idle_for=timedelta(days=1)) == ["pending"]
    with pytest.raises(InvalidInputError, match="interrupted"):
        await names(saver, status="waiting")


async def test_cursor_is_stable_while_threads_change(saver):
    for number in range(520):
        await put(saver, on(number), {})
    everything = await names(saver)
    assert everything == list(map(str, range(519, -1, -1)))
    first = await listed(saver.alist_threads(limit=3))
    await put(saver, on("new"), {})
    await saver.adelete_thread(first[-1].thread_id)
    assert await names(saver, after=first[-1].cursor) == everything[3:]


async def test_filter_sees_the_metadata_of_every_run_also_after_a_prune(saver):
    graph = graphs.asking(saver)
    await turns(graph, 1, thread(user_id="u1", plan="free"))
    await graph.ainvoke(Command(resume="a"), thread(plan="paid"))
    await graph.ainvoke(Command(resume="b"), thread(plan="paid"))
    await graph.aupdate_state(thread(), {"goal": "x"})
    await saver.aprune(["t"])
    assert await names(saver, filter={"user_id": "u1", "plan": "paid"}) == ["t"]
    assert await names(saver, filter={"plan": "free"}) == []


async def test_no_method_of_a_tenant_reaches_anothers_thread(saver):
    acme, rival = saver.for_tenant("acme"), saver.for_tenant("rival")
    run = thread() | {"metadata": {"run_id": "same"}}
    for each in (saver, acme):
        assert (await turns(echo(each), 1, run))["log"] == log_of(1)
    await turns(echo(acme), 1, start=1)
    head = (await acme.aget_tuple(thread())).config
    assert await rival.aget_tuple(head) is None
    assert await ids(rival, None) == await ids(rival, thread()) == await names(rival) == []
    assert await rival.aget_channels(head, ["log"]) == {}
    await rival.acopy_thread("t", "stolen")
    await rival.aprune(["t"])
    await rival.adelete_for_runs(["same"])
    await rival.adelete_thread("t")
    await rival.amaintain(ttl=timedelta(0))
    for call in (lambda: rival.for_tenant("acme"), lambda: saver.for_tenant("")):
        with pytest.raises(InvalidInputError):
            call()
    with pytest.raises(InvalidInputError):
        await rival.adelete_tenant("acme")
    assert await names(rival) == []
    assert (len(await ids(saver, None)), len(await ids(acme, None))) == (3, 6)
    assert id_of(head) in await ids(acme, None)

    assert (await saver.adelete_tenant("acme")).checkpoints == 6
    assert await names(acme) == []
    assert (await values(saver, on()))["log"] == log_of(1)


async def test_tenant_and_thread_id_cannot_be_run_together(saver):
    await put(saver.for_tenant("a"), on("bc"), {})
    assert await values(saver.for_tenant("ab"), on("c")) is await values(saver, on("abc")) is None


async def test_tenants_are_listed_once_each_and_a_tenant_sees_only_itself(saver, monkeypatch):
    monkeypatch.setattr(directory, "_THREADS_PER_PAGE", 2)
    await put(saver, on(), {})
    for name, count in {"c": 1, "a": 5, "b'%": 1, "d": 2}.items():
        for number in range(count):
            await put(saver.for_tenant(name), on(number), {})
    assert await listed(saver.alist_tenants()) == ["a", "b'%", "c", "d"]
    assert await listed(saver.for_tenant("c").alist_tenants()) == ["c"]
    assert await listed(saver.for_tenant("none").alist_tenants()) == []
