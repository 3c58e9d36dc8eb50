"""The schema's name and revision."""

import asyncio
from typing import TYPE_CHECKING

from ..errors import InvalidInputError, SchemaError
from ..limits import check_text
from .driver_errors import MIGRATE

if TYPE_CHECKING:
    from .database import Database, Transaction

DEFAULT = "checkpoint_headers"
ENVIRONMENT_VARIABLE = "CHECKPOINT_HEADERS_SCHEMA"
# The revision that this release needs. Revisions are numbered, so they sort by age.
REVISION = "0002"
# Not "alembic_version", so that the schema can be one that an application's history uses too.
VERSION_TABLE = "checkpoint_headers_version"
# Held until commit. The number is arbitrary.
MIGRATION_LOCK = "SELECT pg_advisory_xact_lock(7305113297521734771)"


def quote(name: str) -> str:
    check_text("The schema name", name, 63)
    if not name or not name.isprintable() or name.startswith("pg_") or name == "$user":
        raise InvalidInputError(f"PostgreSQL reserves, or cannot use, the schema name {name!r}.")
    return '"' + name.replace('"', '""') + '"'


async def revision(transaction: "Transaction") -> str | None:
    """The database's revision. Raises if it has left this release behind."""
    name = transaction.database.schema
    if not await transaction.fetch("find_table", name, VERSION_TABLE):
        return None
    if not await transaction.fetch("find_table", name, "settings"):
        return None
    rows = await transaction.fetch("read_revision")
    if rows and rows[0]["oldest_saver"] > REVISION:
        raise SchemaError(
            f"Schema {name!r} is at revision {rows[0]['version_num']}, which this release cannot "
            "run on. Run `pip install --upgrade langgraph-checkpoint-headers`."
        )
    return rows[0]["version_num"] if rows else None


async def check(transaction: "Transaction") -> None:
    current = await revision(transaction)
    if current is None or current < REVISION:
        state = f"at revision {current}" if current else "not migrated"
        raise SchemaError(
            f"Schema {transaction.database.schema!r} is {state}, and this release needs revision "
            f"{REVISION}. {MIGRATE}"
        )


async def upgrade(database: "Database") -> None:
    async def migrate(transaction: "Transaction") -> None:
        await transaction.execute(MIGRATION_LOCK)
        current = await revision(transaction)
        if current is None:  # A downgrade leaves it behind, and the script makes it anew.
            await transaction.fetch("drop_version_table")
        if current is None or current < REVISION:
            await transaction.execute(await asyncio.to_thread(_script, database.schema, current))

    await database.transact(migrate, needs_schema=False)


def _script(name: str, current: str | None) -> str:
    # Imported here, in a thread: Alembic is slow to load, and most programs never need it.
    from ..migrations.environment import upgrade_script

    return upgrade_script(name, current, in_transaction=True)
