"""One run at a time, while the official saver is the side being read.

That saver refuses nothing, so our side decides. It sees each load of a run first. And the official
saver is written only once our side has accepted the call, and while it still holds the thread's
lock. So a refused call reaches neither side.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from ..errors import TransferError
from ..keys import Thread
from ..postgres.database import Transaction
from ..runs.run import Run
from ..scope import Scope
from ..threads import locking
from .mirroring import Saving
from .sides import OldSide
from .standby import Standby

T = TypeVar("T")


class _OfficialWrite(Generic[T]):
    """It is made once, however often our side's transaction is tried, and also if that fails."""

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
            # Its own error could pass for a fault of our database, and be retried.
            raise TransferError("The old saver did not store the call.") from None


async def save(
    saving: Saving[T], old: OldSide, standby: Standby, on_failure: Callable[[TransferError], None]
) -> T:
    """Store a call on both sides, or on neither. If our side fails, the other goes on alone."""
    theirs = _OfficialWrite(lambda: old.save(saving))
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


def stop_guarding(run: Run | None) -> None:
    """Our side has missed a call of this run, and would take a repair's copy for a rival's."""
    if run is not None:
        run.stop_guarding()


async def end_runs(scope: Scope, thread: Thread) -> None:
    """Before a delete in the official saver, which a run's next write would partly undo."""

    async def end(transaction: Transaction) -> None:
        if locked := await locking.lock(scope, transaction, thread):
            await locked.refresh(ends_runs=True)

    await scope.database.transact(end)
