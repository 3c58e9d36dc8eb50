"""Every shape of agent stores about what is new in it, however it is run or brought in."""

import json

import pytest

from langgraph_checkpoint_headers.switching import transfer
from langgraph_checkpoint_headers.switching.official import Official
from tests.support import shapes
from tests.support.checkpoints import encrypting, listed
from tests.support.graphs import plain, thread
from tests.support.official import everything

TURNS = 12
# The bytes of text, or of images, that are new in so many turns.
NEW_BYTES = {
    shapes.one_agent: 5_000 * TURNS,
    shapes.middlewares: 5_000 * TURNS,
    shapes.deep: 5_000 * TURNS,
    shapes.supervisor: 5_000 * TURNS,
    shapes.hand_off: 5_000 * TURNS,
    shapes.whole_state: 5_000 * TURNS,
    shapes.regenerated: 10_000 * TURNS,
    shapes.sent_state: 50_000 * TURNS,
    shapes.images: 5_000 * TURNS + 3 * 300_000,
    shapes.forks_beside_a_document: 2_000 * TURNS + 2_000_000,
    shapes.steps_beside_a_document: 1_000_000,
}
EVERY_SHAPE = pytest.mark.parametrize("shape", NEW_BYTES)
_VALUE_BYTES = """
SELECT (SELECT sum(octet_length(data)) FROM blobs) + (SELECT sum(octet_length(data)) FROM writes)
"""


async def converse(shape, *savers, turns=range(TURNS), durability="async"):
    workers = [shape(saver) for saver in savers]
    for turn in turns:
        config = {"configurable": {"thread_id": "t", "__pregel_durability": durability}}
        final = await workers[turn % len(workers)][1](turn, config)
    return final


@EVERY_SHAPE
@pytest.mark.parametrize(
    ("options", "workers"),
    [({}, 1), ({"cache_bytes": 0}, 1), ({"serde": encrypting()}, 2)],
    ids=["default", "no cache", "two encrypting workers"],
)
async def test_shape_takes_about_the_room_of_what_is_new(open_saver, sql, shape, options, workers):
    async with open_saver(**options) as first, open_saver(**options) as second:
        final = await converse(shape, *[first, second][:workers])
    async with open_saver(**options) as reader:
        stored = (await shape(reader)[0].aget_state(thread())).values
        assert plain({name: stored[name] for name in final}) == plain(final)
    # Without a cache, a message is stored both as its task's write and in the next checkpoint.
    assert await sql.fetchval(_VALUE_BYTES) < (2.2 if options else 1.4) * NEW_BYTES[shape]


@pytest.mark.parametrize("shape", [shapes.filtered_subagent, shapes.passing_prompt])
@pytest.mark.parametrize(("options", "workers"), [({}, 1), ({}, 2), ({"cache_bytes": 0}, 1)])
async def test_value_that_is_made_anew_each_turn_is_an_edit_of_its_last_form(
    open_saver, other, sql, shape, options, workers
):
    async with open_saver(**options) as first, open_saver(**options) as second:
        savers = [first, second][:workers]
        await converse(shape, *savers, turns=range(30))
        before = await sql.fetchval(_VALUE_BYTES)
        final = await converse(shape, *savers, turns=range(30, 50))
    assert await sql.fetchval(_VALUE_BYTES) - before < 4 * 5_000 * 20
    assert plain((await shape(other)[0].aget_state(thread())).values) == plain(final)
    assert len(await listed(other.alist(thread(), limit=40))) == 40


async def test_recent_value_that_is_pruned_or_damaged_keeps_no_turn_from_being_stored(
    saver, other, sql
):
    await converse(shapes.passing_prompt, saver)
    await other.aprune(["t"])
    assert await sql.fetchval("SELECT recent FROM threads") is None
    await converse(shapes.passing_prompt, saver, turns=[TURNS])
    named = json.loads(await sql.fetchval("SELECT recent FROM threads"))
    [chain] = [link[0] for name, _, link in named if name == "prompt"]
    await sql.execute("DELETE FROM blobs WHERE chain = $1", chain)
    final = await converse(shapes.passing_prompt, other, turns=[TURNS + 1])
    latest, with_prompt = await listed(saver.alist(thread(), limit=2))
    assert latest.checkpoint["channel_values"]["messages"] == final["messages"]
    assert len(json.loads(with_prompt.checkpoint["channel_values"]["prompt"])) == 3 * TURNS + 4


@EVERY_SHAPE
async def test_import_is_as_compact_as_a_live_run(saver, other, old, old_url, sql, shape):
    # With puts in the background, timing would decide in which turn edits are summed up.
    await converse(shape, saver, durability="sync")
    live = await sql.fetchval(_VALUE_BYTES)
    await saver.adelete_thread("t")
    await converse(shape, old)
    async with Official.connect(old_url) as official:
        await listed(transfer.import_threads(saver.scope, official, transfer.ImportOptions()))
    assert await sql.fetchval(_VALUE_BYTES) < 1.15 * live
    await saver.acopy_thread("t", "copy")
    assert await everything(other) == await everything(old)
    await saver.adelete_thread("t")
    await saver.aprune(["copy"], keep=3)
    kept = await shape(other)[0].aget_state(thread("copy"))
    assert plain(kept.values) == plain((await shape(old)[0].aget_state(thread())).values)
