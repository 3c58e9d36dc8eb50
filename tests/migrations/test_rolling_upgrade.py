"""The rules for every revision from 0003 on. They take the last release from `REVISION`."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.migrations import framing, upgrading
from langgraph_checkpoint_headers.migrations.scripts import History
from langgraph_checkpoint_headers.postgres import functions, tables
from langgraph_checkpoint_headers.postgres.schema import REVISION
from tests.migrations import rolling_worker
from tests.migrations.rolling_worker import COUNTS, SHARED_THREADS, working
from tests.support import released
from tests.support.checkpoints import grow, on, values
from tests.support.graphs import echo, log_of, state_of, thread
from tests.support.released import LAST
from tests.support.schemas import definitions, long_reader, migrate_to, until_it_waits_for


class ReleasedWorker:
    def __init__(self, process):
        self._process = process

    async def do_everything_again(self, request="work"):
        print(request, file=self._process.stdin, flush=True)
        answer = await asyncio.to_thread(self._process.stdout.readline)
        assert answer == "done\n", "A call of the last release has failed. See its stderr."

    async def stop(self):
        count, _ = await asyncio.to_thread(self._process.communicate)
        assert self._process.returncode == 0
        return int(count)


@asynccontextmanager
async def released_worker(*arguments):
    with released.start(rolling_worker.__file__, *arguments, revision=LAST) as process:
        try:
            yield ReleasedWorker(process)
        finally:
            process.kill()


async def test_last_release_works_through_the_upgrade_beside_this_one_and_after_a_rollback(
    url, empty_schema, caplog, pytestconfig
):
    schema = empty_schema
    released.command(url, schema, "upgrade", revision=LAST)
    width = 2  # In seconds, so that threads are moved and partitions dropped all the time.
    if pytestconfig.getoption("--citus-url"):
        released.command(url, schema, "distribute", revision=LAST)
        width = 7 * 86_400  # There the release of 0002 can fail a prune while it makes a partition.
    async with (
        AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver,
        released_worker(url, schema, "old", width) as old,
    ):
        await old.do_everything_again()
        async with long_reader(url, schema) as reader:
            upgrade = asyncio.create_task(upgrading.upgrade(saver.scope.database))
            await until_it_waits_for(reader, caplog)
            await old.do_everything_again("set up")
            assert not upgrade.done()
        assert await upgrade == LAST
        await old.do_everything_again()

        async with working(url, schema, "new", width) as new:
            await asyncio.gather(old.do_everything_again(), new.do_everything_again())
        count = new.done["converse"] + await old.stop()

        # The package goes back, and the schema stays.
        assert REVISION in released.command(url, schema, "upgrade", revision=LAST)
        async with released_worker(url, schema, "rolled back", width) as rolled_back:
            await rolled_back.do_everything_again()
            count += await rolled_back.stop()

        for name, state in SHARED_THREADS.items():
            assert (await state_of(echo(saver, state), thread(name)))[0]["log"] == log_of(count)
            assert (await saver.store().aget(COUNTS, name)).value == {"turns": count}


@pytest.mark.single_server
async def test_last_releases_schema_is_what_its_number_and_a_downgrade_give(url, empty_schema):
    connection = await asyncpg.connect(url)

    async def in_use():
        found = await definitions(connection, empty_schema)
        return [each for each in found if ".retired_by_upgrade_" not in each]

    released.command(url, empty_schema, "upgrade", revision=LAST)
    as_released = await in_use()
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await saver.setup()
        upgraded = await in_use()
        await upgrading.downgrade(saver.scope.database, LAST, discard=False, timeout=60)
        assert await in_use() == as_released != upgraded
        for revision, expected in ((LAST, as_released), (REVISION, upgraded)):
            await connection.execute(f"DROP SCHEMA {empty_schema} CASCADE")
            await migrate_to(revision, url, empty_schema)
            assert await in_use() == expected
    await connection.close()


async def tables_read_by(statements, url, schema):
    """Those of them that were there before, and that grow."""
    connection = await asyncpg.connect(url)
    scans = """
        SELECT relid, relname::text, seq_scan + coalesce(idx_scan, 0) FROM pg_stat_xact_user_tables
        WHERE schemaname = $1 AND regexp_replace(relname, '_[0-9]+$', '') = ANY ($2::text[])"""
    await connection.execute("BEGIN")
    before = await connection.fetch(scans, schema, list(tables.DATA))
    for statement in (*framing.opening(schema), *statements):
        await connection.execute(statement)
    after = await connection.fetch(scans, schema, list(tables.DATA))
    await connection.close()
    assert before
    return {row["relname"] for row in {*before} - {*after}}


@pytest.mark.single_server
async def test_upgrade_reads_no_table_that_grows(url, empty_schema):
    await migrate_to(LAST, url, empty_schema)
    upgrade = History().upgrade(empty_schema, LAST, REVISION)
    assert await tables_read_by(upgrade, url, empty_schema) == set()
    for would_be_noticed in (
        "CREATE INDEX ON threads (seq)",
        "ALTER TABLE threads ADD CHECK (seq >= 0)",
        "ALTER TABLE threads ADD lucky_number float DEFAULT random()",
        "UPDATE threads SET seq = 0",
    ):
        assert await tables_read_by([would_be_noticed], url, empty_schema) == {"threads"}


@pytest.mark.single_server
async def test_function_with_new_arguments_serves_prepared_calls_and_its_old_self_goes_later(
    schema, saver, other, sql
):
    current = functions.CURRENT
    changed = {
        "read": current.shared["read"].replace("\n)", ", added int DEFAULT 0\n)", 1),
        "new_token": current.shared["new_token"].replace("RETURNS bigint", "RETURNS numeric"),
    }
    later = functions.Functions(current.shared | changed, current.per_partition)
    await grow(saver, 2)
    expected = await values(other, on())
    old_read = await sql.fetchval("SELECT 'read'::regproc::oid")

    async def install_and_list_retired():
        statements = functions.installation(later, current)
        await upgrading.change(saver.scope.database, lambda _: statements, timeout=60)
        assert await values(other, on()) == expected
        return await sql.fetch(
            """SELECT proname::text, oid = $1 FROM pg_proc WHERE proname LIKE 'retired%'
               AND pronamespace = current_schema()::regnamespace ORDER BY 1""",
            old_read,
        )

    retired = [("retired_by_upgrade_new_token", False), ("retired_by_upgrade_read", True)]
    assert await install_and_list_retired() == retired
    assert await install_and_list_retired() == []


@pytest.mark.single_server
async def test_applications_function_is_not_retired_when_a_revision_takes_its_name(saver, sql):
    current = functions.CURRENT
    await sql.execute("CREATE FUNCTION total(n int) RETURNS int LANGUAGE sql RETURN n")
    added = {"total": "CREATE OR REPLACE FUNCTION total() RETURNS int LANGUAGE sql RETURN 0"}
    later = functions.Functions(current.shared | added, current.per_partition)
    statements = functions.installation(later, current)
    await upgrading.change(saver.scope.database, lambda _: statements, timeout=60)
    assert await sql.fetchrow("SELECT total(7), total()") == (7, 0)
