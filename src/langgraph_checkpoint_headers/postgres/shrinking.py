"""Fits batches under the server's `statement_timeout`, whatever it is set to."""

from collections.abc import Awaitable, Callable

import asyncpg

from ..errors import DatabaseError

_SHRINK_BY = 4


async def within_timeout[T](size: int, attempt: Callable[[int], Awaitable[T]]) -> T:
    """Call `attempt` with a number of items for each statement, and with fewer while it times out.

    No fixed number would do, since one thread can be a million times as large as another. An
    attempt that fails must change nothing.
    """
    while size > 1:
        try:
            return await attempt(size)
        except DatabaseError as error:
            if not isinstance(error.__cause__, asyncpg.QueryCanceledError):
                raise
        size //= _SHRINK_BY
    return await attempt(1)
