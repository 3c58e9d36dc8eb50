"""The official saver has no tenants. Switching over must not mix them, or copy a thread twice."""

import pytest

from langgraph_checkpoint_headers import (
    DatabaseUnavailableError,
    InvalidInputError,
    ShadowSaver,
    TransferError,
)
from tests.support.checkpoints import ids, listed, on, put, values
from tests.support.commands import as_json
from tests.support.graphs import echo, log_of, turns

SIDES = ["old", "new"]


@pytest.fixture
def shadow_of(saver, old):
    def shadow_of(tenant, read_from="old", tenant_from="org"):
        return ShadowSaver(old, saver.for_tenant(tenant), read_from, tenant_from=tenant_from)

    return shadow_of


async def whose(sql):
    return sorted(map(tuple, await sql.fetch("SELECT tenant, thread_id FROM threads")))


async def test_tenants_shadow_must_be_told_whose_a_thread_is(saver, old, shadow_of):
    with pytest.raises(InvalidInputError, match="tenant_from"):
        ShadowSaver(old, saver.for_tenant("a"))
    with pytest.raises(InvalidInputError, match="for_tenant"):
        ShadowSaver(old, saver, tenant_from="org")
    with pytest.raises(InvalidInputError, match="'org' is 'b'"):
        await put(shadow_of("a"), on(org="b"), {})


@pytest.mark.parametrize("begun_by", ["official saver", *SIDES])
@pytest.mark.parametrize("read_from", SIDES)
async def test_tenant_cannot_read_change_or_delete_anothers_thread_of_the_same_id(
    saver, old, shadow_of, read_from, begun_by
):
    if begun_by in SIDES:
        await turns(echo(shadow_of("a", begun_by)), 2)
    else:
        await turns(echo(old), 2, on(org="a"))
    intruder = shadow_of("b", read_from)
    assert await values(intruder, on()) is None and await ids(intruder, on()) == []
    for turn, worker in enumerate((intruder, saver.for_tenant("b"), shadow_of("b"))):
        assert (await turns(echo(worker), 1, start=turn))["log"] == log_of(turn + 1)
    await intruder.aprune(["t"])
    assert len(await ids(intruder, on())) == 1
    await intruder.adelete_thread("t")
    assert await ids(saver.for_tenant("b"), None) == []
    assert len(await ids(shadow_of("a", read_from), on())) == len(await ids(old, on())) == 6


@pytest.mark.parametrize("tenant_from", ["org", lambda thread_id: thread_id[0]])
@pytest.mark.parametrize("read_from", SIDES)
async def test_listing_shows_and_copies_only_the_tenants_threads(
    old, sql, shadow_of, read_from, tenant_from
):
    for name in ("a1", "a2", "a3", *(f"b{n}" for n in range(9))):
        await put(old, on(name, org=name[0]), {})
    await put(old, on("nobody's"), {})
    shadow = shadow_of("a", read_from, tenant_from)
    for limit, expected in ((2, ["a3", "a2"]), (None, ["a3", "a2", "a1"])):
        found = await listed(shadow.alist(None, limit=limit))
        assert [each.config["configurable"]["thread_id"] for each in found] == expected
    assert await whose(sql) == [("a", "a1"), ("a", "a2"), ("a", "a3")]
    assert shadow.failures == 0


@pytest.mark.parametrize("read_from", SIDES)
async def test_thread_of_no_known_tenant_is_refused_until_it_is_imported_to_one(
    saver, old, shadow_of, bring_in, read_from
):
    await put(old, on(), {"n": 1})
    for call in (lambda each: each.aget_tuple(on()), lambda each: each.adelete_thread("t")):
        with pytest.raises(TransferError, match="tenant is unknown"):
            await call(shadow_of("b", read_from))
    await bring_in(saver.for_tenant("a"))
    assert await values(shadow_of("a", read_from), on()) == {"n": 1}
    assert await values(shadow_of("b", read_from), on()) is None


