import asyncio
import enum
import json
import pickle

import asyncpg
import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS

from langgraph_checkpoint_headers import AsyncHeaderSaver, CheckpointRemovedError
from tests.support.checkpoints import (
    checkpoint,
    grow,
    ids,
    listed,
    on,
    pages,
    put,
    values,
)
from tests.support.graphs import echo, turns
from tests.support.proxy import proxy_to


async def test_state_is_serialized_before_the_first_await(saver, other):
    state, written = {"log": ["a"], "raw": bytearray(b"a")}, ["a"]
    calls = asyncio.gather(
        put(saver, on(), state, id="1"),
        saver.aput_writes(on(checkpoint_id="1"), [("log", written)], "task"),
    )
    await asyncio.sleep(0)
    for each in (state["log"], written):
        each.append("b")
    state["raw"][0] = 0
    await calls
    saved = await other.aget_tuple(on())
    assert saved.checkpoint["channel_values"] == {"log": ["a"], "raw": bytearray(b"a")}
    assert saved.pending_writes == [("task", "log", ["a"])]


async def test_reads_share_no_objects(saver):
    await put(saver, on(), {"log": [{"a": 1}]}, {"tags": ["x"]})
    first = await saver.aget_tuple(on())
    first.checkpoint["channel_values"]["log"][0].clear()
    first.metadata["tags"].clear()
    second = await saver.aget_tuple(on())
    assert second.checkpoint["channel_values"] == {"log": [{"a": 1}]}
    assert second.metadata == {"tags": ["x"]}


async def test_scalar_changed_without_a_new_version_is_stored(saver, other):
    first = checkpoint({"status": "a"})
    config = await saver.aput(on(), first, {}, first["channel_versions"])
    await saver.aput(config, first | {"id": "z", "channel_values": {"status": "b"}}, {}, {})
    assert await values(other, on()) == {"status": "b"}


async def test_channel_outside_new_versions_is_stored_if_the_parent_has_another_version(
    saver, other
):
    config = await put(saver, on(), {"log": ["parent"]})
    await saver.aput(config, checkpoint({"log": ["copy"]}), {}, {})
    assert await values(other, on()) == {"log": ["copy"]}


async def test_absent_none_and_empty_are_three_things(saver, other):
    given = {"none": None, "bytes": b"", "text": "", "list": []}
    made = checkpoint(given, channel_versions={"absent": 1, "none": 2.5, "text": "3"})
    await saver.aput(on(), made, {}, made["channel_versions"])
    assert (await other.aget_tuple(on())).checkpoint == made


async def test_unknown_keys_of_a_checkpoint_come_back(saver, other):
    made = checkpoint({}, pending_sends=[{"node": "a"}], from_the_future={"a": 1})
    await saver.aput(on(), made, {}, {})
    assert (await other.aget_tuple(on())).checkpoint == made


async def test_parent_need_not_be_stored_and_ids_sort_by_bytes(saver):
    config = on(checkpoint_id="never stored")
    for name in ("a", "é", "B", "10", "9"):
        config = await put(saver, config, {"name": name}, id=name)
    assert await ids(saver, on()) == ["é", "a", "B", "9", "10"]
    assert await values(saver, on()) == {"name": "é"}


async def test_cached_parent_that_another_process_replaced_is_not_built_on(saver, other):
    first = checkpoint({"log": pages(3)}, "1")
    config = await saver.aput(on(), first, {}, first["channel_versions"])
    await put(other, on(), {"log": ["replaced"]}, id="1")
    await other.aprune(["t"])
    await saver.aput(config, first | {"id": "2"}, {}, {})
    assert await values(other, on()) == {"log": pages(3)}
    assert await values(saver, config) == {"log": ["replaced"]}


async def test_cache_is_not_served_after_a_delete_and_a_reuse_of_the_ids(saver, other):
    await put(saver, on(), {"log": ["old"]}, id="1")
    await other.adelete_thread("t")
    assert await values(saver, on()) is None
    await put(other, on(), {"log": ["new"]}, id="1")
    assert await values(saver, on()) == {"log": ["new"]}


async def test_delta_put_whose_parent_is_missing_is_refused(saver):
    counters = {"counters_since_delta_snapshot": {"log": [1, 1]}}
    with pytest.raises(CheckpointRemovedError, match="Nothing was stored"):
        await put(saver, on(checkpoint_id="gone"), {}, counters, channel_versions={"log": 1})
    assert await listed(saver.alist_threads()) == []


async def test_writes_can_arrive_before_their_thread_and_come_in_replay_order(saver):
    config = on(checkpoint_id="1")
    await saver.aput_writes(config, [("x", "late")], "a", "~2")
    await saver.aput_writes(config, [("x", "early"), ("y", "second")], "z", "~1")
    assert await saver.aget_tuple(on()) is None
    await put(saver, on(), {}, id="1")
    found = (await saver.aget_tuple(on())).pending_writes
    assert [value for _, _, value in found] == ["early", "second", "late"]


