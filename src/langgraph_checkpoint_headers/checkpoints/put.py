"""Serializes a put or a task's pending writes. Nodes change objects in place, so nothing waits."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite
from msgspec.structs import replace

from .. import conventions
from ..conventions import has_one_task, has_work_left
from ..errors import InvalidInputError
from ..keys import Address, check_checkpoint_id, make_config, run_key
from ..limits import check_text
from ..scope import Scope
from ..storage import headers, metadata
from ..storage.headers import EXTRAS
from ..storage.pending_writes import Slot, TaskWrites
from ..storage.values import Value
from ..writing.calls import PutCall, WritesCall
from . import transcripts

_SCALARS = (str, int, float, bytes, type(None))
_POINTERS = (_TranscriptWrite, _TranscriptRef)


def serialize_put(
    scope: Scope,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    given_metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> PutCall:
    after, codec = scope.address(config), scope.codec
    fields, extras = headers.split_fields(checkpoint)
    merged = metadata.merge(config, given_metadata)
    objects = dict(checkpoint["channel_values"])
    has_work = has_work_left(checkpoint, objects, objects.get)
    unvalued = headers.unvalued_channels(fields, objects)
    versions = dict(checkpoint.get("channel_versions") or {})
    carried = {
        name: isinstance(value, _SCALARS)
        for name, value in objects.items()
        if name in versions and name not in new_versions
    }
    if extras:
        objects[EXTRAS] = extras

    shared = scope.shared
    parent = (shared.batcher.queued_put(after) or shared.cache.find(after)) if carried else None
    unchanged: dict[str, Value | None] = {}
    values: dict[str, Value | None] = {}
    pointed = {}
    for name, value in objects.items():
        if parent and carried.get(name) is False and parent.has_version(name, versions[name]):
            values[name], unchanged[name] = None, parent.bytes_of(name)
            continue
        check_text("A channel's name", name)
        if isinstance(value, _POINTERS):
            values[name] = Value("transcript", b"", pointer=(value.transcript_id, value.head))
            pointed[name] = value
        else:
            values[name] = codec.dump(name, value)
    return PutCall.of(
        replace(after, checkpoint_id=check_checkpoint_id(checkpoint["id"])),
        after.checkpoint_id,
        fields,
        merged,
        codec,
        has_work=has_work,
        has_one_task=has_one_task(objects),
        values=values,
        unchanged=unchanged,
        serialize=lambda name: codec.dump(name, objects[name]),
        versions=versions,
        carried=carried,
        unvalued=unvalued,
        replayed=headers.channels_from_parent(fields, merged, objects),
        appends=transcripts.serialize(pointed, new_versions, codec) if pointed else (),
        **_caller(scope, config, after),
    )


def serialize_writes(
    scope: Scope,
    config: RunnableConfig,
    writes: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
) -> WritesCall:
    address = scope.address(config)
    if address.checkpoint_id is None:
        raise InvalidInputError("Pending writes need a checkpoint_id in their config.")
    check_text("A task's id and path", f"{task_id}{task_path}")
    slots = []
    for index, (channel, given) in enumerate(writes):
        check_text("A channel's name", channel)
        value = scope.codec.dump(channel, given)
        slots.append(Slot(WRITES_IDX_MAP.get(channel, index), channel, value.tag, value.data))
    task = TaskWrites(address.namespace, str(task_id), task_path or "", slots)
    return WritesCall(
        address=address, codec=scope.codec, task=task, **_caller(scope, config, address)
    )


async def store_put(scope: Scope, put: PutCall) -> RunnableConfig:
    await scope.shared.batcher.submit(put)
    return make_config(put.address.thread.id, put.address.namespace, put.address.checkpoint_id)


async def store_writes(scope: Scope, writes: WritesCall) -> None:
    if writes.task.slots:
        await scope.shared.batcher.submit(writes)


def _caller(scope: Scope, config: RunnableConfig, address: Address) -> dict[str, Any]:
    address.thread.check_writable()
    run = scope.shared.runs.of(config, address)
    claim = run.claim if run else scope.shared.runs.claim_of(config, address.thread)
    return {
        "run": run,
        "claim": claim,
        "durability": conventions.pace(config) if run and run.is_graph_run else None,
        "run_key": run_key(metadata.run_id_of(config)),
        "remembers": conventions.remembers(address.namespace, config["configurable"]),
    }
