"""How the database stands: its revision, threads, partitions and sizes."""

from collections import Counter
from datetime import datetime

from msgspec import Struct

from ..postgres import schema, tables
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


class IdleThread(Struct, frozen=True):
    tenant: str | None
    thread_id: str
    status: str
    updated_at: datetime


class Overview(Struct, frozen=True, kw_only=True):
    schema: str
    revision: str | None
    is_distributed: bool
    threads: int
    bytes: int
    memories: int
    memory_bytes: int
    problems: list[str]
    """What needs a person, and what to do."""
    maintenance_overdue: bool
    """No partition is ready for the future, or one is waiting to be dropped."""
    maintained_at: datetime | None
    expired_at: datetime | None
    """When maintenance last finished with a ttl, for all tenants."""
    threads_by_status: dict[str, int]
    threads_by_tenant: dict[str, int]
    """The most first. Threads with no tenant are under ""."""
    longest_idle: IdleThread | None
    partitions: list[Partition]
    largest_threads: list[LargeThread]


async def take(database: Database, largest: int) -> Overview:
    async def look(transaction: Transaction) -> Overview:
        is_distributed = await citus.is_distributed(transaction)
        measure = "distributed_table_sizes" if is_distributed else "table_sizes"
        sizes = Counter[int | None]()
        for key, size in await transaction.fetch(
            measure, schema=database.schema, tables=[*tables.OF_THREADS]
        ):
            sizes[key] += size or 0
        of_memories = await transaction.fetch(
            measure, schema=database.schema, tables=[*tables.OF_MEMORIES]
        )
        by_partition, by_status, by_tenant = Counter[int](), Counter[str](), Counter[str]()
        for key, status, tenant, count in await transaction.fetch("thread_counts"):
            by_partition[key] += count
            by_status[status] += count
            by_tenant[tenant] += count
        listed = await transaction.fetch("all_partitions")
        is_overdue = not any(row["is_ahead"] for row in listed)
        is_overdue |= not all(row["is_open"] for row in listed)
        [[maintained_at, expired_at]] = await transaction.fetch("last_maintenance")
        idle = await transaction.fetch("longest_idle")
        large = await transaction.fetch("largest_threads", limit=largest) if largest else []
        return Overview(
            schema=database.schema,
            revision=(await schema.inspect(transaction, database.schema)).revision,
            is_distributed=is_distributed,
            threads=by_status.total(),
            bytes=sizes.total(),
            memories=(await transaction.fetch("count_memories"))[0][0],
            memory_bytes=sum(size or 0 for _, size in of_memories),
            problems=_problems(is_overdue, by_status["abandoned"]),
            maintenance_overdue=is_overdue,
            maintained_at=maintained_at,
            expired_at=expired_at,
            threads_by_status=dict(by_status.most_common()),
            threads_by_tenant=dict(by_tenant.most_common()),
            longest_idle=next((IdleThread(tenant or None, *rest) for tenant, *rest in idle), None),
            partitions=[
                Partition(partitions.began(key), is_open, by_partition[key], sizes[key])
                for key, is_open, _ in listed
            ],
            largest_threads=[LargeThread(tenant or None, *rest) for tenant, *rest in large],
        )

    return await database.transact(look)


def _problems(is_overdue: bool, abandoned: int) -> list[str]:
    problems = []
    if is_overdue:
        problems.append("Maintenance is overdue: run `checkpoint-headers maintain`.")
    if abandoned:
        problems.append(
            f"Threads whose worker died with work left: {abandoned:,}. List them with "
            "`checkpoint-headers threads --status abandoned`, and resume or delete them."
        )
    return problems
