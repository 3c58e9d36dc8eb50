import asyncio
import shutil
import subprocess
import sys

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, SchemaError
from langgraph_checkpoint_headers.migrations.scripts import History
from langgraph_checkpoint_headers.postgres import schema as schemas
from langgraph_checkpoint_headers.postgres.functions import CURRENT, Functions
from tests.support.checkpoints import on, put, values
from tests.support.commands import ROOT, alembic, as_json, command
from tests.support.databases import own_database

OBJECTS = """
    SELECT relname::text FROM pg_class WHERE relnamespace = $1::text::regnamespace
    AND relkind <> 'i'
    UNION ALL SELECT proname::text FROM pg_proc WHERE pronamespace = $1::text::regnamespace
    ORDER BY 1"""


async def works(url, name):
    async with AsyncHeaderSaver.from_conn_string(url, schema=name) as saver:
        await put(saver, on(), {"n": 1})
        await saver.aprune(["t"])
        await saver.amaintain()
        return await values(saver, on()) == {"n": 1}


async def test_alembic_upgrades_and_downgrades_only_when_told_to_discard(url, empty_schema):
    assert alembic(url, empty_schema, "upgrade", "head").returncode == 0
    assert await works(url, empty_schema)
    refused = alembic(url, empty_schema, "downgrade", "base")
    assert refused.returncode and "--discard" in refused.stderr + refused.stdout
    assert await works(url, empty_schema)
    assert alembic(url, empty_schema, "-x", "discard=true", "downgrade", "base").returncode == 0
    connection = await asyncpg.connect(url)
    assert await connection.fetch(OBJECTS, empty_schema) == []
    await connection.close()
    assert alembic(url, empty_schema, "upgrade", "head").returncode == 0
    assert alembic(url, empty_schema, "downgrade", "base").returncode == 0


async def test_offline_script_needs_no_database_and_builds_the_schema(url, empty_schema):
    connection = await asyncpg.connect(url)
    await connection.execute(alembic("", empty_schema, "upgrade", "head", "--sql").stdout)
    await connection.close()
    assert await works(url, empty_schema)


def test_alembic_without_a_database_says_what_to_set():
    done = alembic("", "any", "upgrade", "head")
    assert "DATABASE_URL" in done.stdout + done.stderr and "Traceback" not in done.stderr


async def test_eight_workers_can_set_up_at_once(url, empty_schema):
    async def set_up():
        async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
            await saver.setup()

    deploy = asyncio.to_thread(alembic, url, empty_schema, "upgrade", "head")
    done, *_ = await asyncio.gather(deploy, *(set_up() for _ in range(8)))
    assert done.returncode == 0
    assert await works(url, empty_schema)


@pytest.mark.parametrize(
    "name", ["Mixed Case", 'a"; DROP TABLE x; --', "it's $$ %s :x {schema} \\ $1", "select", "é,b"]
)
async def test_any_schema_name_works(url, name):
    connection = await asyncpg.connect(url)
    for migrate in ("alembic", "setup"):
        async with AsyncHeaderSaver.from_conn_string(url, schema=name) as saver:
            if migrate == "setup":
                await saver.setup()
            else:
                assert alembic(url, name, "upgrade", "head").returncode == 0
        assert await works(url, name)
        await connection.execute(f"DROP SCHEMA {schemas.quote(name)} CASCADE")
    await connection.close()


@pytest.mark.parametrize("name", ["", "x" * 64, "pg_mine", "a\0b"])
async def test_name_that_postgres_would_cut_or_refuse_is_an_error(url, name):
    with pytest.raises(ValueError, match="schema name"):
        await works(url, name)


async def test_applications_own_history_is_undisturbed(url, empty_schema):
    connection = await asyncpg.connect(url)
    await connection.execute(
        f"CREATE SCHEMA {empty_schema}; "
        f"CREATE TABLE {empty_schema}.alembic_version AS SELECT 'theirs' AS version_num"
    )
    public = await connection.fetch(OBJECTS, "public")
    assert alembic(url, empty_schema, "upgrade", "head").returncode == 0
    assert await connection.fetchval(f"TABLE {empty_schema}.alembic_version") == "theirs"
    assert await connection.fetch(OBJECTS, "public") == public
    await connection.close()


