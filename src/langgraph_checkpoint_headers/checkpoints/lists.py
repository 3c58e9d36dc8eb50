"""Reads a list channel as items that are not yet objects: now, and at each earlier checkpoint."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, cast

import msgspec
import xxhash
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef
from msgspec import Raw, Struct
from msgspec.msgpack import Decoder, Ext

from .. import conventions
from ..keys import Address
from ..reading import read_reply
from ..reading.read_reply import Reading, ReadReply, address_of
from ..scope import Scope
from ..storage import fast_messages, headers
from ..storage.groups import Held, Link
from ..storage.headers import Header
from ..storage.pending_writes import channel_mask
from ..storage.values import MSGPACK, Value
from . import channels, get, transcripts
from .channels import Specs
from .get import Loaded

Item = Any
"""A `Raw` part of a serialized list, the `Value` of a transcript's entry, or else the object."""

_FIRST_ANCESTORS, _MOST_ANCESTORS = 64, 512
# The sizes of the lists that one read covers. Most are edits, and are never put together.
_BYTES_PER_READ = 256 << 20
_BYTES_PER_REBUILD = 2 << 20
# An append changes a list's count, and is stored as a change of so many bytes at its front.
_COUNT_BYTES = 5


class _Message(Struct, gc=False):
    """What a message has, as an object or as a dict. Other things with ids may repeat them."""

    id: str
    content: Raw


_split = Decoder(list[Raw]).decode
_decode_item = Decoder(_Message | Ext).decode
_decode_object = Decoder(tuple[str, str, _Message, str]).decode


def message_id(item: Item) -> str | None:
    if isinstance(item, Value):
        item = Raw(item.data if item.tag == MSGPACK else b"")
    if isinstance(item, Raw):
        try:
            found = _decode_item(item)
            return str((_decode_object(found.data)[2] if isinstance(found, Ext) else found).id)
        except msgspec.DecodeError:
            return None
    fields = item if isinstance(item, dict) else getattr(item, "__dict__", {})
    return fields["id"] if "content" in fields and isinstance(fields.get("id"), str) else None


