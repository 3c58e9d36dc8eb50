"""Whole threads: locking, measuring and deleting them."""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from functools import partial
from itertools import batched

import msgspec
from msgspec import Struct

from .. import telemetry
from ..caching.cache import Cache
from ..keys import NO_TENANT, Thread
from ..postgres.database import Database, Queryable, Row, Transaction
from ..postgres.shrinking import within_timeout
from ..reading.read_reply import decode_thread
from ..scope import Scope
from ..writing.calls import AnyCall
from ..writing.writer import Writer

FIRST_KEY = "0" * 32
_KEYS_PER_PAGE = 2_000
_DELETES_PER_STATEMENT = 200
# What a dry run sends in place of each statement that writes: one that gives the same answer, or
# nothing if there is no answer.
_FORESEEN = {
    "delete_checkpoints": "foresee_delete_checkpoints",
    "delete_entries": "foresee_delete_entries",
    "delete_other_groups": "foresee_delete_other_groups",
    "insert_blobs": None,
    "refresh_thread": None,
    "replace_entries": None,
    "replace_headers": "foresee_replace_headers",
    "replace_writes": None,
    "unlist_metadata_writes": None,
}


class Removed(Struct, frozen=True, array_like=True):
    """What a prune or a delete removed, or in a dry run would remove.

    Attributes:
        checkpoints: How many checkpoints went.
        writes: How many pending writes went.
        bytes: Their size as stored, without indexes.
        memories: How many memories. Only a tenant's delete removes any.
    """

    checkpoints: int = 0
    writes: int = 0
    bytes: int = 0
    memories: int = 0

    def __add__(self, other: Removed) -> Removed:
        return Removed(
            self.checkpoints + other.checkpoints,
            self.writes + other.writes,
            self.bytes + other.bytes,
            self.memories + other.memories,
        )


class Locked(Struct, frozen=True):
    """A thread whose row this transaction holds, so that nobody else writes to it."""

    scope: Scope
    transaction: Transaction
    thread: Thread
    row: Row

    @property
    def chains_taken(self) -> int:
        """As it was when the thread was locked."""
        return decode_thread(self.row["info"]).chains_taken

    async def fetch(self, name: str, /, **arguments: object) -> list[Row]:
        return await self.transaction.fetch(
            name, thread_key=self.thread.key, partition_key=self.row["partition_key"], **arguments
        )

    async def write(self, calls: Sequence[AnyCall], cache: Cache | None = None) -> None:
        """Store calls that no run has made, so nothing refuses them.

        Nothing is committed yet, so `cache` must be one that lives no longer than the transaction.
        """
        cache = cache or Cache(0)
        writer = Writer(self.scope.database, cache, raises_on_conflict=False)
        (await writer.write_carefully(self.transaction, calls, is_checked=False)).remember(cache)

    async def refresh(
        self,
        *,
        ends_runs: bool = False,
        trimmed: list[str] | None = None,
        last_chain: int | None = None,
    ) -> None:
        """Call this after changing its rows. `refresh_thread.sql` explains the arguments."""
        await self.fetch(
            "refresh_thread", ends_runs=ends_runs, trimmed=trimmed, last_chain=last_chain
        )

    async def usage(self) -> Row:
        return (await self.fetch("thread_usage"))[0]


class Rehearsal(Locked, frozen=True):
    """A thread in a dry run. It is not locked, and its reads do not show what was "written"."""

    async def fetch(self, name: str, /, **arguments: object) -> list[Row]:
        instead = _FORESEEN.get(name, name)
        return await super().fetch(instead, **arguments) if instead else []


async def exists(scope: Scope, thread: Thread) -> bool:
    return bool(await scope.database.fetch("thread_facts", thread_key=thread.key))


async def lock(scope: Scope, transaction: Transaction, thread: Thread) -> Locked | None:
    """None if it does not exist. A read-only transaction gets a `Rehearsal`."""
    is_dry = transaction.is_read_only
    found = await transaction.fetch(
        "look_at_thread" if is_dry else "lock_thread", thread_key=thread.key
    )
    return (
        (Rehearsal if is_dry else Locked)(scope, transaction, thread, found[0]) if found else None
    )


async def lock_or_create(scope: Scope, transaction: Transaction, thread: Thread) -> Locked:
    """Lock a thread, creating it if need be. Its `seq` is 0 while it holds nothing."""
    [row] = await transaction.fetch(
        "lock_or_create_thread", thread_key=thread.key, tenant=thread.tenant, thread_id=thread.id
    )
    return Locked(scope, transaction, thread, row)


