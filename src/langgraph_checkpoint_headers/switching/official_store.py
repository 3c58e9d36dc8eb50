"""The official store's tables."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import asynccontextmanager

from msgspec import Struct

from ..errors import SchemaError
from ..limits import MIB
from ..postgres import schema
from ..postgres.connection import open_pool
from ..postgres.database import DEFAULT_DEADLINE, Database, Row
from ..postgres.statements import statement
from ..store.rows import Name

_PER_PAGE = 500
# A page's values are measured as they are on disk, so they may take more in memory.
_PAGE_BYTES = 4 * MIB
_ALLOWANCE_SECONDS = 600


class OfficialStore(Struct, frozen=True):
    database: Database
    exists: bool
    has_vector_table: bool

    @classmethod
    @asynccontextmanager
    async def connect(cls, conn_string: str) -> AsyncGenerator[OfficialStore]:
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

    async def pages(self) -> AsyncIterator[dict[Name, Row]]:
        prefix = key = None
        while page := await self.fetch(
            "official_memories",
            after_prefix=prefix,
            after_key=key,
            limit=_PER_PAGE,
            most_bytes=_PAGE_BYTES,
        ):
            yield {name_of(row): row for row in page}
            prefix, key = page[-1]["prefix"], page[-1]["key"]

    async def versions(self, names: Collection[Name]) -> dict[Name, Row]:
        """For each name, `updated_at` and `expires_at`. Both are None if there is no such item."""
        prefixes, keys = list(map(prefix_of, names)), [name.key for name in names]
        found = await self.fetch("official_memory_versions", prefixes=prefixes, keys=keys)
        return dict(zip(names, found, strict=True))


def prefix_of(name: Name) -> str:
    """The official store writes a namespace with periods only between its labels."""
    return name.namespace[1:-1]


def name_of(row: Row) -> Name:
    return Name(f".{row['prefix']}." if row["prefix"] else ".", row["key"])
