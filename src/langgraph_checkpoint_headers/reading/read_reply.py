"""The rows that a read returns, and the bytes that they rebuild to. No user object is made here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from types import TracebackType

import msgspec
from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from ..errors import DamagedDataError, DecodingError
from ..keys import ROOT_KEY, Address, CheckpointKey, Thread
from ..postgres.arguments import as_json
from ..postgres.database import Queryable, Row
from ..storage import pending_writes
from ..storage.groups import Blob, Group, Held, Link, LinkError
from ..storage.headers import Header, unseal
from ..storage.pending_writes import TaskWrites
from .thread_row import ThreadRow


class _HeaderInfo(Struct, array_like=True, tag="header"):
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


class _BlobInfo(Blob, tag="blob"):
    pass


class WritesInfo(Struct, array_like=True, tag="writes", gc=False):
    ns_key: int
    checkpoint_id: str
    seq: int
    stamp: int
    channel_mask: int
    group_id: int | None
    data: bytes = b""


class EntryInfo(Struct, array_like=True, tag="entry", gc=False):
    seq: int
    message_id: str


class _AncestorsInfo(Struct, array_like=True, tag="ancestors"):
    ids: list[str]


class _ValuesInfo(Struct, array_like=True, tag="values"):
    pass


_decode_info = msgspec.json.Decoder(
    ThreadRow | _HeaderInfo | _BlobInfo | WritesInfo | EntryInfo | _AncestorsInfo | _ValuesInfo
).decode
decode_thread = msgspec.json.Decoder(ThreadRow).decode


class Reading:
    """Makes an error inside the block say what was being read."""

    def __init__(self, address: Address, part: str) -> None:
        self.address, self.part = address, part

    def __enter__(self) -> Reading:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if isinstance(error, DamagedDataError | DecodingError):
            error.args = (f"Cannot read {self.part} of {self.address}: {error}.",)


def address_of(thread: Thread, header: Header | _HeaderInfo) -> Address:
    return Address(thread, header.namespace, header.ns_key, header.id)


def decode_header(thread: Thread, info: str, stored: bytes) -> Header:
    return ReadReply(thread, [(info, stored)], None).headers[0]


def _open_header(thread: Thread, info: _HeaderInfo, stored: bytes) -> Header:
    with Reading(address_of(thread, info), "the header"):
        manifest, body = unseal(info.manifest, stored)
    return Header(
        info.namespace, info.ns_key, info.id, info.parent_id, info.stamp, info.group_id,
        manifest, info.serves, body, info.created_at,
    )  # fmt: skip


class ReadReply:
    """The result of one read of one thread."""

    def __init__(
        self, thread: Thread, rows: Iterable[Row | tuple[str, bytes]], cipher: CipherProtocol | None
    ) -> None:
        self.thread = thread
        self.row: ThreadRow | None = None
        self.headers: list[Header] = []
        self.writes: dict[CheckpointKey, list[WritesInfo]] = {}
        self.entries: list[tuple[EntryInfo, bytes]] = []
        self.ancestors: list[str] | None = None
        """Nearest first. None if the checkpoint that was asked for is not stored."""
        self.has_values = False
        """Whether a page of headers came with its values and pending writes."""
        self._cipher = cipher
        self._groups: dict[int, Group] = {}
        headers = []
        for text, data in rows:
            info = _decode_info(text)
            if type(info) is _BlobInfo:
                info.data = data
                self._group(info.group_id).blobs[info.chain, info.position + 1] = info
            elif type(info) is WritesInfo:
                info.data = data
                self.writes.setdefault((info.ns_key, info.checkpoint_id), []).append(info)
            elif type(info) is _HeaderInfo:
                headers.append((info, data))
            elif type(info) is ThreadRow:
                self.row = info
            elif type(info) is EntryInfo:
                self.entries.append((info, data))
            elif type(info) is _AncestorsInfo:
                self.ancestors = info.ids
            else:
                self.has_values = True
        if headers:
            headers.sort(key=lambda each: each[0].place)
            self.headers = [_open_header(thread, *each) for each in headers]

    def task_writes(self, address: Address) -> list[TaskWrites]:
        """A checkpoint's pending writes, in the order in which they were stored."""
        key = address.ns_key, address.checkpoint_id or ""
        return self._open(address, self.writes[key]) if key in self.writes else []

    def all_task_writes(self, address: Address) -> dict[CheckpointKey, list[TaskWrites]]:
        """Those of every checkpoint, with each blob unpacked once. Errors name `address`."""
        stored = [each for rows in self.writes.values() for each in rows]
        calls = self._open(address, stored)
        by_key: dict[CheckpointKey, list[TaskWrites]] = {}
        for each, call in zip(stored, calls, strict=True):
            by_key.setdefault((each.ns_key, each.checkpoint_id), []).append(call)
        return by_key

    def _open(self, address: Address, stored: list[WritesInfo]) -> list[TaskWrites]:
        stored.sort(key=lambda each: each.seq)
        with Reading(address, "the pending writes"):
            tasks = [(e.group_id, pending_writes.unseal(e.data, self._cipher)) for e in stored]
        return self.resolve(address, tasks)

    def resolve(
        self, address: Address, tasks: Sequence[tuple[int | None, TaskWrites]]
    ) -> list[TaskWrites]:
        """Give pending writes the bytes that they link to, each in its group."""
        self.rebuild(
            (group_id, link, address, "the pending writes")
            for group_id, task in tasks
            if group_id is not None
            for link in task.links
        )
        return [
            task if group_id is None else task.with_bytes(self._group(group_id).bytes_of)
            for group_id, task in tasks
        ]

    def channels(self, wanted: Sequence[tuple[Header, Collection[str]]]) -> list[dict[str, Held]]:
        """Rebuild some channels of each header, unpacking each blob once for all of them."""
        self.rebuild(
            (header.group_id, header.manifest[name], header, name)
            for header, names in wanted
            for name in names
        )
        return [
            {name: self._group(header.group_id).hold(header.manifest[name]) for name in names}
            for header, names in wanted
        ]

    def rebuild(self, wanted: Iterable[tuple[int, Link, Header | Address, str]]) -> None:
        """Each link comes with its group, and with what an error should name."""
        by_group: dict[int, dict[Link, tuple[Header | Address, str]]] = {}
        for group_id, link, owner, part in wanted:
            if link.length:
                by_group.setdefault(group_id, {}).setdefault(link, (owner, part))
        for group_id, links in by_group.items():
            try:
                self._group(group_id).rebuild(links)
            except LinkError as error:
                owner, part = links[error.link]
                if isinstance(owner, Header):
                    owner, part = address_of(self.thread, owner), f"channel {part!r}"
                with Reading(owner, part):
                    raise error.__cause__ or error from None

    def hold(self, group_id: int, link: Link) -> Held:
        return self._group(group_id).hold(link)

    def _group(self, group_id: int) -> Group:
        if group_id not in self._groups:
            self._groups[group_id] = Group(group_id, self._cipher)
        return self._groups[group_id]


