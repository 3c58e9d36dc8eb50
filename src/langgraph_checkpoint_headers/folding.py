"""One thread's calls, folded into the arguments of one `write`. Pure: no I/O.

PL/pgSQL prepares each expression anew in every transaction. So what a batch does to its thread's
row is worked out here, where it costs a tenth as much.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from .calls import Payload, PutCall, Request, WritesCall
from .headers import COUNTERS
from .keys import ROOT_KEY, Thread
from .statements import as_json
from .tasks import HALTS

# Without these, a thread's indexed metadata seldom changes.
_CHANGE_AT_EVERY_STEP = frozenset({"source", "step", "parents", COUNTERS})


class Reply(Struct, array_like=True):
    generation: int
    epoch: int | None
    """None if another branch may have extended the chains of what was put."""
    refusal: str | None


decode_reply = msgspec.json.Decoder(Reply).decode


def arguments(
    thread: Thread, requests: Sequence[Request], *, is_doubtful: bool = False
) -> tuple[tuple[Any, ...], int]:
    """Also returns the payload's size. With `is_doubtful`, `write` looks for rows in the way."""
    payload = Payload()
    puts: list[PutCall] = []
    writes: list[WritesCall] = []
    blobs, entries, times = [], [], []
    are_copies, needs_checks = True, False
    written = halted = None
    for place, request in enumerate(requests, 1):
        call = request.call
        call.place, (call.start, call.size) = place, payload.add(request.data)
        are_copies &= call.is_copy
        needs_checks |= call.run is not None
        if call.at:
            times.append(call.at)
        if isinstance(call, PutCall):
            puts.append(call)
            for blob in request.blobs:
                blobs.append((call.group_id, blob.chain, blob.position, *payload.add(blob.data)))
            for entry in request.entries:
                *columns, data = msgspec.structs.astuple(entry)
                entries.append((call.ns_key, *columns, *(payload.add(data) if data else ())))
            is_doubtful |= call.parent_group == call.group_id and call.parent_epoch is None
        else:
            writes.append(call)
            if call.ns_key == ROOT_KEY:
                written = max(written or "", call.id)
                halted = max(halted or "", call.id) if call.outcome & HALTS else halted

    generation, epoch, are_known = _premises(puts)
    tip, head, token, has_work, metadata = _new_head(puts)
    return (
        thread.key, thread.tenant, thread.id,
        *[as_json(rows) if rows else None for rows in (blobs, puts, entries, writes)],
        payload.joined(),
        generation, epoch, tip, needs_checks or is_doubtful or not are_known, is_doubtful,
        len(requests), call.run, are_copies, *((min(times), max(times)) if times else (None, None)),
        head, token, has_work, written, halted, metadata,
    ), payload.size  # fmt: skip


def _premises(puts: list[PutCall]) -> tuple[int | None, int | None, bool]:
    """The generation and epoch that the puts rely on, and whether nothing else needs a check."""
    generations, epochs = set(), set()
    for put in puts:
        if put.tips or put.transcripts:
            return None, None, False
        if put.counted and put.generation is not None:
            generations.add(put.generation)
        if put.parent_was_missing or put.parent_stamp or (put.parent_id and put.unvalued):
            epochs.add(put.parent_epoch)
    if None in epochs or len(epochs) > 1 or len(generations) > 1:
        return None, None, False
    return next(iter(generations), None), next(iter(epochs), None), True


def _new_head(
    puts: list[PutCall],
) -> tuple[str | None, str | None, int | None, bool | None, str | None]:
    """The tip whose chains the greatest root put extends, its id, token and `has_work`, and what
    the puts add to the thread's metadata."""
    roots = [put for put in puts if put.ns_key == ROOT_KEY]
    if not roots:
        return None, None, None, None, "{}" if puts else None
    roots.sort(key=attrgetter("id"))  # Code points sort as their UTF-8 does.
    metadata = {
        key: value
        for put in roots
        for key, value in put.metadata.items()
        if key not in _CHANGE_AT_EVERY_STEP
    }
    head = roots[-1]
    tip = head.parent_id if head.parent_group == head.group_id else None
    # A token vouches for a checkpoint that is all in the saver's cache, parent id and sends too.
    token = None if head.predates_v4 or head.id == head.parent_id else head.stamp ^ head.group_id
    return tip, head.id, token, head.has_work, as_json(metadata)
