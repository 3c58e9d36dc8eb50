"""A pytest plugin for an application's own tests. It needs the `embedded` extra.

Name it in `conftest.py`:

    pytest_plugins = ["langgraph_checkpoint_headers.testing"]
"""

import asyncio
from collections.abc import Iterator
from uuid import uuid4

import pytest

from .demo.embedded import throwaway_postgres
from .postgres.connection import connect_once
from .postgres.conninfo import Target
from .postgres.statements import text_of
from .savers.sync_saver import HeaderSaver


@pytest.fixture(scope="session")
def header_saver_url() -> Iterator[str]:
    """The database of `header_saver`: a throwaway PostgreSQL. Override it to use your own."""
    with throwaway_postgres(fsync="off") as server:
        yield server.url


@pytest.fixture
def header_saver(header_saver_url: str) -> Iterator[HeaderSaver]:
    """An empty saver, for sync and async tests. Its schema is dropped afterwards."""
    name = f"test_{uuid4().hex}"

    async def drop_schema() -> None:
        connection = await connect_once(Target.parse(header_saver_url))
        await connection.execute(text_of("drop_schema", name))
        await connection.close()

    with HeaderSaver.from_conn_string(header_saver_url, schema=name) as saver:
        saver.setup()
        yield saver
    # On a loop of its own, since the test may have closed the saver, and may still need its loop.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(drop_schema())
