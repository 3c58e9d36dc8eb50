"""Schemas at a given revision, what they consist of, and transactions that are in their way."""

from contextlib import asynccontextmanager

import asyncpg

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.migrations import upgrading
from langgraph_checkpoint_headers.migrations.scripts import History
from tests.support.checkpoints import until

# Everything but the order of columns, which a downgrade cannot restore.
DEFINITIONS = """
    SELECT concat_ws(' ', relname, relkind, reloptions, attname, format_type(atttypid, atttypmod),
                     attnotnull, attstorage, attcollation, pg_get_expr(adbin, adrelid))
    FROM (SELECT oid, relname, relkind, reloptions FROM pg_class
          WHERE relnamespace = $1::text::regnamespace) c
    JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = $1
    UNION ALL SELECT conrelid::regclass || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = $1::text::regnamespace
    UNION ALL SELECT pg_get_functiondef(oid) || has_function_privilege('pg_monitor', oid, 'EXECUTE')
    FROM pg_proc WHERE pronamespace = $1::text::regnamespace"""


async def definitions(connection, schema):
    return sorted(text for [text] in await connection.fetch(DEFINITIONS, schema))


async def migrate_to(revision, url, schema, **login):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema, **login) as saver:
        await upgrading.change(
            saver.scope.database,
            lambda found: History().upgrade(schema, found.revision, revision),
            timeout=60,
        )


@asynccontextmanager
async def long_reader(url, schema):
    """A transaction with the locks and the snapshot that pg_dump has."""
    settings = {"search_path": schema, "application_name": "nightly backup"}
    connection = await asyncpg.connect(url, server_settings=settings)
    try:
        await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        names = await connection.fetchval(
            "SELECT string_agg(tablename, ', ' ORDER BY tablename <> 'settings') FROM pg_tables "
            "WHERE schemaname = current_schema() AND tablename !~ '[0-9]$'"
        )
        await connection.execute(f"LOCK {names} IN ACCESS SHARE MODE")
        yield connection
    finally:
        await connection.close()


async def until_it_waits_for(connection, caplog):
    async def is_named():
        return f"process {connection.get_server_pid()} (" in caplog.text

    await until(is_named)
