"""One owner, roles that only read, the functions that run as the owner, and each refusal."""

import secrets
import subprocess
from datetime import timedelta
from urllib.parse import urlsplit

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseError, SchemaError
from langgraph_checkpoint_headers.demo.embedded import install
from langgraph_checkpoint_headers.migrations import grants, upgrading
from langgraph_checkpoint_headers.postgres.schema import DEFAULT, REVISION
from tests.support import released
from tests.support.checkpoints import grow, on, values
from tests.support.commands import as_json, command
from tests.support.databases import own_database
from tests.support.partitions import keys_of
from tests.support.schemas import migrate_to

pytestmark = pytest.mark.single_server

OWNERS = """
    SELECT relowner::regrole::text FROM pg_class WHERE relnamespace = $1::text::regnamespace
    UNION SELECT proowner::regrole::text FROM pg_proc WHERE pronamespace = $1::text::regnamespace"""


class Role:
    def __init__(self, kind, database):
        self.name, self.password = f"{kind}_{secrets.token_hex(4)}", secrets.token_hex(8)
        parts = urlsplit(database)
        host = parts.netloc.rpartition("@")[2]
        self.url = parts._replace(netloc=f"{self.name}:{self.password}@{host}").geturl()

    def __str__(self):
        return self.name

    def saver(self):
        return AsyncHeaderSaver.from_conn_string(self.url)

    async def execute(self, script):
        connection = await asyncpg.connect(self.url, server_settings={"search_path": DEFAULT})
        try:
            await connection.execute(script)
        finally:
            await connection.close()

    async def set_up(self):
        async with self.saver() as saver:
            await saver.setup()

    async def grant(self, role, may_maintain=False, is_read_only=False):
        statements = grants.statements(
            DEFAULT, role.name, may_maintain=may_maintain, is_read_only=is_read_only
        )
        async with self.saver() as saver:
            await upgrading.change(saver.scope.database, lambda _: statements, timeout=60)


class Team:
    """A database in which PUBLIC may call no new function, and its roles."""

    def __init__(self, database):
        self.roles = [Role(kind, database) for kind in ("owner", "admin", "app", "backup")]
        self.owner, self.admin, self.app, self.backup = self.roles
        self.name = urlsplit(database).path[1:]


@pytest.fixture
async def team(url):
    async with own_database(url) as database:
        made = Team(database)
        made.sql = await asyncpg.connect(database, server_settings={"search_path": DEFAULT})
        for role in made.roles:
            await made.sql.execute(
                f"CREATE ROLE {role} LOGIN PASSWORD '{role.password}'; "
                f"ALTER DEFAULT PRIVILEGES FOR ROLE {role} REVOKE ALL ON FUNCTIONS FROM PUBLIC"
            )
        await made.sql.execute(
            f"GRANT CREATE ON DATABASE {made.name} TO {made.owner}; "
            f"GRANT {made.owner} TO {made.admin}"
        )
        yield made
        await made.sql.close()
    connection = await asyncpg.connect(url)
    await connection.execute(f"DROP ROLE {', '.join(map(str, made.roles))}")
    await connection.close()


async def owners(team):
    return {name for [name] in await team.sql.fetch(OWNERS, DEFAULT)}


async def assert_app_can_do_everything(team):
    await team.owner.grant(team.app, may_maintain=True)
    async with team.app.saver() as saver:
        await grow(saver, 2)
        await saver.store().aput(("notes",), "a", {})
        assert (await saver.amaintain(partition_width=timedelta(days=1))).created
        await saver.adelete_thread("t")
        assert await saver.aget_tuple(on()) is None


async def test_upgrade_by_another_role_leaves_everything_to_the_owner(team):
    await migrate_to("0001", team.owner.url, DEFAULT)
    await team.admin.set_up()
    assert await owners(team) == {team.owner.name}
    await assert_app_can_do_everything(team)


