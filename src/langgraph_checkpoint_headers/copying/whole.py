"""Copies a thread inside the database, so that the copy stands alone.

It belongs to none of the source's runs, so deleting one of those leaves it whole. Where metadata
names the thread, the copy's names the copy.
"""

from collections.abc import Awaitable, Callable, Mapping
from itertools import batched
from typing import Any

import msgspec
from msgspec.structs import replace

from ..conventions import STEP_KEYS
from ..errors import CheckpointRemovedError, ThreadExistsError
from ..keys import DELETED_RUN, Thread
from ..postgres.arguments import as_json
from ..postgres.database import Transaction
from ..scope import Scope
from ..storage import headers
from ..storage.headers import Header
from ..storage.metadata import searchable
from ..threads import directory, locking, rewrite
from ..threads.locking import Locked

_HEADERS_PER_PAGE = 1_000

Labels = dict[str, Any]
Cut = Callable[[Locked, Labels], Awaitable[Labels]]
"""Takes a part out of the copy before it is committed. It returns what stays of its metadata."""


async def copy(
    scope: Scope,
    source: Thread,
    target: Thread,
    metadata: Mapping[str, Any] | None = None,
    cut: Cut | None = None,
) -> None:
    target.check_writable()
    new, removed = directory.split_metadata(metadata)
    new = searchable(new)
    made: set[int] = set()

    async def attempt(transaction: Transaction) -> None:
        if target.key < source.key:  # In key order, so that two copies cannot wait for each other.
            await locking.lock_or_create(scope, transaction, target)
        original = await locking.lock(scope, transaction, source)
        duplicate = await locking.lock_or_create(scope, transaction, target)
        if duplicate.row["generation"] in made:
            return  # An earlier attempt committed, and only its reply was lost.
        if duplicate.row["seq"]:
            raise ThreadExistsError(
                f"Thread {target.id!r} exists already. Delete it first, or copy to another id."
            )
        if original is None or not original.row["seq"]:
            if cut is not None:
                raise CheckpointRemovedError(f"Thread {source.id!r} does not exist.")
            await locking.drop_if_empty(duplicate, await duplicate.usage())
            return
        await _fill(duplicate, original, {"thread_id": target.id} | new, removed)
        filled = await locking.lock_or_create(scope, transaction, target)
        if filled.row["metadata"] is not None or cut:
            labels = msgspec.json.decode(filled.row["metadata"] or "{}")
            await _label(filled, await cut(filled, labels) if cut else labels, new, removed)
        made.add(filled.row["generation"])

    await scope.database.transact(attempt)


async def _fill(duplicate: Locked, original: Locked, new: Labels, removed: list[str]) -> None:
    """Copy the rows. A checkpoint whose metadata has one of these keys loses it or its value."""
    # In a checkpoint the step's keys are LangGraph's, whatever a label of the same name says.
    new = {key: value for key, value in new.items() if key not in STEP_KEYS}
    removed = [key for key in removed if key not in STEP_KEYS]

    def relabel(header: Header) -> Header:
        own = headers.decode_body(header.body)[1]
        changes = {key: value for key, value in new.items() if key in own}
        return replace(header, body=headers.edit_metadata(header.body, changes, removed))

    place = {
        "new_thread_key": duplicate.thread.key,
        "new_partition_key": duplicate.row["partition_key"],
    }
    await original.fetch("copy_blobs", **place)
    await original.fetch(
        "copy_headers", **place, new_metadata=as_json(new), removed_keys=searchable(removed)
    )
    await original.fetch("copy_transcripts", **place)
    await original.fetch("copy_writes", **place, deleted_run=DELETED_RUN)
    labelled = await original.fetch("headers_with_keys", keys=searchable([*new, *removed]))
    for some in batched(labelled, _HEADERS_PER_PAGE, strict=False):
        found = await rewrite.headers_of(duplicate, {r["stamp"]: r["ns_key"] for r in some})
        await rewrite.replace_headers(duplicate, map(relabel, found))
    await duplicate.transaction.fetch(
        "inherit_thread",
        thread_key=duplicate.thread.key,
        seq=original.row["seq"],
        metadata=original.row["metadata"],
        trimmed_channels=original.row["trimmed_channels"],
    )
    await duplicate.refresh(ends_runs=True, last_chain=original.chains_taken)


async def _label(duplicate: Locked, labels: Labels, new: Labels, removed: list[str]) -> None:
    renamed = {"thread_id": duplicate.thread.id} if "thread_id" in labels else {}
    kept = {key: value for key, value in (labels | renamed | new).items() if key not in removed}
    await duplicate.fetch("set_metadata_of_thread", metadata=as_json(kept))
