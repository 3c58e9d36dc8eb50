"""A delete on either side holds, with workers of neighbouring steps of the guide at work."""

from datetime import UTC, datetime, timedelta

import pytest

from langgraph_checkpoint_headers import ShadowSaver
from tests.support.checkpoints import ids, on, put, values
from tests.support.commands import as_json
from tests.support.graphs import echo, log_of, thread, turns
from tests.support.official import everything
from tests.support.partitions import only_partition_began

SIDES = ["old", "new"]


async def log_in(saver, name="t"):
    return ((await values(saver, thread(name))) or {}).get("log")


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


@pytest.fixture(params=["imported", "copied at a load", "begun on old", "begun on new", "exported"])
async def in_both(request, saver, old, bring_in, send_out):
    """Thread "t" has two turns on both sides, by each of the ways that it can get there."""
    if request.param.startswith("begun"):
        await turns(echo(ShadowSaver(old, saver, request.param[-3:])), 2)
    elif request.param == "exported":
        await turns(echo(saver), 2)
        await send_out()
    else:
        await turns(echo(old), 2)
        await (bring_in() if request.param == "imported" else log_in(ShadowSaver(old, saver)))
    assert await log_in(saver) == await log_in(old) == log_of(2)


@pytest.mark.parametrize("read_from", SIDES)
async def test_delete_in_the_new_saver_alone_is_finished_and_not_undone(
    in_both, saver, other, old, bring_in, read_from
):
    await other.adelete_thread("t")
    assert await bring_in() == {"t": "deleted"}
    assert await log_in(ShadowSaver(old, saver, read_from)) is None
    assert await ids(old, None) == await ids(other, None) == []


@pytest.mark.parametrize("read_from", SIDES)
async def test_deleted_thread_is_not_merged_into_a_new_one_of_its_id(
    in_both, saver, other, old, bring_in, read_from
):
    await other.aprune(["t"], strategy="delete")
    await turns(echo(other), 1)
    await bring_in()
    assert len(await ids(other, on())) == 3
    assert (await turns(echo(ShadowSaver(old, saver, read_from)), 1, start=1))["log"] == log_of(2)
    assert len(await ids(other, on())) == 6 and await everything(other) == await everything(old)


@pytest.mark.parametrize("read_from", SIDES)
async def test_delete_holds_whatever_either_side_did_before_it(saver, old, bring_in, read_from):
    names = ["old went on", "old was pruned", "new went on", "new was pruned", "clock ahead"]
    for name in names[:-1]:
        await turns(echo(old), 2, thread(name))
    await put(old, on("clock ahead"), {}, ts=days_ago(-1))
    await bring_in()
    for name, side in zip(names, (old, old, saver, saver), strict=False):
        await turns(echo(side), 1, thread(name), start=2)
        if "pruned" in name:
            await side.aprune([name])
    await saver.aprune(names, strategy="delete")
    assert await bring_in() == dict.fromkeys(names, "deleted")
    assert await ids(ShadowSaver(old, saver, read_from), None) == await ids(old, None) == []


@pytest.mark.parametrize("read_from", SIDES)
async def test_put_with_no_load_before_it_does_not_undo_a_delete(saver, other, old, read_from):
    shadow = ShadowSaver(old, saver, read_from)
    await put(shadow, on(), {"n": 1})
    await other.adelete_thread("t")
    await put(shadow, on(), {"n": 2})
    assert [len(await ids(side, on())) for side in (shadow, old, other)] == [1, 1, 1]


async def test_only_hashes_are_remembered_and_only_of_threads_in_both(saver, old, sql, bring_in):
    checkpoint = await put(old, on("ada@example.com"), {}, id="checkpoint-one")
    await bring_in(saver.for_tenant("acme"))
    await put(saver, on("never shared"), {})
    await saver.adelete_thread("never shared")
    await ShadowSaver(old, saver).aget_tuple(on("never written"))
    await saver.adelete_tenant("acme")
    [[row]] = await sql.fetch("SELECT shared_threads::text FROM shared_threads")
    for text in ("acme", *checkpoint["configurable"].values()):
        assert not text or (text not in row and text.encode().hex() not in row)


