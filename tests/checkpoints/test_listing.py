import asyncio
import tracemalloc

from tests.support.checkpoints import (
    id_of,
    ids,
    listed,
    on,
    pages,
    put,
)


async def test_listing_is_by_greatest_id_across_threads_and_namespaces_and_pages(saver):
    made = []
    for number in range(600):
        config = on(f"t{number % 7 // 6}", checkpoint_ns=f"ns{number % 2}")
        made.append((config, id_of(await put(saver, config, {}, {"third": number % 3}))))
    made.reverse()
    assert await ids(saver, None) == [name for _, name in made]
    of_thread = [name for config, name in made if config["configurable"]["thread_id"] == "t0"]
    whole = {"configurable": {"thread_id": "t0"}}
    assert await ids(saver, whole) == of_thread
    one = on("t0", checkpoint_ns="ns1")
    assert await ids(saver, one) == [name for config, name in made if config == one]
    before = on("elsewhere", checkpoint_ns="other", checkpoint_id=of_thread[9])
    found = await listed(saver.alist_headers(whole, before=before, limit=300))
    assert [id_of(each.config) for each in found] == of_thread[10:310]
    assert len(await listed(saver.alist(None, filter={"third": 1}))) == 200


async def test_listing_a_long_history_takes_bounded_memory(saver, other):
    config, log = on(), pages(200)
    for step in range(1_000):
        config = await put(saver, config, {"log": [*log, step]})
    tracemalloc.start()
    steps = [each.checkpoint["channel_values"]["log"][-1] async for each in other.alist(on())]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert steps == list(range(999, -1, -1))
    assert peak < 60_000_000


async def test_listing_lets_other_tasks_run(saver):
    config = on()
    for step in range(8):
        config = await put(saver, config, {"log": [*pages(200), step]})
    turns, seen = [], set()
    async for _ in saver.alist(on()):
        seen.add(len(turns))
        asyncio.get_running_loop().call_soon(turns.append, None)
    assert len(seen) >= 4
