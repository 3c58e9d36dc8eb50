"""Borrows connections from a pool."""

import asyncio
import contextlib
from typing import Any

from ..background import start_task
from .driver_errors import DRIVER_ERRORS

_LINGER_SECONDS = 1


class Leases:
    """A call waits for one of the `turns`, takes a connection, and gives back both.

    With `may_linger`, a connection is kept for a second before it goes back to the pool. To take
    one from asyncpg's pool for each statement makes a short chat a tenth slower.
    """

    def __init__(self, pool: Any, grace: float) -> None:
        """`grace` is how long the server has to confirm a cancellation or a reset, in seconds."""
        self.may_linger = False
        # Callers wait here and not in the pool, which knows nothing of the idle connections.
        self.turns = asyncio.Semaphore(pool.get_max_size())
        self._pool = pool
        self._grace = grace
        self._idle: list[Any] = []
        self._sweeper: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._opening = asyncio.Lock()

    async def take(self, limit: float) -> Any:
        """For a caller that has a turn. If this fails, the turn is given back."""
        try:
            while self._idle:
                connection = self._idle.pop()
                if is_open(connection):
                    return connection
                await self._release(connection)
            return await self._acquire(limit)
        except BaseException:
            self.turns.release()
            raise

    async def give_back(self, connection: Any) -> None:
        self.turns.release()
        if self.may_linger:
            self._idle.append(connection)
            self._sweeper = self._sweeper or start_task(self._sweep())
        else:
            await self._release(connection)

    def discard(self, connection: Any) -> None:
        """Have the server stop the connection's statement, and close it, with no wait here.

        To drop the socket would not do: a backend that waits for a lock does not notice. The turn
        stays taken meanwhile, so that the server never has more backends than the pool's size.
        """

        async def close() -> None:
            with contextlib.suppress(*DRIVER_ERRORS):
                async with asyncio.timeout(self._grace):
                    await connection.close()
            await self._release(connection)

        def forget(task: asyncio.Task[None]) -> None:
            self._closing.remove(task)
            self.turns.release()

        task = asyncio.create_task(close())
        self._closing.add(task)
        task.add_done_callback(forget)

    async def expire(self) -> None:
        """Have every connection replaced before its next use."""
        await self._pool.expire_connections()
        for connection in filter(is_open, self._idle):
            connection.terminate()

    async def close(self) -> None:
        self.may_linger = False
        if self._sweeper is not None:
            self._sweeper.cancel()
        await asyncio.gather(self._release_idle(), *self._closing)

    async def _acquire(self, limit: float) -> Any:
        if not self._pool._initialized:
            # It was made at import, and asyncpg has tied it to a loop that may never run.
            async with self._opening:
                self._pool._loop = asyncio.get_running_loop()
                await self._pool
        try:
            async with asyncio.timeout(limit):
                return await self._pool.acquire()
        except TimeoutError:
            raise TimeoutError("no connection came free, or opened, in time") from None

    async def _sweep(self) -> None:
        """Lets the pool apply its limits on a connection's age and use."""
        await asyncio.sleep(_LINGER_SECONDS)
        self._sweeper = None
        await self._release_idle()

    async def _release_idle(self) -> None:
        while self._idle:
            await self._release(self._idle.pop())

    async def _release(self, connection: Any) -> None:
        # A failed reset closes that connection, and must not fail a call that committed.
        with contextlib.suppress(*DRIVER_ERRORS):
            await self._pool.release(connection, timeout=self._grace)


def is_open(connection: Any) -> bool:
    try:
        return not connection.is_closed()
    except DRIVER_ERRORS:  # The pool takes back one that has closed.
        return False
