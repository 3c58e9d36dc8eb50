import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import TASKS
from langgraph.types import Command

from langgraph_checkpoint_headers import SchemaError
from langgraph_checkpoint_headers.storage.planning import Planner
from langgraph_checkpoint_headers.storage.values import Value
from langgraph_checkpoint_headers.switching.official import Official
from langgraph_checkpoint_headers.threads.locking import Locked
from tests.support import graphs
from tests.support.checkpoints import (
    decoded_bytes,
    encrypting,
    grow,
    ids,
    listed,
    on,
    pages,
    put,
    row_counts,
    values,
)
from tests.support.commands import as_json
from tests.support.graphs import DURABILITIES, echo, log_of, play, state_of, thread, turns
from tests.support.official import everything, open_official

SCRIPTS = [script for script in graphs.SCRIPTS if script is not graphs.transcript]


class Switch(InMemorySaver):
    """Stands for whichever saver the application uses at the moment."""

    def use(self, saver):
        for name in ("aget_tuple", "alist", "aput", "aput_writes", "aget_delta_channel_history"):
            setattr(self, name, getattr(saver, name))
        self.get_next_version, self.current = saver.get_next_version, saver


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("script", SCRIPTS)
async def test_thread_moved_after_every_call_goes_on_like_its_twin(
    saver, old, bring_in, send_out, script, durability
):
    switch = Switch()
    switch.use(old)

    async def move(_):
        transferring, target = (bring_in, saver) if switch.current is old else (send_out, old)
        assert (await transferring())["t"] > 0
        assert await transferring() == {"t": 0}
        assert await everything(saver) == await everything(old)
        switch.use(target)

    moved = await play(script, switch, between=move, durability=durability)
    assert moved == await play(script, InMemorySaver(), durability=durability)


@pytest.mark.parametrize("script", SCRIPTS)
async def test_pruned_thread_moves_both_ways(saver, old, bring_in, send_out, script):
    switch = Switch()
    switch.use(old)

    async def prune_and_move(_):
        source = switch.current
        transferring, target = (bring_in, saver) if source is old else (send_out, old)
        await source.aprune(["t"])
        await target.adelete_thread("t")
        assert (await transferring(restore_deleted=True))["t"] > 0
        switch.use(target)

    assert await play(script, switch, between=prune_and_move) == await play(script, InMemorySaver())


async def test_import_keeps_times_and_status_and_is_no_activity(saver, old, bring_in):
    began = datetime(2020, 1, 1, tzinfo=UTC)
    first = await put(old, on("aged"), {"n": 1}, ts=began.isoformat())
    last = await put(old, first, {"n": 2}, ts=(began + timedelta(days=9)).isoformat())
    await old.aput_writes(last, [("x", 1)], "task")
    await turns(graphs.asking(old), 1, thread("asking"))
    await turns(echo(old, interrupt_before=["reply"]), 1, thread("breakpoint"))
    await bring_in()
    found = {each.thread_id: each async for each in saver.alist_threads()}
    assert (found["aged"].created_at, found["aged"].updated_at - began) == (
        began,
        timedelta(days=9),
    )
    assert (found["asking"].status, found["breakpoint"].status) == ("interrupted", "pending")
    assert (await saver.amaintain(ttl=timedelta(days=30))).expired == ["aged"]


async def test_import_takes_inline_values_and_pre_v4_sends_and_drops_credentials(
    saver, old, bring_in
):
    inline = {"text": "a", "none": None, "yes": True, "large": 1e20, "small": 0.5}
    parent = await put(old, on(api_key="secret", user_id="u1"), inline, v=3, pending_sends=[])
    await old.aput_writes(parent, [(TASKS, "send")], "task")
    await put(old, parent, inline, v=3)
    await bring_in()
    assert await values(saver, on()) == await values(old, on()) == inline | {TASKS: ["send"]}
    assert (await saver.aget_tuple(parent)).metadata == {"user_id": "u1"}


async def test_import_takes_a_thread_that_langgraph_js_wrote(saver, old, sql, bring_in):
    written = json.loads(
        (Path(__file__).parents[1] / "fixtures/javascript_thread.json").read_text()
    )
    for table, rows in written.items():
        await sql.execute(
            f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1)",
            json.dumps(rows),
        )
    assert (await bring_in())["js"] > 0
    assert await everything(saver, "js") == await everything(old, "js")
    assert (await anext(saver.alist_threads())).status == "interrupted"
    asked = {"config": (await old.aget_tuple(thread("js"))).config, "channels": ["log"]}
    expected = await old.aget_delta_channel_history(**asked)
    assert expected["log"]["writes"] and "seed" in expected["log"]
    for _ in range(2):
        await saver.aprune(["js"])
        assert await saver.aget_delta_channel_history(**asked) == expected


