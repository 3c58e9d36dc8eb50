import gzip
import json
import shutil
import subprocess
import sys
from datetime import timedelta

import asyncpg
import pytest
from uv import find_uv_bin

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.migrations.scripts import History
from tests.released import FIXTURES, SCHEMA, read_everything
from tests.support import graphs
from tests.support.checkpoints import encrypting
from tests.support.commands import ROOT
from tests.support.databases import own_database


@pytest.mark.timeout(900)
def test_wheel_built_from_the_sdist_migrates_and_runs_the_demo(url, empty_schema, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    uv, program = find_uv_bin(), tmp_path / ".venv/bin/checkpoint-headers"
    run(uv, "build", "--out-dir", "dist", ROOT)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run(uv, "venv", "--python", sys.executable, ".venv")
    install = [uv, "pip", "install", "--python", ".venv/bin/python"]

    run(*install, wheel)
    upgraded = run(program, "upgrade", "--json", "--url", url, "--schema", empty_schema)
    assert json.loads(upgraded)["before"] is None
    assert list(tmp_path.glob(".venv/lib/*/site-packages/langgraph_checkpoint_headers/py.typed"))
    assert "[demo]" in subprocess.run([program, "demo"], capture_output=True, text=True).stderr

    run(*install, f"{wheel}[demo]")
    assert json.loads(run(program, "demo", "--turns", "5", "--json"))["messages"] == 20
    shutil.rmtree(tmp_path / ".venv")


@pytest.mark.parametrize("revision", History().revisions)
async def test_what_a_release_stored_upgrades_reads_and_goes_on(url, revision):
    def unpacked(suffix):
        return gzip.decompress((FIXTURES / f"release_{revision}.{suffix}.gz").read_bytes()).decode()

    async with (
        own_database(url) as restored,
        AsyncHeaderSaver.from_conn_string(restored, schema=SCHEMA) as saver,
        AsyncHeaderSaver.from_conn_string(restored, schema=SCHEMA, serde=encrypting()) as encrypted,
    ):
        connection = await asyncpg.connect(restored)
        await connection.execute(unpacked("sql"))
        await connection.close()
        await saver.setup()
        savers = saver, encrypted.for_tenant("encrypted")
        assert await read_everything(*savers) == json.loads(unpacked("json"))

        await saver.amaintain(ttl=timedelta(days=36_500))
        await saver.aprune(["deltas"])
        for name in ("deltas", "hidden ancestors"):
            final = await graphs.turns(graphs.echo(saver, graphs.TwoDeltas), 1, graphs.thread(name))
            assert (len(final["log"]), final["rare"]) == (18, ["once"])
