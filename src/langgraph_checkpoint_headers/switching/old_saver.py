"""The official saver that a shadow was given, sync or async, behind async methods."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory

from .official import Official, is_async


class OldSaver(BaseCheckpointSaver[Any]):
    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=saver.serde)
        self._saver = saver
        self.official = Official.of_saver(saver)

    def _pick[T](
        self, blocking: Callable[..., T], awaitable: Callable[..., Awaitable[T]]
    ) -> Callable[..., Awaitable[T]]:
        return awaitable if is_async(self._saver) else partial(asyncio.to_thread, blocking)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._pick(self._saver.get_tuple, self._saver.aget_tuple)(config)

    async def aget_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        saver = self._saver
        return await self._pick(saver.get_delta_channel_history, saver.aget_delta_channel_history)(
            **query
        )

    async def alist(
        self, config: RunnableConfig | None, **query: Any
    ) -> AsyncIterator[CheckpointTuple]:
        # The official saver locks its connection until a listing ends, and the shadow needs that
        # connection between two items. So the listing is read to its end first.
        if is_async(self._saver):
            listed = [each async for each in self._saver.alist(config, **query)]
        else:
            listed = await asyncio.to_thread(lambda: [*self._saver.list(config, **query)])
        for each in listed:
            yield each

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await self._pick(self._saver.put, self._saver.aput)(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await self._pick(self._saver.put_writes, self._saver.aput_writes)(*args, **kwargs)

    async def aprune(self, *args: Any, **kwargs: Any) -> None:
        await self._pick(self._saver.prune, self._saver.aprune)(*args, **kwargs)
