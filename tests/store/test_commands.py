"""The commands cover memories."""

import asyncio
import json
import secrets
from datetime import UTC, datetime

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import PutOp
from langgraph.store.postgres.aio import AsyncPostgresStore

from langgraph_checkpoint_headers import DecodingError
from tests.support.commands import as_json, command
from tests.support.memories import INDEX, encrypting, keys

HERE = ("acme", "notes")
OLD, NEW = encrypting(b"o" * 32), encrypting(b"n" * 32)


class _BothKeys:
    encrypt = NEW.cipher.encrypt

    def decrypt(self, name, data):
        try:
            return NEW.cipher.decrypt(name, data)
        except ValueError:
            return OLD.cipher.decrypt(name, data)


BOTH = EncryptedSerializer(_BothKeys())


@pytest.fixture
def run(url, schema):
    async def run(*arguments, code=0):
        done = await asyncio.to_thread(command, url, schema, *arguments, "--json")
        assert done.returncode == code, done.stdout + done.stderr
        return as_json(done, code) if code < 2 else done.stderr

    return run


@pytest.fixture
def there(old_url):
    return f"{old_url},public"


@pytest.fixture
async def official(there, pgvector):
    async with AsyncPostgresStore.from_conn_string(there, index=INDEX) as store:
        await store.setup()
        yield store


@pytest.fixture
def move(run, there):
    async def move(direction, *options, code=0):
        flag = "--from" if direction == "import" else "--to"
        done = await run(direction, flag, there, "--only", "memories", *options, code=code)
        return done["memories"] if code < 2 else done

    return move


async def everything(store):
    found = await store.asearch((), limit=10_000, refresh_ttl=False)
    return {(item.namespace, item.key): item.dict() for item in found}


async def scores(store, query):
    found = await store.asearch(HERE, query=query, refresh_ttl=False)
    return {item.key: round(item.score, 5) for item in found if item.score is not None}


async def test_memories_move_both_ways_with_vectors_and_times(
    run, move, there, old, official, indexed, sql
):
    await official.abatch([PutOp(("many",), str(n), {"n": n}) for n in range(600)])
    await official.aput(HERE, "plain", {"text": "one", "large": 1e20})
    await official.aput(HERE, "mortal", {"text": "two"}, ttl=60)
    await official.aput(HERE, "twice", {"texts": ["a", "b"]}, index=["texts[*]"])
    before = await everything(official), await scores(official, "one")
    expiry = "SELECT expires_at FROM {} WHERE key = 'mortal'"
    expires_at = await sql.fetchval(expiry.format("store"))

    assert (await run("import", "--from", there))["memories"] == {"copied": 603, "failed": []}
    assert (await everything(indexed), await scores(indexed, "one")) == before
    assert await sql.fetchval(expiry.format("memories")) == expires_at

    await sql.execute("DELETE FROM store")
    assert await move("export", "--restore-deleted") == {"copied": 603, "failed": []}
    assert (await everything(official), await scores(official, "one")) == before
    assert await sql.fetchval(expiry.format("store") + " AND ttl_minutes = 60") == expires_at
    assert await move("import") == {"unchanged": 603, "failed": []}


async def test_a_move_leaves_old_vectors_and_expired_items_behind(move, official, indexed):
    for store, name in ((official, "theirs"), (indexed, "ours")):
        await store.aput(HERE, name, {"text": "old"})
        await store.aput(HERE, f"expired {name}", {}, ttl=0)
    await move("export")
    for store, name in ((official, "theirs"), (indexed, "ours")):
        await store.aput(HERE, name, {"text": "new"}, index=False)
    await move("export")
    assert (await move("import"))["expired"] == 1
    assert keys(await indexed.asearch(HERE)) == ["ours", "theirs"]
    assert await scores(indexed, "old") == {}
    assert list(await scores(official, "old")) == ["theirs"]


