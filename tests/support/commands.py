"""The commands, run as a user runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def _run(module, url, schema, arguments):
    return subprocess.run(
        [sys.executable, "-m", module, *arguments],
        env=os.environ | {"DATABASE_URL": url, "CHECKPOINT_HEADERS_SCHEMA": schema},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )


def alembic(url, schema, *arguments):
    return _run("alembic", url, schema, arguments)


def command(url, schema, *arguments):
    done = _run("langgraph_checkpoint_headers.cli", url, schema, arguments)
    assert "Traceback" not in done.stderr
    return done


def as_json(done, code=0):
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)
