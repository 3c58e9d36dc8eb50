"""Checks a thread before a run uses it, and decides what a failure of either saver means."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from ..errors import TransferError
from ..keys import Thread
from ..scope import Scope
from ..threads import locking
from . import records, repair, tenancy
from .importing import MetadataFilter
from .official import Official
from .old_saver import OldSaver
from .repair import Pair, Standing, Verdict
from .standby import Standby
from .tenancy import TenantFrom, UnknownTenantError

logger = logging.getLogger(__name__)


class Checker:
    """Each call to the saver that is not being read goes through `standby`, which limits it."""

    def __init__(
        self,
        old: OldSaver,
        reads_old: bool,
        timeout: float,
        tenant_from: TenantFrom | None,
        keep_metadata: frozenset[str],
    ) -> None:
        self.standby = Standby("new" if reads_old else "old", timeout)
        self._old, self._reads_old, self._tenant_from = old, reads_old, tenant_from
        self._official, self._prune_old = old.official, old.aprune
        if not reads_old:
            self._official = Official(partial(self.standby.call, old.official.run))
            self._prune_old = partial(self.standby.call, old.aprune)
        self._metadata_filter = MetadataFilter(keep_metadata)
        self._reported: set[str] = set()

    async def check(self, scope: Scope, thread: Thread, checkpoint_id: str | None) -> Standing:
        """Compare the two savers, and repair them. Raise if the thread cannot be served whole."""
        pair = Pair(scope, self._official, self._prune_old, self._metadata_filter, self._reads_old)
        check = self._check_reading_old if self._reads_old else self._check_reading_new
        verdict = await check(pair, thread, checkpoint_id)
        if verdict.problem is not None:
            self.standby.note_failure(thread, verdict.problem)
        return verdict.standing

    async def _check_reading_old(
        self, pair: Pair, thread: Thread, checkpoint_id: str | None
    ) -> Verdict:
        """The whole check has one timeout, since a run can always do without the new saver."""

        async def compare_and_repair() -> Verdict:
            verdict = await repair.compare(pair, thread, checkpoint_id)
            return verdict or await self._repair(pair, thread)

        if not await self._owns_id(pair.scope, thread):
            return repair.OF_ANOTHER_TENANT
        try:
            return await self.standby.call(compare_and_repair)
        except TransferError as error:
            return repair.unchecked(error)

    async def _check_reading_new(
        self, pair: Pair, thread: Thread, checkpoint_id: str | None
    ) -> Verdict:
        """A run cannot do without the old saver if only that one holds all of the thread."""
        try:
            if not await self._owns_id(pair.scope, thread):
                return repair.OF_ANOTHER_TENANT
            verdict = await repair.compare(pair, thread, checkpoint_id)
        except TransferError as error:
            if await locking.exists(pair.scope, thread):
                return repair.unchecked(error)
            raise self._cannot_serve(thread, error) from error
        try:
            return verdict or await self._repair(pair, thread)
        except TransferError as error:
            raise self._cannot_serve(thread, error) from error

    def _cannot_serve(self, thread: Thread, error: TransferError) -> TransferError:
        self.standby.note_failure(thread, error)
        return TransferError(
            f"The old saver may hold thread {thread.id!r}, and it could not be copied. {error}"
        )

    async def _repair(self, pair: Pair, thread: Thread) -> Verdict:
        verdict = await repair.repair(pair, thread)
        if dropped := self._metadata_filter.dropped - self._reported:
            self._reported |= dropped
            logger.warning(
                "The metadata %r may hold credentials, and is not copied from the old saver. "
                "ShadowSaver(keep_metadata=[...]) keeps names that do not.",
                sorted(dropped),
            )
        return verdict

    async def may_use_old(self, scope: Scope, thread: Thread) -> bool:
        """False if the old saver's thread of this id is another tenant's."""
        try:
            return await self._owns_id(scope, thread)
        except TransferError as error:
            if self._reads_old or isinstance(error, UnknownTenantError):
                raise
            # The old saver is down. `check` asks it again before anything there is touched.
            return True

    async def _owns_id(self, scope: Scope, thread: Thread) -> bool:
        find = partial(records.find, scope.database, thread)
        if self._reads_old:
            find = partial(self.standby.call, find)
        return await tenancy.may_use(self._official, thread, self._tenant_from, find)

    async def doubtful_threads(self, scope: Scope) -> AsyncIterator[Thread]:
        """The threads to check before a listing of all, since a check may delete or copy them."""
        if self._reads_old:
            fetch = partial(self.standby.call, scope.database.fetch)
            # A failure is counted later, when each thread of the listing is checked.
            with suppress(TransferError):
                async for thread in records.removed_here(scope, self._old.official, fetch):
                    yield thread
        else:
            async for page in self._old.official.thread_id_pages():
                for thread_id in page:
                    yield scope.thread(thread_id)
