"""Decides how each new value is stored: as a link to an equal one, as an edit, or whole.

A value is first described as `pieces`. The stored values that they name become its blob's bases.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import xxhash
from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from . import edits, envelope
from .groups import BLOB_COST, BLOBLESS, Blob, Held, Link, Recipe, checksum_of, places_as_numbers
from .pending_writes import TaskWrites
from .pieces import Piece, as_splices, borrow, expand, from_outline, shares_of, with_copies
from .searching import SHORTEST_MOVE, Search
from .values import Value

# A smaller value is stored whole: as a pending write, in the write's own row.
WORTH_EDITING = 1_024
# A value may cost a reader this multiple of its size, and a little more. Then it is stored whole.
_COST_MULTIPLE, _FREE_COST = 2.5, 8_192
# An edit that sums up others repeats their bytes, but for runs of this length in other blobs.
_WORTH_KEEPING_APART = 16_384
_RECENT_VALUES, _SURE_TO_STAY = 12, 8
# Values of one channel whose sizes differ by more may be two views of it, which both go on.
_ONE_STEP = 16_384
# A smaller value that shows no likeness at a glance is not searched for one.
_WORTH_SEARCHING = 8_192


class Tuning(Struct, frozen=True):
    """Each blob costs a reader one decryption, so encrypted values are rebuilt from fewer."""

    streak: int
    """So many edits in a row are usually summed up in one edit of level 1."""
    later_streak: int
    """So many edits of any higher level are summed up in one of the next."""
    worth_borrowing: int
    """Bytes that are fewer than this are stored again, and not taken from a second base."""

    def first_streak(self, size: int, changed: int) -> int:
        """A few edits double the time to read a small value. Large edits add little to theirs."""
        streak = min(self.streak, 3 + size // 8_192)
        return streak if changed < _WORTH_KEEPING_APART else 4 * streak


_IN_CLEAR, _ENCRYPTED = Tuning(24, 36, 1_024), Tuning(8, 12, 16_384)


class _Draft(Struct):
    """One way to store a value."""

    pieces: list[Piece]
    shares: dict[Recipe, int]
    level: int
    new_bytes: int
    weight: int
    """The lightest draft is stored. It counts new bytes, and what the bases cost a reader: so a
    base that has had its sum-up wins, and an older one that would only put it off does not."""


class Planner:
    """Plans the blobs of one write. `pack` then does the heavy work, and completes the links."""

    def __init__(
        self,
        cipher: CipherProtocol | None,
        last_chain: int,
        recent: Iterable[tuple[str, Held]] = (),
    ) -> None:
        self.last_chain = last_chain
        self.recent = list(recent)
        """The thread's last few large values, newest first, with the names of their channels."""
        self.tuning = _IN_CLEAR if cipher is None else _ENCRYPTED
        self.bytes_to_pack = 0
        self._cipher = cipher
        self._searched_in_vain = 0
        """The bytes of the last values in a row whose searches used up their budgets."""
        self._unpacked: list[tuple[Held, bytes, bool]] = []
        self._written: dict[str, Held] = {}
        """Each channel's last large write. A step may write more channels than `recent` holds."""

    def store(
        self,
        group_id: int,
        name: str,
        value: Value,
        nearby: Sequence[tuple[str, Held]],
        earlier: Iterable[Held | None] = (),
        *,
        is_write: bool = False,
    ) -> Held:
        """A large value is compared with those `nearby` and with the recent ones. A small one can
        only be linked to one of its channel's `earlier` values."""
        size = len(value.data)
        if value.data in BLOBLESS:
            return Held(group_id, _link(value, Recipe((0, 0), size, 0)), value)
        is_large = size >= WORTH_EDITING
        candidates = [*self.recent, *nearby] if is_large else [(name, e) for e in earlier if e]
        if is_large and name in self._written:
            candidates.append((name, self._written.pop(name)))
        for _, held in candidates:
            if held.link.size == size and held.group_id == group_id and is_same(held, value):
                return held
        self.last_chain += 1
        recipe, data = Recipe((self.last_chain, 1), size, BLOB_COST + size), value.data
        if is_large and (draft := self._best_draft(group_id, name, data, candidates)):
            edited, edit = _as_edit(recipe, draft, data)
            if len(edit) < 0.75 * size and edited.cost <= _most_cost(size):
                recipe, data = edited, edit
        held = Held(group_id, _link(value, recipe), value, recipe)
        # What defeats the search is likely to be stored again at the next step.
        self._unpacked.append((held, data, is_large and self._searched_in_vain > 0))
        self.bytes_to_pack += len(data)
        if is_large:
            self._note(name, held, is_write=is_write)
        return held

    def _note(self, name: str, held: Held, *, is_write: bool) -> None:
        """Make a large value the most recent."""
        others, size = self.recent, held.link.size
        if is_write:
            self._written[name] = held
        if bases := held.recipe and held.recipe.bases:
            # Of its channel's values, an edit replaces its base and those of about its size.
            near = min(size // 8, _ONE_STEP)
            alike = [
                (its_name, other)
                for its_name, other in others
                if its_name == name
                and (other.recipe is bases[0] or abs(other.link.size - size) < near)
            ]
            # Two stay for a put that comes after later steps' writes, and needs its own step's.
            spared = [each for each in alike if is_write or each[1].link.size > size][:2]
            for each in alike:
                if each not in spared:
                    others.remove(each)
        if len(others) >= _RECENT_VALUES:
            # The smallest of the older ones goes, or many tools' results would push a state out.
            others.remove(min(others[_SURE_TO_STAY:], key=lambda each: each[1].link.size))
        others.insert(0, (name, held))

    def store_writes(
        self, group_id: int, task: TaskWrites, nearby: Sequence[tuple[str, Held]]
    ) -> dict[int, Held]:
        """Give each large slot a blob, to edit and to borrow from. By number."""
        linked = {}
        for number, slot in enumerate(task.slots):
            if len(slot.data) < WORTH_EDITING:
                self.bytes_to_pack += len(slot.data)
            else:
                linked[number] = self.store(
                    group_id, slot.channel, slot.value, nearby, is_write=True
                )
        return linked

    def pack(self) -> list[Blob]:
        """Compress and encrypt what has been planned since the last call."""
        blobs = []
        for held, data, is_churning in self._unpacked:
            recipe, value = held.recipe, held.value
            assert recipe is not None and value is not None
            stored = envelope.pack(data, self._cipher, is_hasty=is_churning)
            recipe.checksum = checksum_of(stored, recipe.bases)
            held.link = _link(value, recipe)
            bases = places_as_numbers(base.place for base in recipe.bases)
            blobs.append(Blob(held.group_id, recipe.place[0], 0, bases or None, stored))
        self._unpacked, self._written, self.bytes_to_pack = [], {}, 0
        return blobs

    def _best_draft(
        self, group_id: int, name: str, data: bytes, candidates: Sequence[tuple[str, Held]]
    ) -> _Draft | None:
        size, most, least = len(data), _most_cost(len(data)), self.tuning.worth_borrowing
        sources: dict[Recipe, bytes] = {}
        namesakes: list[Recipe] = []
        others: list[Recipe] = []
        for each_name, held in candidates:
            recipe = held.recipe
            if recipe and held.value and held.group_id == group_id and recipe not in sources:
                sources[recipe] = held.value.data
                if recipe.size <= most and recipe.cost <= most:
                    (namesakes if each_name == name else others).append(recipe)

        def distance(recipe: Recipe) -> int:
            return abs(recipe.size - size)

        # The first of the others is the newest, which this value is often made from.
        likely = [*sorted(namesakes, key=distance)[:3], *others[:1]]
        likely += sorted(others[1:], key=distance)[:1]
        search = Search(data, self._searched_in_vain)
        if len(likely) > 1:
            likely.sort(key=lambda one: (not search.may_extend(sources[one]), distance(one)))
        best = None
        for base in _alike(likely, sources, search):
            pieces = borrow(_compare(base, sources[base], search), search, sources, least)
            if shares := shares_of(pieces):
                draft = self._sum_up(pieces, shares, size)
                if draft.new_bytes + sum([each.cost for each in draft.shares]) > most:
                    continue
                best = draft if best is None or draft.weight < best.weight else best
                if not draft.level and draft.new_bytes < max(size // 8, least):
                    break
        self._searched_in_vain = 0 if search.budget > 0 else self._searched_in_vain + size
        return best

    def _sum_up(self, pieces: list[Piece], shares: dict[Recipe, int], size: int) -> _Draft:
        """After a streak of edits, skip back over them all, and repeat the bytes that they added.

        So the edits that a reader replays, and the times that a byte is stored, both grow only
        with the logarithm of a value's history.
        """
        base, level = _main_source(shares), 0
        changed = size - sum(shares.values())
        weight = 4 * changed + sum([each.cost for each in shares])
        goes_on_from_base = shares[base] > 0.9 * base.size
        streak = self.tuning.first_streak(size, changed)
        while base.bases and base.level == level and base.streak + 1 >= streak:
            while base.bases and base.level == level:
                pieces, base = expand(pieces, base), base.bases[0]
            level, streak = level + 1, self.tuning.later_streak
        if not level:
            return _Draft(pieces, shares, level, changed, weight)
        for number, (source, start, stop) in enumerate(pieces):
            if source is not base and stop - start < _WORTH_KEEPING_APART:
                pieces[number] = None, start, stop
        shares = shares_of(pieces)
        new_bytes = size - sum(shares.values())
        # A value that goes on from its base would have to sum it up some time anyway.
        weight += 0 if goes_on_from_base else new_bytes
        return _Draft(pieces, shares, level, new_bytes, weight)


def _alike(likely: list[Recipe], sources: dict[Recipe, bytes], search: Search) -> Iterator[Recipe]:
    """Those that show a likeness at a glance, or for a large value at least the likeliest."""
    last_hope = likely[:1] if len(search.new) >= _WORTH_SEARCHING else []
    for base in likely:
        if search.may_share(sources[base]):
            last_hope = []
            yield base
    yield from last_hope


def _compare(base: Recipe, old: bytes, search: Search) -> list[Piece]:
    pieces = from_outline(edits.outline(search.splices(old)), [base])
    size, kept = len(search.new), shares_of(pieces).get(base, 0)
    # If much has gone and much has come, it may only have moved, as in a list that is sorted anew.
    if min(len(old), size) - kept > max(size // 16, _WORTH_SEARCHING):
        return with_copies(
            pieces, base, SHORTEST_MOVE, partial(search.moves, old, search.index(old))
        )
    return pieces


def digest_of(value: Value) -> int:
    return xxhash.xxh3_128_intdigest(value.data)


def is_same(held: Held, value: Value) -> bool:
    if held.value is not None:
        return held.value == value
    link = held.link
    described = link.size, link.tag, link.is_snapshot
    return described == (
        len(value.data),
        value.tag,
        value.is_snapshot,
    ) and held.digest == digest_of(value)


def _most_cost(size: int) -> float:
    return _COST_MULTIPLE * size + _FREE_COST


def _link(value: Value, recipe: Recipe) -> Link:
    return Link(
        *recipe.place, recipe.checksum, recipe.size, value.tag, value.is_snapshot, value.pointer
    )


def _as_edit(whole: Recipe, draft: _Draft, data: bytes) -> tuple[Recipe, bytes]:
    if not draft.shares:
        return whole, data
    bases, splices = as_splices(draft.pieces, _main_source(draft.shares), data)
    edit = edits.encode((draft.level, splices))
    outline = edits.outline(splices)
    return Recipe.of_edit(whole.place, whole.size, edit, bases, outline, draft.level), edit


def _main_source(shares: dict[Recipe, int]) -> Recipe:
    return max(shares, key=shares.__getitem__)
