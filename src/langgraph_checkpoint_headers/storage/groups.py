"""Groups of blobs, and how values are rebuilt from them.

A blob holds a value whole, or an edit of the blobs that it names as its bases. All are in one
group, and a base is always older than its edit. `planning` makes blobs, and this module reads them.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from zlib import crc32

from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct
from msgspec.structs import astuple

from ..errors import DamagedDataError, DecodingError
from . import edits, envelope
from .edits import Outline
from .values import MSGPACK, Pointer, Value

Place = tuple[int, int]
"""Names a blob in its group: a chain, and how many of that chain's blobs lead up to it."""

# To fetch and unpack one more blob takes about as long as this many more bytes would.
BLOB_COST = 256
_SPLICES_PER_EDIT = 32
# The values that need no blob, by their size: no bytes, as for None, and msgpack's empty list.
BLOBLESS = b"", b"\x90"


class Link(Struct, frozen=True, array_like=True, gc=False):
    """Where a value is stored. One that is `BLOBLESS` has length 0."""

    chain: int
    length: int
    checksum: int
    """Covers the stored bytes of the blob and of its bases, so it says nothing of a plaintext."""
    size: int
    tag: str = MSGPACK
    is_snapshot: bool = False
    pointer: Pointer | None = None

    @property
    def place(self) -> Place:
        return self.chain, self.length

    @property
    def fields(self) -> tuple[object, ...]:
        """As it is stored, which is without the defaults at its end."""
        fields = astuple(self)
        return fields if self.is_snapshot or self.pointer else fields[: 5 - (self.tag == MSGPACK)]


class Recipe(Struct, eq=False):
    """How one blob makes its value, without the bytes. A writer needs it to build on the blob."""

    place: Place
    size: int
    cost: int
    """The bytes that a reader unpacks to rebuild the value."""
    checksum: int = 0
    bases: Sequence[Recipe] = ()
    outline: Outline = ()
    level: int = 0
    """0 for one change. An edit that sums up many edits of one level is of the next level."""
    streak: int = 0
    """How many edits of this level in a row end with this one. Long ones count as several."""
    depth: int = 0

    @classmethod
    def of_edit(
        cls,
        place: Place,
        size: int,
        edit: bytes,
        bases: Sequence[Recipe],
        outline: Outline,
        level: int,
    ) -> Recipe:
        first, cost = bases[0], BLOB_COST + len(edit)
        for base in bases:
            cost += base.cost
        streak = 1 + len(outline) // _SPLICES_PER_EDIT
        streak += first.streak if first.level == level else 0
        return cls(place, size, cost, 0, bases, outline, level, streak, first.depth + len(bases))


class Held(Struct, eq=False):
    """A stored value that a process knows of. The cache takes its bytes away to make room."""

    group_id: int
    link: Link
    value: Value | None = None
    recipe: Recipe | None = None
    digest: int | None = None
    """Takes the place of bytes that were taken away, to tell whether a value is still the same."""
    users: int = 0
    """How many of the cache's entries hold it. With none left, its bytes go."""


class Blob(Struct, array_like=True, gc=False):
    group_id: int
    chain: int
    position: int
    bases: list[int] | None
    """The chain and the length of each base, one after another."""
    data: bytes = b""

    @property
    def base_places(self) -> Sequence[Place]:
        if self.position:  # Revision 0001 stored each edit straight after its one base.
            return ((self.chain, self.position),)
        return numbers_as_places(self.bases) if self.bases else ()


class LinkError(Exception):
    """Says which of the links that were asked for could not be rebuilt. Its cause says why."""

    def __init__(self, link: Link) -> None:
        self.link = link


def checksum_of(stored: bytes, bases: Iterable[Recipe | _Step]) -> int:
    seed = 0
    for base in bases:
        seed ^= base.checksum
    return crc32(stored, seed)


def places_as_numbers(places: Iterable[Place]) -> list[int]:
    return [number for place in places for number in place]


def numbers_as_places(numbers: Sequence[int]) -> list[Place]:
    each = iter(numbers)
    return [*zip(each, each)]  # noqa: B905 - a keyword doubles the time, and reads make many calls


