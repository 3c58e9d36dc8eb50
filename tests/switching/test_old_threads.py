"""Threads that langgraph 0.2.60 and 0.3.34 stored with the official saver of their day.

Each thread's id says where its run stopped. Their messages mention a PIN.
"""

import asyncio
import gzip
import json

import asyncpg
import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support import released
from tests.support.checkpoints import decoded_bytes, encrypting
from tests.support.commands import ROOT, as_json, command
from tests.support.graphs import thread
from tests.support.official import everything, official_url, open_official

KEY = encrypting()
WAITING = {"before the first node", "before the second node", "before a send", "before a join"}
BOTH_VERSIONS = pytest.mark.parametrize("version", ["0.2", "0.3"])


async def fill(old, version):
    packed = (ROOT / f"tests/fixtures/langgraph_{version}.json.gz").read_bytes()
    for table, rows in json.loads(gzip.decompress(packed)).items():
        await old.conn.execute(
            f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s)",
            [json.dumps(rows)],
        )


async def check_statuses(saver, version):
    statuses = {each.thread_id: each.status async for each in saver.alist_threads()}
    assert {statuses.pop(name) for name in WAITING} == {"pending"}
    # Only its graph knows whether any node follows the last one that ran in 0.2.
    assert statuses == dict.fromkeys(["finished", "finished its sends"], FINISHED[version])


FINISHED = {"0.2": "pending", "0.3": "done"}


async def in_clear(sql):
    texts = await sql.fetch(
        "SELECT metadata::text FROM headers UNION SELECT t::text FROM threads t"
    )
    return await decoded_bytes(sql) + "".join(text for [text] in texts).encode()


async def same_history(ours, theirs):
    for name in (*WAITING, "finished"):
        assert await everything(ours, name) == await everything(theirs, name) != []


@BOTH_VERSIONS
async def test_threads_that_wait_are_imported_as_pending(old, other, bring_in, version):
    await fill(old, version)
    await bring_in()
    await check_statuses(other, version)


@BOTH_VERSIONS
async def test_output_in_the_metadata_is_encrypted_and_exported_as_state(
    old, saver, open_saver, sql, bring_in, send_out, second_old, version
):
    await fill(old, version)
    async with open_saver(serde=KEY) as with_key:
        await bring_in(with_key)
        assert b"PIN is" not in await in_clear(sql)
        await same_history(with_key, old)
        assert (await with_key.aget_tuple(thread("finished"))).metadata["writes"]
        await send_out(with_key, second_old[0], restore_deleted=True)
        async with open_official(second_old[0], KEY) as exported:
            await same_history(exported, old)


@BOTH_VERSIONS
@pytest.mark.single_server
async def test_upgrade_and_rekey_mend_what_the_first_release_imported(url, empty_schema, version):
    schema = empty_schema
    await asyncio.to_thread(released.command, url, schema, "upgrade")
    source, key = official_url(url, schema), ("--serde", f"{__name__}:KEY")
    async with (
        open_official(source) as old,
        AsyncHeaderSaver.from_conn_string(url, schema=schema, serde=KEY) as saver,
        asyncpg.create_pool(url, min_size=1, server_settings={"search_path": schema}) as sql,
    ):
        await fill(old, version)
        importing = "import", "--from", source, "--serde", "tests.support.checkpoints:encrypting"
        await asyncio.to_thread(released.command, url, schema, *importing)
        assert b"PIN is" in await in_clear(sql)
        await saver.setup()
        await check_statuses(saver, version)
        done = await asyncio.to_thread(command, url, schema, "rekey", "--json", *key)
        assert as_json(done)["threads"] == 6
        assert b"PIN is" not in await in_clear(sql)
        await same_history(saver, old)
