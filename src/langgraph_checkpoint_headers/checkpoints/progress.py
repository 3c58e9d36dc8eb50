"""What a list channel has gained since a cursor."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import xxhash
from langgraph.checkpoint.base import BaseCheckpointSaver
from msgspec import Struct
from pydantic import BaseModel

from ..errors import InvalidInputError
from ..keys import Address
from ..scope import Scope
from ..storage import headers
from ..storage.values import Codec
from . import channels
from .channels import Specs
from .get import Loaded

# How many items were seen, their digest, and a digest of where they were stored.
_CURSOR = re.compile(r"(\d{1,12})-([0-9a-f]{16})-([0-9a-f]{16})")


class Progress(Struct, frozen=True):
    """What a list channel has gained.

    Attributes:
        items: The new items, oldest first.
        cursor: Pass it as `after` to the next call, in any process.
        reset: Whether the earlier list is no longer a prefix. If so, `items` is the whole list.
    """

    items: list[Any]
    cursor: str
    reset: bool


async def get_progress(
    scope: Scope,
    saver: BaseCheckpointSaver[Any],
    address: Address,
    name: str,
    after: str | None,
    specs: Specs | None,
) -> Progress:
    count, digest = 0, _digest([], scope.codec)
    if after is not None:
        cursor = _CURSOR.fullmatch(str(after))
        if cursor is None:
            raise InvalidInputError("after must be the .cursor of an earlier progress, or None.")
        count, digest = int(cursor[1]), cursor[2]
        if _place(await channels.load(scope, address, []), name) == cursor[3]:
            return Progress([], after, False)

    loaded, values = await channels.read(scope, saver, address, [name], specs)
    items = channels.as_list(name, values.get(name))
    reset = count > len(items) or _digest(items[:count], scope.codec) != digest
    cursor_now = f"{len(items)}-{_digest(items, scope.codec)}-{_place(loaded, name)}"
    return Progress(items if reset else items[count:], cursor_now, reset)


def _place(loaded: Loaded | None, name: str) -> str:
    """Stays the same only while the channel's value does."""
    place: object = None
    if loaded is not None and loaded.reply.row is not None:
        header = loaded.header
        link = header.manifest.get(name)
        if link is not None and not link.pointer:
            place = header.group_id, link
        else:
            versions = headers.versions_of(header)
            version = versions.get(name, "")
            # Two forks can give a channel the same number, but not the same random string.
            place = loaded.reply.row.generation, version if type(version) is str else header.stamp
    return xxhash.xxh3_64_hexdigest(msgspec.msgpack.encode((name, place)))


def _digest(items: Sequence[object], codec: Codec) -> str:
    def plain(value: object) -> object:
        if isinstance(value, BaseModel):
            return type(value).__name__, value.__dict__, value.__pydantic_extra__
        return codec.dump("item", value).data

    try:
        # A set's order differs between processes, and the cursor must not.
        data = msgspec.msgpack.encode(items, enc_hook=plain, order="deterministic")
    except TypeError, ValueError, OverflowError:
        data = codec.dump("items", list(items)).data
    return xxhash.xxh3_64_hexdigest(data)
