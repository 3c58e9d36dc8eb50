"""Every shape of agent stores about what is new in it, however it is run or brought in."""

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


async def converse(shape, *savers):
    workers = [shape(saver) for saver in savers]
    for turn in range(TURNS):
        final = await workers[turn % len(workers)][1](turn, thread())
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


@EVERY_SHAPE
async def test_import_is_as_compact_as_a_live_run(saver, other, old, old_url, sql, shape):
    await converse(shape, saver)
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
