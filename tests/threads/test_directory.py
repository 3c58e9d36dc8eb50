from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.types import Command

from langgraph_checkpoint_headers import InvalidInputError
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
    assert await names(saver, filter={"user_id": "u1", "plan": "paid"}) == ["t"]
    assert await names(saver, filter={"plan": "free"}) == []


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
        "UPDATE threads SET status = $1, claim = 1, claimed_until = $2",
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
