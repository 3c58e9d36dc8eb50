"""Runs the revisions: online for the `alembic` command, and as a script for everything else."""

import asyncio
import io
import os
import re
import threading
from pathlib import Path

from alembic import command, context
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from ..errors import HeaderSaverError, InvalidInputError
from ..postgres import functions, schema
from ..postgres.connection import connect_once
from ..postgres.conninfo import Target

# Alembic keeps the running migration in module globals.
_alembic_lock = threading.Lock()
_STATEMENT_END = re.compile(r";\n(?=\n\S|\Z)")


def run() -> None:
    """Do what Alembic asks of an env.py."""
    name = (
        context.config.attributes.get("schema")
        or context.get_x_argument(as_dictionary=True).get("schema")
        or os.environ.get(schema.ENVIRONMENT_VARIABLE)
        or schema.DEFAULT
    )
    try:
        if context.is_offline_mode():
            _migrate(None, schema.quote(name))
        else:
            asyncio.run(_migrate_online(schema.quote(name)))
    except HeaderSaverError as error:
        raise CommandError(str(error)) from None


def upgrade_script(name: str, current: str | None, *, in_transaction: bool = False) -> str:
    """The SQL that takes schema `name` from revision `current` to the latest."""
    schema.quote(name)
    if current is not None and current not in revisions():
        raise InvalidInputError(f"This release knows no revision {current!r}.")
    script = io.StringIO()
    config = _config(script)
    config.attributes.update(schema=name, in_transaction=in_transaction)
    with _alembic_lock:
        command.upgrade(config, f"{current}:head" if current else "head", sql=True)
    return script.getvalue()


def revisions() -> list[str]:
    """Newest first."""
    return [each.revision for each in ScriptDirectory.from_config(_config()).walk_revisions()]


def execute(statement: str) -> None:
    context.execute(text(statement.replace(":", r"\:")))


def execute_file(path: Path) -> None:
    """Run a file whose statements are set apart by a blank line."""
    for statement in _STATEMENT_END.split(path.read_text(encoding="utf-8")):
        if statement.strip():
            execute(statement.strip())


def _config(output: io.StringIO | None = None) -> Config:
    config = Config(output_buffer=output)
    config.set_main_option("script_location", "langgraph_checkpoint_headers:migrations")
    return config


async def _migrate_online(quoted: str) -> None:
    url = os.environ.get("DATABASE_URL")
    if not url:
        raise CommandError("Set DATABASE_URL, such as postgresql://user:password@host/database.")
    connection = await connect_once(Target.parse(url))

    async def connected() -> object:
        return connection

    engine: AsyncEngine = create_async_engine(
        "postgresql+asyncpg://",
        poolclass=NullPool,
        # Unnamed statements, since a pooler keeps no others.
        creator=lambda: engine.dialect.loaded_dbapi.connect(
            async_creator_fn=connected,
            prepared_statement_cache_size=0,
            prepared_statement_name_func=str,
        ),
        isolation_level="READ COMMITTED",
    )
    try:
        async with engine.begin() as transaction:
            await transaction.run_sync(_migrate, quoted)
    except DBAPIError as error:
        raise CommandError(str(error.orig)) from None


def _migrate(connection: Connection | None, quoted: str) -> None:
    context.configure(
        connection=connection,
        url="postgresql+asyncpg://",
        version_table=schema.VERSION_TABLE,
        transactional_ddl=not context.config.attributes.get("in_transaction"),
        literal_binds=connection is None,
    )
    with context.begin_transaction():
        execute(schema.MIGRATION_LOCK)
        # Lets Citus alter tables and functions in one transaction. Elsewhere it means nothing.
        execute("SET LOCAL citus.multi_shard_modify_mode = sequential")
        # The name stands only in the search path, so no revision has to quote it.
        execute(f"SET LOCAL search_path = {quoted}")
        # Not IF NOT EXISTS, which needs the right to create schemas even when this one exists.
        execute(
            """DO $$ BEGIN
                PERFORM FROM pg_namespace WHERE nspname = current_schema();
                IF NOT FOUND THEN
                    EXECUTE 'CREATE SCHEMA ' || current_setting('search_path');
                END IF;
            END $$"""
        )
        execute(f"SET LOCAL search_path = {quoted}, pg_temp")
        context.run_migrations()
        if _is_upgrade_to_head():
            for statement in functions.installation():
                execute(statement)


def _is_upgrade_to_head() -> bool:
    """True also if the schema was there already, so that an upgrade mends a renamed one."""
    command_name = context.get_context().opts["fn"].__name__
    return command_name == "upgrade" and context.get_revision_argument() == schema.REVISION
