"""Long-term memory, against the official store."""

import asyncio
import random
from contextlib import AsyncExitStack

import asyncpg
from langgraph.store.postgres.aio import AsyncPostgresStore

from langgraph_checkpoint_headers import AsyncHeaderSaver

from .harness import OURS, POOL, SINGLE, race

CALLERS, CALLS_EACH, ITEMS_PER_USER, REPEATS = 64, 20, 20, 5
DIMS = 384
TOPICS = ["food", "travel", "work", "music"]
_DICE = random.Random(0)
_VECTORS = [[_DICE.gauss(0, 1) for _ in range(DIMS)] for _ in range(997)]

# Each copies the items of user `seed` to users 0 to $1 - 1.
_COPY_ITEMS = [
    """INSERT INTO checkpoint_headers.memories
       SELECT created_at, updated_at, expires_at, ttl, false, tenant, '.users.' || n || '.',
              key, terms, value
       FROM generate_series(0, $1 - 1) n, checkpoint_headers.memories ORDER BY n""",
    """INSERT INTO store SELECT 'users.' || n, key, value, created_at, updated_at
       FROM generate_series(0, $1 - 1) n, store ORDER BY n""",
]


async def _embed(texts):
    """It takes no time, so that the stores are what is measured."""
    return [_VECTORS[sum(text.encode()) * 31 % len(_VECTORS)] for text in texts]


def _value(dice):
    text = f"Note {dice.random()}: prefers a window seat, and asks for vegetarian meals on flights."
    return {"text": text, "topic": dice.choice(TOPICS), "stars": dice.randrange(10)}


def _calls(users, by_meaning):
    """Each takes a store and dice."""

    def user(dice):
        return "users", str(dice.randrange(users))

    def put(store, dice):
        return store.aput(user(dice), str(dice.randrange(ITEMS_PER_USER)), _value(dice))

    async def get(store, dice):
        assert await store.aget(user(dice), str(dice.randrange(ITEMS_PER_USER)))

    def search(store, dice):
        if by_meaning:
            return store.asearch(user(dice), query=str(dice.random()), limit=5)
        return store.asearch(user(dice), filter={"topic": dice.choice(TOPICS)}, limit=5)

    return {"puts": put, "gets": get, "searches": search}


def _work(calls, callers, each):
    """Every store is given the same calls."""
    rounds = {}

    async def work(store, _):
        rounds[id(store)] = round = rounds.get(id(store), 0) + 1

        async def caller(dice):
            for _ in range(each):
                await dice.choice(calls)(store, dice)

        await asyncio.gather(*(caller(random.Random(f"{round} {n}")) for n in range(callers)))

    return work


async def open_stores(stack, url, index):
    enter = stack.enter_async_context
    pool = {"min_size": 10, "max_size": 10}
    saver = await enter(AsyncHeaderSaver.from_conn_string(url, min_size=10))
    stores = {
        OURS: saver.store(index=index),
        SINGLE: await enter(AsyncPostgresStore.from_conn_string(url, index=index)),
        POOL: await enter(AsyncPostgresStore.from_conn_string(url, index=index, pool_config=pool)),
    }
    for store in stores.values():
        await store.setup()
    return stores


async def seed(url, stores, users, by_meaning):
    connection = await asyncpg.connect(url)
    for store in (stores[OURS], stores[SINGLE]):
        dice = random.Random(0)
        for user in map(str, range(users)) if by_meaning else ["seed"]:
            keys = map(str, range(ITEMS_PER_USER))
            await asyncio.gather(*(store.aput(("users", user), key, _value(dice)) for key in keys))
    for copy in () if by_meaning else _COPY_ITEMS:
        await connection.execute(copy, users)
    await connection.execute("VACUUM ANALYZE")
    await connection.execute("CHECKPOINT")
    await connection.close()


async def measure(bench, title, stores, users, by_meaning):
    calls = _calls(users, by_meaning)
    mixed = list(calls.values())
    rows = {f"{CALLERS} callers, mixed": _work(mixed, CALLERS, CALLS_EACH)}
    for name, call in calls.items():
        rows[f"{CALLERS} callers, {name}"] = _work([call], CALLERS, CALLS_EACH // 4)
    rows["one caller, mixed"] = _work(mixed, 1, 150)
    if not by_meaning:
        rows["a page of namespaces"] = lambda store, _: store.alist_namespaces()
        rows["a search of all items"] = lambda store, _: store.asearch((), filter={"topic": "food"})
    for name, work in rows.items():
        await race(stores, work, 1)  # Statements are prepared, and plans settle.
        bench.timed_row(f"{title}: {name}", await race(stores, work, REPEATS))


async def memories(bench):
    bench.heading("Long-term memory", "official", "ours", "ratio")
    for title, items, by_meaning in (
        ("A thousand items", 1_000, False),
        ("A million items", 1_000_000, False),
        (f"A thousand items with vectors of {DIMS}", 1_000, True),
    ):
        if not bench.wants(title):
            continue
        index = {"dims": DIMS, "embed": _embed, "fields": ["text"]} if by_meaning else None
        async with AsyncExitStack() as stack:
            url = await stack.enter_async_context(bench.database())
            stores = await open_stores(stack, url, index)
            await seed(url, stores, items // ITEMS_PER_USER, by_meaning)
            await measure(bench, title, stores, items // ITEMS_PER_USER, by_meaning)
