"""Blob groups: channel values as chains of one snapshot and its edits."""

from collections.abc import Callable, Collection, Mapping
from zlib import crc32

from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct
from msgspec.structs import replace

from ..errors import DamagedDataError
from ..keys import random_token
from . import edits
from . import envelope as packing
from .values import MSGPACK, Pointer, Value

# Costs count the bytes of a snapshot that could be read in the same time.
_ROW_COST = 4_096
_ENCRYPTED_ROW_COST = 49_152
_MOVES_PER_BYTE = 32
# Replaying may cost this multiple of reading the live bytes, plus a few rows. A multiple keeps
# storage linear, where a snapshot every N steps would be quadratic.
_REPLAY_MULTIPLE = 2.5
_FREE_ROWS = 24
_WORTH_EDITING = 256
_FLAG_BYTES = 32


class Link(Struct, frozen=True, array_like=True, gc=False):
    """A channel's entry in a manifest. A value with no bytes is only a mark, of length 0."""

    chain: int
    length: int
    checksum: int
    """Of the chain's stored bytes, so that it says nothing about encrypted text."""
    size: int
    tag: str = MSGPACK
    is_snapshot: bool = False
    pointer: Pointer | None = None


class Held(Struct, frozen=True, gc=False):
    """What a writer needs to go on from a channel's value."""

    link: Link
    value: Value | None
    """None if the bytes were too large to keep."""
    cost: int


class State(Struct, frozen=True, gc=False):
    group_id: int
    channels: dict[str, Held]
    dormant: dict[str, Held] = {}
    """Earlier values in the group. A `DeltaChannel`'s last snapshot is edited into its next, and a
    flag's last value is pointed at again when the flag goes back."""
    last_chain: int = 0
    """The number that this writer gave last, if any."""

    @property
    def manifest(self) -> dict[str, Link]:
        return {name: held.link for name, held in self.channels.items()}


class Blob(Struct, gc=False):
    chain: int
    position: int
    data: bytes


class _Change(Struct, gc=False):
    value: Value
    after: Link | None
    data: bytes
    cost: int


