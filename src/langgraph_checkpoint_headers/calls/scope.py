"""What all copies of one saver share, and one copy's view of it."""

import asyncio
from typing import Literal

from langchain_core.runnables import RunnableConfig
from msgspec import Struct

from ..errors import InvalidInputError
from ..keys import Address, Thread
from ..postgres.database import Database
from ..storage.values import Codec
from .batcher import Batcher
from .cache import Cache

OnConflict = Literal["fork", "raise"]


class _Gauge:
    """Counts the `with` blocks that are open."""

    count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1


class Shared:
    def __init__(self, database: Database, cache_bytes: int, on_conflict: OnConflict) -> None:
        if on_conflict not in ("fork", "raise"):
            raise InvalidInputError(f'on_conflict must be "fork" or "raise", not {on_conflict!r}.')
        self.database = database
        self.cache = Cache(cache_bytes)
        self.batcher = Batcher(database)
        self.raises_on_conflict = on_conflict == "raise"
        self.writes_in_flight = _Gauge()

    async def finish_writes(self) -> None:
        # The first turn of the loop lets writes that were only just scheduled begin.
        await asyncio.sleep(0)
        while self.writes_in_flight.count or self.batcher.lines:
            await asyncio.sleep(0.005)


class Scope(Struct, frozen=True):
    shared: Shared
    codec: Codec
    tenant: str

    @property
    def database(self) -> Database:
        return self.shared.database

    def thread(self, thread_id: object) -> Thread:
        return Thread.named(self.tenant, thread_id)

    def address(self, config: RunnableConfig) -> Address:
        return Address.of(self.tenant, config)
