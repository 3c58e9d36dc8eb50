"""Import and export of memories, with their vectors and times. Of two versions, the later wins."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ..errors import (
    DatabaseUnavailableError,
    HeaderSaverError,
    InvalidInputError,
    SchemaError,
    TransferError,
)
from ..keys import NO_TENANT, check_tenant
from ..postgres.database import Row
from ..scope import Scope
from ..storage.metadata import searchable
from ..store import batch, rows, upkeep
from ..store.rows import Change, Name
from ..store.upkeep import Failure
from . import official_store as theirs
from .official_store import OfficialStore, Record, find_records, hash_of
from .transfer import GONE_THERE, ImportOptions

_Result = Literal["copied", "unchanged", "expired", "deleted", "kept"]
_Records = dict[str, Record]
_Vectors = dict[str, str]
"""An item's vectors, as JSON, by the names of their fields."""


class Moved(Struct):
    """How many memories had each result, and those that failed."""

    counts: Counter[_Result] = field(default_factory=Counter)
    failed: list[Failure] = []


class _Move:
    def __init__(self, scope: Scope, official: OfficialStore) -> None:
        self._scope, self._official = scope, official
        self._moved = Moved()
        self._new_records: list[Record] = []

    async def _try(self, tenant: str, name: Name, work: Awaitable[_Result]) -> None:
        try:
            result = await work
        except (DatabaseUnavailableError, SchemaError):
            raise
        except HeaderSaverError as error:
            labels = rows.split(name.namespace)
            self._moved.failed.append(Failure(tenant or None, labels, name.key, str(error)))
        else:
            self._moved.counts[result] += 1

    async def _finish_page(self, attempts: list[Awaitable[None]]) -> None:
        # A record follows its copy. If the job stops between them, the next one copies again.
        await asyncio.gather(*attempts)
        await theirs.remember(self._scope.database, self._new_records)
        self._new_records = []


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
        is_guarded = self._scope.codec.cipher is not None and not unencrypted_vectors
        if is_guarded and official.has_vector_table and await official.fetch("official_any_vector"):
            raise InvalidInputError(
                "The source's memories have vectors, which cannot be encrypted. To accept that, "
                "pass --unencrypted-vectors. To leave the memories, pass --only threads."
            )

    async def run(self) -> Moved:
        if self._official.exists:
            async for page in self._official.pages():
                await self._import_page(page)
            async for tenant in upkeep.tenants(self._scope):
                if tenant == self._scope.tenant or self._tenant_label is not None:
                    await self._settle_orphans(tenant)
        return self._moved

    async def _import_page(self, page: list[Row]) -> None:
        vectors: dict[Name, _Vectors] = defaultdict(dict)
        if self._official.has_vector_table:
            for row in await self._official.fetch(
                "official_vectors_between",
                first_prefix=page[0]["prefix"],
                first_key=page[0]["key"],
                last_prefix=page[-1]["prefix"],
                last_key=page[-1]["key"],
            ):
                vectors[theirs.name_of(row)][row["field_name"]] = row["embedding"]
        names = list(map(theirs.name_of, page))
        found = await find_records(self._scope.database, names)
        await self._finish_page(
            [
                self._try(self._scope.tenant, name, self._import(name, row, vectors[name], records))
                for name, row, records in zip(names, page, found, strict=True)
            ]
        )

    async def _import(self, name: Name, row: Row, vectors: _Vectors, records: _Records) -> _Result:
        if not row["is_alive"]:
            return "expired"
        labels = rows.split(name.namespace)
        scope = replace(self._scope, tenant=self._tenant_of(labels))
        record = Record.of(scope.tenant, name, row)
        if records.pop(record.tenant_hash, None) == record and not self._options.restore_deleted:
            return "unchanged"  # If it is gone here, it was deleted, and stays so.
        tenantless = records.pop(hash_of(NO_TENANT), None)
        # A tenant's record of another version may be from another database, or an earlier import.
        is_told = scope.tenant != NO_TENANT or self._options.no_tenant
        if any(each.updated_at == record.updated_at or not is_told for each in records.values()):
            raise TransferError("It has been copied to another tenant.")
        if tenantless:
            here = await scope.database.fetch(
                "memory_times", tenant=NO_TENANT, namespace=name.namespace, key=name.key
            )
            is_unchanged = replace(tenantless, tenant_hash=record.tenant_hash) == record
            if is_unchanged and not here and not self._options.restore_deleted:
                return "unchanged"
            is_same_version = tenantless.updated_at == record.updated_at
            if not (is_same_version or (here and here[0]["created_at"] == row["created_at"])):
                tenantless = None  # That is another item of this name.
            elif here and here[0]["updated_at"] != tenantless.updated_at:
                raise TransferError("It is here with no tenant, and has been written here since.")

        value = json.loads(row["value"], parse_int=_as_the_official_store_reads)
        change = rows.change_of(scope.codec, Name.of(labels, name.key), value, row["ttl_minutes"])
        if change.ttl == 0 and row["expires_at"]:  # The official store rounds it to minutes.
            change.ttl = (row["expires_at"] - row["updated_at"]).total_seconds()
        change.fields, change.vectors = list(vectors), list(vectors.values())
        change.created_at, change.updated_at = row["created_at"], row["updated_at"]
        change.expires_at = row["expires_at"]
        await batch.write(scope, [change])
        if tenantless:  # It would outlive its tenant's delete.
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

    async def _settle_orphans(self, tenant: str) -> None:
        """An orphan is an unchanged copy whose original is gone."""
        async for page in upkeep.scan(self._scope.database, tenant):
            names = list(map(rows.name_of, page))
            found = await find_records(self._scope.database, names)
            originals = await self._official.versions(names)
            for name, row, records, original in zip(names, page, found, originals, strict=True):
                record = records.get(hash_of(tenant))
                if record and row["is_alive"] and record.shows_delete(row, original):
                    await self._try(tenant, name, self._settle(tenant, name, record))

    async def _settle(self, tenant: str, name: Name, record: Record) -> _Result:
        if self._options.orphans is None:
            raise TransferError("Its original is gone. Pass --orphans drop or --orphans keep.")
        if self._options.orphans == "keep":
            await theirs.forget(self._scope.database, record)
            return "kept"
        await self._drop(tenant, name, record)
        return "deleted"

    async def _drop(self, tenant: str, name: Name, record: Record) -> None:
        """Delete our copy, unless it has been written since."""
        delete = Change(name.namespace, name.key, updated_at=record.updated_at)
        await batch.write(replace(self._scope, tenant=tenant), [delete])
        await theirs.forget(self._scope.database, record)


