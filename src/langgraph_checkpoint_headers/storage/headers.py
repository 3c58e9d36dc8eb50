"""Headers: everything about a checkpoint but its values."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import msgspec
import ormsgpack
from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct

from .. import old_formats
from ..conventions import TO_NODE, TRIGGERS, counted_channels
from ..errors import InputTypeError
from ..limits import MAX_METADATA_BYTES, check_size
from . import envelope
from .fast_messages import PLAIN_ONLY
from .groups import Link
from .values import Codec, Value

# Keys of a checkpoint that may hold state, such as `pending_sends`, are stored as this channel,
# and so are encrypted and pruned like the rest of the state.
EXTRAS = "__checkpoint_extras__"

_FIELDS = frozenset({"v", "ts", "channel_versions", "versions_seen", "updated_channels"})
_LANGGRAPHS_OWN = (TO_NODE, TASKS)
_NOT_STATE = (*TRIGGERS, TASKS)
_BIG_INT, _OBJECT = 1, 2
_EXACT = PLAIN_ONLY | ormsgpack.OPT_PASSTHROUGH_BIG_INT | ormsgpack.OPT_REPLACE_SURROGATES

_decode_manifest = msgspec.json.Decoder(dict[str, Link]).decode


class Header(Struct, frozen=True, gc=False):
    namespace: str
    ns_key: int
    id: str
    parent_id: str | None
    stamp: int
    """Random for each put, so it tells a checkpoint from another of the same id."""
    group_id: int
    manifest: dict[str, Link]
    serves: list[str] | None
    """If the checkpoint was removed: the channels that its descendants still rebuild from it."""
    body: bytes
    created_at: datetime | None = None
    """Known to listings, and to a second put."""

    @property
    def identity(self) -> int:
        """Changes when the checkpoint is replaced, or its values move to another group."""
        return self.stamp ^ self.group_id

    @property
    def size(self) -> int:
        return len(self.body) + sum(link.size for link in self.manifest.values())

    @property
    def sender_id(self) -> str | None:
        """The checkpoint whose pending writes hold this one's sends, if it has none of its own."""
        return self.parent_id if old_formats.predates_v4(decode_body(self.body)[0]) else None


def seal(header: Header) -> tuple[str, bytes]:
    """Return its manifest and body as they are stored. One checksum covers both.

    SQL has no use for the links of LangGraph's own channels that name no blob. So they go in front
    of the body, where they are compressed against the same names in its versions.
    """
    listed, blobless = {}, {}
    for name, link in header.manifest.items():
        if link.length or not name.startswith(_LANGGRAPHS_OWN):
            listed[name] = link.fields
        else:
            blobless[name] = link.fields
    manifest, front = msgspec.json.encode(listed), msgspec.json.encode(blobless) + b"\n"
    packed = envelope.pack(front + header.body if blobless else header.body, None, is_row=True)
    return manifest.decode(), envelope.add_checksum(packed, manifest)


def unseal(manifest: str, stored: bytes) -> tuple[dict[str, Link], bytes]:
    """The inverse of `seal`."""
    body = envelope.unseal(stored, None, manifest.encode())
    links = _decode_manifest(manifest)
    if body.startswith(b"{"):
        blobless, _, body = body.partition(b"\n")
        links |= _decode_manifest(blobless)
    return links, body


def versions_of(header: Header) -> Mapping[str, Any]:
    return decode_body(header.body)[0].get("channel_versions") or {}


def keeps_value(header: Header, name: str, version: object) -> bool:
    """Whether a later checkpoint that has the channel at this version still has this value."""
    return name in header.manifest and versions_of(header).get(name) == version


def edit_metadata(body: bytes, new: Mapping[str, Any], without: Collection[str] = ()) -> bytes:
    """Objects in the metadata stay as their bytes, so no class of the application is needed."""
    option = ormsgpack.OPT_NON_STR_KEYS
    fields, metadata = ormsgpack.unpackb(body, ext_hook=ormsgpack.Ext, option=option)
    kept = {key: value for key, value in {**metadata, **new}.items() if key not in without}
    return ormsgpack.packb((fields, kept), option=option)


def split_fields(checkpoint: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what a header stores of a checkpoint, and its `EXTRAS`."""
    fields, extras = {}, {}
    for key, value in checkpoint.items():
        if key in _FIELDS or (key == old_formats.PENDING_SENDS and not value):
            fields[key] = value
        elif key not in ("id", "channel_values"):
            extras[key] = value
    return fields, extras


def encode_body(fields: dict[str, Any], metadata: dict[str, Any], codec: Codec) -> bytes:
    def dump_object(value: object) -> ormsgpack.Ext:
        if type(value) is int:
            return ormsgpack.Ext(_BIG_INT, hex(value).encode())
        dumped = codec.dump("metadata", value)
        return ormsgpack.Ext(_OBJECT, ormsgpack.packb((dumped.tag, dumped.data)))

    try:
        body = ormsgpack.packb((fields, metadata), default=dump_object, option=_EXACT)
    except ormsgpack.MsgpackEncodeError as error:
        raise InputTypeError(f"The checkpoint's metadata cannot be serialized: {error}") from error
    check_size("The checkpoint's metadata", len(body), MAX_METADATA_BYTES)
    return body


def decode_body(body: bytes, codec: Codec | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields and the metadata. With no codec, objects in them read as None."""

    def load_object(code: int, data: bytes) -> Any:
        if code == _BIG_INT:
            return int(data, 16)
        return codec and codec.load(Value(*ormsgpack.unpackb(data)))

    fields, metadata = ormsgpack.unpackb(
        body, ext_hook=load_object, option=ormsgpack.OPT_NON_STR_KEYS
    )
    return fields, metadata


def unvalued_channels(fields: Mapping[str, Any], valued: Collection[str]) -> list[str]:
    """The keys of the state that have been written, and have no value here."""
    return [
        name
        for name in fields.get("channel_versions") or ()
        if name not in valued and not name.startswith(_NOT_STATE)
    ]


def channels_from_parent(
    fields: Mapping[str, Any], metadata: Mapping[str, Any], valued: Collection[str]
) -> list[str]:
    """The `DeltaChannel`s that would read short without the checkpoint's parent.

    LangGraph also counts the steps of one that was never written, which has no version.
    """
    versions = fields.get("channel_versions") or ()
    return [name for name in counted_channels(metadata) if name in versions and name not in valued]
