"""Import and export of memories, with their vectors and times. Of two versions, the later wins."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ..errors import HeaderSaverError, InvalidInputError, SchemaError, TransferError
from ..keys import NO_TENANT, check_tenant
from ..postgres.database import Row
from ..scope import Scope
from ..storage.metadata import searchable
from ..store import batch, rows, upkeep
from ..store.rows import Change, Name
from ..store.upkeep import Failure
from . import memory_records
from .memory_records import Record, Records, hash_of
from .official_store import OfficialStore, name_of, prefix_of
from .transfer import FATAL, GONE_THERE, ImportOptions

_Result = Literal["copied", "unchanged", "expired", "deleted", "kept"]


class _Memory(Struct):
    """One item of either store, with what a move needs to know of it."""

    name: Name
    row: Row
    records: Records
    vectors: dict[str, str] = {}
    """As JSON, by the names of their fields."""


_Page = dict[Name, _Memory]


class Moved(Struct):
    """How many memories had each result, and those that failed."""

    counts: Counter[_Result] = field(default_factory=Counter)
    failed: list[Failure] = []


class _Move:
    """What an import and an export share: they go a page at a time, and count the results."""

    def __init__(self, scope: Scope, official: OfficialStore) -> None:
        self._scope, self._official = scope, official
        self._moved = Moved()
        self._new_records: list[Record] = []

    async def _our_pages(self, tenant: str) -> AsyncIterator[_Page]:
        async for page in upkeep.scan(self._scope.database, tenant):
            yield await self._with_records({rows.name_of(row): row for row in page})

    async def _their_pages(self) -> AsyncIterator[_Page]:
        async for page in self._official.pages():
            yield await self._with_records(page)

    async def _with_records(self, page: dict[Name, Row]) -> _Page:
        found = await memory_records.find(self._scope.database, page)
        return {name: _Memory(name, row, found[name]) for name, row in page.items()}

    async def _for_each(
        self, tenant: str, page: _Page, move: Callable[[_Memory], Awaitable[_Result | None]]
    ) -> None:
        """Each memory fails alone. One for which `move` returns None is not counted."""

        async def attempt(name: Name) -> None:
            try:
                if result := await move(page[name]):
                    self._moved.counts[result] += 1
            except FATAL:
                raise
            except HeaderSaverError as error:
                labels = rows.split(name.namespace)
                self._moved.failed.append(Failure(tenant or None, labels, name.key, str(error)))

        await asyncio.gather(*map(attempt, page))
        # Records come last. If the command stops before this line, the next one copies again.
        await memory_records.remember(self._scope.database, self._new_records)
        self._new_records = []

    async def _times_here(self, tenant: str, name: Name) -> Row | None:
        """None if our store has no such memory, or it has expired."""
        found = await self._scope.database.fetch(
            "memory_times", tenant=tenant, namespace=name.namespace, key=name.key
        )
        return found[0] if found else None


class Import(_Move):
    """`tenant_label` is the place, from 1, of the label that names each memory's tenant."""

    def __init__(
        self,
        scope: Scope,
        official: OfficialStore,
        options: ImportOptions,
        tenant_label: int | None,
    ) -> None:
        super().__init__(scope, official)
        self._options, self._tenant_label = options, tenant_label

    async def check(self, unencrypted_vectors: bool) -> None:
        """Refuse before anything is copied."""
        official = self._official
        if not official.exists or not await official.fetch("official_any_memory"):
            return
        if self._options.tenant_key is not None and self._tenant_label is None:
            raise InvalidInputError(
                "The source has memories, which have no metadata to name a tenant. Pass "
                "--tenant-label N if a label of their namespace does, or --only threads."
            )
        is_encrypted = self._scope.codec.cipher is not None and not unencrypted_vectors
        if (
            is_encrypted
            and official.has_vector_table
            and await official.fetch("official_any_vector")
        ):
            raise InvalidInputError(
                "The source's memories have vectors, which cannot be encrypted. To accept that, "
                "pass --unencrypted-vectors. To leave the memories, pass --only threads."
            )

    async def run(self) -> Moved:
        if self._official.exists:
            async for page in self._their_pages():
                await self._import_page(page)
            async for tenant in upkeep.tenants(self._scope):
                if tenant == self._scope.tenant or self._tenant_label is not None:
                    async for page in self._our_pages(tenant):
                        await self._settle_orphans(tenant, page)
        return self._moved

    async def _import_page(self, page: _Page) -> None:
        if self._official.has_vector_table:
            names = list(page)
            for row in await self._official.fetch(
                "official_vectors_between",
                first_prefix=prefix_of(names[0]),
                first_key=names[0].key,
                last_prefix=prefix_of(names[-1]),
                last_key=names[-1].key,
            ):
                if memory := page.get(name_of(row)):
                    memory.vectors[row["field_name"]] = row["embedding"]
        await self._for_each(self._scope.tenant, page, self._import)

    async def _import(self, memory: _Memory) -> _Result:
        name, row, records = memory.name, memory.row, memory.records
        if not row["is_alive"]:
            return "expired"
        labels = rows.split(name.namespace)
        scope = replace(self._scope, tenant=self._tenant_of(labels))
        record = Record.of(scope.tenant, name, row)
        if records.pop(record.tenant_hash, None) == record and not self._options.restore_deleted:
            return "unchanged"  # This version was copied before. If we lack it, it was deleted.
        tenantless = records.pop(hash_of(NO_TENANT), None)
        # What is left in `records` is other tenants'. One with other times may have come from
        # another database, so it stops the import only if the command has named no tenant.
        is_told = scope.tenant != NO_TENANT or self._options.no_tenant
        if any(each.updated_at == record.updated_at or not is_told for each in records.values()):
            raise TransferError("It has been copied to another tenant.")
        if tenantless:  # It may have been imported with no tenant, and now moves to its tenant.
            here = await self._times_here(NO_TENANT, name)
            if tenantless.has_times_of(row) and not here and not self._options.restore_deleted:
                return "unchanged"  # That copy was deleted.
            is_same_version = tenantless.updated_at == record.updated_at
            if not (is_same_version or (here and here["created_at"] == row["created_at"])):
                tenantless = None  # That is another memory of the same name, and stays.
            elif here and here["updated_at"] != tenantless.updated_at:
                raise TransferError("It is here with no tenant, and has been written here since.")

        value = json.loads(row["value"], parse_int=_as_the_official_store_reads)
        change = rows.change_of(scope.codec, Name.of(labels, name.key), value, row["ttl_minutes"])
        if change.ttl == 0 and row["expires_at"]:  # The official store rounds it to minutes.
            change.ttl = (row["expires_at"] - row["updated_at"]).total_seconds()
        change.fields, change.vectors = list(memory.vectors), list(memory.vectors.values())
        change.created_at, change.updated_at = row["created_at"], row["updated_at"]
        change.expires_at = row["expires_at"]
        await batch.write(scope, [change])
        if tenantless:  # If it stayed, a delete of the tenant would leave it behind.
            await self._drop(NO_TENANT, name, tenantless)
        self._new_records.append(record)
        return "copied"

    def _tenant_of(self, labels: rows.Namespace) -> str:
        if self._tenant_label is None:
            return self._scope.tenant
        if len(labels) >= self._tenant_label:
            return check_tenant(labels[self._tenant_label - 1], NO_TENANT)
        if self._options.no_tenant:
            return NO_TENANT
        raise TransferError("Its namespace is too short to name a tenant. Pass --no-tenant.")

    async def _settle_orphans(self, tenant: str, page: _Page) -> None:
        """An orphan is an unchanged copy whose original is gone."""
        originals = await self._official.versions(page)

        async def settle(memory: _Memory) -> _Result | None:
            name, row, record = memory.name, memory.row, memory.records.get(hash_of(tenant))
            if not (record and row["is_alive"] and record.shows_orphan(row, originals[name])):
                return None
            if self._options.orphans is None:
                raise TransferError("Its original is gone. Pass --orphans drop or --orphans keep.")
            if self._options.orphans == "keep":
                await memory_records.forget(self._scope.database, record)
                return "kept"
            await self._drop(tenant, name, record)
            return "deleted"

        await self._for_each(tenant, page, settle)

    async def _drop(self, tenant: str, name: Name, record: Record) -> None:
        """Delete our copy, unless it has been written since."""
        delete = Change(name.namespace, name.key, updated_at=record.updated_at)
        await batch.write(replace(self._scope, tenant=tenant), [delete])
        await memory_records.forget(self._scope.database, record)


