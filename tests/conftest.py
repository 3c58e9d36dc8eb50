"""One server for the whole run, and for each test a schema that is as a migration leaves it."""

import asyncio
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing

import asyncpg
import pytest
from hypothesis import HealthCheck, settings

from langgraph_checkpoint_headers import AsyncHeaderSaver, HeaderSaver
from langgraph_checkpoint_headers.demo.embedded import DEFAULT_VERSION, throwaway_postgres
from tests.support.databases import psql
from tests.support.kept_pools import KeptPools
from tests.support.official import official_url, open_official
from tests.support.reused_schema import ReusedSchema, new_name

# Many images set this. Each program that a test starts would then compile LangGraph again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(50_000)  # At the default, collections take a twentieth of the suite's time.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_TIME_LIMIT = pytest.StashKey()
_NOT_OF_THE_POOL = {"serde", "cache_bytes", "on_conflict"}
# By default, each login hashes the password 4,096 times. PostgreSQL 15 has no such setting.
_CHEAP_PASSWORD = """
    UPDATE pg_settings SET setting = '1' WHERE name = 'scram_iterations';
    ALTER ROLE postgres PASSWORD '{}'"""
_QUICK_SERVER = {
    "fsync": "off",
    "synchronous_commit": "off",
    "wal_init_zero": "off",
    "shared_buffers": "32MB",  # Each new backend maps the pages that it touches.
    "max_connections": 200,
}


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


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # Many tests wait for a server to start, or for a deadline.


@pytest.hookimpl(tryfirst=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[_TIME_LIMIT] = settings


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """A failure stops the test's timer, so a teardown that hangs needs one of its own."""
    if limit := item.stash.get(_TIME_LIMIT, None):
        item.ihook.pytest_timeout_cancel_timer(item=item)
        item.ihook.pytest_timeout_set_timer(item=item, settings=limit)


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
        with throwaway_postgres(postgres_version, **_QUICK_SERVER) as server:
            psql(server.url, _CHEAP_PASSWORD.format(server.password))
            yield server.url


@pytest.fixture(autouse=True)
def _no_database_from_the_environment(monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.delenv("CHECKPOINT_HEADERS_SCHEMA", raising=False)


@pytest.fixture(autouse=True)
async def _loop_as_good_as_new():
    """Tests share a loop, so that connections can outlive them. Nothing else may."""
    loop = asyncio.get_running_loop()
    loop.set_default_executor(threads := ThreadPoolExecutor())
    yield
    loop.set_task_factory(None)
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in left:
            task.cancel()
        await asyncio.wait(left)
    with ThreadPoolExecutor() as waiter:  # A thread may need the loop in order to end.
        await loop.run_in_executor(waiter, threads.shutdown)


@pytest.fixture
async def empty_schema(url):
    """The name of a schema that does not exist yet."""
    name = new_name()
    yield name
    connection = await asyncpg.connect(url)
    await connection.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE", timeout=60)
    await connection.close()


@pytest.fixture(scope="session")
def _reused_schema(url, request):
    with closing(ReusedSchema(url, request.session)) as reused:
        yield reused


@pytest.fixture(scope="session")
async def _kept_pools(url):
    async with aclosing(KeptPools(url)) as pools:
        yield pools


@pytest.fixture
def _looks_inside(request):
    """A test of plans, locks or files must find no dead rows and no cached plans."""
    return bool(request.node.get_closest_marker("single_server"))


@pytest.fixture
async def schema(url, _reused_schema, _kept_pools, _looks_inside, pytestconfig):
    """The name of a migrated schema that holds nothing."""
    reused, on_citus = _reused_schema, pytestconfig.getoption("--citus-url")
    if not reused.make_ready(truncate=_looks_inside):
        async with AsyncHeaderSaver.from_conn_string(url, schema=(name := new_name())) as saver:
            await saver.setup()
            if on_citus:
                from langgraph_checkpoint_headers.maintenance.citus import distribute

                await distribute(saver.scope.database)
        reused.keep(name)
    await _kept_pools.serve(reused.name)
    yield reused.name
    # A coordinator's catalog does not show what a test has changed on the workers.
    await asyncio.to_thread(reused.drop if on_citus else reused.drop_if_changed)


@pytest.fixture
def open_saver(url, schema, _kept_pools, _looks_inside):
    """Opens another saver on the test's schema, with a cache and a pool of its own."""

    def open_saver(conn_string=url, **options):
        if conn_string == url and options.keys() <= _NOT_OF_THE_POOL and not _looks_inside:
            return _kept_pools.saver(**options)
        return AsyncHeaderSaver.from_conn_string(conn_string, schema=schema, **options)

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
def sync_saver(url, schema):
    with closing(HeaderSaver(url, schema=schema)) as made:
        yield made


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
