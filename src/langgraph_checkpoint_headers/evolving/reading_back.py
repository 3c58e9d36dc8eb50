"""Loads a rewritten thread as the new graph will, before anything is committed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef
from msgspec.structs import replace

from ..checkpoints import delta_history, get, transcripts
from ..postgres.database import Transaction
from ..postgres.driver_errors import DRIVER_ERRORS
from ..scope import Scope, Shared
from ..threads.locking import Locked
from . import assumptions
from .changes import Level, RefusalError
from .checking import Check
from .tasks import NewIds


def reading_in(transaction: Transaction, scope: Scope) -> Scope:
    """A scope whose reads see what the transaction has changed, and leave it in no cache."""
    return replace(scope, shared=Shared(cast(Any, transaction), 0, "raise"))


async def read_back(locked: Locked, root: Level, new_classes: Collection[str], ids: NewIds) -> None:
    """A misfit that the changes do not concern is no reason to refuse them."""
    scope, thread = locked.scope, locked.thread
    check = Check(root, classes=bool(new_classes), on_unseen=lambda node: None)
    for kind, name in await check.of_thread(scope, thread):
        path, _, own = name.rpartition("|")
        level = root.at(path)
        changed = new_classes if kind == "class" else level.nodes if kind == "node" else level.keys
        if own in changed:
            raise RefusalError(f"The {kind} {name!r} would still not fit the graph.")
    for namespace in [ids.namespace(header.namespace) for header in ids.going_on]:
        if (graph := root.at(namespace).graph) is None:
            continue
        try:
            state = await assumptions.state_of(graph, _Reader(scope), thread.id, namespace)
        except DRIVER_ERRORS:
            raise
        except Exception as error:
            raise RefusalError(f"The new graph would fail to load it: {error!r}.") from error
        if not ids.expected[namespace] <= {task.id for task in state.tasks}:
            raise RefusalError("The new graph would not find all of its unfinished tasks.")


class _Reader(BaseCheckpointSaver[str]):
    """As much of a saver as a graph needs to load a state."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(serde=scope.codec.given)
        self._scope = scope

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        loaded = await get.load(self._scope, self._scope.address(config))
        return get.to_tuple(loaded, self._scope.codec) if loaded else None

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        scope = self._scope
        return (await delta_history.walk(scope, scope.address(config), channels)).histories

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await transcripts.read(self._scope, self._scope.address(config), ref)
