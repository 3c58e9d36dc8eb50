"""How the database stands: its revision, partitions and sizes."""

from collections import Counter
from datetime import datetime

from msgspec import Struct

from ..postgres import schema
from ..postgres.database import Database, Transaction
from . import citus, partitions


class Partition(Struct, frozen=True):
    began: datetime
    is_open: bool
    threads: int
    bytes: int


class LargeThread(Struct, frozen=True):
    tenant: str | None
    thread_id: str
    bytes: int


class Overview(Struct, frozen=True):
    schema: str
    revision: str | None
    is_distributed: bool
    threads: int
    bytes: int
    maintenance_overdue: bool
    """No partition is ready for the future, or one is waiting to be dropped."""
    partitions: list[Partition]
    largest_threads: list[LargeThread]


async def take(database: Database, largest: int) -> Overview:
    async def look(transaction: Transaction) -> Overview:
        is_distributed = await citus.is_distributed(transaction)
        sizes: Counter[str] = Counter()
        measure = "distributed_table_sizes" if is_distributed else "table_sizes"
        for table, size in await transaction.fetch(measure, database.schema):
            sizes[table.rpartition("_")[2]] += size or 0
        counts = {row[0]: row[1] for row in await transaction.fetch("threads_per_partition")}
        listed = await transaction.fetch("all_partitions")
        large = await transaction.fetch("largest_threads", largest) if largest else []
        return Overview(
            database.schema,
            (await schema.inspect(transaction, database.schema)).revision,
            is_distributed,
            sum(counts.values()),
            sizes.total(),
            not any(is_ahead for *_, is_ahead in listed) or not all(row[1] for row in listed),
            [
                Partition(partitions.began(key), is_open, counts.get(key, 0), sizes[str(key)])
                for key, is_open, _ in listed
            ],
            [LargeThread(tenant or None, thread_id, size) for tenant, thread_id, size in large],
        )

    return await database.transact(look)
