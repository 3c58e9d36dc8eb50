"""Tells cheaply whether two savers agree on a thread, and makes them agree if not."""

import base64
from collections.abc import Awaitable, Callable
from enum import Enum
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
from .inventory import REMINDERS, Inventory, digest
from .official import Official
from .records import Fate

_SPECIAL_CHANNELS = pending_writes.channel_mask(WRITES_IDX_MAP)


class Standing(Enum):
    """How the two savers stand on one thread. The text is for the log."""

    IN_STEP = "Both savers hold the same."
    ABSENT = "Neither saver holds it."
    UNCHECKED = "The savers could not be compared, or made to agree."
    UNRELATED = "Each saver holds another thread of this id. Delete one of them."
    ORPHAN = (
        "The new saver holds a copy whose original is gone, so the old saver alone serves it. "
        "`checkpoint-headers import` lists such copies, and keeps or drops them."
    )
    DELETED = (
        "It was deleted in the new saver and has gone on in the old, so the new saver alone serves "
        "it. Delete it through the shadow, or run `checkpoint-headers import --restore-deleted`."
    )
    FOREIGN = "In the old saver this id is another tenant's, so the new saver alone serves it."


class BehindError(TransferError):
    """Our side is complete, and the official saver could not be brought up to it."""


class Pair(Struct, frozen=True):
    scope: Scope
    official: Official
    prune_old: Callable[[str], Awaitable[None]]
    metadata_filter: MetadataFilter
    marks_copies: bool
    """Whether our threads become mere copies, once the official saver has all that they hold."""


async def compare(pair: Pair, thread: Thread, checkpoint_id: str | None) -> Standing | None:
    """Compare which checkpoints and tasks each has, and their latest interrupts and resumes.

    Return None if the thread needs a repair.
    """
    database, codec = pair.scope.database, pair.scope.codec
    standing, oldest, fingerprint, recent, specials = Standing.ABSENT, "", "0 0", "", {}
    for facts in await database.fetch("shadow_facts", thread.key):
        if not facts["is_shared"] or (pair.marks_copies and not facts["is_copy"]):
            return None
        standing = Standing.IN_STEP
        recent = min(facts["head_id"] or "", checkpoint_id or facts["head_id"] or "")
        [[oldest, fingerprint, calls]] = await database.fetch(
            "fingerprint", thread.key, facts["partition_key"], facts["is_trimmed"], reminders.KEY,
            recent, _SPECIAL_CHANNELS,
        )  # fmt: skip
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
    found = await pair.official.fetch("official_fingerprint", thread.id, REMINDERS, oldest, recent)
    agree = [row[5] for row in found if row[0] is None] == [fingerprint] and specials == {
        tuple(row[:4]): digest(translation.from_blob((row[5], row[6]), codec))
        for row in found
        if row[0] is not None
    }
    return standing if agree else None


async def repair(pair: Pair, thread: Thread) -> Standing:
    """Finish pending removals, then give each side what it lacks. Our lock orders all repairs."""
    work = partial(_repair_locked, pair, thread)
    outcome, followed = await pair.scope.database.transact(work, waits_on_others=True)
    if followed:
        await reminders.clear_theirs(pair.official, thread.id, followed)
    if isinstance(outcome, BehindError):
        raise outcome
    return outcome


async def _repair_locked(
    pair: Pair, thread: Thread, transaction: Transaction
) -> tuple[Standing | BehindError, list[str]]:
    """Return the outcome, and the official saver's reminders that we have followed."""
    locked = await locking.lock_or_create(pair.scope, transaction, thread)
    await _remove_in_old(pair, locked)
    for_us = await reminders.theirs(pair.official, thread)
    locked = await _remove_in_new(pair, locked, for_us)
    outcome: Standing | BehindError
    try:
        outcome = await _exchange(pair, locked)
    except BehindError as error:
        outcome = error  # What was copied to our side is still worth committing.
    usage = await locked.usage()
    await locking.drop_if_empty(locked, usage)
    if outcome is Standing.IN_STEP and not usage["bytes"]:
        await records.forget(transaction, thread)
        outcome = Standing.ABSENT
    return outcome, for_us


async def _remove_in_old(pair: Pair, locked: Locked) -> None:
    """Follow the reminders that a shadow left on our side."""
    if not (for_old := await reminders.ours(locked)):
        return
    try:
        if reminders.asks(for_old, "delete"):
            await pair.official.fetch("official_delete", locked.thread.id)
            await records.forget(locked.transaction, locked.thread)
        else:
            await pair.prune_old(locked.thread.id)
    except TransferError as error:
        raise BehindError(str(error)) from error
    await reminders.clear_ours(locked)


async def _remove_in_new(pair: Pair, locked: Locked, for_us: list[str]) -> Locked:
    """Follow the reminders that a shadow left in the official saver."""
    if not for_us:
        return locked
    if not reminders.asks(for_us, "delete"):
        # The prune may have taken every checkpoint that we have. What it left is then copied next.
        held = await inventory.take(locked, pair.official)
        if not (held.is_orphan and held.theirs):
            await policy.keep_latest(locked)
            return await locking.lock_or_create(pair.scope, locked.transaction, locked.thread)
    locked = await locking.empty(locked)
    await records.forget(locked.transaction, locked.thread)
    return locked


async def _exchange(pair: Pair, locked: Locked) -> Standing:
    """Give each side what it lacks, unless that would undo a delete or mix two threads."""
    official, thread = pair.official, locked.thread
    held = await inventory.take(locked, official)
    found = await records.find(locked.transaction, thread)
    fate = found.fate_of(held.theirs)
    if fate is Fate.WENT_ON:
        return Standing.DELETED
    if fate is Fate.REMOVED and (held.theirs or held.their_sizes):
        await official.fetch("official_delete", thread.id)
        held = await inventory.take(locked, official)
    if held.is_orphan:
        return Standing.ORPHAN
    if held.are_unrelated:
        return Standing.UNRELATED
    if not held.ours:
        await tenancy.keep_one_copy(locked, official, found)
    await records.remember(locked.transaction, thread, held.first_id)
    copied = await importing.copy_in(locked, official, held, pair.metadata_filter)
    # A mere copy never adds to the official saver: what that lacks, it removed.
    if not held.is_copy and (held.ours or held.our_slots):
        await _copy_out(pair, locked, await inventory.take(locked, official) if copied else held)
    return Standing.IN_STEP


async def _copy_out(pair: Pair, locked: Locked, held: Inventory) -> None:
    try:
        await exporting.copy_out(locked, pair.official, held)
    except TransferError as error:
        raise BehindError(str(error)) from error
    if pair.marks_copies:
        await locked.transaction.fetch("set_is_copy", locked.thread.key, True)
