"""The names that threads hold, read without their state.

A tip is the last checkpoint of a branch. It names every node that has run on that branch, and every
key that has been written.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct

from ..calls import read_reply
from ..calls.read_reply import Reading, ReadReply
from ..calls.scope import Scope
from ..errors import DamagedDataError
from ..keys import NO_TENANT, Thread
from ..limits import check_names
from ..paging import batches
from ..storage import headers, metadata, pending_writes, plain
from ..storage.groups import Link
from ..storage.headers import Header
from ..storage.pending_writes import TaskWrites
from ..storage.values import Codec, Value
from ..threads import locking
from . import assumptions
from .assumptions import START

_decode_rows = msgspec.json.Decoder(list[tuple[str, str]]).decode


class Chosen:
    """Which threads a job covers. With no ids, the root saver's are those of every tenant."""

    def __init__(
        self, scope: Scope, thread_ids: Iterable[str] | None, filter: Mapping[str, Any] | None
    ) -> None:
        self.scope = scope
        self._named = None
        if thread_ids is not None:
            self._named = [scope.thread(each) for each in check_names("thread_ids", thread_ids)]
        tenant = None if scope.tenant == NO_TENANT else scope.tenant
        self._conditions = tenant, metadata.filter_json(filter)

    async def count(self) -> int:
        if self._named is not None:
            return len(self._named)
        database = self.scope.database
        return int((await database.fetch("count_chosen_threads", *self._conditions))[0][0])

    async def read(self, statement: str, page_size: int) -> AsyncIterator["Tips"]:
        """The tips that the statement gives, thread by thread."""
        async for page in self._pages(page_size):
            for tips in await _fetch(self.scope, statement, page, self._conditions):
                yield tips

    async def _pages(self, size: int) -> AsyncIterator[list[Thread]]:
        if self._named is not None:
            for page in batches(self._named, size):
                yield page
            return
        database, after = self.scope.database, locking.FIRST_KEY
        while rows := await database.fetch("chosen_threads", *self._conditions, after, size):
            yield [locking.of_row(row) for row in rows]
            after = rows[-1]["thread_key"]


class Send(Struct, frozen=True):
    node: str
    keys: list[Any]
    """Those of its argument."""


class Tip(Struct, frozen=True):
    header: Header
    fields: dict[str, Any]
    metadata: dict[str, Any]
    due: list[str]
    """The nodes that have a task in its step, or that the step's finished tasks have started."""
    task_ids: set[str]
    written: list[str]
    """The channels of its pending writes."""
    sends: list[Send]
    barriers: list[str]
    """Those at which a node has arrived."""
    input_keys: list[Any]


class Tips(Struct, frozen=True):
    """Of one thread, as they are stored."""

    scope: Scope
    reply: ReadReply

    @property
    def thread(self) -> Thread:
        return self.reply.thread

    @classmethod
    async def of(cls, scope: Scope, thread: Thread, statement: str) -> "Tips":
        found = await _fetch(scope, statement, [thread], (None, None))
        return found[0] if found else cls(scope, ReadReply(thread, (), None))

    async def opened(self) -> list[Tip]:
        return [await self._open(header) for header in self.reply.headers]

    async def _open(self, header: Header) -> Tip:
        fields, own_metadata = headers.decode_body(header.body)
        rows = self._writes(header, header.id)
        tasks = [task for _, task in rows]
        if headers.predates_v4(fields):  # Its sends are its parent's writes.
            rows += self._writes(header, header.parent_id)
        names = [e for e in header.manifest if e in (TASKS, START) or assumptions.is_barrier(e)]
        links = [(header.group_id, header.manifest[name]) for name in names]
        sent = [(group, s) for group, task in rows for s in task.slots if s.channel == TASKS]
        links += [(group or 0, slot.link) for group, slot in sent if slot.link]
        values = await self._values(header, links) + [s.value for _, s in sent if not s.link]
        with Reading(read_reply.address_of(self.thread, header), "the waiting work"):
            loaded = [plain.load(self.scope.codec, value) for value in values]
        held = dict(zip(names, loaded, strict=False))

        sends = [_as_send(each) for each in (*held.get(TASKS, ()), *loaded[len(names) :])]
        written = [slot.channel for task in tasks for slot in task.slots]
        arrived = [e for e in names if assumptions.is_barrier(e) and _has_arrivals(held[e])]
        return Tip(
            header,
            fields,
            own_metadata,
            due=_due(header, fields, tasks, written) + [send.node for send in sends],
            task_ids={task.task_id for task in tasks},
            written=written,
            sends=sends,
            barriers=arrived + [name for name in written if assumptions.is_barrier(name)],
            input_keys=_keys_of(held.get(START)),
        )

    def _writes(self, header: Header, of_id: str | None) -> list[tuple[int | None, TaskWrites]]:
        """Each with its group. Large values stay links."""
        rows, cipher = self.reply.writes.get((header.ns_key, of_id or "")), self.scope.codec.cipher
        if not rows:
            return []
        with Reading(read_reply.address_of(self.thread, header), "the pending writes"):
            return [(row.group_id, pending_writes.unseal(row.data, cipher)) for row in rows]

    async def _values(self, header: Header, links: list[tuple[int, Link]]) -> list[Value]:
        """Those that are stored whole came with the tips. Others take one more read."""
        with suppress(DamagedDataError):
            return _rebuilt(self.reply, header, links)
        return await fetch_values(self.scope, self.thread, header, links)


