"""Maintenance: keeps partitions ahead, and expires idle threads."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from itertools import batched

from msgspec import Struct

from .. import telemetry
from ..errors import DatabaseError, DatabaseUnavailableError, InvalidInputError
from ..keys import NO_TENANT
from ..limits import check_duration
from ..postgres.arguments import as_texts
from ..postgres.database import Row, Transaction
from ..postgres.shrinking import within_timeout
from ..scope import Scope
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
        postponed: Those that a long transaction or a thread that could not be moved kept from
            being dropped. The next call tries again.
        expired_memories: How many memories were deleted, since their time to live had passed.
        unmoved: The threads that the database refused to move. They stay whole where they were.
    """

    expired: list[str] = []
    expired_by_tenant: dict[str | None, list[str]] = {}
    spared: int = 0
    moved: int = 0
    created: list[datetime] = []
    dropped: list[datetime] = []
    postponed: list[datetime] = []
    expired_memories: int = 0
    unmoved: list[partitions.Unmoved] = []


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
    idle_since = await scope.database.time_ago(ttl)
    job = _Maintenance(scope, idle_since, _UNCLAIMED if include_unfinished else _FINISHED)
    await job.find_due()
    if is_root:
        missing = await partitions.missing(scope.database, partition_width)
        job.report.created = list(map(partitions.began, missing))
        await (job.foresee_all if dry_run else job.do_all)(missing, width)
    elif dry_run:
        job.note_expired(job.due.values())
    else:
        await job.delete_due()
    return job.report


class _Maintenance:
    """The steps of one call. `due` has the threads that it has yet to expire, by key."""

    def __init__(self, scope: Scope, idle_since: datetime | None, statuses: list[str]) -> None:
        self.report = MaintenanceReport()
        self.due: dict[str, Row] = {}
        self._scope, self._database = scope, scope.database
        self._idle_since, self._statuses = idle_since, statuses
        self._is_held_up = False

    async def find_due(self) -> None:
        if self._idle_since is None:
            return
        async for page in locking.scan(
            self._database, self._scope.tenant or None, self._idle_since
        ):
            due = [e for e in page if e["shown_status"] in self._statuses and not e["pinned"]]
            self.report.spared += len(page) - len(due)
            self.due |= {row["thread_key"].hex: row for row in due}

    async def foresee_all(self, missing: list[int], width: int | None) -> None:
        ending = await self._ending(width, missing)
        living = await self._count_living([key for key, is_over in ending.items() if is_over])
        leaving = sum(row["partition_key"] in living for row in self.due.values())
        self.report.moved = sum(living.values()) - leaving
        self.report.dropped = list(map(partitions.began, sorted(living)))
        self.note_expired(self.due.values())

    async def do_all(self, missing: list[int], width: int | None) -> None:
        """What frees disk comes before what takes some, so that a full disk can be cured."""
        if width:
            await self._run_checked("set_partition_width", width=width)
        left = await self._drop_what_can_go()
        try:
            await self._create(missing)
        except DatabaseUnavailableError:
            raise
        except DatabaseError:
            await self._delete_and_move(left)
            await self._create(missing)  # There may be room now. If not, this says what is wrong.
        else:  # With a successor, a partition may have become old.
            await self._delete_and_move(await self._drop_what_can_go() if missing else left)
        self.report.dropped.sort()
        self.report.postponed.sort()
        await self._run_checked(
            "record_maintenance" if self._idle_since is None else "record_expiry"
        )

    async def delete_due(self) -> None:
        async def delete(keys: Iterable[str], size: int) -> Iterable[str]:
            return await self._database.transact(
                lambda each: locking.delete_keys(each, keys, self._idle_since, self._statuses, size)
            )

        for some in batched([*self.due], _DELETES_PER_TRANSACTION, strict=False):
            self._note_gone(await within_timeout(len(some), partial(delete, some)))

    def note_expired(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.report.expired.append(row["thread_id"])
            of_tenant = self.report.expired_by_tenant.setdefault(row["tenant"] or None, [])
            of_tenant.append(row["thread_id"])

    async def _create(self, keys: list[int]) -> None:
        for key in keys:
            await partitions.create(self._database, key)

    async def _drop_what_can_go(self) -> list[int]:
        """Close the old partitions, and drop those in which no thread lives on.

        Return the others. Those with the fewest threads to move come first, since each drop makes
        room for the next one's.
        """
        ending = await self._ending()
        closed = [key for key, is_over in ending.items() if is_over]
        if closed:
            await self._run_checked("close_partitions", partition_keys=as_texts(closed))
        await self._forget_due([*ending])
        living = await self._count_living(closed)
        left = [key for key in closed if living[key] or not await self._drop(key)]
        return sorted(left, key=living.__getitem__)

    async def _forget_due(self, ending: list[int]) -> None:
        """Delete only these threads' own rows. The rest goes when their partition is dropped.

        That is safe where no new thread is put. Else one of the same id would find the old rows.
        """
        keys = [key for key, row in self.due.items() if row["partition_key"] in ending]
        size = _FORGOTTEN_PER_TRANSACTION

        async def forget(transaction: Transaction) -> list[str]:
            found = await transaction.fetch(
                "forget_threads",
                thread_keys=keys[:size],
                partition_keys=as_texts(ending),
                idle_since=self._idle_since,
                statuses=self._statuses,
            )
            gone = [row[0].hex for row in found]
            # As `delete_thread` does, or the official saver's copies would bring them back.
            await transaction.fetch("mark_expired", thread_keys=gone, idle_since=self._idle_since)
            return gone

        async def attempt(smaller: int) -> list[str]:
            nonlocal size
            size = smaller  # The next batch starts from the size that fitted.
            return await self._database.transact(forget)

        while keys:
            self._note_gone(await within_timeout(size, attempt))
            del keys[:size]

    async def _delete_and_move(self, closed: list[int]) -> None:
        await self.delete_due()
        for key in closed:
            moved, unmoved = await partitions.evacuate(self._scope, key)
            self.report.moved += moved
            self.report.unmoved += unmoved
            if unmoved or not await self._drop(key):
                self.report.postponed.append(partitions.began(key))

    async def _drop(self, key: int) -> bool:
        # Whatever held up one drop would hold up the rest, and each try makes agents wait.
        self._is_held_up = self._is_held_up or not await partitions.drop(self._database, key)
        if not self._is_held_up:
            telemetry.logger.info("Dropped the partition of %s", partitions.began(key))
            self.report.dropped.append(partitions.began(key))
        return not self._is_held_up

    async def _ending(
        self, width: int | None = None, to_make: Iterable[int] = ()
    ) -> dict[int, bool]:
        """The partitions that close within one width, and whether each one's time is over."""
        found = await self._database.fetch(
            "ending_partitions", idle_since=self._idle_since, width=width, to_make=as_texts(to_make)
        )
        return dict(map(tuple, found))

    async def _count_living(self, keys: list[int]) -> dict[int, int]:
        found = await self._database.fetch_patiently(
            "count_threads_in", partition_keys=as_texts(keys)
        )
        return dict.fromkeys(keys, 0) | dict(map(tuple, found))

    async def _run_checked(self, name: str, **arguments: object) -> None:
        """In a transaction, since that begins by checking that the schema still fits."""
        await self._database.transact(lambda transaction: transaction.fetch(name, **arguments))

    def _note_gone(self, keys: Iterable[str]) -> None:
        gone = {key: self.due.pop(key) for key in keys}
        self._scope.shared.cache.forget(gone)
        for row in gone.values():
            telemetry.log_removal("Expired", locking.of_row(row))
        self.note_expired(gone.values())