def _as_the_official_store_reads(digits: str) -> int | float:
    """JSONB writes 1e20 out in digits."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else float(digits)


class Export(_Move):
    def __init__(self, scope: Scope, official: OfficialStore, *, restore_deleted: bool) -> None:
        super().__init__(scope, official)
        self._restore_deleted = restore_deleted

    async def run(self, all_tenants: bool) -> Moved:
        database = self._scope.database
        everyone = [each async for each in upkeep.tenants(replace(self._scope, tenant=NO_TENANT))]
        if self._official.exists:
            await self._export_deletes({hash_of(each): each for each in everyone})
        for tenant in everyone if all_tenants else [self._scope.tenant]:
            async for page in upkeep.scan(database, tenant):
                if not self._official.exists:
                    raise SchemaError(
                        "There are memories to export, and that database has no table `store`. "
                        "The official store's setup() makes it. Or pass --only threads."
                    )
                await self._export_page(tenant, page)
        return self._moved

    async def _export_deletes(self, tenants: dict[str, str]) -> None:
        """Delete there what both sides had, is gone here, and has not changed there."""
        database = self._scope.database

        async def delete_if_gone(name: Name, row: Row, record: Record) -> None:
            tenant = tenants.get(record.tenant_hash)
            if tenant is not None and await database.fetch(
                "memory_times", tenant=tenant, namespace=name.namespace, key=name.key
            ):
                return
            await self._official.fetch(
                "official_delete_memory",
                prefix=row["prefix"],
                key=row["key"],
                updated_at=record.updated_at,
            )
            self._moved.counts["deleted"] += 1

        async for page in self._official.pages():
            names = list(map(theirs.name_of, page))
            found = await find_records(database, names)
            await self._finish_page(
                [
                    delete_if_gone(name, row, record)
                    for name, row, records in zip(names, page, found, strict=True)
                    for record in records.values()
                    # One that was refreshed there may only have expired here.
                    if record.updated_at == row["updated_at"]
                    and record.expires_at == row["expires_at"]
                ]
            )

    async def _export_page(self, tenant: str, page: list[Row]) -> None:
        database, names = self._scope.database, list(map(rows.name_of, page))
        vectors: dict[Name, _Vectors] = defaultdict(dict)
        for row in await database.fetch(
            "vectors_between",
            tenant=tenant,
            first_namespace=names[0].namespace,
            first_key=names[0].key,
            last_namespace=names[-1].namespace,
            last_key=names[-1].key,
        ):
            vectors[rows.name_of(row)][row["field"]] = row["embedding"]
        found, there = await find_records(database, names), await self._official.versions(names)
        await self._finish_page(
            [
                self._try(tenant, name, self._export(tenant, row, vectors[name], records, version))
                for name, row, records, version in zip(names, page, found, there, strict=True)
            ]
        )

    async def _export(
        self, tenant: str, row: Row, vectors: _Vectors, records: _Records, there: Row
    ) -> _Result:
        if not row["is_alive"]:
            return "expired"
        name = rows.name_of(row)
        record, updated_there = Record.of(tenant, name, row), there["updated_at"]
        earlier = records.get(record.tenant_hash)
        if earlier and earlier.shows_delete(row, there) and not self._restore_deleted:
            raise TransferError(GONE_THERE)
        # Without a record, a tenant's item could take the place of one that others read.
        is_unrelated = earlier is None and (tenant != NO_TENANT or records)
        if updated_there not in (None, record.updated_at) and is_unrelated:
            raise TransferError("Another memory of this name exists there. Delete one of them.")
        if updated_there is not None and updated_there > record.updated_at:
            return "unchanged"
        is_there = (updated_there, there["expires_at"]) == (record.updated_at, record.expires_at)
        if not is_there:
            await self._put(name, row, vectors)
        self._new_records.append(record)
        return "unchanged" if is_there else "copied"

    async def _put(self, name: Name, row: Row, vectors: _Vectors) -> None:
        value = rows.value_of(self._scope.codec, row)
        if (as_json := searchable(value)) != value:
            raise TransferError("The official store holds only JSON, with no NUL and no NaN.")
        item = {
            "prefix": theirs.prefix_of(name),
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
