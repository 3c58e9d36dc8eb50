"""An earlier release, taken from the repository's history and run in another process."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache

import pytest

from langgraph_checkpoint_headers.postgres.schema import REVISION
from tests.support.commands import ROOT
from tests.support.programs import run_python

# The last commit that was released with each revision.
COMMITS = {"0001": "92f8336", "0002": "644da87"}
FIRST, LAST = "0001", f"{int(REVISION) - 1:04}"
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
def folder_of(revision):
    assert revision in COMMITS, f"Add the commit that released revision {revision} to COMMITS."
    commit = COMMITS[revision]
    folder = tempfile.mkdtemp(prefix="released-")
    atexit.register(shutil.rmtree, folder)
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", commit, "src", "tests"], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip(f"needs git, and commit {commit} in the history: fetch it all")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def start(*arguments, revision=FIRST):
    """Python, with the release's source and its tests' helpers in place of today's."""
    folder = folder_of(revision)
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": f"{folder}/src{os.pathsep}{folder}"},
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run(*arguments, revision=FIRST):
    folder = folder_of(revision)
    done = run_python(arguments, folder, release=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(url, schema, *arguments, revision=FIRST):
    options = "--url", url, "--schema", schema
    return run("-m", "langgraph_checkpoint_headers.cli", *arguments, *options, revision=revision)


def chat(url, schema, turns, first=0):
    """Go on with the thread "t" of the graph `echo`."""
    run("-c", _CHAT, url, schema, turns, first)