async def test_two_owners_that_a_release_left_are_named_and_mended(team):
    await migrate_to("0001", team.owner.url, DEFAULT)
    await team.sql.execute(
        f"ALTER DEFAULT PRIVILEGES FOR ROLE {team.admin} GRANT ALL ON FUNCTIONS TO PUBLIC"
    )
    released.command(team.admin.url, DEFAULT, "upgrade", revision="0002")
    assert await owners(team) == {team.owner.name, team.admin.name}
    with pytest.raises(SchemaError, match=f"belong to role {team.admin}.*as a superuser"):
        await team.owner.set_up()
    await team.admin.set_up()
    assert await owners(team) == {team.owner.name}
    await assert_app_can_do_everything(team)


async def test_grant_mends_two_owners_or_says_who_can(team):
    await team.owner.set_up()
    await team.sql.execute(
        f"ALTER TABLE shared_threads OWNER TO {team.admin}; "
        f"ALTER FUNCTION write OWNER TO {team.admin}"
    )
    with pytest.raises(SchemaError, match=f"belong to role {team.admin}"):
        await team.owner.grant(team.app)
    await team.admin.grant(team.backup)
    assert await owners(team) == {team.owner.name}
    await assert_app_can_do_everything(team)


async def test_grant_that_postgres_only_warns_about_fails_and_grants_nothing(team):
    await team.sql.execute(
        f"CREATE SCHEMA {DEFAULT}; GRANT USAGE, CREATE ON SCHEMA {DEFAULT} TO {team.owner}"
    )
    await team.owner.set_up()
    cure = f"GRANT USAGE ON SCHEMA {DEFAULT} TO {team.app}"
    with pytest.raises(SchemaError, match=cure):
        await team.owner.grant(team.app)
    may_read = "SELECT has_table_privilege($1, 'blobs', 'SELECT')"
    assert not await team.sql.fetchval(may_read, team.app.name)
    await team.sql.execute(cure)
    await assert_app_can_do_everything(team)


async def store_in_a_new_partition(team):
    async with team.owner.saver() as saver:
        await saver.setup()
        assert (await saver.amaintain(partition_width=timedelta(days=1))).created
        await grow(saver, 2)
        await saver.store().aput(("notes",), "a-memory", {})


def assert_dumps_everything(role):
    program = [install() / "pg_dump", f"--schema={DEFAULT}", role.url]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0 and "a-memory" in done.stdout, done.stderr


async def test_read_only_role_dumps_monitors_and_reads_but_changes_nothing(team):
    await team.owner.set_up()
    as_json(command(team.owner.url, DEFAULT, "grant", team.backup.name, "--read-only", "--json"))
    await store_in_a_new_partition(team)
    assert_dumps_everything(team.backup)
    as_json(command(team.backup.url, DEFAULT, "status", "--json"))
    async with team.backup.saver() as reader:
        await reader.setup()
        assert (await values(reader, on()))["step"] == 2
        assert [each.thread_id async for each in reader.alist_threads()] == ["t"]
        assert await reader.store().aget(("notes",), "a-memory")
        for write in (
            lambda: grow(reader, 1, on("new")),
            lambda: reader.adelete_thread("t"),
            lambda: reader.store().adelete(("notes",), "a-memory"),
            lambda: reader.amaintain(partition_width=timedelta(hours=1)),
        ):
            with pytest.raises(DatabaseError, match="permission denied"):
                await write()


async def test_upgrade_carries_over_a_read_only_grant_made_by_hand_and_widens_no_other(team):
    await migrate_to("0001", team.owner.url, DEFAULT)
    await team.owner.execute(
        f"GRANT USAGE ON SCHEMA {DEFAULT} TO {team.backup}, {team.app}; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {DEFAULT} TO {team.backup}; "
        f"GRANT SELECT ON blobs TO {team.app}"
    )
    await store_in_a_new_partition(team)
    assert_dumps_everything(team.backup)
    readable = "SELECT table_name FROM information_schema.table_privileges WHERE grantee = $1"
    assert await team.sql.fetch(readable, team.app.name) == [("blobs",)]


