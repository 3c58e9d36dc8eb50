"""What all copies of one saver share, and one copy's view of it."""

from typing import Literal

from langchain_core.runnables import RunnableConfig
from msgspec import Struct

from .caching.cache import Cache
from .errors import InvalidInputError
from .keys import Address, Thread
from .postgres.database import Database
from .runs.claims import Claims
from .runs.registry import Runs
from .storage.values import Codec
from .writing.batcher import Batcher

OnConflict = Literal["raise", "fork"]


class Shared:
    """`with_allowlist` and `for_tenant` copy a saver, and the copies all point at one of these."""

    def __init__(self, database: Database, cache_bytes: int, on_conflict: OnConflict) -> None:
        if on_conflict not in ("raise", "fork"):
            raise InvalidInputError(f'on_conflict must be "raise" or "fork", not {on_conflict!r}.')
        self.database = database
        self.raises_on_conflict = on_conflict == "raise"
        self.cache = Cache(cache_bytes)
        self.runs = Runs()
        self.batcher = Batcher(database, self.cache, raises_on_conflict=self.raises_on_conflict)
        self.claims = Claims(database, self.batcher.flush)


class Scope(Struct, frozen=True):
    """All that a use case needs of a saver. The way in is `saver.scope`."""

    shared: Shared
    codec: Codec
    tenant: str

    @property
    def database(self) -> Database:
        return self.shared.database

    def thread(self, thread_id: object) -> Thread:
        return Thread.named(self.tenant, thread_id)

    async def caught_up(self, thread_id: object) -> Thread:
        """As `thread`, once every call on it that has returned is committed."""
        thread = self.thread(thread_id)
        await self.shared.batcher.catch_up(thread)
        return thread

    def address(self, config: RunnableConfig) -> Address:
        return Address.of(self.tenant, config)
