"""Jobs over all of a tenant's memories."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

import msgspec
from langgraph.store.base import Item
from msgspec import Struct

from ..errors import DamagedDataError, DecodingError
from ..keys import NO_TENANT
from ..paging import PAGE_BYTES
from ..postgres.database import Database, Row, Transaction
from ..postgres.shrinking import within_timeout
from ..scope import Scope
from ..storage import envelope
from ..storage.values import Codec
from ..telemetry import logger
from . import rows

_PER_PAGE = 500


class Deleted(Struct):
    memories: int = 0
    bytes: int = 0


class Failure(Struct, frozen=True):
    """A memory that a job could not handle, and went on past."""

    tenant: str | None
    namespace: tuple[str, ...]
    key: str
    error: str


class Rekeyed(Struct):
    rekeyed: int = 0
    left_in_clear: int = 0
    failed: list[Failure] = []


async def tenants(scope: Scope) -> AsyncIterator[str]:
    """The scope's own tenant. If that is none, then also each that has memories."""
    yield (name := scope.tenant)
    while scope.tenant == NO_TENANT and (
        found := await scope.database.fetch("next_tenant_with_memories", after=name)
    ):
        yield (name := found[0][0])


async def scan(database: Database, tenant: str) -> AsyncIterator[list[Row]]:
    """Page through a tenant's rows in key order, with those that have expired."""
    after = "", ""
    while page := await database.fetch(
        "scan_memories",
        tenant=tenant,
        after_namespace=after[0],
        after_key=after[1],
        limit=_PER_PAGE,
        most_bytes=PAGE_BYTES,
    ):
        yield page
        after = page[-1]["namespace"], page[-1]["key"]


async def items(scope: Scope, load: rows.Load = Codec.load) -> AsyncIterator[Item]:
    """Every living memory of the scope's tenant, in key order. None is refreshed."""
    async for page in scan(scope.database, scope.tenant):
        for row in page:
            if row["is_alive"]:
                yield rows.item_of(scope.codec, row, load)


async def delete_tenant(database: Database, tenant: str) -> Deleted:
    return await _delete_all(database, "Deleted", "delete_memories", tenant)


async def sweep(scope: Scope, dry_run: bool) -> int:
    """Delete the expired memories of the scope's tenant, or if it has none of all. Say how many."""

    async def find(transaction: Transaction) -> list[Row]:
        return await transaction.fetch("expired_by_tenant", tenant=scope.tenant or None)

    count = 0
    for tenant, due in await scope.database.transact(find):
        if not dry_run:
            gone = await _delete_all(scope.database, "Expired", "delete_expired_memories", tenant)
            due = gone.memories
        count += due
    return count


async def _delete_all(database: Database, verb: str, statement: str, tenant: str) -> Deleted:
    async def attempt(size: int) -> list[Row]:
        return await database.transact(
            lambda each: each.fetch(statement, tenant=tenant, limit=size)
        )

    deleted = Deleted()
    while gone := await within_timeout(_PER_PAGE, attempt):
        deleted.memories += len(gone)
        deleted.bytes += sum(size for [size] in gone)
    if deleted.memories:
        logger.info("%s %d memories of tenant %r", verb, deleted.memories, tenant or None)
    return deleted


async def rekey(scope: Scope, *, include_clear: bool = False, dry_run: bool = False) -> Rekeyed:
    """Write again, under the cipher's current key, the memories of each of `tenants(scope)`.

    One that is in clear may belong to an application that has no key. Unless `include_clear`, it
    is left as it is.
    """
    database, cipher, done = scope.database, scope.codec.cipher, Rekeyed()

    async def rekey_one(tenant: str, row: Row) -> None:
        name, old = rows.name_of(row), row["value"]
        try:
            clear = envelope.unseal(old, cipher)
            sealed = msgspec.msgpack.decode(envelope.strip_checksum(old), type=envelope.Envelope)
            if sealed.cipher_name is None and not include_clear:
                done.left_in_clear += 1
                return
            new = envelope.seal(clear, cipher)
        except (DamagedDataError, DecodingError) as error:
            labels = rows.split(name.namespace)
            done.failed.append(Failure(tenant or None, labels, name.key, str(error)))
            return
        if not dry_run:
            await database.fetch(
                "replace_memory_value",
                tenant=tenant,
                namespace=name.namespace,
                key=name.key,
                old=old,
                new=new,
            )
        done.rekeyed += 1

    async for tenant in tenants(scope):
        async for page in scan(database, tenant):
            await asyncio.gather(*map(partial(rekey_one, tenant), page))
    return done
