"""Removes a thread's damaged checkpoints, so that it goes on from its last whole one."""

from msgspec import Struct

from .. import telemetry
from ..keys import ROOT_KEY, Thread
from ..postgres.database import Transaction
from ..prune import candidates, remove
from ..scope import Scope
from ..threads import locking, rewrite
from .damage import Damage


class Repair(Struct, frozen=True):
    """What a repair did, or in a dry run would do."""

    thread_id: str
    removed: int = 0
    kept: int = 0
    latest: str | None = None
    """The id of the checkpoint that the thread goes on from. None if none is whole."""


async def repair(scope: Scope, thread: Thread, *, dry_run: bool) -> Repair:
    async def attempt(transaction: Transaction) -> Repair:
        locked = await locking.lock(scope, transaction, thread)
        if locked is None:
            return Repair(thread.id)
        damage = Damage(locked)
        await damage.examine()
        everything = await candidates.read(locked)
        whole = [each for each in everything if damage.is_whole((each.ns_key, each.id))]
        kept = [each for each in whole if not each.is_removed]
        if not dry_run and (len(whole) < len(everything) or damage.bad_writes):
            # First the rows that `trim` would stumble over.
            await locked.fetch(
                "delete_unreadable",
                headers=rewrite.joined(damage.bad_headers),
                writes=rewrite.joined(damage.bad_headers | damage.bad_writes),
            )
            # A damaged checkpoint may stay, hidden, for the writes that its descendants replay.
            await rewrite.replace_headers(locked, damage.without_lost_values())
            await remove.trim(locked, everything, kept)
            if not kept:
                await locking.drop_if_empty(locked, await locked.usage())
        listed = sum(not each.is_removed for each in everything)
        latest = next((each.id for each in kept if each.ns_key == ROOT_KEY), None)
        return Repair(thread.id, listed - len(kept), len(kept), latest)

    done = await scope.database.transact(attempt, read_only=dry_run, waits_on_others=True)
    if done.removed and not dry_run:
        telemetry.log_removal("Repaired", thread, done.removed)
    return done
