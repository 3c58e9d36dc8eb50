"""The saver for async programs."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self, Unpack

import asyncpg
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import TTLConfig

from ..caching.cache import DEFAULT_BYTES
from ..postgres.connection import open_pool
from ..postgres.database import DEFAULT_DEADLINE, Database
from ..postgres.schema import DEFAULT as DEFAULT_SCHEMA
from ..scope import OnConflict, Shared
from .base import BaseHeaderSaver
from .opening import must_be_entered
from .options import PoolOptions
from .stores import AsyncHeaderStore


class AsyncHeaderSaver(BaseHeaderSaver):
    """Saves LangGraph checkpoints in PostgreSQL, as slim headers over groups of edits."""

    def __init__(
        self,
        pool: asyncpg.Pool[asyncpg.Record],
        *,
        serde: SerializerProtocol | None = None,
        schema: str = DEFAULT_SCHEMA,
        on_conflict: OnConflict = "raise",
        retry_deadline: float = DEFAULT_DEADLINE,
        cache_bytes: int = DEFAULT_BYTES,
    ) -> None:
        """Use the application's own pool, on the event loop that runs now or first uses this.

        Args:
            pool: An asyncpg pool. `from_conn_string` makes one for you.
            serde: The serializer, such as an `EncryptedSerializer`. The default is LangGraph's.
            schema: The PostgreSQL schema that holds the tables.
            on_conflict: With "raise", a run that another has overtaken gets a
                `ThreadConflictError`. With "fork" both go on, and one's turn drops out of the
                state.
            retry_deadline: For how many seconds a call is retried while the database is away.
            cache_bytes: The cap on what is kept of recent checkpoints. It changes only the speed.
        """
        super().__init__(serde)
        self._own = Shared(Database(pool, schema, retry_deadline), cache_bytes, on_conflict)

    @property
    def _shared(self) -> Shared:
        return self._own

    @classmethod
    @must_be_entered
    @asynccontextmanager
    async def from_conn_string(
        cls,
        conn_string: str,
        *,
        serde: SerializerProtocol | None = None,
        schema: str = DEFAULT_SCHEMA,
        on_conflict: OnConflict = "raise",
        retry_deadline: float = DEFAULT_DEADLINE,
        cache_bytes: int = DEFAULT_BYTES,
        min_size: int = 1,
        **pool_options: Unpack[PoolOptions],
    ) -> AsyncGenerator[Self]:
        """Open a saver on a pool of its own, for the length of an `async with` block.

        Args:
            conn_string: A PostgreSQL URL, or libpq's `key=value` pairs.
            min_size: How many connections are opened at the start.
            pool_options: They go to `asyncpg.create_pool`, such as `max_size`, which is 10.

        The other options are those of `AsyncHeaderSaver` itself.
        """
        async with open_pool(conn_string, min_size, dict(pool_options)) as pool:
            saver = cls(
                pool,
                serde=serde,
                schema=schema,
                on_conflict=on_conflict,
                retry_deadline=retry_deadline,
                cache_bytes=cache_bytes,
            )
            saver.scope.database.leases.may_linger = True
            try:
                await saver.scope.database.connect(min_size)
                yield saver
            finally:
                await saver.aclose()

    setup = BaseHeaderSaver._upgrade

    def store(
        self,
        *,
        index: Mapping[str, Any] | None = None,
        ttl: TTLConfig | None = None,
        unencrypted_vectors: bool = False,
    ) -> AsyncHeaderStore:
        """LangGraph's long-term memory, with this saver's pool, schema, tenant and key.

        `index` and `ttl` are the official store's settings. With `index`, call the store's
        `setup()` once. Vectors cannot be encrypted, so beside a key they need
        `unencrypted_vectors=True`.
        """
        return AsyncHeaderStore(self, index, ttl, unencrypted_vectors)

    async def aclose(self) -> None:
        """Wait for the writes in flight, and take no more calls. The pool stays open."""
        await self._shared.claims.finish()
        await self._shared.batcher.finish()
        self.scope.database.is_closed = True
        await self.scope.database.leases.close()
