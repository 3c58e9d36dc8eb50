"""Edits: the splices that turn one serialized value into the next.

The search knows no format. It trims what two values share at both ends, looks for a long run
that they share in between, and repeats on either side of it. So an append, a trimmed window, a
removed item and a changed line deep inside a nested value all cost what changed.
"""

from collections.abc import Iterator

import msgspec

from ..errors import DamagedDataError

# Where it starts and stops in the old bytes, and what goes there instead.
Splice = tuple[int, int, bytes]

_COUNT_BYTES = 5
_SHORTEST_RUN = 48
# Bounds the search, and the splices of one edit, for values that changed everywhere.
_MAX_SEARCHES = 512
_PROBE_POSITIONS = (1 / 2, 1 / 4, 3 / 4, 1 / 16, 15 / 16)

encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[Splice]).decode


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


def bytes_moved(splices: list[Splice], size: int) -> int:
    """How much of a value of `size` bytes has to shift when the splices are applied."""
    return sum(size - stop for start, stop, data in splices if stop - start != len(data))


def apply(value: bytearray, edit: bytes) -> int:
    """Apply an encoded edit in place, and return how many bytes had to shift."""
    try:
        splices = _decode(edit)
    except msgspec.DecodeError as error:
        raise DamagedDataError("an edit is malformed") from error
    size = limit = len(value)
    moved = 0
    for start, stop, data in splices:
        if not 0 <= start <= stop <= limit:
            raise DamagedDataError("an edit reaches outside its value")
        value[start:stop] = data
        limit = start
        if stop - start != len(data):
            moved += size - stop
    return moved


def _find_append(old: bytes, new: bytes) -> list[Splice] | None:
    """The commonest edit, in one comparison: a new count at the front, and more at the end."""
    if _COUNT_BYTES < len(old) < len(new) and new.startswith(
        memoryview(old)[_COUNT_BYTES:], _COUNT_BYTES
    ):
        return [(len(old), len(old), new[len(old) :]), (0, _COUNT_BYTES, new[:_COUNT_BYTES])]
    return None


def _shared_length(
    old: bytes, old_at: int, new: memoryview, new_at: int, room: int, *, backwards: bool
) -> int:
    """Count the equal bytes from two positions on, by steps that grow and then shrink."""
    shared, step, growing = 0, 16, True
    while step and shared < room:
        step = min(step, room - shared)
        offset = -shared - step if backwards else shared
        if old.startswith(new[new_at + offset : new_at + offset + step], old_at + offset):
            shared += step
            step = step * 16 if growing else step
        else:
            step, growing = step // 2, False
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
