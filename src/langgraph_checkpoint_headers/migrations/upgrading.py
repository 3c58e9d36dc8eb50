"""Changes the schema on the saver's own connection, for `setup()` and the commands."""

import asyncio
import sys
from collections.abc import Callable
from functools import cache

import asyncpg

from .. import telemetry
from ..errors import DatabaseError, HeaderSaverError, SchemaError, UsageError
from ..postgres import driver_errors, schema
from ..postgres.database import Database, Transaction
from . import framing, waiting


async def upgrade(database: Database, timeout: float = waiting.DEFAULT_TIMEOUT) -> str | None:
    """Return the revision that the schema was at."""
    if is_alembic_migrating():
        raise UsageError(f"setup() would migrate outside Alembic's transaction. {framing.POINTER}")

    def write(found: schema.Found) -> list[str]:
        if not found.needs_upgrade:
            return []
        from .scripts import History  # Alembic is slow to load, and most programs never need it.

        history = History()
        return history.upgrade(database.schema, history.resolve(found.revision), history.head)

    return (await change(database, write, timeout)).revision


async def downgrade(
    database: Database, target: str, *, discard: bool, timeout: float
) -> tuple[str | None, str | None]:
    """Return the revision that the schema was at, and the one that it is at."""
    from .scripts import History

    history = History()
    revision = history.resolve(target)

    def write(found: schema.Found) -> list[str]:
        return history.downgrade_alone(found.revision, revision, discard=discard)

    before = (await change(database, write, timeout)).revision
    return before, min(before or "", revision or "") or None


async def change(
    database: Database, write: Callable[[schema.Found], list[str]], timeout: float
) -> schema.Found:
    """Run the statements that `write` gives for the schema as it stands. Return how it stood."""
    patience, write = waiting.Patience(timeout), cache(write)

    async def attempt(transaction: Transaction) -> schema.Found:
        await framing.run(transaction, [waiting.TAKE_TURN])
        found = await schema.inspect(transaction, database.schema)
        if statements := await asyncio.to_thread(write, found):
            # With the commit in the same message, savers never wait for this process.
            await transaction.execute(f"{waiting.attempt(statements)};\nCOMMIT AND CHAIN")
        return found

    while True:
        try:
            # With nothing to do, there is no need to wait for a turn.
            found = await database.transact(
                lambda each: schema.inspect(each, database.schema), needs_schema=False
            )
            if not await asyncio.to_thread(write, found):
                return found
            return await database.transact(attempt, needs_schema=False)
        except (DatabaseError, SchemaError) as error:
            cause = error.__cause__
            if not isinstance(cause, asyncpg.PostgresError):
                raise
            if getattr(cause, "sqlstate", None) != waiting.BUSY:
                raise _refusal(cause) or error from cause
            patience.note_failure(cause.args[0], telemetry.logger)
        await asyncio.sleep(waiting.PAUSE)


def _refusal(error: asyncpg.PostgresError) -> HeaderSaverError | None:
    """The advice that a saver's calls get, to migrate or to grant, does not fit a migration."""
    if driver_errors.is_raised_by_us(error):
        return SchemaError(error.args[0])
    if isinstance(error, asyncpg.InsufficientPrivilegeError):
        return DatabaseError(
            f"The database refused the call ({driver_errors.describe(error)}). To migrate or to "
            "grant, connect as the schema's owner. To run a saver under this role, have the owner "
            "run `checkpoint-headers grant ROLE`."
        )
    if driver_errors.is_missing_object(error):
        return DatabaseError(f"The database refused the call ({driver_errors.describe(error)}).")
    return None


def is_alembic_migrating() -> bool:
    """After a migration has failed, `op` still points to it. `context` is always cleared."""
    try:
        return (
            sys.modules["alembic.op"].get_context() is sys.modules["alembic.context"].get_context()
        )
    except Exception:  # Alembic is not loaded, has not begun, or has ended.
        return False
