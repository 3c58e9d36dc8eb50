"""Makes a race certain, where a test would otherwise hope for it."""

import asyncio
from unittest import mock

from langgraph.config import get_config

from langgraph_checkpoint_headers import conventions
from tests.support.checkpoints import on, until


def load_together(count, *savers):
    """The next `count` loads on these savers all read before any of them returns."""
    all_have_loaded, loads = asyncio.Barrier(count), []

    def holding(load):
        async def load_and_wait(config):
            loads.append(config)
            is_held = len(loads) <= count
            saved = await load(config)
            if is_held:
                await all_have_loaded.wait()
            return saved

        return load_and_wait

    for saver in savers:
        saver.aget_tuple = holding(saver.aget_tuple)


async def meeting_at(module, name, *calls):
    """Run the calls at once. None goes into the module's function until all have come to it."""
    function, all_have_come = getattr(module, name), asyncio.Barrier(len(calls))

    async def wait_for_the_others(*arguments):
        await all_have_come.wait()
        setattr(module, name, function)
        return await function(*arguments)

    with mock.patch.object(module, name, wait_for_the_others):
        results = await asyncio.gather(*calls)
        assert getattr(module, name) is function, f"No call came to {name}."
    return results


async def step_is_stored(saver):
    """In a node: wait for the checkpoint that it runs from, if its run stores that before its end.

    Otherwise a rival that the node starts may load the thread without it, and be the one to lose.
    """
    node = get_config()["configurable"]
    if conventions.durability(node) != "exit":
        config = on(node["thread_id"], checkpoint_id=conventions.started_from(node)[""])
        await until(lambda: saver.aget_tuple(config))