class Plan:
    """How to store a checkpoint's values after its parent's. `pack` does the heavy work."""

    def __init__(
        self,
        parent: State | None,
        values: Mapping[str, Value | None],
        cipher: CipherProtocol | None,
        serialize: Callable[[str], Value] | None = None,
    ) -> None:
        """A value of None is the parent's. `serialize` gives it if the parent lacks its bytes."""
        self._cipher = cipher
        self._row_cost = _row_cost(cipher is not None)
        self._steps: dict[str, Held | _Change] = {}
        self._dormant: dict[str, Held] = {}
        self.group_id = self._last_chain = 0
        if parent is not None:
            self._extend(parent, values)
        if not self.group_id:
            self.group_id = random_token()
            for name, value in values.items():
                value = value or (parent.channels[name].value if parent else None)
                if value is None:
                    assert serialize is not None
                    value = serialize(name)
                self._steps[name] = self._snapshot(value)

    @property
    def bytes_to_pack(self) -> int:
        return sum(len(step.data) for step in self._steps.values() if type(step) is _Change)

    def pack(self) -> tuple[State, list[Blob]]:
        channels: dict[str, Held] = {}
        blobs = []
        for name, step in self._steps.items():
            if isinstance(step, Held):
                channels[name] = step
                continue
            data = packing.pack(step.data, self._cipher)
            self._last_chain += step.after is None
            after = step.after or Link(self._last_chain, 0, 0, 0)
            blobs.append(Blob(after.chain, after.length, data))
            link = _link(step.value, after.chain, after.length + 1, crc32(data, after.checksum))
            channels[name] = Held(link, step.value, step.cost)
        return State(self.group_id, channels, self._dormant, self._last_chain), blobs

    def _extend(self, parent: State, values: Mapping[str, Value | None]) -> None:
        """Plan within the parent's group, unless it is time to compact."""
        dormant = dict(parent.dormant)
        live = cost = overdue = 0
        for name, value in values.items():
            before = parent.channels.get(name)
            step: Held | _Change
            if before and (value is None or before.value == value):
                step = before
            else:
                assert value is not None
                earlier = dormant.pop(name, None)
                if earlier and earlier.value == value:
                    step = earlier
                else:
                    step = self._step(before or earlier, value)
                if before and 0 < before.link.size <= _FLAG_BYTES:
                    dormant[name] = before
            size = step.link.size if isinstance(step, Held) else len(step.value.data)
            if isinstance(step, _Change) and step.cost > self._budget(size):
                overdue += size
                step = self._snapshot(step.value)
            self._steps[name] = step
            live += size
            cost += step.cost
        # A small busy channel starts a new chain; it does not drag large quiet ones along.
        if 2 * overdue <= live and cost <= self._budget(live + self._row_cost * len(values)):
            self.group_id = parent.group_id
            # A reader does not know which numbers are taken, and goes on from a random one.
            self._last_chain = parent.last_chain or random_token() >> 33
            self._dormant = dormant
            for name, held in parent.channels.items():
                if held.link.is_snapshot and name not in values:
                    dormant[name] = held

    def _step(self, before: Held | None, value: Value) -> Held | _Change:
        if before is None or before.value is None:
            return self._snapshot(value)
        if min(len(value.data), before.link.size) >= _WORTH_EDITING:
            splices = edits.find(before.value.data, value.data)
            edit = edits.encode(splices)
            if len(edit) < 0.75 * len(value.data):
                moved = edits.bytes_moved(splices, before.link.size)
                cost = before.cost + self._row_cost + len(edit) + moved // _MOVES_PER_BYTE
                return _Change(value, before.link, edit, cost)
        return self._snapshot(value)

    def _snapshot(self, value: Value) -> Held | _Change:
        if not value.data:
            return Held(_link(value, 0, 0, 0), value, 0)
        return _Change(value, None, value.data, self._row_cost + len(value.data))

    def _budget(self, size: int) -> float:
        return _REPLAY_MULTIPLE * size + _FREE_ROWS * self._row_cost


def replay(
    stored: bytes, links: Collection[Link], cipher: CipherProtocol | None
) -> dict[Link, Held]:
    """Rebuild the values that `links` name on one chain, from its blobs up to the longest."""
    ordered = sorted(links, key=lambda link: link.length)
    if crc32(stored) != ordered[-1].checksum:
        raise DamagedDataError("a blob is missing, or does not match its checksum")
    envelopes = packing.split(stored, ordered[-1].length)
    row_cost = _row_cost(envelopes[0].cipher_name is not None)
    data = packing.unpack(envelopes[0], cipher)
    cost = row_cost + len(data)
    edited = bytearray(data if len(envelopes) > 1 else b"")
    position = 1
    rebuilt = {}
    for link in ordered:
        if link.length > position:
            for envelope in envelopes[position : link.length]:
                edit = packing.unpack(envelope, cipher)
                cost += row_cost + len(edit) + edits.apply(edited, edit) // _MOVES_PER_BYTE
            position, data = link.length, bytes(edited)
        if len(data) != link.size:
            raise DamagedDataError("a value was rebuilt to the wrong size")
        rebuilt[link] = hold(link, data, cost)
    return rebuilt


def hold(link: Link, data: bytes = b"", cost: int = 0) -> Held:
    return Held(link, Value(link.tag, data, link.is_snapshot, link.pointer), cost)


def without_bytes_over(state: State, limit: int) -> State:
    def slim(channels: dict[str, Held]) -> dict[str, Held]:
        return {
            name: replace(held, value=None) if held.link.size > limit else held
            for name, held in channels.items()
        }

    return replace(state, channels=slim(state.channels), dormant=slim(state.dormant))


def _link(value: Value, chain: int, length: int, checksum: int) -> Link:
    size = len(value.data)
    return Link(chain, length, checksum, size, value.tag, value.is_snapshot, value.pointer)


def _row_cost(encrypted: bool) -> int:
    return _ENCRYPTED_ROW_COST if encrypted else _ROW_COST
