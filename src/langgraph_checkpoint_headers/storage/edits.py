"""Edits: the splices that turn one serialized value into the next.

The search knows no format. It trims what two values share at both ends, looks for a long run
that they share in between, and repeats on either side of it. So an append, a trimmed window, a
removed item and a changed line deep inside a nested value all cost what changed.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from ..errors import DamagedDataError
from ..limits import MAX_VALUE_BYTES

Copy = tuple[int, int, int]
"""Bytes that are stored already: the number of one of the edit's bases, and a range of it."""
Splice = tuple[int, int, bytes | Copy]
"""Where it starts and stops in the old bytes, and what goes there instead."""
Outline = Sequence[tuple[int, int, int | Copy]]
"""Splices with only the length of their new bytes."""

_COUNT_BYTES = 5
_SHORTEST_RUN = 48
# Bounds the search, and the splices of one edit, for values that changed everywhere.
_MAX_SEARCHES = 512
_MAX_MISSES = 8
_MAX_INDEXED, _MAX_MOVES = 16_384, 2_048
_FEW_SPLICES = 8
_STRETCH = 256
_PROBE_POSITIONS = (1 / 2, 1 / 4, 3 / 4, 1 / 16, 15 / 16)

encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(tuple[int, list[Splice]]).decode
_decode_splices = msgspec.msgpack.Decoder(list[Splice]).decode


def find(old: bytes, new: bytes) -> list[Splice]:
    """Return the splices last to first, so that applying one moves none of the rest."""
    if appended := _find_append(old, new):
        return appended
    splices: list[Splice] = []
    view = memoryview(new)
    regions = [(0, len(old), 0, len(new))]
    searches = 0
    while regions:
        old_start, old_stop, new_start, new_stop = regions.pop()
        room = min(old_stop - old_start, new_stop - new_start)
        head = _shared_length(old, old_start, view, new_start, room, backwards=False)
        tail = _shared_length(old, old_stop, view, new_stop, room - head, backwards=True)
        old_start, new_start = old_start + head, new_start + head
        old_stop, new_stop = old_stop - tail, new_stop - tail
        searches += 1
        run = searches < _MAX_SEARCHES and _shared_run(
            old, old_start, old_stop, new, new_start, new_stop
        )
        if run:
            old_at, new_at, length = run
            regions.append((old_start, old_at, new_start, new_at))
            regions.append((old_at + length, old_stop, new_at + length, new_stop))
        elif old_start < old_stop or new_start < new_stop:
            splices.append((old_start, old_stop, new[new_start:new_stop]))
    return splices


def may_share(old: bytes, new: bytes) -> bool:
    """A quick look, which spares `find` most pairs of values that have little in common."""
    shorter, longer = (old, new) if len(old) < len(new) else (new, old)
    for position in _PROBE_POSITIONS[:3]:
        at = int((len(shorter) - _SHORTEST_RUN) * position)
        probe = shorter[at : at + _SHORTEST_RUN]
        if longer.startswith(probe, at) or probe in longer:
            return True
    return False


def may_extend(old: bytes, new: bytes) -> bool:
    """Whether the end of the shorter one stands at about the same place in the longer one."""
    shorter, longer = (old, new) if len(old) < len(new) else (new, old)
    end = len(shorter)
    return longer.find(shorter[-_STRETCH:], max(end - 2 * _STRETCH, 0), end + _STRETCH) >= 0


def find_copies(source: bytes, new: bytes, start: int, stop: int, least: int) -> list[Copy]:
    """Find runs of `least` bytes or more that `new[start:stop]` repeats from `source`.

    Return where each starts in `new`, in order, with its range in `source`.
    """
    view = memoryview(new)
    copies = []
    regions = [(start, stop)]
    for position in _PROBE_POSITIONS[: 1 if len(source) < 4 * least else 3]:
        at = int((len(source) - _SHORTEST_RUN) * position)
        probe, left = source[at : at + _SHORTEST_RUN], []
        for start, stop in regions:
            after, misses = start, 0
            while misses < _MAX_MISSES and (found := new.find(probe, after, stop)) >= 0:
                back, on = _run_around(source, at, view, found, start, stop)
                after = found + on
                if back + on < least:
                    misses += 1
                    continue
                copies.append((found - back, at - back, at + on))
                left.append((start, found - back))
                start = after
            left.append((start, stop))
        regions = [(start, stop) for start, stop in left if stop - start >= least]
    return sorted(copies)


