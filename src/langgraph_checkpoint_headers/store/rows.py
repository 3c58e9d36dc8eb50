"""Items to rows and back, and the limits on them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import msgspec
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import Item
from msgspec import Struct

from ..errors import DamagedDataError, DecodingError, InputTypeError, InvalidInputError
from ..limits import MIB, check_size, check_text
from ..postgres.database import Row
from ..storage import envelope
from ..storage.values import Codec, Value
from . import filters

# With the longest name of a tenant, this still fits an entry of a B-tree.
MAX_NAME_BYTES = 1_600
MAX_ITEM_BYTES = 16 * MIB
MAX_BATCH_BYTES = 256 * MIB
MAX_DEPTH = 100
MAX_TTL_MINUTES = 1_000 * 365 * 24 * 60

Namespace = tuple[str, ...]
Load = Callable[[Codec, Value], Any]
_CONTAINERS = (dict, list, tuple)
# To compress a smaller value would be a quarter of a put's work, and save little of its row.
_WORTH_COMPRESSING = 256
_encode = msgspec.msgpack.Encoder().encode
_decode_tagged = msgspec.msgpack.Decoder(tuple[str, bytes]).decode


class Name(Struct, frozen=True, order=True, gc=False):
    """Of an item, as its row has it."""

    namespace: str
    key: str

    @classmethod
    def of(cls, labels: Namespace, key: object) -> Name:
        name = cls(join(labels), str(key))
        size = len(name.namespace.encode()) + len(check_text("A memory's key", name.key))
        check_size("A memory's namespace with its key", size, MAX_NAME_BYTES)
        return name

    def __str__(self) -> str:
        return f"memory {self.key!r} in {split(self.namespace)!r}"


class Change(Struct, omit_defaults=True, gc=False):
    """A put, or with no value a delete, as the function `write_memories` takes it."""

    namespace: str
    key: str
    value: bytes | None = None
    terms: dict[str, float] | None = None
    ttl: float | None = None
    """In seconds."""
    fields: list[str] = []
    vectors: list[str] = []
    """One for each of `fields`, as JSON."""
    # Only a copy from the official store brings its own times.
    created_at: datetime | None = None
    updated_at: datetime | None = None
    expires_at: datetime | None = None


def join(labels: Namespace) -> str:
    """LangGraph allows no period in a label, so periods can mark where each begins and ends."""
    if not isinstance(labels, tuple | list):
        raise InputTypeError(f"A namespace must be a tuple, such as ({labels!r},).")
    text = ".".join(("", *labels, ""))
    check_text("A namespace", text, MAX_NAME_BYTES)
    return text


def split(text: str) -> Namespace:
    return tuple(text.split(".")[1:-1])


def bounds(prefix: Namespace) -> tuple[str, str]:
    """The range of the namespaces that begin so. A slash is the character after a period."""
    low = join(prefix)
    return low, low[:-1] + "/"


def change_of(codec: Codec, name: Name, value: object, ttl_minutes: float | None = None) -> Change:
    """Serialize a put, so that its caller is free to change the value afterwards."""
    if value is None:
        return Change(name.namespace, name.key)
    if not isinstance(value, Mapping):
        raise InputTypeError(f"The value of {name} must be a dict, not {type(value).__name__}.")
    if ttl_minutes is not None and not (
        isinstance(ttl_minutes, int | float) and 0 <= ttl_minutes <= MAX_TTL_MINUTES
    ):
        raise InvalidInputError("ttl must be None, or the minutes of 0 to 1,000 years.")
    fields = dict(value)
    check_depth("A memory's value", fields)
    dumped = codec.dump(name.key, fields)
    if len(dumped.data) > MAX_ITEM_BYTES:
        check_size(f"The value of {name}", len(dumped.data), MAX_ITEM_BYTES)
    # Another serializer may be there to hide the value, or may not give back what it was given.
    is_in_clear = codec.cipher is None and type(codec.serde) is JsonPlusSerializer
    return Change(
        name.namespace,
        name.key,
        _seal(_encode((dumped.tag, dumped.data)), codec),
        filters.terms_of(fields) if is_in_clear else None,
        None if ttl_minutes is None else ttl_minutes * 60,
    )


def _seal(data: bytes, codec: Codec) -> bytes:
    if len(data) < _WORTH_COMPRESSING and codec.cipher is None:
        return envelope.add_checksum(_encode(envelope.Envelope(data, False, None)))
    return envelope.seal(data, codec.cipher)


def check_depth(what: str, container: Any, depth: int = 1) -> None:
    if depth > MAX_DEPTH:
        raise InvalidInputError(f"{what} is nested more than {MAX_DEPTH} levels deep.")
    for part in container.values() if isinstance(container, dict) else container:
        if isinstance(part, _CONTAINERS):
            check_depth(what, part, depth + 1)


def name_of(row: Row) -> Name:
    return Name(row["namespace"], row["key"])


def value_of(codec: Codec, row: Row, load: Load = Codec.load) -> dict[str, Any]:
    try:
        tag, data = _decode_tagged(envelope.unseal(row["value"], codec.cipher))
        value: dict[str, Any] = load(codec, Value(tag, data))
    except (DamagedDataError, DecodingError) as error:
        raise type(error)(f"The {name_of(row)} cannot be read: {error}.") from error
    return value


def item_of(codec: Codec, row: Row, load: Load = Codec.load) -> Item:
    return Item(
        value=value_of(codec, row, load),
        key=row["key"],
        namespace=split(row["namespace"]),
        created_at=row["created_at"],
        updated_at=row["updated_at"],
    )
