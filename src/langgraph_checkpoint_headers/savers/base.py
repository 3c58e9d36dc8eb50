"""The methods that both savers have: LangGraph's interface and ours, over the use cases."""

import copy
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from ..calls.scope import Scope, Shared
from ..checkpoints import delta_history, get, listing, progress, transcripts
from ..checkpoints.channels import get_channels
from ..checkpoints.listing import CheckpointHeader, Query
from ..checkpoints.progress import Progress
from ..checkpoints.put import serialize_put, serialize_writes, store_put, store_writes
from ..keys import NO_TENANT, check_tenant
from ..maintenance import expiry
from ..maintenance.expiry import MaintenanceReport
from ..migrations import upgrading
from ..prune import policy
from ..storage.values import Codec
from ..storage.versions import next_version
from ..threads import copying, directory, locking
from ..threads.directory import Status, ThreadSummary
from ..threads.locking import Removed
from .sync_bridge import blocking, blocking_iterator


class BaseHeaderSaver(BaseCheckpointSaver[str], ABC):
    """Each async method has a sync twin without the `a`."""

    def __init__(self, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._tenant = NO_TENANT
        self._codec = Codec(self.serde)

    @property
    @abstractmethod
    def _shared(self) -> Shared:
        """Shared with the copies that `with_allowlist` and `for_tenant` make."""

    @property
    def scope(self) -> Scope:
        """The way in for the command and the shadow. It is no part of the public interface."""
        if self._codec.given is not self.serde:  # `with_allowlist` replaces it on a copy.
            self._codec = Codec(self.serde)
        return Scope(self._shared, self._codec, self._tenant)

    def for_tenant(self, name: str) -> Self:
        """A saver on the same pool that sees only this tenant's threads."""
        saver = copy.copy(self)
        saver._tenant = check_tenant(name, self._tenant)
        return saver

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        version: str = next_version(current)
        return version

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await get.get_tuple(self.scope, config)

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return listing.list_checkpoints(self.scope, Query(config, filter, before, limit))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        scope = self.scope
        return await store_put(
            scope, serialize_put(scope, config, checkpoint, metadata, new_versions)
        )

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        scope = self.scope
        await store_writes(scope, serialize_writes(scope, config, writes, task_id, task_path))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await delta_history.read(self.scope, self.scope.address(config), channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await transcripts.read(self.scope, self.scope.address(config), ref)

    async def adelete_thread(self, thread_id: str) -> None:
        await locking.delete_one(self.scope, self.scope.thread(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove these runs' checkpoints and writes. Every other checkpoint keeps its state."""
        await policy.delete_runs(self.scope, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread whole. Raises `ThreadExistsError` if the target holds anything.

        The copy stands alone: it belongs to none of the source's runs, so `adelete_for_runs`
        leaves it whole.
        """
        scope = self.scope
        await copying.copy(scope, scope.thread(source_thread_id), scope.thread(target_thread_id))

    async def aprune(  # type: ignore[override]
        self,
        thread_ids: Iterable[str],
        *,
        strategy: str = "keep_latest",
        keep: int = 1,
        older_than: timedelta | None = None,
        dry_run: bool = False,
    ) -> Removed:
        """Remove history, but for each namespace's `keep` latest and all not `older_than`.

        With `strategy="delete"`, remove the threads whole, in one transaction.
        """
        return await policy.prune(self.scope, thread_ids, strategy, keep, older_than, dry_run)

    async def amaintain(
        self,
        *,
        ttl: timedelta | None = None,
        dry_run: bool = False,
        include_unfinished: bool = False,
        partition_width: timedelta | None = None,
    ) -> MaintenanceReport:
        """Create partitions ahead, and expire the threads that have been idle for `ttl`.

        Interrupted and pending threads are spared, unless `include_unfinished`. A new
        `partition_width` is remembered. A tenant's saver only expires its own threads.
        """
        return await expiry.maintain(self.scope, ttl, dry_run, include_unfinished, partition_width)

    async def adelete_tenant(self, name: str) -> Removed:
        return await locking.delete_tenant(self.scope, check_tenant(name, self._tenant))

    async def aget_channels(
        self,
        config: RunnableConfig,
        names: Iterable[str],
        *,
        channels: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The values of some channels. A `DeltaChannel` needs `channels=graph.channels`."""
        return await get_channels(self.scope, self, self.scope.address(config), names, channels)

    async def aget_progress(
        self,
        config: RunnableConfig,
        name: str,
        *,
        after: str | None = None,
        channels: Mapping[str, Any] | None = None,
    ) -> Progress:
        """The items that a list channel has gained since the cursor `after`."""
        scope = self.scope
        return await progress.get_progress(
            scope, self, scope.address(config), name, after, channels
        )

    def alist_headers(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointHeader]:
        """What `alist` would list, without any values."""
        return listing.list_headers(self.scope, Query(config, filter, before, limit))

    def alist_threads(
        self,
        *,
        status: Status | None = None,
        filter: dict[str, Any] | None = None,
        idle_for: timedelta | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> AsyncIterator[ThreadSummary]:
        """Threads, most recently active first. `filter` sees the metadata of all their runs."""
        return directory.list_threads(self.scope, status, filter, idle_for, limit, after)

    def alist_tenants(self) -> AsyncIterator[str]:
        """The names of the tenants that have a thread, in order. A tenant's saver sees its own."""
        return directory.list_tenants(self.scope)

    async def _upgrade(self) -> None:
        await upgrading.upgrade(self.scope.database)

    get_tuple = blocking(aget_tuple)
    list = blocking_iterator(alist)
    put = blocking(aput)
    put_writes = blocking(aput_writes)
    get_delta_channel_history = blocking(aget_delta_channel_history)
    get_transcript = blocking(aget_transcript)
    delete_thread = blocking(adelete_thread)
    delete_for_runs = blocking(adelete_for_runs)
    copy_thread = blocking(acopy_thread)
    prune = blocking(aprune)  # type: ignore[arg-type]
    maintain = blocking(amaintain)
    delete_tenant = blocking(adelete_tenant)
    get_channels = blocking(aget_channels)
    get_progress = blocking(aget_progress)
    list_headers = blocking_iterator(alist_headers)
    list_threads = blocking_iterator(alist_threads)
    list_tenants = blocking_iterator(alist_tenants)
