"""Runs statements on a pool, and retries what a retry can cure."""

import asyncio
import contextlib
import inspect
import logging
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

import asyncpg

from . import failures, leases, schema
from .connection import connect
from .conninfo import Target
from .errors import DatabaseUnavailableError, InputTypeError, InvalidInputError, UsageError
from .statements import statement
from .timeouts import LazyTimeouts

T = TypeVar("T")
Row = asyncpg.Record
_Work = Callable[[Any, asyncio.Timeout], Awaitable[T]]

DEFAULT_DEADLINE = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
# A prune or a migration may take long on one statement, where an agent's call must not.
_LONG_STATEMENT_DEADLINES = 20
_CLOSE_TIMEOUT = 5
# Well within the 20 s for which the statement `begin` lets a transaction be idle.
_HEARTBEAT_SECONDS = 5
_POOL_OPTIONS = {
    *inspect.signature(asyncpg.create_pool).parameters,
    *inspect.signature(asyncpg.connect).parameters,
} - {"dsn", "connect", "connection_class"}

logger = logging.getLogger(__package__)


class Session(Protocol):
    async def fetch(self, name: str, *args: object) -> list[Row]: ...


class Transaction:
    def __init__(self, database: "Database", connection: Any, timeout: float | None) -> None:
        self.database = database
        self._connection = connection
        self._timeout = timeout
        self._turn = asyncio.Lock()

    async def fetch(self, name: str, *args: object) -> list[Row]:
        async with self._turn, asyncio.timeout(self._timeout):
            rows: list[Row] = await self._connection.fetch(self.database.sql(name), *args)
        return rows

    async def execute(self, script: str) -> None:
        async with self._turn, asyncio.timeout(self._timeout):
            await self._connection.execute(script)

    async def keep_alive_during(self, work: Awaitable[T]) -> T:
        """Show the server that this client lives, since it ends a transaction that stays idle."""
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_HEARTBEAT_SECONDS))[0]:
                # If the work has just failed, its own error is the one to raise.
                with contextlib.suppress(asyncpg.InFailedSQLTransactionError):
                    await self.execute("SELECT")
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])