async def test_missing_schema_names_the_command_and_works_once_it_has_run(url, empty_schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        for call in (saver.aget_tuple(on()), put(saver, on(), {}), saver.amaintain()):
            with pytest.raises(SchemaError, match="alembic upgrade head"):
                await call
        await saver.setup()
        assert await saver.aget_tuple(on()) is None


async def test_older_schema_is_refused_and_a_newer_one_unless_it_says_so(url, schema, sql):
    await sql.execute("UPDATE checkpoint_headers_version SET version_num = '0000'")
    with pytest.raises(SchemaError, match="checkpoint-headers upgrade"):
        await works(url, schema)
    await sql.execute("UPDATE checkpoint_headers_version SET version_num = '9999'")
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        await saver.setup()
    assert await works(url, schema)
    await sql.execute("UPDATE settings SET oldest_saver = '9999'")
    with pytest.raises(SchemaError, match="cannot run on"):
        await works(url, schema)


async def test_alembic_current_changes_nothing(url, empty_schema):
    assert alembic(url, empty_schema, "current").stdout == ""
    connection = await asyncpg.connect(url)
    assert await connection.fetchval("SELECT to_regnamespace($1)", empty_schema) is None
    await connection.close()
    assert alembic(url, empty_schema, "upgrade", "+1").returncode == 0
    assert alembic(url, empty_schema, "current").stdout.split() == ["0001"]


def test_alembic_revision_takes_the_next_number_and_needs_no_database(tmp_path):
    versions = "src/langgraph_checkpoint_headers/migrations/versions"
    for folder in ("alembic", versions):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    done = alembic("", "any", "-c", shutil.copy(ROOT / "alembic.ini", tmp_path), "revision", "-mx")
    assert done.returncode == 0, done.stdout + done.stderr
    number = f"{int(schemas.REVISION) + 1:04}"
    text = (tmp_path / versions / f"{number}_x.py").read_text()
    assert f'revision = "{number}"\ndown_revision = "{schemas.REVISION}"' in text
    assert Functions.read(tmp_path / versions / schemas.REVISION / "functions") == CURRENT


async def test_upgrade_with_nothing_to_do_does_not_wait_for_a_backup(url, schema, sql):
    async with sql.transaction():
        await sql.execute("LOCK settings, threads, blobs IN ACCESS SHARE MODE")  # As pg_dump does.
        async with asyncio.timeout(60):
            done = await asyncio.to_thread(alembic, url, schema, "upgrade", "head")
    assert done.returncode == 0


async def test_downgrade_command_discards_only_when_told_to(url, schema):
    assert await works(url, schema)
    refused = command(url, schema, "downgrade", "base")
    assert refused.returncode == 3 and "--discard" in refused.stderr
    for mistake in (["0001", "--discard"], ["7"]):
        assert command(url, schema, "downgrade", *mistake).returncode == 2
    assert await works(url, schema)
    done = as_json(command(url, schema, "downgrade", "base", "--discard", "--json"))
    assert (done["before"], done["revision"]) == (schemas.REVISION, None)
    assert as_json(command(url, schema, "downgrade", "0001", "--json"))["revision"] is None
    assert as_json(command(url, schema, "upgrade", "--json"))["before"] is None


async def test_script_for_another_revision_is_refused(url, schema, sql):
    for start in ([], ["--from", "0001"]):
        with pytest.raises(asyncpg.PostgresError, match=f"--from {schemas.REVISION}"):
            await sql.execute(command("", schema, "upgrade", "--sql", *start).stdout)
        await sql.execute("ROLLBACK")
    assert await works(url, schema)


@pytest.mark.single_server
async def test_first_install_refuses_latin1_and_takes_sql_ascii(url):
    async with own_database(url, "ENCODING LATIN1 TEMPLATE template0 LOCALE 'C'") as latin1:
        async with AsyncHeaderSaver.from_conn_string(latin1) as saver:
            with pytest.raises(SchemaError, match=r"LATIN1.*UTF8"):
                await saver.setup()
        assert "UTF8" in alembic(latin1, "any", "upgrade", "head").stdout
    async with own_database(url, "ENCODING SQL_ASCII TEMPLATE template0 LOCALE 'C'") as untyped:
        async with AsyncHeaderSaver.from_conn_string(untyped) as saver:
            await saver.setup()
            await put(saver, on("日本"), {"n": "語"}, {"title": "語"})
            [found] = [each async for each in saver.alist_threads(filter={"title": "語"})]
            assert found.thread_id == "日本"
        assert await works(untyped, schemas.DEFAULT)


def test_saver_asks_for_the_newest_revision():
    assert History().head == schemas.REVISION


def test_import_loads_no_slow_library_that_it_can_do_without():
    program = "import sys, langgraph_checkpoint_headers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "asyncpg" in loaded
    slow = {"alembic", "sqlalchemy", "typer", "psycopg", "langgraph.graph", "langsmith.client"}
    assert not slow & set(loaded)


WATCHING_FILES = """
import asyncio, sys
from langgraph_checkpoint_headers import AsyncHeaderSaver

def watch(event, arguments):
    if event in ("open", "os.scandir") and asyncio._get_running_loop():
        if "langgraph_checkpoint_headers" in str(arguments[0]):
            print(arguments[0])

async def main(url, schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        await saver.setup()
        await saver.aget_tuple({"configurable": {"thread_id": "t"}})

sys.addaudithook(watch)
asyncio.run(main(*sys.argv[1:]))
"""


def test_none_of_the_packages_files_is_read_on_the_event_loop(url, empty_schema):
    """`langgraph dev` raises for that."""
    assert subprocess.check_output([sys.executable, "-c", WATCHING_FILES, url, empty_schema]) == b""
