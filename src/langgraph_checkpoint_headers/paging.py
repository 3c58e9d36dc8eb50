"""Keeps large jobs from taking the event loop, or too much memory, at once."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from .limits import MIB

PAGE_BYTES = 16 * MIB
# To compress or decode more than this would hold up the event loop for milliseconds.
_HEAVY_BYTES = 256 * 1024


async def in_thread_if_heavy[T](size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > _HEAVY_BYTES else work()


class Pacer:
    """Lets other tasks run during a long job that has nothing to wait for."""

    _spent = 0

    async def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > _HEAVY_BYTES:
            self._spent = 0
            await asyncio.sleep(0)


def pages[T](
    items: Iterable[T], size_of: Callable[[T], int], most: int, room: int = PAGE_BYTES
) -> Iterator[list[T]]:
    """Runs of at most `most` items that together stay under `room` bytes, or of one item."""
    page: list[T] = []
    size = 0
    for item in items:
        own = size_of(item)
        if page and (size + own > room or len(page) == most):
            yield page
            page, size = [], 0
        page.append(item)
        size += own
    if page:
        yield page