async def _fetch(
    scope: Scope, statement: str, threads: Sequence[Thread], conditions: tuple[object, object]
) -> list[Tips]:
    rows: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
    keys = [thread.key for thread in threads]
    for key, row, header, body, *lists in await scope.database.fetch(statement, *conditions, keys):
        own = rows[key.hex]
        own += (row, b""), (header, body)
        for listed in filter(None, lists):
            own += [(info, bytes.fromhex(data)) for info, data in _decode_rows(listed)]
    cipher = scope.codec.cipher
    return [Tips(scope, ReadReply(e, rows[e.key], cipher)) for e in threads if e.key in rows]


async def fetch_values(
    scope: Scope, thread: Thread, header: Header, links: list[tuple[int, Link]]
) -> list[Value]:
    """Each link comes with its group. An error names the header."""
    reply = await read_reply.read_blobs(scope.database, scope.codec.cipher, thread, links)
    return _rebuilt(reply, header, links)


def _rebuilt(reply: ReadReply, header: Header, links: list[tuple[int, Link]]) -> list[Value]:
    if not links:
        return []
    address = read_reply.address_of(reply.thread, header)
    reply.rebuild((group_id, link, address, "the waiting work") for group_id, link in links)
    return [value for each in links if (value := reply.hold(*each).value)]


def nodes_of_sends(codec: Codec, sends: Value) -> list[str]:
    return [_as_send(each).node for each in plain.load(codec, sends)]


def _as_send(send: Any) -> Send:
    node, argument = send[:2] if isinstance(send, list) else (send.node, send.arg)
    return Send(node, _keys_of(argument))


def _keys_of(value: object) -> list[Any]:
    return list(value) if isinstance(value, dict) else []


def _has_arrivals(barrier: Any) -> bool:
    match barrier:
        case [names, bool()]:  # That of a deferred node.
            return bool(names)
    return bool(barrier)


def _due(
    header: Header, fields: Mapping[str, Any], tasks: list[TaskWrites], written: list[str]
) -> list[str]:
    versions, seen = fields.get("channel_versions") or {}, fields.get("versions_seen") or {}
    due = [node for task in tasks if (node := assumptions.node_of_path(task.task_path, []))]
    for channel in (*header.manifest, *written):
        nodes = assumptions.nodes_of_trigger(channel)
        was_seen = nodes and seen.get(nodes[0], {}).get(channel) == versions.get(channel)
        if len(nodes) == 1 and (channel in written or not was_seen):
            due += nodes
    return due


def unfinished(latest: Iterable[Header]) -> list[Header]:
    """Of each namespace's latest checkpoint, those that a resume would go on from."""
    by_namespace = {header.namespace: header for header in latest}

    def is_reached(header: Header) -> bool:
        parents = headers.decode_body(header.body)[1].get("parents") or {}
        return all(
            name == header.namespace or (name in by_namespace and by_namespace[name].id == its_id)
            for name, its_id in parents.items()
        )

    return [each for each in by_namespace.values() if not each.namespace or is_reached(each)]
