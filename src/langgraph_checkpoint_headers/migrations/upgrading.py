"""Migrates the schema on the saver's own connection, for `setup()` and the commands."""

import asyncio
import sys

from ..errors import UsageError
from ..postgres import schema
from ..postgres.database import Database, Transaction
from . import framing


async def upgrade(database: Database) -> str | None:
    """Return the revision that the schema was at."""
    if is_alembic_migrating():
        raise UsageError(f"setup() would migrate outside Alembic's transaction. {framing.POINTER}")

    def write(start: str | None) -> list[str]:
        # Imported here, in a thread: Alembic is slow to load, and most programs never need it.
        from .scripts import History

        history = History()
        return history.upgrade(database.schema, history.resolve(start), history.head)

    async def migrate(transaction: Transaction) -> str | None:
        await transaction.execute(schema.MIGRATION_LOCK)
        found = await schema.inspect(transaction, database.schema)
        if found.needs_upgrade:
            await framing.run(transaction, await asyncio.to_thread(write, found.revision))
        return found.revision

    return await database.transact(migrate, needs_schema=False)


async def downgrade(
    database: Database, target: str, *, discard: bool
) -> tuple[str | None, str | None]:
    """Return the revision that the schema was at, and the one that it is at."""
    from .scripts import History

    history = History()
    revision = history.resolve(target)

    async def migrate(transaction: Transaction) -> tuple[str | None, str | None]:
        await transaction.execute(schema.MIGRATION_LOCK)
        before = (await schema.inspect(transaction, database.schema)).revision
        if statements := history.downgrade_alone(before, revision, discard=discard):
            await framing.run(transaction, statements)
        return before, revision if statements else before

    return await database.transact(migrate, needs_schema=False)


def is_alembic_migrating() -> bool:
    try:
        return sys.modules["alembic.op"].get_context() is not None
    except (KeyError, NameError, AttributeError):  # It is not loaded, has not begun, or has ended.
        return False