async def test_savers_role_gets_partitions_only_if_it_also_backs_up(team):
    await team.owner.set_up()
    for role in (team.app, team.backup):
        await team.owner.grant(role)
    await team.owner.grant(team.backup, is_read_only=True)
    await store_in_a_new_partition(team)
    assert_dumps_everything(team.backup)
    for key in await keys_of(team.sql):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await team.app.execute(f"TABLE blobs_{key}")


async def test_functions_that_run_as_the_owner_reach_only_the_savers_partitions(team):
    await team.owner.set_up()
    await team.owner.grant(team.app, may_maintain=True)
    await team.owner.execute(
        "CREATE TABLE orders (day bigint) PARTITION BY RANGE (day); CREATE TABLE writes_7 ()"
    )
    closed = "INSERT INTO partitions VALUES (7, false)"
    three = "SELECT attach_partition(p, 7) FROM unnest('{blobs,headers,transcripts}'::text[]) p"
    for script, reason in {
        "SET plpgsql.check_asserts = off; SELECT attach_partition('orders', 7)": "no partitioned",
        "SELECT attach_partition(NULL, 7)": "no partitioned",
        "SELECT attach_partition('writes', 7)": "already exists",
        f"{three}, specialize_functions(7); {closed}; SELECT drop_partition(7)": "not a partition",
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT drop_partition(7)": "READ COMMITTED",
    }.items():
        with pytest.raises(asyncpg.PostgresError, match=reason):
            await team.app.execute(script)

    await team.owner.execute(f"ALTER SCHEMA {DEFAULT} RENAME TO renamed")
    for call in ("attach_partition('blobs', 7)", "specialize_functions(7)", "drop_partition(7)"):
        with pytest.raises(asyncpg.PostgresError, match="has been renamed"):
            await team.app.execute(f"CREATE TEMP TABLE blobs (); SELECT renamed.{call}")


async def test_each_refusal_gives_its_own_reason_and_cure(team):
    async def refusal(call):
        with pytest.raises((SchemaError, DatabaseError)) as caught:
            await call
        assert "is not migrated" not in str(caught.value)
        return str(caught.value)

    owner, app = team.owner, team.app
    assert f"CREATE SCHEMA {DEFAULT} AUTHORIZATION {app}" in await refusal(app.set_up())
    await owner.execute(f"CREATE SCHEMA {DEFAULT}")
    assert f"GRANT USAGE, CREATE ON SCHEMA {DEFAULT} TO {app}" in await refusal(app.set_up())
    await owner.execute(f"GRANT USAGE ON SCHEMA {DEFAULT} TO {app}")
    assert f"GRANT CREATE ON SCHEMA {DEFAULT} TO {app}" in await refusal(app.set_up())

    await owner.set_up()
    assert "connect as the schema's owner" in await refusal(app.grant(team.backup))
    await owner.grant(app)
    assert f"Connect as role {owner}" in await refusal(app.grant(team.backup))
    async with owner.saver() as saver:
        await grow(saver, 1)

        def downgrade(revision):
            return upgrading.downgrade(saver.scope.database, revision, discard=False, timeout=60)

        assert (await refusal(downgrade("0001"))).startswith("Some threads have been written")
        assert await downgrade(released.LAST) == (REVISION, released.LAST)
    assert f"Connect as role {owner}" in await refusal(app.set_up())
    await owner.execute(f"REVOKE CREATE ON SCHEMA {DEFAULT} FROM {owner}")
    assert f"GRANT CREATE ON SCHEMA {DEFAULT} TO {owner}" in await refusal(owner.set_up())


def test_read_only_and_maintain_do_not_go_together():
    assert command("", DEFAULT, "grant", "x", "--read-only", "--maintain", "--sql").returncode == 2
