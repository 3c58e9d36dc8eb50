"""Finds the stored values that a batch's new values may be edits of. Pure: no I/O."""

from collections.abc import Iterator

from msgspec.structs import replace

from .. import conventions
from ..keys import ROOT_KEY, Address, CheckpointKey, Thread, namespace_key
from ..storage import planning
from ..storage.groups import Held
from ..storage.headers import Header
from ..storage.planning import WORTH_EDITING
from ..storage.values import Value
from .cache import Cache, Cached, Known
from .serialized import AnyCall, PutCall

# A smaller value is not worth a look into the database for something to base it on.
WORTH_FETCHING = 2_048


class Bases:
    """The checkpoints that a writer can rely on: cached, just read, or earlier in its batch."""

    def __init__(self, thread: Thread, known: Known, cache: Cache) -> None:
        self.known = known
        self._thread, self._cache = thread, cache
        self._by_key: dict[CheckpointKey, Cached] = {}
        self._last: dict[int, Cached] = {}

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
        if cached is not None and cached.header.token == header.token and header.serves is None:
            channels = {name: replace(held, users=0) for name, held in cached.channels.items()}
            if cached.known is self.known:
                dormant = {name: replace(held, users=0) for name, held in cached.dormant.items()}
        self.add(Cached(header, channels, self.known, dormant))

    def find(self, key: CheckpointKey | None) -> Cached | None:
        if key is None or key in self._by_key:
            return key and self._by_key[key]
        for cached in self._cache.held(self._thread, key[0]):
            if cached.header.id == key[1] and cached.known is self.known:
                return cached
        return None

    def around(self, call: AnyCall) -> list[Cached]:
        """The checkpoint that a call goes on from, and the last of each graph around it."""
        own = self.find(call.parent_key if isinstance(call, PutCall) else call.key)
        found = [own] if own else []
        for namespace in conventions.enclosing(call.address.namespace)[len(found) :]:
            ns_key = namespace_key(namespace)
            held = (
                each for each in self._cache.held(self._thread, ns_key) if each.known is self.known
            )
            if last := self._last.get(ns_key) or next(held, None):
                found.append(last)
        return found

    def lacks_root(self, call: AnyCall) -> bool:
        """Whether a large value may resemble a root checkpoint that is not at hand."""
        return (
            self.known.row.head_id is not None
            and call.size >= WORTH_FETCHING
            and not any(each.header.ns_key == ROOT_KEY for each in self.around(call))
        )

    def without_bytes(self, call: AnyCall) -> Iterator[Held]:
        """The values whose bytes the call needs, to be stored as compactly as it can be."""
        around = self.around(call)
        if all(held.value for cached in around for held in cached.values):
            return
        parent = self.find(call.parent_key) if isinstance(call, PutCall) else None
        for name, value in new_values(call):
            before = parent and (parent.channels.get(name) or parent.dormant.get(name))
            size = len(value.data)
            if (
                before
                and before.value is None
                and before.link.length
                and not planning.is_same(before, value)
            ):
                yield before
            if size >= WORTH_FETCHING and not (before and before.link.size > size / 2):
                for cached in around:
                    for held in cached.values:
                        if held.value is None and WORTH_EDITING <= held.link.size <= 3 * size:
                            yield held

    def without_snapshot(self, call: AnyCall) -> list[str]:
        """The `DeltaChannel`s that get a new snapshot, while their last one is not at hand."""
        parent = self.find(call.parent_key) if isinstance(call, PutCall) else None
        return [
            name
            for name, value in (new_values(call) if parent else ())
            if value.is_snapshot and len(value.data) >= WORTH_FETCHING
            if parent and name not in parent.channels and name not in parent.dormant
        ]


def new_values(call: AnyCall) -> list[tuple[str, Value]]:
    if isinstance(call, PutCall):
        return [(name, value) for name, value in call.values.items() if value]
    return [(slot.channel, slot.value) for slot in call.task.slots]
