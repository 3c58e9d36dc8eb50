"""Deletes and prunes that one saver has done and the other has yet to follow.

A reminder is a pending write in a namespace of its own, in the saver that is being read. So it
outlives the process, and nothing that was removed is copied back.
"""

import secrets
from collections.abc import Iterable
from typing import Literal

from ..keys import Address, Thread, namespace_key
from ..postgres.arguments import as_json
from ..storage.pending_writes import Slot, TaskWrites
from ..threads.locking import Locked
from ..writing.calls import WritesCall
from .inventory import REMINDERS, Inventory
from .official import Official

Action = Literal["delete", "prune"]
KEY = namespace_key(REMINDERS)


def new_id(action: Action, thread: Thread) -> str:
    # The key tells whose thread it was: the official saver knows no tenants.
    return f"{action} {secrets.token_hex(8)} {thread.key}"


def asks(reminders: Iterable[str], action: Action) -> bool:
    return any(each.startswith(action) for each in reminders)


async def leave_ours(locked: Locked, action: Action) -> None:
    writes = TaskWrites(REMINDERS, "", "", [Slot(0, "", "null", b"")])
    address = Address(locked.thread, REMINDERS, KEY, new_id(action, locked.thread))
    at = locked.row["updated_at"]  # It is no activity.
    await locked.write([WritesCall(address=address, codec=locked.scope.codec, task=writes, at=at)])


async def ours(locked: Locked) -> list[str]:
    return [row[0] for row in await locked.fetch("reminders", KEY)] if locked.row["seq"] else []


async def clear_ours(locked: Locked) -> None:
    await locked.fetch("clear_reminders", KEY)


async def theirs(official: Official, thread: Thread) -> list[str]:
    found = await official.fetch("official_reminders", thread.id, REMINDERS)
    return [each for [each] in found if _is_for(each, thread)]


def theirs_in(held: Inventory, thread: Thread) -> list[str]:
    """As `theirs`, with no query."""
    return [each for ns, each, *_ in held.their_sizes if ns == REMINDERS and _is_for(each, thread)]


async def await_another_tenant(official: Official, thread: Thread) -> bool:
    found = await official.fetch("official_reminders", thread.id, REMINDERS)
    return not all(_is_for(each, thread) for [each] in found)


def _is_for(reminder: str, thread: Thread) -> bool:
    return reminder.split()[2:] in ([], [thread.key])


async def clear_theirs(official: Official, thread_id: str, reminders: list[str]) -> None:
    await official.fetch("official_clear_reminders", thread_id, REMINDERS, as_json(reminders))
