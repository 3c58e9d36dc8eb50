"""Reads a locked thread's rows and writes them again: smaller, changed, or under another key."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from .. import conventions
from ..checkpoints import listing
from ..keys import Address, CheckpointKey, random_id
from ..paging import PAGE_BYTES, in_thread_if_heavy, pages
from ..postgres.arguments import BlobRow, Payload, as_json, as_texts
from ..reading import read_reply
from ..reading.read_reply import Reading, ReadReply
from ..storage import headers, pending_writes
from ..storage.groups import Held, places_as_numbers
from ..storage.headers import Header
from ..storage.pending_writes import TaskWrites
from ..storage.planning import WORTH_EDITING, Planner
from ..storage.values import Value
from .locking import Locked

_ROWS_PER_PAGE = 1_000
# So many subgraph calls can take turns, and each still be stored as an edit of its own last state.
_NAMESPACES_AT_ONCE = 64

Change = Callable[[Header, dict[str, Value]], tuple[Header, dict[str, Value]]]


class StoredWrites(Struct, frozen=True):
    """One row of pending writes."""

    ns_key: int
    checkpoint_id: str
    stamp: int
    run_key: str | None
    group_id: int | None
    writes: TaskWrites
    size: int
    """As it is stored."""

    @property
    def key(self) -> CheckpointKey:
        return self.ns_key, self.checkpoint_id


def joined(keys: Iterable[CheckpointKey]) -> list[str]:
    """As statements take them."""
    return [f"{ns_key} {checkpoint_id}" for ns_key, checkpoint_id in keys]


async def headers_of(locked: Locked, wanted: Mapping[int, int] | None = None) -> list[Header]:
    """By namespace and id: all, or those whose stamps `wanted` maps to their namespace keys."""
    stamps, ns_keys = (
        (None, None) if wanted is None else (as_texts(wanted), as_texts(wanted.values()))
    )
    found = await locked.fetch("read_headers", stamps=stamps, ns_keys=ns_keys)
    return ReadReply(locked.thread, found, None).headers


async def linked_writes_of(
    locked: Locked,
    checkpoints: Collection[CheckpointKey] | None = None,
    channel_mask: int = -1,
    groups: Iterable[int] | None = None,
) -> AsyncIterator[StoredWrites]:
    """The rows of these checkpoints, or all, in the order of storing. Large slots are links."""
    if checkpoints is not None and not checkpoints:
        return
    index = await locked.fetch(
        "index_writes",
        checkpoints=checkpoints and joined(checkpoints),
        channel_mask=channel_mask,
        group_ids=groups and as_texts(groups),
    )
    for page in pages(index, lambda row: row["size"], _ROWS_PER_PAGE):
        keys = as_json([(row["ns_key"], row["checkpoint_id"], row["call_id"]) for row in page])
        for row, [data] in zip(page, await locked.fetch("read_writes", wanted=keys), strict=True):
            ns_key, checkpoint_id, stamp, run_key, group_id, size = row
            with Reading(Address(locked.thread, "", ns_key, checkpoint_id), "the pending writes"):
                writes = pending_writes.unseal(data, locked.scope.codec.cipher)
            yield StoredWrites(
                ns_key, checkpoint_id, stamp, run_key and run_key.hex, group_id, writes, size
            )


async def writes_of(
    locked: Locked, checkpoints: Collection[CheckpointKey] | None = None
) -> AsyncIterator[StoredWrites]:
    """As `linked_writes_of`, with the bytes of every slot."""
    page: list[StoredWrites] = []
    size = 0
    async for row in linked_writes_of(locked, checkpoints):
        page.append(row)
        size += row.writes.size
        if size > PAGE_BYTES:
            for each in await with_bytes(locked, page):
                yield each
            page, size = [], 0
    for each in await with_bytes(locked, page):
        yield each


async def with_bytes(locked: Locked, rows: Sequence[StoredWrites]) -> Sequence[StoredWrites]:
    links = [(row.group_id, link) for row in rows if row.group_id for link in row.writes.links]
    if not links:
        return rows
    found = await read_reply.read_blobs(
        locked.transaction, locked.scope.codec.cipher, locked.thread, links
    )
    address = Address(locked.thread, rows[0].writes.namespace, *rows[0].key)
    tasks = found.resolve(address, [(row.group_id, row.writes) for row in rows])
    return [replace(row, writes=task, group_id=None) for row, task in zip(rows, tasks, strict=True)]


async def replace_writes(locked: Locked, changed: Iterable[StoredWrites]) -> int:
    """A row with no slots is deleted. Return how many bytes that freed."""
    freed = 0
    for page in pages(changed, lambda row: row.writes.size, _ROWS_PER_PAGE):
        payload = Payload()
        described = {}
        for row in page:
            task = row.writes
            start, size = payload.add(pending_writes.seal(task, locked.scope.codec.cipher))
            places = places_as_numbers(link.place for link in task.links) or None
            described[row.stamp] = {
                "run_key": row.run_key,
                "slots": len(task.slots),
                "outcome": task.outcome,
                "channel_mask": task.channel_mask,
                "group_id": places and row.group_id,
                "places": places,
                "start": start,
                "size": size,
            }
            freed += row.size - (size if task.slots else 0)
        near = _near([row.key for row in page])
        await locked.fetch(
            "replace_writes", changes=as_json(described), payload=payload.joined(), **near
        )
    return freed


async def replace_headers(locked: Locked, changed: Iterable[Header]) -> int:
    """Return how many bytes that freed."""
    freed = 0
    for page in pages(changed, lambda header: len(header.body), _ROWS_PER_PAGE):
        payload = Payload()
        described = {}
        for header in page:
            manifest, body = headers.seal(header)
            start, size = payload.add(body)
            described[header.stamp] = {
                "parent_id": header.parent_id,
                "group_id": header.group_id,
                "manifest": manifest,
                "serves": header.serves,
                "start": start,
                "size": size,
            }
        near = _near([(header.ns_key, header.id) for header in page])
        [[old_bytes]] = await locked.fetch(
            "replace_headers", changes=as_json(described), payload=payload.joined(), **near
        )
        freed += old_bytes - payload.size
    return freed


def _near(keys: list[CheckpointKey]) -> dict[str, list[str]]:
    """The arguments of `near_given`."""
    return {"ns_keys": as_texts(key[0] for key in keys), "checkpoint_ids": [key[1] for key in keys]}


class Regrouping:
    """Stores checkpoints and pending writes again, in one new group, as a live run would have.

    `change` and `change_writes` may alter each on its way. The old groups are left for the caller
    to delete, and it must then refresh the thread with `last_chain`.
    """

    def __init__(
        self,
        locked: Locked,
        change: Change = lambda header, values: (header, values),
        change_writes: Callable[[TaskWrites], TaskWrites] = lambda task: task,
    ) -> None:
        self.group_id = random_id()
        self.added_bytes = 0
        self._locked, self._change, self._change_writes = locked, change, change_writes
        self._planner = Planner(locked.scope.codec.cipher, locked.chains_taken)
        self._last: dict[str, dict[str, Held]] = {}
        self._headers: list[tuple[Header, dict[str, Held]]] = []
        self._writes: list[tuple[StoredWrites, dict[int, Held]]] = []

    @property
    def last_chain(self) -> int:
        return self._planner.last_chain

    async def move(self, moving: Iterable[Header], writes: Iterable[StoredWrites]) -> None:
        """Ids sort by time, so in their order each value follows those that it resembles."""
        steps: list[Header | StoredWrites] = [*moving, *writes]
        steps.sort(
            key=lambda each: (each.id, 0) if isinstance(each, Header) else (each.checkpoint_id, 1)
        )
        locked = self._locked
        for page in pages(
            steps, lambda e: e.size if isinstance(e, Header) else e.writes.size, _ROWS_PER_PAGE
        ):
            of_headers = [each for each in page if isinstance(each, Header)]
            found = listing.load_all(locked.scope, locked.transaction, locked.thread, of_headers)
            loaded = {each.header.stamp: each.values async for each in found}
            rows = iter(await with_bytes(locked, [e for e in page if isinstance(e, StoredWrites)]))
            for each in page:
                if isinstance(each, Header):
                    self._add_header(
                        each, {name: loaded[each.stamp][name] for name in each.manifest}
                    )
                else:
                    self._add_writes(next(rows))
            await self._flush()

    def _add_header(self, header: Header, values: dict[str, Value]) -> None:
        header, values = self._change(header, values)
        nearby, earlier = self._nearby(header.namespace), self._last.pop(header.namespace, {})
        channels = {
            name: self._planner.store(self.group_id, name, value, nearby, [earlier.get(name)])
            for name, value in values.items()
        }
        snapshots = {name: held for name, held in earlier.items() if held.link.is_snapshot}
        self._last[header.namespace] = snapshots | channels
        if len(self._last) > _NAMESPACES_AT_ONCE:
            del self._last[next(name for name in self._last if name)]
        self._headers.append((header, channels))

    def _add_writes(self, row: StoredWrites) -> None:
        task = self._change_writes(row.writes)
        linked = self._planner.store_writes(self.group_id, task, self._nearby(task.namespace))
        self._writes.append((replace(row, writes=task, group_id=self.group_id), linked))

    def _nearby(self, namespace: str) -> list[tuple[str, Held]]:
        return [
            each
            for name in conventions.enclosing(namespace)
            for each in self._last.get(name, {}).items()
            if each[1].link.size >= WORTH_EDITING
        ]

    async def _flush(self) -> None:
        payload = Payload()
        blobs = await in_thread_if_heavy(self._planner.bytes_to_pack, self._planner.pack)
        if described := [BlobRow.of(blob, payload) for blob in blobs]:
            await self._locked.fetch(
                "insert_blobs", blobs=as_json(described), payload=payload.joined()
            )
        moved = [
            replace(
                header, group_id=self.group_id, manifest={n: h.link for n, h in channels.items()}
            )
            for header, channels in self._headers
        ]
        self.added_bytes -= await replace_headers(self._locked, moved)
        rows = [
            replace(row, writes=row.writes.with_links({n: held.link for n, held in linked.items()}))
            for row, linked in self._writes
        ]
        self.added_bytes += payload.size - await replace_writes(self._locked, rows)
        self._headers, self._writes = [], []
