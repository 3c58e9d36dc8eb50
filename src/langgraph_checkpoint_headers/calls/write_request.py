"""Puts and pending writes as the `write` function takes them: JSON beside their bytes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from ..keys import random_token, short_key
from ..limits import MAX_CALL_BYTES, check_size
from ..storage import envelope, pending_writes
from ..storage.groups import Blob
from ..storage.headers import Header, encode_manifest
from ..storage.pending_writes import TaskWrites


class Call(Struct, kw_only=True, omit_defaults=True):
    ns_key: int
    id: str
    # Where it stands in its batch, and its bytes in the batch's payload.
    place: int = 0
    start: int = 0
    size: int = 0
    run_key: str | None = None
    at: datetime | None = None
    is_copy: bool = False
    """Whether the official saver holds it too, and is the one being read."""
    # What the run has seen of the thread: see `runs`.
    generation: int | None = None
    run: int | None = None
    seen_seq: int | None = None


class WritesCall(Call):
    call_id: int
    task_key: int
    channel_mask: int
    slots: int
    outcome: int


class PutCall(Call):
    namespace: str
    stamp: int
    group_id: int
    manifest: str
    metadata: dict[str, Any]
    parent_id: str | None = None
    has_work: bool = False
    predates_v4: bool = False
    tips: list[str] | None = None
    # What must hold of the parent: see `check_parent.sql`.
    parent_epoch: int | None = None
    parent_stamp: int | None = None
    parent_group: int | None = None
    parent_was_missing: bool = False
    unvalued: list[str] = []
    counted: list[str] = []
    transcripts: list[Any] = []


class Entry(Struct, frozen=True):
    """A transcript's row. The one at `seq` 0 stands for the transcript itself."""

    transcript_id: str
    seq: int
    parent_id: str | None = None
    fork_seq: int | None = None
    message_id: str | None = None
    data: bytes = b""


class Request(Struct):
    call: PutCall | WritesCall
    data: bytes
    blobs: Sequence[Blob] = ()
    entries: Sequence[Entry] = ()

    @property
    def size(self) -> int:
        rows: list[Blob | Entry] = [*self.blobs, *self.entries]
        return len(self.data) + sum([len(row.data) for row in rows])


class Payload:
    """Bytes that travel as one argument."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.size = 0

    def add(self, data: bytes) -> tuple[int, int]:
        """Return where the bytes start, counting from 1 as SQL does, and their length."""
        start = self.size + 1
        self.parts.append(data)
        self.size += len(data)
        return start, len(data)

    def joined(self) -> bytes:
        check_size("What this call stores", self.size, MAX_CALL_BYTES)
        return b"".join(self.parts)


def seal_header(header: Header) -> tuple[str, bytes]:
    """Return its manifest and body as they are stored. One checksum covers both."""
    manifest = encode_manifest(header.manifest)
    return manifest.decode(), envelope.add_checksum(envelope.pack(header.body, None), manifest)


def put_call(header: Header, metadata: dict[str, Any]) -> tuple[PutCall, bytes]:
    manifest, body = seal_header(header)
    call = PutCall(
        ns_key=header.ns_key,
        id=header.id,
        namespace=header.namespace,
        stamp=header.stamp,
        group_id=header.group_id,
        manifest=manifest,
        metadata=metadata,
        parent_id=header.parent_id,
    )
    return call, body


def writes_request(
    ns_key: int, checkpoint_id: str, writes: TaskWrites, cipher: CipherProtocol | None
) -> Request:
    call = WritesCall(
        ns_key=ns_key,
        id=checkpoint_id,
        call_id=random_token(),
        task_key=short_key(writes.task_id.encode()),
        channel_mask=writes.channel_mask,
        slots=len(writes.slots),
        outcome=writes.outcome,
    )
    return Request(call, pending_writes.seal(writes, cipher))
