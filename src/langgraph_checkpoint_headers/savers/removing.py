"""The methods that remove threads or their history. Nothing is removed unless one is called."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from ..keys import check_tenant
from ..maintenance import expiry
from ..maintenance.expiry import MaintenanceReport
from ..prune import policy
from ..prune.policy import Strategy
from ..store import upkeep
from ..threads import locking
from ..threads.locking import Removed
from .core import SaverCore
from .sync_bridge import blocking


class Removing(SaverCore):
    async def adelete_thread(self, thread_id: str) -> None:
        """Delete a thread with all its history. A run under way on it gets an error."""
        await locking.delete_one(self.scope, await self.scope.caught_up(thread_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove these runs' checkpoints and writes. Every other checkpoint keeps its state.

        A run's id is the `run_id` in its config's `metadata` or `configurable`.
        """
        await policy.delete_runs(self.scope, run_ids)

    async def adelete_tenant(self, name: str) -> Removed:
        """Delete a tenant's threads and memories, in batches. If it is stopped, call it again."""
        tenant = check_tenant(name, self._tenant)
        removed = await locking.delete_tenant(self.scope, tenant)
        deleted = await upkeep.delete_tenant(self.scope.database, tenant)
        return removed + Removed(bytes=deleted.bytes, memories=deleted.memories)

    async def aprune(  # type: ignore[override]
        self,
        thread_ids: Iterable[str],
        *,
        strategy: Strategy = "keep_latest",
        keep: int = 1,
        older_than: timedelta | None = None,
        dry_run: bool = False,
    ) -> Removed:
        """Remove threads' history, and every byte that only that history used.

        Args:
            thread_ids: A list of ids. Those that do not exist are passed over.
            strategy: With "delete" or "delete_all", remove the threads whole, all or none.
            keep: How many of the latest checkpoints stay, in each namespace.
            older_than: Younger checkpoints stay too.
            dry_run: Return what would go, and change nothing.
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
        """Create partitions ahead, expire idle threads, and drop old partitions.

        It is safe to stop, to repeat and to run twice at once. The root saver covers every tenant,
        and a tenant's saver only expires its own threads. Memories whose time to live has passed
        are deleted, with or without `ttl`.

        Args:
            ttl: Threads that have been idle this long are deleted. With None, none is.
            dry_run: Report what would be done, and change nothing.
            include_unfinished: Also expire threads that are interrupted, pending or abandoned.
            partition_width: How long each new partition takes new threads. It is remembered.
        """
        scope = self.scope
        report = await expiry.maintain(scope, ttl, dry_run, include_unfinished, partition_width)
        report.expired_memories = await upkeep.sweep(scope, dry_run)
        return report

    delete_thread = blocking(adelete_thread)
    delete_for_runs = blocking(adelete_for_runs)
    delete_tenant = blocking(adelete_tenant)
    # In two steps, or a type checker would give it the narrower type of the base class's method.
    _prune = blocking(aprune)
    prune = _prune  # type: ignore[assignment]
    maintain = blocking(amaintain)
