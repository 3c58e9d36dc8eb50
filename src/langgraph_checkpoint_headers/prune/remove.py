"""Takes checkpoints out of a locked thread, and with them every byte that only they used."""

from collections.abc import Collection

from langgraph.checkpoint.serde.types import TASKS
from msgspec.structs import replace

from ..keys import DELETED_RUN, random_token
from ..postgres.statements import as_json, as_texts
from ..storage.headers import Header
from ..threads import rewrite
from ..threads.locking import Locked, Removed
from ..threads.rewrite import StoredWrites
from . import candidates, lineage
from .candidates import Key, Outline, joined


async def trim(
    locked: Locked,
    everything: list[Outline],
    kept: list[Outline],
    run_keys: Collection[str] = (),
) -> Removed:
    """Remove all checkpoints but `kept`, and the pending writes of the given runs.

    `everything` has all the checkpoints of each namespace in which any is kept.
    """
    doomed_runs = [*run_keys, DELETED_RUN]
    kept_keys = {(each.ns_key, each.id) for each in kept}
    known = await candidates.headers(locked, kept)
    serves, delta_channels = await lineage.find_ancestors(locked, everything, known)
    staying = sorted(kept_keys | serves.keys())
    stamps = {known[key].stamp for key in staying}
    going = [each for each in everything if each.stamp not in stamps]
    gone_keys = {(each.ns_key, each.id) for each in going}
    survivors = [
        _what_stays(known[key], None if key in kept_keys else serves[key], gone_keys)
        for key in staying
    ]

    [[*deleted, has_transcripts]] = await locked.fetch(
        "delete_checkpoints", as_texts(stamps), doomed_runs, joined(serves)
    )
    removed = Removed(*deleted) + await _trim_writes(locked, serves, kept_keys, doomed_runs)
    freed = await _trim_groups(locked, known, survivors, {each.group_id for each in going})
    if has_transcripts:
        freed += await _trim_transcripts(locked, survivors)

    has_trimmed = going or any(each.serves is not None for each in survivors)
    await locked.fetch("refresh_thread", bool(run_keys), [*delta_channels] if has_trimmed else None)
    hidden = sum(known[key].serves is None for key in serves.keys() - kept_keys)
    return Removed(removed.checkpoints + hidden, removed.writes, max(removed.bytes + freed, 0))


def _what_stays(header: Header, serves: set[str] | None, gone: set[Key]) -> Header:
    if (header.ns_key, header.parent_id) in gone:
        header = replace(header, parent_id=None)
    if serves is None:
        return header
    seeds = {name: link for name, link in header.manifest.items() if name in serves - {TASKS}}
    return replace(header, manifest=seeds, serves=sorted(serves))


async def _trim_writes(
    locked: Locked, serves: dict[Key, set[str]], kept: set[Key], doomed_runs: list[str]
) -> Removed:
    """Of an ancestor's writes that should go, leave those that are replayed."""
    slots = 0
    changed: list[StoredWrites] = []
    taken: set[tuple[Key, str, int]] = set()
    async for row in rewrite.writes_of(locked, joined(serves)):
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
            slots += len(task.slots) - len(replayed)
    return Removed(0, slots, await rewrite.replace_writes(locked, changed))


async def _trim_groups(
    locked: Locked, known: dict[Key, Header], survivors: list[Header], touched: set[int]
) -> int:
    """Move the survivors out of every group that holds more than they use, and drop those."""
    used: dict[int, dict[int, int]] = {header.group_id: {} for header in survivors}
    for header in survivors:
        if header.manifest != known[header.ns_key, header.id].manifest:
            touched.add(header.group_id)
        chains = used[header.group_id]
        for link in header.manifest.values():
            chains[link.chain] = max(chains.get(link.chain, 0), link.length)
    untouched = as_texts(used.keys() - touched)
    sizes = await locked.fetch("group_sizes", untouched) if untouched else []
    # A checkpoint that was put twice leaves blobs that no header names.
    stale = touched | {group for group, blobs in sizes if blobs > sum(used[group].values())}
    moving, staying = [], []
    for header in survivors:
        if header.group_id not in stale:
            staying.append(header)
        elif any(link.length for link in header.manifest.values()):
            moving.append(header)
        else:
            # It names no blob, but a writer may hold a DeltaChannel's snapshot from its group.
            staying.append(replace(header, group_id=random_token()))
    freed = await rewrite.regroup(locked, moving, staying)
    await rewrite.replace_headers(locked, (h for h in staying if h != known[h.ns_key, h.id]))
    return freed


async def _trim_transcripts(locked: Locked, survivors: list[Header]) -> int:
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
    [[freed]] = await locked.fetch("delete_entries", as_json(limits))
    return int(freed)
