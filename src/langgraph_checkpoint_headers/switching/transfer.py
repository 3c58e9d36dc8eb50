"""Import and export: every thread, each whole or not at all."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from itertools import chain
from typing import Any, Literal

from msgspec import DecodeError, Struct, field
from msgspec.structs import replace

from ..errors import (
    DatabaseUnavailableError,
    HeaderSaverError,
    InvalidInputError,
    SchemaError,
    TransferError,
)
from ..keys import NO_TENANT, Thread, check_tenant
from ..limits import MIB
from ..paging import pages
from ..postgres.arguments import as_json
from ..postgres.database import Transaction
from ..scope import Scope
from ..threads import locking
from ..threads.locking import Locked
from . import exporting, importing, inventory, records, reminders, tenancy
from .importing import MetadataFilter
from .inventory import Inventory
from .official import Official, ReadAhead
from .records import Fate

_AT_ONCE = 3
_ATTEMPTS = 3
_COPIES_PER_PAGE = 500
# Short threads are imported in groups. They stay locked until all are copied, so groups are small.
_THREADS_PER_GROUP, _BYTES_PER_GROUP = 25, 4 * MIB
FATAL = DatabaseUnavailableError, SchemaError
# These fail one thread, and not the command. All but the first come from malformed rows.
_OF_ONE_THREAD = HeaderSaverError, DecodeError, ValueError, TypeError, LookupError, AttributeError
GONE_THERE = (
    "It was in the official tables before, and may have been deleted there. If those were emptied, "
    "or this is another database, pass --restore-deleted."
)
_UNFINISHED = (
    "A delete or a prune has not reached both savers. Read the thread once through ShadowSaver, "
    "which finishes it."
)


class Outcome(Struct, frozen=True):
    """What became of one thread."""

    thread: Thread
    result: Literal["in both", "deleted", "orphan", "kept", "nothing", "failed"]
    """An orphan is a copy here whose original is gone. It can be deleted, or kept as our own."""
    copied: int = 0
    """How many checkpoints and pending writes."""
    official_bytes: int = 0
    our_bytes: int = 0
    error: str | None = None


_Job = Callable[[], Coroutine[Any, Any, list[Outcome]]]


class ImportOptions(Struct, frozen=True):
    """The options of `checkpoint-headers import`."""

    tenant_key: str | None = None
    no_tenant: bool = False
    orphans: Literal["keep", "drop"] | None = None
    restore_deleted: bool = False
    metadata_filter: MetadataFilter = field(default_factory=MetadataFilter)


async def import_threads(
    scope: Scope, official: Official, options: ImportOptions
) -> AsyncIterator[Outcome]:
    """Copy the source's threads, and then settle our copies of those that it no longer has."""
    is_told = scope.tenant != NO_TENANT or options.tenant_key is not None or options.no_tenant
    if not is_told and await scope.database.fetch("any_shared_with_tenant"):
        raise InvalidInputError(
            "Tenants here have threads from the official saver, and a copy with no tenant would "
            "outlive its tenant's delete. Pass --tenant-from KEY, --tenant NAME or --no-tenant."
        )

    job = _Import(scope, official, options)
    async for outcome in _in_parallel(job.of_source()):
        yield outcome
    tenant = scope.tenant if options.tenant_key is None else None
    async for outcome in _each(_copies_not_in(official, scope, tenant), job.alone):
        yield outcome