class Database:
    def __init__(self, pool: "asyncpg.Pool[Row]", schema_name: str, deadline: float) -> None:
        if not isinstance(pool, asyncpg.Pool):
            raise InputTypeError(
                f"An asyncpg pool is needed, not {type(pool).__name__}. To connect with a URL, use "
                "`async with AsyncHeaderSaver.from_conn_string(url) as saver`."
            )
        if not isinstance(deadline, int | float) or not deadline > 0:
            raise InvalidInputError("retry_deadline must be a positive number of seconds.")
        self.leases = leases.Leases(pool)
        self.schema = schema_name
        self.deadline = deadline
        self.loop = asyncio.get_running_loop()
        self.is_closed = False
        self._quoted_schema = schema.quote(schema_name)
        self._timeouts = LazyTimeouts(self.loop)
        self._has_schema = False
        self._has_connected = False

    def sql(self, name: str) -> str:
        return statement(name, self._quoted_schema)

    def check_usable(self) -> None:
        if self.is_closed:
            raise UsageError("The saver is closed: use it inside its `with` block.")
        if asyncio.get_running_loop() is not self.loop:
            raise UsageError(
                "The saver belongs to another event loop. Open an AsyncHeaderSaver on this one."
            )

    async def fetch(self, name: str, *args: object, allowance: float = 0) -> list[Row]:
        """Run one statement, which must be safe to repeat. `allowance` is for its size, in s."""
        if not self._has_schema:
            await self._check_schema()
        return await self.fetch_sql(self.sql(name), *args, allowance=allowance)

    async def fetch_sql(self, sql: str, *args: object, allowance: float = 0) -> list[Row]:
        rows: list[Row] = await self._retry(lambda on, _: on.fetch(sql, *args), allowance)
        return rows

    async def transact(
        self,
        work: Callable[[Transaction], Awaitable[T]],
        *,
        commit: bool = True,
        needs_schema: bool = True,
        is_unbounded: bool = False,
        waits_on_others: bool = False,
    ) -> T:
        """Run `work` in a READ COMMITTED transaction, from its start again after a fault.

        With `waits_on_others`, it may pause for any time between statements, as when it reads from
        another database. Its locks are still freed within 20 s if this process vanishes.
        """
        if needs_schema and not self._has_schema:
            await self._check_schema()

        async def run(connection: Any, timeout: asyncio.Timeout) -> T:
            await connection.execute(self.sql("begin"))
            self._timeouts.stop(timeout)  # The connection lives, and each statement has its limit.
            limit = None if is_unbounded else self.deadline * _LONG_STATEMENT_DEADLINES
            transaction = Transaction(self, connection, limit)
            working = work(transaction)
            result = await (transaction.keep_alive_during(working) if waits_on_others else working)
            await transaction.execute("COMMIT" if commit else "ROLLBACK")
            return result

        return await self._retry(run)

    async def time_ago(self, duration: timedelta | None) -> datetime | None:
        """By the server's clock, which set the times that it is compared with."""
        return None if duration is None else (await self.fetch("time_ago", duration))[0][0]

    async def connect(self, count: int) -> None:
        await asyncio.gather(*(self.fetch_sql("SELECT") for _ in range(count)))

    async def _check_schema(self) -> None:
        await self.transact(schema.check, needs_schema=False)
        self._has_schema = True

    async def _retry(self, work: _Work[T], allowance: float = 0) -> T:
        self.check_usable()
        started = time.monotonic()
        limit = self.deadline / 3
        pause = 0.0
        while True:
            try:
                async with asyncio.Timeout(None) as timeout:
                    self._timeouts.start(timeout, limit + allowance)
                    try:
                        return await self._attempt(work, timeout, limit)
                    finally:
                        self._timeouts.stop(timeout)
            except failures.DRIVER_ERRORS as error:
                if failures.is_outage(error, has_connected=self._has_connected):
                    # Whatever broke this connection has likely broken the idle ones.
                    await self.leases.expire()
                elif not failures.is_contention(error):
                    raise failures.explain(error) from error
                now, reason = time.monotonic(), failures.describe(error)
                if not pause:  # A long transaction's own work does not use up the deadline.
                    started = max(started, now - limit)
                left = started + self.deadline - now
                if left <= 0:
                    raise DatabaseUnavailableError(
                        f"The database did not answer for {self.deadline:g} s ({reason}). "
                        "A write in flight is stored whole or not at all."
                    ) from error
                logger.warning("Retrying for up to %.1f s more after %s", left, reason)
            await asyncio.sleep(min(pause * random.uniform(0.5, 1), left))
            pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
            limit = max(left, self.deadline / 30) if left < self.deadline * 0.7 else limit

    async def _attempt(self, work: _Work[T], timeout: asyncio.Timeout, limit: float) -> T:
        connection = await self.leases.take()
        self._has_connected = True
        is_sound = False
        try:
            result = await work(connection, timeout)
            is_sound = True
            return result
        except BaseException as error:
            # After a timeout or a cancellation, a polite goodbye could hang as well.
            if isinstance(error, TimeoutError) or not isinstance(error, Exception):
                leases.terminate(connection)
            elif leases.is_open(connection) and connection.is_in_transaction():
                await _roll_back(connection, limit)
            raise
        finally:
            await self.leases.give_back(connection, is_sound=is_sound)


async def _roll_back(connection: Any, limit: float) -> None:
    try:
        await connection.execute("ROLLBACK", timeout=limit)
    except failures.DRIVER_ERRORS:
        leases.terminate(connection)


async def _keep_session(connection: object) -> None:
    """The saver leaves no session state, and asyncpg's reset would cost a round trip."""


@contextlib.asynccontextmanager
async def open_pool(
    conn_string: str, min_size: int, pool_options: dict[str, Any]
) -> AsyncGenerator["asyncpg.Pool[Row]", None]:
    """The pool starts empty, so that its first connection is made with retries like any other."""
    connect_to = partial(_connect, Target.parse(conn_string))
    if unknown := pool_options.keys() - _POOL_OPTIONS:
        raise InputTypeError(f"Neither the saver nor asyncpg has the option {min(unknown)!r}.")
    options: dict[str, Any] = {"max_size": max(10, min_size), "reset": _keep_session} | pool_options
    pool = await asyncpg.create_pool(min_size=0, connect=connect_to, **options)
    try:
        yield pool
    finally:
        with contextlib.suppress(*failures.DRIVER_ERRORS):  # `close` then terminates the pool.
            await asyncio.wait_for(pool.close(), _CLOSE_TIMEOUT)


async def _connect(target: Target, dsn: None, **options: Any) -> Any:
    return await connect(target, **options)
