"""Tells cheaply whether two savers agree on a thread, and makes them agree if not."""

import base64
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from functools import partial

import msgspec
from langgraph.checkpoint.base import WRITES_IDX_MAP
from msgspec import Struct

from ..errors import TransferError
from ..keys import Address, Thread
from ..postgres.database import Transaction
from ..prune import policy
from ..reading import read_reply
from ..scope import Scope
from ..storage import pending_writes
from ..threads import locking
from ..threads.locking import Locked
from . import exporting, importing, inventory, records, reminders, tenancy, translation
from .importing import MetadataFilter
from .inventory import REMINDERS, digest
from .official import Official
from .records import Fate

_SPECIAL_CHANNELS = pending_writes.channel_mask(WRITES_IDX_MAP)


class Standing(Enum):
    """How a shadow treats a thread, until its next check."""

    IN_STEP = auto()
    """Both savers hold the same, and both are written."""
    ABSENT = auto()
    """Neither holds it. Both are written, and the first write makes the thread's record."""
    UNCHECKED = auto()
    """A saver has failed. Only the one being read is used, and the other catches up later."""
    OLD_ALONE = auto()
    """What the new saver holds under this id must be neither served nor changed."""
    NEW_ALONE = auto()
    """What the old saver holds under this id must be neither served nor changed."""


class Verdict(Struct, frozen=True):
    standing: Standing
    problem: str | None = None
    """Why the savers differ. It is logged, and counted as a failure."""


OF_ANOTHER_TENANT = Verdict(
    Standing.NEW_ALONE,
    "In the old saver this id is another tenant's, so the new saver alone serves it.",
)
_WENT_ON = Verdict(
    Standing.NEW_ALONE,
    "It was deleted in the new saver and has gone on in the old, so the new saver alone serves "
    "it. Delete it through the shadow, or run `checkpoint-headers import --restore-deleted`.",
)
_ORPHAN = Verdict(
    Standing.OLD_ALONE,
    "The new saver holds a copy whose original is gone, so the old saver alone serves it. "
    "`checkpoint-headers import` lists such copies, and keeps or drops them.",
)


def unchecked(error: TransferError) -> Verdict:
    return Verdict(Standing.UNCHECKED, str(error))


class Pair(Struct, frozen=True):
    """The two savers, as a repair uses them."""

    scope: Scope
    official: Official
    prune_old: Callable[[list[str]], Awaitable[None]]
    metadata_filter: MetadataFilter
    reads_old: bool


async def compare(pair: Pair, thread: Thread, checkpoint_id: str | None) -> Verdict | None:
    """Compare which checkpoints and tasks each has, and their latest interrupts and resumes.

    Return None if the thread needs a repair.
    """
    database, codec = pair.scope.database, pair.scope.codec
    standing, oldest, fingerprint, recent, specials = Standing.ABSENT, "", "0 0", "", {}
    for facts in await database.fetch("shadow_facts", thread_key=thread.key):
        if not facts["is_shared"] or (pair.reads_old and not facts["is_copy"]):
            return None
        standing = Standing.IN_STEP
        recent = min(facts["head_id"] or "", checkpoint_id or facts["head_id"] or "")
        [[oldest, fingerprint, calls]] = await database.fetch(
            "fingerprint",
            thread_key=thread.key,
            partition_key=facts["partition_key"],
            is_trimmed=facts["is_trimmed"],
            reminders_key=reminders.KEY,
            recent_id=recent,
            channel_mask=_SPECIAL_CHANNELS,
        )
        for hung_on, group_id, stored in map(msgspec.json.decode, calls):
            call = pending_writes.unseal(base64.b64decode(stored), codec.cipher)
            if links := [(group_id, link) for link in call.links]:
                blobs = await read_reply.read_blobs(database, codec.cipher, thread, links)
                [call] = blobs.resolve(
                    Address(thread, call.namespace, 0, hung_on), [(group_id, call)]
                )
            for slot in call.slots:
                if slot.index < 0:
                    specials[call.namespace, hung_on, call.task_id, slot.index] = digest(slot)
    found = await pair.official.fetch(
        "official_fingerprint",
        thread_id=thread.id,
        namespace=REMINDERS,
        oldest_id=oldest,
        recent_id=recent,
    )
    agree = [row[5] for row in found if row[0] is None] == [fingerprint] and specials == {
        tuple(row[:4]): digest(translation.from_blob((row[5], row[6]), codec))
        for row in found
        if row[0] is not None
    }
    return Verdict(standing) if agree else None


