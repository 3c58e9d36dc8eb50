"""A `DeltaChannel`'s history: its last snapshot, and the writes of the ancestors since."""

from collections.abc import Sequence
from typing import cast

from langgraph.checkpoint.base import DeltaChannelHistory
from msgspec import Struct
from msgspec.structs import replace

from ..calls import read_reply
from ..calls.scope import Scope
from ..keys import Address
from ..limits import check_text
from ..storage.groups import Held, Link
from ..storage.pending_writes import channel_mask
from ..storage.values import Value
from . import get


class Walk(Struct, frozen=True):
    histories: dict[str, DeltaChannelHistory]
    seeds: dict[str, Link]
    """The value that each channel's history starts from, if it has one."""
    last_id: str | None
    """The farthest ancestor that it reached."""


async def read(
    scope: Scope, address: Address, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    return (await walk(scope, address, channels)).histories if channels else {}


async def walk(scope: Scope, address: Address, channels: Sequence[str]) -> Walk:
    """All in one snapshot of the database."""
    for name in channels:
        check_text("A channel's name", name)
    cache = scope.shared.cache
    cached = cache.find(address)
    dormant = cached.dormant if cached else {}
    kept = {
        _name(held): replace(held)
        for name, held in dormant.items()
        if held.value and name in channels
    }
    request = {"channels": channels, "mask": channel_mask(channels), "held": [*kept]}
    found = await read_reply.read(scope.database, scope.codec.cipher, "history", address, request)
    # An empty answer would be saved as the channel's value.
    if address.checkpoint_id and found.ancestors is None:
        raise get.removed(address)

    histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
    seeds: dict[str, Held] = {}
    seed_headers = {header.id: header for header in found.headers}
    wanted = set(channels)
    ancestors = list(dict.fromkeys(found.ancestors or ()))  # Parent ids can form a loop.
    for checkpoint_id in ancestors:
        at = Address(address.thread, address.namespace, address.ns_key, checkpoint_id)
        for write in reversed(get.to_writes(found, at, scope.codec, wanted)):
            histories[write[1]]["writes"].append(write)
        if header := seed_headers.get(checkpoint_id):
            for name in wanted.intersection(header.manifest):
                seed = kept.get(_name(Held(header.group_id, header.manifest[name])))
                seeds[name] = seed or found.channels([(header, [name])])[0][name]
                stored = {name: cast(Value, seeds[name].value)}
                histories[name]["seed"] = get.to_values(at, stored, [name], scope.codec)[name]
                wanted.remove(name)
    for history in histories.values():
        history["writes"].reverse()

    # Spare the next load these bytes, and let the next snapshot be an edit of them.
    new = {name: held for name, held in seeds.items() if _name(held) not in kept}
    if (
        new
        and cached
        and cache.find(address) is cached
        and found.row
        and cached.known.has_had(found.row.token)
    ):
        cache.add(address.thread, replace(cached, dormant=dormant | new))
    links = {name: held.link for name, held in seeds.items()}
    return Walk(histories, links, ancestors[-1] if ancestors else None)


def _name(held: Held) -> str:
    """As `read_history.sql` writes it."""
    return f"{held.group_id} {held.link.chain} {held.link.length} {held.link.checksum}"
