"""The commands, run as a user runs them."""

import json
import re
from pathlib import Path

from tests.support.programs import run_python

ROOT = Path(__file__).parents[2]


def _run(module, url, schema, arguments):
    variables = {"DATABASE_URL": url, "CHECKPOINT_HEADERS_SCHEMA": schema}
    return run_python(["-m", module, *arguments], ROOT, **variables)


def alembic(url, schema, *arguments):
    return _run("alembic", url, schema, arguments)


def command(url, schema, *arguments):
    done = _run("langgraph_checkpoint_headers.cli", url, schema, arguments)
    assert "Traceback" not in done.stderr
    return done


def as_json(done, code=0):
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def from_manual(page, title):
    """The sample of that title, so that a test runs what the manual says."""
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf'```\w+ title="{title}"\n(.*?)```', text, re.DOTALL)[1]
