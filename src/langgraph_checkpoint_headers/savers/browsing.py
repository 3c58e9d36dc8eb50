"""The methods that read parts of threads, and that list, label, copy and redact them."""

from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import timedelta
from typing import Any

from langchain_core.runnables import RunnableConfig

from ..checkpoints import items, listing, progress
from ..checkpoints.channels import get_channels
from ..checkpoints.items import Page
from ..checkpoints.listing import CheckpointHeader, Query
from ..checkpoints.lists import ListChannel
from ..checkpoints.progress import Progress
from ..copying import branch, whole
from ..threads import directory
from ..threads.directory import Selection, Status, ThreadSummary
from ..threads.redact import redact_thread
from .core import SaverCore
from .sync_bridge import blocking, blocking_iterator


class Browsing(SaverCore):
    async def aget_channels(
        self,
        config: RunnableConfig,
        names: Iterable[str],
        *,
        channels: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The values of some channels, without the absent ones. The rest is not fetched.

        Args:
            config: Names the thread, and may name a checkpoint. The default is the latest.
            names: The channels to read.
            channels: `graph.channels`. A `DeltaChannel` can be rebuilt only with it.
        """
        return await get_channels(self.scope, self, self.scope.address(config), names, channels)

    async def aget_progress(
        self,
        config: RunnableConfig,
        name: str,
        *,
        after: str | None = None,
        channels: Mapping[str, Any] | None = None,
    ) -> Progress:
        """The items that a list channel has gained. It is cheap to poll while nothing changes.

        Args:
            config: Names the thread. A `checkpoint_ns` that is a node's name means its latest call.
            name: The channel.
            after: The `.cursor` of the last call. With None, every item comes.
            channels: `graph.channels`. A `DeltaChannel` can be rebuilt only with it.
        """
        scope = self.scope
        return await progress.get_progress(
            scope, self, scope.address(config), name, after, channels
        )

    async def aget_items(
        self,
        config: RunnableConfig,
        name: str,
        *,
        limit: int = 30,
        before: str | None = None,
        include_removed: bool = False,
        channels: Mapping[str, Any] | None = None,
    ) -> Page:
        """A page of a list channel, from its end. Later pages see the list as the first one did.

        Args:
            config: Names the thread, and may name a checkpoint. The default is the latest.
            name: The channel, such as "messages".
            limit: At most so many items.
            before: The `.cursor` of the last page. With None, the page is the end of the list.
            include_removed: Also give what summarizing or trimming took out, as far back as history
                is kept: each item of this branch once, in the order of coming, in its last form.
            channels: `graph.channels`. A `DeltaChannel` can be rebuilt only with it.
        """
        source = ListChannel(self.scope, self, name, channels)
        address = self.scope.address(config)
        return await items.get_page(source, address, limit, before, include_removed)

    def alist_headers(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointHeader]:
        """What `alist` would list with the same arguments, without any values."""
        return listing.list_headers(self.scope, Query(config, filter, before, limit))

    def alist_threads(
        self,
        *,
        status: Status | None = None,
        filter: dict[str, Any] | None = None,
        exclude: dict[str, Any] | None = None,
        idle_for: timedelta | None = None,
        limit: int | None = None,
        after: str | None = None,
        with_interrupts: bool = False,
    ) -> AsyncIterator[ThreadSummary]:
        """Threads, most recently active first.

        Args:
            status: Only those with this status.
            filter: Only those whose metadata contains this. It sees that of all their runs.
            exclude: Leave out those whose metadata contains any one of these keys and values.
            idle_for: Only those that have had no put or pending write for this long.
            limit: At most so many.
            after: The `.cursor` of a listed thread, to go on from there.
            with_interrupts: Also give the questions that wait in each, as `.interrupts`.
        """
        selection = Selection(status, filter, exclude, idle_for)
        return directory.list_threads(self.scope, selection, limit, after, with_interrupts)

    async def acount_threads(
        self,
        *,
        status: Status | None = None,
        filter: dict[str, Any] | None = None,
        exclude: dict[str, Any] | None = None,
        idle_for: timedelta | None = None,
    ) -> int:
        """How many threads `alist_threads` would list with the same arguments."""
        selection = Selection(status, filter, exclude, idle_for)
        return await directory.count_threads(self.scope, selection)

    async def aget_thread(
        self, thread_id: str, *, with_interrupts: bool = False
    ) -> ThreadSummary | None:
        """One thread as `alist_threads` would list it, or None if it does not exist."""
        scope = self.scope
        return await directory.get_thread(scope, await scope.caught_up(thread_id), with_interrupts)

    async def aupdate_thread(
        self,
        thread_id: str,
        *,
        metadata: dict[str, Any] | None = None,
        pinned: bool | None = None,
        create: bool = False,
    ) -> ThreadSummary:
        """Label or pin a thread, and return it. This makes no checkpoint, and is not activity.

        Args:
            thread_id: For one that does not exist, `InvalidInputError` is raised unless `create`.
            metadata: Keys to set, each to any JSON value. None removes a key. The rest stay.
            pinned: True keeps the thread from expiring, and False lets it expire again.
            create: Make an empty thread if there is none. It is listed and expires like any other.
        """
        scope = self.scope
        return await directory.update_thread(
            scope, await scope.caught_up(thread_id), metadata, pinned, create=create
        )

    def alist_tenants(self) -> AsyncIterator[str]:
        """The names of the tenants with a thread or a memory, in order. A tenant sees itself."""
        return directory.list_tenants(self.scope)

    async def acopy_thread(
        self,
        source_thread_id: str,
        target_thread_id: str,
        *,
        at: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Copy a thread. Raises `ThreadExistsError` if the target holds anything.

        The copy stands alone: it belongs to none of the source's runs, so `adelete_for_runs`
        leaves it whole. It is not pinned.

        Args:
            source_thread_id: The thread to copy.
            target_thread_id: The id of the copy.
            at: A checkpoint's id. Only it and its ancestors are copied: no other branch, and
                nothing later. If it is not stored, `CheckpointRemovedError` is raised.
            metadata: Changes to the copy's, as for `aupdate_thread`, such as a new `user_id`. They
                also apply to each checkpoint that has the key.
        """
        scope = self.scope
        source, target = await scope.caught_up(source_thread_id), scope.thread(target_thread_id)
        await whole.copy(scope, source, target, metadata, None if at is None else branch.cut(at))

    async def aredact(self, thread_id: str, texts: Iterable[str]) -> int:
        """Put asterisks in place of these texts everywhere in a thread, and keep its history.

        That covers checkpoints, pending writes, transcripts and metadata, also where a text is
        escaped as JSON. A run that has loaded the thread is refused at its next write. It does not
        reach copies of the thread, backups, memories, or a shadow's official side.

        Args:
            thread_id: A thread that exists.
            texts: Each has 8 bytes or more. If one is part of a name that the thread needs, such
                as a class's or a field's, `InvalidInputError` is raised and nothing changes.

        Returns:
            How many stored values held one of them.
        """
        return await redact_thread(self.scope, await self.scope.caught_up(thread_id), texts)

    get_channels = blocking(aget_channels)
    get_progress = blocking(aget_progress)
    get_items = blocking(aget_items)
    list_headers = blocking_iterator(alist_headers)
    list_threads = blocking_iterator(alist_threads)
    count_threads = blocking(acount_threads)
    get_thread = blocking(aget_thread)
    update_thread = blocking(aupdate_thread)
    list_tenants = blocking_iterator(alist_tenants)
    copy_thread = blocking(acopy_thread)
    redact = blocking(aredact)
