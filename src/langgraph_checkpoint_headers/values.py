"""Objects to bytes and back, through the user's serializer."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef
from msgspec import Struct

from . import messages
from .errors import DecodingError, InputTypeError
from .limits import MAX_VALUE_BYTES, check_size

MSGPACK = "msgpack"
_NOT_MSGPACK = (type(None), bytes, bytearray)
Pointer = tuple[str, int]


class Value(Struct, frozen=True, gc=False):
    """A serialized value, before compression and encryption."""

    tag: str
    data: bytes
    is_snapshot: bool = False
    """Whether it is a `DeltaChannel`'s snapshot."""
    pointer: Pointer | None = None
    """The transcript and head that a `TranscriptChannel` holds in place of bytes."""


class Codec:
    """A serializer with its cipher set apart, since edits have to be found on the plaintext."""

    def __init__(self, given: SerializerProtocol) -> None:
        self.given = given
        self.serde = given
        self.cipher: CipherProtocol | None = None
        if isinstance(given, EncryptedSerializer) and _only_encrypts(type(given)):
            self.serde, self.cipher = given.serde, given.cipher
        self._load_fast = None
        if isinstance(self.serde, JsonPlusSerializer) and messages.suits(self.serde):
            self._load_fast = messages.loader(self.serde)

    def dump(self, channel: str, value: object) -> Value:
        try:
            tag, data = self._dump(value)
        except Exception as error:
            raise InputTypeError(
                f"The value of {channel!r} cannot be serialized: {error}"
            ) from error
        if len(data) > MAX_VALUE_BYTES:
            check_size(f"The value of {channel!r}", len(data), MAX_VALUE_BYTES)
        # The serializer hands back the caller's own bytearray.
        return Value(tag, bytes(data), isinstance(value, _DeltaSnapshot))

    def _dump(self, value: object) -> tuple[str, bytes]:
        if self._load_fast and not isinstance(value, _NOT_MSGPACK):
            try:
                return MSGPACK, messages.dump(value)
            except ormsgpack.MsgpackEncodeError:
                pass  # The serializer may fall back to pickle, and else words the error.
        return self.serde.dumps_typed(value)

    def load(self, value: Value) -> Any:
        if value.pointer:
            return _TranscriptRef(*value.pointer)
        try:
            if self._load_fast and value.tag == MSGPACK:
                return self._load_fast(value.data)
            return self.serde.loads_typed((value.tag, value.data))
        except Exception as error:
            raise DecodingError(f"this serializer cannot read it ({error!r})") from error


def _only_encrypts(kind: type[EncryptedSerializer]) -> bool:
    return (
        kind.dumps_typed is EncryptedSerializer.dumps_typed
        and kind.loads_typed is EncryptedSerializer.loads_typed
    )
