"""Finds the checkpoints of a locked thread that cannot be read, or are rebuilt from such."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence

from langgraph.checkpoint.serde.types import TASKS, _TranscriptRef
from msgspec.structs import replace

from ..checkpoints import transcripts
from ..errors import CheckpointRemovedError, DamagedDataError, DecodingError
from ..keys import Address, CheckpointKey
from ..paging import pages
from ..postgres.arguments import as_texts
from ..prune import ancestors
from ..reading import read_reply
from ..storage import headers
from ..storage.groups import Held, Link
from ..storage.headers import Header
from ..storage.values import Pointer
from ..threads import rewrite
from ..threads.locking import Locked

_LINKS_PER_PAGE = 1_000


class Damage:
    """What is wrong with one thread. `examine` fills it in."""

    def __init__(self, locked: Locked) -> None:
        self.bad_headers: set[CheckpointKey] = set()
        self.bad_writes: set[CheckpointKey] = set()
        """The checkpoints that have an unreadable pending write. They need not be stored."""
        self._locked = locked
        self._headers: dict[CheckpointKey, Header] = {}
        self._bad_links: set[tuple[int, Link]] = set()
        self._bad_pointers: set[tuple[int, Pointer]] = set()
        self._delta_channels: dict[int, set[str]] = defaultdict(set)
        self._replays: dict[tuple[CheckpointKey, str, bool], bool] = {}

    async def examine(self) -> None:
        """Raises `DecodingError` if the key does not fit."""
        locked = self._locked
        for ns_key, checkpoint_id, info, body in await locked.fetch("headers_to_examine"):
            try:
                header = read_reply.decode_header(locked.thread, info, body)
            except DamagedDataError:
                self.bad_headers.add((ns_key, checkpoint_id))
            else:
                self._headers[ns_key, checkpoint_id] = header
        held = [(each, link) for each in self._headers.values() for link in each.manifest.values()]
        links = dict.fromkeys((each.group_id, link) for each, link in held if link.length)
        for page in pages(links, lambda each: each[1].size, _LINKS_PER_PAGE):
            self._bad_links |= await _failing(self._read_values, page)
        pointers = {(each.ns_key, link.pointer) for each, link in held if link.pointer}
        self._bad_pointers = await _failing(self._read_transcripts, sorted(pointers))
        written = {
            (row[0], row[1])
            for row in await locked.fetch(
                "index_writes", checkpoints=None, channel_mask=-1, group_ids=None
            )
        }
        self.bad_writes = await _failing(self._read_writes, sorted(written))
        namespaces = as_texts(ns_key for ns_key, _ in self._headers)
        for ns_key, name in await locked.fetch("delta_channels", ns_keys=namespaces):
            self._delta_channels[ns_key] |= {name} - {None, TASKS}

    def is_whole(self, key: CheckpointKey) -> bool:
        header = self._headers.get(key)
        if header is None or key in self.bad_writes:
            return False
        if not all(self._has_value(header, name) for name in header.manifest):
            return False
        if header.serves is not None:  # It is only ever read for its descendants.
            return True
        if (sender_id := header.sender_id) and self._is_lost((header.ns_key, sender_id)):
            return False
        if header.ns_key not in self._delta_channels:
            return True
        needed = headers.channels_from_parent(*headers.decode_body(header.body), header.manifest)
        replayed = ancestors.replayed_channels(header, self._delta_channels[header.ns_key])
        return all(self._can_replay(header, name, name in needed) for name in replayed)

    def without_lost_values(self) -> Iterator[Header]:
        """The headers that link to such values, without those links."""
        for header in self._headers.values():
            held = {
                name: link
                for name, link in header.manifest.items()
                if self._has_value(header, name)
            }
            if len(held) < len(header.manifest):
                yield replace(header, manifest=held)

    def _can_replay(self, header: Header, channel: str, needs_every_parent: bool) -> bool:
        """Follow a `DeltaChannel` back to its snapshot. Each step's answer is remembered."""
        walked = []
        answer = True
        while header.parent_id is not None:
            key = header.ns_key, header.parent_id
            step = key, channel, needs_every_parent
            if step in self._replays:
                answer = self._replays[step]
                break
            self._replays[step] = True  # Parent ids can form a loop.
            walked.append(step)
            if self._is_lost(key) or key not in self._headers:
                # A history may begin here, before the channel's first write.
                is_cut_short = needs_every_parent and channel in headers.versions_of(header)
                answer = not (self._is_lost(key) or is_cut_short)
                break
            header = self._headers[key]
            if channel in header.manifest:
                answer = self._has_value(header, channel)
                break
        self._replays |= dict.fromkeys(walked, answer)
        return answer

    def _is_lost(self, key: CheckpointKey) -> bool:
        return key in self.bad_headers or key in self.bad_writes

    def _has_value(self, header: Header, channel: str) -> bool:
        link = header.manifest[channel]
        if link.pointer:
            return (header.ns_key, link.pointer) not in self._bad_pointers
        return (header.group_id, link) not in self._bad_links

    async def _read_values(self, links: Sequence[tuple[int, Link]]) -> None:
        locked, lacking = self._locked, [Held(*each) for each in links]
        await read_reply.fill(locked.transaction, locked.scope.codec.cipher, locked.thread, lacking)

    async def _read_transcripts(self, pointers: Sequence[tuple[int, Pointer]]) -> None:
        # They are sorted, so each transcript's furthest head comes last, and covers the others.
        heads = {(ns_key, name): head for ns_key, (name, head) in pointers}
        for (ns_key, name), head in heads.items():
            address = Address(self._locked.thread, "", ns_key, None)
            await transcripts.read_values(self._locked.scope, address, _TranscriptRef(name, head))

    async def _read_writes(self, checkpoints: Sequence[CheckpointKey]) -> None:
        async for _ in rewrite.writes_of(self._locked, checkpoints):
            pass


async def _failing[T](read: Callable[[Sequence[T]], Awaitable[None]], items: Sequence[T]) -> set[T]:
    """The items that are damaged. They are read together, and in halves if that fails."""
    try:
        await read(items)
        return set()
    except CheckpointRemovedError:  # A transcript lacks entries.
        pass
    except DamagedDataError as error:
        if not error.is_certain:
            raise DecodingError(f"{error} Its checksum holds, so the key is wrong.") from error
    if len(items) == 1:
        return set(items)
    half = len(items) // 2
    return await _failing(read, items[:half]) | await _failing(read, items[half:])
