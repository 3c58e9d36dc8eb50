"""From the first revision to the newest and back, with savers running."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, SchemaError
from langgraph_checkpoint_headers.maintenance import partitions
from langgraph_checkpoint_headers.migrations.scripts import History
from langgraph_checkpoint_headers.postgres import functions, tables
from langgraph_checkpoint_headers.postgres.schema import DEFAULT, REVISION
from tests.support import released
from tests.support.checkpoints import grow, ids, listed, on, put, until, values
from tests.support.commands import alembic, as_json, command
from tests.support.databases import own_database, psql
from tests.support.graphs import DeltaLog, echo, log_of, state_of, thread, turns
from tests.support.partitions import keys_of
from tests.support.schemas import definitions, until_it_waits_for

pytestmark = pytest.mark.single_server


@pytest.fixture
async def connection(url, empty_schema):
    opened = await asyncpg.connect(url, server_settings={"search_path": empty_schema})
    yield opened
    await opened.close()


async def contents(connection):
    names = (*tables.DATA, *tables.SETTINGS)
    return {
        name: await connection.fetch(f"SELECT t::text FROM {name} t ORDER BY 1") for name in names
    }


async def set_up(url, schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        await saver.setup()


def migrated_by(way, url, schema, start):
    if way == "alembic":
        assert alembic(url, schema, "upgrade", "head").returncode == 0
    elif way == "alembic --sql":
        psql(url, alembic("", schema, "upgrade", f"{start}:head", "--sql").stdout)
    else:
        psql(url, command("", schema, "upgrade", "--sql", "--from", start).stdout)


@pytest.mark.parametrize("way", ["alembic", "alembic --sql", "upgrade --sql"])
async def test_upgraded_database_is_the_same_as_a_new_one(url, empty_schema, connection, way):
    await set_up(url, empty_schema)
    new = await definitions(connection, empty_schema)
    await connection.execute(f"DROP SCHEMA {empty_schema} CASCADE")
    released.command(url, empty_schema, "upgrade")
    migrated_by(way, url, empty_schema, "0001")
    assert await definitions(connection, empty_schema) == new

    installed = await connection.fetch(
        "SELECT proname::text FROM pg_proc WHERE pronamespace = current_schema()::regnamespace"
    )
    names, keys = functions.CURRENT, await keys_of(connection)
    copies = [f"{name}_{key}" for name in names.per_partition for key in keys]
    assert sorted(name for [name] in installed) == sorted(
        [*names.shared, "partition_functions", *copies]
    )


async def test_downgrade_gives_back_the_released_schema(url, empty_schema, connection):
    released.command(url, empty_schema, "upgrade")
    released.chat(url, empty_schema, turns=2)
    before = await definitions(connection, empty_schema)
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await saver.setup()
        assert (await state_of(echo(saver)))[0]["log"] == log_of(2)
        await turns(echo(saver), 1, thread("newer"))
        stored = await contents(connection)
        refused = command(url, empty_schema, "downgrade", "0001")
        assert refused.returncode == 3 and "could not read" in refused.stderr
        assert await contents(connection) == stored
        await saver.adelete_thread("newer")
        await saver.aupdate_thread("t", pinned=True)
        assert "Unpin" in command(url, empty_schema, "downgrade", "0001").stderr
        await saver.aupdate_thread("t", pinned=False)
        as_json(command(url, empty_schema, "downgrade", "0001", "--json"))
        with pytest.raises(SchemaError, match=r"revision 0001.*checkpoint-headers upgrade"):
            await turns(echo(saver), 1)
    assert await definitions(connection, empty_schema) == before
    released.chat(url, empty_schema, turns=1, first=2)


@pytest.mark.parametrize(
    "rewrite",
    [lambda saver: saver.aprune(["t"], keep=5), lambda saver: saver.acopy_thread("t", "copy")],
    ids=["prune", "copy"],
)
async def test_downgrade_is_refused_once_rows_of_the_release_were_written_again(
    url, empty_schema, rewrite
):
    released.command(url, empty_schema, "upgrade")
    released.chat(url, empty_schema, turns=2)
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await saver.setup()
        await rewrite(saver)
    refused = command(url, empty_schema, "downgrade", "0001")
    assert refused.returncode == 3 and "could not read" in refused.stderr


async def test_upgrade_rewrites_no_table(url, empty_schema, connection):
    released.command(url, empty_schema, "upgrade")
    files = """SELECT relname, relfilenode FROM pg_class
               WHERE relnamespace = current_schema()::regnamespace"""
    before = {*await connection.fetch(files)}
    await set_up(url, empty_schema)
    assert before < {*await connection.fetch(files)}


async def test_released_saver_that_still_runs_fails_and_writes_nothing(
    url, empty_schema, connection
):
    with released.start(
        Path(__file__).with_name("released_worker.py"), url, empty_schema
    ) as worker:
        assert worker.stdout.readline() == "ready\n"
        await set_up(url, empty_schema)
        await connection.execute(
            "DELETE FROM partitions WHERE partition_key > extract(epoch FROM now())"
        )
        before = await contents(connection), await definitions(connection, empty_schema)
        outcomes = json.loads(worker.communicate("go\n")[0])
    assert len(outcomes) > 10
    assert [name for name, outcome in outcomes.items() if outcome == "succeeded"] == []
    assert (await contents(connection), await definitions(connection, empty_schema)) == before


def every_kind_of_call(saver, head):
    return {
        "get": lambda: values(saver, on()),
        "put": lambda: put(saver, head, {"n": 2}),
        "put_writes": lambda: saver.aput_writes(head, [("x", 1)], "task"),
        "list": lambda: ids(saver, on()),
        "copy": lambda: saver.acopy_thread("t", "copy"),
        "prune": lambda: saver.aprune(["t"]),
        "delete": lambda: saver.adelete_thread("t"),
        "maintain": lambda: saver.amaintain(partition_width=timedelta(days=1)),
        "expire": lambda: saver.amaintain(ttl=timedelta(microseconds=1)),
    }


@pytest.mark.parametrize("call", every_kind_of_call(None, None))
async def test_running_saver_notices_a_schema_that_has_left_it_behind(saver, sql, call):
    head = (await grow(saver, 2))[-1]
    await sql.execute(
        "UPDATE checkpoint_headers_version SET version_num = '9999'; "
        "UPDATE settings SET revision = '9999', oldest_saver = '9999'"
    )
    before = await contents(sql)
    with pytest.raises(SchemaError, match="pip install --upgrade"):
        await every_kind_of_call(saver, head)[call]()
    assert await contents(sql) == before


@pytest.mark.parametrize("way", ["setup", "alembic"])
async def test_renamed_schema_never_touches_the_original(url, schema, saver, sql, way):
    renamed = f"{schema}_last_night"
    await grow(saver, 2)
    await sql.execute(f"ALTER SCHEMA {schema} RENAME TO {renamed}")
    await saver.setup()
    head = (await grow(saver, 5))[-1]
    original = await contents(sql)
    async with AsyncHeaderSaver.from_conn_string(url, schema=renamed) as last_night:
        for call in every_kind_of_call(last_night, head).values():
            with pytest.raises(SchemaError, match="renamed"):
                await call()
        await (
            last_night.setup()
            if way == "setup"
            else asyncio.to_thread(migrated_by, way, url, renamed, None)
        )
        assert (await values(last_night, on()))["step"] == 2
        await grow(last_night, 1, on("other"))
        await last_night.amaintain(ttl=timedelta(microseconds=1), partition_width=timedelta(days=1))
    assert await contents(sql) == original
    await sql.execute(f"DROP SCHEMA {renamed} CASCADE")


async def test_running_saver_does_not_follow_a_schema_that_took_its_name(url, schema, saver, sql):
    await grow(saver, 2)
    await set_up(url, f"{schema}_b")
    await sql.execute(
        f"ALTER SCHEMA {schema} RENAME TO {schema}_c; ALTER SCHEMA {schema}_b RENAME TO {schema}; "
        f"ALTER SCHEMA {schema}_c RENAME TO {schema}_b"
    )
    with pytest.raises(SchemaError, match="renamed"):
        await saver.adelete_thread("t")
    assert await sql.fetchval(f"SELECT count(*) FROM {schema}_b.threads") == 1
    await sql.execute(f"DROP SCHEMA {schema}_b CASCADE")


async def someone_waits(sql):
    await until(lambda: sql.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))


async def test_upgrade_waits_for_a_partition_that_the_release_is_making(
    url, empty_schema, connection, caplog
):
    released.command(url, empty_schema, "upgrade")
    async with connection.transaction():
        for table in tables.PARTITIONED:
            await connection.execute("SELECT attach_partition($1, 7)", table)
        await connection.execute(
            "SELECT specialize_functions(7); INSERT INTO partitions VALUES (7, true)"
        )
        upgrading = asyncio.create_task(set_up(url, empty_schema))
        await until_it_waits_for(connection, caplog)
    await upgrading
    await assert_copies_are_current(connection)


async def test_partition_that_is_made_during_a_migration_gets_its_functions(schema, saver, sql):
    async with sql.transaction():
        for statement in History().upgrade(schema, REVISION, REVISION):
            await sql.execute(statement.replace("BEGIN\n", "BEGIN -- As a later release has it.\n"))
        making = asyncio.create_task(partitions.create(saver.scope.database, 7))
        await someone_waits(sql)
    await making
    await assert_copies_are_current(sql)


async def assert_copies_are_current(sql):
    newest = (await keys_of(sql))[-1]
    for name in functions.CURRENT.per_partition:
        source = "SELECT prosrc FROM pg_proc WHERE oid = $1::text::regproc"
        expected = (await sql.fetchval(source, f"{name}_{newest}")).replace(str(newest), "7")
        assert await sql.fetchval(source, f"{name}_7") == expected


COPYING = """
import asyncio, sys
from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support.graphs import DeltaLog, echo, thread, turns