class _Step(Struct, eq=False):
    """One blob on the way to some values."""

    place: Place
    link: Link
    """One of the links that need it."""
    is_wanted: bool = False
    """Whether that link names this very blob."""
    stored: bytes = b""
    bases: list[_Step] = []
    uses: int = 0
    """How many of the steps that are still to come have it as a base."""
    checksum: int = 0
    value: bytes | bytearray = b""
    recipe: Recipe | None = None

    def check(self) -> None:
        self.checksum = checksum_of(self.stored, self.bases)
        if self.is_wanted and self.checksum != self.link.checksum:
            raise LinkError(self.link) from _damage("a blob does not match its checksum")

    def unpack(self, cipher: CipherProtocol | None) -> None:
        data, bases = envelope.unpack(self.stored, cipher), self.bases
        value: bytes | bytearray = data
        if bases:
            sources, recipes = [], []
            for base in bases:
                assert base.recipe is not None, "A base is older than its edit."
                sources.append(base.value)
                recipes.append(base.recipe)
                base.uses -= 1
                if not base.uses and not base.is_wanted:
                    base.value = b""
            # A value that no other edit needs is edited in place, and so never copied.
            value = sources[0]
            if bases[0].uses or type(value) is not bytearray:
                value = bytearray(value)
            level, splices = edits.decode(data, has_level=self.place[1] == 1)
            edits.apply(value, splices, sources)
            outline = edits.outline(splices)
            self.recipe = Recipe.of_edit(self.place, len(value), data, recipes, outline, level)
            self.recipe.checksum = self.checksum
        else:
            self.recipe = Recipe(self.place, len(data), BLOB_COST + len(data), self.checksum)
        if self.is_wanted and len(value) != self.link.size:
            raise DamagedDataError("a value was rebuilt to the wrong size")
        self.value = bytes(value) if self.is_wanted else value
        self.bases = []


class Group:
    """The blobs of one group that a read fetched."""

    def __init__(self, group_id: int, cipher: CipherProtocol | None) -> None:
        self.id = group_id
        self.blobs: dict[Place, Blob] = {}
        self._cipher = cipher
        self._rebuilt: dict[Place, _Step] = {}

    def bytes_of(self, link: Link) -> bytes:
        """For a link that has been rebuilt, or that has no blob."""
        return bytes(self._rebuilt[link.place].value) if link.length else BLOBLESS[link.size]

    def hold(self, link: Link) -> Held:
        value = Value(link.tag, self.bytes_of(link), link.is_snapshot, link.pointer)
        return Held(self.id, link, value, self._rebuilt[link.place].recipe if link.length else None)

    def rebuild(self, links: Iterable[Link]) -> None:
        """Unpack each blob once for all the links. Raises `LinkError`."""
        steps = self._find_steps(links)
        for step in steps:  # All are checked first, so that damage is never taken for a wrong key.
            step.check()
        for step in steps:
            try:
                step.unpack(self._cipher)
            except (DamagedDataError, DecodingError) as error:
                raise LinkError(step.link) from error
            if step.is_wanted:
                self._rebuilt[step.place] = step

    def _find_steps(self, links: Iterable[Link]) -> list[_Step]:
        """The blobs to unpack, bases first."""
        new = {}
        for link in links:
            done = self._rebuilt.get(link.place)
            if link.length and (done is None or done.checksum != link.checksum):
                new[link.place] = _Step(link.place, link, is_wanted=True)
        steps = [*new.values()]
        for step in steps:
            if (blob := self.blobs.get(step.place)) is None:
                raise LinkError(step.link) from _damage("a blob is missing")
            step.stored = blob.data
            for place in blob.base_places:
                if (base := new.get(place) or self._rebuilt.get(place)) is None:
                    base = new[place] = _Step(place, step.link)
                    steps.append(base)
                base.uses += 1
                step.bases.append(base)
        return sorted(steps, key=attrgetter("place"))  # Blobs are numbered as they are made.


def _damage(what: str) -> DamagedDataError:
    return DamagedDataError(what, is_certain=True)
