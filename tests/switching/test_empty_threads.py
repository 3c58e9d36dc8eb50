"""A thread that was made before its first run keeps its metadata through every step."""

import pytest

from langgraph_checkpoint_headers import ShadowSaver
from tests.support.checkpoints import ids
from tests.support.graphs import echo, log_of, state_of, thread, turns

LABELS = {"user_id": "u1", "title": "New chat"}
EITHER_SIDE = pytest.mark.parametrize("read_from", ["old", "new"])


@pytest.fixture(autouse=True)
async def empty_thread(saver):
    await saver.aupdate_thread("t", metadata=LABELS, create=True)


@EITHER_SIDE
async def test_shadow_serves_an_empty_thread(saver, other, old, read_from):
    shadow = ShadowSaver(old, saver, read_from, compare=True)
    await shadow.aprune(["t"])
    await turns(echo(shadow), 2)
    assert (await state_of(echo(old)))[0] == (await state_of(echo(other)))[0] == {"log": log_of(2)}
    assert (await other.aget_thread("t")).metadata == LABELS
    assert (shadow.failures, shadow.differences) == (0, 0)


@EITHER_SIDE
async def test_shadow_deletes_an_empty_thread(saver, other, old, read_from):
    await ShadowSaver(old, saver, read_from).adelete_thread("t")
    assert await other.aget_thread("t") is None


async def test_import_and_export_keep_it_in_place_of_a_deleted_thread(
    saver, other, old, bring_in, send_out
):
    assert await send_out() == {"t": "nothing"}
    await turns(echo(old), 1)
    await bring_in()
    assert (await other.aget_thread("t")).metadata == LABELS
    await saver.adelete_thread("t")
    await saver.aupdate_thread("t", metadata=LABELS, create=True)
    assert await bring_in() == await send_out() == {"t": "deleted"}
    assert await ids(old, None) == [] and (await other.aget_thread("t")).metadata == LABELS


@pytest.mark.parametrize("filled_by", ["import", "shadow"])
async def test_later_delete_in_the_old_saver_holds(saver, old, bring_in, filled_by):
    await turns(echo(old if filled_by == "import" else ShadowSaver(old, saver)), 1)
    await bring_in()
    await old.adelete_thread("t")
    assert await ShadowSaver(old, saver).aget_tuple(thread()) is None
    assert await ids(old, None) == [] and await bring_in() == {"t": "orphan"}
