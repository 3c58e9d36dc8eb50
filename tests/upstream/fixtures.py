"""Takes the place of the two fixtures that give LangGraph's own tests their checkpointer."""

import os
import re
import secrets

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver

SAVERS = ["headers", "official"]


@pytest.fixture
def fresh_url():
    server, name = os.environ["UPSTREAM_SERVER"], f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE migrated")
        yield f"{server.rpartition('/')[0]}/{name}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=SAVERS)
def sync_checkpointer(request, fresh_url):
    kind = HeaderSaver if request.param == "headers" else PostgresSaver
    with kind.from_conn_string(fresh_url) as saver:
        yield saver


@pytest.fixture(params=SAVERS)
async def async_checkpointer(request, fresh_url):
    kind = AsyncHeaderSaver if request.param == "headers" else AsyncPostgresSaver
    # These expect a run to go on after an update from outside, which by default is a conflict.
    is_overtaken = request.param == "headers" and re.search("aupdate.*next_to", request.node.name)
    options = {"on_conflict": "fork"} if is_overtaken else {}
    async with kind.from_conn_string(fresh_url, **options) as saver:
        yield saver


def pytest_collection_modifyitems(items):
    ours = {"sync_checkpointer", "async_checkpointer"}
    items[:] = [item for item in items if ours & set(item.fixturenames)]
