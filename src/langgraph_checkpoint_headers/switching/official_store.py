"""The official store's tables, and the record of which memories both sides have had."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from hashlib import blake2b

from msgspec import Struct

from ..errors import SchemaError
from ..limits import MIB
from ..postgres import schema
from ..postgres.arguments import as_json
from ..postgres.connection import open_pool
from ..postgres.database import DEFAULT_DEADLINE, Database, Row
from ..postgres.statements import statement
from ..store.rows import Name

_PER_PAGE = 500
# As stored there, which is compressed.
_PAGE_BYTES = 4 * MIB
_ALLOWANCE_SECONDS = 600


class OfficialStore(Struct, frozen=True):
    database: Database
    exists: bool
    has_vector_table: bool

    @classmethod
    @asynccontextmanager
    async def connect(cls, conn_string: str) -> AsyncGenerator["OfficialStore", None]:
        async with open_pool(conn_string, 0, {}) as pool:
            database = Database(pool, schema.DEFAULT, DEFAULT_DEADLINE)
            found = await database.fetch_sql(*statement("official_store_columns").bind())
            columns = {name for [name] in found}
            exists = columns >= {"prefix", "key", "value"}  # An application may have a `store` too.
            if exists and "ttl_minutes" not in columns:
                raise SchemaError(
                    "The table `store` was made by an old langgraph-checkpoint-postgres. Upgrade "
                    "that package, and call its store's setup() once."
                )
            yield cls(database, exists, exists and "embedding" in columns)

    async def fetch(self, name: str, /, **arguments: object) -> list[Row]:
        return await self.database.fetch_sql(
            *statement(name).bind(**arguments), allowance=_ALLOWANCE_SECONDS
        )

    async def pages(self) -> AsyncIterator[list[Row]]:
        after = None, None
        while page := await self.fetch(
            "official_memories",
            after_prefix=after[0],
            after_key=after[1],
            limit=_PER_PAGE,
            most_bytes=_PAGE_BYTES,
        ):
            yield page
            after = page[-1]["prefix"], page[-1]["key"]

    async def versions(self, names: Sequence[Name]) -> list[Row]:
        """For each name, `updated_at` and `expires_at`. Both are None if there is no such item."""
        prefixes, keys = list(map(prefix_of, names)), [name.key for name in names]
        return await self.fetch("official_memory_versions", prefixes=prefixes, keys=keys)


def prefix_of(name: Name) -> str:
    """The official store writes a namespace with periods only between its labels."""
    return name.namespace[1:-1]


def name_of(row: Row) -> Name:
    return Name(f".{row['prefix']}." if row["prefix"] else ".", row["key"])


class Record(Struct, frozen=True):
    """A row of `shared_memories`: the version of an item that was last copied."""

    name_hash: str
    tenant_hash: str
    updated_at: datetime
    expires_at: datetime | None

    @classmethod
    def of(cls, tenant: str, name: Name, row: Row) -> "Record":
        return cls(_hash_name(name), hash_of(tenant), row["updated_at"], row["expires_at"])

    def shows_delete(self, ours: Row, theirs: Row) -> bool:
        """Whether ours is this version, and theirs is gone although its time had not run out."""
        has_expired = self.expires_at is not None and self.expires_at <= datetime.now(UTC)
        is_gone = theirs["updated_at"] is None
        return is_gone and self.updated_at == ours["updated_at"] and not has_expired


async def find_records(database: Database, names: Iterable[Name]) -> list[dict[str, Record]]:
    """For each name, its records by the hash of their tenant."""
    hashes = list(map(_hash_name, names))
    found: dict[str, dict[str, Record]] = defaultdict(dict)
    for name_hash, tenant_hash, *times in await database.fetch(
        "memory_records", name_hashes=hashes
    ):
        found[name_hash.hex][tenant_hash.hex] = Record(name_hash.hex, tenant_hash.hex, *times)
    return [found[each] for each in hashes]


async def remember(database: Database, records: list[Record]) -> None:
    if records:
        await database.fetch("record_memories", records=as_json(records))


async def forget(database: Database, record: Record) -> None:
    await database.fetch(
        "forget_memory", name_hash=record.name_hash, tenant_hash=record.tenant_hash
    )


def hash_of(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _hash_name(name: Name) -> str:
    return hash_of(f"{name.namespace}\0{name.key}")