@pytest.mark.parametrize("read_from", SIDES)
async def test_tenants_stay_apart_while_the_unread_side_is_down(
    breakable, saver, old, shadow_of, read_from
):
    await put(old, on(org="a"), {"n": 1})
    await put(saver.for_tenant("b"), on(), {"n": 2})
    shadow = await breakable(read_from, "b", tenant_from="org")
    breakable.proxy.is_down = True
    breakable.proxy.cut()
    if read_from == "new":
        assert await values(shadow, on()) == {"n": 2}
        await shadow.adelete_thread("t")
        assert await values(shadow_of("b"), on()) is None
    else:
        with pytest.raises(DatabaseUnavailableError):
            await values(shadow, on())
    assert await values(old, on()) == {"n": 1}


async def test_delete_that_missed_the_new_saver_takes_no_other_tenants_thread(
    breakable, saver, shadow_of
):
    shadow = await breakable("old", "a", tenant_from="org")
    await put(shadow, on(), {"n": 1})
    await put(shadow_of("b"), on(), {"n": 2})
    breakable.proxy.is_down = True
    breakable.proxy.cut()
    await shadow.adelete_thread("t")
    assert await values(shadow_of("b"), on()) == {"n": 2}
    assert await values(shadow_of("a"), on()) is await values(saver.for_tenant("a"), on()) is None


async def test_import_makes_no_second_copy_of_a_tenants_thread(
    saver, old, sql, shadow_of, bring_in
):
    await turns(echo(shadow_of("a")), 1)
    with pytest.raises(InvalidInputError, match="--tenant-from"):
        await bring_in()
    assert "another tenant" in (await bring_in(no_tenant=True))["t"]
    assert "another tenant" in (await bring_in(saver.for_tenant("b")))["t"]
    assert await bring_in(tenant_key="org") == {"t": 0}
    await values(ShadowSaver(old, saver), on())
    assert await whose(sql) == [("a", "t")]

    await saver.adelete_tenant("a")
    assert await bring_in(no_tenant=True) == await bring_in(tenant_key="org") == {"t": "deleted"}
    assert await values(shadow_of("a", "new"), on()) is await values(old, on()) is None
    assert await whose(sql) == []


@pytest.mark.parametrize("by", ["import", "shadow"])
async def test_copy_imported_with_no_tenant_moves_to_its_tenant(old, sql, shadow_of, bring_in, by):
    await put(old, on(org="a"), {"n": 1})
    await bring_in()
    await (bring_in(tenant_key="org") if by == "import" else values(shadow_of("a"), on()))
    assert await whose(sql) == [("a", "t")]


async def test_tenants_with_a_database_each_may_share_thread_ids(saver, old, second_old, bring_in):
    second_url, second = second_old
    await put(old, on(), {"n": 1})
    await put(second, on(), {"n": 2})
    assert await bring_in(saver.for_tenant("a")) == {"t": 1}
    await saver.adelete_tenant("a")
    assert await bring_in(saver.for_tenant("b"), second_url) == {"t": 1}
    assert await values(saver.for_tenant("b"), on()) == {"n": 2}


async def test_export_leaves_out_no_tenant_unasked(saver, old, old_url, run):
    await put(saver, on("nobody's"), {})
    for tenant in "ab":
        await put(saver.for_tenant(tenant), on(tenant), {})
        await put(saver.for_tenant(tenant), on("both"), {"tenant": tenant})
    unasked = await run("export", "--to", old_url)
    assert unasked.returncode == 2 and "--all-tenants" in unasked.stderr
    mistyped = await run("export", "--to", old_url, "--tenant", "c")
    assert mistyped.returncode == 2 and "spelling" in mistyped.stderr
    assert as_json(await run("export", "--to", old_url, "--no-tenant"))["threads"] == 1
    report = as_json(await run("export", "--to", old_url, "--all-tenants"), code=1)
    assert report["threads"] == 4
    assert [(each["tenant"], each["thread_id"]) for each in report["failed"]] == [("b", "both")]
    assert await values(old, on("both")) == {"tenant": "a"}
