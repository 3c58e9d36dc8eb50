"""Whose a thread of the official saver is. It has no tenants, and one thread for each id."""

from collections.abc import Awaitable, Callable
from typing import cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_checkpoint_metadata
from msgspec.structs import replace

from ..errors import InvalidInputError, TransferError
from ..keys import NO_TENANT, Thread
from ..threads import locking
from ..threads.locking import Locked
from . import inventory, records, reminders
from .official import Official
from .records import Records

TenantFrom = str | Callable[[str], object]
"""The metadata key that names a thread's tenant, or a function from its id to its tenant."""


class UnknownTenantError(TransferError):
    """Nothing says whose the thread is, or it has been used by several tenants."""


async def may_use(
    official: Official,
    thread: Thread,
    tenant_from: TenantFrom | None,
    find_records: Callable[[], Awaitable[Records]],
) -> bool:
    """Whether the official saver's thread of this id is this tenant's, or free to become so."""
    if tenant_from is None:
        return True
    if callable(tenant_from):
        return str(tenant_from(thread.id)) == thread.tenant
    names = (await official.tenants([thread.id], tenant_from)).get(thread.id)
    if names is None:
        # It has no such thread. The id is free, unless another tenant's delete has left a reminder.
        return not await reminders.has_another_tenants(official, thread)
    if names == {thread.tenant}:
        return True
    if names and thread.tenant not in names:
        return False
    if not names:
        # The metadata names no tenant. The records decide, if they point to us or to others only.
        found = await find_records()
        if bool(found.own) != any(each.has_tenant for each in found.others):
            return bool(found.own)
    raise UnknownTenantError(
        f"The old saver's thread {thread.id!r} has {len(names)} values for {tenant_from!r} in its "
        "metadata, so its tenant is unknown. Give tenant_from a function of the thread's id."
    )


def with_tenant(
    config: RunnableConfig, metadata: CheckpointMetadata, key: str, tenant: str
) -> CheckpointMetadata:
    """A put's metadata, made to name its tenant, so that the official saver's thread does."""
    given = get_checkpoint_metadata(config, metadata).get(key)
    if given is None:
        return cast(CheckpointMetadata, {**metadata, key: tenant})
    if str(given) != tenant:
        raise InvalidInputError(
            f"This saver is tenant {tenant!r}'s, but the run's {key!r} is {given!r}. "
            "tenant_from must be the metadata key that holds the tenant's name."
        )
    return metadata


async def keep_one_copy(locked: Locked, official: Official, found: Records) -> None:
    """Refuse a thread that another tenant has. A copy that has no tenant is deleted instead."""
    transaction = locked.transaction
    for tenant in await found.other_tenants(transaction):
        scope = replace(locked.scope, tenant=tenant)
        other = await locking.lock(scope, transaction, scope.thread(locked.thread.id))
        if other is None or not (await inventory.take(other, official)).has_common_history:
            continue
        if tenant != NO_TENANT or not other.row["is_copy"]:
            raise TransferError("It is here already, under another tenant or under none.")
        await locking.delete_keys(transaction, [other.thread.key])
        await records.forget(transaction, other.thread)
