"""Search by meaning, on pgvector."""

import asyncio

import pytest
from langgraph.store.base import PutOp
from langgraph.store.postgres.aio import AsyncPostgresStore

from langgraph_checkpoint_headers import AsyncHeaderSaver, InvalidInputError, SchemaError
from langgraph_checkpoint_headers.store import search
from tests.support.databases import own_database
from tests.support.memories import INDEX, embed, encrypting, keys

HERE = ("notes",)


def notes(count, namespace=HERE):
    return [PutOp(namespace, str(n), {"text": f"{namespace} {n}", "n": n}) for n in range(count)]


async def test_pages_hold_each_item_once(indexed):
    await indexed.abatch(notes(30))
    await indexed.aput(HERE, "many", {"texts": list("abcdefghijklmnop")}, index=["texts[*]"])
    await indexed.aput(HERE, "not embedded", {"text": "q"}, index=False)
    whole = await indexed.asearch(HERE, query="q", limit=100)
    pages = [await indexed.asearch(HERE, query="q", limit=5, offset=n) for n in range(0, 40, 5)]
    assert list(map(len, pages)) == [5, 5, 5, 5, 5, 5, 2, 0]
    assert [item for page in pages for item in page] == whole
    assert (whole[-1].key, whole[-1].score) == ("not embedded", None)


@pytest.mark.parametrize("how", ["fewer texts", "index=False", "no index", "deleted"])
async def test_an_overwritten_item_is_not_found_by_its_old_text(indexed, other, how):
    await indexed.aput(HERE, "k", {"texts": ["kept", "old"]}, index=["texts[*]"])
    assert (await indexed.asearch(HERE, query="old"))[0].score == pytest.approx(1)
    if how == "deleted":
        await indexed.adelete(HERE, "k")
    writer = other.store() if how == "no index" else indexed
    await writer.aput(HERE, "k", {"texts": ["kept"]}, index=how == "fewer texts" and ["texts[*]"])
    [found] = await indexed.asearch(HERE, query="old")
    assert found.score < 0.99 if how == "fewer texts" else found.score is None


async def test_racing_puts_leave_the_winners_vectors(indexed, other):
    stores = indexed, other.store(index=INDEX)
    for _ in range(20):
        await asyncio.gather(
            *(store.aput(HERE, "k", {"text": str(n)}) for n, store in enumerate(stores))
        )
        winner = (await indexed.aget(HERE, "k")).value["text"]
        [[won], [lost]] = [
            await indexed.asearch(HERE, query=q) for q in (winner, "10"[int(winner)])
        ]
        assert won.score == pytest.approx(1) != lost.score


async def test_no_call_waits_for_another_callers_embedding(open_saver, indexed):
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    async def slow(texts):
        if texts == ["slow"]:
            has_begun.set()
            await may_end.wait()
        return embed(texts)

    async with open_saver(max_size=1) as saver:
        store = saver.store(index=INDEX | {"embed": slow})
        waiting = asyncio.create_task(store.aput(HERE, "slow", {"text": "slow"}))
        await has_begun.wait()
        await store.aput(HERE, "quick", {"text": "quick"})
        assert await store.aget(HERE, "quick")
        assert keys(await store.asearch(HERE, query="quick")) == ["quick"]
        may_end.set()
        await waiting


@pytest.mark.parametrize("distance", ["cosine", "l2", "inner_product"])
async def test_scores_are_the_official_stores(saver, pgvector, old_url, distance):
    index = INDEX | {"distance_type": distance}
    async with AsyncPostgresStore.from_conn_string(f"{old_url},public", index=index) as official:
        found = []
        for store in (official, saver.store(index=index)):
            await store.setup()
            await store.abatch(notes(8))
            found.append({item.key: item.score for item in await store.asearch(HERE, query="q")})
    assert list(found[1]) == list(found[0])
    assert found[1] == pytest.approx(found[0], abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{"m": 8}, {"kind": "ivfflat", "nlist": 4}, {"vector_type": "halfvec"}, {"kind": "flat"}],
    ids=str,
)
async def test_every_size_of_namespace_finds_its_nearest(saver, pgvector, monkeypatch, settings):
    if "vector_type" in settings and pgvector < (0, 7):
        pytest.skip("needs pgvector 0.7")
    monkeypatch.setattr(search, "_SMALL", 20)
    monkeypatch.setattr(search, "_EXACT_UP_TO", 100)
    store = saver.store(index=INDEX | {"ann_index_config": settings})
    await store.setup()
    sizes = {("small",): 10, ("middling",): 60, ("large",): 1_000}
    for namespace, size in sizes.items():
        await store.abatch(notes(size, namespace))

    def cosine(one, another):
        return sumprod(one, another) / (sumprod(one, one) * sumprod(another, another)) ** 0.5

    def sumprod(one, another):
        return sum(a * b for a, b in zip(one, another, strict=True))

    [query] = embed(["q"])
    for namespace, size in sizes.items():
        vectors = embed([op.value["text"] for op in notes(size, namespace)])
        nearest = [str(n) for n in sorted(range(size), key=lambda n: -cosine(query, vectors[n]))]
        assert keys(await store.asearch(namespace, query="q", limit=4, offset=2)) == nearest[2:6]
        farthest = {"n": int(nearest[-1])}
        assert keys(await store.asearch(namespace, query="q", filter=farthest)) == nearest[-1:]


