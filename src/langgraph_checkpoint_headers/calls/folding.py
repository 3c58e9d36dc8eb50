"""One thread's calls, folded into the arguments of one `write`. Pure: no I/O.

PL/pgSQL prepares each expression anew in every transaction. So what a batch does to its thread's
row is worked out here.
"""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from ..keys import ROOT_KEY, Thread
from ..postgres.statements import as_json
from ..storage.headers import COUNTERS
from ..storage.pending_writes import HALTS
from .write_request import Payload, PutCall, Request, WritesCall

# Without these, a thread's indexed metadata seldom changes.
_CHANGE_AT_EVERY_STEP = frozenset({"source", "step", "parents", COUNTERS})


class Reply(Struct, array_like=True):
    generation: int
    epoch: int | None
    """None if another branch may have extended the chains of what was put."""
    refusal: str | None


decode_reply = msgspec.json.Decoder(Reply).decode


class Write(Struct, gc=False):
    """The arguments of the function, in its order. `write.sql` says what they mean."""

    key: str
    of_tenant: str
    name: str
    new_blobs: str | None = None
    new_headers: str | None = None
    new_entries: str | None = None
    new_writes: str | None = None
    payload: bytes = b""
    known_generation: int | None = None
    known_epoch: int | None = None
    known_tip: str | None = None
    needs_checks: bool = False
    is_doubtful: bool = False
    calls: int = 0
    last_writer: int | None = None
    are_copies: bool = True
    first_at: datetime | None = None
    last_at: datetime | None = None
    head: str | None = None
    token: int | None = None
    has_work: bool | None = None
    written: str | None = None
    halted: str | None = None
    new_metadata: str | None = None


def fold(thread: Thread, requests: Sequence[Request], *, is_doubtful: bool = False) -> Write:
    write = Write(thread.key, thread.tenant, thread.id, is_doubtful=is_doubtful)
    payload = Payload()
    puts: list[PutCall] = []
    writes: list[WritesCall] = []
    blobs, entries = [], []
    for request in requests:
        call = request.call
        write.calls += 1
        call.place, (call.start, call.size) = write.calls, payload.add(request.data)
        write.last_writer = call.run
        write.needs_checks |= call.run is not None
        write.are_copies &= call.is_copy
        if call.at:
            write.first_at = min(write.first_at or call.at, call.at)
            write.last_at = max(write.last_at or call.at, call.at)
        if isinstance(call, PutCall):
            puts.append(call)
            for blob in request.blobs:
                blobs.append((call.group_id, blob.chain, blob.position, *payload.add(blob.data)))
            for entry in request.entries:
                *columns, data = astuple(entry)
                entries.append((call.ns_key, *columns, *(payload.add(data) if data else ())))
        else:
            writes.append(call)
            if call.ns_key == ROOT_KEY:
                write.written = max(write.written or "", call.id)
                if call.outcome & HALTS:
                    write.halted = max(write.halted or "", call.id)

    write.new_blobs, write.new_headers, write.new_entries, write.new_writes = [
        as_json(rows) if rows else None for rows in (blobs, puts, entries, writes)
    ]
    write.payload = payload.joined()
    if puts:
        _add_premises(write, puts)
        _add_head(write, [put for put in puts if put.ns_key == ROOT_KEY])
    write.needs_checks |= write.is_doubtful
    return write


def _add_premises(write: Write, puts: list[PutCall]) -> None:
    """The generation and epoch that the puts rely on, unless it takes more to trust them."""
    generations, epochs = set(), set()
    for put in puts:
        if put.tips or put.transcripts:
            write.needs_checks = True
        if put.counted and put.generation is not None:
            write.known_generation = put.generation
            generations.add(put.generation)
        if put.parent_was_missing or put.parent_stamp or (put.parent_id and put.unvalued):
            write.known_epoch = put.parent_epoch
            epochs.add(put.parent_epoch)
        if put.parent_group == put.group_id and put.parent_epoch is None:
            write.is_doubtful = True
    if None in epochs or len(epochs) > 1 or len(generations) > 1:
        write.needs_checks = True


def _add_head(write: Write, roots: list[PutCall]) -> None:
    roots.sort(key=attrgetter("id"))  # Code points sort as their UTF-8 does.
    write.new_metadata = as_json(
        {
            key: value
            for put in roots
            for key, value in put.metadata.items()
            if key not in _CHANGE_AT_EVERY_STEP
        }
    )
    if not roots:
        return
    head = roots[-1]
    write.head, write.has_work = head.id, head.has_work
    if head.parent_group == head.group_id:
        write.known_tip = head.parent_id
    # A token vouches for a checkpoint that is all in the saver's cache, parent id and sends too.
    if not head.predates_v4 and head.id != head.parent_id:
        write.token = head.stamp ^ head.group_id
