"""One value, between the official saver's form and ours. Pure: no I/O."""

from typing import Any

import msgspec
import ormsgpack
from langgraph.checkpoint.serde import jsonplus

from ..errors import TransferError
from ..storage import envelope
from ..storage.values import MSGPACK, Codec, Value
from .official_rows import Stored, TaggedBytes

_STOCK_TAGS = {"null", "bytes", "bytearray", "json", MSGPACK, "pickle"}
_JS_SNAPSHOT = b'{"lc":2,"type":"delta_snapshot",'
_MSGPACK_SCALARS = frozenset(
    (*range(0x80), *range(0xA0, 0xC0), 0xC2, 0xC3, *range(0xCC, 0xD4), *range(0xD9, 0xDC),
     *range(0xE0, 0x100))
)  # fmt: skip
_EXT_CODE_AT = {b"\xc7": 2, b"\xc8": 3, b"\xc9": 5} | {bytes([n]): 1 for n in range(0xD4, 0xD9)}
_INT64 = range(-(2**63), 2**64)
NOT_INLINE = object()


def from_blob(blob: TaggedBytes, codec: Codec, *, is_snapshot: bool = False) -> Value:
    tag, data = blob
    if codec.cipher is not None and "+" in tag:
        tag, cipher_name = tag.split("+", 1)
        data = envelope.decrypt(codec.cipher, cipher_name, data)
    if tag not in _STOCK_TAGS and _is_stock(codec):
        raise TransferError(
            f"It holds values of type {blob[0]!r}, so it is encrypted or has a serializer of its "
            "own. Give that serializer (--serde module:attribute)."
        )
    return Value(tag, data, is_snapshot or _is_snapshot(tag, data))


def _is_snapshot(tag: str, data: bytes) -> bool:
    """Read from the bytes, since only the first checkpoint that uses a snapshot marks it as one."""
    if tag == MSGPACK and (at := _EXT_CODE_AT.get(data[:1])):
        return data[at] == jsonplus.EXT_DELTA_SNAPSHOT
    return tag == "json" and data.startswith(_JS_SNAPSHOT)


def to_blob(value: Value, codec: Codec) -> TaggedBytes:
    if codec.cipher is None:
        return value.tag, value.data
    cipher_name, data = codec.cipher.encrypt(value.data)
    return f"{value.tag}+{cipher_name}", data


def values_of(stored: Stored, codec: Codec) -> dict[str, Value]:
    """A value is a blob or is in the checkpoint's JSON. A blob with `true` there is a snapshot."""
    inline = stored.checkpoint.get("channel_values") or {}
    values = {
        name: from_blob(blob, codec, is_snapshot=inline.get(name) is True)
        for name, blob in stored.blobs.items()
    }
    for name in inline.keys() - values.keys():
        value = inline[name]
        # JSONB gives 1e20 back as an integer, and msgpack has none that large.
        is_huge = type(value) is int and value not in _INT64 and _is_stock(codec)
        values[name] = Value("json", b"%d" % value) if is_huge else codec.dump(name, value)
    return values


def inline_form(value: Value, codec: Codec) -> object:
    """What the official saver keeps in the checkpoint's JSON. With a key, that is only a None."""
    if value.tag == "null":
        return None
    is_plain = codec.cipher is None and _is_stock(codec) and value.tag == MSGPACK
    if is_plain and value.data[0] in _MSGPACK_SCALARS:
        scalar = ormsgpack.unpackb(value.data)
        if not isinstance(scalar, str) or "\0" not in scalar:
            return scalar
    return NOT_INLINE


def shape_of(value: Value, codec: Codec) -> Any:
    """The value's lists and sets, with none of the application's classes built."""
    if not _is_stock(codec):
        return codec.load(value)
    if value.tag == "json":
        return msgspec.json.decode(value.data)
    if value.tag != MSGPACK:
        return value.data
    return _unpack(value.data)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_set_or_bytes, option=ormsgpack.OPT_NON_STR_KEYS)


def _set_or_bytes(code: int, data: bytes) -> object:
    if code == jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG:
        module, name, items = _unpack(data)
        if module == "builtins" and name in ("set", "frozenset"):
            return items
    return data


def _is_stock(codec: Codec) -> bool:
    return type(codec.serde) is jsonplus.JsonPlusSerializer
