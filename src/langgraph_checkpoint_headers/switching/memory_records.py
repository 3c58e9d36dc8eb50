"""The record that a memory was copied between the two stores. It holds only hashes and times.

A record outlives its memory. So one that was deleted on either side is not taken for one that
this side has yet to be given.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import blake2b

from msgspec import Struct

from ..postgres.arguments import as_json
from ..postgres.database import Database, Row
from ..store.rows import Name


class Record(Struct, frozen=True):
    """A row of `shared_memories`: the version of a memory that was last copied."""

    name_hash: str
    tenant_hash: str
    updated_at: datetime
    expires_at: datetime | None

    @classmethod
    def of(cls, tenant: str, name: Name, row: Row) -> Record:
        return cls(_hash_name(name), hash_of(tenant), row["updated_at"], row["expires_at"])

    def has_times_of(self, row: Row) -> bool:
        """Whether the memory has been neither written nor refreshed since it was copied."""
        return (self.updated_at, self.expires_at) == (row["updated_at"], row["expires_at"])

    def shows_orphan(self, ours: Row, theirs: Row) -> bool:
        """Whether ours is this version, and theirs is gone although its time had not run out."""
        has_expired = self.expires_at is not None and self.expires_at <= datetime.now(UTC)
        is_gone = theirs["updated_at"] is None
        return is_gone and self.updated_at == ours["updated_at"] and not has_expired


Records = dict[str, Record]
"""The records of one name, by the hash of their tenant."""


async def find(database: Database, names: Iterable[Name]) -> dict[Name, Records]:
    by_hash = {_hash_name(name): name for name in names}
    found: dict[Name, Records] = {name: {} for name in by_hash.values()}
    rows = await database.fetch("memory_records", name_hashes=list(by_hash))
    for name_hash, tenant_hash, *times in rows:
        record = Record(name_hash.hex, tenant_hash.hex, *times)
        found[by_hash[record.name_hash]][record.tenant_hash] = record
    return found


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
