"""Single calls: reads, readers and removals."""

from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support.checkpoints import listed

from . import seeding
from . import workloads as w
from .floor import durable_floor
from .harness import FLOOR, OURS, POOL, SINGLE, contenders, new_id, race, sync_contenders

_NEVER_SEEN = "the same, never seen"
_NO_SAVER = {FLOOR: None}


async def reads(bench):
    bench.heading("Reads")
    cases = [
        ("tiny", w.counter(1), 0, 200),
        ("200 messages", w.chat(50), 200, 20),
        ("800 messages", w.chat(200), 800, 10),
    ]
    for size, work, messages, calls in cases:
        if not bench.wants(f"Reads, {size}"):
            continue
        async with (
            bench.database() as url,
            contenders(url, floor=False) as savers,
            AsyncHeaderSaver.from_conn_string(url, cache_bytes=0) as stranger,
            durable_floor(url, 1) as durable,
        ):
            for name in (OURS, SINGLE):
                await work(savers[name], "read")

            rebuild = await _rebuilder(savers[OURS], durable)

            async def latest(saver, _, messages=messages, rebuild=rebuild):
                if saver is None:
                    [values] = await rebuild(1)
                else:
                    values = (await saver.aget_tuple(w.on("read"))).checkpoint["channel_values"]
                assert len(values.get("messages", ())) == messages

            cold = savers | {OURS: stranger}
            for title, rivals in (f"Latest checkpoint, {size}", savers), (_NEVER_SEEN, cold):
                bench.timed_row(title, await race(rivals | _NO_SAVER, latest, 15, calls=calls))
            if messages == 800:
                await _readers(bench, cold, rebuild)
            elif not messages:
                await _small_calls(bench, savers)
                await _sync_calls(bench, url)


async def _rebuilder(saver, durable):
    """The floor of a read: a bare round trip, and the objects made from bytes that are at hand."""
    codec = saver.scope.codec
    stored = codec.dump("", (await saver.aget_tuple(w.on("read"))).checkpoint["channel_values"])

    async def rebuild(count):
        await durable.aget_tuple(w.on("read"))
        return [codec.load(stored) for _ in range(count)]

    return rebuild


async def _sync_calls(bench, url):
    async def latest(saver, _):
        assert saver.get_tuple(w.on("read"))

    async def history(saver, _):
        assert len([*saver.list(w.on("read"))]) == 3

    with sync_contenders(url) as savers:
        del savers[FLOOR]
        bench.timed_row("Sync: the latest, tiny", await race(savers, latest, 15, calls=200))
        bench.timed_row("Sync: 3 tiny checkpoints", await race(savers, history, 15, calls=100))


async def _small_calls(bench, savers):
    async def absent(saver, thread_id):
        assert await saver.aget_tuple(w.on(thread_id)) is None

    async def history(saver, _):
        assert len([each async for each in saver.alist(w.on("read"))]) == 3

    bench.timed_row("A thread that does not exist", await race(savers, absent, 15, calls=200))
    bench.timed_row("History of 3 tiny checkpoints", await race(savers, history, 15, calls=100))


async def _readers(bench, savers, rebuild):
    """The official saver has no readers, so it does what its users have to: load it all."""
    config = w.on("read")
    cursor = (await savers[OURS].aget_progress(config, "messages")).cursor

    async def history(saver, _):
        found = await (listed(saver.alist(config, limit=20)) if saver else rebuild(20))
        assert len(found) == 20

    async def headers(saver, _):
        found = getattr(saver, "alist_headers", saver.alist)(config, limit=20)
        assert len([each.metadata["step"] async for each in found]) == 20

    async def status(saver, _):
        if saver is savers[OURS]:
            values = await saver.aget_channels(config, ["status"])
        else:
            values = (await saver.aget_tuple(config)).checkpoint["channel_values"]
        assert values["status"] == "answered"

    async def poll(saver, _):
        if saver is savers[OURS]:
            assert not (await saver.aget_progress(config, "messages", after=cursor)).items
        else:
            values = (await saver.aget_tuple(config)).checkpoint["channel_values"]
            assert not values["messages"][800:]

    title = "20 checkpoints of history at 200 turns"
    bench.timed_row(title, await race(savers | _NO_SAVER, history, 7))
    bench.timed_row("`alist_headers` for those 20", await race(savers, headers, 7, calls=2))
    bench.timed_row("`aget_channels` for a status", await race(savers, status, 11, calls=30))
    bench.timed_row("`aget_progress`, idle", await race(savers, poll, 11, calls=30))


async def removals(bench):
    bench.heading("Removals", "official", "ours", "ratio")
    cases = [
        ("Prune the 200-turn chat", w.chat(200), "keep_latest", 5),
        ("Prune 6,000 checkpoints", w.counter(5_998), "keep_latest", 5),
        ("Prune 1,500 subgraph calls", w.subgraph_calls(1_500), "keep_latest", 5),
        ("Prune a 190-turn `DeltaChannel` chat", w.chat(190, w.DeltaChat), "keep_latest", 5),
        ("Prune a 5-turn chat", w.chat(5), "keep_latest", 21),
        ("Delete the 200-turn chat", w.chat(200), None, 5),
        ("Delete a 5-turn chat", w.chat(5), None, 21),
    ]
    for title, work, strategy, repeats in cases:
        if not bench.wants(title):
            continue
        async with bench.database() as url, contenders(url, floor=False) as savers:
            for name in (OURS, POOL):
                await work(savers[name], "original")
            copies = []

            async def prepare(saver, url=url, copies=copies):
                copies.append((saver, new_id()))
                await seeding.copy_thread(url, saver, "original", copies[-1][1])
                return copies[-1][1]

            async def remove(saver, thread_id, strategy=strategy):
                await (saver.aprune([thread_id]) if strategy else saver.adelete_thread(thread_id))

            times = await race(savers, remove, repeats, prepare=prepare)
            for saver, thread_id in copies:
                before, after = [await saver.aget_tuple(w.on(n)) for n in ("original", thread_id)]
                assert after.checkpoint == before.checkpoint if strategy else after is None
            bench.timed_row(title, times)
