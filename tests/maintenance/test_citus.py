import asyncio
import re

import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseError
from langgraph_checkpoint_headers.maintenance import citus
from langgraph_checkpoint_headers.postgres.schema import REVISION
from tests.support import graphs
from tests.support.checkpoints import TABLES, grow, on, pages, put, values
from tests.support.commands import ROOT, alembic, as_json, command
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


@pytest.mark.citus
async def test_tables_are_colocated(sql):
    groups = await sql.fetch(
        "SELECT colocationid FROM pg_dist_partition WHERE logicalrelid::text = ANY ($1)", TABLES
    )
    assert len(groups) == len(TABLES) and len(set(groups)) == 1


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
            assert len({re.search(r"@(\S+)", detail)[1] for _, detail in sent}) == 1
            for table in TABLES:
                assert len(set(re.findall(rf"\b{table}_(\d+)\b", str(sent)))) <= 1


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


LATER_REVISION = """
from langgraph_checkpoint_headers.migrations.environment import execute, execute_file
from pathlib import Path

revision, down_revision = "9999", {head!r}

def upgrade():
    execute("ALTER TABLE headers ADD note text")
    execute("ALTER TABLE threads ADD note text")
    for name in ("write", "read_checkpoint_0"):
        text = Path({functions!r}, name + ".sql").read_text()
        execute(text.replace("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION"))
    execute("SELECT specialize_functions(partition_key) FROM partitions")
"""


async def test_later_revision_and_new_partitions_keep_working(url, schema, saver, other, tmp_path):
    """On a cluster too, when the suite is given one."""
    versions = ROOT / "src/langgraph_checkpoint_headers/migrations/versions"
    later = LATER_REVISION.format(head=REVISION, functions=str(versions / "0001"))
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
