"""Reads one checkpoint, in one round trip."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct

from .. import conventions, old_formats, telemetry
from ..caching.cache import Cached, Known
from ..errors import CheckpointRemovedError
from ..keys import ROOT_KEY, Address, make_config
from ..old_formats import METADATA_WRITES
from ..reading.read_reply import Reading, ReadReply, address_of, read
from ..reading.thread_row import ThreadRow
from ..runs.run import Run
from ..scope import Scope
from ..storage import headers, pending_writes
from ..storage.headers import EXTRAS, Header
from ..storage.pending_writes import INTERRUPTED
from ..storage.values import Codec, Value
from ..storage.versions import next_version
from ..writing import conflicts

# A worker waits for its clock to catch up with a thread's by at most this many seconds.
_MOST_SKEW = 1
# A run loads its thread again while the saver's last run on it makes calls, but not for ever.
_MOST_LOADS = 3


class Loaded(Struct, frozen=True):
    header: Header
    values: Mapping[str, Value]
    reply: ReadReply


class _RemovedCheckpoint(dict[str, Any]):
    """What is left of a checkpoint that only serves a `DeltaChannel`'s history.

    The base class's walk needs just its values. To run or to show it takes more, and so raises.
    """

    address: Address

    def __missing__(self, key: str) -> NoReturn:
        raise removed(self.address)


def removed(address: Address) -> CheckpointRemovedError:
    return CheckpointRemovedError(
        f"Cannot load {address}: it was pruned or deleted. Load the thread's latest checkpoint."
    )


async def get_tuple(scope: Scope, config: RunnableConfig) -> CheckpointTuple | None:
    loaded, run = await load_for_run(scope, config)
    saved = to_tuple(loaded, scope.codec) if loaded else None
    if saved and saved.parent_config and run and not run.is_graph_run:
        # `update_state` saves a copy under this very object.
        scope.shared.runs.link(saved.parent_config, scope.address(config).thread, run)
    return saved


async def load_for_run(scope: Scope, config: RunnableConfig) -> tuple[Loaded | None, Run | None]:
    """Load a checkpoint, and note what the caller has now seen if it is a run."""
    address, configurable = scope.address(config), config["configurable"]
    run = scope.shared.runs.begin(config, address)
    if run is None:
        return await load(scope, address), None
    is_first = run.start is None
    if address.ns_key != ROOT_KEY:
        scope.shared.runs.admit_subgraph(run)
    if is_first:
        reply, loaded = await _start(scope, run, address, configurable)
    elif run.is_sure_to_find_nothing(address, configurable):
        return None, run
    else:
        await scope.shared.batcher.catch_up(address.thread, address.ns_key)
        reply, loaded = await _load(scope, address, None, {})
    found = loaded.header if loaded else None
    # A run that names its checkpoint also looks at the latest one, but does not go on from it.
    if found and (is_first or address.ns_key != ROOT_KEY):
        writes = reply.writes.get((address.ns_key, found.id), ())
        run.saw_checkpoint(found, {each.stamp: each.channel_mask for each in writes})
    if conventions.remembers(address.namespace, configurable):
        run.saw_memory((address.ns_key, found.id if found else ""))
    return loaded, run


async def _start(
    scope: Scope, run: Run, address: Address, configurable: Mapping[str, Any]
) -> tuple[ReadReply, Loaded | None]:
    """A run's first load, which may refuse it."""
    shared, thread = scope.shared, address.thread
    request: dict[str, object] = {}
    if run.is_graph_run and not run.claim:  # A claim makes the thread, and keeps it from expiring.
        request["create"] = thread.tenant, thread.id
        if conventions.durability(configurable) == "exit":
            request["touch"] = True
    earlier = shared.runs.unfinished(thread)
    run.follow(earlier)
    for _ in range(_MOST_LOADS):
        calls = len(earlier.family) if earlier else 0
        await shared.batcher.flush(thread)
        reply, loaded = await _load(scope, address, None, dict(request))
        # The earlier run may have been left just now. Then its last calls are on their way, and
        # under durability="exit" all of them are. This run would rather have them than undo them.
        if earlier is None or (len(earlier.family) == calls and earlier.namespaces):
            break
    row, questions = reply.row or ThreadRow(), set()
    if run.is_graph_run:
        conflicts.check_claim(thread, run.claim, row, run)
        shared.runs.admit(run)
        tasks = (
            reply.task_writes(address_of(thread, loaded.header)) if loaded and reply.writes else ()
        )
        questions = {each.task_id for each in tasks if each.outcome & INTERRUPTED}
    run.saw_start(row, questions)
    if run.is_guarded and (skew := conventions.seconds_ahead(run.loaded_head)):
        # The greatest id is the latest, and LangGraph makes ids from the clock.
        if skew <= _MOST_SKEW:
            await asyncio.sleep(skew)
        elif run.is_graph_run and shared.raises_on_conflict:
            conflicts.refuse_slow_clock(thread, run)
    if run.is_graph_run:
        await shared.batcher.wait_for_room()
    return reply, loaded


