"""Copies from a locked thread what we have and the official saver lacks."""

from typing import Any

from ..checkpoints import listing
from ..checkpoints.get import Loaded
from ..errors import TransferError
from ..old_formats import METADATA_WRITES
from ..paging import PAGE_BYTES, pages
from ..postgres.arguments import Payload, as_json
from ..reading import read_reply
from ..storage import headers, metadata
from ..storage.headers import EXTRAS, Header
from ..storage.values import Codec, Value
from ..threads import rewrite
from ..threads.locking import Locked
from . import translation
from .inventory import Inventory
from .official import Official
from .official_rows import SlotKey

_CHECKPOINTS_PER_PAGE = 200
_BlobKey = tuple[str, str, Any]


async def copy_out(locked: Locked, official: Official, held: Inventory) -> int:
    """Return how many checkpoints and pending writes were copied."""
    checkpoints, slots = held.to_export()
    for header in checkpoints:
        _check_storable(header)
    # These are separate commits there. Pending writes go first, and a checkpoint after its
    # ancestors, so that a worker never reads a checkpoint whose history is missing.
    await _copy_writes(locked, official, slots)
    sent: set[_BlobKey] = set()
    for page in pages(checkpoints, lambda header: header.size, _CHECKPOINTS_PER_PAGE):
        found = listing.load_all(locked.scope, locked.transaction, locked.thread, page)
        await _copy_checkpoints(locked, official, [each async for each in found], sent)
    if checkpoints:
        stored = (await official.contents(locked.thread.id)).index
        if any((header.namespace, header.id) not in stored for header in checkpoints):
            raise TransferError("It was pruned or deleted in the target while it was copied.")
    return len(checkpoints) + len(slots)


def _check_storable(header: Header) -> None:
    for name, link in header.manifest.items():
        if link.pointer:
            raise TransferError(
                f"Channel {name!r} is a TranscriptChannel, which the official saver cannot store."
            )


async def _copy_writes(locked: Locked, official: Official, wanted: set[SlotKey]) -> None:
    described: dict[SlotKey, tuple[object, ...]] = {}
    payload = Payload()

    async def send() -> None:
        listed = as_json(list(described.values()))
        await official.fetch(
            "official_put_writes",
            thread_id=locked.thread.id,
            writes=listed,
            payload=payload.joined(),
        )

    async for row in rewrite.writes_of(locked, None if wanted else []):
        task = row.writes
        for slot in task.slots:
            key = task.namespace, row.checkpoint_id, task.task_id, slot.index
            if key in wanted and (slot.index < 0 or key not in described):
                tag, data = translation.to_blob(slot.value, locked.scope.codec)
                place = payload.add(data)
                described[key] = *key[:3], task.task_path, slot.index, slot.channel, tag, *place
        if payload.size > PAGE_BYTES:
            await send()
            described, payload = {}, Payload()
    if described:
        await send()


async def _copy_checkpoints(
    locked: Locked, official: Official, page: list[Loaded], sent: set[_BlobKey]
) -> None:
    codec = locked.scope.codec
    described = []
    blobs: dict[_BlobKey, Value] = {}
    for loaded in page:
        header = loaded.header
        with read_reply.Reading(read_reply.address_of(locked.thread, header), "the metadata"):
            fields, given = headers.decode_body(header.body, codec)
        inline: dict[str, object] = {}
        for name, value in loaded.values.items():
            if name == EXTRAS:
                fields |= codec.load(value)
            elif name == METADATA_WRITES:
                given["writes"] = codec.load(value)
            elif (scalar := translation.inline_form(value, codec)) is not translation.NOT_INLINE:
                inline[name] = scalar
            else:
                if name not in fields["channel_versions"]:
                    raise TransferError(f"Channel {name!r} has a value and no version.")
                if value.is_snapshot:
                    inline[name] = True
                key = header.namespace, name, fields["channel_versions"][name]
                _check_same(key, blobs.setdefault(key, value), value, codec)
        checkpoint = metadata.searchable(fields) | {"id": header.id, "channel_values": inline}
        described.append(
            (header.namespace, header.id, header.parent_id, checkpoint, metadata.searchable(given))
        )

    if numbered := {(*key[:2], str(key[2])): key for key in blobs if not isinstance(key[2], str)}:
        taken = await official.fetch(
            "official_blobs", thread_id=locked.thread.id, wanted=as_json(list(numbered))
        )
        for *name, tag, data in taken:
            key = numbered[tuple(name)]
            _check_same(key, translation.from_blob((tag, data), codec), blobs[key], codec)

    payload = Payload()
    listed = []
    for key in blobs.keys() - sent:
        tag, data = translation.to_blob(blobs[key], codec)
        listed.append((*key, tag, *payload.add(data)))
    sent.update(blobs)
    await official.fetch(
        "official_put_checkpoints",
        thread_id=locked.thread.id,
        checkpoints=as_json(described),
        blobs=as_json(listed),
        payload=payload.joined(),
    )


def _check_same(key: _BlobKey, first: Value, second: Value, codec: Codec) -> None:
    """The official saver keeps one value per version, and two forks can reach the same number."""
    _, channel, version = key
    if not isinstance(version, str) and first != second and codec.load(first) != codec.load(second):
        raise TransferError(
            f"Channel {channel!r} has two values at version {version}, and the official saver "
            "can store only one. Prune the thread's forks first."
        )
