"""Takes checkpoints out of a locked thread, and with them every byte that only they used.

Nothing here depends on reading back what it has changed, so a dry run can leave the changes out.
"""

from collections import defaultdict
from collections.abc import Collection

import msgspec
from langgraph.checkpoint.serde.types import TASKS
from msgspec.structs import replace

from ..keys import DELETED_RUN, CheckpointKey
from ..postgres.arguments import as_json, as_texts
from ..storage.groups import Place, numbers_as_places
from ..storage.headers import Header
from ..threads import rewrite
from ..threads.locking import Locked, Removed
from ..threads.rewrite import StoredWrites
from . import candidates, lineage
from .candidates import Outline


async def trim(
    locked: Locked,
    everything: list[Outline],
    kept: list[Outline],
    run_keys: Collection[str] = (),
    oldest_id: str | None = None,
) -> Removed:
    """Remove all checkpoints but `kept`, and the pending writes of the given runs.

    `everything` has all the checkpoints of each namespace in which any is kept. Pending writes
    before `oldest_id` go even if their checkpoint was never stored.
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

    [[*deleted, has_transcripts, left_by_dry_run]] = await locked.fetch(
        "delete_checkpoints",
        staying_stamps=as_texts(stamps),
        doomed_runs=doomed_runs,
        serving=rewrite.joined(serves),
        oldest_id=oldest_id,
        staying=rewrite.joined(staying),
    )
    slots, changed = await _trim_writes(locked, serves, kept_keys, doomed_runs)
    removed = Removed(*deleted) + Removed(writes=slots)
    gone_calls = msgspec.json.decode(left_by_dry_run, type=set[int])
    freed, last_chain = await _trim_groups(locked, known, survivors, changed, gone_calls)
    if has_transcripts:
        freed += await trim_transcripts(locked, survivors)

    has_trimmed = going or any(each.serves is not None for each in survivors)
    trimmed = [*delta_channels] if has_trimmed else None
    await locked.refresh(ends_runs=bool(run_keys), trimmed=trimmed, last_chain=last_chain)
    hidden = sum(known[key].serves is None for key in serves.keys() - kept_keys)
    return Removed(removed.checkpoints + hidden, removed.writes, max(removed.bytes + freed, 0))


def _what_stays(header: Header, serves: set[str] | None, gone: set[CheckpointKey]) -> Header:
    if (header.ns_key, header.parent_id) in gone:
        header = replace(header, parent_id=None)
    if serves is None:
        return header
    seeds = {name: link for name, link in header.manifest.items() if name in serves - {TASKS}}
    return replace(header, manifest=seeds, serves=sorted(serves))


async def _trim_writes(
    locked: Locked,
    serves: dict[CheckpointKey, set[str]],
    kept: set[CheckpointKey],
    doomed_runs: list[str],
) -> tuple[int, dict[int, StoredWrites]]:
    """Of an ancestor's writes that should go, leave those that are replayed.

    Return how many slots go, and by their stamps the rows that are to be stored again.
    """
    slots = 0
    changed = {}
    taken: set[tuple[CheckpointKey, str, int]] = set()
    async for row in rewrite.linked_writes_of(locked, serves):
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
            left = replace(task, slots=replayed)
            changed[row.stamp] = replace(row, writes=left, run_key=DELETED_RUN)
            slots += len(task.slots) - len(replayed)
    return slots, changed


async def _trim_groups(
    locked: Locked,
    known: dict[CheckpointKey, Header],
    survivors: list[Header],
    changed: dict[int, StoredWrites],
    gone_calls: set[int],
) -> tuple[int, int]:
    """Move what stays out of every group that holds more, and drop those groups.

    Each blob was made for a header or a pending write that links to it. So a group that has more
    blobs than are linked to may hold what was removed. Return the bytes freed, and the last chain.
    """
    linked: dict[int, set[Place]] = defaultdict(set)
    for header in survivors:
        linked[header.group_id].update(
            link.place for link in header.manifest.values() if link.length
        )
    sizes, group_of_call = {}, {}
    for group_id, number, places in await locked.fetch("group_sizes"):
        if places is None:
            sizes[group_id] = number
        elif number not in gone_calls and (left := _places_left(places, changed.get(number))):
            linked[group_id].update(left)
            group_of_call[number] = group_id
    stale = {
        group_id for group_id, places in linked.items() if len(places) != sizes.get(group_id, 0)
    }
    moving = {stamp for stamp, group_id in group_of_call.items() if group_id in stale}

    in_place = (h for h in survivors if h.group_id not in stale and h != known[h.ns_key, h.id])
    freed = await rewrite.replace_headers(locked, in_place)
    writes_in_place = (row for row in changed.values() if row.stamp not in moving)
    freed += await rewrite.replace_writes(locked, writes_in_place)
    regrouping = rewrite.Regrouping(locked)
    if stale:
        writes = []
        if moving:
            rows = rewrite.linked_writes_of(locked, groups=stale)
            writes = [changed.get(row.stamp, row) async for row in rows if row.stamp in moving]
        await regrouping.move((each for each in survivors if each.group_id in stale), writes)
    staying = as_texts([regrouping.group_id, *linked.keys() - stale])
    [[deleted]] = await locked.fetch("delete_other_groups", staying_groups=staying)
    return freed + int(deleted) - regrouping.added_bytes, regrouping.last_chain


def _places_left(stored: str, changed: StoredWrites | None) -> Collection[Place]:
    if changed is None:
        return [*numbers_as_places(msgspec.json.decode(stored))]
    return [link.place for link in changed.writes.links]


async def trim_transcripts(locked: Locked, survivors: list[Header]) -> int:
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
    [[freed]] = await locked.fetch("delete_entries", last_seqs=as_json(limits))
    return int(freed)
