"""The bytes of recent checkpoints, so that a put can be an edit and a read can skip blobs.

It decides nothing: the database confirms an entry's token each time that it is used.
"""

from cachetools import LRUCache
from msgspec import Struct

from ..errors import InvalidInputError
from ..keys import ROOT_KEY, Address
from ..limits import MIB
from ..storage.groups import State, without_bytes_over
from ..storage.headers import Header

DEFAULT_BYTES = 64 * MIB
# What the Python objects around the bytes take, rounded up.
_ENTRY_OVERHEAD, _CHANNEL_OVERHEAD = 3_000, 700


class Cached(Struct, frozen=True, gc=False):
    header: Header
    state: State
    epoch: int | None
    """The thread's, when the database last had this header. None makes the next put doubtful."""
    size: int
    is_whole: bool


class Cache:
    """For each namespace, its latest known checkpoint and the one other that was used last."""

    def __init__(self, max_bytes: int) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 0:
            raise InvalidInputError("cache_bytes must be a whole number, 0 or more.")
        self._entries: LRUCache[tuple[str, int], tuple[Cached, ...]] = LRUCache(max_bytes, _size)

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def held(self, address: Address) -> tuple[Cached, ...]:
        return self._entries.get((address.thread.key, address.ns_key), ())

    def find(self, address: Address) -> Cached | None:
        for cached in self.held(address):
            if cached.header.id == address.checkpoint_id:
                return cached
        return None

    def add(
        self,
        address: Address,
        header: Header,
        state: State,
        epoch: int | None,
        *,
        is_put: bool = False,
    ) -> None:
        room = self._entries.maxsize
        cached = _entry(header, state, epoch)
        if cached.size > room:
            # Its links still spare a put the large values that did not change.
            cached = _entry(header, without_bytes_over(state, int(room // 16)), epoch)
        outdated = (header.id, header.parent_id if is_put else None)
        others = [each for each in self.held(address) if each.header.id not in outdated]
        entry: tuple[Cached, ...] = (cached,)
        if others:
            latest = max(others, key=lambda each: each.header.id)
            if (is_put or latest.header.id > header.id) and latest.size + cached.size <= room:
                entry = (cached, latest)
        if cached.size <= room:
            self._entries[address.thread.key, address.ns_key] = entry

    def forget(self, thread_keys: set[str]) -> None:
        """Make room. Finding the other namespaces would take a scan, so they age out."""
        for key in thread_keys:
            self._entries.pop((key, ROOT_KEY), None)


def _entry(header: Header, state: State, epoch: int | None) -> Cached:
    size = _ENTRY_OVERHEAD + len(header.body) + len(header.namespace)
    for held in (*state.channels.values(), *state.dormant.values()):
        size += _CHANNEL_OVERHEAD + (held.link.size if held.value else 0)
    return Cached(header, state, epoch, size, all(held.value for held in state.channels.values()))


def _size(entry: tuple[Cached, ...]) -> int:
    return sum(cached.size for cached in entry)
