import asyncio
import shutil
from datetime import timedelta

import asyncpg
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseError
from tests.support import graphs
from tests.support.commands import alembic, command
from tests.support.graphs import play, thread
from tests.support.partitions import only_partition_began
from tests.support.pgbouncer import pgbouncer_to


def pytest_generate_tests(metafunc):
    programs = metafunc.config.getoption("--pgbouncer") or [shutil.which("pgbouncer")]
    metafunc.parametrize("program", programs)


@pytest.fixture
def pooled(url, program):
    if program is None:
        pytest.skip("needs PgBouncer: put it on PATH, or pass --pgbouncer")
    with pgbouncer_to(url, program) as pooled_url:
        yield pooled_url


async def test_migrations_run_through_it(pooled, empty_schema):
    for arguments in (("upgrade", "head"), ("downgrade", "base")):
        assert alembic(pooled, empty_schema, *arguments).returncode == 0
    assert command(pooled, empty_schema, "upgrade").returncode == 0
    assert command(pooled, empty_schema, "status").returncode == 0


async def test_agents_and_maintenance_run_through_it_with_no_retry(pooled, open_saver, caplog):
    async with open_saver(pooled) as saver:
        await only_partition_began(saver, days_ago=90)

        async def run(script):
            name = script.__name__
            found = await play(script, saver, thread(name), lambda _: saver.aprune([name]))
            assert found == await play(script, InMemorySaver())

        await asyncio.gather(*map(run, graphs.SCRIPTS))
        assert (await saver.amaintain(ttl=timedelta(days=30))).moved == len(graphs.SCRIPTS)
    assert "Retrying" not in caplog.text


async def test_applications_own_pool_works_through_it_without_a_statement_cache(pooled, schema):
    async with asyncpg.create_pool(pooled, statement_cache_size=0) as pool:
        graph = graphs.echo(AsyncHeaderSaver(pool, schema=schema), graphs.DeltaLog)
        finals = await asyncio.gather(*(graphs.turns(graph, 5, thread(n)) for n in range(12)))
    assert [final["log"] for final in finals] == [graphs.log_of(5)] * 12


async def test_wrong_password_is_raised_at_once(pooled, caplog):
    with pytest.raises(DatabaseError, match="authentication failed"):
        async with AsyncHeaderSaver.from_conn_string(pooled, password="wrong"):
            pass
    assert "Retrying" not in caplog.text


async def test_missing_database_is_raised_at_once(pooled, caplog):
    with pytest.raises(DatabaseError, match="does not exist"):
        async with AsyncHeaderSaver.from_conn_string(pooled, database="absent", retry_deadline=3):
            pass
    assert "Retrying" not in caplog.text
