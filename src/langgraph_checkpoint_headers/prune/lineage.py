"""Reads as much of a locked thread as it takes to tell which ancestors have to stay."""

from collections import defaultdict
from collections.abc import Iterable

from langgraph.checkpoint.serde.types import TASKS

from ..keys import CheckpointKey
from ..postgres.arguments import as_texts
from ..storage import headers, pending_writes
from ..storage.headers import Header
from ..threads import rewrite
from ..threads.locking import Locked
from . import ancestors, candidates
from .candidates import Outline

_FIRST_ANCESTORS = 128


async def find_ancestors(
    locked: Locked, everything: list[Outline], known: dict[CheckpointKey, Header]
) -> tuple[dict[CheckpointKey, set[str]], set[str]]:
    """Return what each ancestor of the headers in `known` has to serve, and the thread's
    `DeltaChannel`s. The ancestors are added to `known`."""
    replaying = {each.ns_key for each in everything if each.may_replay}
    unvalued = {key: _unvalued(header) for key, header in known.items()}
    in_doubt = replaying.union(ns_key for (ns_key, _), names in unvalued.items() if names)
    heads: dict[int, list[Header]] = defaultdict(list)
    for header in known.values():
        if header.ns_key in in_doubt:
            heads[header.ns_key].append(header)
    if not heads:
        return {}, set()
    unread: dict[int, dict[str, Outline]] = defaultdict(dict)
    for each in everything:
        if each.ns_key in heads and (each.ns_key, each.id) not in known:
            unread[each.ns_key][each.id] = each
    named: dict[int, set[str]] = {}
    ns_keys = as_texts(heads.keys() & replaying)
    for ns_key, name in await locked.fetch("delta_channels", ns_keys=ns_keys) if ns_keys else ():
        if name != TASKS:
            named.setdefault(ns_key, set()).update([] if name is None else [name])

    serves: dict[CheckpointKey, set[str]] = {}
    for ns_key, kept in heads.items():
        replayed = {
            head.id: ancestors.replayed_channels(head, named[ns_key]) if ns_key in named else set()
            for head in kept
        }
        senders = set(filter(None, (head.sender_id for head in kept)))
        namespace = {head.id: head for head in kept}
        others = {id: unvalued[ns_key, id] - names for id, names in replayed.items()}
        await _walk(locked, namespace, unread[ns_key], others, senders)
        for id, names in others.items():
            replayed[id] |= ancestors.dropped_channels(namespace, namespace[id], names)
        asked = await _walk(locked, namespace, unread[ns_key], replayed, senders)
        known.update(((ns_key, id), header) for id, header in namespace.items())
        wanted = {TASKS}.union(*asked.values())
        written = await _written_channels(locked, ns_key, asked.keys() | senders, wanted)
        for checkpoint_id, channels in ancestors.needed(namespace, asked, written).items():
            serves[ns_key, checkpoint_id] = channels
            named.setdefault(ns_key, set()).update(channels)
        for checkpoint_id, channels in written.items():
            if TASKS in channels and checkpoint_id in senders and checkpoint_id in namespace:
                serves.setdefault((ns_key, checkpoint_id), set()).add(TASKS)
    return serves, set().union(*named.values())


def _unvalued(header: Header) -> set[str]:
    return {*headers.unvalued_channels(headers.decode_body(header.body)[0], header.manifest)}


async def _walk(
    locked: Locked,
    namespace: dict[str, Header],
    unread: dict[str, Outline],
    replayed: dict[str, set[str]],
    senders: set[str],
) -> dict[str, set[str]]:
    """Move headers from `unread` to `namespace`, greatest id first, until no walk breaks off."""
    count = _FIRST_ANCESTORS
    while True:
        asked, lacking = ancestors.walked(namespace, replayed)
        if unread.keys().isdisjoint(lacking | senders):
            return asked
        page = [unread.pop(checkpoint_id) for checkpoint_id in [*unread][:count]]
        namespace.update(
            (each.id, each) for each in (await candidates.headers(locked, page)).values()
        )
        count *= 4


async def _written_channels(
    locked: Locked, ns_key: int, checkpoint_ids: Iterable[str | None], channels: set[str]
) -> dict[str, set[str]]:
    keys = [(ns_key, each) for each in checkpoint_ids if each]
    written: dict[str, set[str]] = defaultdict(set)
    async for row in rewrite.linked_writes_of(locked, keys, pending_writes.channel_mask(channels)):
        written[row.checkpoint_id].update(slot.channel for slot in row.writes.slots)
    return written
