"""A `DeltaChannel`'s history: its last snapshot, and the writes of the ancestors since."""

from collections.abc import Sequence
from typing import cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import DeltaChannelHistory
from msgspec import Struct
from msgspec.structs import replace

from ..caching.trail import Step, Trail
from ..keys import ROOT_KEY, Address
from ..limits import check_text
from ..reading import read_reply
from ..reading.read_reply import Reading
from ..scope import Scope
from ..storage.groups import Held, Link
from ..storage.pending_writes import channel_mask, settle
from ..storage.values import Value
from . import get


class Walk(Struct, frozen=True):
    histories: dict[str, DeltaChannelHistory]
    seeds: dict[str, Link]
    """The value that each channel's history starts from, if it has one."""
    last_id: str | None
    """The farthest ancestor that it reached."""


async def read(
    scope: Scope, config: RunnableConfig, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    address, cache = scope.address(config), scope.shared.cache
    if not channels:
        return {}
    run, known = scope.shared.runs.of(config, address), cache.known(address.thread)
    is_runs_own = run and known and run.token == known.row.token and address.ns_key == ROOT_KEY
    # The run's load has just confirmed the token, so the trail is as good as an answer.
    trail = known.trail if known and is_runs_own else None
    steps = trail.ancestors(address.checkpoint_id or "", channels) if trail else None
    if steps is None:
        steps = await _fetch(scope, address, channels, starts_trail=bool(is_runs_own))
    return _replay(scope, address, steps, channels).histories


async def walk(scope: Scope, address: Address, channels: Sequence[str]) -> Walk:
    return _replay(scope, address, await _fetch(scope, address, channels), channels)


def _replay(scope: Scope, address: Address, steps: list[Step], channels: Sequence[str]) -> Walk:
    histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
    unseeded = {name: history["writes"] for name, history in histories.items()}
    seeds, load = {}, scope.codec.load
    with Reading(address, "the history"):
        for step in steps:
            for write in reversed(step.writes):
                if (slot := write.slot).channel in unseeded:
                    unseeded[slot.channel].append((write.task_id, slot.channel, load(slot.value)))
            for name, held in step.seeds.items():
                if unseeded.pop(name, None) is not None:
                    histories[name]["seed"], seeds[name] = load(cast(Value, held.value)), held.link
    for history in histories.values():
        history["writes"].reverse()
    return Walk(histories, seeds, steps[-1].id if steps else None)


async def _fetch(
    scope: Scope, address: Address, channels: Sequence[str], *, starts_trail: bool = False
) -> list[Step]:
    """The ancestors, nearest first, from one snapshot of the database."""
    for name in channels:
        check_text("A channel's name", name)
    cache, thread = scope.shared.cache, address.thread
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

    steps = {each: Step(each) for each in found.ancestors or ()}  # Parent ids can form a loop.
    for (_, checkpoint_id), calls in found.all_task_writes(address).items():
        steps[checkpoint_id].writes = [e for e in settle(calls) if e.slot.channel in channels]
    unseeded, new = set(channels), {}
    for header in found.headers:
        for name in unseeded.intersection(header.manifest):
            seed = kept.get(_name(Held(header.group_id, header.manifest[name])))
            if seed is None:
                seed = new[name] = found.channels([(header, [name])])[0][name]
            steps[header.id].seeds[name] = replace(seed)
            unseeded.remove(name)

    known = cache.known(thread)
    if (
        cached
        and found.row
        and cache.find(address) is cached
        and cached.known is known
        and known.row.token == found.row.token
    ):
        if new:  # Spare the next load these bytes, and let the next snapshot be an edit of them.
            cache.add(thread, replace(cached, dormant=dormant | new))
        # The checkpoint's own pending writes were not fetched, so it must have none yet.
        if starts_trail and max(found.row.written_id or "", *steps, "") < cached.header.id:
            trail = Trail(channels, cached.header.id, [*steps.values()])
            trail.add_put(cached.header.id, None, cached.channels)
            cache.set_trail(known, trail)
    return [*steps.values()]


def _name(held: Held) -> str:
    """As `read_history.sql` writes it."""
    return f"{held.group_id} {held.link.chain} {held.link.length} {held.link.checksum}"
