import pytest

from langgraph_checkpoint_headers import InvalidInputError
from tests.support import graphs
from tests.support.checkpoints import grow, listed, on, pages, put
from tests.support.graphs import DURABILITIES, SCRIPTS, play, thread
from tests.support.proxy import proxy_to


async def test_channels_gives_those_asked_for_that_are_present(saver, other):
    first, _ = await grow(saver, 2)
    for reader in (saver, other):
        assert await reader.aget_channels(on(), ["step", "absent"]) == {"step": 2}
        assert await reader.aget_channels(first, ["log"]) == {"log": pages(1)}
        assert await reader.aget_channels(on("unknown"), ["step"]) == {}
    with pytest.raises(TypeError):
        await saver.aget_channels(on(), "step")


async def test_status_poll_idle_progress_and_headers_fetch_no_large_blob(url, saver, open_saver):
    await grow(saver, 100)
    cursor = (await saver.aget_progress(on(), "log")).cursor
    async with proxy_to(url) as proxy, open_saver(proxy.url) as reader:
        await reader.aget_channels(on("warm-up"), [])
        proxy.received = 0
        assert await reader.aget_channels(on(), ["step"]) == {"step": 100}
        assert (await reader.aget_progress(on(), "log", after=cursor)).items == []
        assert len(await listed(reader.alist_headers(on(), limit=2))) == 2
        assert proxy.received < 3_000


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_channels_and_status_agree_with_the_graph(saver, other, durability):
    for script in SCRIPTS:
        config = thread(script.__name__)

        async def compare(graph, config=config):
            state = await graph.aget_state(config)
            stored = (await graph.aget_state(state.config)).values  # With no pending writes.
            if isinstance(stored, dict):
                names = [name for name, value in stored.items() if value]
                found = await other.aget_channels(config, names, channels=graph.channels)
                assert found == {name: stored[name] for name in names}
            expected = "pending" if state.next else "done"
            expected = "error" if any(task.error for task in state.tasks) else expected
            expected = "interrupted" if state.interrupts else expected
            assert (await anext(other.alist_threads())).status == expected

        await play(script, saver, config, compare, durability=durability)


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_delta_channel_without_the_graphs_channels_raises(saver, durability):
    async def check(_):
        for _ in range(2):
            with pytest.raises(InvalidInputError, match=r"graph\.channels"):
                await saver.aget_channels(thread(), ["log"])
            with pytest.raises(InvalidInputError, match=r"graph\.channels"):
                await saver.aget_progress(thread(), "log")
            await saver.aprune(["t"])

    await play(graphs.delta_updates, saver, between=check, durability=durability)


@pytest.mark.parametrize("is_delta", [True, False])
async def test_delta_channel_that_only_an_ancestor_names_is_told_from_a_cleared_one(
    saver, is_delta
):
    counters = {"counters_since_delta_snapshot": {"log": [1, 1]}} if is_delta else {}
    config = await put(saver, on(), {}, counters)
    await saver.aput_writes(config, [("log", ["a"])], "task")
    await put(saver, config, {}, channel_versions={"log": 1})
    if is_delta:
        with pytest.raises(InvalidInputError, match=r"graph\.channels"):
            await saver.aget_channels(on(), ["log"])
    else:
        assert await saver.aget_channels(on(), ["log"]) == {}


async def names(saver, **options):
    return [each.thread_id async for each in saver.alist_threads(**options)]
