"""The methods that LangGraph calls. With those of its bases, they are what both savers have."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from .. import telemetry
from ..checkpoints import delta_history, get, listing, transcripts
from ..checkpoints.listing import Query
from ..checkpoints.put import serialize_put, serialize_writes, store_put, store_writes
from ..maintenance import health
from ..maintenance.health import Health
from ..migrations import upgrading
from ..migrations.waiting import DEFAULT_TIMEOUT
from ..storage.versions import next_version
from .browsing import Browsing
from .claiming import Claiming
from .evolving import Evolving
from .removing import Removing
from .sync_bridge import blocking, blocking_iterator


@telemetry.trace_calls
class BaseHeaderSaver(Browsing, Claiming, Evolving, Removing):
    """Each async method has a sync twin without the `a`."""

    def get_next_version(self, current: str | None, channel: None = None) -> str:
        """A channel's next version, of the same kind as its current one."""
        version: str = next_version(current)
        return version

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that the config names, or else the latest. None if there is none."""
        return await get.get_tuple(self.scope, config)

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Checkpoints, greatest id first. They are fetched a page at a time.

        Args:
            config: Names a thread, and may name a namespace or an id. None means every thread.
            filter: Only those whose metadata contains this.
            before: The config of a checkpoint. Only those with a lesser id are listed.
            limit: At most so many.
        """
        return listing.list_checkpoints(self.scope, Query(config, filter, before, limit))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint after the one that the config names, and return its own config.

        A direct call is committed when it returns, and a run's calls when the run does. A second
        put of an id replaces the first.
        """
        scope = self.scope
        put = serialize_put(scope, config, checkpoint, metadata, new_versions)
        return await store_put(scope, put)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store what a task wrote, on the checkpoint that the config names."""
        scope = self.scope
        await store_writes(scope, serialize_writes(scope, config, writes, task_id, task_path))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """What LangGraph rebuilds `DeltaChannel`s from: each one's snapshot and later writes."""
        return await delta_history.read(self.scope, config, channels)

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        """The entries that LangGraph rebuilds a `TranscriptChannel` from."""
        return await transcripts.read(self.scope, self.scope.address(config), ref)

    async def acheck_health(self, timeout: float = 2) -> Health:
        """Whether the database answers, takes writes and has a schema that fits.

        It returns within `timeout` seconds whatever the database does, and raises for none of that.
        """
        return await health.check(self.scope.database, timeout)

    async def _upgrade(self, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Migrate the schema, as `alembic upgrade head` does. Many workers may do so at once.

        `timeout` is for how many seconds it waits for other transactions.
        """
        await upgrading.upgrade(self.scope.database, timeout)

    get_tuple = blocking(aget_tuple)
    list = blocking_iterator(alist)
    put = blocking(aput)
    put_writes = blocking(aput_writes)
    get_delta_channel_history = blocking(aget_delta_channel_history)
    get_transcript = blocking(aget_transcript)
    check_health = blocking(acheck_health)
