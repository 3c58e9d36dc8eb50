"""The write path. Everything is serialized before the first `await`: nodes mutate in place."""

from collections.abc import Sequence
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite

from ..calls import runs, write_request
from ..calls.cache import Cached
from ..calls.folding import Reply
from ..calls.scope import Scope
from ..calls.write_request import Request
from ..errors import (
    CheckpointRemovedError,
    DatabaseError,
    HeaderSaverError,
    InvalidInputError,
    ThreadConflictError,
    TranscriptEntryExistsError,
)
from ..keys import Address, check_checkpoint_id, make_config, random_token, run_key
from ..limits import check_text
from ..paging import in_thread_if_heavy
from ..storage import headers, metadata
from ..storage.groups import Plan
from ..storage.headers import EXTRAS, Header
from ..storage.pending_writes import Slot, TaskWrites
from ..storage.values import Value
from ..storage.work_left import has_work_left
from . import transcripts

_SCALARS = (str, int, float, bytes, type(None))
_POINTERS = (_TranscriptWrite, _TranscriptRef)


class Put:
    """A checkpoint, serialized when this is made and stored by `commit`."""

    def __init__(
        self,
        scope: Scope,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        given_metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        *,
        is_copy: bool = False,
    ) -> None:
        self._scope = scope
        self._is_copy = is_copy
        self._after = scope.address(config)
        self._id = check_checkpoint_id(checkpoint["id"])
        self._run = runs.current(scope.shared, self._after.thread)
        self._parent = scope.shared.cache.find(self._after)

        fields, extras = headers.split_fields(checkpoint)
        merged = metadata.merge(config, given_metadata)
        self._body = headers.encode_body(fields, merged, scope.codec)
        self._searchable = metadata.searchable(merged)
        self._run_key = run_key(merged.get("run_id") or metadata.run_id_of(config))
        self._predates_v4 = headers.predates_v4(fields)

        self._objects = dict(checkpoint["channel_values"])
        self._has_work = has_work_left(checkpoint, self._objects, self._objects.get)
        self._unvalued = headers.unvalued_channels(fields, self._objects)
        self._counted = [c for c in headers.counted_channels(merged) if c in self._unvalued]
        if extras:
            self._objects[EXTRAS] = extras
        self._values = self._serialize(checkpoint.get("channel_versions") or {}, new_versions)
        pointed = {c: self._objects[c] for c, v in self._values.items() if v and v.pointer}
        self._appends = transcripts.serialize(pointed, new_versions, scope.codec) if pointed else []

    def _serialize(
        self, versions: ChannelVersions, new_versions: ChannelVersions
    ) -> dict[str, Value | None]:
        """None stands for a value that is sure to be the parent's."""
        held = self._parent.state.channels if self._parent else {}
        parent_versions = None
        values: dict[str, Value | None] = {}
        for name, value in self._objects.items():
            if name not in held:
                check_text("A channel's name", name)
            if isinstance(value, _POINTERS):
                values[name] = Value("transcript", b"", pointer=(value.transcript_id, value.head))
                continue
            # A caller may change a scalar and give it no new version.
            if (
                name not in new_versions
                and not isinstance(value, _SCALARS)
                and self._parent
                and name in held
                and name in versions
                and held[name].link.size
            ):
                if parent_versions is None:
                    fields, _ = headers.decode_body(self._parent.header.body)
                    parent_versions = fields.get("channel_versions") or {}
                if parent_versions.get(name) == versions[name]:
                    values[name] = None
                    continue
            values[name] = self._dump(name)
        return values

    def _dump(self, name: str) -> Value:
        return self._scope.codec.dump(name, self._objects[name])

    def values_as_serialized(self) -> dict[str, Any]:
        load = self._scope.codec.load
        return {
            name: load(value) if value and not value.pointer else self._objects[name]
            for name, value in self._values.items()
            if name != EXTRAS
        }

    async def commit(self) -> RunnableConfig:
        with self._scope.shared.writes_in_flight:
            refusal = await self._try(self._parent)
            if refusal in ("regroup", "parent_replaced"):
                # The one recovery: a new group, from the caller's values.
                held = self._parent.state.channels if self._parent and refusal == "regroup" else {}
                for name, value in self._values.items():
                    cached = held[name].value if name in held else None
                    self._values[name] = value or cached or self._dump(name)
                refusal = await self._try(None)
        if refusal is not None:
            _raise(refusal, self._after)
        return make_config(self._after.thread.id, self._after.namespace, self._id)

    async def _try(self, parent: Cached | None) -> str | None:
        scope, after = self._scope, self._after
        plan = Plan(parent.state if parent else None, self._values, scope.codec.cipher, self._dump)
        state, blobs = await in_thread_if_heavy(plan.bytes_to_pack, plan.pack)
        header = Header(
            after.namespace, after.ns_key, self._id, after.checkpoint_id, random_token(),
            state.group_id, state.manifest, None, self._body,
        )  # fmt: skip
        call, body = write_request.put_call(header, self._searchable)
        call.run_key, call.has_work = self._run_key, self._has_work
        call.predates_v4, call.is_copy = self._predates_v4, self._is_copy
        call.unvalued, call.counted = self._unvalued, self._counted
        if parent is not None:
            call.parent_stamp, call.parent_group = parent.header.stamp, parent.header.group_id
            call.parent_epoch = parent.epoch
        request = Request(call, body, blobs)
        if self._appends:
            call.transcripts = [append for append, _ in self._appends]
            request.entries = transcripts.entries_of(self._appends, scope.codec.cipher)
        reply = await _send(scope, after, self._run, request)
        if reply.refusal is None:
            scope.shared.cache.add(after, header, state, reply.epoch, is_put=True)
        return reply.refusal


