"""A `DeltaChannel`'s history: its last snapshot, and the writes of the ancestors since."""

from collections.abc import Sequence

from langgraph.checkpoint.base import DeltaChannelHistory
from msgspec import Struct
from msgspec.structs import replace

from ..calls import read_reply
from ..calls.scope import Scope
from ..keys import Address
from ..limits import check_text
from ..storage import pending_writes
from ..storage.groups import Held, State
from ..storage.headers import Header
from . import get


class Walk(Struct, frozen=True):
    histories: dict[str, DeltaChannelHistory]
    seeds: dict[str, tuple[Header, Held]]
    last_id: str | None
    """The farthest ancestor that it reached."""


async def walk(scope: Scope, address: Address, channels: Sequence[str]) -> Walk:
    """All in one snapshot."""
    for name in channels:
        check_text("A channel's name", name)
    cached = scope.shared.cache.find(address)
    state = cached.state if cached else State(0, {})
    kept = {name: held for name, held in state.dormant.items() if held.value and name in channels}
    request = {
        "masks": {name: pending_writes.channel_mask([name]) for name in channels},
        "mask": pending_writes.channel_mask(channels),
        "snapshots": [
            (state.group_id, held.link.chain, held.link.length, held.link.checksum)
            for held in kept.values()
        ],
    }
    found = await read_reply.read(scope, scope.database, "history", address, request)
    # An empty answer would be saved as the channel's value.
    if address.checkpoint_id and found.ancestors is None:
        raise get.removed(address)

    histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
    seeds = {}
    seed_headers = {header.id: header for header in found.headers}
    wanted = set(channels)
    ancestors = list(dict.fromkeys(found.ancestors or ()))  # Parent ids can form a loop.
    for checkpoint_id in ancestors:
        at = Address(address.thread, address.namespace, address.ns_key, checkpoint_id)
        for write in reversed(get.to_writes(found, at, scope.codec, wanted)):
            histories[write[1]]["writes"].append(write)
        if header := seed_headers.get(checkpoint_id):
            for name in wanted.intersection(header.manifest):
                seed = State(header.group_id, kept)
                is_kept = name in kept and kept[name].link == header.manifest[name]
                if not (is_kept and header.group_id == state.group_id):
                    [seed] = found.states([(header, [name])])
                histories[name]["seed"] = get.to_values(at, seed, [name], scope.codec)[name]
                seeds[name] = header, seed.channels[name]
                wanted.remove(name)
    for history in histories.values():
        history["writes"].reverse()
    return Walk(histories, seeds, ancestors[-1] if ancestors else None)


async def read(
    scope: Scope, address: Address, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    if not channels:
        return {}
    walked = await walk(scope, address, channels)
    _keep_snapshots(scope, address, walked)
    return walked.histories


def _keep_snapshots(scope: Scope, address: Address, walked: Walk) -> None:
    """Spare the next load these bytes, and let the next snapshot be an edit of them."""
    cached = scope.shared.cache.find(address)
    if cached is None:
        return
    state = cached.state
    new = {
        name: held
        for name, (header, held) in walked.seeds.items()
        if header.group_id == state.group_id
        if name not in state.dormant and name not in state.channels
    }
    if new:
        state = replace(state, dormant=state.dormant | new)
        scope.shared.cache.add(address, cached.header, state, cached.epoch)
