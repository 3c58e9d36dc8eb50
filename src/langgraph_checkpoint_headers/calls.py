"""What the `write` function takes: puts and pending writes, as JSON beside their bytes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from . import packing, tasks
from .groups import Blob
from .headers import Header, encode_manifest
from .keys import Thread, random_token, short_key
from .limits import MAX_CALL_BYTES, check_size
from .tasks import TaskWrites


class Call(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    ns_key: int
    id: str
    size: int
    """Of the row's own bytes, which come first in the payload."""
    offset: int = 0
    run_key: str | None = None
    at: datetime | None = None
    is_copy: bool = False
    """Whether the official saver holds it too, and is the one being read."""
    # What the run has seen of the thread: see `runs`.
    generation: int | None = None
    run: int | None = None
    seen_seq: int | None = None
    tips: list[str] | None = None


class WritesCall(Call, tag="writes"):
    call_id: int
    task_key: int
    channel_mask: int
    slots: int
    outcome: int


class PutCall(Call, tag="put"):
    namespace: str
    stamp: int
    group_id: int
    manifest: str
    metadata: dict[str, Any]
    blobs: list[tuple[int, int, int, int]]
    parent_id: str | None = None
    has_work: bool = False
    predates_v4: bool = False
    # What must hold of the parent: see `check_parent.sql`.
    parent_epoch: int | None = None
    parent_stamp: int | None = None
    parent_group: int | None = None
    parent_was_missing: bool = False
    unvalued: list[str] = []
    counted: list[str] = []
    transcripts: list[Any] = []
    entries: list[Any] = []


class Payload:
    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.size = 0

    def add(self, data: bytes) -> tuple[int, int]:
        """Return where the bytes start, and their length."""
        self.parts.append(data)
        self.size += len(data)
        if self.size > MAX_CALL_BYTES:
            check_size("What this call stores", self.size, MAX_CALL_BYTES)
        return self.size - len(data), len(data)

    def joined(self) -> bytes:
        return b"".join(self.parts)


class Reply(Struct, array_like=True):
    generation: int
    epoch: int | None
    refusals: list[str | None]


Request = tuple[Call, Payload]
decode_reply = msgspec.json.Decoder(Reply).decode


def seal_header(header: Header) -> tuple[str, bytes]:
    """Return its manifest and body as they are stored. One checksum covers both."""
    manifest = encode_manifest(header.manifest)
    return manifest.decode(), packing.add_checksum(packing.pack(header.body, None), manifest)


def put_request(
    header: Header, blobs: Sequence[Blob], metadata: dict[str, Any]
) -> tuple[PutCall, Payload]:
    payload = Payload()
    manifest, body = seal_header(header)
    payload.add(body)
    call = PutCall(
        ns_key=header.ns_key,
        id=header.id,
        size=len(body),
        namespace=header.namespace,
        stamp=header.stamp,
        group_id=header.group_id,
        manifest=manifest,
        metadata=metadata,
        blobs=[(blob.chain, blob.position, *payload.add(blob.data)) for blob in blobs],
        parent_id=header.parent_id,
    )
    return call, payload


def writes_request(
    ns_key: int, checkpoint_id: str, writes: TaskWrites, cipher: CipherProtocol | None
) -> tuple[WritesCall, Payload]:
    payload = Payload()
    payload.add(tasks.seal(writes, cipher))
    call = WritesCall(
        ns_key=ns_key,
        id=checkpoint_id,
        size=payload.size,
        call_id=random_token(),
        task_key=short_key(writes.task_id.encode()),
        channel_mask=writes.channel_mask,
        slots=len(writes.slots),
        outcome=writes.outcome,
    )
    return call, payload


def write_arguments(thread: Thread, requests: Sequence[Request]) -> tuple[str, str, bytes]:
    offset = 1
    parts = []
    for call, payload in requests:
        call.offset = offset
        offset += payload.size
        parts += payload.parts
    batch = {"tenant": thread.tenant, "thread_id": thread.id, "calls": [r[0] for r in requests]}
    return thread.key, msgspec.json.encode(batch).decode(), b"".join(parts)