async def read(
    source: Queryable,
    cipher: CipherProtocol | None,
    reader: str,
    address: Address,
    request: Mapping[str, object],
) -> ReadReply:
    """Call one of the readers in `sql/functions/per_partition`."""
    fetched = await source.fetch(
        "read",
        thread_key=address.thread.key,
        reader=reader,
        ns_key=address.ns_key,
        checkpoint_id=address.checkpoint_id,
        request=as_json(request),
    )
    return ReadReply(address.thread, fetched, cipher)


async def read_blobs(
    source: Queryable,
    cipher: CipherProtocol | None,
    thread: Thread,
    links: Iterable[tuple[int, Link]],
) -> ReadReply:
    """Fetch all that these links are rebuilt from. Each comes with its group."""
    places = [(group_id, link.chain, link.length) for group_id, link in links]
    return await read(
        source, cipher, "blobs", Address(thread, "", ROOT_KEY, None), {"places": places}
    )


async def fill(
    source: Queryable, cipher: CipherProtocol | None, thread: Thread, lacking: list[Held]
) -> None:
    """Give these values their bytes."""
    found = await read_blobs(
        source, cipher, thread, [(held.group_id, held.link) for held in lacking]
    )
    address = Address(thread, "", ROOT_KEY, None)
    found.rebuild((held.group_id, held.link, address, "an earlier value") for held in lacking)
    for held in lacking:
        whole = found.hold(held.group_id, held.link)
        held.value, held.recipe = whole.value, whole.recipe
