"""Looks into serialized values and edits them, without building the objects that they hold.

To load a value and dump it again would turn each object whose class is gone into a dict for good.
The serializer writes an object as a msgpack extension: `[module, class, fields, ...]`.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ormsgpack
import pydantic
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES
from msgspec.msgpack import Ext
from msgspec.structs import replace

from ..storage.values import MSGPACK, Codec, Value
from .changes import RefusalError

_NAMELESS = (jsonplus.EXT_NUMPY_ARRAY, jsonplus.EXT_TRANSCRIPT_REF, jsonplus.EXT_DELTA_SNAPSHOT)
_WITHOUT_OBJECTS = ("null", "bytes", "bytearray", "transcript")
_OPTION = ormsgpack.OPT_NON_STR_KEYS


def _unpack(data: bytes, on_object: Callable[[int, bytes], Any] = Ext) -> Any:
    return ormsgpack.unpackb(data, ext_hook=on_object, option=_OPTION)


def _pack(item: object) -> bytes:
    return ormsgpack.packb(item, default=lambda e: ormsgpack.Ext(e.code, e.data), option=_OPTION)


def opened(value: Value) -> Any:
    """Its plain data, with an `Ext` in the place of each object."""
    if value.tag != MSGPACK:
        raise _foreign(value)
    return _unpack(value.data)


def _foreign(value: Value) -> RefusalError:
    return RefusalError(f"Names cannot be changed in a value that is stored as {value.tag!r}.")


def closed(item: object) -> Value:
    return Value(MSGPACK, _pack(item))


def edit(value: Value, change: Callable[[Any], Any]) -> Value:
    if value.tag in _WITHOUT_OBJECTS:
        return value
    return replace(value, data=_pack(change(opened(value))))


def edit_fields(item: Any, change: Callable[[Any], Any]) -> Any:
    """Change an object's fields, or plain data itself."""
    if not isinstance(item, Ext) or item.code in _NAMELESS:
        return change(item)
    module, name, fields, *rest = _unpack(bytes(item.data))
    return Ext(item.code, _pack([module, name, change(fields), *rest]))


def declared_fields(item: object) -> set[str]:
    """For an object, the fields that its class has today."""
    if not isinstance(item, Ext) or item.code in _NAMELESS:
        return set()
    module, name, *_ = _unpack(bytes(item.data))
    bases = getattr(getattr(sys.modules.get(module), name, None), "__mro__", ())
    return {field for base in bases for field in getattr(base, "__annotations__", ())}


def edit_each(items: Any, change: Callable[[Any], Any]) -> Any:
    """As `edit_fields`, for each of a list or for one alone."""
    if isinstance(items, list):
        return [edit_fields(item, change) for item in items]
    return edit_fields(items, change)


def move_classes(value: Value, moves: Mapping[str, str]) -> Value:
    # The module and the class stand side by side, so most values need not be unpacked.
    names = [b"".join(map(_pack, old.split(":"))) for old in moves]

    def moved(code: int, data: bytes) -> Ext:
        if code == jsonplus.EXT_NUMPY_ARRAY or not any(name in data for name in names):
            return Ext(code, data)
        parts = _unpack(data, moved)
        if code not in _NAMELESS and (new := moves.get(f"{parts[0]}:{parts[1]}")):
            parts[:2] = new.split(":")
        return Ext(code, _pack(parts))

    if value.tag not in (MSGPACK, *_WITHOUT_OBJECTS):
        for old in moves:
            if all(part.encode() in value.data for part in old.split(":")):
                raise _foreign(value)
    if value.tag != MSGPACK or not any(name in value.data for name in names):
        return value
    return replace(value, data=_pack(_unpack(value.data, moved)))


def unfit_classes(value: Value, codec: Codec) -> Iterator[str]:
    """The classes in it whose objects the serializer would not give back as they were."""
    if value.tag != MSGPACK:
        codec.load(value)  # Pickle raises if a class is missing.
        return
    unread = [(jsonplus.EXT_DELTA_SNAPSHOT, value.data)]
    while unread:
        code, data = unread.pop()
        parts = _unpack(data, lambda *inner: unread.append(inner))
        is_checked = code not in _NAMELESS and (parts[0], parts[1]) not in SAFE_MSGPACK_TYPES
        if is_checked and not _is_rebuilt(parts[0], parts[1], Ext(code, data), codec):
            yield f"{parts[0]}:{parts[1]}"


def _is_rebuilt(module: str, name: str, stored: Ext, codec: Codec) -> bool:
    """Only the serializer imports anything, so its allowlist holds."""
    built = codec.load(closed(stored))
    kind = getattr(sys.modules.get(module), name, None)
    if not isinstance(kind, type) or not isinstance(built, kind):
        return False
    if isinstance(built, pydantic.BaseModel):  # The serializer builds it even if it is not valid.
        try:
            fields = codec.load(closed(_unpack(bytes(stored.data))[2]))
            built.model_validate(fields, by_name=True)
        except Exception:
            return False
    return True