def find_moved(old: bytes, new: bytes) -> list[Copy]:
    """Find the runs that `new` repeats from `old` in any order, and return them as `find_copies`.

    `old` is indexed at intervals, so any long run has an indexed place near its start.
    """
    interval = max(_STRETCH // 2, len(old) // _MAX_INDEXED)
    index = {old[at : at + _SHORTEST_RUN]: at for at in range(0, len(old), interval)}
    view, copies = memoryview(new), []
    start = at = 0
    for _ in range(_MAX_MOVES):
        for probe in range(at, min(at + interval, len(new))):
            if (there := index.get(new[probe : probe + _SHORTEST_RUN])) is not None:
                back, on = _run_around(old, there, view, probe, start, len(new))
                if back + on >= _STRETCH:
                    copies.append((probe - back, there - back, there + on))
                    start = at = probe + on
                    break
        else:  # This stretch is new, and so may be a longer one after it.
            at += interval + (at - start) // 2
        if at >= len(new):
            break
    return copies


def outline(splices: Sequence[Splice]) -> Outline:
    return [
        (start, stop, len(new) if isinstance(new, bytes) else new) for start, stop, new in splices
    ]


def decode(edit: bytes, *, has_level: bool = True) -> tuple[int, list[Splice]]:
    """Return its level and its splices. The edits of revision 0001 have no level."""
    try:
        return _decode(edit) if has_level else (0, _decode_splices(edit))
    except msgspec.DecodeError as error:
        raise DamagedDataError("an edit is malformed") from error


def apply(value: bytearray, splices: list[Splice], bases: Sequence[bytes | bytearray]) -> Outline:
    """Edit `value` in place. It holds what the first base does, and may be that very object."""
    limit = size = len(value)
    replacements: list[tuple[int, int, bytes | bytearray]] = []
    outlined: list[tuple[int, int, int | Copy]] = []
    for start, stop, new in splices:
        if not 0 <= start <= stop <= limit:
            raise DamagedDataError("an edit reaches outside its value")
        # Copies are taken before any change, since they may come from the value as it was.
        data = new if isinstance(new, bytes) else _copy(new, bases)
        limit, size = start, size + len(data)
        if size > 2 * MAX_VALUE_BYTES:
            raise DamagedDataError("an edit makes an impossible size")
        replacements.append((start, stop, data))
        outlined.append((start, stop, len(new) if isinstance(new, bytes) else new))
    if len(splices) <= _FEW_SPLICES:
        for start, stop, data in replacements:
            value[start:stop] = data
    else:  # Each splice would move the rest of the value, so it is put together once.
        parts: list[bytes | bytearray] = []
        limit = len(value)
        for start, stop, data in replacements:
            parts += value[stop:limit], data
            limit = start
        value[limit:] = b"".join(reversed(parts))
    return outlined


def _copy(copy: Copy, bases: Sequence[bytes | bytearray]) -> bytes | bytearray:
    number, start, stop = copy
    if not (0 <= number < len(bases) and 0 <= start <= stop <= len(bases[number])):
        raise DamagedDataError("an edit reaches outside its base")
    return bases[number][start:stop]


def _find_append(old: bytes, new: bytes) -> list[Splice] | None:
    """The commonest edit, in one comparison: a new count at the front, and more at the end."""
    if _COUNT_BYTES < len(old) < len(new) and new.startswith(
        memoryview(old)[_COUNT_BYTES:], _COUNT_BYTES
    ):
        return [(len(old), len(old), new[len(old) :]), (0, _COUNT_BYTES, new[:_COUNT_BYTES])]
    return None


def _run_around(
    old: bytes, old_at: int, new: memoryview, new_at: int, start: int, stop: int
) -> tuple[int, int]:
    """Count the equal bytes before and after two positions, within `new[start:stop]`."""
    before, after = min(old_at, new_at - start), min(len(old) - old_at, stop - new_at)
    return (
        _shared_length(old, old_at, new, new_at, before, backwards=True),
        _shared_length(old, old_at, new, new_at, after, backwards=False),
    )


def _shared_length(
    old: bytes, old_at: int, new: memoryview, new_at: int, room: int, *, backwards: bool
) -> int:
    """Count the equal bytes from two positions on. Halving finds the stretch where they differ."""
    shared, step = 0, min(room, _STRETCH)
    while step:
        offset = -shared - step if backwards else shared
        theirs = new[new_at + offset : new_at + offset + step]
        if old.startswith(theirs, old_at + offset):
            shared += step
            step = (room - shared + 1) // 2 if room - shared > _STRETCH else room - shared
        elif step > _STRETCH:
            room, step = shared + step, step // 2
        else:
            # As numbers, their highest differing bit is in the nearest differing byte.
            order: Literal["little", "big"] = "little" if backwards else "big"
            ours = old[old_at + offset : old_at + offset + step]
            difference = int.from_bytes(ours, order) ^ int.from_bytes(theirs, order)
            return shared + step - (difference.bit_length() + 7) // 8
    return shared


def _shared_run(
    old: bytes, old_start: int, old_stop: int, new: bytes, new_start: int, new_stop: int
) -> tuple[int, int, int] | None:
    """Find a run that both regions hold: where it is in each, and its length."""
    if new_stop - new_start < old_stop - old_start:
        run = _shared_run(new, new_start, new_stop, old, old_start, old_stop)
        return run and (run[1], run[0], run[2])
    for at, length in _probes(old_start, old_stop):
        probe = old[at : at + length]
        for unmoved in (new_start + at - old_start, new_stop + at - old_stop):
            if new.startswith(probe, unmoved):
                return at, unmoved, length
        found = new.find(probe, new_start, new_stop)
        # A run that stands twice is boilerplate, and would pair the wrong items.
        if found >= 0 and new.find(probe, found + 1, new_stop) < 0:
            return at, found, length
    return None


def _probes(start: int, stop: int) -> Iterator[tuple[int, int]]:
    size = stop - start
    if size < 2 * _SHORTEST_RUN:
        return
    for length in dict.fromkeys((max(min(size // 8, 4096), _SHORTEST_RUN), _SHORTEST_RUN)):
        for position in _PROBE_POSITIONS:
            yield start + int((size - length) * position), length
