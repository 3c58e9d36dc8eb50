"""One thread's calls, turned into the arguments of one call of the function `write`. No I/O."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .. import conventions
from ..caching.cache import Cache, Cached
from ..caching.trail import Trail
from ..errors import DecodingError, InputTypeError
from ..keys import ROOT_KEY, Thread, random_id
from ..postgres.arguments import BlobRow, Payload, WriteArguments, as_json
from ..reading.thread_row import name_recent
from ..storage import envelope, headers, pending_writes, planning
from ..storage.groups import Held, places_as_numbers
from ..storage.headers import Header
from ..storage.planning import WORTH_EDITING, Planner
from ..storage.values import Codec
from .bases import Around, Bases
from .calls import AnyCall, PutCall, WritesCall

_FLAG_BYTES = 32


class _Row(Struct, kw_only=True, omit_defaults=True, gc=False):
    ns_key: int
    start: int | None = None
    size: int | None = None


class _HeaderRow(_Row, kw_only=True):
    id: str
    parent_id: str | None
    namespace: str
    stamp: int
    group_id: int
    has_work: bool
    predates_v4: bool
    metadata: dict[str, Any]
    manifest: str
    run_key: str | None = None
    at: datetime | None = None
    first_put: datetime | None = None


class _WritesRow(_Row, kw_only=True):
    id: str
    call_id: int
    seq: int
    task_key: int
    channel_mask: int
    slots: int
    outcome: int
    run_key: str | None = None
    group_id: int | None = None
    places: list[int] | None = None


class _EntryRow(_Row, kw_only=True):
    transcript_id: str
    seq: int
    parent_id: str | None = None
    fork_seq: int | None = None
    message_id: str | None = None


class WriteRequest:
    """Made in three steps: `add` each call, `pack` their bytes, and after the commit `remember`."""

    def __init__(self, thread: Thread, bases: Bases, codec: Codec) -> None:
        self.row = bases.known.row
        """The thread's row: as the request expects it, and after `pack` as it leaves it."""
        self._thread, self._bases, self._cipher = thread, bases, codec.cipher
        self._planner = Planner(codec.cipher, self.row.chains_taken, bases.recent)
        self._puts: list[tuple[PutCall, Cached]] = []
        self._writes: list[tuple[WritesCall, dict[int, Held], int]] = []
        self._calls: list[AnyCall] = []
        self._inline_bytes = 0
        self._payload = Payload()

    @property
    def stored_bytes(self) -> int:
        """Known once it is packed."""
        return self._payload.size

    @property
    def bytes_to_pack(self) -> int:
        return self._planner.bytes_to_pack + self._inline_bytes

    def add(self, around: Around, replaced: Header | None = None) -> None:
        """A second put of an id replaces the first, whose header is `replaced`."""
        call, recent = around.call, self._planner.recent
        self._calls.append(call)
        if around.checkpoints:
            group_id = around.checkpoints[0].header.group_id
        else:
            group_id = recent[0][1].group_id if recent else random_id()
        nearby = around.large_values() if call.size >= WORTH_EDITING else []
        if isinstance(call, PutCall):
            self._add_put(call, around.parent, replaced, group_id, nearby)
            return
        linked = self._planner.store_writes(group_id, call.task, nearby)
        self._writes.append((call, linked, self.row.seq + len(self._calls)))

    def _add_put(
        self,
        put: PutCall,
        parent: Cached | None,
        replaced: Header | None,
        group_id: int,
        nearby: list[tuple[str, Held]],
    ) -> None:
        earlier = parent.channels if parent else {}
        dormant = dict(parent.dormant) if parent else {}
        channels = {}
        for name, value in put.values.items():
            before = earlier.get(name)
            if parent and before and _is_unchanged(put, name, parent):
                channels[name] = before
                continue
            if value is None:
                assert put.serialize is not None
                value = put.unchanged[name] or put.serialize(name)
            channels[name] = self._planner.store(
                group_id, name, value, nearby, (before, dormant.get(name))
            )
            if channels[name] is not before:
                dormant.pop(name, None)
                if before and 0 < before.link.size <= _FLAG_BYTES:
                    dormant[name] = before
        for name, held in earlier.items():
            if name in channels:
                continue
            if held.link.is_snapshot:
                dormant[name] = held
            elif parent and name in put.unvalued and parent.version(name) == put.versions[name]:
                channels[name] = held  # This worker's graph lacks the key, and another's has it.
        for _, values in put.appends:
            self._inline_bytes += sum(len(value.data) for value in values)

        address, parent_id = put.address, put.parent_id
        if replaced is not None and parent_id == replaced.id:
            parent_id = replaced.parent_id
        header = Header(
            address.namespace, address.ns_key, put.key[1], parent_id, put.stamp, group_id, {}, None,
            put.body, replaced.created_at if replaced else None,
        )  # fmt: skip
        cached = Cached(header, channels, self._bases.known, dormant, versions=put.versions or None)
        self._bases.add(cached)
        self._puts.append((put, cached))

    def pack(self, claim: int | None) -> WriteArguments:
        """Compresses and encrypts. It touches nothing shared, so it may run in a thread."""
        payload, thread, before = self._payload, self._thread, self.row
        blobs = [BlobRow.of(blob, payload) for blob in self._planner.pack()]
        header_rows, entries, appends = [], [], []
        head, labels = None, dict[str, Any]()
        for put, cached in sorted(self._puts, key=lambda each: each[0].key):
            header_rows.append(self._header_row(put, cached))
            if put.appends:
                entries += self._entry_rows(put)
                place = {"ns_key": put.key[0], "id": put.key[1], "parent_id": put.parent_id}
                appends.append(place | {"transcripts": [append for append, _ in put.appends]})
            if put.key[0] != ROOT_KEY:
                continue
            labels = put.metadata | labels
            if put.key[1] >= (before.head_id or ""):  # Code points sort as their UTF-8 does.
                head = put
        for key in conventions.STEP_KEYS:  # They describe one step, and not the thread.
            labels.pop(key, None)
        write_rows, written_id, halted_id = [], before.written_id, before.halted_id
        for each in self._writes:
            write_rows.append(written := self._writes_row(*each))
            if written.ns_key == ROOT_KEY:
                written_id = max(written_id or "", written.id)
                if written.outcome & pending_writes.HALTS:
                    halted_id = max(halted_id or "", written.id)
        self.row = row = replace(
            before,
            token=self._bases.known.next_token(),
            seq=before.seq + len(self._calls),
            head_id=head.key[1] if head else before.head_id,
            head_has_work=head.has_work if head else before.head_has_work,
            written_id=written_id,
            halted_id=halted_id,
            last_chain=self._planner.last_chain,
            recent=name_recent(self._planner.recent),
        )
        times = [call.at for call in self._calls if call.at]
        is_halted = row.head_id is not None and (row.halted_id or "") >= row.head_id
        return WriteArguments(
            key=thread.key,
            of_tenant=thread.tenant,
            name=thread.id,
            known_token=before.token,
            held_claim=claim,
            new_token=row.token,
            new_seq=row.seq,
            new_last_chain=row.last_chain,
            new_recent=row.recent,
            head=row.head_id,
            head_works=row.head_has_work,
            written=row.written_id,
            halted=row.halted_id,
            answers=_answers(self._calls) if row.halted_id else None,
            # Before format 4, a checkpoint's sends are its parent's writes.
            must_look_up_status=is_halted or bool(head and head.predates_v4),
            new_metadata=as_json(labels) if self._puts else None,
            are_copies=all(call.is_copy for call in self._calls),
            first_at=min(times, default=None),
            last_at=max(times, default=None),
            new_blobs=as_json(blobs) if blobs else None,
            new_headers=as_json(header_rows) if header_rows else None,
            new_entries=as_json(entries) if entries else None,
            new_writes=as_json(write_rows) if write_rows else None,
            appends=as_json(appends) if appends else None,
            payload=payload.joined(),
        )

    def remember(self, cache: Cache, generation: int) -> None:
        known = self._bases.known
        known.row = self.row if self.row.generation else replace(self.row, generation=generation)
        cache.set_known(self._thread, known, self._planner.recent)
        for cached in self._bases.read:  # The step's other writes will go on from them too.
            cache.add(self._thread, cached)
        for put, cached in self._puts:
            if put.has_work or put.remembers or put.key[0] == ROOT_KEY:
                cache.add(self._thread, cached, is_put=True)
            else:  # A subgraph call that has ended is not gone on from.
                cache.drop(self._thread.key, put.address.ns_key)
        if known.trail is not None:
            cache.set_trail(known, self._extend(known.trail))

    def _extend(self, trail: Trail) -> Trail | None:
        """None if a call may have changed the part of the history that was fetched."""
        for call in self._calls:
            if call.key[0] == ROOT_KEY and (call.run is None or call.key[1] < trail.start_id):
                return None
        for put, cached in self._puts:
            if put.key[0] == ROOT_KEY:
                trail.add_put(put.key[1], put.parent_id, cached.channels)
        for call, _, _ in self._writes:
            if call.key[0] == ROOT_KEY:
                trail.add_writes(call.key[1], call.task)
        return trail

    def _header_row(self, put: PutCall, cached: Cached) -> _HeaderRow:
        header = cached.header
        for name, held in cached.channels.items():
            header.manifest[name] = held.link
        manifest, body = headers.seal(header)
        start, size = self._payload.add(body)
        return _HeaderRow(
            ns_key=header.ns_key,
            id=header.id,
            parent_id=header.parent_id,
            namespace=header.namespace,
            stamp=header.stamp,
            group_id=header.group_id,
            has_work=put.has_work,
            predates_v4=put.predates_v4,
            metadata=put.metadata,
            manifest=manifest,
            run_key=put.run_key,
            at=put.at,
            first_put=header.created_at,
            start=start,
            size=size,
        )

    def _writes_row(self, call: WritesCall, linked: dict[int, Held], seq: int) -> _WritesRow:
        task = call.task.with_links({number: held.link for number, held in linked.items()})
        start, size = self._payload.add(pending_writes.seal(task, self._cipher))
        return _WritesRow(
            ns_key=call.address.ns_key,
            id=call.key[1],
            call_id=call.stamp,
            seq=seq,
            task_key=call.task_key,
            channel_mask=call.channel_mask,
            slots=len(task.slots),
            outcome=call.outcome,
            run_key=call.run_key,
            group_id=next(iter(linked.values())).group_id if linked else None,
            places=places_as_numbers(link.place for link in task.links) if linked else None,
            start=start,
            size=size,
        )

    def _entry_rows(self, put: PutCall) -> list[_EntryRow]:
        """The row at `seq` 0 stands for the transcript itself."""
        rows = []
        for append, values in put.appends:
            first = _EntryRow(ns_key=put.key[0], transcript_id=append.id, seq=0)
            rows.append(replace(first, parent_id=append.parent_id, fork_seq=append.fork_seq))
            entries = zip(append.message_ids, values, strict=True)
            for seq, (message_id, value) in enumerate(entries, append.base + 1):
                data = envelope.seal(msgspec.msgpack.encode((value.tag, value.data)), self._cipher)
                start, size = self._payload.add(data)
                rows.append(replace(first, seq=seq, message_id=message_id, start=start, size=size))
        return rows


def _answers(calls: list[AnyCall]) -> bool | None:
    """Whether the calls go on from a question, or stop at one. None if they do neither.

    While a subgraph works on its answer, the root has only its question to show.
    """
    for call in reversed(calls):
        outcome = call.outcome if isinstance(call, WritesCall) else 0
        if outcome & pending_writes.HALTS:
            if call.key[0] == ROOT_KEY:
                return False
        elif call.key[0] != ROOT_KEY or outcome == pending_writes.RESUMED:
            return True
    return None


def _is_unchanged(put: PutCall, name: str, parent: Cached) -> bool:
    if name not in put.carried or not parent.has_version(name, put.versions[name]):
        return False
    held, value, codec = parent.channels[name], put.values[name], put.codec
    if value is None or not put.carried[name] or planning.is_same(held, value):
        return True
    # The scalar may be what this worker makes of the stored one, for lack of its class.
    with suppress(DecodingError, InputTypeError):
        return held.value is not None and codec.dump("", codec.load(held.value)) == value
    return False
