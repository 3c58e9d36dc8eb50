"""Migrates the schema on the saver's own connection, for `setup()` and the command."""

import asyncio

from ..postgres import schema
from ..postgres.database import Database, Transaction


async def upgrade(database: Database) -> None:
    async def migrate(transaction: Transaction) -> None:
        await transaction.execute(schema.MIGRATION_LOCK)
        found = await schema.inspect(transaction, database.schema)
        if found.revision is None:  # A downgrade leaves it behind, and the script makes it anew.
            await transaction.fetch("drop_version_table")
        if found.needs_upgrade:
            script = await asyncio.to_thread(_script, database.schema, found.revision)
            await transaction.execute(script)

    await database.transact(migrate, needs_schema=False)


def _script(name: str, current: str | None) -> str:
    # Imported here, in a thread: Alembic is slow to load, and most programs never need it.
    from .environment import upgrade_script

    return upgrade_script(name, current, in_transaction=True)