async def test_later_writes_and_deletes_hold_on_both_sides(move, official, store):
    names = ["deleted here", "deleted there", "written here", "written there"]
    await official.abatch([PutOp(HERE, name, {"by": "first"}) for name in names])
    await move("import")
    for side, where in ((store, "here"), (official, "there")):
        await side.adelete(HERE, f"deleted {where}")
        await side.aput(HERE, f"written {where}", {"by": where})
    await official.aput(HERE, "both", {"by": "there"})
    await store.aput(HERE, "both", {"by": "here"})

    assert [each["key"] for each in (await move("import", code=1))["failed"]] == ["deleted there"]
    assert await store.aget(HERE, "deleted there")
    await move("import", "--orphans", "drop")
    await move("export")
    for side in (store, official):
        found = {item.key: item.value["by"] for item in await side.asearch(HERE)}
        assert found == {"written here": "here", "written there": "there", "both": "here"}


async def test_export_does_not_bring_back_a_memory_that_was_deleted_in_the_target(
    move, official, store
):
    for key in ("deleted", "written again"):
        await official.aput(HERE, key, {})
    await move("import")
    for key in ("deleted", "written again"):
        await official.adelete(HERE, key)
    await store.aput(HERE, "written again", {"n": 1})
    [failed] = (await move("export", code=1))["failed"]
    assert failed["key"] == "deleted" and keys(await official.asearch(HERE)) == ["written again"]


async def test_memory_that_expired_there_and_was_refreshed_here_is_no_orphan(
    move, official, store, sql
):
    await official.aput(HERE, "read often", {}, ttl=60)
    await move("import")
    await sql.execute("UPDATE shared_memories SET expires_at = now() - interval '1 minute'")
    await sql.execute("DELETE FROM store")  # As its sweeper would have, an hour later.
    assert await move("import", "--orphans", "drop") == {"failed": []}
    assert keys(await store.asearch(HERE)) == ["read often"]
    assert await move("export") == {"copied": 1, "failed": []}


async def test_a_deleted_tenants_memories_do_not_come_back(run, move, there, official, saver):
    for tenant in ("acme", "other"):
        await official.aput(("org", tenant), "k", {"of": tenant})
    assert "--tenant-label" in await run("import", "--from", there, "--tenant-from", "org", code=2)
    await move("import")
    await move("import", "--tenant-label", "2")
    assert await saver.store().asearch(()) == []
    acme = saver.for_tenant("acme").store()
    assert [item.value for item in await acme.asearch(())] == [{"of": "acme"}]

    await saver.adelete_tenant("acme")
    await move("import", "--tenant-label", "2")
    assert len((await move("import", code=1))["failed"]) == 2
    assert await acme.asearch(()) == await saver.store().asearch(()) == []
    assert (await move("export", "--all-tenants"))["deleted"] == 1
    assert await official.alist_namespaces() == [("org", "other")]


async def test_memories_imported_with_no_tenant_move_to_theirs_as_they_stand(
    move, official, saver, store
):
    names = ["deleted here", "written here", "written there"]
    await official.abatch([PutOp(HERE, name, {"by": "first"}) for name in names])
    await move("import")
    await store.adelete(HERE, "deleted here")
    for side, where in ((store, "here"), (official, "there")):
        await side.aput(HERE, f"written {where}", {"by": where})

    failed = (await move("import", "--tenant", "acme", code=1))["failed"]
    assert [each["key"] for each in failed] == keys(await store.asearch(())) == ["written here"]
    [moved] = await saver.for_tenant("acme").store().asearch(())
    assert (moved.key, moved.value) == ("written there", {"by": "there"})


async def test_tenants_memory_that_changed_gets_no_copy_without_a_tenant(move, official, store):
    await official.aput(HERE, "k", {"n": 1})
    await move("import", "--tenant", "acme")
    await official.aput(HERE, "k", {"n": 2})
    await move("import", code=1)
    assert await store.asearch(()) == []


async def test_another_item_of_the_same_name_does_not_displace_a_copy(move, official, store, sql):
    await official.aput(HERE, "k", {"of": "nobody"})
    await move("import")
    await sql.execute("DELETE FROM store")  # It now stands for another database.
    await official.aput(HERE, "k", {"of": "acme"})
    assert (await move("import", "--tenant", "acme"))["copied"] == 1
    assert (await store.aget(HERE, "k")).value == {"of": "nobody"}


