"""The release of revision 0001, taken from the repository's history and run in another process."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache

import pytest

from tests.support.commands import ROOT

COMMIT = "92f8336"
_CHAT = """
import asyncio, sys
from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.support.graphs import echo, log_of, thread, turns

async def main(url, schema, count, first):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        final = await turns(echo(saver), int(count), thread(), int(first))
        assert final["log"] == log_of(int(first) + int(count))

asyncio.run(main(*sys.argv[1:]))
"""


@cache
def _folder():
    folder = tempfile.mkdtemp(prefix="released-")
    atexit.register(shutil.rmtree, folder)
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", COMMIT, "src", "tests"], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip(f"needs git, and commit {COMMIT} in the history: fetch it all")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def start(*arguments):
    """Python, with the release's source and its tests' helpers in place of today's."""
    folder = _folder()
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": f"{folder}/src{os.pathsep}{folder}"},
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run(*arguments):
    with start(*arguments) as process:
        output, _ = process.communicate()
    assert process.returncode == 0
    return output


def command(url, schema, *arguments):
    options = "--url", url, "--schema", schema
    return run("-m", "langgraph_checkpoint_headers.cli", *arguments, *options)


def chat(url, schema, turns, first=0):
    """Go on with the thread "t" of the graph `echo`."""
    run("-c", _CHAT, url, schema, turns, first)
