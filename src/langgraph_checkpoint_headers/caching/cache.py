"""What this process knows of recent threads, so that a put can be an edit and a read skip blobs.

It decides nothing: the database confirms a token each time that an entry is used. Bytes and links
have a share of the room each, so large values cannot push out the links to themselves.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from cachetools import LRUCache
from msgspec import Struct

from ..errors import InvalidInputError
from ..keys import ROOT_KEY, Address, Thread, random_id
from ..limits import MIB
from ..reading.thread_row import ThreadRow
from ..storage.groups import Held
from ..storage.headers import Header, versions_of
from ..storage.planning import WORTH_EDITING, digest_of
from ..storage.values import Value
from .trail import Trail

DEFAULT_BYTES = 64 * MIB
# What the Python objects around the bytes take, rounded up.
_ENTRY_OVERHEAD, _CHANNEL_OVERHEAD, _RECIPE_OVERHEAD = 1_500, 600 + WORTH_EDITING // 2, 600


class Known:
    """A thread as it has been since this process last saw someone else change it."""

    def __init__(self, row: ThreadRow) -> None:
        self.row = row
        self.recent = row.recent_values
        self.trail: Trail | None = None
        self._first_token = row.token
        self._first_own = self._last_own = random_id() >> 1

    def next_token(self) -> int:
        self._last_own += 1
        return self._last_own

    def has_had(self, token: int | None) -> bool:
        """A read may answer before or after a write of this process that is under way."""
        return token == self._first_token or self._first_own < (token or 0) <= self._last_own


class Cached(Struct, eq=False):
    header: Header
    channels: dict[str, Held]
    known: Known
    """The state of the thread in which it was cached. A writer builds on the checkpoint only while
    the cache has this very object for the thread."""
    dormant: dict[str, Held] = {}
    """Earlier values. A `DeltaChannel`'s last snapshot is edited into its next, and a flag's last
    value is linked to again when the flag goes back."""
    was_named: bool = False
    """Whether it was loaded by its id."""
    versions: Mapping[str, Any] | None = None
    """Its channels' versions, once they have been needed."""

    def has_version(self, name: str, version: object) -> bool:
        """Whether the channel has a value with bytes here, at this version."""
        held = self.channels.get(name)
        return held is not None and held.link.size > 0 and self.version(name) == version

    def bytes_of(self, name: str) -> Value | None:
        return self.channels[name].value

    def version(self, name: str) -> object:
        if self.versions is None:
            self.versions = versions_of(self.header)
        return self.versions.get(name)

    @property
    def values(self) -> list[Held]:
        return [*self.channels.values(), *self.dormant.values()]


class _Bytes(LRUCache[Held | Known, int]):
    """The sizes of the values that have their bytes, and of the threads' trails."""

    def popitem(self) -> tuple[Held | Known, int]:
        holder, size = super().popitem()
        if isinstance(holder, Held):
            _take_bytes(holder)
        else:
            holder.trail = None
        return holder, size


