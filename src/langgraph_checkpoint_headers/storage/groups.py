"""Groups of blobs, and how values are rebuilt from them.

A blob holds a value whole, or an edit of the blobs that it names as its bases. All are in one
group, and a base is always older than its edit. `planning` makes blobs, and this module reads them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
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


class Link(Struct, frozen=True, array_like=True, gc=False):
    """Where a value is stored. A value with no bytes, such as None, has length 0 and no blob."""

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
    bases: Sequence["Recipe"] = ()
    outline: Outline = ()
    level: int = 0
    """0 for one change. An edit that sums up many edits of one level is of the next level."""
    streak: int = 0
    """How many edits of this level in a row end with this one."""
    depth: int = 0

    @classmethod
    def of_edit(
        cls,
        place: Place,
        size: int,
        edit: bytes,
        bases: Sequence["Recipe"],
        outline: Outline,
        level: int,
    ) -> "Recipe":
        first = bases[0]
        cost = BLOB_COST + len(edit) + sum([base.cost for base in bases])
        streak = first.streak + 1 if first.level == level else 1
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
        return numbers_as_places(self.bases or ())


class LinkError(Exception):
    """Says which of the links that were asked for could not be rebuilt. Its cause says why."""

    def __init__(self, link: Link) -> None:
        self.link = link


def checksum_of(stored: bytes, base_checksums: Iterable[int]) -> int:
    seed = 0
    for checksum in base_checksums:
        seed ^= checksum
    return crc32(stored, seed)


def places_as_numbers(places: Iterable[Place]) -> list[int]:
    return [number for place in places for number in place]


def numbers_as_places(numbers: Sequence[int]) -> list[Place]:
    return list(zip(numbers[::2], numbers[1::2], strict=True))


class Group:
    """The blobs of one group that a read fetched."""

    def __init__(self, group_id: int, cipher: CipherProtocol | None) -> None:
        self.id = group_id
        self.blobs: dict[Place, Blob] = {}
        self._cipher = cipher
        self._recipes: dict[Place, Recipe] = {}
        self._checksums: dict[Place, int] = {}
        self._rebuilt: dict[Place, bytes] = {}

    def bytes_of(self, link: Link) -> bytes:
        """For a link that has been rebuilt, or that has no blob."""
        return self._rebuilt[link.place] if link.length else b""

    def hold(self, link: Link) -> Held:
        value = Value(link.tag, self.bytes_of(link), link.is_snapshot, link.pointer)
        return Held(self.id, link, value, self._recipes.get(link.place))

    def rebuild(self, links: Iterable[Link]) -> None:
        """Unpack each blob once for all the links. Raises `LinkError`."""
        wanted = {link.place: link for link in links if link.length}
        needed: dict[Place, tuple[Sequence[Place], Link]] = {}
        for link in wanted.values():
            self._find_bases(link, needed)
        order = sorted(needed)  # Blobs are numbered as they are made, so bases come first.
        self._check(order, needed, wanted)
        uses = Counter([base for bases, _ in needed.values() for base in bases])
        # A value that only one more edit needs is edited in place, and so never copied.
        at_hand: dict[Place, bytes | bytearray] = {}
        for place in order:
            bases, link = needed[place]
            try:
                value = self._unpack(place, bases, at_hand, uses)
                if place in wanted and len(value) != wanted[place].size:
                    raise DamagedDataError("a value was rebuilt to the wrong size")
            except (DamagedDataError, DecodingError) as error:
                raise LinkError(link) from error
            self._recipes[place].checksum = self._checksums[place]
            if place in wanted:
                self._rebuilt[place] = bytes(value)
            if uses[place]:
                at_hand[place] = value

    def _find_bases(self, link: Link, needed: dict[Place, tuple[Sequence[Place], Link]]) -> None:
        to_visit = [link.place]
        while to_visit:
            place = to_visit.pop()
            if place not in needed and place not in self._rebuilt:
                if place not in self.blobs:
                    raise LinkError(link) from DamagedDataError("a blob is missing")
                bases = self.blobs[place].base_places
                needed[place] = bases, link
                to_visit += bases

    def _check(
        self,
        order: list[Place],
        needed: Mapping[Place, tuple[Sequence[Place], Link]],
        wanted: Mapping[Place, Link],
    ) -> None:
        """Comes before any unpacking, so that damage is never taken for a wrong key."""
        checksums = self._checksums
        for place in order:
            of_bases = [checksums.get(base, 0) for base in needed[place][0]]
            checksums[place] = checksum_of(self.blobs[place].data, of_bases)
        for place, link in wanted.items():
            if checksums[place] != link.checksum:
                raise LinkError(link) from DamagedDataError("a blob does not match its checksum")

    def _unpack(
        self,
        place: Place,
        bases: Sequence[Place],
        at_hand: dict[Place, bytes | bytearray],
        uses: Counter[Place],
    ) -> bytes | bytearray:
        data = envelope.unpack(self.blobs[place].data, self._cipher)
        if not bases:
            self._recipes[place] = Recipe(place, len(data), BLOB_COST + len(data))
            return data
        sources = [at_hand[base] if base in at_hand else self._rebuilt[base] for base in bases]
        for base in bases:
            uses[base] -= 1
            if not uses[base]:
                at_hand.pop(base, None)
        value = sources[0]
        if uses[bases[0]] or not isinstance(value, bytearray):
            value = bytearray(value)
        level, splices = edits.decode(data, has_level=place[1] == 1)
        outline = edits.apply(value, splices, sources)
        recipes = [self._recipes[base] for base in bases]
        self._recipes[place] = Recipe.of_edit(place, len(value), data, recipes, outline, level)
        return value
