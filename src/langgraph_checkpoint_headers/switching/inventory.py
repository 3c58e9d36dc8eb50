"""What each saver holds of one thread, and so what the other lacks."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_intdigest

from ..postgres.database import Row
from ..storage import headers, masking
from ..storage.headers import Header
from ..storage.pending_writes import Slot
from ..storage.values import Value
from ..threads import locking, rewrite
from ..threads.locking import Locked
from . import translation
from .official import Official
from .official_rows import CheckpointKey, Indexed, SlotKey

# Where one saver notes a delete or a prune that the other has yet to follow.
REMINDERS = "__shadow__"
_SHORTEST_MASK = b"*" * masking.SHORTEST_TEXT


class Inventory(Struct, frozen=True):
    ours: dict[CheckpointKey, Header]
    theirs: dict[CheckpointKey, Indexed]
    our_slots: dict[SlotKey, list[int]]
    """A slot holds one pending write. This has the digest of each value it was given, in order."""
    their_sizes: dict[SlotKey, int]
    """The size of each of their pending writes."""
    their_specials: dict[SlotKey, int]
    """The digests of their interrupts, resumes and errors, which alone can be overwritten.

    If we have redacted one, this is the digest of our masked value. Otherwise the original would
    look like a newer value, and be copied back.
    """
    is_trimmed: bool
    """Whether our thread has been pruned."""
    is_copy: bool
    """Whether all that we hold came from the official saver."""
    their_bytes: int

    @property
    def has_common_history(self) -> bool:
        return not self.ours.keys().isdisjoint(self.theirs)

    @property
    def is_empty_here(self) -> bool:
        return not (self.ours or self.our_slots)

    @property
    def is_gone_there(self) -> bool:
        return not (self.theirs or self.their_sizes)

    @property
    def visible(self) -> set[CheckpointKey]:
        """Our checkpoints, less those that a prune has kept only for a `DeltaChannel`'s history."""
        return {key for key, header in self.ours.items() if header.serves is None}

    @property
    def first_id(self) -> str | None:
        """The oldest root checkpoint that the official saver has, or will be given."""
        keys = self.theirs or self.visible
        return min((id for namespace, id in keys if not namespace), default=None)

    @property
    def is_orphan(self) -> bool:
        """Whether we hold a copy, and the official saver has nothing of its original."""
        if not self.is_copy or self.has_common_history:
            return False
        return bool(self.ours) or not (self.theirs or self.our_slots.keys() & self.their_sizes)

    @property
    def are_unrelated(self) -> bool:
        """Whether each holds another thread. If we pruned ours, it may only look that way."""
        return bool(self.ours and self.theirs) and not (self.has_common_history or self.is_trimmed)

    def to_import(self) -> tuple[dict[CheckpointKey, Indexed], dict[SlotKey, int]]:
        """What we lack, less what we have pruned."""
        visible = self.visible
        heads = dict(sorted(visible))  # The latest id of each namespace.

        def is_pruned(key: CheckpointKey) -> bool:
            return self.is_trimmed and key[1] < heads.get(key[0], heads.get("", ""))

        lacking = self.theirs.keys() - visible
        wanted = _with_ancestors(
            [key for key in lacking if not is_pruned(key) and key not in self.ours],
            lacking,
            lambda key: self.theirs[key].parent_id,
        )
        wanted.update(filter(self._differs, visible & self.theirs.keys()))
        slots = {
            key: size
            for key, size in self.their_sizes.items()
            if self._is_new_value(key) and key[0] != REMINDERS
            if key[:2] in wanted or key[:2] in visible or not is_pruned(key[:2])
        }
        return {key: each for key, each in self.theirs.items() if key in wanted}, slots

    def to_export(self) -> tuple[list[Header], set[SlotKey]]:
        """What they lack. A checkpoint that is not visible goes only if one that is needs it."""
        lacking = self.ours.keys() - self.theirs.keys()
        wanted = _with_ancestors(
            lacking & self.visible,
            lacking,
            lambda key: self.ours[key].parent_id,
        )
        wanted.update(filter(self._differs, self.ours.keys() & self.theirs.keys()))
        slots = {
            key
            for key, digests in self.our_slots.items()
            if key[0] != REMINDERS and (key[:2] in wanted or key[:2] not in lacking)
            if key not in self.their_sizes
            or self.their_specials.get(key, digests[-1]) != digests[-1]
        }
        return [header for key, header in self.ours.items() if key in wanted], slots

    def _is_new_value(self, key: SlotKey) -> bool:
        given = self.our_slots.get(key)
        return not given or self.their_specials.get(key, given[0]) not in given

    def _differs(self, key: CheckpointKey) -> bool:
        """Whether a second put of this id has replaced the checkpoint on one side."""
        fields, theirs = headers.decode_body(self.ours[key].body)[0], self.theirs[key]
        versions = msgspec.json.decode(theirs.versions or "null")
        return self.ours[key].serves is None and (
            fields.get("ts") != theirs.ts or fields.get("channel_versions") != versions
        )


