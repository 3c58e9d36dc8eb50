"""Gets, puts, searches and their limits, with no vector index."""

import asyncio
import math
import secrets
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from uuid import UUID

import pytest
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.postgres.aio import AsyncPostgresStore

from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    DamagedDataError,
    DatabaseError,
    InputTypeError,
    InvalidInputError,
    SchemaError,
    UsageError,
)
from langgraph_checkpoint_headers.store import rows
from tests.support.memories import encrypting, keys

HERE = ("users", "u1")


class Stage(StrEnum):
    PAID = "paid"


class Colour(Enum):
    RED = "red"


def nested(depth):
    return {"in": nested(depth - 1)} if depth > 1 else {}


async def test_numbers_compare_as_numbers_at_any_depth(store):
    for n in (2, 9, 10, 100):
        await store.aput(HERE, str(n), {"n": n, "deep": {"er": {"n": n}}})
    await store.aput(HERE, "no number", {"n": "many"})
    await store.aput(HERE, "nothing", {})
    assert keys(await store.asearch(HERE, filter={"n": {"$gt": 9}})) == ["100", "10"]
    assert keys(await store.asearch(HERE, filter={"deep": {"er": {"n": {"$lt": 9}}}})) == ["2"]
    assert keys(await store.asearch(HERE, filter={"deep": {"er": {"n": 9}}})) == ["9"]


async def test_dates_and_other_objects_can_be_filtered_on(store):
    for day in (1, 2):
        moment = datetime(2026, 1, day, tzinfo=UTC)
        await store.aput(HERE, str(day), {"text": moment.isoformat(), "moment": moment})
    await store.aput(HERE, "objects", {"stage": Stage.PAID, "price": Decimal("2.5")})
    assert keys(await store.asearch(HERE, filter={"text": {"$gte": "2026-01-02"}})) == ["2"]
    assert keys(await store.asearch(HERE, filter={"moment": {"$lt": moment}})) == ["1"]
    assert keys(await store.asearch(HERE, filter={"stage": "paid", "price": 2.5})) == ["objects"]


async def test_objects_and_bounds_match_text_as_in_the_official_store(store, old_url):
    moment = datetime(2026, 3, 1, 12, tzinfo=UTC)
    first = {"id": str(UUID(int=1)), "colour": "red", "day": "2026-03-01", "name": "Olga"}
    first |= {"at": moment.isoformat(), "ids": [str(UUID(int=1))], "$schema": "v1"}
    second = {"id": str(UUID(int=2)), "colour": "blue", "day": "2025-12-31", "name": "Ada"}
    filters = [
        {"id": UUID(int=1)},
        {"ids": [UUID(int=1)]},
        {"colour": Colour.RED},
        {"day": date(2026, 3, 1)},
        {"at": moment},
        {"day": {"$gte": "2026"}},
        {"day": {"$gt": date(2026, 1, 1), "$lt": "2027"}},
        {"name": {"$gt": "Nan"}},
        {"$schema": "v1"},
    ]
    async with AsyncPostgresStore.from_conn_string(old_url) as official:
        await official.setup()
        for each in (official, store):
            await each.abatch([PutOp(HERE, "first", first), PutOp(HERE, "second", second)])
            for filter in filters:
                assert keys(await each.asearch(HERE, filter=filter)) == ["first"], filter
    assert keys(await store.asearch(HERE, filter={"id": {"$ne": UUID(int=1)}})) == ["second"]


async def test_texts_that_spell_numbers_compare_as_numbers(store):
    await store.abatch([PutOp(HERE, repr(n), {"n": n}) for n in (2, 10, "3", "11")])
    assert keys(await store.asearch(HERE, filter={"n": {"$gt": "9"}})) == ["'11'", "10"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("get", (HERE, "k")),
        ("put", (HERE, "k", {})),
        ("delete", (HERE, "k")),
        ("search", (HERE,)),
        ("list_namespaces", ()),
        ("batch", ([],)),
    ],
)
async def test_a_sync_call_on_the_event_loop_names_its_async_twin(store, name, arguments):
    with pytest.raises(UsageError, match=f"`a{name}`"):
        getattr(store, name)(*arguments)
    await asyncio.to_thread(getattr(store, name), *arguments)


