"""The forms in which statements take their arguments."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from msgspec import Struct

from ..limits import MAX_CALL_BYTES, check_size
from ..storage.groups import Blob


def as_json(argument: object) -> str:
    return msgspec.json.encode(argument).decode()


def as_texts(numbers: Iterable[int]) -> list[str]:
    """The distinct ones. asyncpg would look up the type of a bigint array on each connection."""
    return list(map(str, set(numbers)))


class Payload:
    """Bytes that travel as one argument. Rows name their part of it by `start` and `size`."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.size = 0

    def add(self, data: bytes) -> tuple[int, int]:
        """Return where the bytes start, counting from 1 as SQL does, and their length."""
        start = self.size + 1
        self.parts.append(data)
        self.size += len(data)
        return start, len(data)

    def joined(self) -> bytes:
        check_size("What this call stores", self.size, MAX_CALL_BYTES)
        whole, self.parts = b"".join(self.parts), []
        return whole


class BlobRow(Struct, gc=False):
    group_id: int
    chain: int
    bases: list[int] | None
    start: int
    size: int

    @classmethod
    def of(cls, blob: Blob, payload: Payload) -> BlobRow:
        return cls(blob.group_id, blob.chain, blob.bases, *payload.add(blob.data))


class WriteArguments(Struct, kw_only=True, gc=False):
    """They are passed to the function `write` by these names. `write.sql` says what they mean."""

    key: str
    of_tenant: str
    name: str
    known_token: int | None
    held_claim: int | None
    new_token: int | None
    new_seq: int
    new_last_chain: int | None
    new_recent: str | None
    head: str | None
    head_works: bool
    written: str | None
    halted: str | None
    answers: bool | None
    must_look_up_status: bool
    new_metadata: str | None
    are_copies: bool
    first_at: datetime | None
    last_at: datetime | None
    new_blobs: str | None
    new_headers: str | None
    new_entries: str | None
    new_writes: str | None
    appends: str | None
    payload: bytes
    replaced: str | None = None