def _as_the_official_store_reads(digits: str) -> int | float:
    """JSONB gives 1e20 back as an integer. The official store reads one so large as a float."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else float(digits)


class Export(_Move):
    def __init__(self, scope: Scope, official: OfficialStore, *, restore_deleted: bool) -> None:
        super().__init__(scope, official)
        self._restore_deleted = restore_deleted

    async def run(self, all_tenants: bool) -> Moved:
        everyone = [each async for each in upkeep.tenants(replace(self._scope, tenant=NO_TENANT))]
        if self._official.exists:
            await self._export_deletes({hash_of(each): each for each in everyone})
        for tenant in everyone if all_tenants else [self._scope.tenant]:
            async for page in self._our_pages(tenant):
                if not self._official.exists:
                    raise SchemaError(
                        "There are memories to export, and that database has no table `store`. "
                        "The official store's setup() makes it. Or pass --only threads."
                    )
                await self._export_page(tenant, page)
        return self._moved

    async def _export_deletes(self, tenants: dict[str, str]) -> None:
        """Delete there what both sides had, is gone here, and has not changed there."""

        async def delete_if_gone(name: Name, record: Record) -> None:
            tenant = tenants.get(record.tenant_hash)
            if tenant is None or not await self._times_here(tenant, name):
                await self._official.fetch(
                    "official_delete_memory",
                    prefix=prefix_of(name),
                    key=name.key,
                    updated_at=record.updated_at,
                )
                self._moved.counts["deleted"] += 1

        async for page in self._their_pages():
            # One that was refreshed there is kept: its copy may have expired, with no delete.
            await asyncio.gather(
                *(
                    delete_if_gone(name, record)
                    for name, memory in page.items()
                    for record in memory.records.values()
                    if record.has_times_of(memory.row)
                )
            )

    async def _export_page(self, tenant: str, page: _Page) -> None:
        names = list(page)
        for row in await self._scope.database.fetch(
            "vectors_between",
            tenant=tenant,
            first_namespace=names[0].namespace,
            first_key=names[0].key,
            last_namespace=names[-1].namespace,
            last_key=names[-1].key,
        ):
            if memory := page.get(rows.name_of(row)):
                memory.vectors[row["field"]] = row["embedding"]
        there = await self._official.versions(page)
        await self._for_each(
            tenant, page, lambda each: self._export(tenant, each, there[each.name])
        )

    async def _export(self, tenant: str, memory: _Memory, there: Row) -> _Result:
        name, row, records = memory.name, memory.row, memory.records
        if not row["is_alive"]:
            return "expired"
        record, updated_there = Record.of(tenant, name, row), there["updated_at"]
        earlier = records.get(record.tenant_hash)
        if earlier and earlier.shows_orphan(row, there) and not self._restore_deleted:
            raise TransferError(GONE_THERE)
        # The official store has no tenants. If this memory was never copied, the one of its name
        # there may be another tenant's, and must not be overwritten.
        is_unrelated = earlier is None and (tenant != NO_TENANT or records)
        if updated_there not in (None, record.updated_at) and is_unrelated:
            raise TransferError("Another memory of this name exists there. Delete one of them.")
        if updated_there is not None and updated_there > record.updated_at:
            return "unchanged"
        is_there = record.has_times_of(there)
        if not is_there:
            await self._put(name, row, memory.vectors)
        self._new_records.append(record)
        return "unchanged" if is_there else "copied"

    async def _put(self, name: Name, row: Row, vectors: dict[str, str]) -> None:
        value = rows.value_of(self._scope.codec, row)
        if (as_json := searchable(value)) != value:
            raise TransferError("The official store holds only JSON, with no NUL and no NaN.")
        item = {
            "prefix": prefix_of(name),
            "key": name.key,
            "value": json.dumps(as_json),
            "created_at": row["created_at"],
            "updated_at": row["updated_at"],
            "expires_at": row["expires_at"],
            "ttl": row["ttl"],
        }
        if self._official.has_vector_table:
            await self._official.fetch(
                "official_put_memory_with_vectors",
                **item,
                fields=list(vectors),
                vectors=list(vectors.values()),
            )
        elif vectors:
            raise TransferError("It has vectors. Call the official store's setup() with `index`.")
        else:
            await self._official.fetch("official_put_memory", **item)