async def empty(locked: Locked) -> Locked:
    """Delete a thread and keep its lock."""
    await delete_keys(locked.transaction, [locked.thread.key])
    return await lock_or_create(locked.scope, locked.transaction, locked.thread)


async def drop_if_empty(locked: Locked, usage: Row) -> None:
    """A row that was always empty stays, unless this transaction made it: a run may hold it."""
    if usage["bytes"] or not (locked.row["seq"] or locked.row["is_new"]):
        return
    transaction, key = locked.transaction, locked.thread.key
    if claims := await transaction.fetch("claim_on_thread", thread_key=key):
        await empty(locked)  # The holder may go on, as when it undoes a first turn to try again.
        await transaction.fetch(
            "hand_claim_back",
            thread_key=key,
            claim=claims[0]["claim"],
            claimed_until=claims[0]["claimed_until"],
            claim_attempt=claims[0]["claim_attempt"],
        )
    else:
        await delete_keys(transaction, [key])


async def scan(
    database: Database, tenant: str | None, idle_since: datetime | None = None
) -> AsyncIterator[list[Row]]:
    """Page through a tenant's threads, or with None everyone's."""

    async def look(name: str, **arguments: object) -> list[Row]:
        return await within_timeout(
            _KEYS_PER_PAGE, lambda limit: database.fetch_patiently(name, limit=limit, **arguments)
        )

    if idle_since is None:
        after = FIRST_KEY
        while page := await look("scan_threads", after=after, tenant=tenant):
            yield page
            after = page[-1]["thread_key"]
        return
    place: Sequence[object] = tenant or NO_TENANT, "", 0
    while page := await look(
        "idle_threads",
        tenant=tenant,
        idle_since=idle_since,
        after_tenant=place[0],
        after_status=place[1],
        after_minute=place[2],
    ):
        if idle := [row for row in page if row["is_idle"]]:
            yield idle
        place = page[-1][-3:]


async def count(database: Database, tenant: str | None, idle_since: datetime | None = None) -> int:
    """How many threads `scan` would give."""
    return int(
        (await database.fetch_patiently("count_threads", tenant=tenant, idle_since=idle_since))[0][
            0
        ]
    )


def of_row(row: Row) -> Thread:
    return Thread(row["tenant"], row["thread_id"], row["thread_key"].hex)


async def delete_one(scope: Scope, thread: Thread) -> None:
    scope.shared.runs.note_delete(thread)
    for removed in (await delete_keys(scope.database, [thread.key])).values():
        telemetry.log_removal("Deleted", thread, removed.checkpoints)
    scope.shared.cache.forget({thread.key})


async def delete(scope: Scope, threads: Iterable[Thread], *, dry_run: bool = False) -> Removed:
    """Delete all or none."""
    keys = {thread.key: thread for thread in threads}
    for thread in () if dry_run else keys.values():
        scope.shared.runs.note_delete(thread)

    async def foresee(thread: Thread, transaction: Transaction) -> Removed:
        if (locked := await lock(scope, transaction, thread)) is None:
            return Removed()
        [[checkpoints, writes]] = await locked.fetch("count_contents")
        return Removed(checkpoints, writes, (await locked.usage())["bytes"])

    async def foresee_all(transaction: Transaction) -> Removed:
        return sum([await foresee(thread, transaction) for thread in keys.values()], Removed())

    async def attempt(size: int) -> dict[str, Removed]:
        return await scope.database.transact(partial(delete_keys, keys=keys, per_statement=size))

    if dry_run:
        return await scope.database.transact(foresee_all, read_only=True)
    gone = await within_timeout(min(len(keys), _DELETES_PER_STATEMENT), attempt)
    scope.shared.cache.forget(keys)
    for key, removed in gone.items():
        telemetry.log_removal("Deleted", keys[key], removed.checkpoints)
    return sum(gone.values(), Removed())


async def delete_keys(
    session: Queryable,
    keys: Iterable[str],
    idle_since: datetime | None = None,
    statuses: list[str] | None = None,
    per_statement: int = _DELETES_PER_STATEMENT,
) -> dict[str, Removed]:
    gone = {}
    # In key order, so that two deletes cannot wait for each other.
    for some in batched(sorted(keys), per_statement, strict=False):
        for key, counts in await session.fetch(
            "delete_threads", thread_keys=some, idle_since=idle_since, statuses=statuses
        ):
            if counts is not None:
                gone[key] = msgspec.json.decode(counts, type=Removed)
    return gone


async def delete_tenant(scope: Scope, tenant: str) -> Removed:
    removed = Removed()
    async for page in scan(scope.database, tenant):
        for some in batched(page, _DELETES_PER_STATEMENT, strict=False):
            removed += await delete(scope, map(of_row, some))
    return removed
