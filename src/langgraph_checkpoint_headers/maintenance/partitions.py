"""Creating partitions ahead of time, and emptying and dropping old ones."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec import Struct

from .. import telemetry
from ..errors import DatabaseError, DatabaseUnavailableError
from ..keys import Thread
from ..paging import pages
from ..postgres import driver_errors, tables
from ..postgres.database import Database, Transaction
from ..postgres.shrinking import within_timeout
from ..scope import Scope
from ..threads import locking

_AHEAD = 2
_ROWS_PER_STATEMENT = 1_000
_DROP_ATTEMPTS = 4
_DROP_PAUSE = 0.2


class Unmoved(Struct, frozen=True):
    """A thread that could not be moved out of an old partition, and the reason."""

    tenant: str | None
    thread_id: str
    error: str


class _BusyError(Exception):
    """Another transaction is in the way. Not a driver's error, so that it is not retried."""


async def missing(database: Database, width: timedelta | None = None) -> list[int]:
    """The partitions that should exist by now, and do not."""
    found = await database.fetch("missing_partitions", width=width_seconds(width), ahead=_AHEAD)
    return [row[0] for row in found]


def began(key: int) -> datetime:
    return datetime.fromtimestamp(key, UTC)


def width_seconds(width: timedelta | None) -> int | None:
    return None if width is None else int(width.total_seconds())


async def create(database: Database, key: int) -> None:
    async def attach(transaction: Transaction) -> None:
        await transaction.fetch("one_connection_per_node")
        for table in tables.PARTITIONED:
            await transaction.fetch("attach_partition", table=table, partition_key=key)
        await transaction.fetch("specialize_functions", partition_key=key)
        await transaction.fetch("open_partition", partition_key=key)

    await database.transact(attach)


async def evacuate(scope: Scope, key: int) -> tuple[int, list[Unmoved]]:
    """Move the threads of a closed partition to an open one. Return how many, and those left."""
    database = scope.database

    async def move(thread: Thread, size: int) -> bool:
        return await database.transact(partial(_move, scope, thread, key, size))

    moved, unmoved = 0, []
    for thread in map(
        locking.of_row, await database.fetch_patiently("threads_in_partition", partition_key=key)
    ):
        try:
            moved += await within_timeout(_ROWS_PER_STATEMENT, partial(move, thread))
        except DatabaseUnavailableError:
            raise
        except DatabaseError as error:
            telemetry.logger.warning("Thread %r could not be moved: %s", thread.id, error)
            unmoved.append(Unmoved(thread.tenant or None, thread.id, str(error)))
    return moved, unmoved


async def _move(
    scope: Scope, thread: Thread, key: int, per_statement: int, transaction: Transaction
) -> bool:
    locked = await locking.lock(scope, transaction, thread)
    if locked is None or locked.row["partition_key"] != key:
        return False
    [[home]] = await transaction.fetch("current_partition")
    while found := await locked.fetch("rows_to_move"):  # A row left behind would be dropped.
        for table in tables.PARTITIONED:
            own = (row for row in found if row["table_name"] == table)
            for page in pages(own, lambda row: row["size"], per_statement):
                await locked.fetch(
                    f"move_{table}", new_partition_key=home, ctids=[row["ctid"] for row in page]
                )
    await locked.fetch("move_thread", new_partition_key=home)
    return True


async def drop(database: Database, key: int) -> bool:
    """Drop an empty, closed partition. Return False if that has to wait for another time."""

    async def attempt(transaction: Transaction) -> bool:
        try:
            await transaction.fetch("one_connection_per_node")
            return bool((await transaction.fetch("drop_partition", partition_key=key))[0][0])
        except driver_errors.DRIVER_ERRORS as error:
            if driver_errors.is_contention(error):
                raise _BusyError from error
            raise

    for _ in range(_DROP_ATTEMPTS):
        try:
            return await database.transact(attempt)
        except _BusyError:
            await asyncio.sleep(_DROP_PAUSE)
    return False
