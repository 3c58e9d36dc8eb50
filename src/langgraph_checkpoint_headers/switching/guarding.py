"""Refuses conflicting runs while the official saver is the one being read.

That saver accepts every call, so the new saver decides. It checks a call under the thread's lock,
then has the official saver store it, and only then commits. So a refused call reaches neither.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ..errors import TransferError
from ..keys import Thread
from ..postgres.database import Transaction
from ..scope import Scope
from ..threads import locking
from .mirroring import Saving
from .old_saver import OldSaver
from .standby import Standby


class _OfficialWrite[T]:
    """Writes once, although the new saver may try its transaction many times, or not at all."""

    def __init__(self, write: Callable[[], Awaitable[T]]) -> None:
        self._write = write
        self.begun: asyncio.Future[asyncio.Future[T]] = asyncio.Future()

    async def result(self) -> T:
        if not self.begun.done():
            self.begun.set_result(asyncio.ensure_future(self._write()))
        return await asyncio.shield(self.begun.result())

    async def before_commit(self) -> None:
        try:
            await self.result()
        except Exception:
            # The new saver would take a driver's error for one of its own database, and retry.
            raise TransferError("The old saver did not store the call.") from None


async def save[T](
    saving: Saving[Any, T],
    old: OldSaver,
    standby: Standby,
    on_failure: Callable[[TransferError], None],
) -> T:
    """Store a call on both sides, or on neither. If the new saver fails, the old goes on alone."""
    theirs = _OfficialWrite(lambda: saving.to_old(old))
    try:
        ours = standby.start(saving.to_new, theirs.before_commit)
        await standby.wait(ours, until=theirs.begun)
    except TransferError as error:
        if not theirs.begun.done():
            on_failure(error)
            return await theirs.result()
    result = await theirs.result()
    try:
        await standby.wait(ours)
    except TransferError as error:
        on_failure(error)
    return result


async def end_runs(scope: Scope, thread: Thread) -> None:
    """Refuse the thread's running runs, whose next writes would bring part of it back."""

    async def end(transaction: Transaction) -> None:
        if locked := await locking.lock(scope, transaction, thread):
            await locked.refresh(ends_runs=True)

    await scope.database.transact(end)
