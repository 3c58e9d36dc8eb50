"""The questions that wait in many threads, read without any of their state."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.serde.types import INTERRUPT
from msgspec.structs import replace

from .. import conventions
from ..errors import DamagedDataError
from ..keys import ROOT_KEY, Address, Thread
from ..postgres.arguments import as_json
from ..postgres.database import Queryable
from ..reading.read_reply import Reading, ReadReply
from ..scope import Scope
from ..storage import pending_writes
from ..storage.pending_writes import TaskWrites

_PART = "the interrupts"


async def waiting(
    scope: Scope, session: Queryable, threads: Sequence[Thread]
) -> dict[str, tuple[Any, ...]]:
    """By thread id. It takes one statement, and one more if some are stored as edits."""
    if not threads:
        return {}
    with suppress(DamagedDataError):  # A prune may have moved the blobs between the two.
        return await _waiting(scope, session, threads)
    return await _waiting(scope, session, threads)


async def _waiting(
    scope: Scope, session: Queryable, threads: Sequence[Thread]
) -> dict[str, tuple[Any, ...]]:
    codec = scope.codec
    by_key = {thread.key: thread for thread in threads}
    asked: dict[Address, list[tuple[int | None, TaskWrites]]] = defaultdict(list)
    requests: dict[str, dict[str, list[object]]] = defaultdict(lambda: {"places": []})
    blobs: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
    rows = await session.fetch("waiting_questions", thread_keys=[*by_key])
    for key, head_id, group_id, data, blob_info, blob in rows:
        address = Address(by_key[key.hex], "", ROOT_KEY, head_id)
        with Reading(address, _PART):
            task = pending_writes.unseal(data, codec.cipher)
        if task.task_path.startswith(conventions.CALLED_TASK):
            continue
        task = replace(task, slots=[slot for slot in task.slots if slot.channel == INTERRUPT])
        asked[address].append((group_id, task))
        if blob is not None:
            blobs[key.hex].append((blob_info, blob))
        elif task.links:
            requests[key.hex]["places"] += [(group_id, *link.place) for link in task.links]

    if requests:
        for key, info, data in await session.fetch("blobs_of_threads", requests=as_json(requests)):
            blobs[key].append((info, data))

    found = {}
    for address, tasks in asked.items():
        thread, calls = address.thread, [task for _, task in tasks]
        if any(task.links for task in calls):
            calls = ReadReply(thread, blobs[thread.key], codec.cipher).resolve(address, tasks)
        with Reading(address, _PART):
            values = [codec.load(write.slot.value) for write in pending_writes.settle(calls)]
        found[thread.id] = tuple(
            [each for value in values for each in (value if type(value) is list else [value])]
        )
    return found
