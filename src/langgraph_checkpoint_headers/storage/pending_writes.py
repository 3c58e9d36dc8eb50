"""Pending writes. One row holds one call's writes, and reads settle which value a slot has."""

from collections.abc import Callable, Iterable, Mapping
from zlib import crc32

import msgspec
from langgraph.checkpoint.base import writes_sort_key
from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME, TASKS
from msgspec import Struct
from msgspec.structs import replace

from .. import conventions
from . import envelope
from .groups import Link
from .values import Value

# The bits of a row's outcome, which the database reads for the thread's status.
OUTPUT, INTERRUPTED, FAILED, SENDS, RESUMED = 1, 2, 4, 8, 16
HALTS = INTERRUPTED | FAILED
_OUTCOMES = {
    INTERRUPT: INTERRUPTED,
    ERROR: FAILED,
    TASKS: SENDS | OUTPUT,
    RESUME: RESUMED,
    conventions.ERROR_SOURCE: 0,
}


class Slot(Struct, frozen=True, array_like=True, gc=False):
    index: int
    channel: str
    tag: str
    data: bytes
    link: Link | None = None
    """A large value is stored as a blob, and then `data` is empty."""

    @property
    def value(self) -> Value:
        return Value(self.tag, self.data)


class TaskWrites(Struct, frozen=True, array_like=True):
    namespace: str
    task_id: str
    task_path: str
    slots: list[Slot]

    @property
    def size(self) -> int:
        return sum([slot.link.size if slot.link else len(slot.data) for slot in self.slots])

    @property
    def links(self) -> list[Link]:
        return [slot.link for slot in self.slots if slot.link]

    def with_links(self, links: Mapping[int, Link]) -> TaskWrites:
        """The slots with these numbers give up their bytes."""
        if not links:
            return self
        slots = [
            replace(slot, data=b"", link=links[number]) if number in links else slot
            for number, slot in enumerate(self.slots)
        ]
        return replace(self, slots=slots)

    def with_bytes(self, bytes_of: Callable[[Link], bytes]) -> TaskWrites:
        slots = [replace(s, data=bytes_of(s.link), link=None) if s.link else s for s in self.slots]
        return replace(self, slots=slots)

    @property
    def outcome(self) -> int:
        outcome = 0
        for slot in self.slots:
            # A task that its caller cancelled has not failed: it is still to be run.
            if slot.channel != ERROR or not conventions.CANCELLED.match(slot.data):
                outcome |= _OUTCOMES.get(slot.channel, OUTPUT if slot.index >= 0 else 0)
        return outcome

    @property
    def channel_mask(self) -> int:
        return channel_mask([slot.channel for slot in self.slots])


class SettledWrite(Struct, frozen=True, gc=False):
    task_id: str
    task_path: str
    slot: Slot


_decode = msgspec.msgpack.Decoder(TaskWrites).decode


def seal(writes: TaskWrites, cipher: CipherProtocol | None) -> bytes:
    slots = [
        (s.index, s.channel, s.tag, s.data, *([s.link.fields] if s.link else ()))
        for s in writes.slots
    ]
    described = writes.namespace, writes.task_id, writes.task_path, slots
    return envelope.add_checksum(
        envelope.pack(msgspec.msgpack.encode(described), cipher, is_row=True)
    )


def unseal(stored: bytes, cipher: CipherProtocol | None) -> TaskWrites:
    return _decode(envelope.unseal(stored, cipher))


def settle(calls: Iterable[TaskWrites]) -> list[SettledWrite]:
    """One checkpoint's writes in replay order, given its calls in the order they were made.

    A regular slot keeps its first value, and a negative one reads as its last.
    """
    writes: dict[tuple[str, int], SettledWrite] = {}
    for call in calls:
        for slot in call.slots:
            key = call.task_id, slot.index
            if slot.index < 0 or key not in writes:
                writes[key] = SettledWrite(call.task_id, call.task_path, slot)
    if len(writes) == 1:
        return list(writes.values())
    return sorted(
        writes.values(), key=lambda w: writes_sort_key(w.task_path, w.task_id, w.slot.index)
    )


def channel_mask(channels: Iterable[str]) -> int:
    """A Bloom filter of channel names, so that a history passes over most other rows."""
    mask = 0
    for channel in channels:
        mask |= 1 << crc32(channel.encode()) % 63
    return mask
