"""Fills a database quickly, by copying the rows of threads that real graphs wrote."""

import asyncpg

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.keys import NO_TENANT, Thread
from langgraph_checkpoint_headers.postgres.tables import PARTITIONED

_OFFICIAL = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_OURS = ("threads", "headers", "blobs", "writes")


async def copy_thread(url, saver, source, target):
    if isinstance(saver, AsyncHeaderSaver):
        return await saver.acopy_thread(source, target)
    connection = await asyncpg.connect(url)
    await copy_official(connection, source, [target])
    return await connection.close()


async def copy_official(connection, source, targets):
    for table in _OFFICIAL:
        await _copy_rows(connection, table, "thread_id", source, targets, targets, {})


async def copy_ours(connection, source, targets, tables=_OURS, **replaced):
    """`replaced` gives SQL for some columns, which can use the target's `name` and `number`."""
    targets = list(targets)
    source, *keys = (Thread.named(NO_TENANT, name).key for name in (source, *targets))
    for table in tables:
        table = f"checkpoint_headers.{table}"
        await _copy_rows(connection, table, "thread_key", source, keys, targets, replaced)


async def _copy_rows(connection, table, column, source, keys, names, replaced):
    described = await connection.prepare(f"TABLE {table}")
    kind = "uuid" if column == "thread_key" else "text"
    replaced = replaced | {"thread_key": "key", "thread_id": "name"}
    values = ", ".join(replaced.get(each.name, each.name) for each in described.get_attributes())
    await connection.execute(
        f"INSERT INTO {table} SELECT {values} FROM unnest($2::{kind}[], $3::text[]) "
        f"WITH ORDINALITY AS target (key, name, number), LATERAL "
        f"(SELECT * FROM {table} WHERE {column} = $1 OFFSET 0) original",
        source,
        keys,
        names,
    )


def last_active(moment):
    """The columns to replace, for a thread that was last active at that moment, given as SQL."""
    return {"updated_at": moment, "active_minute": f"floor(extract(epoch FROM {moment}) / 60)"}


async def stop_autovacuum(connection):
    tables = (
        "SELECT oid::regclass::text FROM pg_class "
        "WHERE relkind = 'r' AND relnamespace = 'checkpoint_headers'::regnamespace"
    )
    for [table] in await connection.fetch(tables):
        await connection.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")


async def add_partitions(connection, keys):
    for key in keys:
        for table in PARTITIONED:
            await connection.execute(
                "SELECT checkpoint_headers.attach_partition($1, $2)", table, key
            )
        await connection.execute("SELECT checkpoint_headers.specialize_functions($1)", key)
        await connection.execute("INSERT INTO checkpoint_headers.partitions VALUES ($1, true)", key)
