"""Runs statements on a pool, and retries what a retry can cure."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any, Protocol

import asyncpg

from .. import telemetry
from ..errors import DatabaseUnavailableError, InputTypeError, InvalidInputError, UsageError
from . import driver_errors, schema
from .connection import MAY_BE_PREPARED
from .pool import Leases, is_open
from .retry_timing import ATTEMPT_SHARE, Backoff, fetch_until_silent
from .statements import Statement, statement

Row = asyncpg.Record
# Takes a connection, and the seconds for which it may stay silent.
type _Work[T] = Callable[[Any, float], Awaitable[T]]

DEFAULT_DEADLINE = 30.0
# A prune or a migration may take long on one statement, where an agent's call must not.
_LONG_STATEMENT_DEADLINES = 20
# Well within the 20 s for which the statement `begin` lets a transaction be idle.
_HEARTBEAT_SECONDS = 5
# These only call a function, so one plan serves every thread.
_PREPARED = ("read", "write", "delete_threads", "take_claim", "free_claim")


class Queryable(Protocol):
    """A `Database` or a `Transaction`."""

    async def fetch(self, name: str, /, **arguments: Any) -> list[Row]: ...


class Transaction:
    def __init__(
        self, database: Database, connection: Any, timeout: float | None, read_only: bool = False
    ) -> None:
        self.database = database
        self.is_read_only = read_only
        self._connection = connection
        self._timeout = timeout
        self._turn = asyncio.Lock()

    async def fetch(self, name: str, /, **arguments: Any) -> list[Row]:
        values = self.database.statement(name).values(arguments)
        return await self.fetch_sql(self.database.sql(name), *values)

    async def fetch_sql(self, sql: str, *args: object) -> list[Row]:
        async with self._turn, asyncio.timeout(self._timeout):
            rows: list[Row] = await self._connection.fetch(sql, *args)
        return rows

    async def execute(self, script: str) -> None:
        async with self._turn, asyncio.timeout(self._timeout):
            await self._connection.execute(script)

    async def keep_alive_during[T](self, work: Awaitable[T]) -> T:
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
    def __init__(self, pool: asyncpg.Pool[Row], schema_name: str, deadline: float) -> None:
        if not isinstance(pool, asyncpg.Pool):
            raise InputTypeError(
                f"An asyncpg pool is needed, not {type(pool).__name__}. To connect with a URL, use "
                "`async with AsyncHeaderSaver.from_conn_string(url) as saver`."
            )
        if not isinstance(deadline, int | float) or not deadline > 0:
            raise InvalidInputError("retry_deadline must be a positive number of seconds.")
        self.leases = Leases(pool, grace=deadline * ATTEMPT_SHARE / 2)
        self.schema = schema_name
        self.deadline = deadline
        self.is_closed = False
        self._loop = asyncio._get_running_loop()
        schema.quote(schema_name)  # Refuses a name that cannot be used.
        self._has_schema = False
        self._has_connected = False
        # When calls began to fail and how, unless one has succeeded since.
        self._outage: tuple[float, str] | None = None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop that this was made on, or else the first that uses it."""
        self._loop = self._loop or asyncio._get_running_loop()
        if self._loop is None:
            raise UsageError("No event loop has used this saver. A sync program needs HeaderSaver.")
        return self._loop

    def statement(self, name: str, /, **parts: object) -> Statement:
        return statement(name, self.schema, **parts)

    def sql(self, name: str) -> str:
        text = statement(name, self.schema).text
        return text + MAY_BE_PREPARED if name in _PREPARED else text

    def check_usable(self) -> None:
        if self.is_closed:
            raise UsageError("The saver is closed: use it inside its `with` block.")
        if asyncio.get_running_loop() is not self.loop:
            raise UsageError(
                "The saver belongs to another event loop. Open an AsyncHeaderSaver on this one, or "
                "use a HeaderSaver, which serves any."
            )

    async def fetch(self, name: str, /, *, allowance: float = 0, **arguments: Any) -> list[Row]:
        """Run one statement, which must be safe to repeat.

        `allowance` is the extra time, in seconds, that large arguments need to reach the server.
        """
        sql, args = self.sql(name), self.statement(name).values(arguments)
        rows: list[Row] = await self._run(
            lambda on, limit: fetch_until_silent(on, sql, args, limit + allowance)
        )
        return rows

    async def fetch_sql(
        self, sql: str, *args: object, allowance: float = 0, needs_schema: bool = False
    ) -> list[Row]:
        """As `fetch`, for a statement's text. By default it works where the schema is missing."""
        rows: list[Row] = await self._run(
            lambda on, limit: fetch_until_silent(on, sql, args, limit + allowance),
            needs_schema=needs_schema,
        )
        return rows

    async def transact[T](
        self,
        work: Callable[[Transaction], Awaitable[T]],
        *,
        commit: bool = True,
        read_only: bool = False,
        needs_schema: bool = True,
        is_unbounded: bool = False,
        waits_on_others: bool = False,
    ) -> T:
        """Run `work` in a READ COMMITTED transaction, from its start again after a fault.

        With `waits_on_others`, it may pause for any time between statements, as when it reads from
        another database. Its locks are still freed within 20 s if this process vanishes.

        With `read_only`, which is for dry runs, it sees one snapshot and works on a standby.
        """
        begin = "begin_read_only" if read_only else "begin_checked" if needs_schema else "begin"
        longest = None if is_unbounded else self.deadline * _LONG_STATEMENT_DEADLINES

        async def run(connection: Any, limit: float) -> T:
            async with asyncio.timeout(limit):
                await connection.execute(self.sql(begin))
            transaction = Transaction(self, connection, longest, read_only)
            working = work(transaction)
            result = await (transaction.keep_alive_during(working) if waits_on_others else working)
            await transaction.execute("COMMIT" if commit else "ROLLBACK")
            return result

        return await self._run(run, needs_schema=needs_schema)

    async def browse[T](self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Run reads whose time grows with the data, as that of a listing does.

        A lone statement that is slow looks the same as a dead socket. Here the answer to `BEGIN`
        shows that the socket lives, so the reads may take long, and are not repeated if they do.
        `BEGIN` also turns off JIT, which takes seconds to compile a plan over many partitions.
        """

        async def read(transaction: Transaction) -> T:
            try:
                return await work(transaction)
            except TimeoutError:
                longest = self.deadline * _LONG_STATEMENT_DEADLINES
                raise DatabaseUnavailableError(
                    f"A listing had no answer within {longest:g} s, and was cancelled. Narrow it, "
                    "or raise retry_deadline."
                ) from None

        return await self.transact(read)

    async def fetch_patiently(self, name: str, /, **arguments: Any) -> list[Row]:
        """As `browse`, for one statement."""
        return await self.browse(lambda transaction: transaction.fetch(name, **arguments))

    async def time_ago(self, duration: timedelta | None) -> datetime | None:
        """By the server's clock, which set the times that it is compared with."""
        return None if duration is None else (await self.fetch("time_ago", duration=duration))[0][0]

    async def connect(self, count: int) -> None:
        await asyncio.gather(*(self.fetch_sql("SELECT") for _ in range(count)))

    async def _check_schema(self) -> None:
        await self.transact(lambda each: schema.check(each, self.schema), needs_schema=False)
        self._has_schema = True

    async def _run[T](self, work: _Work[T], *, needs_schema: bool = True) -> T:
        self.check_usable()
        if needs_schema and not self._has_schema:
            await self._check_schema()
        called_at, limit = time.monotonic(), self.deadline * ATTEMPT_SHARE
        backoff = cause = None
        while True:
            await self._wait_for_turn(called_at)
            try:
                return await self._attempt(work, limit)
            except driver_errors.DRIVER_ERRORS as raised:
                error = driver_errors.unwrap(raised)
            reason = driver_errors.describe(error)
            if not isinstance(error, TimeoutError):
                cause = reason
            elif cause:  # The last attempts have little time, which must not hide the cause.
                reason = f"{cause}, and then {reason}"
            if driver_errors.is_outage(error, has_connected=self._has_connected):
                self._outage = self._outage or (max(called_at, time.monotonic() - limit), reason)
            elif not driver_errors.is_contention(error):
                self._outage = None
                if needs_schema and driver_errors.is_missing_object(error):
                    self._has_schema = False
                    await self._check_schema()  # Its error says which side to upgrade.
                raise driver_errors.explain(error) from error
            backoff = backoff or Backoff(self.deadline, called_at)
            if (left := backoff.seconds_left) <= 0:
                raise driver_errors.unavailable(reason, self.deadline) from error
            telemetry.retries.add(1, telemetry.error_type(error))
            telemetry.logger.warning("Retrying for up to %.1f s more after %s", left, reason)
            await backoff.pause()
            limit = backoff.attempt_limit

    async def _wait_for_turn(self, called_at: float) -> None:
        """A queue for connections is no fault while the database serves the calls ahead."""
        turns = self.leases.turns
        if not turns.locked():
            await turns.acquire()
            return
        longest, queued_at = self.deadline * _LONG_STATEMENT_DEADLINES, time.monotonic()
        try:
            async with asyncio.timeout(longest):
                await turns.acquire()
        except TimeoutError:
            raise DatabaseUnavailableError(
                f"No connection came free for {longest:g} s. Raise the pool's max_size."
            ) from None
        finally:
            telemetry.connection_waits.record(time.monotonic() - queued_at)
        if self._outage is not None:
            began_at, reason = self._outage
            if time.monotonic() - max(began_at, called_at) > self.deadline:
                turns.release()
                raise driver_errors.unavailable(reason, self.deadline)

    async def _attempt[T](self, work: _Work[T], limit: float) -> T:
        connection = await self.leases.take(limit)
        self._has_connected = True
        is_reusable = False
        try:
            result = await work(connection, limit)
            is_reusable, self._outage = True, None
            return result
        except Exception as error:
            if driver_errors.is_outage(driver_errors.unwrap(error), has_connected=True):
                await self.leases.expire()  # What broke this one has likely broken the idle ones.
            else:
                is_reusable = await _roll_back(connection, limit)
            raise
        finally:
            if is_reusable:
                await self.leases.give_back(connection)
            else:
                self.leases.discard(connection)


async def _roll_back(connection: Any, limit: float) -> bool:
    """End any transaction, and return whether the connection is fit for another call."""
    with contextlib.suppress(*driver_errors.DRIVER_ERRORS):
        if connection.is_in_transaction():
            async with asyncio.timeout(limit):
                await connection.execute("ROLLBACK")
        return is_open(connection)
    return False
