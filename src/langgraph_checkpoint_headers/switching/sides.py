"""The two sides of a shadow, behind the same methods. One is read, and the other stands by."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, Protocol, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory

from ..keys import Thread
from ..postgres.database import Transaction
from ..prune import policy
from ..savers.base import BaseHeaderSaver
from ..threads import locking
from . import reminders
from .inventory import REMINDERS
from .mirroring import Saving
from .official import Official, is_async
from .reminders import Action

T = TypeVar("T")


class Side(Protocol):
    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        """Its async methods can be called, whether it is a sync or an async saver."""

    def list(self, config: RunnableConfig | None, **query: Any) -> AsyncIterator[CheckpointTuple]:
        """As `alist`, but the saver may be called while the listing is open."""

    async def save(self, saving: Saving[T]) -> T:
        """Store a call, as the side that is being read."""

    async def remove(self, thread: Thread, action: Action) -> None:
        """Delete or prune a thread, and keep a reminder for the other side to do the same."""


class OldSide:
    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self.saver = saver if is_async(saver) else _InThreads(saver)
        self.official = Official.of_saver(saver)

    async def list(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        # The official saver keeps its connection locked until the listing ends.
        for each in [each async for each in self.saver.alist(config, **query)]:
            yield each

    async def save(self, saving: Saving[T]) -> T:
        return await saving.to_old(self.saver)

    async def mirror(self, saving: Saving[T]) -> T:
        """Store a call that our side has stored."""
        return await saving.to_old_as_serialized(self.saver)

    async def remove(self, thread: Thread, action: Action) -> None:
        reminder = thread.id, REMINDERS, reminders.new_id(action, thread)
        if action == "delete":
            await self.official.fetch("official_delete_and_remind", *reminder)
        else:
            await self.prune(thread.id)
            await self.official.fetch("official_remind", *reminder)

    async def prune(self, thread_id: str) -> None:
        await self.saver.aprune([thread_id])


class NewSide:
    def __init__(self, saver: BaseHeaderSaver) -> None:
        self.saver = saver

    def list(self, config: RunnableConfig | None, **query: Any) -> AsyncIterator[CheckpointTuple]:
        return self.saver.alist(config, **query)

    async def save(self, saving: Saving[T]) -> T:
        return await saving.to_new()

    async def remove(self, thread: Thread, action: Action) -> None:
        scope = self.saver.scope

        async def remove_locked(transaction: Transaction) -> None:
            locked = await locking.lock_or_create(scope, transaction, thread)
            if action == "delete":
                locked = await locking.empty(locked)
            else:
                await policy.keep_latest(locked)
            await reminders.leave_ours(locked, action)

        await scope.database.transact(remove_locked)


class _InThreads(BaseCheckpointSaver[Any]):
    """The async methods that a `PostgresSaver` lacks."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=saver.serde)
        self._saver = saver

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self._saver.get_tuple, config)

    async def aget_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self._saver.get_delta_channel_history, **query)

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for each in await asyncio.to_thread(lambda: [*self._saver.list(config, **query)]):
            yield each

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await asyncio.to_thread(self._saver.put, *args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self._saver.put_writes, *args, **kwargs)

    async def aprune(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self._saver.prune, *args, **kwargs)
