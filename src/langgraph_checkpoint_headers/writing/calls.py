"""Puts and pending writes whose values are serialized, and which wait to be stored."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from .. import conventions, old_formats
from ..keys import ROOT_KEY, Address, CheckpointKey, random_id, run_key, short_key
from ..runs.run import Run
from ..storage import headers, metadata
from ..storage.pending_writes import TaskWrites
from ..storage.values import Codec, Value

# In a header's searchable metadata: a prune must not take its namespace for a single call.
_REMEMBERS = "__remembers__"
_NO_BYTES = Value("", b"")


class Call(Struct, kw_only=True):
    address: Address
    """The checkpoint that is put, or that the writes hang on."""
    codec: Codec
    stamp: int = field(default_factory=random_id)
    """Stored with the call, so that one which is sent twice is stored once."""
    run: Run | None = None
    claim: int | None = None
    run_key: str | None = None
    durability: str | None = None
    """Its run's, if `pacing` may hold it back or let it return before its commit."""
    remembers: bool = False
    """Whether it is of a subgraph whose next call goes on from this one."""
    at: datetime | None = None
    """Set by an import, which brings its own times and is no activity."""
    is_copy: bool = False
    """Whether the official saver holds it too, and is the one being read."""
    before_commit: Callable[[], Awaitable[None]] | None = None
    """Awaited under the lock, once the call is accepted. If it raises, nothing is stored."""
    size: int = 0
    """The bytes of its values."""
    key: CheckpointKey = ROOT_KEY, ""
    after: CheckpointKey | None = None
    """The checkpoint that it goes on from: a put's parent, or the one that writes hang on."""


class WritesCall(Call, kw_only=True):
    task: TaskWrites
    task_key: int = 0
    outcome: int = 0
    channel_mask: int = 0

    def __post_init__(self) -> None:
        task = self.task
        self.size, self.outcome, self.channel_mask = task.size, task.outcome, task.channel_mask
        self.task_key = short_key(task.task_id.encode())
        self.key = self.after = self.address.ns_key, self.address.checkpoint_id or ""


class Append(Struct):
    """What a put adds to one transcript. `check_transcripts.sql` reads all but the values."""

    channel: str
    id: str
    base: int
    head: int
    parent_id: str | None
    fork_seq: int | None
    is_carried: bool
    message_ids: list[str]


class PutCall(Call, kw_only=True):
    parent_id: str | None
    body: bytes
    metadata: dict[str, Any]
    """In the form that filters search."""
    has_work: bool
    has_one_task: bool = False
    predates_v4: bool
    values: dict[str, Value | None]
    """None for a value that was left unserialized, because the parent holds it."""
    unchanged: Mapping[str, Value | None] = {}
    """Those values, where the parent's bytes were at hand."""
    serialize: Callable[[str], Value] | None = None
    """Gives any other of them after all, should the stored parent not hold it."""
    versions: Mapping[str, Any] = {}
    carried: Mapping[str, bool] = {}
    """The channels that the caller says have not changed, and whether each is a scalar. A caller
    may change a scalar and give it no new version, so those are compared."""
    unvalued: Collection[str] = ()
    """The channels that have a version and no value. Each was cleared, or is a key that the graph
    lacks, or is rebuilt from ancestors' writes."""
    replayed: Collection[str] = ()
    """Those of them that are known to be rebuilt so."""
    appends: Sequence[tuple[Append, list[Value]]] = ()

    @classmethod
    def of(
        cls,
        address: Address,
        parent_id: str | None,
        fields: dict[str, Any],
        given_metadata: dict[str, Any],
        codec: Codec,
        **rest: Any,
    ) -> PutCall:
        """Works out all that follows from a checkpoint's fields and metadata."""
        rest["run_key"] = run_key(given_metadata.get("run_id")) or rest.get("run_key")
        searchable = metadata.searchable(given_metadata)
        if rest.get("remembers") and conventions.looks_like_subgraph_call(address.namespace):
            searchable[_REMEMBERS] = True
        return cls(
            address=address,
            codec=codec,
            parent_id=parent_id,
            body=headers.encode_body(fields, given_metadata, codec),
            metadata=searchable,
            predates_v4=old_formats.predates_v4(fields),
            **rest,
        )

    def __post_init__(self) -> None:
        self.size = sum([len(value.data) for value in self.values.values() if value])
        self.key = self.address.ns_key, self.address.checkpoint_id or ""
        self.after = None if self.parent_id is None else (self.address.ns_key, self.parent_id)

    @property
    def delta_channels(self) -> list[str]:
        snapshots = [name for name, value in self.values.items() if value and value.is_snapshot]
        return [*snapshots, *conventions.counted_channels(self.metadata)]

    def has_version(self, name: str, version: object) -> bool:
        """As `Cached.has_version`, while it is queued."""
        value = self.values.get(name, _NO_BYTES)
        return (value is None or bool(value.data)) and self.versions.get(name) == version

    def bytes_of(self, name: str) -> Value | None:
        return self.values[name] or self.unchanged[name]


AnyCall = PutCall | WritesCall
