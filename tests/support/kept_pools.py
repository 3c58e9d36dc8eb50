"""Pools that serve test after test, since a new backend compiles and plans all that it runs."""

from contextlib import AsyncExitStack, asynccontextmanager

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.postgres.connection import open_pool


class KeptPools:
    def __init__(self, url):
        self._url = url
        self._schema = None
        self._idle = []
        self._opened = AsyncExitStack()

    async def serve(self, schema):
        """Connections know one schema's statements, so another schema gets new ones."""
        if schema != self._schema:
            await self.aclose()
            self._schema = schema

    @asynccontextmanager
    async def saver(self, **options):
        """As `from_conn_string`, on a pool that no other saver is using."""
        if not self._idle:
            self._idle.append(await self._opened.enter_async_context(open_pool(self._url, 1, {})))
        pool = self._idle.pop()
        saver = AsyncHeaderSaver(pool, schema=self._schema, **options)
        saver.scope.database.leases.may_linger = True
        try:
            yield saver
        finally:
            await saver.aclose()
            if pool.get_idle_size() == pool.get_size():  # Else a call is still under way.
                self._idle.append(pool)

    async def aclose(self):
        self._idle.clear()
        await self._opened.aclose()