class _Import(Struct, frozen=True):
    scope: Scope
    official: Official
    options: ImportOptions

    async def of_source(self) -> AsyncIterator[_Job]:
        """One job for each group of threads, which is read from the source with few queries."""
        official, key = self.official, self.options.tenant_key
        async for page in official.thread_id_pages():
            sizes = await official.sizes(page)
            tenants = {} if key is None else await official.tenants(page, key)
            for group in pages(sizes, sizes.__getitem__, _THREADS_PER_GROUP, _BYTES_PER_GROUP):
                yield partial(self._group, {each: tenants.get(each, set()) for each in group})

    async def alone(self, thread: Thread) -> Outcome:
        async def work(transaction: Transaction) -> Outcome:
            return await _import(await self._lock(transaction, thread), self.official, self.options)

        return await self.scope.database.transact(work, waits_on_others=True)

    async def _group(self, tenants: dict[str, set[str]]) -> list[Outcome]:
        threads, failed = [], []
        for thread_id, names in tenants.items():
            thread = self.scope.thread(thread_id)
            try:
                tenant = await _tenant_of(self.scope, self.options, thread, names)
                threads.append(Thread.named(tenant, thread_id))
            except (TransferError, InvalidInputError) as error:
                failed.append(Outcome(thread, "failed", error=str(error)))
        if len(threads) > 1:
            try:
                work = partial(self._together, threads)
                return failed + await self.scope.database.transact(work, waits_on_others=True)
            except FATAL:
                raise
            except _OF_ONE_THREAD:
                pass  # They are tried again one by one, so that only the thread at fault fails.
        return failed + [await _attempt(self.alone, thread) for thread in threads]

    async def _together(self, threads: list[Thread], transaction: Transaction) -> list[Outcome]:
        # The locks come first, or a thread that a shadow deletes after the read would come back.
        # They are taken in key order, as a delete of many threads takes them, to avoid a deadlock.
        locks = [await self._lock(transaction, t) for t in sorted(threads, key=lambda t: t.key)]
        new = [each.thread.id for each in locks if not each.row["seq"]]
        known = [each.thread.id for each in locks if each.row["seq"]]
        official = self.official
        read = await official.read(new, with_values=True)
        read |= await official.read(known, with_values=False)
        source = ReadAhead(official, read)
        outcomes = [await _import(locked, source, self.options) for locked in locks]
        # `source` answered from memory, so no copy has yet seen whether the source has changed.
        copied = [each.thread.id for each in outcomes if each.copied]
        for thread_id, now in (await official.read(copied, with_values=False)).items():
            if not read[thread_id].index.keys() <= now.index.keys():
                raise importing.SourceChangedError
        return outcomes

    async def _lock(self, transaction: Transaction, thread: Thread) -> Locked:
        scope = replace(self.scope, tenant=thread.tenant)
        return await locking.lock_or_create(scope, transaction, thread)


def export_threads(
    scope: Scope, official: Official, *, restore_deleted: bool = False
) -> AsyncIterator[Outcome]:
    """Copy one tenant's threads, or those that have none."""
    scan = locking.scan(scope.database, scope.tenant)
    named = (locking.of_row(row) async for page in scan for row in page)
    return _each(named, partial(_export_one, scope, official, restore_deleted))


def export_deletes(scope: Scope, official: Official) -> AsyncIterator[Outcome]:
    """Delete in the target the threads that were in both savers, and are gone here."""

    async def gone() -> AsyncIterator[Thread]:
        async for thread in records.removed_here(scope, official, scope.database.fetch):
            if not await locking.exists(scope, thread):
                yield thread

    return _each(gone(), partial(_export_one, scope, official, False))


async def _export_one(
    scope: Scope, official: Official, restore_deleted: bool, thread: Thread
) -> Outcome:
    work = partial(_export, scope, official, restore_deleted, thread)
    return await scope.database.transact(work, waits_on_others=True)


def _each(
    named: AsyncIterator[Thread], copy: Callable[[Thread], Awaitable[Outcome]]
) -> AsyncIterator[Outcome]:
    async def job(thread: Thread) -> list[Outcome]:
        return [await _attempt(copy, thread)]

    return _in_parallel(partial(job, thread) async for thread in named)


async def _attempt(copy: Callable[[Thread], Awaitable[Outcome]], thread: Thread) -> Outcome:
    for _ in range(_ATTEMPTS):
        try:
            return await copy(thread)
        except FATAL:
            raise
        except _OF_ONE_THREAD as error:
            failure = str(error) if isinstance(error, HeaderSaverError) else repr(error)
            if not isinstance(error, importing.SourceChangedError):
                break
    return Outcome(thread, "failed", error=failure)


async def _in_parallel(jobs: AsyncIterator[_Job]) -> AsyncIterator[Outcome]:
    running: set[asyncio.Task[list[Outcome]]] = set()
    try:
        async for job in jobs:
            running.add(asyncio.create_task(job()))
            if len(running) == _AT_ONCE:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for outcome in chain(*await asyncio.gather(*done)):
                    yield outcome
        for outcome in chain(*await asyncio.gather(*running)):
            yield outcome
    finally:
        for task in running:
            task.cancel()


async def _tenant_of(scope: Scope, options: ImportOptions, thread: Thread, names: set[str]) -> str:
    """`names` are the tenants that the thread's metadata names."""
    if options.tenant_key is None:
        return scope.tenant
    if not names:  # A tenant may hold the thread already, through a shadow or an export.
        found = await records.find(scope.database, thread)
        names.update(await found.other_tenants(scope.database))
    if not names and options.no_tenant:
        return NO_TENANT
    if len(names) != 1:
        raise TransferError(
            f"Its metadata has {len(names)} values for {options.tenant_key!r}, not one."
        )
    return check_tenant(names.pop(), NO_TENANT)


