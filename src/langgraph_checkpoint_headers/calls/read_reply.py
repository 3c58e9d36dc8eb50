"""The rows that reads return, and the bytes that they rebuild to. No user object is made here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from types import TracebackType

import msgspec
from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from ..errors import DamagedDataError, DecodingError
from ..keys import Address, Thread
from ..postgres.database import Queryable, Row
from ..postgres.statements import as_json
from ..storage import envelope, groups, pending_writes
from ..storage.groups import Held, Link, State
from ..storage.headers import Header, decode_manifest
from ..storage.pending_writes import TaskWrites
from .scope import Scope


class ThreadInfo(Struct, array_like=True, tag="thread"):
    generation: int
    epoch: int
    seq: int
    tip_id: str | None
    confirmed_token: int | None = None
    """Set if the checkpoint asked for is one that the caller holds, with no pending writes."""


class HeaderInfo(Struct, array_like=True, tag="header"):
    namespace: str
    ns_key: int
    id: str
    parent_id: str | None
    stamp: int
    group_id: int
    manifest: str
    serves: list[str] | None
    place: int = 0
    created_at: datetime | None = None


class _ChainInfo(Struct, array_like=True, tag="chain"):
    group_id: int
    chain: int


class _WritesInfo(Struct, array_like=True, tag="writes", gc=False):
    ns_key: int
    checkpoint_id: str
    seq: int


class EntryInfo(Struct, array_like=True, tag="entry", gc=False):
    seq: int
    message_id: str


class _AncestorsInfo(Struct, array_like=True, tag="ancestors"):
    ids: list[str]


class _ValuesInfo(Struct, array_like=True, tag="values"):
    pass


_decode_info = msgspec.json.Decoder(
    ThreadInfo | HeaderInfo | _ChainInfo | _WritesInfo | EntryInfo | _AncestorsInfo | _ValuesInfo
).decode


class Reading:
    """Makes an error inside the block say what was being read."""

    def __init__(self, address: Address, part: str) -> None:
        self.address, self.part = address, part

    def __enter__(self) -> "Reading":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if isinstance(error, DamagedDataError | DecodingError):
            message = f"Cannot read {self.part} of {self.address}: {error}."
            raise type(error)(message) from error.__cause__


def address_of(thread: Thread, header: Header | HeaderInfo) -> Address:
    return Address(thread, header.namespace, header.ns_key, header.id)


def open_header(thread: Thread, info: HeaderInfo, stored: bytes) -> Header:
    with Reading(address_of(thread, info), "the header"):
        body = envelope.unseal(stored, None, info.manifest.encode())
    return Header(
        info.namespace, info.ns_key, info.id, info.parent_id, info.stamp, info.group_id,
        decode_manifest(info.manifest), info.serves, body, info.created_at,
    )  # fmt: skip


class Rows:
    """The result of one read of one thread."""

    def __init__(self, thread: Thread, rows: Iterable[Row], cipher: CipherProtocol | None) -> None:
        self.thread = thread
        self.info: ThreadInfo | None = None
        self.headers: list[Header] = []
        self.entries: list[tuple[EntryInfo, bytes]] = []
        self.ancestors: list[str] | None = None
        """Nearest first. None if the checkpoint that was asked for is not stored."""
        self.has_values = False
        """Whether a page of headers came with its values and pending writes."""
        self._cipher = cipher
        self._chains: dict[tuple[int, int], bytes] = {}
        self._writes: dict[tuple[int, str], list[tuple[int, bytes]]] = {}
        headers = []
        for text, data in rows:
            info = _decode_info(text)
            if type(info) is _WritesInfo:
                key = info.ns_key, info.checkpoint_id
                self._writes.setdefault(key, []).append((info.seq, data))
            elif type(info) is HeaderInfo:
                headers.append((info, data))
            elif type(info) is _ChainInfo:
                self._chains[info.group_id, info.chain] = data or b""
            elif type(info) is ThreadInfo:
                self.info = info
            elif type(info) is EntryInfo:
                self.entries.append((info, data))
            elif type(info) is _AncestorsInfo:
                self.ancestors = info.ids
            else:
                self.has_values = True
        if headers:
            headers.sort(key=lambda each: each[0].place)
            self.headers = [open_header(thread, *each) for each in headers]

    def calls(self, address: Address) -> list[TaskWrites]:
        """A checkpoint's pending writes, in the order in which they were stored."""
        stored = self._writes.get((address.ns_key, address.checkpoint_id or ""))
        if not stored:
            return []
        with Reading(address, "the pending writes"):
            return [pending_writes.unseal(data, self._cipher) for _, data in sorted(stored)]

    def states(self, wanted: Iterable[tuple[Header, Collection[str]]]) -> list[State]:
        """Rebuild some channels of each header, replaying each chain once for all of them."""
        states = []
        uses: dict[tuple[int, int], list[tuple[Header, str, Link, dict[str, Held]]]]
        uses = defaultdict(list)
        for header, names in wanted:
            channels = {name: groups.hold(header.manifest[name]) for name in names}
            states.append(State(header.group_id, channels))
            for name, held in channels.items():
                if held.link.length:
                    uses[header.group_id, held.link.chain].append(
                        (header, name, held.link, channels)
                    )
        for chain, users in uses.items():
            header, name, _, _ = max(users, key=lambda user: user[2].length)
            links = {user[2] for user in users}
            with Reading(address_of(self.thread, header), f"channel {name!r}"):
                rebuilt = groups.replay(self._chains.get(chain, b""), links, self._cipher)
            for _, name, link, channels in users:
                channels[name] = rebuilt[link]
        return states


async def read(
    scope: Scope, session: Queryable, reader: str, address: Address, request: Mapping[str, object]
) -> Rows:
    """Call one of the database's `read_*` functions."""
    fetched = await session.fetch(
        "read", address.thread.key, reader, address.ns_key, address.checkpoint_id, as_json(request)
    )
    return Rows(address.thread, fetched, scope.codec.cipher)
