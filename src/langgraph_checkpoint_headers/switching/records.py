"""The record that a thread is in both savers. It holds only hashes and times.

A record outlives its thread, and then says when that was deleted or expired. Without it, the next
import or load would copy the thread again. It also tells whether a tenant has a thread of some id.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from enum import Enum, auto
from hashlib import sha256

from msgspec import Struct

from ..keys import NO_TENANT, Thread
from ..postgres.database import Queryable, Row
from ..scope import Scope
from ..threads import locking
from ..threads.locking import Locked
from .official import Official
from .official_rows import CheckpointKey, Indexed

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Fate(Enum):
    """What a delete or an expiry in the new saver means for the official saver's thread."""

    LIVES = auto()
    """There was none, or that thread began after it, or was not idle when our copy expired."""
    REMOVED = auto()
    """It holds only what was deleted or expired, and so must go too."""
    WENT_ON = auto()
    """It is the deleted thread, but has had checkpoints added since."""


class Record(Struct, frozen=True):
    thread_key: str
    has_tenant: bool
    deleted_at: datetime | None
    expired_before: datetime | None
    """If it expired: the threads that were last active before then were due."""
    first_hash: bytes | None
    """The hash of the id of its oldest checkpoint, when it was last copied."""
    head_hash: bytes | None
    """The hash of the id of its latest checkpoint, when it was deleted."""

    @property
    def removed_at(self) -> datetime | None:
        return max(filter(None, (self.deleted_at, self.expired_before)), default=None)

    def is_of(self, theirs: dict[CheckpointKey, Indexed]) -> bool:
        """Whether the official saver's thread has the first or the last checkpoint of ours."""
        return any(_hash(each) in (self.first_hash, self.head_hash) for each in _roots(theirs))

    def fate_of(self, theirs: dict[CheckpointKey, Indexed]) -> Fate:
        if (removed_at := self.removed_at) is None:
            return Fate.LIVES
        roots, is_same = _roots(theirs), self.is_of(theirs)
        # A thread that still has its start, but none of our two checkpoints, is another one.
        # If it was pruned, it may have lost both, and only the times can tell.
        is_whole = bool(roots) and theirs["", roots[0]].is_first
        if is_whole and self.first_hash and not is_same:
            return Fate.LIVES
        moments = [each.moment or _LONG_AGO for each in theirs.values()] or [_LONG_AGO]
        # Checkpoints have a worker's time, which may be ahead of the server's. So a thread that
        # ends where ours did counts as removed, whatever the times say.
        if max(moments) <= removed_at or (roots and _hash(roots[-1]) == self.head_hash):
            return Fate.REMOVED
        if self.deleted_at and (is_same or min(moments) <= self.deleted_at):
            return Fate.WENT_ON
        return Fate.LIVES


class Records(Struct, frozen=True):
    """The records of one thread id: the tenant's own, and those of other tenants."""

    own: Record | None
    others: list[Record]

    async def other_tenants(self, session: Queryable) -> list[str]:
        """The names of the other tenants, of those that still have their thread."""
        return [
            tenant
            for record in self.others
            for [tenant] in await session.fetch("tenant_of_key", thread_key=record.thread_key)
        ]

    def fate_of(self, theirs: dict[CheckpointKey, Indexed]) -> Fate:
        if self.own:
            return self.own.fate_of(theirs)
        # Another tenant's thread of this id may have come from another database, so its record
        # counts only if the hashes match.
        fates = [each.fate_of(theirs) for each in self.others if each.is_of(theirs)]
        return fates[0] if fates and Fate.LIVES not in fates else Fate.LIVES


async def find(session: Queryable, thread: Thread) -> Records:
    found = {
        row[0]: Record(*row)
        for row in await session.fetch("shared_records", id_hash=_hash(thread.id))
    }
    return Records(found.pop(thread.key, None), list(found.values()))


async def remember(session: Queryable, thread: Thread, first_id: str | None) -> None:
    """Note that the thread is in both savers, and clear any earlier delete or expiry."""
    first_hash = None if first_id is None else _hash(first_id)
    has_tenant = thread.tenant != NO_TENANT
    await session.fetch(
        "remember_shared",
        thread_key=thread.key,
        id_hash=_hash(thread.id),
        has_tenant=has_tenant,
        first_hash=first_hash,
    )


async def forget(session: Queryable, thread: Thread) -> None:
    await session.fetch("forget_shared", thread_key=thread.key)


async def follow_delete(locked: Locked) -> Locked:
    """Delete our thread because theirs is gone. No record stays, as no delete is left to follow."""
    locked = await locking.empty(locked)
    await forget(locked.transaction, locked.thread)
    return locked


async def mark_copy(locked: Locked, *, is_copy: bool) -> None:
    """The next call that the official saver does not store first clears the mark."""
    await locked.transaction.fetch("set_is_copy", thread_key=locked.thread.key, is_copy=is_copy)


async def removed_here(
    scope: Scope, official: Official, fetch: Callable[..., Awaitable[list[Row]]]
) -> AsyncIterator[Thread]:
    """The official saver's threads whose ids some tenant has deleted or expired here."""
    if await fetch("any_removed"):
        async for page in official.thread_id_pages():
            by_hash = {_hash(thread_id): thread_id for thread_id in page}
            for [id_hash] in await fetch("removed_among", id_hashes=list(by_hash)):
                yield scope.thread(by_hash[id_hash])


def _roots(theirs: dict[CheckpointKey, Indexed]) -> list[str]:
    """The ids in the root namespace, oldest first."""
    return [checkpoint_id for namespace, checkpoint_id in theirs if not namespace]


def _hash(text: str) -> bytes:
    # SHA-256, because a delete works out `head_hash` in SQL.
    return sha256(text.encode()).digest()[:16]
