"""The names that threads hold, read without their state.

A tip is the last checkpoint of a branch. It names every node that has run on that branch, and every
key that has been written.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import batched, chain
from typing import Any

from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct
from msgspec.structs import replace

from ..keys import NO_TENANT, Thread
from ..limits import check_names
from ..postgres.arguments import as_json
from ..reading.read_reply import Reading, ReadReply, address_of
from ..scope import Scope
from ..storage import headers, metadata, pending_writes, plain
from ..storage.headers import Header
from ..storage.pending_writes import TaskWrites
from ..storage.values import Codec, Value
from ..threads import locking
from . import assumptions
from .assumptions import START

# Read at once. A thread has a branch for every subgraph call that it has ever made.
_MANY_THREADS, _FEW_THREADS = 400, 20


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
        self._conditions: dict[str, Any] = {
            "tenant": tenant,
            "filter": metadata.filter_json(filter),
        }

    async def count(self) -> int:
        if self._named is not None:
            return len(self._named)
        database = self.scope.database
        return int((await database.fetch("count_chosen_threads", **self._conditions))[0][0])

    async def read(self, *, of_all_branches: bool) -> AsyncIterator[Tips]:
        """Thread by thread. Those that hold nothing are passed over."""
        async for page in self._pages(_FEW_THREADS if of_all_branches else _MANY_THREADS):
            # The server does most of the work, so two of its processes share it.
            halves = filter(None, (page[::2], page[1::2]))
            reads = (read(self.scope, each, of_all_branches=of_all_branches) for each in halves)
            for tips in chain(*await asyncio.gather(*reads)):
                yield tips

    async def _pages(self, size: int) -> AsyncIterator[list[Thread]]:
        database = self.scope.database
        if self._named is not None:
            for page in map(list, batched(self._named, size, strict=False)):
                if self._conditions["filter"] is not None:
                    rows = await database.fetch(
                        "chosen_among", **self._conditions, thread_keys=[e.key for e in page]
                    )
                    keys = {key.hex for [key] in rows}
                    page = [thread for thread in page if thread.key in keys]
                yield page
            return
        after = locking.FIRST_KEY
        while rows := await database.fetch(
            "chosen_threads", **self._conditions, after=after, limit=size
        ):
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

    def opened(self) -> list[Tip]:
        return [self._open(header) for header in self.reply.headers]

    def _open(self, header: Header) -> Tip:
        address, codec = address_of(self.thread, header), self.scope.codec
        fields, own_metadata = headers.decode_body(header.body)
        rows = self._writes(header, header.id)
        tasks = [task for _, task in rows]
        if sender_id := header.sender_id:
            rows += self._writes(header, sender_id)
        names = [e for e in header.manifest if e in (TASKS, START) or assumptions.is_barrier(e)]
        [stored] = self.reply.channels([(header, names)]) if names else [{}]
        sending = [
            (group_id, replace(task, slots=slots))
            for group_id, task in rows
            if (slots := [slot for slot in task.slots if slot.channel == TASKS])
        ]
        sent = self.reply.resolve(address, sending) if sending else []
        with Reading(address, "the waiting work"):
            held = {name: plain.load(codec, e.value) for name, e in stored.items() if e.value}
            given = [plain.load(codec, slot.value) for task in sent for slot in task.slots]

        sends = [_as_send(each) for each in (*held.get(TASKS, ()), *given)]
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
        with Reading(address_of(self.thread, header), "the pending writes"):
            return [(row.group_id, pending_writes.unseal(row.data, cipher)) for row in rows]


async def read(scope: Scope, threads: Sequence[Thread], *, of_all_branches: bool) -> list[Tips]:
    """In one statement. `read_tips.sql` says which they are."""
    request = {"of_all_branches": of_all_branches, "sends": pending_writes.channel_mask([TASKS])}
    keys = [thread.key for thread in threads]
    rows: dict[str, list[tuple[str, bytes]]] = defaultdict(list)
    for key, info, data in await scope.database.fetch(
        "tips_of_threads", thread_keys=keys, request=as_json(request)
    ):
        rows[key].append((info, data))
    replies = (ReadReply(thread, rows[thread.key], scope.codec.cipher) for thread in threads)
    return [Tips(scope, reply) for reply in replies if reply.headers]


def nodes_of_sends(codec: Codec, sends: Value) -> list[str]:
    return [_as_send(each).node for each in plain.load(codec, sends)]


def _as_send(send: Any) -> Send:
    match send:
        case [node, argument, *_] | {"node": node, "args": argument}:  # Or as LangGraph.js has it.
            return Send(node, _keys_of(argument))
    return Send(send.node, _keys_of(send.arg))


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
