"""Time to live, tenants and keys."""

from datetime import timedelta

import pytest
from langgraph.store.base import PutOp

from langgraph_checkpoint_headers import DecodingError
from langgraph_checkpoint_headers.store import upkeep
from tests.support.memories import INDEX, encrypting, keys

HERE = ("notes",)


async def let_pass(sql, seconds):
    earlier = "timezone('UTC', timezone('UTC', expires_at) - $1::interval)"
    await sql.execute(f"UPDATE memories SET expires_at = {earlier}", timedelta(seconds=seconds))


@pytest.mark.parametrize("how", ["get", "search"])
async def test_a_read_gives_an_item_of_24_seconds_24_more(saver, sql, how):
    store = saver.store(ttl={"default_ttl": 0.4})

    async def read(**options):
        if how == "get":
            return await store.aget(HERE, "k", **options)
        return next(iter(await store.asearch(HERE, **options)), None)

    await store.aput(HERE, "k", {})
    first = await read()
    for _ in range(3):
        await let_pass(sql, 14)
        assert await read() == first
    await let_pass(sql, 14)
    assert await read(refresh_ttl=False)
    await let_pass(sql, 14)
    assert await read() is None


async def test_an_expired_item_is_gone_before_it_is_swept(indexed, sql):
    await indexed.aput(HERE, "k", {"text": "t"}, ttl=1)
    await let_pass(sql, 61)
    assert await indexed.aget(HERE, "k") is None
    for query in (None, "t"):
        for limit in (10, 10_000):
            assert await indexed.asearch(HERE, query=query, limit=limit) == []
    assert await indexed.alist_namespaces() == []
    assert [item async for item in upkeep.items(indexed.scope)] == []
    await indexed.aput(HERE, "k", {})
    await let_pass(sql, 10**6)
    new = await indexed.aget(HERE, "k")
    assert new.created_at == new.updated_at


async def test_maintenance_sweeps_what_has_expired(saver, indexed, sql):
    acme = saver.for_tenant("acme")
    for store in (indexed, acme.store(index=INDEX), saver.for_tenant("other").store(index=INDEX)):
        for key, ttl in {"short": 1, "long": 5, "endless": None}.items():
            await store.aput(HERE, key, {"text": key}, ttl=ttl)
    await let_pass(sql, 61)
    assert (await saver.amaintain(dry_run=True)).expired_memories == 3
    assert (await acme.amaintain()).expired_memories == 1
    assert (await saver.amaintain()).expired_memories == 2
    for table in ("memories", "memory_vectors"):
        left = [key for [key] in await sql.fetch(f"SELECT key FROM {table} ORDER BY key")]
        assert left == ["endless"] * 3 + ["long"] * 3


async def test_tenants_keep_their_memories_apart_and_take_them_along(saver, indexed, sql):
    stores = {name: saver.for_tenant(name).store(index=INDEX) for name in ("acme", "other")}
    for name, store in (stores | {"none": indexed}).items():
        await store.aput((name,), "k", {"text": name})
        await store.aput(HERE, "k", {"text": name})
    await stores["acme"].abatch([PutOp(("many",), str(n), {}) for n in range(600)])
    assert [name async for name in saver.alist_tenants()] == ["acme", "other"]
    assert len([item async for item in upkeep.items(stores["acme"].scope)]) == 602
    assert await stores["other"].alist_namespaces() == [HERE, ("other",)]

    assert (await saver.adelete_tenant("acme")).memories == 602
    assert await stores["acme"].asearch(()) == []
    assert await sql.fetchval("SELECT count(*) FROM memory_vectors") == 4
    assert (await stores["other"].aget(HERE, "k")).value == {"text": "other"}
    assert [item.value["text"] for item in await indexed.asearch((), query="acme")] == ["none"] * 2
    assert [name async for name in saver.alist_tenants()] == ["other"]


async def test_a_key_leaves_nothing_of_a_value_in_clear(open_saver, store, sql):
    async with open_saver(serde=encrypting()) as saver:
        await saver.store().aput(HERE, "k", {"pin": "secret"})
        assert keys(await saver.store().asearch(HERE, filter={"pin": "secret"})) == ["k"]
    [row] = await sql.fetch("SELECT value, terms FROM memories")
    assert b"secret" not in row["value"]
    assert row["terms"] is None
    with pytest.raises(DecodingError, match=r"memory 'k' in \('notes',\).* encrypted"):
        await store.asearch(HERE, filter={"pin": "secret"})
