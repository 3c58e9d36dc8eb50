"""Spreading a schema over the workers of a Citus cluster."""

from ..errors import DatabaseError
from ..postgres import schema
from ..postgres.database import Database, Transaction
from ..threads.locking import TABLES

_REFERENCE_TABLES = ("partitions", "settings")
_CALLED_BY_THE_SAVER = "read|write"
_CALLED_BY_THOSE = "claim_thread|head_status|remove_replaced|(find|check)_[a-z]+|read_[a-z]+_[0-9]+"


async def is_distributed(transaction: Transaction) -> bool:
    if not await transaction.fetch("has_citus"):
        return False
    return bool(await transaction.fetch("distributed_tables", transaction.database.schema))


async def distribute(database: Database) -> bool:
    """All or nothing, and writes wait meanwhile. Return False if it was done before."""
    name = database.schema

    async def spread(transaction: Transaction) -> bool:
        if not await transaction.fetch("has_citus"):
            raise DatabaseError("This database has no Citus. Run CREATE EXTENSION citus first.")
        await transaction.execute(schema.MIGRATION_LOCK)
        if await is_distributed(transaction):
            return False
        await transaction.fetch("one_connection_per_node")
        for table in ("threads", *TABLES):
            await transaction.fetch("distribute_table", name, table)
        for table in _REFERENCE_TABLES:
            await transaction.fetch("reference_table", name, table)
        await transaction.fetch("copy_functions", name, _CALLED_BY_THOSE)
        await transaction.fetch("delegate_functions", name, _CALLED_BY_THE_SAVER)
        # Citus leaves the coordinator's own copy behind, where no delete would ever reach it.
        for table in ("threads", *TABLES):
            await transaction.fetch("drop_local_rows", name, table)
        return True

    return await database.transact(spread, is_unbounded=True)