async def test_export_lists_what_the_official_store_cannot_hold(move, official, saver):
    one, two = (saver.for_tenant(name).store() for name in ("one", "two"))
    for store, value in ((one, 1), (two, 2)):
        await store.aput(HERE, "same", {"n": value})
    await one.aput(HERE, "nul", {"text": "\0"})
    await one.aput(HERE, "date", {"when": datetime.now(UTC)})
    failed = (await move("export", "--all-tenants", code=1))["failed"]
    assert {(each["tenant"], each["key"]) for each in failed} == {
        ("one", "nul"),
        ("one", "date"),
        ("two", "same"),
    }
    assert [item.value for item in await official.asearch(())] == [{"n": 1}]


async def test_an_import_with_a_key_encrypts_and_asks_about_vectors(move, official, open_saver):
    await official.aput(HERE, "k", {"text": "secret"})
    with_key = "--serde", "tests.store.test_commands:NEW"
    assert "--unencrypted-vectors" in await move("import", *with_key, code=2)
    await move("import", *with_key, "--unencrypted-vectors")
    async with open_saver(serde=NEW) as saver, open_saver() as keyless:
        assert (await saver.store().aget(HERE, "k")).value == {"text": "secret"}
        with pytest.raises(DecodingError):
            await keyless.store().aget(HERE, "k")


async def test_rekey_covers_every_tenants_memories(run, open_saver, store, sql):
    await store.aput(("clear",), "k", {"n": 0})
    async with open_saver(serde=OLD) as old, open_saver(serde=NEW) as new:
        for each in (old, old.for_tenant("acme")):
            await each.store().aput(HERE, "k", {"n": 1})
        before = await old.store().aget(HERE, "k")
        rekey = "rekey", "--serde", "tests.store.test_commands:BOTH"
        assert (await run(*rekey))["memories"] == {"rekeyed": 2, "left_in_clear": 1, "failed": []}
        assert await new.store().aget(HERE, "k") == before
        assert await new.for_tenant("acme").store().asearch(HERE, filter={"n": 1})
        assert await store.aget(("clear",), "k")
        await run(*rekey, "--include-clear")
        assert await new.store().asearch(("clear",), filter={"n": 0})
    assert await sql.fetchval("SELECT count(terms) FROM memories") == 0
    wrong = await run("rekey", "--serde", "tests.store.test_commands:OLD", code=1)
    assert len(wrong["memories"]["failed"]) == 3


async def test_dump_prints_a_tenants_memories(url, schema, saver, store):
    acme = saver.for_tenant("acme").store()
    await store.aput(HERE, "k", {"of": "nobody"})
    await acme.aput(HERE, "k", {"text": "a\0b"})
    await acme.aput(HERE, "expired", {}, ttl=0)
    printed = command(url, schema, "dump", "--memories", "--tenant", "acme").stdout
    assert json.loads(printed) == {"tenant": "acme"} | (await acme.aget(HERE, "k")).dict()


async def test_status_counts_memories_and_a_downgrade_keeps_them(run, store):
    await store.aput(HERE, "k", {})
    assert "no place for memories" in await run("downgrade", "0001", code=3)
    found = await run("status")
    assert found["memories"] == 1
    assert found["memory_bytes"] > 0


@pytest.mark.single_server
async def test_a_granted_role_uses_an_index_that_the_printed_sql_made(
    run, url, schema, open_saver, pgvector, sql
):
    role = f"test_{secrets.token_hex(6)}"
    await sql.execute(f"CREATE ROLE {role}")
    try:
        await run("grant", role)
        printed = command(url, schema, "vector-sql", "--dims", "8").stdout
        await sql.execute(f"SET search_path = public; {printed}")
        async with open_saver(server_settings={"role": role}) as saver:
            store = saver.for_tenant("acme").store(index=INDEX)
            await store.setup()
            await store.aput(HERE, "k", {"text": "t"}, ttl=5)
            assert keys(await store.asearch(HERE, query="t")) == ["k"]
            assert (await saver.adelete_tenant("acme")).memories == 1
    finally:
        await sql.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