async def repair(pair: Pair, thread: Thread) -> Verdict:
    """Follow the reminders, then give each saver what it lacks.

    It raises only if the new saver may be left without something that the old one holds. The new
    saver's lock on the thread keeps two repairs from running at once.
    """
    work = partial(_repair_locked, pair, thread)
    verdict, followed = await pair.scope.database.transact(work, waits_on_others=True)
    if followed:
        await reminders.clear_theirs(pair.official, thread.id, followed)
    return verdict


async def _repair_locked(
    pair: Pair, thread: Thread, transaction: Transaction
) -> tuple[Verdict, list[str]]:
    """Also return the official saver's reminders, which can be cleared once this has committed."""
    locked = await locking.lock_or_create(pair.scope, transaction, thread)
    try:
        await _remove_in_old(pair, locked)
    except TransferError as error:
        return unchecked(error), []
    for_us = await reminders.theirs(pair.official, thread)
    locked = await _remove_in_new(pair, locked, for_us)
    verdict = await _exchange(pair, locked)
    usage = await locked.usage()
    await inventory.drop_if_unused(locked, usage)
    if verdict.standing is Standing.IN_STEP and not usage["bytes"]:
        await records.forget(transaction, thread)
        verdict = Verdict(Standing.ABSENT)
    return verdict, for_us


async def _remove_in_old(pair: Pair, locked: Locked) -> None:
    """Follow the reminders that a shadow left in the new saver."""
    if not (for_old := await reminders.ours(locked)):
        return
    if reminders.asks(for_old, "delete"):
        await pair.official.delete(locked.thread.id)
        await records.forget(locked.transaction, locked.thread)
    else:
        await pair.prune_old([locked.thread.id])
    await reminders.clear_ours(locked)


async def _remove_in_new(pair: Pair, locked: Locked, for_us: list[str]) -> Locked:
    """Follow the reminders that a shadow left in the official saver."""
    if not for_us:
        return locked
    if not reminders.asks(for_us, "delete"):
        # If the prune there removed every checkpoint that we hold, our copy is emptied instead.
        # `_exchange` then copies what the prune left.
        held = await inventory.take(locked, pair.official)
        if not (held.is_orphan and held.theirs):
            await policy.keep_latest(locked)
            return await locking.lock_or_create(pair.scope, locked.transaction, locked.thread)
    return await records.follow_delete(locked)


async def _exchange(pair: Pair, locked: Locked) -> Verdict:
    """Give each side what it lacks, unless that would undo a delete or mix two threads."""
    official, thread = pair.official, locked.thread
    held = await inventory.take(locked, official)
    found = await records.find(locked.transaction, thread)
    fate = found.fate_of(held.theirs)
    if fate is Fate.WENT_ON:
        return _WENT_ON
    if fate is Fate.REMOVED and not held.is_gone_there:
        await official.delete(thread.id)
        held = await inventory.take(locked, official)
    if held.is_orphan:
        return _ORPHAN
    if held.are_unrelated:
        standing = Standing.OLD_ALONE if pair.reads_old else Standing.NEW_ALONE
        return Verdict(standing, "Each saver holds another thread of this id. Delete one of them.")
    if not held.ours:
        await tenancy.keep_one_copy(locked, official, found)
    await records.remember(locked.transaction, thread, held.first_id)
    copied = await importing.copy_in(locked, official, held, pair.metadata_filter)
    # If all that we hold came from the official saver, then it has pruned whatever it now lacks.
    if not held.is_copy and not held.is_empty_here:
        if copied:
            held = await inventory.take(locked, official)
        try:
            await exporting.copy_out(locked, official, held)
        except TransferError as error:
            return unchecked(error)  # What was copied to the new saver is still committed.
        if pair.reads_old:
            await records.mark_copy(locked, is_copy=True)
    return Verdict(Standing.IN_STEP)
