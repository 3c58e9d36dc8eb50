"""One server for the whole run, and a freshly migrated schema for each test."""

import secrets
from contextlib import asynccontextmanager

import asyncpg
import pytest
from hypothesis import HealthCheck, settings

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo.embedded import DEFAULT_VERSION, throwaway_postgres
from tests.support.official import official_url, open_official

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    group = parser.getgroup("database")
    group.addoption("--postgres-version", type=int, default=DEFAULT_VERSION)
    group.addoption("--postgres-url", help="test on this server, as a superuser")
    group.addoption("--testcontainers", action="store_true", help="test on a server in Docker")
    group.addoption("--citus-url", help="test on this coordinator, with every schema distributed")
    group.addoption("--citus-spare-worker", help="HOST:PORT of a worker that a test may add")
    group.addoption(
        "--pgbouncer", action="append", default=[], help="a PgBouncer program; may be repeated"
    )


def pytest_collection_modifyitems(config, items):
    on_citus = bool(config.getoption("--citus-url"))
    for item in items:
        if item.get_closest_marker("citus") and not on_citus:
            item.add_marker(pytest.mark.skip(reason="needs a Citus cluster: pass --citus-url"))
        if item.get_closest_marker("single_server") and on_citus:
            item.add_marker(pytest.mark.skip(reason="looks inside one server, and this is Citus"))


@pytest.fixture(scope="session")
def postgres_version(pytestconfig):
    return pytestconfig.getoption("--postgres-version")


@pytest.fixture(scope="session")
def url(pytestconfig, postgres_version):
    if given := pytestconfig.getoption("--citus-url") or pytestconfig.getoption("--postgres-url"):
        yield given
    elif pytestconfig.getoption("--testcontainers"):
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer(f"postgres:{postgres_version}", driver=None) as container:
            yield container.get_connection_url()
    else:
        with throwaway_postgres(postgres_version, fsync="off", max_connections=200) as server:
            yield server.url


@pytest.fixture(autouse=True)
def _no_database_from_the_environment(monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.delenv("CHECKPOINT_HEADERS_SCHEMA", raising=False)


@pytest.fixture
async def empty_schema(url):
    """The name of a schema that does not exist yet."""
    name = f"test_{secrets.token_hex(6)}"
    yield name
    connection = await asyncpg.connect(url)
    await connection.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE", timeout=60)
    await connection.close()


@pytest.fixture
async def schema(url, empty_schema, pytestconfig):
    async with AsyncHeaderSaver.from_conn_string(url, schema=empty_schema) as saver:
        await saver.setup()
        if pytestconfig.getoption("--citus-url"):
            from langgraph_checkpoint_headers.maintenance.citus import distribute

            await distribute(saver.scope.database)
    return empty_schema


@pytest.fixture
def open_saver(url, schema):
    """Opens another saver on the test's schema, with a cache of its own."""

    @asynccontextmanager
    async def open_saver(conn_string=url, **options):
        async with AsyncHeaderSaver.from_conn_string(conn_string, schema=schema, **options) as made:
            yield made

    return open_saver


@pytest.fixture
async def saver(open_saver):
    async with open_saver() as opened:
        yield opened


@pytest.fixture
async def other(open_saver):
    """Stands for another process."""
    async with open_saver() as opened:
        yield opened


@pytest.fixture
async def sql(url, schema):
    """A plain connection that finds the test's tables."""
    connection = await asyncpg.connect(url, server_settings={"search_path": schema})
    yield connection
    await connection.close()


@pytest.fixture
def old_url(url, schema):
    return official_url(url, schema)


@pytest.fixture
async def old(old_url):
    async with open_official(old_url) as opened:
        yield opened
