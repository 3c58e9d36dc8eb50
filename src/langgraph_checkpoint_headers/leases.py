"""Borrows connections from a pool."""

import asyncio
import contextlib
from typing import Any

from .failures import DRIVER_ERRORS

_LINGER_SECONDS = 1


class Leases:
    """From the saver's own pool, a connection is kept for a second before it goes back.

    To take one from asyncpg's pool and return it costs about as much as a small read.
    """

    def __init__(self, pool: Any) -> None:
        self.may_linger = False
        self._pool = pool
        self._idle: list[Any] = []
        # Callers wait here and not in the pool, which knows nothing of the idle connections.
        self._turns = asyncio.Semaphore(pool.get_max_size())
        self._sweeper: asyncio.Task[None] | None = None

    async def take(self) -> Any:
        await self._turns.acquire()
        try:
            while self._idle:
                connection = self._idle.pop()
                if is_open(connection):
                    return connection
                await self._release(connection)
            return await self._pool.acquire()
        except BaseException:
            self._turns.release()
            raise

    async def give_back(self, connection: Any, *, is_sound: bool) -> None:
        self._turns.release()
        if is_sound and self.may_linger:
            self._idle.append(connection)
            self._sweeper = self._sweeper or asyncio.create_task(self._sweep())
        else:
            await self._release(connection)

    async def expire(self) -> None:
        """Have every connection replaced before its next use."""
        await self._pool.expire_connections()
        while self._idle:
            connection = self._idle.pop()
            terminate(connection)
            await self._release(connection)

    async def close(self) -> None:
        self.may_linger = False
        if self._sweeper is not None:
            self._sweeper.cancel()
        await self._release_idle()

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
            await self._pool.release(connection)


def is_open(connection: Any) -> bool:
    try:
        return not connection.is_closed()
    except DRIVER_ERRORS:  # The pool takes back one that has closed.
        return False


def terminate(connection: Any) -> None:
    if is_open(connection):
        connection.terminate()
