"""Groups of blobs, and how values are rebuilt from them.

A blob holds a value whole, or an edit of the blobs that it names as its bases. All are in one
group, and a base is always older than its edit. `planning` makes blobs, and this module reads them.
"""

from collections.abc import Iterable, Sequence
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
        first, cost = bases[0], BLOB_COST + len(edit)
        for base in bases:
            cost += base.cost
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
        return numbers_as_places(self.bases) if self.bases else ()


# A blob that has to be unpacked, its bases, and the link that needs it.
_Needed = tuple[Place, Sequence[Place], Link]


class LinkError(Exception):
    """Says which of the links that were asked for could not be rebuilt. Its cause says why."""

    def __init__(self, link: Link) -> None:
        self.link = link


def checksum_of(stored: bytes, base_checksums: Iterable[int | None]) -> int:
    seed = 0
    for checksum in base_checksums:
        seed ^= checksum or 0
    return crc32(stored, seed)


def places_as_numbers(places: Iterable[Place]) -> list[int]:
    return [number for place in places for number in place]


def numbers_as_places(numbers: Sequence[int]) -> list[Place]:
    each = iter(numbers)
    return [*zip(each, each)]  # noqa: B905 - a keyword doubles the time, and reads make many calls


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
        needed, uses = self._find_bases(wanted)
        self._check(needed, wanted)
        # A value that only one more edit needs is edited in place, and so never copied.
        at_hand: dict[Place, bytes | bytearray] = {**self._rebuilt}
        for place, bases, link in needed:
            try:
                value = self._unpack(place, bases, at_hand, uses)
                if place in wanted:
                    if len(value) != wanted[place].size:
                        raise DamagedDataError("a value was rebuilt to the wrong size")
                    self._rebuilt[place] = bytes(value)
            except (DamagedDataError, DecodingError) as error:
                raise LinkError(link) from error
            if place in uses:
                at_hand[place] = value

    def _find_bases(self, wanted: dict[Place, Link]) -> tuple[list[_Needed], dict[Place, int]]:
        """The blobs to unpack, bases first, and how many of them each one is a base of."""
        needed: dict[Place, _Needed] = {}
        uses: dict[Place, int] = {}
        for link in wanted.values():
            to_visit = [link.place]
            for place in to_visit:
                if place in needed or place in self._rebuilt:
                    continue
                if place not in self.blobs:
                    raise LinkError(link) from DamagedDataError(
                        "a blob is missing", is_certain=True
                    )
                bases = self.blobs[place].base_places
                needed[place] = place, bases, link
                to_visit += bases
                for base in bases:
                    uses[base] = uses.get(base, 0) + 1
        return sorted(needed.values()), uses  # Blobs are numbered as they are made.

    def _check(self, needed: list[_Needed], wanted: dict[Place, Link]) -> None:
        """Comes before any unpacking, so that damage is never taken for a wrong key."""
        checksums = self._checksums
        for place, bases, _ in needed:
            checksums[place] = checksum_of(self.blobs[place].data, map(checksums.get, bases))
        for place, link in wanted.items():
            if checksums[place] != link.checksum:
                raise LinkError(link) from DamagedDataError(
                    "a blob does not match its checksum", is_certain=True
                )

    def _unpack(
        self,
        place: Place,
        bases: Sequence[Place],
        at_hand: dict[Place, bytes | bytearray],
        uses: dict[Place, int],
    ) -> bytes | bytearray:
        data, checksum = (
            envelope.unpack(self.blobs[place].data, self._cipher),
            self._checksums[place],
        )
        if not bases:
            self._recipes[place] = Recipe(place, len(data), BLOB_COST + len(data), checksum)
            return data
        sources, recipes = [], []
        for base in bases:
            uses[base] -= 1
            sources.append(at_hand[base] if uses[base] else at_hand.pop(base))
            recipes.append(self._recipes[base])
        value = sources[0]
        if uses[bases[0]] or type(value) is not bytearray:
            value = bytearray(value)
        level, splices = edits.decode(data, has_level=place[1] == 1)
        outline = edits.apply(value, splices, sources)
        recipe = Recipe.of_edit(place, len(value), data, recipes, outline, level)
        self._recipes[place], recipe.checksum = recipe, checksum
        return value
