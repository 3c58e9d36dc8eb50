"""What a thread's `DeltaChannel`s are rebuilt from, kept in step with this process's own writes.

Without it, each turn would fetch again all the pending writes since the last snapshot.
"""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ..storage import pending_writes
from ..storage.groups import Held
from ..storage.pending_writes import SettledWrite, TaskWrites

# What the Python objects around the bytes take, rounded up.
_STEP_OVERHEAD, _SLOT_OVERHEAD = 500, 400


class Step(Struct):
    """One checkpoint's part in the history of some channels."""

    id: str
    seeds: dict[str, Held] = {}
    """Its values of those channels. A channel's history starts at the nearest one."""
    writes: list[SettledWrite] = []


class Trail:
    """The history of one checkpoint as it was fetched, and the steps that were stored after it."""

    def __init__(self, channels: Collection[str], start_id: str, fetched: list[Step]) -> None:
        self.start_id = start_id
        self.size = sum(map(_size, fetched))
        self._channels, self._fetched = frozenset(channels), fetched
        self._steps: dict[str, Step] = {}
        self._parents: dict[str, str | None] = {}
        self._calls: dict[str, list[TaskWrites]] = {}

    def add_put(self, checkpoint_id: str, parent_id: str | None, held: Mapping[str, Held]) -> None:
        self._parents[checkpoint_id] = parent_id
        # Copies, since the cache takes the bytes from its own.
        seeds = {name: replace(held[name]) for name in self._channels.intersection(held)}
        self._step(checkpoint_id).seeds = seeds
        self.size += sum([each.link.size for each in seeds.values()])

    def add_writes(self, checkpoint_id: str, call: TaskWrites) -> None:
        # A slot keeps its first value, so other channels' slots count too, but not their bytes.
        slots = [s if s.channel in self._channels else replace(s, data=b"") for s in call.slots]
        self._calls.setdefault(checkpoint_id, []).append(replace(call, slots=slots))
        self._step(checkpoint_id).writes = []  # They are settled again when they are needed.
        self.size += sum([_SLOT_OVERHEAD + len(slot.data) for slot in slots])

    def ancestors(self, checkpoint_id: str, channels: Collection[str]) -> list[Step] | None:
        """Nearest first. None if the trail lacks any, or has outlived the last snapshots."""
        if not self._channels.issuperset(channels):
            return None
        found, unseeded = [], set(channels)
        while checkpoint_id != self.start_id:
            parent_id = self._parents.get(checkpoint_id)
            if parent_id is None or parent_id not in self._parents or parent_id >= checkpoint_id:
                return None
            checkpoint_id, step = parent_id, self._steps[parent_id]
            found.append(step)
            if not step.writes and step.id in self._calls:
                step.writes = pending_writes.settle(self._calls[step.id])
            if step.seeds and not (unseeded := unseeded - step.seeds.keys()):
                return None
        steps = found + self._fetched
        return steps if all(held.value for each in steps for held in each.seeds.values()) else None

    def _step(self, checkpoint_id: str) -> Step:
        if checkpoint_id not in self._steps:
            self._steps[checkpoint_id] = Step(checkpoint_id)
            self.size += _STEP_OVERHEAD
        return self._steps[checkpoint_id]


def _size(step: Step) -> int:
    size = _STEP_OVERHEAD + sum([held.link.size for held in step.seeds.values()])
    return size + sum([_SLOT_OVERHEAD + len(write.slot.data) for write in step.writes])