async def test_encrypted_thread_needs_its_key_and_stays_encrypted(
    open_saver, old_url, sql, bring_in, send_out
):
    async with open_official(old_url, encrypting()) as old, open_saver(serde=encrypting()) as ours:
        await put(old, on(), {"log": ["my PIN is 8841"], "inline": "my PIN is 8841"})
        await put(old, on("plain"), {"n": 1})
        outcomes = await bring_in()
        assert "--serde" in outcomes["t"] and outcomes["plain"] == 1
        async with open_saver(serde=encrypting(b"w" * 32)) as wrong:
            assert "decrypted" in (await bring_in(wrong))["t"]
        assert (await bring_in(ours))["t"] == 1
        assert await values(ours, on()) == await values(old, on())
        assert b"PIN" not in await decoded_bytes(sql)
        await put(ours, on("back"), {"log": ["my PIN is 1234"], "text": "my PIN is 1234"})
        await send_out(ours)
        assert await values(old, on("back")) == await values(ours, on("back"))
        assert not await sql.fetch("SELECT FROM checkpoints WHERE checkpoint::text ~ '1234\"'")


async def test_import_builds_none_of_the_applications_objects(saver, old, bring_in, monkeypatch):
    async def stop_at_the_sends(graph):
        await graph.ainvoke({"log": []}, thread(), interrupt_before=["work"])

    await play(graphs.sends_and_join, old, between=stop_at_the_sends)
    monkeypatch.setattr(type(saver._codec), "load", None)
    assert (await bring_in())["t"] > 0
    assert (await anext(saver.alist_threads())).status == "pending"


async def test_tenants_come_from_metadata_and_go_back_one_at_a_time(saver, old, bring_in, send_out):
    await put(old, await put(old, on("a", org="acme"), {"n": 1}), {"n": 2})
    await put(old, on("b", org="beta"), {})
    await put(old, on("nobody's"), {})
    for org in ("acme", "beta"):
        await put(old, on("shared", org=org), {})
    outcomes = await bring_in(tenant_key="org")
    assert "0 values" in outcomes["nobody's"] and "2 values" in outcomes["shared"]
    assert await values(saver.for_tenant("acme"), on("a")) == {"n": 2}
    assert await ids(saver, None) == []
    assert await send_out(saver.for_tenant("beta")) == {"b": 0}


async def test_second_import_does_not_revive_what_was_pruned(saver, old, bring_in):
    await turns(echo(old, graphs.DeltaLog), 5)
    await bring_in()
    await saver.aprune(["t"])
    assert await bring_in() == {"t": 0}
    await turns(echo(old, graphs.DeltaLog), 1, start=5)
    await bring_in()
    assert len(await ids(saver, on())) == 4
    assert (await state_of(echo(saver, graphs.DeltaLog)))[0]["log"] == log_of(6)


async def test_unrelated_threads_of_one_id_are_not_mixed(saver, old, bring_in, send_out):
    await put(old, on(), {"n": 1})
    await put(saver, on(), {"n": 2})
    assert "Another thread" in (await bring_in())["t"]
    assert "Another thread" in (await send_out())["t"]
    assert (await values(old, on()), await values(saver, on())) == ({"n": 1}, {"n": 2})


async def test_thread_that_reads_back_wrong_is_listed_and_not_kept(old, sql, bring_in, monkeypatch):
    await grow(old, 3)
    store = Planner.store
    monkeypatch.setattr(
        Planner, "store", lambda *given: store(*given[:3], Value("bytes", b"x"), [])
    )
    assert "read back differently" in (await bring_in())["t"]
    assert not any((await row_counts(sql)).values())


async def test_thread_pruned_in_the_source_meanwhile_is_read_again(
    saver, old, bring_in, monkeypatch
):
    await turns(echo(old, graphs.DeltaLog), 5)
    store = Locked.write

    async def prune_once(*arguments):
        monkeypatch.undo()
        await store(*arguments)
        await old.aprune(["t"])

    monkeypatch.setattr(Locked, "write", prune_once)
    await bring_in()
    assert await everything(saver) == await everything(old)


async def test_thread_pruned_while_its_group_is_copied_is_copied_again(
    saver, old, bring_in, monkeypatch
):
    for name in "ab":
        await turns(echo(old), 3, thread(name))
    store = Locked.write

    async def prune_once(*arguments):
        monkeypatch.undo()
        await store(*arguments)
        await old.aprune(["a", "b"])

    monkeypatch.setattr(Locked, "write", prune_once)
    assert await bring_in() == {"a": 1, "b": 1}
    assert await everything(saver, "a") == await everything(old, "a")


