"""Takes checkpoints out of a locked thread, and with them every byte that only they used."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from langgraph.checkpoint.serde.types import TASKS
from msgspec import Struct
from msgspec.structs import replace

from . import ancestors, rewriting, tasks
from .headers import Header
from .keys import random_token
from .rewriting import StoredWrites
from .statements import as_json
from .threads import Locked, Removed

# The run of writes that outlive their own, because a DeltaChannel is rebuilt from them.
DELETED_RUN = "0" * 32

Key = tuple[int, str]


class Outline(Struct, frozen=True, gc=False):
    """What it takes to decide a checkpoint's fate."""

    ns_key: int
    id: str
    stamp: int
    group_id: int
    is_removed: bool
    is_young: bool
    is_of_runs: bool
    may_replay: bool
    call_root: str | None
    """For a subgraph call, the root checkpoint that it started from."""


async def outline(
    locked: Locked, younger_than: object = None, run_keys: Collection[str] = ()
) -> list[Outline]:
    """All of the thread's headers, greatest id first within each namespace."""
    return [Outline(*row) for row in await locked.fetch("outline", younger_than, list(run_keys))]


async def trim(
    locked: Locked,
    everything: list[Outline],
    kept: list[Outline],
    run_keys: Collection[str] = (),
) -> Removed:
    """Remove all checkpoints but `kept`, and the pending writes of the given runs."""
    doomed_runs = [*run_keys, DELETED_RUN]
    kept_keys = {(each.ns_key, each.id) for each in kept}
    replaying = {each.ns_key for each in everything if each.may_replay}
    replaying &= {each.ns_key for each in kept}
    needed = {each.stamp for each in kept} | {e.stamp for e in everything if e.ns_key in replaying}
    known = {(each.ns_key, each.id): each for each in await rewriting.headers_of(locked, needed)}

    serves, delta_channels = await _find_ancestors(locked, known, kept_keys, replaying)
    staying = sorted(kept_keys | serves.keys())
    stamps = {known[key].stamp for key in staying}
    going = [each for each in everything if each.stamp not in stamps]
    namespaces = {ns_key for ns_key, _ in staying}
    gone_keys = {(each.ns_key, each.id) for each in going if each.ns_key in namespaces}
    survivors = [
        _what_stays(known[key], None if key in kept_keys else serves[key], gone_keys)
        for key in staying
    ]

    [deleted] = await locked.fetch(
        "delete_checkpoints", list(map(str, stamps)), doomed_runs, _joined(serves)
    )
    before = await locked.usage()
    await _trim_writes(locked, serves, kept_keys, doomed_runs)
    await _trim_groups(locked, known, survivors, {each.group_id for each in going})
    if before["entries"]:
        await _trim_transcripts(locked, survivors)

    has_trimmed = going or any(each.serves is not None for each in survivors)
    await locked.fetch("refresh_thread", bool(run_keys), [*delta_channels] if has_trimmed else None)
    after = await locked.usage()
    names = "checkpoints", "writes", "bytes"
    return Removed(*(max(n + before[k] - after[k], 0) for k, n in zip(names, deleted, strict=True)))


async def _find_ancestors(
    locked: Locked, known: dict[Key, Header], kept: set[Key], replaying: set[int]
) -> tuple[dict[Key, set[str]], set[str]]:
    """Return what each ancestor has to serve, and the thread's `DeltaChannel`s."""
    namespaces: dict[int, dict[str, Header]] = defaultdict(dict)
    for (ns_key, checkpoint_id), header in known.items():
        if ns_key in replaying:
            namespaces[ns_key][checkpoint_id] = header
    serves: dict[Key, set[str]] = {}
    all_names: set[str] = set()
    for ns_key, namespace in namespaces.items():
        heads = [header for header in namespace.values() if (ns_key, header.id) in kept]
        names = ancestors.delta_channels(namespace.values())
        asked: dict[str, set[str]] = {}
        if names is not None:
            replayed = {head.id: ancestors.replayed_channels(head, names) for head in heads}
            asked = ancestors.walked(namespace, replayed)
            all_names |= names
        senders = {head.parent_id for head in heads if ancestors.reads_parents_sends(head)}
        wanted = {TASKS}.union(*asked.values())
        written = await _written_channels(locked, ns_key, asked.keys() | senders, wanted)
        for checkpoint_id, channels in ancestors.needed(namespace, asked, written).items():
            serves[ns_key, checkpoint_id] = channels
            all_names |= channels
        for checkpoint_id, channels in written.items():
            if TASKS in channels and checkpoint_id in senders and checkpoint_id in namespace:
                serves.setdefault((ns_key, checkpoint_id), set()).add(TASKS)
    return serves, all_names


