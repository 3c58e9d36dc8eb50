"""Copies a thread inside the database, so that the copy stands alone.

It belongs to none of the source's runs, so deleting one of those leaves it whole. Where metadata
names the thread, the copy's names the copy.
"""

from msgspec.structs import replace

from ..calls.scope import Scope
from ..errors import ThreadExistsError
from ..keys import DELETED_RUN, Thread
from ..paging import batches
from ..postgres.database import Transaction
from ..storage.headers import edit_metadata
from . import locking, rewrite
from .locking import Locked

_HEADERS_PER_PAGE = 1_000


async def copy(scope: Scope, source: Thread, target: Thread) -> None:
    target.check_writable()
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
        if original is None or not original.row["seq"] or source == target:
            await locking.drop_if_empty(duplicate, await duplicate.usage())
            return
        await _fill(duplicate, original)
        made.add((await locking.lock_or_create(scope, transaction, target)).row["generation"])

    await scope.database.transact(attempt)


async def _fill(duplicate: Locked, original: Locked) -> None:
    target = duplicate.thread
    place = target.key, duplicate.row["partition_key"]
    await original.fetch("copy_blobs", *place)
    await original.fetch("copy_headers", *place, target.id)
    await original.fetch("copy_transcripts", *place)
    await original.fetch("copy_writes", *place, DELETED_RUN)
    for some in batches(await duplicate.fetch("headers_that_name_a_thread"), _HEADERS_PER_PAGE):
        found = await rewrite.headers_of(duplicate, {r["stamp"]: r["ns_key"] for r in some})
        renamed = (replace(h, body=edit_metadata(h.body, {"thread_id": target.id})) for h in found)
        await rewrite.replace_headers(duplicate, renamed)
    inherited = (original.row[name] for name in ("seq", "metadata", "trimmed_channels"))
    await duplicate.transaction.fetch("inherit_thread", target.key, *inherited, target.id)
    await duplicate.refresh(ends_runs=True, last_chain=original.row["last_chain"])
