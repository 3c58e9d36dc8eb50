"""`migrations.upgrade` and `downgrade`, in the revisions of an application's own project."""

import alembic.command
import asyncpg
import pytest
from alembic.config import Config
from sqlalchemy.exc import DataError

from langgraph_checkpoint_headers import AsyncHeaderSaver, UsageError, migrations
from langgraph_checkpoint_headers.postgres.schema import DEFAULT, REVISION
from tests.support.applications import Project
from tests.support.checkpoints import on, put, values
from tests.support.commands import ROOT, command
from tests.support.databases import own_database

pytestmark = pytest.mark.single_server

ODD_NAME = "it's 100% :x"
POINTER = f'migrations.upgrade("{REVISION}")'


@pytest.fixture
async def database(url):
    async with own_database(url) as own:
        yield own


async def tables_by_schema(database):
    connection = await asyncpg.connect(database)
    found = await connection.fetch(
        """SELECT schemaname, array_agg(tablename::text ORDER BY tablename) FROM pg_tables
           WHERE schemaname NOT IN ('pg_catalog', 'information_schema') GROUP BY 1"""
    )
    await connection.close()
    return dict(found)


async def assert_works(database, schema=DEFAULT, and_delete=False):
    async with AsyncHeaderSaver.from_conn_string(database, schema=schema) as saver:
        await put(saver, on(), {"n": 1})
        assert await values(saver, on()) == {"n": 1}
        if and_delete:
            await saver.adelete_thread("t")


def with_two_pinned_revisions(project):
    project.add(
        "first",
        f"migrations.upgrade('0001', schema={ODD_NAME!r})\nop.execute('CREATE TABLE orders ()')",
        f"migrations.downgrade('base', schema={ODD_NAME!r}, start='0001')\nop.drop_table('orders')",
    )
    project.add(
        "second",
        f"migrations.upgrade({REVISION!r}, schema={ODD_NAME!r}, start='0001')",
        f"migrations.downgrade('0001', schema={ODD_NAME!r}, start={REVISION!r})",
    )
    return project


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
async def test_pinned_revisions_go_up_and_down_on_every_driver(database, tmp_path, driver):
    pytest.importorskip(driver)
    project = with_two_pinned_revisions(Project(tmp_path, database, driver))
    project.alembic("upgrade", "head")
    await assert_works(database, ODD_NAME)
    assert (await tables_by_schema(database))["public"] == ["alembic_version", "orders"]
    refusal = project.alembic("downgrade", "base", fails=True)
    assert "checkpoint-headers downgrade base --discard" in refusal and "Traceback" not in refusal
    await assert_works(database, ODD_NAME, and_delete=True)
    project.alembic("downgrade", "base")
    assert await tables_by_schema(database) == {"public": ["alembic_version"]}


async def test_offline_script_goes_up_and_down_in_one_transaction(database, tmp_path):
    project = with_two_pinned_revisions(Project(tmp_path, "postgresql://"))
    script = project.alembic("upgrade", "head", "--sql")
    assert script.count("COMMIT;") == 1
    connection = await asyncpg.connect(database)
    await connection.execute(script)
    await assert_works(database, ODD_NAME, and_delete=True)
    assert (await tables_by_schema(database))["public"] == ["alembic_version", "orders"]
    await connection.execute(project.alembic("downgrade", "head:base", "--sql"))
    await connection.close()
    assert ODD_NAME not in await tables_by_schema(database)


async def test_a_later_failure_takes_the_migration_back(database, tmp_path):
    project = Project(tmp_path, database)
    project.add("first", "migrations.upgrade('head')\nop.execute('SELECT 1 / 0')")
    assert "division by zero" in project.alembic("upgrade", "head", fails=True)
    assert await tables_by_schema(database) == {}


async def test_schema_that_is_further_on_than_the_pin_is_left_alone(database, tmp_path):
    async with AsyncHeaderSaver.from_conn_string(database) as saver:
        await saver.setup()
    project = Project(tmp_path, database)
    project.add("first", f"migrations.upgrade('0001')\n{POINTER}")
    project.alembic("upgrade", "head")
    await assert_works(database)


WRONG_ROUTES = {
    "setup": (
        "from langgraph_checkpoint_headers import HeaderSaver\nHeaderSaver(URL).setup()",
        POINTER,
    ),
    "pasted": ("op.get_bind().connection.cursor().execute(SCRIPT)", POINTER),
    "autocommit": (f"with op.get_context().autocommit_block():\n    {POINTER}", "autocommit"),
    "unknown": ("migrations.upgrade('9999')", "knows no revision"),
}


@pytest.mark.parametrize("route", WRONG_ROUTES)
async def test_wrong_route_says_what_to_do_and_makes_nothing(database, tmp_path, route):
    body, advice = WRONG_ROUTES[route]
    if route == "pasted":
        body = f"SCRIPT = {command('', DEFAULT, 'upgrade', '--sql').stdout!r}\n{body}"
    project = Project(tmp_path, database)
    project.add("first", f"URL = {database!r}\n{body}")
    assert advice in project.alembic("upgrade", "head", fails=True)
    assert await tables_by_schema(database) in ({}, {"public": ["alembic_version"]})


async def test_our_revisions_among_version_locations_point_to_the_right_way(database, tmp_path):
    project = Project(tmp_path, database)
    versions = ROOT / "src/langgraph_checkpoint_headers/migrations/versions"
    project.configure("version_locations", versions)
    assert POINTER in project.alembic("upgrade", "head", fails=True)
    assert await tables_by_schema(database) == {}


async def test_upgrade_that_could_miss_rows_is_refused(database, tmp_path):
    project = Project(tmp_path, database)
    project.add("first", "migrations.upgrade('0001')")
    project.alembic("upgrade", "head")
    project.add("second", POINTER)
    strict = "?options=-cdefault_transaction_isolation=serializable"
    project.configure("sqlalchemy.url", database.replace(":", "+psycopg:", 1) + strict)
    assert "READ COMMITTED" in project.alembic("upgrade", "head", fails=True)


async def test_setup_works_after_an_unrelated_migration_has_failed_in_the_process(
    database, tmp_path
):
    Project(tmp_path, database).add("first", "op.execute('SELECT 1 / 0')")
    config = Config()  # With no file, env.py leaves this process's logging alone.
    config.set_main_option("script_location", str(tmp_path / "history"))
    config.set_main_option("sqlalchemy.url", database.replace(":", "+psycopg:", 1))
    with pytest.raises(DataError, match="division by zero"):
        alembic.command.upgrade(config, "head")
    async with AsyncHeaderSaver.from_conn_string(database) as saver:
        await saver.setup()
    await assert_works(database)
    with pytest.raises(UsageError, match=r"saver\.setup"):
        migrations.upgrade("head")


def test_call_outside_a_revision_names_setup():
    with pytest.raises(UsageError, match=r"saver\.setup"):
        migrations.upgrade("head")