async def main(url, schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        await saver.setup()
        checkpoint = {"v": 4, "id": "1", "ts": "", "channel_values": {}, "channel_versions": {}}
        await saver.aput(thread("named", checkpoint_ns=""), checkpoint, {"thread_id": "named"}, {})
        await saver.acopy_thread("named", "copy of named")
        graph = echo(saver, DeltaLog)
        await turns(graph, 1, thread(run_id="of the source"))
        await saver.acopy_thread("t", "copy")
        await turns(graph, 1, thread("copy", run_id="of the copy"), 1)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_copy_that_the_release_made_stands_alone(url, empty_schema):
    released.run("-c", COPYING, url, empty_schema)
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await saver.setup()
        by_id = await listed(saver.alist_headers(None, filter={"thread_id": "named"}))
        assert {each.config["configurable"]["thread_id"] for each in by_id} == {"named"}
        await saver.adelete_for_runs(["of the source"])
        assert await ids(saver, on()) == []
        assert (await state_of(echo(saver, DeltaLog), thread("copy")))[0]["log"] == log_of(2)
        await saver.adelete_for_runs(["of the copy"])
        assert (await state_of(echo(saver, DeltaLog), thread("copy")))[0]["log"] == log_of(1)


async def test_latin1_database_that_the_release_set_up_is_upgraded(url):
    async with own_database(url, "ENCODING LATIN1 TEMPLATE template0 LOCALE 'C'") as latin1:
        released.command(latin1, DEFAULT, "upgrade")
        released.chat(latin1, DEFAULT, turns=1)
        async with AsyncHeaderSaver.from_conn_string(latin1) as saver:
            await saver.setup()
            assert (await turns(echo(saver), 1, thread(), 1))["log"] == log_of(2)
