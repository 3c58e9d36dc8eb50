"""Copies into a locked thread what the official saver has and we lack, and verifies it."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any

from msgspec import Struct

from ..calls import write_request
from ..calls.write_request import Request
from ..checkpoints import listing
from ..errors import TransferError
from ..keys import check_checkpoint_id, namespace_key, random_token, run_key
from ..paging import in_thread_if_heavy
from ..storage import headers, metadata
from ..storage.groups import Plan, State
from ..storage.headers import EXTRAS, Header
from ..storage.pending_writes import Slot, TaskWrites
from ..storage.values import Codec, Value
from ..storage.work_left import has_work_left
from ..threads import rewrite
from ..threads.locking import Locked
from . import inventory, translation
from .inventory import Inventory, digest
from .official import CheckpointKey, Official, SlotKey, Stored, StoredWrite

_Digests = dict[str, int]


class SourceChangedError(TransferError):
    """The thread was pruned or deleted while it was being read."""


class MetadataFilter(Struct):
    """Leaves out the names that may be credentials, but for those in `keep`, and notes them."""

    keep: frozenset[str] = frozenset()
    dropped: set[str] = set()

    def apply(self, given: dict[str, Any]) -> dict[str, Any]:
        kept, dropped = metadata.split_imported(given, self.keep)
        self.dropped.update(dropped)
        return kept


async def copy_in(
    locked: Locked, official: Official, held: Inventory, metadata_filter: MetadataFilter
) -> int:
    """Return how many checkpoints and pending writes were copied."""
    checkpoints, slots = held.to_import()
    if not checkpoints and not slots:
        return 0
    thread_id, codec = locked.thread.id, locked.scope.codec
    times = {key: each.moment for key, each in held.theirs.items()}
    last_active = max(filter(None, times.values()), default=None)

    encoder = _Encoder(codec, metadata_filter)
    async for page in official.checkpoints(thread_id, checkpoints):
        size = sum(checkpoints[each.key].size for each in page)
        requests = await in_thread_if_heavy(size, partial(encoder.encode, page))
        await _store(locked, requests, [times[each.key] or last_active for each in page])

    written: dict[SlotKey, int] = {}
    async for writes in official.writes(thread_id, slots):
        requests, moments = [], []
        for (key, _), task in groupby(writes, lambda each: (each.checkpoint, each.task_id)):
            requests.append(_writes_request(list(task), codec, written))
            moments.append(times.get(key) or last_active)
        await _store(locked, requests, moments)

    still_there = await official.index(thread_id)
    if not checkpoints.keys() <= still_there.keys() or len(written) < len(slots):
        raise SourceChangedError("It was pruned or deleted in the source while it was copied.")
    await _verify(locked, encoder.digests, written)
    return len(checkpoints) + len(slots)


class _Encoder:
    """Stores each checkpoint as an edit of the one before it in its namespace."""

    def __init__(self, codec: Codec, metadata_filter: MetadataFilter) -> None:
        self.digests: dict[CheckpointKey, tuple[bytes, _Digests]] = {}
        self._codec = codec
        self._metadata_filter = metadata_filter
        self._last: tuple[str, State] | None = None

    def encode(self, page: list[Stored]) -> list[Request]:
        return list(map(self._request, page))

    def _request(self, stored: Stored) -> Request:
        codec, (namespace, checkpoint_id) = self._codec, stored.key
        values = translation.values_of(stored, codec)
        has_work = has_work_left(
            stored.checkpoint, values, lambda name: translation.shape_of(values[name], codec)
        )
        fields, extras = headers.split_fields(stored.checkpoint)
        if extras:
            values[EXTRAS] = codec.dump(EXTRAS, extras)
        kept = self._metadata_filter.apply(stored.metadata)
        body = headers.encode_body(fields, kept, codec)

        before = self._last[1] if self._last and self._last[0] == namespace else None
        state, blobs = Plan(before, values, codec.cipher).pack()
        self._last = namespace, state
        self.digests[stored.key] = _digests(stored.parent_id, body, values)
        header = Header(
            namespace, namespace_key(namespace), check_checkpoint_id(checkpoint_id),
            stored.parent_id, random_token(), state.group_id, state.manifest, None, body,
        )  # fmt: skip
        call, sealed = write_request.put_call(header, metadata.searchable(kept))
        call.run_key, call.has_work = run_key(kept.get("run_id")), has_work
        call.predates_v4 = headers.predates_v4(fields)
        return Request(call, sealed, blobs)


def _writes_request(task: list[StoredWrite], codec: Codec, written: dict[SlotKey, int]) -> Request:
    slots = []
    for write in task:
        value = translation.from_blob((write.slot.tag, write.slot.data), codec)
        slots.append(Slot(write.slot.index, write.slot.channel, value.tag, value.data))
        written[write.key] = digest(value)
    last = task[-1]
    namespace, checkpoint_id = last.checkpoint
    writes = TaskWrites(namespace, last.task_id, last.task_path, slots)
    return write_request.writes_request(
        namespace_key(namespace), checkpoint_id, writes, codec.cipher
    )


async def _store(
    locked: Locked, requests: list[Request], moments: Iterable[datetime | None]
) -> None:
    for request, moment in zip(requests, moments, strict=True):
        request.call.at, request.call.is_copy = moment, True
    if requests and (refusal := await locked.write(requests)):
        raise TransferError(f"The database refused a part of it: {refusal}.")


def _digests(parent_id: str | None, body: bytes, values: dict[str, Any]) -> tuple[bytes, _Digests]:
    header = digest(Value(parent_id or "", body)).to_bytes(16)
    return header, {name: digest(value) for name, value in values.items()}


async def _verify(
    locked: Locked,
    expected: dict[CheckpointKey, tuple[bytes, _Digests]],
    written: dict[SlotKey, int],
) -> None:
    """Read back what was stored, before it is committed."""
    stored = [h for h in await rewrite.headers_of(locked) if (h.namespace, h.id) in expected]
    found = {}
    async for loaded in listing.load_all(locked.scope, locked.transaction, locked.thread, stored):
        header = loaded.header
        values = {name: held.value for name, held in loaded.state.channels.items()}
        found[header.namespace, header.id] = _digests(header.parent_id, header.body, values)
    slots = await inventory.slot_digests(locked)
    if found != expected or any(
        slots.get(key, [None])[-1] != each for key, each in written.items()
    ):
        raise TransferError("It read back differently from the source, and was not kept.")
