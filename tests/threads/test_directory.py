from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.types import Command
from msgspec.structs import replace

from langgraph_checkpoint_headers import InvalidInputError
from langgraph_checkpoint_headers.threads import directory
from langgraph_checkpoint_headers.threads.directory import STATUSES
from tests.support import graphs
from tests.support.checkpoints import age, listed, on, put
from tests.support.graphs import echo, thread, turns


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
    assert await names(saver, filter={"user_id": "u1", "plan": "free"}) == ["t"]
    assert await names(saver, filter={"plan": "paid"}) == []


@pytest.mark.parametrize(
    ("stored", "seconds_left", "shown"),
    [
        ("done", 60, "running"),
        ("interrupted", 60, "running"),
        ("pending", -1, "abandoned"),
        ("error", -1, "abandoned"),
        ("interrupted", -1, "interrupted"),
        ("done", -1, "done"),
    ],
)
async def test_claimed_thread_is_listed_under_one_status(saver, sql, stored, seconds_left, shown):
    await put(saver, on("t"), {})
    await sql.execute(
        "UPDATE threads SET status = $1, claim = 1, claim_attempt = 1, claimed_until = $2",
        stored,
        datetime.now(UTC) + timedelta(seconds=seconds_left),
    )
    assert [each.status async for each in saver.alist_threads()] == [shown]
    assert [status for status in STATUSES if await names(saver, status=status)] == [shown]


async def test_row_that_holds_nothing_is_not_listed(saver, sql):
    await put(saver.for_tenant("acme"), on("t"), {})
    await sql.execute("UPDATE threads SET seq = 0")
    assert await names(saver.for_tenant("acme")) == []
    assert await listed(saver.alist_tenants()) == []


async def test_update_labels_a_thread_and_changes_nothing_else(saver, other):
    graph = graphs.asking(saver)
    await turns(graph, 1, thread(user_id="u1", plan="free"))
    await turns(graph, 1, thread("newer"))
    before, history = await other.aget_thread("t"), await listed(other.alist(thread()))
    labels = {"title": "it's %s", "tags": ["a", "b"], "owner": {"id": 1}}
    updated = await other.aupdate_thread("t", metadata=labels | {"plan": None, "api_key": "sk-1"})
    assert updated == await saver.aget_thread("t")
    assert updated == replace(before, metadata=labels | {"user_id": "u1"})
    assert await names(saver) == ["newer", "t"]
    assert await names(saver, filter={"tags": ["b"]}) == ["t"]
    assert await listed(other.alist(thread())) == history

    await graph.ainvoke(Command(resume="a"), thread())
    await saver.aprune(["t"])
    assert (await other.aget_thread("t")).metadata == updated.metadata


async def test_update_during_a_run_does_not_stop_it(saver, other):
    await turns(echo(saver), 1)
    graph = graphs.disturbed(saver, lambda: other.aupdate_thread("t", metadata={"title": "Trip"}))
    assert (await turns(graph, 1, start=1))["log"] == graphs.log_of(2)
    assert (await other.aget_thread("t")).metadata == {"title": "Trip"}


async def test_update_refuses_what_it_cannot_store(saver):
    await put(saver, on(), {})
    assert await saver.for_tenant("acme").aget_thread("t") is None
    with pytest.raises(InvalidInputError, match="does not exist"):
        await saver.for_tenant("acme").aupdate_thread("t", pinned=True)
    for options in ({"metadata": "title"}, {"metadata": {1: "a"}}, {"pinned": "no"}):
        with pytest.raises(TypeError, match=next(iter(options))):
            await saver.aupdate_thread("t", **options)
    assert await listed(saver.alist_tenants()) == []


async def test_count_agrees_with_the_list_and_any_excluded_label_hides_a_thread(saver, sql):
    labels = {"plain": {}, "archived": {"archived": True}, "spam": {"tags": ["spam", "x"]}}
    for name, each in (labels | {"restored": {"archived": False}}).items():
        await turns(graphs.asking(saver) if each else echo(saver), 1, thread(name, user_id="u1"))
        await saver.aupdate_thread(name, metadata=each)
    await turns(echo(saver.for_tenant("acme")), 1, thread(user_id="u1"))
    await age(sql, ["spam"], 2)
    hidden = {"archived": True, "tags": ["spam"]}
    for options, expected in [
        ({}, ["restored", "archived", "plain", "spam"]),
        ({"exclude": hidden, "filter": {"user_id": "u1"}}, ["restored", "plain"]),
        ({"exclude": hidden, "status": "interrupted"}, ["restored"]),
        ({"exclude": {}, "idle_for": timedelta(days=1)}, ["spam"]),
        ({"status": "running"}, []),
    ]:
        assert await names(saver, **options) == expected
        assert await saver.acount_threads(**options) == len(expected)
    with pytest.raises(TypeError, match="exclude"):
        await saver.acount_threads(exclude="archived")


@pytest.mark.parametrize("limit", [1, 2, 5, None])
async def test_filter_finds_the_latest_of_few_or_many_however_old(saver, sql, monkeypatch, limit):
    monkeypatch.setattr(directory, "_WINDOW_GROWTH", 2)
    monkeypatch.setattr(directory, "_THREADS_PER_PAGE", 3)
    users = ["rare", *["busy"] * 24, *["quiet"] * 14, "rare"]
    for number, user in enumerate(users):
        await put(saver, on(number), {}, {"user": user})
        await age(sql, [str(number)], number)
    for user in ("rare", "busy", "quiet", "nobody"):
        found = await listed(saver.alist_threads(filter={"user": user}, limit=limit))
        expected = [str(number) for number, each in enumerate(users) if each == user]
        assert [each.thread_id for each in found] == expected[:limit]


async def test_run_adds_keys_and_changes_none_so_a_thread_keeps_its_owner_and_title(saver, other):
    graph = graphs.asking(saver)
    await graph.ainvoke({"log": []}, graphs.thread(user_id="owner", title="New chat"))
    await other.aupdate_thread("t", metadata={"title": "Trip"})
    approval = graphs.thread(user_id="manager", title="New chat", team="finance")
    await graph.ainvoke(Command(resume="yes"), approval)
    await graph.aupdate_state(approval, {"goal": "x"})
    labels = {"user_id": "owner", "title": "Trip", "team": "finance"}
    assert (await other.aget_thread("t")).metadata == labels
    assert (await other.aget_tuple(on())).metadata["user_id"] == "manager"
    await other.aupdate_thread("t", metadata={"user_id": "heir"})
    assert await saver.acount_threads(filter={"user_id": "heir"}) == 1
