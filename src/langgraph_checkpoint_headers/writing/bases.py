"""Finds the stored values that a batch's new values may be edits of. Pure: no I/O."""

from msgspec import Struct
from msgspec.structs import replace

from .. import conventions
from ..caching.cache import Cache, Cached, Known
from ..keys import ROOT_KEY, Address, CheckpointKey, Thread, namespace_key
from ..reading.thread_row import WORTH_NAMING
from ..storage import planning
from ..storage.groups import Held
from ..storage.headers import Header
from ..storage.planning import WORTH_EDITING
from ..storage.values import Value
from .calls import AnyCall, PutCall

# A smaller value is not worth a look into the database for something to base it on.
WORTH_FETCHING = 2_048


class Bases:
    """The checkpoints that a writer can rely on: cached, just read, or earlier in its batch."""

    def __init__(self, thread: Thread, known: Known, cache: Cache) -> None:
        self.known, self.recent = known, known.recent
        self._thread, self._cache = thread, cache
        self._by_key: dict[CheckpointKey, Cached] = {}
        self._last: dict[int, Cached] = {}
        self.read: list[Cached] = []
        """Those that were just read, and that the cache does not have as the thread is now."""

    def add(self, cached: Cached) -> None:
        header = cached.header
        self._by_key[header.ns_key, header.id] = self._last[header.ns_key] = cached

    def add_stored(self, header: Header) -> None:
        """Add a header that was just read, with whatever bytes the cache has of it.

        They are copied, so that the cache cannot take them away while others are being fetched.
        """
        cached = self._cache.find(Address(self._thread, header.namespace, header.ns_key, header.id))
        channels = {name: Held(header.group_id, link) for name, link in header.manifest.items()}
        dormant = {}
        if (
            cached is not None
            and cached.header.identity == header.identity
            and header.serves is None
        ):
            channels = {name: replace(held, users=0) for name, held in cached.channels.items()}
            if cached.known is self.known:
                dormant = {name: replace(held, users=0) for name, held in cached.dormant.items()}
        stored = Cached(header, channels, self.known, dormant)
        self.add(stored)
        if header.serves is None and (cached is None or cached.known is not self.known):
            self.read.append(stored)

    def set_recent_apart(self) -> None:
        """As in `add_stored`, before the bytes of any recent value are fetched."""
        self.recent = [(name, replace(held, users=0)) for name, held in self.recent]

    def around(self, call: AnyCall) -> Around:
        own = call.after and (self._by_key.get(call.after) or self._cached(*call.after))
        found = [own] if own else []
        if call.address.namespace or not own:
            for namespace in conventions.enclosing(call.address.namespace)[len(found) :]:
                ns_key = namespace_key(namespace)
                if last := self._last.get(ns_key) or self._cached(ns_key):
                    found.append(last)
        return Around(call, own if isinstance(call, PutCall) else None, found, self.recent)

    def _cached(self, ns_key: int, checkpoint_id: str | None = None) -> Cached | None:
        for cached in self._cache.of_namespace(self._thread, ns_key):
            if cached.known is self.known and checkpoint_id in (None, cached.header.id):
                return cached
        return None


class Around(Struct):
    """What one call can build on."""

    call: AnyCall
    parent: Cached | None
    """Only a put has one."""
    checkpoints: list[Cached]
    """The one that the call goes on from, and the last of each graph around it."""
    recent: list[tuple[str, Held]]

    @property
    def has_root(self) -> bool:
        return bool(self.checkpoints) and self.checkpoints[-1].header.ns_key == ROOT_KEY

    def large_values(self) -> list[tuple[str, Held]]:
        return [
            each
            for cached in self.checkpoints
            for each in (*cached.channels.items(), *cached.dormant.items())
            if each[1].link.size >= WORTH_EDITING
        ]

    def without_bytes(self) -> list[Held]:
        """The values whose bytes the call needs, to be stored as compactly as it can be."""
        bare = [held for cached in self.checkpoints for held in cached.values if not held.value]
        parent, lacking = self.parent, []
        for name, value in _new_values(self.call) if bare else ():
            before = parent and (parent.channels.get(name) or parent.dormant.get(name))
            size = len(value.data)
            if before in bare and before.link.length and not planning.is_same(before, value):
                lacking.append(before)
            if size >= WORTH_FETCHING and not (before and before.link.size > size / 2):
                lacking += [held for held in bare if WORTH_EDITING <= held.link.size <= 3 * size]
        return lacking

    def likely_without_bytes(self) -> list[Held]:
        """For each large value, the recent one that it is likeliest to resemble, if not at hand.

        So a value that no checkpoint nearby holds, such as a subagent's own view of the messages,
        is an edit of its last form, whichever process stored that.
        """
        if self.call.size < WORTH_NAMING:
            return []
        if not (bare := [held for _, held in self.recent if not held.value]):
            return []
        others = [held for _, held in (*self.large_values(), *self.recent) if held not in bare]
        likely = []
        for _, value in _new_values(self.call):
            size = len(value.data)
            distance = {held: abs(held.link.size - size) for held in (*others, *bare)}
            nearest = min(distance, key=distance.__getitem__)
            if nearest in bare and size >= WORTH_NAMING and distance[nearest] < size / 4:
                likely.append(nearest)
        return likely

    def without_snapshot(self) -> list[str]:
        """The `DeltaChannel`s that get a new snapshot, while their last one is not at hand."""
        if (parent := self.parent) is None or self.call.size < WORTH_FETCHING:
            return []
        return [
            name
            for name, value in _new_values(self.call)
            if value.is_snapshot and len(value.data) >= WORTH_FETCHING
            if name not in parent.channels and name not in parent.dormant
        ]


def _new_values(call: AnyCall) -> list[tuple[str, Value]]:
    if isinstance(call, PutCall):
        return [(name, value) for name, value in call.values.items() if value]
    return [(slot.channel, slot.value) for slot in call.task.slots]
