"""What the official saver's rows of one thread say. Nothing here sends a query."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from ..storage.pending_writes import Slot

CheckpointKey = tuple[str, str]
"""A namespace and a checkpoint id."""
SlotKey = tuple[str, str, str, int]
"""A checkpoint's key, a task id and a slot."""
TaggedBytes = tuple[str, bytes]
"""A serializer's type tag, and the bytes of a value."""

_decode_versions = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Indexed(Struct, frozen=True, gc=False):
    """A checkpoint without its values."""

    parent_id: str | None
    ts: str | None
    versions: str | None
    size: int
    is_first: bool
    """Whether it began its namespace. The parent id does not tell: a prune clears it."""

    @property
    def moment(self) -> datetime | None:
        """When it was made, by its worker's clock."""
        try:
            moment = datetime.fromisoformat(self.ts or "")
        except ValueError:
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Stored(Struct, frozen=True):
    """A checkpoint with its values."""

    key: CheckpointKey
    parent_id: str | None
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    blobs: dict[str, TaggedBytes]


class StoredWrite(Struct, frozen=True):
    checkpoint: CheckpointKey
    task_id: str
    task_path: str
    slot: Slot

    @property
    def key(self) -> SlotKey:
        return *self.checkpoint, self.task_id, self.slot.index


class Contents:
    """One thread, from its rows of the statement `official_rows`."""

    def __init__(self, rows: Iterable[Sequence[Any]], has_values: bool) -> None:
        self.index: dict[CheckpointKey, Indexed] = {}
        """By namespace, then from the smallest id to the greatest."""
        self.write_sizes: dict[SlotKey, int] = {}
        self.stored_bytes = 0
        self.checkpoints: dict[CheckpointKey, Stored] = {}
        """Empty unless it has the values, and so is `writes`."""
        self.writes: dict[SlotKey, StoredWrite] = {}

        checkpoints: dict[CheckpointKey, tuple[Any, ...]] = {}
        blobs = {}
        for _, table, ns, name, stored_bytes, size, number, *texts, data in rows:
            self.stored_bytes += stored_bytes
            if table == "checkpoints":
                checkpoints[ns, name] = size, bool(number), *texts
            elif table == "blobs":
                version, tag, *_ = texts
                if tag != "empty":
                    blobs[ns, name, version] = size, (tag, data or b"")
            else:
                task_id, task_path, channel, tag = texts
                self.write_sizes[ns, name, task_id, number] = size
                if has_values:
                    slot = Slot(number, channel, tag, data)
                    write = StoredWrite((ns, name), task_id, task_path, slot)
                    self.writes[write.key] = write

        for key, (size, is_first, parent_id, ts, versions, whole) in sorted(checkpoints.items()):
            named = ((key[0], *each) for each in _as_texts(versions))
            own = {name[1]: blobs[name] for name in named if name in blobs}
            size += sum(blob_size for blob_size, _ in own.values())
            self.index[key] = Indexed(parent_id, ts, versions, size, is_first)
            if has_values:
                checkpoint, metadata = msgspec.json.decode(whole)
                values = {channel: value for channel, (_, value) in own.items()}
                self.checkpoints[key] = Stored(key, parent_id, checkpoint, metadata, values)


def _as_texts(versions: str | None) -> Iterable[tuple[str, str]]:
    """Each channel with its version as text, spelled as it is in the table of blobs."""
    for channel, raw in _decode_versions(versions or "{}").items():
        text = bytes(raw).decode()
        yield channel, msgspec.json.decode(text) if text.startswith('"') else text