@pytest.mark.single_server
async def test_a_large_namespace_is_searched_through_the_index(
    open_saver, indexed, sql, monkeypatch
):
    monkeypatch.setattr(search, "_EXACT_UP_TO", 100)
    await indexed.abatch(notes(3_000))
    await sql.execute("ANALYZE memory_vectors")
    async with open_saver(max_size=1) as saver:
        found = await saver.store(index=INDEX).asearch(HERE, query=f"{HERE} 7")
        await saver.scope.database.fetch_sql("SELECT pg_stat_force_next_flush()")
    assert found[0].key == "7"
    scans = "SELECT pg_stat_get_numscans('memory_vectors_hnsw_vector_cosine_ops'::regclass)"
    assert await sql.fetchval(scans) > 0


@pytest.mark.single_server
@pytest.mark.parametrize(
    ("given", "used"), [(None, ("100", "10")), (5, ("100", "10")), (400, ("400",) * 2)]
)
async def test_an_operators_wider_search_is_not_narrowed(open_saver, indexed, given, used):
    names = "hnsw.ef_search", "ivfflat.probes"

    async def widen(transaction):
        await transaction.fetch("widen_index_search")
        return await transaction.fetch_sql(
            "SELECT current_setting($1), current_setting($2)", *names
        )

    async with open_saver(server_settings=given and dict.fromkeys(names, str(given))) as saver:
        for _ in range(2):  # A setting that was made for one transaction is empty in the next.
            assert tuple(*await saver.scope.database.transact(widen)) == used


@pytest.mark.single_server
async def test_setup_works_where_the_extension_is_there_and_may_not_be_created(url, pgvector):
    async with own_database(url) as own, AsyncHeaderSaver.from_conn_string(own) as saver:
        for sql in (
            "CREATE EXTENSION vector",
            "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql "
            "AS $$ BEGIN RAISE 'only an administrator may'; END $$",
            "CREATE EVENT TRIGGER refuse ON ddl_command_start "
            "WHEN TAG IN ('CREATE EXTENSION') EXECUTE FUNCTION refuse()",
        ):
            await saver.scope.database.fetch_sql(sql)
        store = saver.store(index=INDEX)
        await store.setup()
        await store.aput(HERE, "k", {"text": "t"})
        assert (await store.asearch(HERE, query="t"))[0].score == pytest.approx(1)


async def test_a_change_of_dimensions_is_refused_with_a_way_out(indexed, other, sql):
    await indexed.aput(HERE, "k", {"text": "t"})
    longer = other.store(index={"dims": 9, "embed": lambda texts: [[1] * 9 for _ in texts]})
    for call in (longer.asearch(HERE, query="t"), longer.aput(HERE, "new", {}), longer.setup()):
        with pytest.raises(SchemaError, match="have 8 dimensions, and this index has 9") as refusal:
            await call
    for statement in str(refusal.value).splitlines()[1:]:
        await sql.execute(statement)
    await longer.setup()
    await longer.aput(HERE, "new", {})
    assert keys(await longer.asearch(HERE, query="t")) == ["new", "k"]


@pytest.mark.parametrize(
    ("vectors", "says"),
    [([[1] * 3], "3 dimensions"), ([[float("nan")] * 8], "NaN"), ([], "0 vectors for 1")],
)
async def test_a_wrong_answer_of_the_model_stores_nothing(saver, indexed, vectors, says):
    with pytest.raises(InvalidInputError, match=says):
        await saver.store(index=INDEX | {"embed": lambda _: vectors}).aput(HERE, "k", {"text": "t"})
    assert await indexed.aget(HERE, "k") is None


async def test_a_vector_of_zeros_scores_nothing(saver, indexed):
    store = saver.store(index=INDEX | {"embed": lambda _: [[1e-60] + [0] * 7]})
    await store.aput(HERE, "k", {"text": "t"})
    assert (await indexed.asearch(HERE, query="t"))[0].score == 0


async def test_an_index_beside_a_key_must_be_asked_for(open_saver):
    async with open_saver(serde=encrypting()) as saver:
        with pytest.raises(InvalidInputError, match="unencrypted_vectors=True"):
            saver.store(index=INDEX)


@pytest.mark.single_server
async def test_only_an_index_needs_pgvector_and_many_may_set_it_up(url, pgvector):
    async with own_database(url) as own, AsyncHeaderSaver.from_conn_string(own) as saver:
        plain, indexed = saver.store(), saver.store(index=INDEX)
        await plain.setup()
        await plain.aput(HERE, "plain", {"text": "t"})
        assert keys(await plain.asearch(HERE, query="ignored")) == ["plain"]
        assert not await saver.scope.database.fetch_sql(
            "SELECT FROM pg_type WHERE typname = 'vector'"
        )
        with pytest.raises(SchemaError, match=r"store\.setup\(\)"):
            await indexed.aput(HERE, "k", {"text": "t"})
        await asyncio.gather(*(indexed.setup() for _ in range(8)))
        await indexed.aput(HERE, "k", {"text": "t"})
        assert keys(await indexed.asearch(HERE, query="t")) == ["k", "plain"]
