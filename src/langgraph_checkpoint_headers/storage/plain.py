"""Serialized values as plain data, for which none of the application's classes is needed."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus

from ..errors import DecodingError
from . import fast_messages
from .values import MSGPACK, Codec, Value

# Their parts would say less than the objects do.
_BUILT = ("datetime", "pathlib", "uuid")


def load(codec: Codec, value: Value) -> Any:
    """A message or another object becomes a dict of its fields, and an enum its value."""
    if value.tag != MSGPACK or not fast_messages.suits(codec.serde):
        return codec.load(value)

    def unpack(data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=load_object, option=ormsgpack.OPT_NON_STR_KEYS)

    def load_object(code: int, data: bytes) -> Any:
        parts = unpack(data)
        if code == jsonplus.EXT_DELTA_SNAPSHOT:
            return parts
        if code != jsonplus.EXT_NUMPY_ARRAY and parts[0].partition(".")[0] not in _BUILT:
            return parts[2]
        built = codec.load(Value(MSGPACK, ormsgpack.packb(ormsgpack.Ext(code, data))))
        return built.tolist() if hasattr(built, "tolist") else built

    try:
        return unpack(value.data)
    except ormsgpack.MsgpackDecodeError as error:
        raise DecodingError(f"this serializer cannot read it ({error!r})") from error
