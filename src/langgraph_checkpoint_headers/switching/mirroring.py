"""A put or a task's pending writes, on the way to both savers."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from langchain_core.runnables import RunnableConfig
from msgspec.structs import replace

from ..checkpoints.put import serialize_put, serialize_writes, store_put, store_writes
from ..errors import HeaderSaverError
from ..scope import Scope
from ..storage.headers import EXTRAS
from ..writing.calls import Call, PutCall, WritesCall
from .old_saver import OldSaver


class Saving[C: Call, T](ABC):
    """`state` is the checkpoint or the writes, and `rest` the arguments that follow it."""

    _serialize: Callable[..., C]
    _store: Callable[[Scope, C], Awaitable[T]]

    def __init__(self, scope: Scope, config: RunnableConfig, state: Any, *rest: Any) -> None:
        self.config, self._scope, self._state, self._rest = config, scope, state, rest
        # A node may change the caller's objects at any `await`, so they are serialized now. An
        # error waits until the new saver is written, since the old one may accept the values.
        self._call: Future[C] = Future()
        try:
            self._call.set_result(self._serialize(scope, config, state, *rest))
        except HeaderSaverError as error:
            self._call.set_exception(error)

    async def to_new(self, write_old: Callable[[], Awaitable[None]] | None = None) -> T:
        """Return after the commit. If the old saver is being read, `write_old` runs before it."""
        is_copy, call = write_old is not None, self._call.result()
        return await self._store(
            self._scope, replace(call, durability=None, before_commit=write_old, is_copy=is_copy)
        )

    async def to_old(self, old: OldSaver) -> T:
        """Save the caller's own objects, as the official saver would without a shadow."""
        return await self._write(old, self._state)

    async def to_old_as_serialized(self, old: OldSaver) -> T:
        """Save what the new saver has saved, even if the caller's objects have changed since."""
        return await self._write(old, self._load(self._call.result()))

    @abstractmethod
    async def _write(self, old: OldSaver, state: Any) -> T: ...

    @abstractmethod
    def _load(self, call: C) -> Any:
        """The state, built again from its bytes."""


class SavingCheckpoint(Saving[PutCall, RunnableConfig]):
    _serialize, _store = staticmethod(serialize_put), staticmethod(store_put)

    async def _write(self, old: OldSaver, state: Any) -> RunnableConfig:
        return await old.aput(self.config, state, *self._rest)

    def _load(self, call: PutCall) -> Any:
        given = self._state["channel_values"]
        values = {
            name: self._scope.codec.load(value) if value and not value.pointer else given[name]
            for name, value in call.values.items()
            if name != EXTRAS
        }
        return {**self._state, "channel_values": values}


class SavingWrites(Saving[WritesCall, None]):
    _serialize, _store = staticmethod(serialize_writes), staticmethod(store_writes)

    async def _write(self, old: OldSaver, state: Any) -> None:
        await old.aput_writes(self.config, state, *self._rest)

    def _load(self, call: WritesCall) -> Any:
        return [(slot.channel, self._scope.codec.load(slot.value)) for slot in call.task.slots]