async def take(locked: Locked, official: Official) -> Inventory:
    thread_id = locked.thread.id
    there = await official.contents(thread_id)
    theirs, their_sizes = there.index, there.write_sizes
    ours: dict[CheckpointKey, Header] = {}
    our_slots: dict[SlotKey, list[int]] = {}
    their_specials = {}
    if locked.row["seq"]:
        ours = {(each.namespace, each.id): each for each in await rewrite.headers_of(locked)}
        masked = defaultdict(list)
        async for key, slot in slots_of(locked):
            our_slots.setdefault(key, []).append(digest(slot))
            if slot.index < 0 and _SHORTEST_MASK in slot.data:
                masked[key].append(slot.value)
        shared = {k: size for k, size in their_sizes.items() if k[3] < 0 and k in our_slots}
        async for page in official.writes(thread_id, shared):
            for write in page:
                value = translation.from_blob((write.slot.tag, write.slot.data), locked.scope.codec)
                redacted = (each for each in masked[write.key][::-1] if _masks(each, value))
                their_specials[write.key] = digest(next(redacted, value))
    is_trimmed = locked.row["trimmed_channels"] is not None
    is_copy = bool(locked.row["is_copy"] and (ours or our_slots))
    return Inventory(
        ours,
        theirs,
        our_slots,
        their_sizes,
        their_specials,
        is_trimmed,
        is_copy,
        there.stored_bytes,
    )


async def drop_if_unused(locked: Locked, usage: Row) -> None:
    """Remove a row that was made only for the lock or for a reminder, and so has no metadata.

    An empty thread that `aupdate_thread` has made does have metadata, and stays.
    """
    if locked.row["metadata"] is None:
        await locking.drop_if_empty(locked, usage)


async def slots_of(locked: Locked) -> AsyncIterator[tuple[SlotKey, Slot]]:
    """Each value that a slot has been given, in order."""
    async for row in rewrite.writes_of(locked):
        task = row.writes
        for slot in task.slots:
            yield (task.namespace, row.checkpoint_id, task.task_id, slot.index), slot


def _masks(ours: Value, theirs: Value) -> bool:
    """Whether ours is theirs, with some of its bytes redacted."""
    return len(ours.data) == len(theirs.data) and all(
        byte in (original, _SHORTEST_MASK[0])
        for byte, original in zip(ours.data, theirs.data, strict=True)
    )


def digest(value: Value | Slot) -> int:
    return xxh3_128_intdigest(value.data) ^ xxh3_128_intdigest(value.tag.encode(), seed=1)


def _with_ancestors(
    keys: Iterable[CheckpointKey],
    among: set[CheckpointKey],
    parent_of: Callable[[CheckpointKey], str | None],
) -> set[CheckpointKey]:
    found: set[CheckpointKey] = set()
    for key in keys:
        while key in among and key not in found:
            found.add(key)
            key = key[0], parent_of(key) or ""
    return found
