"""Finds the bytes that a new value shares with older ones, within a budget.

The search knows no format. It trims what two values share at both ends, looks for a long run
that they share in between, and repeats on either side of it. So an append, a trimmed window, a
removed item and a changed line deep inside a nested value all cost what changed.

It runs on the event loop, and values that are alike everywhere could keep it busy for seconds. So
every step is paid for from a budget, misses too, and what is not found in time is stored again.
"""

from math import sqrt
from typing import Literal

from .edits import Copy, Splice

# The budget is in nanoseconds, which are estimated and not read from a clock: the same values must
# be stored in the same way on a busy machine.
_BUDGET_PER_BYTE, _BUDGET_PER_ROOT = 0.25, 2_400
# A byte that is found need not be compressed, so a search that keeps finding may go on longer.
_REWARD_PER_BYTE = 4
_COMPARISON_COST, _PROBE_COST, _LOOKUP_COST = 4_000, 2_000, 90
# For each byte that `bytes.find` passes, with a needle of one repeated byte. It skips further, and
# so is faster, the more different bytes the needle has.
_SCAN_COST = 10

SHORTEST_MOVE = 256
_COUNT_BYTES = 5
_SHORTEST_RUN, _LONGEST_PROBE = 48, 4_096
_STRETCH = 256
_MAX_MISSES = 8
_MAX_INDEXED = 16_384
_PROBE_POSITIONS = (1 / 2, 1 / 4, 3 / 4, 1 / 16, 15 / 16)


