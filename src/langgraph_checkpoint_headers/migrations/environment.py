"""What the `alembic` command runs in a clone of this repository."""

import asyncio
import io
import os
from typing import Any

from alembic import command, context
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from ..errors import HeaderSaverError
from ..postgres import functions, schema
from ..postgres.connection import connect_once
from ..postgres.conninfo import Target
from .runner import Runner, logger, schema_name
from .scripts import History, execute, execute_file
from .waiting import DEFAULT_TIMEOUT

__all__ = ["execute", "execute_file", "run"]  # Revisions import the first two from here.

_DIALECT = "postgresql+asyncpg://"


def run() -> None:
    """Do what Alembic asks of an env.py."""
    name = schema_name(context.get_x_argument(as_dictionary=True).get("schema"))
    try:
        schema.quote(name)
        if getattr(context.config.cmd_opts, "cmd", [None])[0] is command.revision:
            _begin_revision()
        elif context.is_offline_mode():
            _migrate(None, name)
        else:
            asyncio.run(_migrate_online(name))
    except HeaderSaverError as error:
        raise CommandError(str(error)) from None


def _begin_revision() -> None:
    """Number it, and leave the revision before it a copy of today's functions."""
    history = History(context.script)
    functions.CURRENT.write(history.functions_folder(history.head))

    def number(_context: object, _heads: object, scripts: list[Any]) -> None:
        # The saver tells the newer of two revisions by its number, where Alembic's ids are random.
        scripts[0].rev_id = f"{int(history.head) + 1:04}"

    context.configure(
        url=_DIALECT, as_sql=True, output_buffer=io.StringIO(), process_revision_directives=number
    )
    context.run_migrations()


async def _migrate_online(name: str) -> None:
    url = os.environ.get("DATABASE_URL")
    if not url:
        raise CommandError("Set DATABASE_URL, such as postgresql://user:password@host/database.")
    connection = await connect_once(Target.parse(url))

    async def connected() -> object:
        return connection

    engine: AsyncEngine = create_async_engine(
        _DIALECT,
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
            await transaction.run_sync(_migrate, name)
    except DBAPIError as error:
        raise CommandError(str(error.orig)) from None


def _migrate(connection: Connection | None, name: str) -> None:
    context.configure(connection=connection, url=_DIALECT, version_table=schema.VERSION_TABLE)
    running = context.get_context()
    runner = Runner(running, History(context.script), name)
    # Given the database's revision, this returns the steps that the command asks for.
    find_steps = running.opts["fn"]
    with context.begin_transaction():
        if find_steps.__name__ not in ("upgrade", "downgrade"):
            runner.send([f"SET LOCAL search_path = {schema.quote(name)}"])
            context.run_migrations()
            return

        def find_target(revision: str | None) -> str | None:
            for step in find_steps((revision,) if revision else (), running):
                logger.info("Running %s", step)
                revision = next(iter(step.to_revisions), None)
            return revision

        start, is_upgrade = running.opts.get("starting_rev"), find_steps.__name__ == "upgrade"
        runner.migrate(find_target, start, _timeout(), is_upgrade=is_upgrade)


def _timeout() -> float:
    given = context.get_x_argument(as_dictionary=True).get("timeout", DEFAULT_TIMEOUT)
    try:
        return float(given)
    except ValueError:
        raise CommandError(f"-x timeout takes a number of seconds, not {given!r}.") from None