@pytest.mark.parametrize("read_from", SIDES)
async def test_thread_begun_in_the_old_saver_after_a_delete_on_both_is_kept(
    in_both, saver, old, read_from
):
    for side in (saver, old):
        await side.adelete_thread("t")
    await turns(echo(old), 3)
    await old.aprune(["t"])
    assert await log_in(ShadowSaver(old, saver, read_from)) == await log_in(saver) == log_of(3)


@pytest.mark.parametrize("read_from", SIDES)
async def test_thread_that_went_on_after_its_delete_is_neither_served_nor_destroyed(
    saver, old, bring_in, send_out, read_from
):
    await turns(echo(old), 1)
    await bring_in()
    await saver.adelete_thread("t")
    await turns(echo(old), 1, start=1)
    shadow = ShadowSaver(old, saver, read_from)
    for _ in range(2):
        assert await log_in(shadow) is None and await ids(shadow, None) == []
        assert "--restore-deleted" in (await bring_in())["t"]
        assert "Delete it there" in (await send_out())["t"]
    await bring_in(restore_deleted=True)
    assert await log_in(shadow) == await log_in(saver) == log_of(2)


async def test_delete_takes_no_unrelated_thread_from_another_database(
    saver, old, second_old, bring_in, send_out
):
    second_url, second = second_old
    for name in ("t", "pruned"):
        for side in (old, second):
            await turns(echo(side), 1, thread(name))
    await second.aprune(["pruned"])
    await bring_in()
    await saver.aprune(["t", "pruned"], strategy="delete")
    await send_out(target=second_url)
    assert await log_in(second, "pruned") == log_of(1)
    assert await log_in(ShadowSaver(second, saver)) == log_of(1)


async def test_export_repeats_the_deletes_made_since_the_shadow_was_dropped(
    saver, old, bring_in, run, old_url
):
    for name in ("deleted", "reused", "kept"):
        await turns(echo(old), 2, thread(name))
    await bring_in()
    await turns(echo(old), 1, thread("a tenant's"))
    await log_in(ShadowSaver(old, saver.for_tenant("a"), tenant_from=lambda _: "a"), "a tenant's")
    await turns(echo(old), 1, thread("never imported"))
    await turns(echo(saver), 1, thread("deleted"), start=2)
    await saver.aprune(["deleted", "reused"], strategy="delete")
    await saver.adelete_tenant("a")
    await turns(echo(saver), 1, thread("reused"))
    assert as_json(await run("export", "--to", old_url))["deleted"] == 2
    names = "deleted", "a tenant's", "reused", "kept", "never imported"
    logs = [await log_in(old, name) for name in names]
    assert logs == [None, None, log_of(1), log_of(2), log_of(1)]


@pytest.mark.parametrize("way", ["one by one", "whole partition"])
async def test_expiry_holds_unless_the_thread_went_on_in_the_old_saver(saver, old, bring_in, way):
    if way == "whole partition":
        await only_partition_began(saver, 60)
    await put(old, on("idle"), {"log": ["a"]}, ts=days_ago(40))
    active = await put(old, on("active"), {"log": ["a"]}, ts=days_ago(40))
    await bring_in()
    await put(old, active, {"log": ["a", "b"]}, ts=days_ago(1))
    report = await saver.amaintain(ttl=timedelta(days=30))
    assert sorted(report.expired) == ["active", "idle"]
    assert bool(report.dropped) == (way == "whole partition")
    assert await bring_in() == {"idle": "deleted", "active": 2}
    shadow = ShadowSaver(old, saver)
    assert [await log_in(shadow, name) for name in ("idle", "active")] == [None, ["a", "b"]]


