"""Maintenance: keeps partitions ahead, and expires idle threads."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct

from .. import telemetry
from ..calls.scope import Scope
from ..errors import InvalidInputError
from ..keys import NO_TENANT
from ..limits import check_duration
from ..paging import batches
from ..postgres.arguments import as_texts
from ..postgres.database import Database, Row, Transaction
from ..postgres.shrinking import within_timeout
from ..threads import locking
from . import partitions

_FINISHED = ["done", "error"]
_UNCLAIMED = [*_FINISHED, "interrupted", "pending", "abandoned"]
_DELETES_PER_TRANSACTION = 25
_FORGOTTEN_PER_TRANSACTION = 5_000


class MaintenanceReport(Struct):
    """What was done, or in a dry run would be. A partition is named by when it began.

    Attributes:
        expired: The ids of the threads that expired.
        expired_by_tenant: The same by tenant, with None for the threads that have none.
        spared: How many idle threads stay, because they are unfinished, claimed or pinned.
        moved: How many threads were moved out of old partitions.
        created: The partitions that were made.
        dropped: The partitions that were dropped.
        postponed: Those that a long transaction kept from being dropped. The next call tries again.
        expired_memories: How many memories were deleted, since their time to live had passed.
    """

    expired: list[str] = []
    expired_by_tenant: dict[str | None, list[str]] = {}
    spared: int = 0
    moved: int = 0
    created: list[datetime] = []
    dropped: list[datetime] = []
    postponed: list[datetime] = []
    expired_memories: int = 0


async def maintain(
    scope: Scope,
    ttl: timedelta | None,
    dry_run: bool,
    include_unfinished: bool,
    partition_width: timedelta | None,
) -> MaintenanceReport:
    check_duration("ttl", ttl)
    check_duration("partition_width", partition_width)
    width = partitions.width_seconds(partition_width)
    if width == 0:
        raise InvalidInputError("partition_width must be a second or more.")
    is_root = scope.tenant == NO_TENANT
    if width and not is_root:
        raise InvalidInputError(
            "All tenants share the partitions: set the width on the root saver."
        )
    database = scope.database
    report = MaintenanceReport()
    idle_since = await database.time_ago(ttl)

    closed: list[int] = []
    if is_root:
        if width and not dry_run:
            await _change(database, "set_partition_width", width)
        missing = await partitions.missing(database, partition_width)
        report.created = list(map(partitions.began, missing))
        for key in () if dry_run else missing:
            await partitions.create(database, key)
        old = await database.fetch("old_partitions", idle_since, width, as_texts(missing))
        closed = [row[0] for row in old]
        if closed and not dry_run:
            await _change(database, "close_partitions", as_texts(closed))

    expired: list[Row] = []
    if idle_since is not None:
        statuses: list[str] = _UNCLAIMED if include_unfinished else _FINISHED
        if closed and not dry_run:
            expired += await _forget(database, closed, idle_since, statuses)
        async for page in locking.scan(database, None if is_root else scope.tenant, idle_since):
            due = [row for row in page if row["status"] in statuses and not row["pinned"]]
            report.spared += len(page) - len(due)
            expired += due if dry_run else await _expire(scope, due, idle_since, statuses)
    for row in expired:
        report.expired.append(row["thread_id"])
        report.expired_by_tenant.setdefault(row["tenant"] or None, []).append(row["thread_id"])

    if dry_run and closed:
        [[living]] = await database.fetch("count_threads_in", as_texts(closed))
        report.moved = living - sum(row["partition_key"] in closed for row in expired)
        report.dropped = list(map(partitions.began, closed))
    for key in () if dry_run else closed:
        report.moved += await partitions.evacuate(scope, key)
        # Whatever held up one drop would hold up the rest, and each try makes agents wait.
        is_gone = not report.postponed and await partitions.drop(database, key)
        if is_gone:
            telemetry.logger.info("Dropped the partition of %s", partitions.began(key))
        (report.dropped if is_gone else report.postponed).append(partitions.began(key))
    if is_root and not dry_run:
        await _change(database, "record_maintenance" if ttl is None else "record_expiry")
    return report


async def _change(database: Database, name: str, *args: object) -> None:
    """In a transaction, since that begins by checking that the schema still fits."""
    await database.transact(lambda transaction: transaction.fetch(name, *args))


async def _forget(
    database: Database, closed: list[int], idle_since: datetime, statuses: list[str]
) -> list[Row]:
    """Expire the idle threads of closed partitions, and return them.

    There a thread's own row is enough: the rest goes with the partition. In an open one, a new
    thread of the same id would bring those rows back.
    """
    size = _FORGOTTEN_PER_TRANSACTION

    async def forget(transaction: Transaction) -> list[Row]:
        arguments = as_texts(closed), idle_since, statuses, size
        gone = await transaction.fetch("forget_threads", *arguments)
        # As `delete_thread` does, or the official saver's copies would bring these threads back.
        await transaction.fetch("mark_expired", [row["thread_key"].hex for row in gone], idle_since)
        return gone

    async def attempt(smaller: int) -> list[Row]:
        nonlocal size
        size = smaller  # The next batch starts from the size that fitted.
        return await database.transact(forget)

    forgotten: list[Row] = []
    while some := await within_timeout(size, attempt):
        forgotten += _logged(some)
    return forgotten


async def _expire(
    scope: Scope, due: list[Row], idle_since: datetime, statuses: list[str]
) -> list[Row]:
    """Delete those that are still idle, and return them."""

    async def delete(keys: list[str], size: int) -> Iterable[str]:
        return await scope.database.transact(
            lambda transaction: locking.delete_keys(transaction, keys, idle_since, statuses, size)
        )

    by_key = {row["thread_key"].hex: row for row in due}
    gone: set[str] = set()
    for some in batches(by_key, _DELETES_PER_TRANSACTION):
        gone.update(await within_timeout(len(some), partial(delete, some)))
    scope.shared.cache.forget(gone)
    return _logged([row for key, row in by_key.items() if key in gone])


def _logged(expired: list[Row]) -> list[Row]:
    for row in expired:
        telemetry.log_removal("Expired", locking.of_row(row))
    return expired
