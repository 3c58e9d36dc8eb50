"""Import and export: every thread, each in a transaction of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from .. import threads
from ..database import Transaction
from ..errors import DatabaseUnavailableError, HeaderSaverError, SchemaError, TransferError
from ..keys import NO_TENANT, check_tenant
from ..store import Scope
from . import exporting, importing, inventory, reminders
from .official import Official

_AT_ONCE = 3
_ATTEMPTS = 3


class Outcome(Struct, frozen=True):
    thread_id: str
    copied: int = 0
    """How many checkpoints and pending writes."""
    official_bytes: int = 0
    our_bytes: int = 0
    error: str | None = None


def import_threads(
    scope: Scope, official: Official, tenant_key: str | None = None
) -> AsyncIterator[Outcome]:
    return _each(official.thread_ids(), partial(_import_thread, scope, official, tenant_key))


def export_threads(scope: Scope, official: Official) -> AsyncIterator[Outcome]:
    async def thread_ids() -> AsyncIterator[str]:
        async for page in threads.scan(scope.store.database, scope.tenant):
            for row in page:
                yield row["thread_id"]

    return _each(thread_ids(), partial(_export_thread, scope, official))


async def _each(
    thread_ids: AsyncIterator[str], copy: Callable[[str], Awaitable[Outcome]]
) -> AsyncIterator[Outcome]:
    async def attempt(thread_id: str) -> Outcome:
        for _ in range(_ATTEMPTS):
            try:
                return await copy(thread_id)
            except (DatabaseUnavailableError, SchemaError):
                raise
            except (HeaderSaverError, ValueError, TypeError, LookupError, AttributeError) as error:
                # The last four are from rows that no saver wrote.
                failure = str(error) if isinstance(error, HeaderSaverError) else repr(error)
                if not isinstance(error, importing.SourceChangedError):
                    break
        return Outcome(thread_id, error=failure)

    running: set[asyncio.Task[Outcome]] = set()
    try:
        async for thread_id in thread_ids:
            running.add(asyncio.create_task(attempt(thread_id)))
            if len(running) == _AT_ONCE:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for outcome in await asyncio.gather(*done):
                    yield outcome
        for outcome in await asyncio.gather(*running):
            yield outcome
    finally:
        for task in running:
            task.cancel()


async def _import_thread(
    scope: Scope, official: Official, tenant_key: str | None, thread_id: str
) -> Outcome:
    if tenant_key is not None:
        names = await official.fetch("official_tenants", thread_id, tenant_key)
        if len(names) != 1:
            raise TransferError(
                f"Its metadata has {len(names)} values for {tenant_key!r}, not one."
            )
        scope = replace(scope, tenant=check_tenant(names[0][0], NO_TENANT))
    thread = scope.thread(thread_id)

    async def copy(transaction: Transaction) -> Outcome:
        locked = await threads.claim(scope, transaction, thread)
        if locked.row["seq"] and await reminders.ours(locked):
            return Outcome(thread_id)  # The source still has what was removed here.
        held = await inventory.take(locked, official)
        if held.ours and not held.has_common_history:
            if not locked.row["is_copy"] and held.theirs and not held.is_trimmed:
                raise TransferError("Another thread of this id exists here. Delete one of them.")
            if locked.row["is_copy"] and reminders.asks(
                await reminders.theirs(official, thread_id), "delete"
            ):
                locked = await threads.empty(locked)
                held = await inventory.take(locked, official)
        return await _measure(locked, official, await importing.copy_in(locked, official, held))

    return await scope.store.database.transact(copy)


async def _export_thread(scope: Scope, official: Official, thread_id: str) -> Outcome:
    async def copy(transaction: Transaction) -> Outcome:
        locked = await threads.lock(scope, transaction, scope.thread(thread_id))
        if locked is None:
            return Outcome(thread_id)
        if await reminders.ours(locked) or await reminders.theirs(official, thread_id):
            raise TransferError(
                "A delete or a prune has not reached both savers. Read the thread once through "
                "ShadowSaver, which finishes it."
            )
        held = await inventory.take(locked, official)
        if held.ours and held.theirs and not held.has_common_history and not held.is_trimmed:
            raise TransferError("Another thread of this id exists there. Delete one of them.")
        return await _measure(locked, official, await exporting.copy_out(locked, official, held))

    return await scope.store.database.transact(copy)


async def _measure(locked: threads.Locked, official: Official, copied: int) -> Outcome:
    [[official_bytes]] = await official.fetch("official_bytes", locked.thread.id)
    usage = await locked.usage()
    await threads.drop_if_empty(locked, usage)
    return Outcome(locked.thread.id, copied, official_bytes, usage["bytes"] + usage["index_bytes"])
