"""Pages through a list channel from its end, and through what was removed from it."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import xxhash
from msgspec import Raw, Struct
from msgspec.structs import replace

from ..errors import CheckpointRemovedError, InvalidInputError
from ..keys import Address, check_checkpoint_id
from ..paging import Pacer
from ..reading.read_reply import address_of
from . import channels
from .get import Loaded
from .lists import Item, ListChannel, message_id

_CURSOR = re.compile(r"(\d{1,12})-([0-9a-f]{16})-([0-9a-f]{16})-(.+)", re.DOTALL)
# What one item costs to compare, as if it were bytes to decode.
_ITEM_COST = 16


class Page(Struct, frozen=True):
    """A page of a list channel.

    Attributes:
        items: Oldest first.
        cursor: Pass it as `before`, in any process, for the page before. None at the list's start.
    """

    items: list[Any]
    cursor: str | None


class _Cursor(Struct, frozen=True):
    """A place between two items of one checkpoint's list. Their keys find it in any other."""

    shown: int
    last_shown: str
    first_unshown: str
    checkpoint_id: str


async def get_page(
    channel: ListChannel, address: Address, limit: int, before: str | None, include_removed: bool
) -> Page:
    if not isinstance(limit, int) or limit < 1:
        raise InvalidInputError(f"limit must be a whole number, 1 or more, not {limit!r}.")
    cursor = None if before is None else _parse(before)

    async def read(at: Address, skipped: int = 0) -> Page | None:
        """None if the cursor's place is not in this checkpoint's list."""
        loaded = await channels.load(channel.scope, at, [] if include_removed else [channel.name])
        if loaded is None:
            return None if cursor else Page([], None)
        if include_removed:
            entries = _arrivals(channel, loaded)
        else:
            entries = channel.backwards(loaded, skipped + limit + 2)
        return await _take(channel, loaded, entries, cursor, skipped, limit)

    page = None
    if cursor and address.checkpoint_id in (None, cursor.checkpoint_id):
        with suppress(CheckpointRemovedError):
            page = await read(
                replace(address, checkpoint_id=cursor.checkpoint_id), cursor.shown - 1
            )
    page = page or await channels.despite_prunes(address, lambda: read(address))
    if page is None:
        raise CheckpointRemovedError(
            f"The cursor's place in {channel.name!r} of thread {address.thread.id!r} is gone: its "
            "checkpoint was pruned or deleted, and the list no longer has the items beside it. "
            "Start again from the end, with before=None."
        )
    return page


async def _take(
    channel: ListChannel,
    loaded: Loaded,
    entries: AsyncIterator[tuple[int, Item]],
    cursor: _Cursor | None,
    skipped: int,
    limit: int,
) -> Page | None:
    """Go past `skipped` entries, look for the cursor's place, and take a page from there."""

    def key(index: int, item: Item) -> str:
        name = message_id(item) or f"{index} {channel.digest(item)}"
        return xxhash.xxh3_64_hexdigest(f"{channel.name} {name}".encode(errors="replace"))

    taken: list[tuple[int, Item]] = []
    passed, is_there = 0, cursor is None
    following = None
    async for entry in entries:
        if len(taken) == limit:
            following = f"{passed}-{key(*taken[-1])}-{key(*entry)}-{loaded.header.id}"
            break
        passed += 1
        if cursor and not is_there and passed > skipped:
            found = key(*entry)
            is_there = found in (cursor.last_shown, cursor.first_unshown)
            if found == cursor.last_shown:
                continue
        if is_there:
            taken.append(entry)
    address = address_of(loaded.reply.thread, loaded.header)
    items = channel.build(address, [item for _, item in reversed(taken)])
    return Page(items, following) if is_there else None


async def _arrivals(channel: ListChannel, loaded: Loaded) -> AsyncIterator[tuple[int, Item]]:
    """Every item that the branch has had, the last to come first, with its index when it came.

    History is read backwards, and only as far as is asked for. So a message is first met in its
    last form, and is given when a list is reached that does not have it yet.
    """
    # Of the messages that were edited after the list at hand, and of those that have been given.
    last_forms: dict[str, Item] = {}
    given: set[str] = set()
    pacer = Pacer()

    def give(items: list[Item], indexes: Iterable[int]) -> Iterable[tuple[int, Item]]:
        for index in sorted(indexes, reverse=True):
            if (name := message_id(items[index])) is None:
                yield index, _apart(items[index])
            elif name not in given:
                given.add(name)
                yield index, last_forms.pop(name, _apart(items[index]))

    later: list[Item] = []
    async for earlier in channel.versions(loaded):
        await pacer.spend(_ITEM_COST * len(earlier))
        came, edited = _compare(channel, earlier, later)
        for name in edited.keys() - last_forms.keys():
            last_forms[name] = _apart(edited[name])
        for entry in give(later, came):
            yield entry
        later = earlier
    for entry in give(later, range(len(later))):
        yield entry


def _compare(
    channel: ListChannel, earlier: list[Item], later: list[Item]
) -> tuple[Iterable[int], dict[str, Item]]:
    """Return the indexes of the items that are new in `later`, and the messages that it edits."""
    if _are_equal(earlier[: len(later)], later[: len(earlier)]):
        return range(len(earlier), len(later)), {}
    old_ids, new_ids = ([message_id(item) for item in each] for each in (earlier, later))
    old = dict(zip(old_ids, earlier, strict=True))
    came = [index for index, name in enumerate(new_ids) if name is not None and name not in old]
    edited = {
        name: item
        for name, item in zip(new_ids, later, strict=True)
        if name is not None and name in old and not _are_equal([old[name]], [item])
    }
    if None in new_ids:  # Equal items with no id are told apart only by what is around them.
        old_keys, new_keys = (
            [name or channel.digest(item) for name, item in zip(ids, items, strict=True)]
            for ids, items in ((old_ids, earlier), (new_ids, later))
        )
        matcher = SequenceMatcher(None, old_keys, new_keys, autojunk=False)
        for change, _, _, start, stop in matcher.get_opcodes():
            if change != "equal":
                came += [index for index in range(start, stop) if new_ids[index] is None]
    return came, edited


def _apart(item: Item) -> Item:
    """A raw item would keep all of its list in memory."""
    return item.copy() if isinstance(item, Raw) else item


def _are_equal(one: list[Item], other: list[Item]) -> bool:
    try:
        return one == other
    except ValueError:  # NumPy's arrays cannot say.
        return False


def _parse(before: str) -> _Cursor:
    parts = _CURSOR.fullmatch(str(before))
    if parts is None:
        raise InvalidInputError("before must be the .cursor of an earlier page, or None.")
    return _Cursor(int(parts[1]), parts[2], parts[3], check_checkpoint_id(parts[4]))
