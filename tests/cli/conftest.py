import asyncio
import shlex

import pytest
from typer.testing import CliRunner

from langgraph_checkpoint_headers.cli import app


@pytest.fixture
def run(url, schema):
    """Runs a command line in this process, which is quicker than `command`."""

    async def run(line, url=url, schema=schema):
        environment = {"DATABASE_URL": url, "CHECKPOINT_HEADERS_SCHEMA": schema}
        done = await asyncio.to_thread(
            CliRunner().invoke, app, shlex.split(line), env=environment, catch_exceptions=False
        )
        done.returncode = done.exit_code
        return done

    return run
