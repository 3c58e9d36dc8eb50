"""A put or a task's pending writes, on the way to both savers.

Each is serialized when it is made, since a node may change the caller's objects at any `await`.
"""

from collections.abc import Awaitable, Callable, Sequence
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
from msgspec.structs import replace

from ..checkpoints.put import serialize_put, serialize_writes, store_put, store_writes
from ..errors import HeaderSaverError
from ..scope import Scope
from ..storage.headers import EXTRAS
from ..writing.calls import Call

C = TypeVar("C", bound=Call)
T_co = TypeVar("T_co", covariant=True)
BeforeCommit = Callable[[], Awaitable[None]] | None


class Saving(Protocol[T_co]):
    async def to_new(self, before_commit: BeforeCommit = None) -> T_co: ...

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
        self._scope = scope
        serialize = partial(serialize_put, scope, config, checkpoint, metadata, new_versions)
        self._ours = _serialized(serialize, is_copy)

    async def to_new(self, before_commit: BeforeCommit = None) -> RunnableConfig:
        return await store_put(self._scope, replace(self._ours(), before_commit=before_commit))

    async def to_old(self, old: BaseCheckpointSaver[Any]) -> RunnableConfig:
        return await old.aput(self._config, self._checkpoint, self._metadata, self._new_versions)

    async def to_old_as_serialized(self, old: BaseCheckpointSaver[Any]) -> RunnableConfig:
        checkpoint = self._checkpoint.copy()
        given = checkpoint["channel_values"]
        checkpoint["channel_values"] = {
            name: self._scope.codec.load(value) if value and not value.pointer else given[name]
            for name, value in self._ours().values.items()
            if name != EXTRAS
        }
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
        self._scope = scope
        serialize = partial(serialize_writes, scope, config, writes, task_id, task_path)
        self._ours = _serialized(serialize, is_copy)

    async def to_new(self, before_commit: BeforeCommit = None) -> None:
        await store_writes(self._scope, replace(self._ours(), before_commit=before_commit))

    async def to_old(self, old: BaseCheckpointSaver[Any]) -> None:
        await old.aput_writes(self._config, self._writes, self._task_id, self._task_path)

    async def to_old_as_serialized(self, old: BaseCheckpointSaver[Any]) -> None:
        writes = [(s.channel, self._scope.codec.load(s.value)) for s in self._ours().task.slots]
        await old.aput_writes(self._config, writes, self._task_id, self._task_path)


def _serialized(serialize: Callable[[], C], is_copy: bool) -> Callable[[], C]:
    """Serialize now, but fail only when it is our side's turn to be written."""
    outcome: Future[C] = Future()
    try:
        call = serialize()
        call.is_copy = is_copy
        call.durability = None  # The other side is written only once this one has committed.
        outcome.set_result(call)
    except HeaderSaverError as error:
        outcome.set_exception(error)
    return outcome.result
