import asyncpg
import pytest

from langgraph_checkpoint_headers.postgres.schema import MIGRATION_LOCK
from tests.support.memories import INDEX


@pytest.fixture
async def pgvector(url):
    """Its version. It goes in `public`, where no test's schema takes it along when dropped."""
    connection = await asyncpg.connect(url)
    try:
        if not await connection.fetch("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
            pytest.skip("needs a server with pgvector")
        await connection.execute(f"{MIGRATION_LOCK}; CREATE EXTENSION IF NOT EXISTS vector")
        found = "SELECT extversion FROM pg_extension WHERE extname = 'vector'"
        return tuple(map(int, (await connection.fetchval(found)).split(".")))
    finally:
        await connection.close()


@pytest.fixture
def store(saver):
    return saver.store()


@pytest.fixture
async def indexed(saver, pgvector):
    store = saver.store(index=INDEX)
    await store.setup()
    return store
