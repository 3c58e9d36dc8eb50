"""A put or a task's pending writes, on the way to both savers.

Each is serialized when it is made, since a node may change the caller's objects at any `await`.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)

from ..calls.scope import Scope
from ..checkpoints.put import Put, PutWrites
from ..errors import HeaderSaverError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Saving(Protocol[T_co]):
    async def to_new(self) -> T_co: ...

    async def to_old(self, old: BaseCheckpointSaver[Any]) -> T_co:
        """Save the caller's own objects, as the official saver would without a shadow."""

    async def to_old_as_serialized(self, old: BaseCheckpointSaver[Any]) -> T_co:
        """Save what our side saved, whatever has become of the caller's objects since."""


class SavingCheckpoint:
    def __init__(
        self,
        scope: Scope,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        is_copy: bool,
    ) -> None:
        self._config, self._checkpoint = config, checkpoint
        self._metadata, self._new_versions = metadata, new_versions
        self._ours = _serialized(
            partial(Put, scope, config, checkpoint, metadata, new_versions, is_copy=is_copy)
        )

    async def to_new(self) -> RunnableConfig:
        return await self._ours().commit()

    async def to_old(self, old: BaseCheckpointSaver[Any]) -> RunnableConfig:
        return await old.aput(self._config, self._checkpoint, self._metadata, self._new_versions)

    async def to_old_as_serialized(self, old: BaseCheckpointSaver[Any]) -> RunnableConfig:
        checkpoint = self._checkpoint.copy()
        checkpoint["channel_values"] = self._ours().values_as_serialized()
        return await old.aput(self._config, checkpoint, self._metadata, self._new_versions)


class SavingWrites:
    def __init__(
        self,
        scope: Scope,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
        is_copy: bool,
    ) -> None:
        self._config, self._writes = config, writes
        self._task_id, self._task_path = task_id, task_path
        self._ours = _serialized(
            partial(PutWrites, scope, config, writes, task_id, task_path, is_copy=is_copy)
        )

    async def to_new(self) -> None:
        await self._ours().commit()

    async def to_old(self, old: BaseCheckpointSaver[Any]) -> None:
        await old.aput_writes(self._config, self._writes, self._task_id, self._task_path)

    async def to_old_as_serialized(self, old: BaseCheckpointSaver[Any]) -> None:
        writes = self._ours().writes_as_serialized()
        await old.aput_writes(self._config, writes, self._task_id, self._task_path)


def _serialized(serialize: Callable[[], T]) -> Callable[[], T]:
    """Serialize now, but fail only when it is our side's turn to be written."""
    outcome: Future[T] = Future()
    try:
        outcome.set_result(serialize())
    except HeaderSaverError as error:
        outcome.set_exception(error)
    return outcome.result
