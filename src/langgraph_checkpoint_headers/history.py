"""A `DeltaChannel`'s history: its last snapshot, and the writes of the ancestors since."""

from collections.abc import Sequence

import msgspec
from langgraph.checkpoint.base import DeltaChannelHistory
from msgspec import Struct

from . import reads, rows, tasks
from .database import Session
from .headers import Header
from .keys import Address
from .limits import check_text
from .store import Scope


class Step(Struct, frozen=True):
    """An ancestor that holds a write or the seed of some channel that the walk still wants."""

    header: Header
    wanted: frozenset[str]
    seeds: frozenset[str]


async def walk(
    scope: Scope, session: Session, address: Address, channels: Sequence[str]
) -> tuple[list[Step], rows.Rows]:
    """Nearest ancestor first, all in one snapshot."""
    for name in channels:
        check_text("A channel's name", name)
    masks = msgspec.json.encode({name: tasks.channel_mask([name]) for name in channels}).decode()
    found = await rows.in_partition(
        scope, session, address.thread, "read_history", address.ns_key, address.checkpoint_id, masks
    )
    # An empty answer would be saved as the channel's value.
    if address.checkpoint_id and not found.has_target:
        raise reads.removed(address)
    steps: dict[str, Step] = {}
    wanted = frozenset(channels)
    for header in found.headers:
        seeds = wanted.intersection(header.manifest)
        steps.setdefault(header.id, Step(header, wanted, seeds))  # Parent ids can form a loop.
        wanted -= seeds
    return list(steps.values()), found


def to_histories(
    scope: Scope, steps: list[Step], found: rows.Rows, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
    for step in reversed(steps):
        address = rows.address_of(found.thread, step.header)
        if step.seeds:
            [state] = found.states([(step.header, step.seeds)])
            for name, seed in reads.to_values(address, state, step.seeds, scope.codec).items():
                histories[name]["seed"] = seed
        for write in reads.to_writes(found, address, scope.codec, step.wanted):
            histories[write[1]]["writes"].append(write)
    return histories


async def read(
    scope: Scope, address: Address, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    if not channels:
        return {}
    steps, found = await walk(scope, scope.store.database, address, channels)
    histories = to_histories(scope, steps, found, channels)
    _keep_snapshots(scope, address, steps, found)
    return histories


def _keep_snapshots(scope: Scope, address: Address, steps: list[Step], found: rows.Rows) -> None:
    """Let the run that is loading store its next snapshot as an edit of the last."""
    cached = scope.store.cache.find(address)
    if cached is None:
        return
    state = cached.state
    for step in steps:
        names = step.seeds - state.dormant.keys() - state.channels.keys()
        if names and step.header.group_id == state.group_id:
            [seeds] = found.states([(step.header, names)])
            state = msgspec.structs.replace(state, dormant=state.dormant | seeds.channels)
    if state is not cached.state:
        scope.store.cache.add(address, cached.header, state)
