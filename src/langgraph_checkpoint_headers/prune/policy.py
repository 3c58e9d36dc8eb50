"""Decides which checkpoints go: the old ones of a thread, or those of some runs."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from itertools import groupby
from typing import Literal

from .. import telemetry
from ..errors import InvalidInputError
from ..keys import ROOT_KEY, Thread, run_key
from ..limits import check_duration, check_names
from ..postgres.database import Transaction
from ..scope import Scope
from ..threads import locking
from ..threads.locking import Locked, Removed
from . import candidates, remove
from .candidates import Outline

Strategy = Literal["keep_latest", "delete", "delete_all"]
DELETE_STRATEGIES = ("delete", "delete_all")


def check_strategy(strategy: str) -> None:
    if strategy != "keep_latest" and strategy not in DELETE_STRATEGIES:
        raise InvalidInputError(f'strategy must be "keep_latest" or "delete", not {strategy!r}.')


async def prune(
    scope: Scope,
    thread_ids: Iterable[object],
    strategy: str,
    keep: int,
    older_than: timedelta | None,
    dry_run: bool,
) -> Removed:
    named = [await scope.caught_up(name) for name in check_names("thread_ids", thread_ids)]
    check_strategy(strategy)
    check_duration("older_than", older_than)
    if not isinstance(keep, int) or keep < 1:
        raise InvalidInputError('keep must be 1 or more. To keep nothing, use strategy="delete".')
    if strategy in DELETE_STRATEGIES:
        if keep != 1 or older_than is not None:
            raise InvalidInputError(
                'strategy="delete" removes whole threads, and takes neither keep nor older_than.'
            )
        return await locking.delete(scope, named, dry_run=dry_run)

    async def prune_one(thread: Thread, transaction: Transaction) -> Removed:
        locked = await locking.lock(scope, transaction, thread)
        return await keep_latest(locked, keep, older_than) if locked else Removed()

    removed = Removed()
    for thread in named:
        work = partial(prune_one, thread)
        of_thread = await scope.database.transact(work, read_only=dry_run)
        removed += of_thread
        if of_thread != Removed() and not dry_run:
            telemetry.log_removal("Pruned", thread, of_thread.checkpoints)
    return removed


async def keep_latest(
    locked: Locked, keep: int = 1, older_than: timedelta | None = None
) -> Removed:
    roots = await candidates.read(locked, older_than, ns_keys=[ROOT_KEY])
    kept = _latest(roots, keep)
    going_roots = {each.id for each in roots} - {each.id for each in kept}
    # A call can be stored before the root checkpoint that it started from, or without it. A root
    # that is missing and older than all that stay will not come any more.
    oldest_id = kept[-1].id if kept else ""
    ns_keys = await locked.fetch(
        "subgraphs_that_may_stay",
        older_than=older_than,
        going_roots=[*going_roots],
        oldest_id=oldest_id,
    )
    others = []
    if ns_keys:
        others = await candidates.read(locked, older_than, ns_keys=(row[0] for row in ns_keys))
    for _, namespace in groupby(others, lambda each: each.ns_key):
        latest = _latest(namespace, keep)
        root = latest[0].started_from if latest else None
        is_over = root is not None and (root in going_roots or root < oldest_id)
        kept += [each for each in latest if each.is_young or not is_over]
    return await remove.trim(locked, roots + others, kept, oldest_id=oldest_id)


def _latest(namespace: Iterable[Outline], keep: int) -> list[Outline]:
    listed = [each for each in namespace if not each.is_removed]
    return listed[:keep] + [each for each in listed[keep:] if each.is_young]


async def delete_runs(scope: Scope, run_ids: Iterable[object]) -> None:
    keys = [key for name in check_names("run_ids", run_ids) if (key := run_key(name))]

    async def delete_from(thread: Thread, transaction: Transaction) -> Removed:
        locked = await locking.lock(scope, transaction, thread)
        if locked is None:
            return Removed()
        everything = await candidates.read(locked, run_keys=keys)
        kept = [each for each in everything if not (each.is_removed or each.is_of_runs)]
        removed = await remove.trim(locked, everything, kept, keys)
        if not kept:
            await locking.drop_if_empty(locked, await locked.usage())
        return removed

    database = scope.database
    for row in (
        await database.fetch_patiently("threads_of_runs", run_keys=keys, tenant=scope.tenant)
        if keys
        else ()
    ):
        thread = locking.of_row(row)
        removed = await database.transact(partial(delete_from, thread))
        telemetry.log_removal("Deleted runs from", thread, removed.checkpoints)
