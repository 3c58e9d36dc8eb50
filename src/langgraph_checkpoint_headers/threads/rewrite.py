"""Reads a locked thread's rows and writes them again: smaller, or under another key."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..calls import read_reply, write_request
from ..calls.scope import Scope
from ..calls.write_request import Payload
from ..checkpoints import listing
from ..keys import Address, Thread
from ..paging import PAGE_BYTES, in_thread_if_heavy, pages
from ..postgres.database import Transaction
from ..postgres.statements import as_json, as_texts
from ..storage import envelope, pending_writes
from ..storage.groups import Plan, State
from ..storage.headers import Header
from ..storage.pending_writes import TaskWrites
from . import locking
from .locking import Locked

_ROWS_PER_PAGE = 1_000


class StoredWrites(Struct, frozen=True):
    ns_key: int
    checkpoint_id: str
    call_id: int
    run_key: str | None
    writes: TaskWrites
    size: int
    """As it is stored."""


async def headers_of(locked: Locked, wanted: Mapping[int, int] | None = None) -> list[Header]:
    """By namespace and id: all, or those whose stamps `wanted` maps to their namespace keys."""
    named = (None, None) if wanted is None else (as_texts(wanted), as_texts(wanted.values()))
    found = await locked.fetch("read_headers", *named)
    return read_reply.Rows(locked.thread, found, None).headers


async def writes_of(
    locked: Locked, checkpoints: list[str] | None = None, channel_mask: int = -1
) -> AsyncIterator[StoredWrites]:
    """The rows of these checkpoints, each named "ns_key id", or all, in the order of storing."""
    if checkpoints == []:
        return
    index = await locked.fetch("index_writes", checkpoints, channel_mask)
    for page in pages(index, lambda row: row["size"], _ROWS_PER_PAGE):
        keys = as_json([(row["ns_key"], row["checkpoint_id"], row["call_id"]) for row in page])
        for row, [data] in zip(page, await locked.fetch("read_calls", keys), strict=True):
            ns_key, checkpoint_id, call_id, run_key, size = row
            address = Address(locked.thread, "", ns_key, checkpoint_id)
            with read_reply.Reading(address, "the pending writes"):
                writes = pending_writes.unseal(data, locked.scope.codec.cipher)
            run = run_key and run_key.hex
            yield StoredWrites(ns_key, checkpoint_id, call_id, run, writes, size)


async def replace_writes(locked: Locked, changed: Iterable[StoredWrites]) -> int:
    """A row with no slots is deleted. Return how many bytes that freed."""
    freed = 0
    for page in pages(changed, lambda row: row.writes.size, _ROWS_PER_PAGE):
        payload = Payload()
        described = {}
        for row in page:
            task = row.writes
            stored = payload.add(pending_writes.seal(task, locked.scope.codec.cipher))
            counts = len(task.slots), task.outcome, task.channel_mask
            described[row.call_id] = row.run_key, *counts, *stored
            freed += row.size - (stored[1] if task.slots else 0)
        await locked.fetch("replace_writes", as_json(described), payload.joined())
    return freed


async def replace_headers(locked: Locked, changed: Iterable[Header]) -> None:
    for page in pages(changed, lambda header: len(header.body), _ROWS_PER_PAGE):
        payload = Payload()
        described = {}
        for header in page:
            manifest, body = write_request.seal_header(header)
            links = header.parent_id, header.group_id, manifest, header.serves
            described[header.stamp] = *links, *payload.add(body)
        ns_keys = as_texts(header.ns_key for header in page)
        await locked.fetch("replace_headers", as_json(described), payload.joined(), ns_keys)


async def regroup(locked: Locked, moving: Sequence[Header], staying: Sequence[Header] = ()) -> int:
    """Store the values of `moving` in new groups, and drop all others but those of `staying`.

    Return how many bytes of blobs that freed.
    """
    added = 0
    wanted = {(header.ns_key, header.id): header for header in moving}
    moved: list[Header] = []
    state: State | None = None
    blob_rows: list[tuple[int, ...]] = []
    payload = Payload()
    async for loaded in listing.load_all(locked.scope, locked.transaction, locked.thread, moving):
        header = wanted[loaded.header.ns_key, loaded.header.id]
        values = {name: loaded.state.channels[name].value for name in header.manifest}
        follows = bool(moved) and moved[-1].ns_key == header.ns_key
        plan = Plan(state if follows else None, values, locked.scope.codec.cipher)
        state, blobs = await in_thread_if_heavy(plan.bytes_to_pack, plan.pack)
        moved.append(replace(header, group_id=state.group_id, manifest=state.manifest))
        blob_rows += [(state.group_id, b.chain, b.position, *payload.add(b.data)) for b in blobs]
        if payload.size > PAGE_BYTES or len(moved) == len(moving):
            await locked.fetch("insert_blobs", as_json(blob_rows), payload.joined())
            added += payload.size
            blob_rows, payload = [], Payload()
    await replace_headers(locked, moved)
    groups = as_texts(header.group_id for header in (*moved, *staying))
    [[deleted]] = await locked.fetch("delete_other_groups", groups)
    return int(deleted) - added


async def rekey(
    scope: Scope, thread: Thread, *, include_clear: bool = False, dry_run: bool = False
) -> bool:
    """Write all of a thread's state again, under the cipher's current key.

    A thread that is all in clear may belong to an application that has no key, and could not read
    it afterwards. Unless `include_clear`, it is left as it is, and the result is False.
    """
    cipher = scope.codec.cipher

    async def rewrite(transaction: Transaction) -> bool:
        locked = await locking.lock(scope, transaction, thread)
        if locked is None:
            return True
        if not include_clear and not (await locked.fetch("is_encrypted"))[0][0]:
            return False
        await regroup(locked, await headers_of(locked))

        waiting: list[StoredWrites] = []
        size = 0
        async for row in writes_of(locked):
            waiting.append(row)
            size += row.writes.size
            if size > PAGE_BYTES:
                await replace_writes(locked, waiting)
                waiting, size = [], 0
        await replace_writes(locked, waiting)

        for ns_key, name, _, _ in await locked.fetch("transcript_forks"):
            payload = Payload()
            with read_reply.Reading(Address(thread, "", ns_key, None), f"transcript {name!r}"):
                described = {
                    seq: payload.add(envelope.seal(envelope.unseal(data, cipher), cipher))
                    for seq, data in await locked.fetch("read_entries", ns_key, name)
                }
            await locked.fetch(
                "replace_entries", ns_key, name, as_json(described), payload.joined()
            )
        await locked.fetch("refresh_thread", False, None)
        return True

    return await scope.database.transact(rewrite, commit=not dry_run)