async def _copies_not_in(
    official: Official, scope: Scope, tenant: str | None
) -> AsyncIterator[Thread]:
    """A tenant's copies, or with None everyone's, whose ids the official saver lacks."""
    after = locking.FIRST_KEY
    while page := await scope.database.fetch(
        "copies", after=after, tenant=tenant, limit=_COPIES_PER_PAGE
    ):
        found = await official.fetch(
            "official_absent", thread_ids=as_json([row["thread_id"] for row in page])
        )
        absent = {thread_id for [thread_id] in found}
        for row in page:
            if row["thread_id"] in absent:
                yield locking.of_row(row)
        after = page[-1]["thread_key"]


async def _import(locked: Locked, official: Official, options: ImportOptions) -> Outcome:
    thread, transaction = locked.thread, locked.transaction
    if await reminders.ours(locked):
        # A delete or a prune here has not reached the source, so a copy would undo it.
        return Outcome(thread, "in both")
    held = await inventory.take(locked, official)
    found = await records.find(transaction, thread)
    fate = Fate.LIVES if options.restore_deleted else found.fate_of(held.theirs)
    if fate is Fate.WENT_ON:
        raise TransferError(
            "It was deleted here, and has gone on in the source since. Delete it there, or pass "
            "--restore-deleted."
        )
    if fate is Fate.REMOVED:
        await inventory.drop_if_unused(locked, await locked.usage())
        return Outcome(thread, "deleted")

    # If a shadow has left a reminder, the original was removed on purpose, so nobody is asked.
    for_us = reminders.theirs_in(held, thread) if not held.has_common_history else []
    is_dropped = held.is_orphan and (bool(for_us) or options.orphans == "drop")
    if is_dropped:
        locked = await records.follow_delete(locked)
        held = await inventory.take(locked, official)
    elif held.is_orphan and options.orphans is None:
        return Outcome(thread, "orphan")
    elif held.is_orphan and not held.theirs:
        await records.mark_copy(locked, is_copy=False)
        await records.forget(transaction, thread)
        return Outcome(thread, "kept")
    elif held.ours and reminders.asks(for_us, "delete"):
        raise TransferError(_UNFINISHED)
    elif held.is_orphan or held.are_unrelated:
        raise TransferError("Another thread of this id exists here. Delete one of them.")

    if not held.ours:
        await tenancy.keep_one_copy(locked, official, found)
    copied = await importing.copy_in(locked, official, held, options.metadata_filter)
    return await _finish(locked, held, copied, held.their_bytes, was_deleted=is_dropped)


async def _export(
    scope: Scope,
    official: Official,
    restore_deleted: bool,
    thread: Thread,
    transaction: Transaction,
) -> Outcome:
    locked = await locking.lock_or_create(scope, transaction, thread)
    if await reminders.ours(locked) or await reminders.theirs(official, thread):
        raise TransferError(_UNFINISHED)
    held = await inventory.take(locked, official)
    found = await records.find(transaction, thread)
    was_in_both = found.own is not None and found.own.removed_at is None
    if was_in_both and held.ours and held.is_gone_there and not restore_deleted:
        raise TransferError(GONE_THERE)
    fate = found.fate_of(held.theirs) if held.theirs else Fate.LIVES
    # The target can be any database, so a delete there needs the hashes to match, not just times.
    is_sure = fate is Fate.REMOVED and (found.own is None or found.own.is_of(held.theirs))
    if is_sure:
        await official.delete(thread.id)
        held = await inventory.take(locked, official)
    elif fate is not Fate.LIVES:
        raise TransferError("It was deleted here, and has changed there. Delete it there.")
    if held.are_unrelated:
        raise TransferError("Another thread of this id exists there. Delete one of them.")
    copied = await exporting.copy_out(locked, official, held)
    their_bytes = (await official.contents(thread.id)).stored_bytes if copied else held.their_bytes
    return await _finish(locked, held, copied, their_bytes, was_deleted=is_sure)


async def _finish(
    locked: Locked, held: Inventory, copied: int, official_bytes: int, *, was_deleted: bool
) -> Outcome:
    usage = await locked.usage()
    if not usage["bytes"]:
        await inventory.drop_if_unused(locked, usage)
        return Outcome(locked.thread, "deleted" if was_deleted else "nothing")
    await records.remember(locked.transaction, locked.thread, held.first_id)
    our_bytes = usage["bytes"] + usage["index_bytes"]
    return Outcome(locked.thread, "in both", copied, official_bytes, our_bytes)
