"""Deletes and prunes that one saver has done and the other has yet to follow.

A shadow removes a thread from the saver that is being read, and leaves a reminder there: a pending
write in a namespace of its own. The next repair does the same in the other saver, and clears the
reminder. Without it, that repair would copy back what was removed.

"Ours" are the reminders that the new saver holds, and "theirs" those in the official saver.
"""

import secrets
from collections.abc import Iterable
from typing import Literal

from ..keys import Address, Thread, namespace_key
from ..postgres.arguments import as_json
from ..postgres.database import Transaction
from ..prune import policy
from ..scope import Scope
from ..storage.pending_writes import Slot, TaskWrites
from ..threads import locking
from ..threads.locking import Locked
from ..writing.calls import WritesCall
from .inventory import REMINDERS, Inventory
from .official import Official
from .old_saver import OldSaver

Action = Literal["delete", "prune"]
KEY = namespace_key(REMINDERS)


async def remove_in_new(scope: Scope, thread: Thread, action: Action) -> None:
    """Delete or prune a thread in the new saver, and leave a reminder there."""

    async def remove(transaction: Transaction) -> None:
        locked = await locking.lock_or_create(scope, transaction, thread)
        if action == "delete":
            locked = await locking.empty(locked)
        else:
            await policy.keep_latest(locked)
        writes = TaskWrites(REMINDERS, "", "", [Slot(0, "", "null", b"")])
        address = Address(thread, REMINDERS, KEY, _new_id(action, thread))
        at = locked.row["updated_at"]  # A reminder must not put off the thread's expiry.
        await locked.write([WritesCall(address=address, codec=scope.codec, task=writes, at=at)])

    await scope.database.transact(remove)


async def remove_in_old(old: OldSaver, thread: Thread, action: Action) -> None:
    """Delete or prune a thread in the official saver, and leave a reminder there."""
    if action == "prune":
        await old.aprune([thread.id])
    name = "official_remind" if action == "prune" else "official_delete_and_remind"
    await old.official.fetch(
        name, thread_id=thread.id, namespace=REMINDERS, reminder=_new_id(action, thread)
    )


def _new_id(action: Action, thread: Thread) -> str:
    # The official saver has no tenants, so the thread's key says whose thread was removed.
    return f"{action} {secrets.token_hex(8)} {thread.key}"


def asks(reminders: Iterable[str], action: Action) -> bool:
    return any(each.startswith(action) for each in reminders)


async def ours(locked: Locked) -> list[str]:
    found = await locked.fetch("reminders", ns_key=KEY) if locked.row["seq"] else []
    return [each for [each] in found]


async def clear_ours(locked: Locked) -> None:
    await locked.fetch("clear_reminders", ns_key=KEY)


async def theirs(official: Official, thread: Thread) -> list[str]:
    found = await official.fetch("official_reminders", thread_id=thread.id, namespace=REMINDERS)
    return [each for [each] in found if _is_for(each, thread)]


def theirs_in(held: Inventory, thread: Thread) -> list[str]:
    """As `theirs`, with no query."""
    return [each for ns, each, *_ in held.their_sizes if ns == REMINDERS and _is_for(each, thread)]


async def has_another_tenants(official: Official, thread: Thread) -> bool:
    found = await official.fetch("official_reminders", thread_id=thread.id, namespace=REMINDERS)
    return not all(_is_for(each, thread) for [each] in found)


def _is_for(reminder: str, thread: Thread) -> bool:
    """An early version left the key out of the id. Such a reminder is for every tenant."""
    return reminder.split()[2:] in ([], [thread.key])


async def clear_theirs(official: Official, thread_id: str, reminders: list[str]) -> None:
    await official.fetch(
        "official_clear_reminders",
        thread_id=thread_id,
        namespace=REMINDERS,
        reminders=as_json(reminders),
    )
