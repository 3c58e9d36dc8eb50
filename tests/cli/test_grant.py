import secrets
from datetime import timedelta

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseError
from langgraph_checkpoint_headers.postgres.schema import DEFAULT
from tests.support import graphs
from tests.support.commands import as_json, command
from tests.support.databases import own_database
from tests.support.graphs import play
from tests.support.partitions import only_partition_began


@pytest.fixture
async def login(url):
    """A role whose name needs quoting."""
    made = {"user": f"It's \"$$ {secrets.token_hex(4)}", "password": secrets.token_hex(8)}
    connection = await asyncpg.connect(url)
    role = await connection.fetchval("SELECT quote_ident($1)", made["user"])
    await connection.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{made['password']}'")
    yield made
    await connection.execute(f"DROP OWNED BY {role}")
    await connection.execute(f"DROP ROLE {role}")
    await connection.close()


@pytest.fixture
async def hardened(login, url):
    """A database in which PUBLIC may not call new functions."""
    async with own_database(url) as own:
        connection = await asyncpg.connect(own)
        await connection.execute("ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC")
        await connection.close()
        yield own


async def use_everything(saver):
    for script in (graphs.transcript, graphs.deltas):
        await play(script, saver, between=lambda _: saver.aprune(["t"]))
        await saver.adelete_thread(script.__name__)
        await saver.acopy_thread("t", script.__name__)
        await saver.adelete_thread("t")


async def test_granted_role_has_no_ddl_rights_and_needs_none(url, schema, saver, open_saver, login):
    await only_partition_began(saver, days_ago=90)
    as_json(command(url, schema, "grant", login["user"], "--json"))
    async with open_saver(**login) as limited:
        await limited.setup()
        await use_everything(limited)
        with pytest.raises(DatabaseError, match="grant"):
            await limited.amaintain()
        as_json(command(url, schema, "grant", login["user"], "--maintain", "--json"))
        report = await limited.amaintain(ttl=timedelta(days=30))
        assert (report.moved, len(report.dropped)) == (2, 1)
        await play(graphs.chat, limited)
    connection = await asyncpg.connect(url, **login)
    for statement in (f"CREATE TABLE {schema}.mine ()", f"DROP TABLE {schema}.blobs"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await connection.execute(statement)
    with pytest.raises(asyncpg.PostgresError, match="Only the schema's owner"):
        await connection.execute(command("", schema, "grant", "pg_monitor", "--sql").stdout)
    await connection.close()


@pytest.mark.single_server
async def test_grant_lasts_through_new_partitions_and_migrations(hardened, login):
    async with (
        AsyncHeaderSaver.from_conn_string(hardened) as owner,
        AsyncHeaderSaver.from_conn_string(hardened, **login) as limited,
    ):
        await owner.setup()
        connection = await asyncpg.connect(hardened)
        await connection.execute(
            command("", DEFAULT, "grant", login["user"], "--maintain", "--sql").stdout
        )
        await connection.execute(
            f"GRANT USAGE ON SCHEMA {DEFAULT} TO pg_monitor; SET search_path = {DEFAULT}; "
            "GRANT SELECT ON threads TO pg_monitor"
        )
        as_json(command(hardened, DEFAULT, "downgrade", "0001", "--json"))
        closed = "SELECT proname FROM pg_proc WHERE pronamespace = $1::text::regnamespace AND {}"
        to_role = closed.format("NOT has_function_privilege($2::name, oid, 'EXECUTE')")
        assert await connection.fetch(to_role, DEFAULT, login["user"]) == []
        await owner.setup()
        await use_everything(limited)
        await only_partition_began(limited, days_ago=1)
        await use_everything(limited)

    # A role that was only meant to list threads has gained nothing.
    to_monitor = closed.format("has_function_privilege('pg_monitor', oid, 'EXECUTE')")
    assert await connection.fetch(to_monitor, DEFAULT) == []
    assert not await connection.fetchval(
        "SELECT has_table_privilege('pg_monitor', 'blobs', 'SELECT')"
    )
    await connection.close()


def test_grant_to_nobody_or_everybody_is_refused(url, schema):
    missing = command(url, schema, "grant", "no such role")
    assert missing.returncode == 3 and "does not exist" in missing.stderr
    assert command(url, schema, "grant", "public").returncode == 2


async def test_role_that_does_not_exist_is_named(url, schema):
    done = command(url, schema, "grant", "nobody_here")
    assert done.returncode and "nobody_here" in done.stderr and "migrated" not in done.stderr
