"""What work costs the server, in numbers that do not depend on how busy the machine is."""

import json

_EXPLAIN = """
    LOAD 'auto_explain';
    SET auto_explain.log_level = notice; SET auto_explain.log_format = json;
    SET auto_explain.log_nested_statements = on;
    SET auto_explain.log_settings = on; SET auto_explain.log_min_duration = 0"""
_BUFFERS = """
    SELECT sum(heap_blks_hit + heap_blks_read + coalesce(idx_blks_hit + idx_blks_read, 0))
    FROM pg_statio_user_tables WHERE schemaname = $1"""


async def buffers(database, work):
    """How many pages of its schema `await work` touches. The pool must have one connection."""

    async def so_far():
        await database.fetch_sql("SELECT pg_stat_force_next_flush()")
        return int((await database.fetch_sql(_BUFFERS, database.schema))[0][0])

    before = await so_far()
    await work
    return await so_far() - before


async def plans(database, work):
    """The plan of each statement that `await work` runs, with the settings that it had.

    The pool must have one connection, and a superuser's.
    """
    found = []

    def note(_, notice):
        found.append(json.loads(notice.message.partition("plan:")[2]))

    async def listen(transaction):
        # The pool's own wrapper is new for each use, and the connection behind it stays.
        connection = transaction._connection._con
        await transaction.execute(_EXPLAIN)
        connection.add_log_listener(note)
        return connection

    connection = await database.transact(listen)
    await work
    await database.fetch_sql("SET auto_explain.log_min_duration = -1")
    connection.remove_log_listener(note)
    return found
