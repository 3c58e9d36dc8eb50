"""Tells cheaply whether two savers agree on a thread, and makes them agree if not."""

import base64
from collections.abc import Awaitable, Callable

import msgspec
from langgraph.checkpoint.base import WRITES_IDX_MAP
from msgspec import Struct

from .. import prune, tasks, threads
from ..database import Transaction
from ..errors import TransferError
from ..keys import Thread
from ..store import Scope
from . import exporting, importing, inventory, reminders, translation
from .inventory import REMINDERS, digest
from .official import Official

_SPECIAL_CHANNELS = tasks.channel_mask(WRITES_IDX_MAP)


class BehindError(TransferError):
    """Our side is complete, and the official saver could not be brought up to it."""


class Pair(Struct, frozen=True):
    scope: Scope
    official: Official
    prune_old: Callable[[str, str], Awaitable[None]]
    reads_old: bool


async def agree(pair: Pair, thread: Thread, checkpoint_id: str | None) -> bool:
    """Compare which checkpoints and tasks each has, and their latest interrupts and resumes."""
    database, codec = pair.scope.store.database, pair.scope.codec
    oldest, fingerprint, recent, specials = "", "0 0", "", {}
    for facts in await database.fetch("thread_facts", thread.key):
        if pair.reads_old and not facts["is_copy"]:
            return False
        recent = min(facts["head_id"] or "", checkpoint_id or facts["head_id"] or "")
        [[oldest, fingerprint, calls]] = await database.fetch(
            "fingerprint", thread.key, facts["partition_key"], facts["is_trimmed"], reminders.KEY,
            recent, _SPECIAL_CHANNELS,
        )  # fmt: skip
        for hung_on, stored in map(msgspec.json.decode, calls):
            call = tasks.unseal(base64.b64decode(stored), codec.cipher)
            for slot in call.slots:
                if slot.index < 0:
                    specials[call.namespace, hung_on, call.task_id, slot.index] = digest(slot)
    found = await pair.official.fetch("official_fingerprint", thread.id, REMINDERS, oldest, recent)
    return [row[5] for row in found if row[0] is None] == [fingerprint] and specials == {
        tuple(row[:4]): digest(translation.from_blob((row[5], row[6]), codec))
        for row in found
        if row[0] is not None
    }


async def repair(pair: Pair, thread: Thread) -> None:
    """Finish pending removals, then give each side what it lacks. Our lock orders all repairs."""
    scope, official = pair.scope, pair.official

    async def merge(transaction: Transaction) -> tuple[list[str], Exception | None]:
        locked = await threads.claim(scope, transaction, thread)
        if for_old := await reminders.ours(locked):
            strategy = "delete" if reminders.asks(for_old, "delete") else "keep_latest"
            try:
                await pair.prune_old(thread.id, strategy)
            except TransferError as error:
                raise BehindError(str(error)) from error
            await reminders.clear_ours(locked)
        for_us = await reminders.theirs(official, thread.id)
        if reminders.asks(for_us, "delete"):
            locked = await threads.empty(locked)
        elif for_us:
            await prune.keep_latest(locked)
            locked = await threads.claim(scope, transaction, thread)

        held = await inventory.take(locked, official)
        # A mere copy never adds to the saver that is being read: what that lacks, it removed.
        is_copy = pair.reads_old and (locked.row["is_copy"] or not locked.row["seq"])
        if is_copy and held.ours and not held.has_common_history:
            locked = await threads.empty(locked)
            held = await inventory.take(locked, official)
        if await importing.copy_in(locked, official, held) and not is_copy:
            held = await inventory.take(locked, official)
        failure = None
        try:
            if not is_copy:
                await exporting.copy_out(locked, official, held)
        except TransferError as error:
            if pair.reads_old:
                raise
            failure = error
        if pair.reads_old:
            await transaction.fetch("mark_copy", thread.key)
        await threads.drop_if_empty(locked, await locked.usage())
        return for_us, failure

    followed, failure = await scope.store.database.transact(merge)
    if followed:
        await reminders.clear_theirs(official, thread.id, followed)
    if failure is not None:
        raise BehindError(str(failure)) from failure
