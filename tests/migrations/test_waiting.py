"""Each way to migrate, behind a transaction that does not end."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseError, InvalidInputError
from langgraph_checkpoint_headers.demo.embedded import install
from langgraph_checkpoint_headers.migrations import framing, upgrading, waiting
from langgraph_checkpoint_headers.postgres.schema import DEFAULT, MIGRATION_LOCK, REVISION
from langgraph_checkpoint_headers.postgres.statements import text_of
from tests.support.applications import Project
from tests.support.checkpoints import grow, on, values
from tests.support.commands import alembic, command
from tests.support.databases import own_database
from tests.support.released import LAST
from tests.support.schemas import definitions, long_reader, migrate_to, until_it_waits_for

pytestmark = pytest.mark.single_server


def name_of(reader):
    return f'process {reader.get_server_pid()} (application "nightly backup", role "'


async def revision_of(url, schema):
    async with long_reader(url, schema) as connection:
        return await connection.fetchval("TABLE checkpoint_headers_version")


@contextmanager
def waiting_for(reader, *program, **options):
    """Enters once the program has named the reader. Afterwards, the program must succeed."""
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            assert any(f"Waiting for {name_of(reader)}" in line for line in process.stderr)
            yield
            assert process.wait() == 0, process.stderr.read()
        finally:
            process.kill()


async def assert_savers_are_not_queued(url, schema):
    connection = await asyncpg.connect(url)
    await connection.execute(
        f"BEGIN; LOCK {schema}.settings, {schema}.threads IN ROW SHARE MODE NOWAIT"
    )
    await connection.close()


async def test_commands_give_up_name_the_reader_and_change_nothing(url, empty_schema):
    await migrate_to(LAST, url, empty_schema)
    async with long_reader(url, empty_schema) as reader:
        before = await definitions(reader, empty_schema)
        ours = command(url, empty_schema, "upgrade", "--timeout", "0s")
        assert ours.returncode == 3
        assert f"Gave up after 0 s of waiting for {name_of(reader)}" in ours.stderr
        theirs = alembic(url, empty_schema, "-x", "timeout=0", "upgrade", "head")
        assert f"Gave up after 0 s of waiting for {name_of(reader)}" in theirs.stdout
    async with long_reader(url, empty_schema) as later:
        assert await definitions(later, empty_schema) == before
    assert await revision_of(url, empty_schema) == LAST


async def test_command_says_whom_it_waits_for_and_goes_on_when_that_ends(url, empty_schema):
    await migrate_to(LAST, url, empty_schema)
    program = sys.executable, "-m", "langgraph_checkpoint_headers.cli", "upgrade"
    async with long_reader(url, empty_schema) as reader:
        with waiting_for(reader, *program, "--url", url, "--schema", empty_schema):
            await assert_savers_are_not_queued(url, empty_schema)
            await reader.execute("COMMIT")
    assert await revision_of(url, empty_schema) == REVISION


async def test_script_gives_up_or_waits_on_the_server(url, empty_schema, tmp_path):
    def script(*options):
        return command("", empty_schema, "upgrade", "--sql", "--from", LAST, *options).stdout

    await migrate_to(LAST, url, empty_schema)
    (tmp_path / "upgrade.sql").write_text("SET statement_timeout = '400ms';\n" + script())
    psql = install() / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url
    async with long_reader(url, empty_schema) as reader:
        done = subprocess.run(psql, input=script("--timeout=0s"), capture_output=True, text=True)
        assert done.returncode and f"0 s of waiting for {name_of(reader)}" in done.stderr
        with waiting_for(reader, *psql, "--file", tmp_path / "upgrade.sql"):
            await assert_savers_are_not_queued(url, empty_schema)
            assert await revision_of(url, empty_schema) == LAST
            await reader.execute("COMMIT")
    assert await revision_of(url, empty_schema) == REVISION


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
async def test_applications_revision_waits_and_keeps_its_own_work(url, tmp_path, driver):
    pytest.importorskip(driver)
    async with own_database(url) as database:
        await migrate_to(LAST, database, DEFAULT)
        Project(tmp_path, database, driver).add(
            "first",
            "op.execute(\"SET LOCAL lock_timeout = '7s'\")\n"
            "op.execute('CREATE TABLE orders (lock_timeout text)')\n"
            f"migrations.upgrade({LAST!r})\nmigrations.upgrade({REVISION!r})\n"
            "op.execute(\"INSERT INTO orders SELECT current_setting('lock_timeout')\")",
        )
        async with long_reader(database, DEFAULT) as reader:
            program = sys.executable, "-m", "alembic", "upgrade", "head"
            with waiting_for(reader, *program, cwd=tmp_path):
                await assert_savers_are_not_queued(database, DEFAULT)
                await reader.execute("COMMIT")
            assert await reader.fetchval("TABLE public.orders") == "7s"
        assert await revision_of(database, DEFAULT) == REVISION


async def test_reader_that_was_not_seen_in_time_makes_the_attempt_let_go(url, schema, saver, sql):
    await grow(saver, 1)
    async with long_reader(url, schema) as reader:
        await sql.execute(";".join(["BEGIN", *framing.opening(schema)]))
        with pytest.raises(asyncpg.PostgresError, match=f"process {reader.get_server_pid()} "):
            await sql.execute(waiting.attempt([text_of("hold_up_savers")]))
        assert (await values(saver, on()))["step"] == 1
    await sql.execute("ROLLBACK")


async def test_waiting_setups_all_end_and_only_one_migrates(url, empty_schema, caplog):
    async def set_up():
        async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
            return await upgrading.upgrade(saver.scope.database)

    await migrate_to(LAST, url, empty_schema)
    async with long_reader(url, empty_schema) as reader:
        workers = asyncio.gather(*(set_up() for _ in range(4)))
        await until_it_waits_for(reader, caplog)
    assert sorted(await workers) == [LAST, REVISION, REVISION, REVISION]


async def test_another_change_is_waited_for_only_if_there_is_something_to_do(url):
    async with (
        own_database(url) as database,
        AsyncHeaderSaver.from_conn_string(database) as saver,
    ):
        await saver.setup()
        holder = await asyncpg.connect(database)
        await holder.execute(f"BEGIN; {MIGRATION_LOCK}")
        assert await upgrading.upgrade(saver.scope.database, timeout=0) == REVISION
        with pytest.raises(DatabaseError, match=f"Gave up.* process {holder.get_server_pid()} "):
            await upgrading.downgrade(saver.scope.database, LAST, discard=False, timeout=0)
        await holder.close()


@pytest.mark.parametrize("timeout", [-1, float("nan"), "10min", None])
def test_timeout_that_is_no_length_of_time_is_refused(timeout):
    with pytest.raises(InvalidInputError, match="seconds"):
        waiting.Patience(timeout)
