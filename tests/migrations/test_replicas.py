"""What docs/backups.md says of standbys and of logical replication."""

import subprocess
from datetime import timedelta

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver, DatabaseUnavailableError
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from langgraph_checkpoint_headers.postgres.schema import DEFAULT
from tests.support.checkpoints import age, listed, row_counts, until
from tests.support.commands import as_json, command, from_manual
from tests.support.databases import psql, standby_of
from tests.support.graphs import DeltaLog, echo, log_of, state_of, thread, turns
from tests.support.partitions import keys_of, only_partition_began

pytestmark = pytest.mark.single_server


async def test_standby_serves_reads_and_restores_but_no_run(postgres_version, url, schema):
    with throwaway_postgres(postgres_version, fsync="off") as primary:
        async with AsyncHeaderSaver.from_conn_string(primary.url) as saver:
            await saver.setup()
            await turns(echo(saver, DeltaLog), 2)
        with standby_of(primary) as standby:
            async with AsyncHeaderSaver.from_conn_string(standby.url, retry_deadline=1) as saver:
                await saver.setup()
                assert (await state_of(echo(saver, DeltaLog)))[0]["log"] == log_of(2)
                assert len(await listed(saver.alist(thread()))) == 6
                assert len(await listed(saver.alist_threads())) == 1
                assert "read-only" in (await saver.acheck_health()).problem
                with pytest.raises(DatabaseUnavailableError, match="read-only"):
                    await turns(echo(saver, DeltaLog), 1)
            for name in ("status", "verify"):
                assert as_json(command(standby.url, DEFAULT, name, "--json"))["threads"] == 1
            backup = "--from", standby.url, "--from-schema", DEFAULT
            restored = as_json(command(url, schema, "restore", "t", *backup, "--json"))
            assert restored["restored"] == {"t": 6}


async def test_subscriber_follows_new_and_dropped_partitions(postgres_version):
    with (
        throwaway_postgres(postgres_version, fsync="off", wal_level="logical") as publisher,
        throwaway_postgres(postgres_version, fsync="off", wal_retrieve_retry_interval=100) as other,
    ):
        here, there = [
            await asyncpg.connect(each.url, server_settings={"search_path": DEFAULT})
            for each in (publisher, other)
        ]

        async def has_the_keys():
            return await keys_of(there) == await keys_of(here)

        async def has_the_rows():
            return await has_the_keys() and await row_counts(there) == await row_counts(here)

        async def follow():
            await until(has_the_keys)
            psql(other.url, from_manual("backups.md", "follow"))

        async with AsyncHeaderSaver.from_conn_string(publisher.url) as saver:
            await saver.setup()
            await only_partition_began(saver, days_ago=90)
            dump = [publisher.binaries / "pg_dump", "--schema-only", publisher.url]
            psql(other.url, subprocess.check_output(dump, text=True))
            await here.execute(from_manual("backups.md", "publish"))
            await there.execute(
                f"CREATE SUBSCRIPTION mine CONNECTION '{publisher.url}' PUBLICATION checkpoints"
            )
            for name in ("t", "idle"):
                await turns(echo(saver), 2, thread(name))
            await age(here, ["idle"], 40)
            await until(has_the_rows)
            await saver.amaintain()
            await follow()
            report = await saver.amaintain(ttl=timedelta(days=30))
            assert (report.expired, report.moved, len(report.dropped)) == (["idle"], 1, 1)
            await follow()
            await turns(echo(saver), 1, thread(), 2)
            await until(has_the_rows)
        async with AsyncHeaderSaver.from_conn_string(other.url) as reader:
            assert (await state_of(echo(reader)))[0]["log"] == log_of(3)
        await here.close()
        await there.close()
