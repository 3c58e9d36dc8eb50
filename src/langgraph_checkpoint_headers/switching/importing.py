"""Copies into a locked thread what the official saver has and we lack, and verifies it."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from itertools import groupby
from typing import Any

from msgspec import Struct

from ..caching.cache import DEFAULT_BYTES, Cache
from ..checkpoints import listing
from ..conventions import has_work_left
from ..errors import TransferError
from ..keys import Address, check_checkpoint_id, namespace_key
from ..old_formats import METADATA_WRITES
from ..paging import PAGE_BYTES
from ..storage import headers, metadata
from ..storage.headers import EXTRAS
from ..storage.pending_writes import Slot, TaskWrites
from ..storage.values import Value
from ..threads import rewrite
from ..threads.locking import Locked
from ..writing.calls import AnyCall, PutCall, WritesCall
from . import inventory, records, translation
from .inventory import Inventory, digest
from .official import Official
from .official_rows import CheckpointKey, SlotKey, Stored, StoredWrite

_CALLS_PER_BATCH = 500
_Digests = dict[str, int]


class SourceChangedError(TransferError):
    def __init__(self) -> None:
        super().__init__("It was pruned or deleted in the source while it was copied.")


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
    if locked.row["seq"] and held.is_empty_here:
        # `write` makes a copy only of a thread that has had no call. Making an empty thread counts
        # as one, and without this a later delete in the official saver would be undone.
        await records.mark_copy(locked, is_copy=True)
    checkpoints, slots = held.to_import()
    if not checkpoints and not slots:
        return 0
    copying = _Copying(
        locked, metadata_filter, {key: each.moment for key, each in held.theirs.items()}
    )
    thread_id, cache = locked.thread.id, Cache(DEFAULT_BYTES)
    # Ids sort by time. In that order, each value can be stored as an edit of the one before it.
    puts = official.checkpoints(thread_id, dict(sorted(checkpoints.items(), key=_by_id)))
    writes = official.writes(thread_id, dict(sorted(slots.items(), key=_by_id)))
    batch: list[AnyCall] = []
    size = 0
    async for call in copying.in_order(puts, writes):
        if batch and (size + call.size > PAGE_BYTES or len(batch) == _CALLS_PER_BATCH):
            await locked.write(batch, cache)
            batch, size = [], 0
        batch.append(call)
        size += call.size
    if batch:
        await locked.write(batch, cache)

    still_there = (await official.contents(thread_id)).index
    if not checkpoints.keys() <= still_there.keys() or len(copying.written) < len(slots):
        raise SourceChangedError
    await locked.refresh()
    await _verify(locked, copying.digests, copying.written)
    return len(checkpoints) + len(slots)


def _by_id(item: tuple[tuple[Any, ...], object]) -> tuple[Any, ...]:
    return item[0][1], item[0]


class _Copying:
    """Makes calls of the official saver's rows, and notes what reading them back must give."""

    def __init__(
        self,
        locked: Locked,
        metadata_filter: MetadataFilter,
        times: dict[CheckpointKey, datetime | None],
    ) -> None:
        self.digests: dict[CheckpointKey, tuple[bytes, _Digests]] = {}
        self.written: dict[SlotKey, int] = {}
        self._thread, self._codec = locked.thread, locked.scope.codec
        self._metadata_filter, self._times = metadata_filter, times
        self._last_active = max(filter(None, times.values()), default=None)

    async def in_order(
        self, checkpoints: AsyncIterator[list[Stored]], writes: AsyncIterator[list[StoredWrite]]
    ) -> AsyncIterator[AnyCall]:
        """The calls in the order that a run made them.

        A task's writes come after the checkpoints of any subgraph that the task called.
        """
        waiting: dict[str, list[WritesCall]] = {}

        def take(namespace: str) -> list[WritesCall]:
            inside = sorted([name for name in waiting if name.startswith(namespace)], reverse=True)
            return [call for name in inside for call in waiting.pop(name)]

        async for call in self._by_id(checkpoints, writes):
            if isinstance(call, WritesCall):
                waiting.setdefault(call.address.namespace, []).append(call)
                continue
            for each in take(call.address.namespace):
                yield each
            yield call
        for each in take(""):
            yield each

    async def _by_id(
        self, checkpoints: AsyncIterator[list[Stored]], writes: AsyncIterator[list[StoredWrite]]
    ) -> AsyncIterator[AnyCall]:
        """Each checkpoint is followed by its pending writes."""
        puts = (stored async for page in checkpoints for stored in page)
        stored = await anext(puts, None)
        async for page in writes:
            for (key, _), task in groupby(page, lambda each: (each.checkpoint, each.task_id)):
                while stored and stored.key[1] <= key[1]:
                    yield self._put(stored)
                    stored = await anext(puts, None)
                yield self._writes(list(task))
        while stored:
            yield self._put(stored)
            stored = await anext(puts, None)

    def _put(self, stored: Stored) -> PutCall:
        codec = self._codec
        values = translation.values_of(stored, codec)
        has_work = has_work_left(
            stored.checkpoint, values, lambda name: translation.shape_of(values[name], codec)
        )
        fields, extras = headers.split_fields(stored.checkpoint)
        if extras:
            values[EXTRAS] = codec.dump(EXTRAS, extras)
        kept = self._metadata_filter.apply(stored.metadata)
        if "writes" in kept:
            values[METADATA_WRITES] = codec.dump("writes", kept.pop("writes"))
        address, at = self._place_and_time(stored.key)
        put = PutCall.of(
            address,
            stored.parent_id,
            fields,
            kept,
            codec,
            has_work=has_work,
            values=values,
            at=at,
            is_copy=True,
        )
        self.digests[stored.key] = _digests(stored.parent_id, put.body, values)
        return put

    def _writes(self, task: list[StoredWrite]) -> WritesCall:
        slots = []
        for write in task:
            value = translation.from_blob((write.slot.tag, write.slot.data), self._codec)
            slots.append(Slot(write.slot.index, write.slot.channel, value.tag, value.data))
            self.written[write.key] = digest(value)
        last = task[-1]
        address, at = self._place_and_time(last.checkpoint)
        writes = TaskWrites(address.namespace, last.task_id, last.task_path, slots)
        return WritesCall(address=address, codec=self._codec, task=writes, at=at, is_copy=True)

    def _place_and_time(self, key: CheckpointKey) -> tuple[Address, datetime | None]:
        namespace, checkpoint_id = key
        address = Address(
            self._thread, namespace, namespace_key(namespace), check_checkpoint_id(checkpoint_id)
        )
        return address, self._times.get(key) or self._last_active


def _digests(
    parent_id: str | None, body: bytes, values: Mapping[str, Value]
) -> tuple[bytes, _Digests]:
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
        found[header.namespace, header.id] = _digests(header.parent_id, header.body, loaded.values)
    slots = {key: digest(slot) async for key, slot in inventory.slots_of(locked) if key in written}
    if found != expected or slots != written:
        raise TransferError("It read back differently from the source, and was not kept.")