async def test_short_threads_are_read_from_the_source_in_groups(old, other, bring_in, monkeypatch):
    names = ['a "quoted", {odd} \\ id', "NULL", " é ", *map(str, range(27))]
    for name in names:
        await turns(echo(old), 1, thread(name))
    queries, fetch = [], Official.fetch

    def note(self, name, **arguments):
        queries.append(name)
        return fetch(self, name, **arguments)

    monkeypatch.setattr(Official, "fetch", note)
    assert min((await bring_in()).values()) > 0
    await turns(echo(old), 1, thread("NULL"), 1)
    assert [name for name, copied in (await bring_in()).items() if copied] == ["NULL"]
    assert len(queries) < len(names)
    for name in names:
        assert await everything(other, name) == await everything(old, name)


async def test_thread_at_fault_fails_alone_in_its_group(old, other, sql, bring_in):
    for name in "abc":
        await turns(echo(old), 1, thread(name))
    await sql.execute(
        """UPDATE checkpoints SET checkpoint = checkpoint || '{"channel_versions": 5}'
           WHERE thread_id = 'b'"""
    )
    outcomes = await bring_in()
    assert [type(outcomes[name]) for name in "abc"] == [int, str, int]
    assert sorted([each.thread_id async for each in other.alist_threads()]) == ["a", "c"]


async def test_killed_import_can_be_run_again_on_a_read_only_source(
    url, schema, saver, old, old_url
):
    await asyncio.gather(*(grow(old, 20, on(str(number))) for number in range(40)))
    source = f"{old_url}%20-cdefault_transaction_read_only%3Don"
    command = [sys.executable, "-m", "langgraph_checkpoint_headers.cli", "import", "--json"]
    command += ["--from", source, "--url", url, "--schema", schema]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not await listed(saver.alist_threads(limit=1)):
            await asyncio.sleep(0.002)
        first.kill()
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["threads"] == 40 and 0 < report["unchanged"] < 40
    assert report["bytes_after"] < report["bytes_before"] / 3
    assert await values(saver, on("39")) == {"log": pages(20), "step": 20}


async def test_export_refuses_a_transcript_by_name_and_goes_on(saver, old, send_out):
    await play(graphs.transcript, saver)
    await turns(graphs.asking(saver), 1, thread("other"))
    assert "'messages' is a TranscriptChannel" in (await send_out())["t"]
    assert await ids(old, thread()) == []
    await graphs.asking(old).ainvoke(Command(resume="a"), thread("other"))
    final = await graphs.asking(old).ainvoke(Command(resume="b"), thread("other"))
    assert final["log"] == ["turn 0", "a", "b"]


async def test_export_refuses_two_values_under_one_version(saver, old, send_out):
    parent = await put(saver, on(), {"log": []}, channel_versions={"log": 1})
    await put(saver, parent, {"log": ["a"]}, channel_versions={"log": 2})
    assert await send_out() == {"t": 2}
    await put(saver, parent, {"log": ["b"]}, channel_versions={"log": 2})
    assert "two values at version 2" in (await send_out())["t"]
    assert len(await ids(old, on())) == 2


async def test_older_checkpoint_imported_later_does_not_displace_the_head(
    saver, old, bring_in, open_saver
):
    head = await put(old, on(), {}, {"user_id": "new"}, id="2")
    await bring_in()
    await put(old, on(), {}, {"user_id": "old", "plan": "free"}, id="1")
    assert await bring_in() == {"t": 1}
    assert (await anext(saver.alist_threads())).metadata == {"user_id": "new", "plan": "free"}
    async with open_saver(on_conflict="raise") as strict:
        await put(strict, head, {}, id="3")


async def test_import_lists_the_metadata_that_it_left_out_and_keeps_what_it_is_told_to(
    saver, old, run, old_url
):
    given = {"account_key": "A-17", "page_token": "p2", "service": {"password": "x", "port": 1}}
    await put(old, on(openai_api_key="sk-1"), {}, given)
    report = as_json(await run("import", "--from", old_url, "--keep-metadata", "account_key"))
    assert report["dropped_metadata"] == ["openai_api_key", "page_token", "password"]
    kept = (await saver.aget_tuple(on())).metadata
    assert kept == {"account_key": "A-17", "service": {"port": 1}}


async def test_tables_of_an_old_official_saver_are_refused_with_the_cure(old, sql, bring_in):
    await sql.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    with pytest.raises(SchemaError, match=r"task_path.*Upgrade.*setup\(\)"):
        await bring_in()