async def _written_channels(
    locked: Locked, ns_key: int, checkpoint_ids: Iterable[str | None], channels: set[str]
) -> dict[str, set[str]]:
    keys = _joined((ns_key, each) for each in checkpoint_ids if each)
    written: dict[str, set[str]] = defaultdict(set)
    async for row in rewriting.writes_of(locked, keys, tasks.channel_mask(channels)):
        written[row.checkpoint_id].update(slot.channel for slot in row.writes.slots)
    return written


def _what_stays(header: Header, serves: set[str] | None, gone: set[Key]) -> Header:
    if (header.ns_key, header.parent_id) in gone:
        header = replace(header, parent_id=None)
    if serves is None:
        return header
    seeds = {name: link for name, link in header.manifest.items() if name in serves - {TASKS}}
    return replace(header, manifest=seeds, serves=sorted(serves))


async def _trim_writes(
    locked: Locked, serves: dict[Key, set[str]], kept: set[Key], doomed_runs: list[str]
) -> None:
    """Of an ancestor's writes that should go, leave those that are replayed."""
    changed: list[StoredWrites] = []
    taken: set[tuple[Key, str, int]] = set()
    async for row in rewriting.writes_of(locked, _joined(serves)):
        key, task = (row.ns_key, row.checkpoint_id), row.writes
        replayed = [
            slot
            for slot in task.slots
            if slot.channel in serves[key] and (key, task.task_id, slot.index) not in taken
        ]
        taken.update((key, task.task_id, slot.index) for slot in task.slots)
        if key in kept and row.run_key not in doomed_runs:
            continue
        if replayed != task.slots or row.run_key != DELETED_RUN:
            changed.append(replace(row, writes=replace(task, slots=replayed), run_key=DELETED_RUN))
    await rewriting.replace_writes(locked, changed)


async def _trim_groups(
    locked: Locked, known: dict[Key, Header], survivors: list[Header], touched: set[int]
) -> None:
    """Move the survivors out of every group that holds more than they use, and drop those."""
    used: dict[int, dict[int, int]] = defaultdict(dict)
    for header in survivors:
        if header.manifest != known[header.ns_key, header.id].manifest:
            touched.add(header.group_id)
        for link in header.manifest.values():
            chains = used[header.group_id]
            chains[link.chain] = max(chains.get(link.chain, 0), link.length)
    stale = {
        group_id
        for group_id, blobs in await locked.fetch("group_sizes")
        # A checkpoint that was put twice leaves blobs that no header names.
        if group_id in touched or blobs > sum(used[group_id].values())
    }
    moving, relinked = [], []
    for header in survivors:
        if header.group_id in stale and any(link.length for link in header.manifest.values()):
            moving.append(header)
        elif header.group_id in stale:
            # It names no blob, but a writer may hold a DeltaChannel's snapshot from its group.
            relinked.append(replace(header, group_id=random_token()))
        elif header != known[header.ns_key, header.id]:
            relinked.append(header)
    await rewriting.regroup(locked, moving, stale)
    await rewriting.replace_headers(locked, relinked)


async def _trim_transcripts(locked: Locked, survivors: list[Header]) -> None:
    forks = {
        (ns_key, name): (parent, fork_seq)
        for ns_key, name, parent, fork_seq in await locked.fetch("transcript_forks")
    }
    heads = dict.fromkeys(forks, -1)
    for header in survivors:
        for link in header.manifest.values():
            name, head = link.pointer or (None, 0)
            while (key := (header.ns_key, name)) in forks and head > heads[key]:
                heads[key] = head
                name, fork_seq = forks[key]
                name, head = (name, min(head, fork_seq)) if fork_seq else (None, 0)
    limits = {f"{ns_key} {name}": head for (ns_key, name), head in heads.items()}
    await locked.fetch("delete_entries", as_json(limits))


def _joined(keys: Iterable[Key]) -> list[str]:
    return [f"{ns_key} {checkpoint_id}" for ns_key, checkpoint_id in keys]