class Search:
    """One new value, and the budget for comparing it with any number of older ones."""

    def __init__(self, new: bytes, after_bytes: int = 0) -> None:
        """A small value has more for each byte, since a step costs the same at any size.

        `after_bytes` is the size of the values just before it whose searches ran out. It counts as
        the next part of those, so that many small values cost no more than one large one.
        """
        self.new = new
        root = sqrt(after_bytes + len(new)) - sqrt(after_bytes)
        self.budget = int(_BUDGET_PER_BYTE * len(new) + _BUDGET_PER_ROOT * root)
        self._budget_for_a_look = self.budget // 8
        self._view = memoryview(new)

    def may_share(self, old: bytes) -> bool:
        """A quick look, which spares `splices` most pairs of values that have little in common.

        It has a small budget of its own, since the best base may come after a misleading one.
        """
        self.budget = max(self.budget, self._budget_for_a_look)
        shorter, longer = (old, self.new) if len(old) < len(self.new) else (self.new, old)
        for position in _PROBE_POSITIONS[:3]:
            at = int((len(shorter) - _SHORTEST_RUN) * position)
            probe = shorter[at : at + _SHORTEST_RUN]
            if longer.startswith(probe, at) or self._scan(probe, longer, 0, len(longer)) >= 0:
                return True
        return False

    def may_extend(self, old: bytes) -> bool:
        """Whether the end of the shorter one stands at about the same place in the longer one."""
        shorter, longer = (old, self.new) if len(old) < len(self.new) else (self.new, old)
        end = len(shorter)
        return longer.find(shorter[-_STRETCH:], max(end - 2 * _STRETCH, 0), end + _STRETCH) >= 0

    def splices(self, old: bytes) -> list[Splice]:
        """Those that make the value from `old`, last to first, so that none moves the rest."""
        new, view = self.new, self._view
        if appended := _find_append(old, new):
            return appended
        splices: list[Splice] = []
        regions = [(0, len(old), 0, len(new))]
        reserve = self.budget * 2 // 3  # For `moves` and `copies`, which find what this cannot.
        self.budget -= reserve
        while regions:
            old_start, old_stop, new_start, new_stop = regions.pop()
            room = min(old_stop - old_start, new_stop - new_start)
            head = _shared_length(old, old_start, view, new_start, room, backwards=False)
            tail = _shared_length(old, old_stop, view, new_stop, room - head, backwards=True)
            self.budget += _REWARD_PER_BYTE * (head + tail) - _COMPARISON_COST
            old_start, new_start = old_start + head, new_start + head
            old_stop, new_stop = old_stop - tail, new_stop - tail
            if run := self._shared_run(old, old_start, old_stop, new, new_start, new_stop):
                old_at, new_at, length = run
                regions.append((old_start, old_at, new_start, new_at))
                regions.append((old_at + length, old_stop, new_at + length, new_stop))
            elif old_start < old_stop or new_start < new_stop:
                splices.append((old_start, old_stop, new[new_start:new_stop]))
        self.budget += reserve
        return splices

    def copies(self, source: bytes, start: int, stop: int, least: int) -> list[Copy]:
        """Find runs of `least` bytes or more that `new[start:stop]` repeats from `source`.

        Return where each starts in the new value, in order, with its range in `source`.
        """
        copies = []
        regions = [(start, stop)]
        self.budget -= 2 * _COMPARISON_COST
        for position in _PROBE_POSITIONS[: 1 if len(source) < 4 * least else 3]:
            at = int((len(source) - _SHORTEST_RUN) * position)
            probe, left = source[at : at + _SHORTEST_RUN], []
            for start, stop in regions:
                after, misses = start, 0
                while misses < _MAX_MISSES:
                    if (found := self._scan(probe, self.new, after, stop)) < 0:
                        break
                    back, on = self._run_around(source, at, found, start, stop, least)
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

    def index(self, old: bytes) -> dict[bytes, int]:
        """Places in `old` by their bytes, so many that any long run has one near its start."""
        places = range(0, len(old), _interval(old))
        if self.budget < _LOOKUP_COST * len(places):
            return {}
        self.budget -= _LOOKUP_COST * len(places)
        return {old[at : at + _SHORTEST_RUN]: at for at in places}

    def moves(self, old: bytes, index: dict[bytes, int], start: int, stop: int) -> list[Copy]:
        """As `copies`, for the runs of `old` in any order, as in a list that is sorted anew."""
        new, interval, copies = self.new, _interval(old), []
        at = start
        while index and at < stop - _SHORTEST_RUN and self.budget > 0:
            for probe in range(at, min(at + interval, stop - _SHORTEST_RUN)):
                if (key := new[probe : probe + _SHORTEST_RUN]) in index:
                    break
            self.budget -= _LOOKUP_COST * (probe + 1 - at)
            if (there := index.get(key)) is None:
                # These bytes are new. The longer that has gone on, the further it skips ahead.
                at += interval + (at - start) // 2
                continue
            back, on = self._run_around(old, there, probe, start, stop, SHORTEST_MOVE)
            if back + on >= SHORTEST_MOVE:
                copies.append((probe - back, there - back, there + on))
                start = at = probe + on
            else:
                del index[key]  # It is boilerplate, which would mislead again and again.
                at = probe + 1
        return copies

    def _scan(self, probe: bytes, data: bytes, start: int, stop: int) -> int:
        """As `data.find`, but only as far as the budget reaches."""
        if self.budget <= 0:
            return -1
        variety = len(set(probe[-_SHORTEST_RUN:])) or 1
        stop = min(stop, start + self.budget * variety // _SCAN_COST)
        found = data.find(probe, start, stop)
        passed = (stop if found < 0 else found) - start
        self.budget -= _PROBE_COST + len(probe) + passed * _SCAN_COST // variety
        return found

    def _run_around(
        self, old: bytes, old_at: int, new_at: int, start: int, stop: int, least: int
    ) -> tuple[int, int]:
        """Count the equal bytes before and after two positions, within `new[start:stop]`."""
        before, after = min(old_at, new_at - start), min(len(old) - old_at, stop - new_at)
        back = _shared_length(old, old_at, self._view, new_at, before, backwards=True)
        on = _shared_length(old, old_at, self._view, new_at, after, backwards=False)
        self.budget -= _COMPARISON_COST
        if back + on >= least:
            self.budget += _REWARD_PER_BYTE * (back + on)
        return back, on

    def _shared_run(
        self, old: bytes, old_start: int, old_stop: int, new: bytes, new_start: int, new_stop: int
    ) -> tuple[int, int, int] | None:
        """Find a run that both regions hold: where it is in each, and its length."""
        if new_stop - new_start < old_stop - old_start:
            run = self._shared_run(new, new_start, new_stop, old, old_start, old_stop)
            return run and (run[1], run[0], run[2])
        size = old_stop - old_start
        if size < 2 * _SHORTEST_RUN:
            return None
        length = max(min(size // 8, _LONGEST_PROBE), _SHORTEST_RUN)
        for position in _PROBE_POSITIONS:
            if self.budget <= 0:
                break
            at = old_start + int((size - length) * position)
            probe, found = old[at : at + length], new_start
            for unmoved in (new_start + at - old_start, new_stop + at - old_stop):
                if new.startswith(probe, unmoved):
                    self.budget -= _COMPARISON_COST
                    return at, unmoved, length
            for part in dict.fromkeys((probe[:_SHORTEST_RUN], probe)):
                if (found := self._scan(part, new, found, new_stop)) < 0:
                    break
                # A run that stands twice is boilerplate, and would pair the wrong items.
                if self._scan(part, new, found + 1, new_stop) < 0:
                    return at, found, len(part)
        return None


def _interval(old: bytes) -> int:
    return max(SHORTEST_MOVE // 2, len(old) // _MAX_INDEXED)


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
    """Count the equal bytes from two positions on. Halving finds the stretch where they differ."""
    shared, step = 0, min(room, _STRETCH)
    while step:
        offset = -shared - step if backwards else shared
        theirs = new[new_at + offset : new_at + offset + step]
        if old.startswith(theirs, old_at + offset):
            shared += step
            left = room - shared
            step = min((left + 1) // 2, 16 * shared) if left > _STRETCH else left
        elif step > _STRETCH:
            room, step = shared + step, step // 2
        else:
            # As numbers, their highest differing bit is in the nearest differing byte.
            order: Literal["little", "big"] = "little" if backwards else "big"
            ours = old[old_at + offset : old_at + offset + step]
            difference = int.from_bytes(ours, order) ^ int.from_bytes(theirs, order)
            return shared + step - (difference.bit_length() + 7) // 8
    return shared