async def test_a_value_comes_back_as_the_serializer_gives_it(store, other):
    value = {"z": "a\0b", "a\0": [1e20, -0.0, b"\xff"], "when": datetime.now(UTC), "nan": math.nan}
    await store.aput(HERE, "odd", value)
    assert repr((await other.store().aget(HERE, "odd")).value) == repr(value)


async def test_a_put_stores_the_value_as_it_was_at_the_call(store):
    value = {"log": [1]}
    putting = asyncio.create_task(store.aput(HERE, "k", value))
    await asyncio.sleep(0)
    value["log"].append(2)
    await putting
    assert (await store.aget(HERE, "k")).value == {"log": [1]}


@pytest.mark.single_server
async def test_a_call_that_fails_takes_no_other_with_it(store, sql):
    await sql.execute("ALTER TABLE memories ADD CHECK (key <> 'refused')")
    await store.aput(HERE, "damaged", {})
    await sql.execute("UPDATE memories SET value = 'x'")
    names = ["a", "nul", "refused", "bad\0key", "b"]
    outcomes = await asyncio.gather(
        *(store.aput(HERE, name, {"text": "\0" if name == "nul" else name}) for name in names),
        store.aget(HERE, "damaged"),
        store.aget(HERE, "absent"),
        return_exceptions=True,
    )
    failures = [outcome and type(outcome) for outcome in outcomes]
    assert failures == [None, None, DatabaseError, InvalidInputError, None, DamagedDataError, None]
    await store.adelete(HERE, "damaged")
    assert sorted(keys(await store.asearch(HERE))) == ["a", "b", "nul"]


async def test_a_cancelled_call_leaves_the_others_their_own_answers(store):
    await store.abatch([PutOp(HERE, str(n), {"n": n}) for n in range(20)])
    gets = [asyncio.create_task(store.aget(HERE, str(n))) for n in range(20)]
    for cancelled in gets[:5]:
        await asyncio.sleep(0)
        cancelled.cancel()
    assert [item.value["n"] for item in await asyncio.gather(*gets[5:])] == list(range(5, 20))


async def test_a_batch_reads_first_and_stores_all_or_nothing(store, sql):
    await store.aput(HERE, "k", {"n": 0})
    ops = [PutOp(HERE, "k", {"n": 1}), GetOp(HERE, "k"), SearchOp(HERE), PutOp(HERE, "k", {"n": 2})]
    _, got, [found], _ = await store.abatch(ops)
    assert got.value == found.value == {"n": 0}
    await sql.execute("ALTER TABLE memories ADD CHECK (key <> 'refused')")
    with pytest.raises(DatabaseError):
        await store.abatch([PutOp(HERE, "k", None), PutOp(HERE, "refused", {})])
    assert (await store.aget(HERE, "k")).value == {"n": 2}


@pytest.mark.single_server
async def test_a_put_that_waits_for_a_lock_holds_up_no_later_call(store, sql):
    await store.aput(HERE, "locked", {})
    async with sql.transaction():
        await sql.execute("SELECT FROM memories FOR UPDATE")
        waiting = asyncio.create_task(store.aput(HERE, "locked", {"n": 1}))
        assert await store.aget(HERE, "locked")
        await store.aput(HERE, "free", {})
        assert not waiting.done()
    await waiting


async def test_order_times_and_namespaces_are_the_official_stores(store, old_url):
    async def observe(store):
        names = [("a", "b"), ("a-b",), ("a",), ("a_",), ("a%",), ("ab",), ("B", "c"), ("a", "b")]
        for name in names:
            await store.aput(name, "k", {})
        return (
            [
                (item.namespace, item.created_at < item.updated_at)
                for item in await store.asearch(())
            ],
            [[item.namespace for item in await store.asearch(name)] for name in names],
            await store.alist_namespaces(),
            await store.alist_namespaces(limit=None, offset=None),
            [item.namespace for item in await store.asearch((), limit=None, offset=None)],
            await store.alist_namespaces(max_depth=1, offset=1, limit=4),
        )

    async with AsyncPostgresStore.from_conn_string(old_url) as official:
        await official.setup()
        assert await observe(store) == await observe(official)


