"""The read path: one checkpoint, in one round trip."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct

from ..calls.read_reply import Reading, Rows, address_of, read
from ..calls.runs import Run
from ..calls.scope import Scope
from ..errors import CheckpointRemovedError
from ..keys import ROOT_KEY, Address, make_config
from ..storage import headers, pending_writes
from ..storage.groups import State
from ..storage.headers import EXTRAS, Header
from ..storage.values import Codec
from ..storage.versions import next_version


class Loaded(Struct, frozen=True):
    header: Header
    state: State
    rows: Rows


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


async def load(
    scope: Scope, address: Address, channels: Sequence[str] | None = None, run: Run | None = None
) -> Loaded | None:
    """Fetch a checkpoint's bytes: all of them, or with `channels` those alone and no writes."""
    store = scope.shared
    held = {each.header.token: each for each in store.cache.held(address) if each.is_whole}
    request: dict[str, object] = {"held": [*held]}
    if channels is not None:
        request["channels"] = channels
    rows = await read(scope, store.database, "checkpoint", address, request)
    info = rows.info
    if info is None:
        if run is not None:
            run.saw_thread(None, 0, None)
        return None
    if run is not None:
        run.saw_thread(info.generation, info.seq, info.tip_id)
    if info.confirmed_token is not None:
        header = held[info.confirmed_token].header
    elif rows.headers:
        [header] = rows.headers
    else:
        return None
    if cached := held.get(header.token):
        state = cached.state
    else:
        names = header.manifest if channels is None else header.manifest.keys() & channels
        [state] = rows.states([(header, names)])
    if channels is None and header.serves is None and not (cached and cached.epoch == info.epoch):
        store.cache.add(address, header, state, info.epoch)
    return Loaded(header, state, rows)


async def get_tuple(scope: Scope, address: Address, run: Run) -> CheckpointTuple | None:
    loaded = await load(scope, address, run=run)
    if loaded is None:
        if address.checkpoint_id:
            run.missing |= {address.checkpoint_id}
        return None
    if address.ns_key == ROOT_KEY:
        run.saw_checkpoint(loaded.header.id, loaded.header.parent_id)
    return to_tuple(loaded, scope.codec)


def to_values(
    address: Address, state: State, names: Collection[str], codec: Codec
) -> dict[str, Any]:
    values = {}
    with Reading(address, "") as reading:
        for name in names:
            value = state.channels[name].value
            assert value is not None
            reading.part = f"channel {name!r}"
            values[name] = codec.load(value)
    return values


def to_tuple(loaded: Loaded, codec: Codec) -> CheckpointTuple:
    header, thread = loaded.header, loaded.rows.thread
    address = address_of(thread, header)
    values = to_values(address, loaded.state, header.manifest, codec)
    with Reading(address, "the metadata"):
        fields, metadata = headers.decode_body(header.body, codec)
    checkpoint: Mapping[str, Any]
    if header.serves is None:
        checkpoint = {**fields, **values.pop(EXTRAS, {}), "id": header.id, "channel_values": values}
    else:
        checkpoint = _RemovedCheckpoint(id=header.id, channel_values=values)
        checkpoint.address = address
    parent_config = None
    if header.parent_id is not None:
        parent_config = make_config(thread.id, header.namespace, header.parent_id)
        if header.serves is None and headers.predates_v4(fields):
            _add_pending_sends(checkpoint, loaded, codec)
    return CheckpointTuple(
        make_config(thread.id, header.namespace, header.id),
        cast(Checkpoint, checkpoint),
        cast(CheckpointMetadata, metadata),
        parent_config,
        to_writes(loaded.rows, address, codec),
    )


def to_writes(
    rows: Rows, address: Address, codec: Codec, channels: Collection[str] | None = None
) -> list[tuple[str, str, Any]]:
    calls = rows.calls(address)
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
    parent = Address(loaded.rows.thread, header.namespace, header.ns_key, header.parent_id)
    if sends := to_writes(loaded.rows, parent, codec, [TASKS]):
        checkpoint["channel_values"][TASKS] = [send for _, _, send in sends]
        versions = checkpoint["channel_versions"]
        versions[TASKS] = max(versions.values()) if versions else next_version(None)
