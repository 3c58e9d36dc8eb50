"""Pending writes. One row holds one call's writes, and reads settle which value a slot has."""

from collections.abc import Iterable
from zlib import crc32

import msgspec
from langgraph.checkpoint.base import writes_sort_key
from langgraph.checkpoint.serde.base import CipherProtocol
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, TASKS
from msgspec import Struct

from . import envelope
from .values import Value

# The bits of a row's outcome, which the database functions read for the thread's status.
_OUTPUT = 1
_OUTCOMES = {INTERRUPT: 2, ERROR: 4, TASKS: 8 | _OUTPUT, "__error_source_node__": 0}
HALTS = _OUTCOMES[INTERRUPT] | _OUTCOMES[ERROR]


class Slot(Struct, frozen=True, array_like=True, gc=False):
    index: int
    channel: str
    tag: str
    data: bytes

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
        return sum(len(slot.data) for slot in self.slots)

    @property
    def outcome(self) -> int:
        outcome = 0
        for slot in self.slots:
            outcome |= _OUTCOMES.get(slot.channel, _OUTPUT if slot.index >= 0 else 0)
        return outcome

    @property
    def channel_mask(self) -> int:
        return channel_mask(slot.channel for slot in self.slots)


class Write(Struct, frozen=True, gc=False):
    task_id: str
    task_path: str
    slot: Slot

    @property
    def key(self) -> tuple[str, int]:
        return self.task_id, self.slot.index


_decode = msgspec.msgpack.Decoder(TaskWrites).decode


def seal(writes: TaskWrites, cipher: CipherProtocol | None) -> bytes:
    return envelope.seal(msgspec.msgpack.encode(writes), cipher)


def unseal(stored: bytes, cipher: CipherProtocol | None) -> TaskWrites:
    return _decode(envelope.unseal(stored, cipher))


def settle(calls: Iterable[TaskWrites]) -> list[Write]:
    """One checkpoint's writes in replay order, given its calls in the order they were made.

    A regular slot keeps its first value, and a negative one reads as its last.
    """
    writes: dict[tuple[str, int], Write] = {}
    for call in calls:
        for slot in call.slots:
            key = call.task_id, slot.index
            if slot.index < 0 or key not in writes:
                writes[key] = Write(call.task_id, call.task_path, slot)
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
