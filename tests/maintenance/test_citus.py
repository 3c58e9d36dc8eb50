import asyncio
import re

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseError
from langgraph_checkpoint_headers.maintenance import citus
from langgraph_checkpoint_headers.postgres.schema import REVISION, VERSION_TABLE
from tests.support import graphs, released
from tests.support.checkpoints import TABLES, grow, on, pages, put, values
from tests.support.commands import ROOT, alembic, as_json, command
from tests.support.databases import psql
from tests.support.graphs import echo, log_of, play, state_of, thread, turns
from tests.support.partitions import only_partition_began


@pytest.mark.single_server
async def test_distribute_on_plain_postgres_says_what_is_missing(saver):
    with pytest.raises(DatabaseError, match="CREATE EXTENSION citus"):
        await citus.distribute(saver.scope.database)


@pytest.mark.citus
async def test_filled_schema_is_distributed_under_a_running_agent(url, empty_schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await saver.setup()
        expected = (await play(graphs.transcript, saver))[-1][1]
        distributing = asyncio.create_task(
            asyncio.to_thread(command, url, empty_schema, "distribute", "--json")
        )
        count = 0
        while not distributing.done():
            await turns(echo(saver, graphs.DeltaLog), 1, thread("busy"), count)
            count += 1
        assert as_json(await distributing) == {"changed": True}
        assert not await citus.distribute(saver.scope.database)
        final = await turns(echo(saver, graphs.DeltaLog), 1, thread("busy"), count)
        assert final["log"] == log_of(count + 1)
        assert await state_of(graphs.talking(saver, graphs.Transcript)) == expected
    assert as_json(command(url, empty_schema, "verify", "--json"))["threads"] == 2


async def assert_spread(sql):
    """Every table and function has reached the workers, and a thread's rows lie together."""
    groups = dict(await sql.fetch("SELECT logicalrelid::text, colocationid FROM pg_dist_partition"))
    listed = await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    assert {name for [name] in listed} - groups.keys() == {VERSION_TABLE}
    assert len({groups.get("shared_threads", groups["threads"]), *map(groups.get, TABLES)}) == 1
    delegated = await sql.fetch(
        """SELECT proname::text, objid IS NOT NULL, distribution_argument_index IS NOT NULL
           FROM pg_proc p LEFT JOIN pg_dist_object ON objid = p.oid
           WHERE pronamespace = current_schema()::regnamespace"""
    )
    assert [name for name, is_copied, _ in delegated if not is_copied] == []
    assert {name for name, _, is_delegated in delegated if is_delegated} == {"read", "write"}


@pytest.mark.citus
async def test_everything_is_distributed_and_colocated(sql):
    await assert_spread(sql)


@pytest.mark.citus
async def test_schema_that_the_release_distributed_goes_up_and_down(url, empty_schema):
    released.command(url, empty_schema, "upgrade")
    released.command(url, empty_schema, "distribute")
    released.chat(url, empty_schema, turns=2)
    sql = await asyncpg.connect(url, server_settings={"search_path": empty_schema})
    for direction in (["upgrade"], ["downgrade", "0001"]):
        as_json(command(url, empty_schema, *direction, "--json"))
        await assert_spread(sql)
    released.chat(url, empty_schema, turns=1, first=2)
    psql(url, command("", empty_schema, "upgrade", "--sql", "--from", "0001").stdout)
    await assert_spread(sql)
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await only_partition_began(saver, days_ago=1)
        assert (await turns(echo(saver), 1, thread(), 3))["log"] == log_of(4)
        await saver.adelete_thread("t")
    await assert_spread(sql)
    as_json(command(url, empty_schema, "downgrade", "base", "--json"))
    assert await sql.fetchval("SELECT to_regclass('threads')") is None
    await sql.close()


@pytest.mark.citus
@pytest.mark.filterwarnings("ignore:.*active log listener")
async def test_each_read_and_write_goes_to_one_shard(open_saver, sql):
    sent = []

    async def listen(connection):
        await connection.execute("SET citus.log_remote_commands = on")
        connection.add_log_listener(lambda _, notice: sent.append((notice.message, notice.detail)))

    async with open_saver(init=listen, cache_bytes=0) as saver:
        head = (await grow(saver, 3))[-1]
        for call in (
            lambda: put(saver, head, {"log": pages(4)}),
            lambda: saver.aput_writes(head, [("x", 1)], "task"),
            lambda: values(saver, on()),
            lambda: saver.aget_delta_channel_history(config=head, channels=["x"]),
            lambda: saver.aprune(["t"]),
            lambda: saver.adelete_thread("t"),
        ):
            sent.clear()
            await call()
            await asyncio.sleep(0)
            # The coordinator has its own copy of `settings`, and reads no other table itself.
            assert all(detail or "settings" in message for message, detail in sent)
            assert len({re.search(r"@(\S+)", detail)[1] for _, detail in sent if detail}) == 1
            for table in TABLES:
                assert len(set(re.findall(rf"\.{table}_(\d+)\b", str(sent)))) <= 1


@pytest.mark.citus
async def test_worker_is_added_and_shards_rebalanced_under_running_agents(saver, sql, pytestconfig):
    spare = pytestconfig.getoption("--citus-spare-worker")
    if spare is None:
        pytest.skip("needs a worker to add: pass --citus-spare-worker")
    host, port = spare.split(":")
    counts = dict.fromkeys(map(str, range(8)), 0)
    on_spare = (
        "SELECT count(*) FROM citus_shards WHERE nodeport = $1 AND table_name = 'threads'::regclass"
    )

    async def rebalance():
        await sql.execute("SELECT citus_add_node($1, $2)", host, int(port))
        await sql.execute(
            "SELECT rebalance_table_shards('threads', rebalance_strategy => 'by_shard_count')"
        )
        moved = await sql.fetchval(on_spare, int(port))
        await sql.execute("SELECT citus_drain_node($1, $2)", host, int(port))
        await sql.execute("SELECT citus_remove_node($1, $2)", host, int(port))
        return moved

    async def converse(name):
        while not rebalancing.done():
            final = await turns(echo(saver, graphs.DeltaLog), 1, thread(name), counts[name])
            counts[name] += 1
            assert final["log"] == log_of(counts[name])
            await asyncio.sleep(0.05)

    rebalancing = asyncio.create_task(rebalance())
    await asyncio.gather(*map(converse, counts))
    assert await rebalancing > 0
    for name, count in counts.items():
        assert (await state_of(echo(saver, graphs.DeltaLog), thread(name)))[0]["log"] == log_of(
            count
        )
        assert len([each async for each in saver.alist_headers(thread(name))]) == 3 * count


async def test_deadlock_that_a_worker_reports_with_no_code_is_retried(saver):
    attempts = []

    async def work(transaction):
        attempts.append(transaction)
        if len(attempts) == 1:
            await transaction.execute(
                "DO $$ BEGIN RAISE 'deadlock detected' USING ERRCODE = 'XX000'; END $$"
            )

    await saver.scope.database.transact(work)
    assert len(attempts) == 2


LATER_REVISION = """
from langgraph_checkpoint_headers.migrations.environment import execute

revision, down_revision = "9999", {head!r}

def upgrade():
    execute("ALTER TABLE headers ADD note text")
    execute("ALTER TABLE threads ADD note text")
"""


async def test_later_revision_and_new_partitions_keep_working(url, schema, saver, other, tmp_path):
    """On a cluster too, when the suite is given one."""
    versions = ROOT / "src/langgraph_checkpoint_headers/migrations/versions"
    later = LATER_REVISION.format(head=REVISION)
    (tmp_path / "9999_later.py").write_text(later)
    (tmp_path / "alembic.ini").write_text(
        (ROOT / "alembic.ini")
        .read_text()
        .replace("%(here)s", str(ROOT))
        .replace(str(versions), f"{versions}\n    {tmp_path}")
    )
    head = (await grow(saver, 3))[-1]
    done = alembic(url, schema, "-c", str(tmp_path / "alembic.ini"), "upgrade", "head")
    assert done.returncode == 0 and "9999" in done.stderr, done.stdout + done.stderr
    head = await put(saver, head, {"log": pages(4)})
    await only_partition_began(saver, days_ago=1)
    await put(saver, head, {"log": pages(5)})
    assert await values(other, on()) == {"log": pages(5)}