async def test_regular_slot_keeps_its_first_value_and_special_ones_their_last(saver):
    config = await put(saver, on(), {})
    await asyncio.gather(
        *(
            saver.aput_writes(config, [("x", n), (RESUME, n), (INTERRUPT, n), (ERROR, n)], "task")
            for n in range(3)
        )
    )
    found = {name: value for _, name, value in (await saver.aget_tuple(on())).pending_writes}
    assert found == {"x": 0, RESUME: 2, INTERRUPT: 2, ERROR: 2}


async def test_pre_v4_sends_are_the_parents_writes_also_after_two_prunes(saver):
    parent = await put(saver, on(), {"a": 1}, v=3)
    await saver.aput_writes(parent, [(TASKS, "send"), ("a", "not a send")], "task")
    await put(saver, parent, {"a": 2}, v=3)
    for _ in range(3):
        assert await values(saver, on()) == {"a": 2, TASKS: ["send"]}
        assert (await anext(saver.alist(on()))).checkpoint["channel_values"][TASKS] == ["send"]
        assert (await anext(saver.alist_threads())).status == "pending"
        await saver.aprune(["t"])


def test_versions_continue_in_kind():
    next_version = AsyncHeaderSaver.get_next_version
    assert next_version(None, f"{41:032}.0.123").startswith(f"{42:032}.")
    assert next_version(None, None) != next_version(None, None)
    assert next_version(None, 3) == 4 and 2 <= next_version(None, 1.5) < 3


async def test_each_read_and_write_is_one_round_trip_and_parallel_writes_share_one(url, open_saver):
    async with open_saver() as other:
        await grow(other, 3, on("never seen"))
    async with proxy_to(url) as proxy, open_saver(proxy.url) as saver:
        config = (await grow(saver, 2))[-1]
        await saver.aget_tuple(config)
        for call in (
            lambda: put(saver, config, {"log": pages(3)}),
            lambda: saver.aget_tuple(on()),
            lambda: saver.aget_tuple(on("never seen")),
            lambda: listed(saver.alist(on())),
            lambda: saver.aget_delta_channel_history(config=config, channels=["x"]),
            lambda: asyncio.gather(*(saver.aput_writes(config, [("x", n)], n) for n in "abcdef")),
        ):
            proxy.requests.clear()
            await call()
            assert len(proxy.requests) == 1


@pytest.mark.parametrize("module", [json, pickle])
async def test_custom_serializer_is_used_for_every_value(open_saver, module):
    class Custom:
        def dumps_typed(self, value):
            data = module.dumps(value)
            return module.__name__, data if isinstance(data, bytes) else data.encode()

        def loads_typed(self, typed):
            assert typed[0] == module.__name__
            return module.loads(typed[1])

    async with open_saver(serde=Custom()) as saver, open_saver(serde=Custom()) as other:
        await grow(saver, 5)
        assert await values(other, on()) == {"log": pages(5), "step": 5}


async def test_saver_works_on_the_applications_own_pool_and_gives_it_back(url, schema):
    async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
        saver = AsyncHeaderSaver(pool, schema=schema)
        await grow(saver, 10)
        async for _ in saver.alist(on()):
            assert pool.get_idle_size() == 1
        assert (await saver.aprune(["t"])).checkpoints == 9


@pytest.mark.parametrize("size", [1, 300], ids=["small", "large"])
async def test_list_changed_without_a_new_version_reads_the_same_warm_and_cold(
    saver, other, open_saver, size
):
    found = []
    async with open_saver(cache_bytes=0) as cold:
        for name, writer in ("warm", saver), ("cold", cold):
            first = checkpoint({"log": pages(size)})
            config = await saver.aput(on(name), first, {}, first["channel_versions"])
            changed = first | {"id": "z", "channel_values": {"log": ["changed"]}}
            await writer.aput(config, changed, {}, {})
            found.append(await values(other, on(name)))
    assert found == [{"log": pages(size)}] * 2


class Stage(enum.Enum):
    PAID = "paid"


@pytest.mark.parametrize("cache_bytes", [0, 10**6])
async def test_worker_that_lacks_a_class_leaves_its_values_as_they_are(open_saver, cache_bytes):
    knowing = JsonPlusSerializer(allowed_msgpack_modules=[(__name__, "Stage")])
    lacking = JsonPlusSerializer(allowed_msgpack_modules=[])
    async with (
        open_saver(serde=knowing) as saver,
        open_saver(serde=lacking, cache_bytes=cache_bytes) as without,
    ):
        await echo(saver).ainvoke({"log": [], "goal": Stage.PAID}, on())
        assert (await turns(echo(without), 1))["goal"] != Stage.PAID
        assert (await values(saver, on()))["goal"] is Stage.PAID


async def test_value_is_no_edit_of_one_in_another_group(saver, other):
    inner = await put(other, on(checkpoint_ns="inner"), {"log": ["small"]})
    await put(saver, on(), {"log": pages(9)})  # It knows of no group yet, and so starts one.
    await put(saver, inner, {"log": pages(10)})
    assert await values(other, on(checkpoint_ns="inner")) == {"log": pages(10)}


async def test_cached_parent_is_not_built_on_once_a_read_has_shown_a_change(saver, other):
    head = (await grow(saver, 5))[-1]
    await other.aprune(["t"])
    assert await saver.aget_tuple(on(checkpoint_ns="absent")) is None
    await put(saver, head, {"log": pages(6)})
    assert await values(other, on()) == {"log": pages(6)}
