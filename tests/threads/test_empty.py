"""A thread can be made before its first turn, and is then like any other."""

from datetime import timedelta

import pytest

from langgraph_checkpoint_headers import InvalidInputError
from tests.support.checkpoints import age, listed, row_counts
from tests.support.graphs import DURABILITIES, disturbed, echo, log_of, state_of, thread, turns

LABELS = {"user_id": "u1", "title": "Trip"}


async def test_empty_thread_is_listed_counted_and_expired(saver, other, sql):
    acme = other.for_tenant("acme")
    made = await saver.for_tenant("acme").aupdate_thread("t", metadata=LABELS, create=True)
    assert (made.metadata, made.status) == (LABELS, "done")
    assert await listed(acme.alist_threads(filter={"user_id": "u1"})) == [made]
    assert await acme.acount_threads() == 1 and await listed(other.alist_tenants()) == ["acme"]
    assert await acme.aget_tuple(thread()) is None and not await listed(acme.alist(None))
    async with acme.aclaim("t"):
        await acme.aprune(["t"])
    assert (await other.amaintain(ttl=timedelta(days=1))).expired == []
    assert await acme.aupdate_thread("t", create=True) == made
    await age(sql, ["t"], 9)
    assert (await other.amaintain(ttl=timedelta(days=1))).expired == ["t"]
    assert not any((await row_counts(sql)).values())


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("when", ["before", "during"])
async def test_first_turn_keeps_its_owner_and_title(saver, other, when, durability):
    def create():
        return other.aupdate_thread("t", metadata=LABELS, create=True)

    if when == "before":
        await create()
    graph = echo(saver) if when == "before" else disturbed(saver, create)
    await turns(graph, 1, thread(user_id="u2"), durability=durability)
    assert (await state_of(echo(other)))[0] == {"log": log_of(1)}
    assert (await other.aget_thread("t")).metadata == LABELS


async def test_empty_thread_can_be_copied_redacted_and_deleted(saver, other):
    await saver.aupdate_thread("t", metadata={"title": "a secret title"}, pinned=True, create=True)
    await saver.acopy_thread("t", "copy")
    assert await saver.aredact("t", ["secret title"])
    assert (await other.aget_thread("t")).metadata == {"title": "a ************"}
    await saver.adelete_thread("t")
    assert [each.thread_id for each in await listed(other.alist_threads())] == ["copy"]
    assert (await turns(echo(other), 1, thread("copy")))["log"] == log_of(1)


async def test_only_create_makes_a_thread_and_never_one_without_an_id(saver):
    with pytest.raises(InvalidInputError, match="create=True"):
        await saver.aupdate_thread("t", metadata=LABELS)
    with pytest.raises(InvalidInputError, match="thread_id"):
        await saver.aupdate_thread("", create=True)
    assert not await saver.acount_threads()
