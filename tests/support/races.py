"""Makes a race certain, where a test would otherwise hope for it."""

import asyncio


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