class ListChannel:
    def __init__(
        self, scope: Scope, saver: BaseCheckpointSaver[Any], name: str, specs: Specs | None
    ) -> None:
        self.scope, self.name = scope, name
        self._saver, self._specs = saver, specs
        self._is_stock = fast_messages.suits(scope.codec.serde)

    def build(self, address: Address, items: Sequence[Item]) -> list[Any]:
        load = self.scope.codec.load
        stored = (Value(MSGPACK, bytes(e)) if isinstance(e, Raw) else e for e in items)
        with Reading(address, f"channel {self.name!r}"):
            return [load(each) if isinstance(each, Value) else each for each in stored]

    def digest(self, item: Item) -> int:
        if not isinstance(item, Raw | Value):
            item = self.scope.codec.dump(self.name, item)
        return xxhash.xxh3_64_intdigest(item.data if isinstance(item, Value) else memoryview(item))

    async def backwards(self, loaded: Loaded, per_read: int) -> AsyncIterator[tuple[int, Item]]:
        """The checkpoint's items, last first, each with its index."""
        address = address_of(loaded.reply.thread, loaded.header)
        value = loaded.values.get(self.name)
        if value and value.pointer:
            transcript_id, head = value.pointer
            for stop in range(head, 0, -per_read):
                ref, after = _TranscriptRef(transcript_id, stop), max(stop - per_read, 0)
                found, _ = await transcripts.read_values(self.scope, address, ref, after)
                for seq, _, entry in reversed(found):
                    yield seq - 1, self._entry(address, entry)
            return
        if value and not value.is_snapshot:
            items = self._items(address, value)
        else:
            names, specs = [self.name], self._specs
            values = await channels.values_of(self.scope, self._saver, loaded, names, specs)
            items = channels.as_list(self.name, values.get(self.name))
        for index in reversed(range(len(items))):
            yield index, items[index]

    async def versions(self, loaded: Loaded) -> AsyncIterator[list[Item]]:
        """The list at the checkpoint and then at each ancestor. Some that are equal are skipped."""
        thread, name = loaded.reply.thread, self.name
        link = loaded.header.manifest.get(name)
        if (link is None or link.is_snapshot) and name not in (self._specs or ()):
            await channels.values_of(self.scope, self._saver, loaded, [name], None)  # May raise.
        # The checkpoints that have no value, each with the writes that lead to it from its parent.
        unvalued: list[tuple[Header, list[Any]]] = []
        last = _Version(None, [])
        async for reply, header, earlier in self._ancestors(address_of(thread, loaded.header)):
            address = address_of(thread, header)
            if unvalued:
                unvalued[-1][1].extend(get.to_writes(reply, address, self.scope.codec, [name]))
            if name not in header.manifest:
                unvalued.append((header, []))
                continue
            last, before = await self._version(reply, header, earlier, last), last
            for items in reversed(self._replay(address, last.items, unvalued)):
                yield items
            # A checkpoint that was pruned, and stays only to be replayed, is no longer history.
            if header.serves is None and (unvalued or last is not before):
                yield last.items
            unvalued = []
        for items in reversed(self._replay(address_of(thread, loaded.header), [], unvalued)):
            yield items

    async def _ancestors(
        self, start: Address
    ) -> AsyncIterator[tuple[ReadReply, Header, list[Header]]]:
        """The checkpoint and its ancestors. Each comes with its read, and the rest of that read."""
        scope, limit = self.scope, _FIRST_ANCESTORS
        request = {"channel": self.name, "mask": channel_mask([self.name]), "room": _BYTES_PER_READ}
        seen: set[str] = set()  # Parent ids can form a loop.
        while True:
            reply = await read_reply.read(
                scope.database, scope.codec.cipher, "ancestors", start, request | {"limit": limit}
            )
            if not reply.headers:
                raise get.removed(start)
            new = [*{each.id: each for each in reply.headers if each.id not in seen}.values()]
            for place, header in enumerate(new):
                seen.add(header.id)
                yield reply, header, new[place + 1 :]
            if not new or new[-1].parent_id is None:
                return
            # Reading the last one again tells the end of the history from a prune in between.
            start, limit = address_of(start.thread, new[-1]), min(2 * limit, _MOST_ANCESTORS)

    async def _version(
        self, reply: ReadReply, header: Header, earlier: list[Header], later: _Version
    ) -> _Version:
        """Most lists are the start of the `later` one, and need not be read."""
        name, address = self.name, address_of(reply.thread, header)
        link, held = header.manifest[name], later.held
        if held and (held.group_id, held.link) == (header.group_id, link):
            return later
        here = Held(header.group_id, link)
        if link.pointer:
            transcript_id, head = link.pointer
            later_id, later_head = (held and held.link.pointer) or (None, 0)
            if transcript_id == later_id and head <= later_head:
                return _Version(here, later.items[:head])
            ref = _TranscriptRef(transcript_id, head)
            found, _ = await transcripts.read_values(self.scope, address, ref)
            return _Version(here, [self._entry(address, entry) for _, _, entry in found])
        if held and held.group_id == header.group_id and (start := later.without_append(link)):
            return start
        # Small values are rebuilt together, since they share most of their blobs.
        some = [header, *earlier[: _BYTES_PER_REBUILD // (link.size + 1)]]
        here = reply.channels([(each, [name]) for each in some if name in each.manifest])[0][name]
        return _Version(here, self._items(address, cast(Value, here.value)))

    def _replay(
        self, address: Address, seed: list[Item], unvalued: list[tuple[Header, list[Any]]]
    ) -> list[list[Item]]:
        """The list at each of these checkpoints, oldest first, which follow the one with `seed`."""
        name, spec = self.name, (self._specs or {}).get(self.name)
        if spec is None:
            for header, _ in unvalued:
                if name in conventions.counted_channels(headers.decode_body(header.body)[1]):
                    raise channels.needs_reducer(name)
        if spec is None or not unvalued:
            return [[] for header, _ in unvalued[:1]]
        if not conventions.is_replayed(spec):
            return [[]]  # A channel that is cleared now and then.
        items = self.build(address, seed)
        versions: list[list[Item]] = []
        for header, writes in reversed(unvalued):
            if writes:
                items = channels.as_list(name, conventions.replay(spec, [*items], writes))
            if header.serves is None and (not versions or items is not versions[-1]):
                versions.append(items)
        return versions

    def _items(self, address: Address, value: Value) -> list[Item]:
        if self._is_stock and value.tag == MSGPACK:
            try:
                return _split(value.data)
            except msgspec.DecodeError:
                pass  # A snapshot, or no list.
        [whole] = self.build(address, [value])
        whole = whole.value if isinstance(whole, _DeltaSnapshot) else whole
        return channels.as_list(self.name, whole)

    def _entry(self, address: Address, value: Value) -> Item:
        return value if self._is_stock else self.build(address, [value])[0]


class _Version(Struct, frozen=True):
    held: Held | None
    items: list[Item]

    def without_append(self, link: Link) -> _Version | None:
        """The list that `link` stands for, if this one is stored as messages added to its end."""
        held, items = self.held, self.items
        recipe = held and held.recipe
        if not (held and recipe and recipe.bases and recipe.bases[0].place == link.place):
            return None
        for at, stop, new in recipe.outline:
            if at != link.size and (stop > _COUNT_BYTES or new != stop - at):
                return None
        count, extra = len(items), held.link.size - link.size
        while extra > 0 and count and isinstance(items[count - 1], Raw):
            count -= 1
            extra -= len(items[count])
        # The first bytes of a message hold only its length, so a change there would show elsewhere.
        if extra or not count or not isinstance(items[0], Raw) or not message_id(items[0]):
            return None
        return _Version(Held(held.group_id, link, recipe=recipe.bases[0]), items[:count])
