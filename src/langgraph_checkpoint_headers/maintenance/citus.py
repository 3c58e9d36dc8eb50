"""Spreading a schema over the workers of a Citus cluster."""

from ..errors import DatabaseError
from ..migrations import framing
from ..postgres import functions, schema
from ..postgres.database import Database, Transaction
from ..postgres.statements import text_of


async def is_distributed(transaction: Transaction) -> bool:
    if not await transaction.fetch("has_citus"):
        return False
    return bool(await transaction.fetch("distributed_tables", schema=transaction.database.schema))


async def distribute(database: Database) -> bool:
    """All or nothing, and writes wait meanwhile. Return False if it was done before."""

    async def spread(transaction: Transaction) -> bool:
        if not await transaction.fetch("has_citus"):
            raise DatabaseError("This database has no Citus. Run CREATE EXTENSION citus first.")
        await transaction.execute(schema.MIGRATION_LOCK)
        await schema.check(transaction, database.schema)
        if await is_distributed(transaction):
            return False
        await framing.run(transaction, [text_of("spread", function_names=functions.CURRENT.names)])
        return True

    # The schema is checked after the lock is taken: to do so first could deadlock a migration.
    return await database.transact(spread, needs_schema=False, is_unbounded=True)
