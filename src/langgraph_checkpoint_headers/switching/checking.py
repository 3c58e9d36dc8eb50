"""Checks a thread before a run uses it, and shields the run from the side that is not read."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial

from ..errors import TransferError
from ..keys import Thread
from ..scope import Scope
from ..threads import locking
from . import records, repair, tenancy
from .importing import MetadataFilter
from .official import Official
from .repair import BehindError, Pair, Standing
from .sides import OldSide
from .standby import Standby
from .tenancy import TenantFrom, UnknownTenantError

logger = logging.getLogger(__name__)


class Checker(ABC):
    """There is one kind for each side that can be read. A shadow's copies share it."""

    standby: Standby

    def __init__(
        self, old: OldSide, tenant_from: TenantFrom | None, keep_metadata: frozenset[str]
    ) -> None:
        self._old, self._tenant_from = old, tenant_from
        self._metadata_filter = MetadataFilter(keep_metadata)
        self._reported: set[str] = set()

    @abstractmethod
    async def check(self, scope: Scope, thread: Thread, checkpoint_id: str | None) -> Standing:
        """Compare the two sides, and repair them. Raise if the thread cannot be served whole."""

    @abstractmethod
    async def may_use_old(self, scope: Scope, thread: Thread) -> bool:
        """False if the old saver's thread of this id is another tenant's."""

    @abstractmethod
    def doubtful_threads(self, scope: Scope) -> AsyncIterator[Thread]:
        """Those that must be checked before the side being read can list all threads."""

    async def _repair(self, pair: Pair, thread: Thread) -> Standing:
        standing = await repair.repair(pair, thread)
        if dropped := self._metadata_filter.dropped - self._reported:
            self._reported |= dropped
            logger.warning(
                "The metadata %r may hold credentials, and is not copied from the old saver. "
                "ShadowSaver(keep_metadata=[...]) keeps names that do not.",
                sorted(dropped),
            )
        return standing


class ReadingOld(Checker):
    """A run waits only briefly for our side, and goes on without it."""

    def __init__(
        self,
        old: OldSide,
        timeout: float,
        tenant_from: TenantFrom | None,
        keep_metadata: frozenset[str],
    ) -> None:
        super().__init__(old, tenant_from, keep_metadata)
        # Our saver gives up by itself, and may be busy with a long repair.
        self.standby = Standby("new", timeout, cancels_late_calls=False)

    async def check(self, scope: Scope, thread: Thread, checkpoint_id: str | None) -> Standing:
        if not await self.may_use_old(scope, thread):
            return Standing.FOREIGN
        old = self._old
        pair = Pair(scope, old.official, old.prune, self._metadata_filter, marks_copies=True)

        async def compare_and_repair() -> Standing:
            standing = await repair.compare(pair, thread, checkpoint_id)
            return standing or await self._repair(pair, thread)

        try:
            return await self.standby.call(compare_and_repair)
        except TransferError as error:
            self.standby.note_failure(thread, error)
            return Standing.UNCHECKED

    async def may_use_old(self, scope: Scope, thread: Thread) -> bool:
        find = partial(self.standby.call, records.find, scope.database, thread)
        return await tenancy.may_use(self._old.official, thread, self._tenant_from, find)

    async def doubtful_threads(self, scope: Scope) -> AsyncIterator[Thread]:
        fetch = partial(self.standby.call, scope.database.fetch)
        # If our side fails, so does the check of each thread that is listed, which counts it.
        with suppress(TransferError):
            async for thread in records.removed_here(scope, self._old.official, fetch):
                yield thread


class ReadingNew(Checker):
    """A run waits only briefly for each call to the official saver, but may need its thread."""

    def __init__(
        self,
        old: OldSide,
        timeout: float,
        tenant_from: TenantFrom | None,
        keep_metadata: frozenset[str],
    ) -> None:
        super().__init__(old, tenant_from, keep_metadata)
        self.standby = Standby("old", timeout, cancels_late_calls=True)
        self._official = Official(partial(self.standby.call, old.official.run))
        self._prune: Callable[[str], Awaitable[None]] = partial(self.standby.call, old.prune)

    async def check(self, scope: Scope, thread: Thread, checkpoint_id: str | None) -> Standing:
        pair = Pair(scope, self._official, self._prune, self._metadata_filter, marks_copies=False)
        try:
            if not await self._owns(scope, thread):
                return Standing.FOREIGN
            standing = await repair.compare(pair, thread, checkpoint_id)
        except TransferError as error:
            return self._go_on_if(await locking.exists(scope, thread), thread, error)
        try:
            return standing or await self._repair(pair, thread)
        except TransferError as error:
            return self._go_on_if(isinstance(error, BehindError), thread, error)

    def _go_on_if(self, is_ours_enough: bool, thread: Thread, error: TransferError) -> Standing:
        self.standby.note_failure(thread, error)
        if not is_ours_enough:
            raise TransferError(
                f"The old saver may hold thread {thread.id!r}, and it could not be copied. {error}"
            ) from error
        return Standing.UNCHECKED

    async def may_use_old(self, scope: Scope, thread: Thread) -> bool:
        try:
            return await self._owns(scope, thread)
        except UnknownTenantError:
            raise
        except TransferError:
            return True  # Nothing reaches the old saver until `check` has asked again.

    async def _owns(self, scope: Scope, thread: Thread) -> bool:
        find = partial(records.find, scope.database, thread)
        return await tenancy.may_use(self._official, thread, self._tenant_from, find)

    async def doubtful_threads(self, scope: Scope) -> AsyncIterator[Thread]:
        async for thread_id in self._old.official.thread_ids():
            yield scope.thread(thread_id)