class PutWrites:
    """A task's pending writes, serialized when this is made and stored by `commit`."""

    def __init__(
        self,
        scope: Scope,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
        *,
        is_copy: bool = False,
    ) -> None:
        self._scope = scope
        self._is_copy = is_copy
        self._address = scope.address(config)
        if self._address.checkpoint_id is None:
            raise InvalidInputError("Pending writes need a checkpoint_id in their config.")
        self._checkpoint_id = self._address.checkpoint_id
        self._run = runs.current(scope.shared, self._address.thread)
        self._run_key = run_key(metadata.run_id_of(config))
        check_text("A task's id and path", f"{task_id}{task_path}")
        slots = []
        for index, (channel, given) in enumerate(writes):
            check_text("A channel's name", channel)
            value = scope.codec.dump(channel, given)
            slots.append(Slot(WRITES_IDX_MAP.get(channel, index), channel, value.tag, value.data))
        self._task = TaskWrites(self._address.namespace, str(task_id), task_path or "", slots)

    def writes_as_serialized(self) -> list[tuple[str, Any]]:
        return [(slot.channel, self._scope.codec.load(slot.value)) for slot in self._task.slots]

    async def commit(self) -> None:
        if not self._task.slots:
            return
        with self._scope.shared.writes_in_flight:
            request = await in_thread_if_heavy(self._task.size, self._pack)
            reply = await _send(self._scope, self._address, self._run, request)
        if reply.refusal is not None:
            _raise(reply.refusal, self._address)

    def _pack(self) -> Request:
        request = write_request.writes_request(
            self._address.ns_key, self._checkpoint_id, self._task, self._scope.codec.cipher
        )
        request.call.run_key, request.call.is_copy = self._run_key, self._is_copy
        return request


async def _send(scope: Scope, address: Address, run: runs.Run | None, request: Request) -> Reply:
    if not request.call.is_copy:  # Else the official saver has accepted it already.
        runs.describe(request.call, run, raises_on_conflict=scope.shared.raises_on_conflict)
    reply = await scope.shared.batcher.submit(address.thread, request)
    if run is not None and run.generation is None and reply.refusal is None:
        run.generation = reply.generation
    return reply


def _raise(refusal: str, address: Address) -> NoReturn:
    error: HeaderSaverError
    if refusal == "conflict":
        error = ThreadConflictError(
            f"Thread {address.thread.id!r} was advanced or deleted after this run loaded it, so "
            "this call stored nothing. Start the run again."
        )
    elif refusal == "parent_removed":
        error = CheckpointRemovedError(
            f"Cannot go on from {address}: it was pruned or deleted, and the state cannot be "
            "rebuilt without it. Nothing was stored. Go on from the thread's latest checkpoint."
        )
    elif refusal == "transcript_conflict":
        error = TranscriptEntryExistsError(f"A transcript has other entries after {address}.")
    elif refusal.startswith("transcript"):
        error = InvalidInputError(f"Cannot put after {address}, because of a {refusal}.")
    else:
        error = DatabaseError(f"The put after {address} was refused: {refusal}.")
    raise error