async def load(
    scope: Scope, address: Address, channels: Sequence[str] | None = None
) -> Loaded | None:
    """Fetch a checkpoint's bytes: all of them, or with `channels` those alone and no writes."""
    await scope.shared.batcher.catch_up(address.thread)
    return (await _load(scope, address, channels, {}))[1]


async def _load(
    scope: Scope, address: Address, channels: Sequence[str] | None, request: dict[str, object]
) -> tuple[ReadReply, Loaded | None]:
    thread, cache = address.thread, scope.shared.cache
    known = cache.known(thread)
    held: dict[int, tuple[Cached, dict[str, Value]]] = {}
    head = None
    for cached in cache.of_namespace(thread, address.ns_key):
        # Taken now, since the cache may let the bytes go while the database answers.
        values = {name: each.value for name, each in cached.channels.items() if each.value}
        if (
            cached.channels.keys() & (cached.channels if channels is None else channels)
            <= values.keys()
        ):
            held[cached.header.identity] = cached, values
            if known and _is_all_there_is(cached, known, address, wants_writes=channels is None):
                head, request["token"] = cached.header, known.row.token
    request["held"] = [*held]
    if channels is not None:
        request["channels"] = channels
    reply = await read(scope.database, scope.codec.cipher, "checkpoint", address, request)
    if reply.row is None:
        cache.forget([thread.key])
        return reply, None
    if head and reply.row.token == request["token"]:
        telemetry.count_load(is_hit=True)
        return reply, Loaded(head, held[head.identity][1], reply)
    known = cache.see(thread, reply.row)
    if not reply.headers:
        return reply, None
    [header], was_named = reply.headers, address.checkpoint_id is not None
    telemetry.count_load(is_hit=header.identity in held)
    if header.identity in held:
        cached, values = held[header.identity]
        if cached.known is not known and header.serves is None:
            # Another process has changed the thread, and may have pruned older blobs. So only this
            # checkpoint's own values stay as bases.
            cache.add(thread, Cached(header, cached.channels, known, was_named=was_named))
        return reply, Loaded(header, values, reply)
    names = header.manifest if channels is None else header.manifest.keys() & channels
    [rebuilt] = reply.channels([(header, names)])
    values = {name: cast(Value, each.value) for name, each in rebuilt.items()}
    if channels is None and header.serves is None:
        cache.add(thread, Cached(header, rebuilt, known, was_named=was_named))
    return reply, Loaded(header, values, reply)


def _is_all_there_is(cached: Cached, known: Known, address: Address, *, wants_writes: bool) -> bool:
    """Whether it answers the read alone, provided that the thread's token is still the same."""
    row, header = known.row, cached.header
    return (
        cached.known is known
        and address.ns_key == ROOT_KEY
        and header.id == (address.checkpoint_id or row.head_id)
        and not (wants_writes and ((row.written_id or "") >= header.id or header.sender_id))
    )


def to_values(
    address: Address, stored: Mapping[str, Value], names: Collection[str], codec: Codec
) -> dict[str, Any]:
    values = {}
    with Reading(address, "") as reading:
        for name in names:
            reading.part = f"channel {name!r}"
            values[name] = codec.load(stored[name])
    return values


def to_tuple(loaded: Loaded, codec: Codec) -> CheckpointTuple:
    header, thread = loaded.header, loaded.reply.thread
    address = address_of(thread, header)
    values = to_values(address, loaded.values, header.manifest, codec)
    with Reading(address, "the metadata"):
        fields, metadata = headers.decode_body(header.body, codec)
    checkpoint: Mapping[str, Any]
    if header.serves is None:
        if METADATA_WRITES in values:
            metadata["writes"] = values.pop(METADATA_WRITES)
        checkpoint = {**fields, **values.pop(EXTRAS, {}), "id": header.id, "channel_values": values}
    else:
        checkpoint = _RemovedCheckpoint(id=header.id, channel_values=values)
        checkpoint.address = address
    parent_config = None
    if header.parent_id is not None:
        parent_config = make_config(thread.id, header.namespace, header.parent_id)
        if header.serves is None and old_formats.predates_v4(fields):
            _add_pending_sends(checkpoint, loaded, codec)
    return CheckpointTuple(
        make_config(thread.id, header.namespace, header.id),
        cast(Checkpoint, checkpoint),
        cast(CheckpointMetadata, metadata),
        parent_config,
        to_writes(loaded.reply, address, codec),
    )


def to_writes(
    reply: ReadReply, address: Address, codec: Codec, channels: Collection[str] | None = None
) -> list[tuple[str, str, Any]]:
    calls = reply.task_writes(address)
    if not calls:
        return []
    with Reading(address, "the pending writes"):
        return [
            (write.task_id, write.slot.channel, codec.load(write.slot.value))
            for write in pending_writes.settle(calls)
            if channels is None or write.slot.channel in channels
        ]


def _add_pending_sends(checkpoint: Mapping[str, Any], loaded: Loaded, codec: Codec) -> None:
    header = loaded.header
    parent = Address(loaded.reply.thread, header.namespace, header.ns_key, header.parent_id)
    if sends := to_writes(loaded.reply, parent, codec, [TASKS]):
        old_formats.add_sends(checkpoint, [send for _, _, send in sends], next_version(None))