class Cache:
    """For each namespace, its latest known checkpoint and the one other that was used last."""

    def __init__(self, max_bytes: int) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 0:
            raise InvalidInputError("cache_bytes must be a whole number, 0 or more.")
        self._threads: LRUCache[str, Known] = LRUCache(max_bytes // 16 // _ENTRY_OVERHEAD)
        self._checkpoints: LRUCache[tuple[str, int], tuple[Cached, ...]]
        self._checkpoints = LRUCache(max_bytes * 3 // 16, _size)
        self._bytes = _Bytes(max_bytes * 3 // 4, int)

    @property
    def size(self) -> int:
        threads = len(self._threads) * _ENTRY_OVERHEAD
        return int(threads + self._checkpoints.currsize + self._bytes.currsize)

    def known(self, thread: Thread) -> Known | None:
        return self._threads.get(thread.key)

    def see(self, thread: Thread, row: ThreadRow) -> Known:
        """Take note of the thread's row, as a read found it."""
        known = self.known(thread)
        if known is None or not known.has_had(row.token):
            known = Known(row)
            self.set_known(thread, known, known.recent)
        return known

    def set_known(self, thread: Thread, known: Known, recent: list[tuple[str, Held]]) -> None:
        before = self.known(thread)
        old = before.recent if before else []
        if not self._threads.maxsize:
            return
        if old != recent:
            were, are = {held for _, held in old}, {held for _, held in recent}
            self._swap(were - are, are - were)
        known.recent = recent
        if before is not known:
            self._threads[thread.key] = known
            if before is not None:
                self.set_trail(before, None)

    def set_trail(self, known: Known, trail: Trail | None) -> None:
        self._bytes.pop(known, None)
        known.trail = trail if trail and trail.size <= self._bytes.maxsize // 2 else None
        if known.trail:
            self._bytes[known] = known.trail.size

    def of_namespace(self, thread: Thread, ns_key: int) -> tuple[Cached, ...]:
        return self._checkpoints.get((thread.key, ns_key), ())

    def find(self, address: Address) -> Cached | None:
        for cached in self.of_namespace(address.thread, address.ns_key):
            if cached.header.id == address.checkpoint_id:
                return cached
        return None

    def add(self, thread: Thread, cached: Cached, *, is_put: bool = False) -> None:
        header = cached.header
        outdated = (header.id, header.parent_id if is_put else None)
        before = self.of_namespace(thread, header.ns_key)
        entry: tuple[Cached, ...] = (cached,)
        if others := [each for each in before if each.header.id not in outdated]:
            latest = max(others, key=lambda each: each.header.id)
            # A fork loads its checkpoint by id and then the latest, and goes on from the first.
            if latest.header.id > header.id or (others[0].was_named and not is_put):
                entry += (latest if latest.header.id > header.id else others[0],)
        if _size(entry) > self._checkpoints.maxsize:
            self.drop(thread.key, header.ns_key)
            return
        self._checkpoints[thread.key, header.ns_key] = entry
        self._swap(_values(before), _values(entry))

    def drop(self, thread_key: str, ns_key: int) -> None:
        self._swap(_values(self._checkpoints.pop((thread_key, ns_key), ())), [])

    def forget(self, thread_keys: Iterable[str]) -> None:
        """Finding their other namespaces would take a scan, so those age out."""
        for key in thread_keys:
            self.drop(key, ROOT_KEY)
            if known := self._threads.pop(key, None):
                self._swap({held for _, held in known.recent}, [])
                self.set_trail(known, None)

    def _swap(self, old: Iterable[Held], new: Iterable[Held]) -> None:
        for held in new:
            held.users += 1
            if held.recipe and self._bytes.get(held) is None:  # `get` also marks it as used.
                size = held.link.size + _RECIPE_OVERHEAD * (held.recipe.depth + 1)
                if size <= self._bytes.maxsize:
                    self._bytes[held] = size
                else:
                    _take_bytes(held)
        for held in old:
            held.users -= 1
            if held.users <= 0 and self._bytes.pop(held, 0):
                held.value = held.recipe = None


def _take_bytes(held: Held) -> None:
    if held.value is not None:
        held.digest, held.value, held.recipe = digest_of(held.value), None, None


def _values(entry: Iterable[Cached]) -> list[Held]:
    """The large ones. Small ones keep their bytes, and count as part of their checkpoint."""
    return [held for cached in entry for held in cached.values if held.link.size >= WORTH_EDITING]


def _size(entry: tuple[Cached, ...]) -> int:
    size = 0
    for cached in entry:
        # The body counts three times, for the objects that its versions become.
        size += _ENTRY_OVERHEAD + 3 * len(cached.header.body) + len(cached.header.namespace)
        size += _CHANNEL_OVERHEAD * (len(cached.channels) + len(cached.dormant))
    return size