@pytest.mark.parametrize("serde", [None, encrypting()], ids=["in clear", "encrypted"])
async def test_a_large_namespace_is_searched_whole(open_saver, serde):
    async with open_saver(serde=serde) as saver:
        store = saver.store()
        await store.abatch([PutOp(HERE, f"{n:04}", {"n": n, "tags": [n]}) for n in range(1_300)])
        await store.aput(HERE, "newest", {})
        assert keys(await store.asearch(HERE, limit=2)) == ["newest", "0000"]
        assert keys(await store.asearch(HERE, offset=1_299)) == ["1298", "1299"]
        assert keys(await store.asearch((), filter={"n": {"$gt": 1_297}}, offset=1)) == ["1299"]
        assert keys(await store.asearch(HERE, filter={"tags": [1_250]})) == ["1250"]


@pytest.mark.single_server
async def test_it_goes_on_after_its_connections_are_dropped(open_saver, sql, schema):
    async with open_saver(server_settings={"application_name": schema}) as saver:
        store = saver.store()
        await store.aput(HERE, "before", {})
        drop = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1"
        assert await sql.fetch(drop, schema)
        await store.aput(HERE, "after", {})
        assert keys(await store.asearch(HERE)) == ["after", "before"]


async def test_the_largest_item_fits_beside_the_longest_tenant(saver):
    store = saver.for_tenant(secrets.token_hex(512)).store()
    label, key = secrets.token_hex(399), secrets.token_hex(400)
    value = nested(rows.MAX_DEPTH) | {"text": "x" * (rows.MAX_ITEM_BYTES - 1_000)}
    await store.aput((label,), key, value)
    assert (await store.aget((label,), key)).value == value
    with pytest.raises(InvalidInputError, match="over the limit of 1,600"):
        await store.aput((label,), key + "x", {})


@pytest.mark.parametrize(
    ("op", "error", "says"),
    [
        (PutOp(HERE, "k", nested(101)), InvalidInputError, "100 levels"),
        (PutOp(HERE, "k", {"text": "x" * rows.MAX_ITEM_BYTES}), InvalidInputError, "limit"),
        (PutOp(HERE, "k", "text"), InputTypeError, "must be a dict"),
        (PutOp(HERE, "k", {"client": object()}), InputTypeError, "client"),
        (PutOp(HERE, "k", {}, ttl=-1), InvalidInputError, "ttl"),
        (PutOp(HERE, "k", {}, ttl=math.nan), InvalidInputError, "ttl"),
        (PutOp(HERE, "\ud800", {}), InvalidInputError, "Unicode"),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError, "periods"),
        (PutOp((), "k", {}), InvalidNamespaceError, "first label"),
        (PutOp(("langgraph", "a"), "k", {}), InvalidNamespaceError, "langgraph"),
        (SearchOp(HERE, {"$or": [{"n": 1}]}), InvalidInputError, r"'\$or' at its top"),
        (SearchOp(HERE, {"n": 1, "$and": []}), InvalidInputError, r"'\$and' at its top"),
        (SearchOp(HERE, {"$not": {"n": 1}}), InvalidInputError, r"'\$not' at its top"),
        (PutOp("users", "k", {}), InputTypeError, "tuple"),
        (SearchOp(HERE, {"n": {"$in": [1]}}), InvalidInputError, r"no operator '\$in'"),
        (SearchOp(HERE, nested(101)), InvalidInputError, "100 levels"),
        (SearchOp(HERE, "n = 1"), InputTypeError, "filter"),
        (SearchOp(HERE, limit=-1), InvalidInputError, "limit"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
async def test_bad_input_is_refused_and_nothing_is_stored(store, op, error, says):
    with pytest.raises(error, match=says):
        await store.abatch([PutOp(HERE, "fine", {}), op])
    assert await store.asearch(()) == []


async def test_it_says_to_migrate_and_its_setup_does(url, empty_schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        with pytest.raises(SchemaError, match="upgrade"):
            await saver.store().aget(HERE, "k")
        await saver.store().setup()
        assert await saver.store().aget(HERE, "k") is None
