"""Maintenance: keeps partitions ahead, and expires idle threads."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct

from . import partitions, threads
from .database import Row, Transaction
from .directory import STATUSES
from .errors import InvalidInputError
from .keys import NO_TENANT
from .limits import check_duration
from .shrinking import within_timeout
from .statements import as_texts
from .store import Scope
from .workload import batches

_FINISHED = ["done", "error"]
_DELETES_PER_TRANSACTION = 25


class MaintenanceReport(Struct):
    """What was done, or in a dry run would be. A partition is named by when it began."""

    expired: list[str] = []
    """The ids of the threads that expired."""
    expired_by_tenant: dict[str | None, list[str]] = {}
    spared: int = 0
    """How many idle threads stay, because they are interrupted or pending."""
    moved: int = 0
    created: list[datetime] = []
    dropped: list[datetime] = []
    postponed: list[datetime] = []
    """Partitions that a long transaction kept from being dropped. The next call tries again."""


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
    database = scope.store.database
    report = MaintenanceReport()
    idle_since = await database.time_ago(ttl)

    closed: list[int] = []
    if is_root:
        if width and not dry_run:
            await database.fetch("set_partition_width", width)
        missing = await partitions.missing(database, partition_width)
        report.created = list(map(partitions.began, missing))
        for key in () if dry_run else missing:
            await partitions.create(database, key)
        old = await database.fetch("old_partitions", idle_since, width, as_texts(missing))
        closed = [row[0] for row in old]
        if closed and not dry_run:
            await database.fetch("close_partitions", as_texts(closed))

    expired: list[Row] = []
    if idle_since is not None:
        statuses: list[str] = [*STATUSES] if include_unfinished else _FINISHED
        async for page in threads.scan(database, None if is_root else scope.tenant, idle_since):
            due = [row for row in page if row["status"] in statuses]
            report.spared += len(page) - len(due)
            expired += due if dry_run else await _expire(scope, due, idle_since, statuses, closed)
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
        (report.dropped if is_gone else report.postponed).append(partitions.began(key))
    return report


async def _expire(
    scope: Scope, due: list[Row], idle_since: datetime, statuses: list[str], closed: list[int]
) -> list[Row]:
    """Delete those that are still idle, and return them."""
    database = scope.store.database
    # In a closed partition the thread's own row is enough: the rest goes with the partition. In an
    # open one, a new thread of the same id would bring those rows back.
    in_closed = [row["thread_key"].hex for row in due if row["partition_key"] in closed]
    in_open = [row["thread_key"].hex for row in due if row["partition_key"] not in closed]

    async def forget(size: int, transaction: Transaction) -> list[str]:
        arguments = as_texts(closed), idle_since, statuses
        return [
            row["thread_key"].hex
            for some in batches(in_closed, size)
            for row in await transaction.fetch("forget_threads", *arguments, some)
        ]

    async def delete(keys: list[str], size: int) -> Iterable[str]:
        return await database.transact(
            lambda transaction: threads.delete_keys(transaction, keys, idle_since, statuses, size)
        )

    gone: set[str] = set()
    if in_closed:
        gone.update(
            await within_timeout(
                len(in_closed), lambda size: database.transact(partial(forget, size))
            )
        )
    for some in batches(in_open, _DELETES_PER_TRANSACTION):
        gone.update(await within_timeout(len(some), partial(delete, some)))
    scope.store.cache.forget(gone)
    return [row for row in due if row["thread_key"].hex in gone]