@pytest.fixture
async def orphan(saver, old):
    """A worker that does not shadow yet has deleted thread "t"."""
    await turns(echo(ShadowSaver(old, saver)), 2)
    await old.adelete_thread("t")


@pytest.mark.parametrize("read_from", SIDES)
async def test_copy_whose_original_is_gone_is_not_served_written_back_or_destroyed(
    orphan, saver, old, read_from
):
    shadow = ShadowSaver(old, saver, read_from)
    assert await log_in(shadow) is None
    assert await ids(shadow, None) == await ids(shadow, on()) == await ids(old, None) == []
    assert await log_in(saver) == log_of(2) and shadow.failures > 0


async def test_id_of_such_a_copy_can_be_used_again_by_every_worker(orphan, saver, old, bring_in):
    workers = [ShadowSaver(old, saver, "new"), old, ShadowSaver(old, saver, "old")]
    for turn, worker in enumerate(workers):
        assert (await turns(echo(worker), 1, start=turn))["log"] == log_of(turn + 1)
    assert await log_in(saver) == log_of(2)
    assert await bring_in() == {"t": "orphan"}
    assert "Another thread" in (await bring_in(orphans="keep"))["t"]
    await bring_in(orphans="drop")
    assert await everything(saver) == await everything(old)


@pytest.mark.parametrize(("choice", "log"), [("keep", log_of(2)), ("drop", None)])
async def test_import_names_such_copies_and_fails_until_told_what_to_do(
    orphan, saver, old, old_url, run, bring_in, choice, log
):
    await turns(echo(saver), 1, thread("our own"))
    report = as_json(await run("import", "--from", old_url), code=1)
    assert report["orphans"] == [{"tenant": None, "thread_id": "t"}]
    assert await log_in(saver) == log_of(2)
    as_json(await run("import", "--from", old_url, "--orphans", choice))
    assert await bring_in() == {}
    assert await log_in(ShadowSaver(old, saver, "new")) == await log_in(old) == log
    assert await log_in(saver, "our own") == log_of(1)


@pytest.mark.parametrize("read_from", SIDES)
async def test_delete_through_the_shadow_takes_such_a_copy(orphan, saver, old, read_from):
    await ShadowSaver(old, saver, read_from).adelete_thread("t")
    assert await ids(saver, None) == []


async def test_import_finishes_a_delete_that_missed_the_new_saver(breakable, saver, bring_in):
    shadow = await breakable("old")
    await turns(echo(shadow), 1)
    breakable.proxy.is_down = True
    breakable.proxy.cut()
    await shadow.adelete_thread("t")
    assert await bring_in() == {"t": "deleted"}
    assert await ids(saver, None) == []


@pytest.mark.parametrize("has_gone_on_here", [False, True])
async def test_export_does_not_bring_back_a_thread_that_was_deleted_in_the_target(
    in_both, saver, old, send_out, has_gone_on_here
):
    if has_gone_on_here:
        await turns(echo(saver), 1, start=2)
    await turns(echo(saver), 1, thread("new"))
    await old.adelete_thread("t")
    outcomes = await send_out()
    assert "--restore-deleted" in outcomes["t"] and await log_in(old) is None
    assert await log_in(old, "new") == log_of(1)
    assert await log_in(saver) == log_of(2 + has_gone_on_here)


async def test_export_to_empty_tables_fails_until_told_to_copy_all(
    saver, old, bring_in, run, old_url
):
    for name in ("t", "kept"):
        await turns(echo(old), 1, thread(name))
    await bring_in()
    await old.adelete_thread("kept")
    await bring_in(orphans="keep")
    await old.adelete_thread("t")
    assert (await run("export", "--to", old_url)).returncode == 1
    assert [await log_in(old, name) for name in ("t", "kept")] == [None, log_of(1)]
    assert as_json(await run("export", "--to", old_url, "--restore-deleted"))["threads"] == 2
    assert await everything(old) == await everything(saver)
