"""Objects to bytes and back, through the user's serializer."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef
from msgspec import Struct
from pydantic import BaseModel

from ..errors import DecodingError, InputTypeError, InvalidInputError
from ..limits import MAX_VALUE_BYTES
from . import fast_messages

MSGPACK = "msgpack"
_NOT_MSGPACK = (type(None), bytes, bytearray)
_DEEPEST_SEARCH = 16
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
        if isinstance(self.serde, JsonPlusSerializer) and fast_messages.suits(self.serde):
            self._load_fast = fast_messages.loader(self.serde)

    def dump(self, channel: str, value: object) -> Value:
        try:
            tag, data = self._dump(value)
        except Exception as error:
            path, culprit = self._find_culprit(value)
            raise InputTypeError(
                f"The value of {channel!r} cannot be serialized, because of the "
                f"{type(culprit).__name__} at value{path} ({error}). Keep objects such as clients "
                "and connections out of the state: pass them in the run's context."
            ) from error
        if len(data) > MAX_VALUE_BYTES:
            raise InvalidInputError(
                f"The value of {channel!r} is {len(data):,} bytes, over the limit of "
                f"{MAX_VALUE_BYTES:,}. Keep large documents in a store or in files, and their keys "
                "in the state. All the `Send`s of one step make one value, so give them keys too."
            )
        # The serializer hands back the caller's own bytearray.
        return Value(tag, bytes(data), isinstance(value, _DeltaSnapshot))

    def _dump(self, value: object) -> tuple[str, bytes]:
        if self._load_fast and not isinstance(value, _NOT_MSGPACK):
            try:
                return MSGPACK, fast_messages.dump(value)
            except ormsgpack.MsgpackEncodeError:
                pass  # The serializer may fall back to pickle, and else words the error.
        return self.serde.dumps_typed(value)

    def _find_culprit(self, value: object) -> tuple[str, object]:
        """The innermost part that cannot be serialized, and the path to it.

        The serializer's own error names only the outermost object, such as `Send`.
        """
        path = ""
        for _ in range(_DEEPEST_SEARCH):
            for step, part in _parts_of(value):
                try:
                    self._dump(part)
                except Exception:
                    path, value = path + step, part
                    break
            else:
                break
        return path, value

    def load(self, value: Value) -> Any:
        if value.pointer:
            return _TranscriptRef(*value.pointer)
        try:
            if self._load_fast and value.tag == MSGPACK:
                return self._load_fast(value.data)
            return self.serde.loads_typed((value.tag, value.data))
        except Exception as error:
            raise DecodingError(f"this serializer cannot read it ({error!r})") from error


def _parts_of(value: object) -> Iterable[tuple[str, object]]:
    """Each with the Python syntax that reaches it."""
    if isinstance(value, Mapping):
        return ((f"[{key!r:.80}]", item) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return ((f"[{index}]", item) for index, item in enumerate(value))
    names: Iterable[str] = ()
    if isinstance(value, BaseModel):
        names = dict(value)
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif type(value).__name__ == "Send":  # The saver does not depend on langgraph.
        names = ["arg"]
    return ((f".{name}", getattr(value, name, None)) for name in names)


def _only_encrypts(kind: type[EncryptedSerializer]) -> bool:
    return (
        kind.dumps_typed is EncryptedSerializer.dumps_typed
        and kind.loads_typed is EncryptedSerializer.loads_typed
    )
