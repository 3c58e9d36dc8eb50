"""Describes a value as pieces, each of them a range of a stored value or new bytes.

An edit is relative to one main base. Pieces have no main base, so they are easy to combine.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from .edits import Copy, Outline, Splice
from .groups import Recipe
from .searching import Search

Piece = tuple[Recipe | None, int, int]
"""A stored value and a range of it. With None, that many new bytes."""


def from_outline(outline: Outline, bases: Sequence[Recipe]) -> list[Piece]:
    pieces: list[Piece] = []
    kept_from = 0
    for start, stop, new in reversed(outline):
        pieces.append((bases[0], kept_from, start))
        pieces.append((None, 0, new) if isinstance(new, int) else (bases[new[0]], new[1], new[2]))
        kept_from = stop
    pieces.append((bases[0], kept_from, bases[0].size))
    return [piece for piece in pieces if piece[1] < piece[2]]


def with_copies(
    pieces: list[Piece], source: Recipe, least: int, find: Callable[[int, int], list[Copy]]
) -> list[Piece]:
    """Take from `source` the runs that `find` gives for each range of `least` new bytes or more."""
    result: list[Piece] = []
    for piece, at in zip(pieces, _starts(pieces), strict=False):
        end = at + piece[2] - piece[1]
        if piece[0] is not None or end - at < least:
            result.append(piece)
            continue
        for found, start, stop in find(at, end):
            result += (None, 0, found - at), (source, start, stop)
            at = found + stop - start
        result.append((None, 0, end - at))
    return [piece for piece in result if piece[1] < piece[2]]


def borrow(
    pieces: list[Piece], search: Search, sources: dict[Recipe, bytes], least: int
) -> list[Piece]:
    """Replace runs of `least` new bytes or more by other values that they repeat."""
    longest = _longest_new(pieces)
    if longest < least:
        return pieces
    for source, old in sources.items():
        if search.budget <= 0:
            break
        # Else a reader would rebuild a large value for the sake of a small part of it.
        if not least <= source.size <= 3 * longest or source.cost > 3 * longest:
            continue
        tried = with_copies(pieces, source, least, partial(search.copies, old, least=least))
        if 3 * (_new_bytes(pieces) - _new_bytes(tried)) >= source.cost:
            pieces = tried
            if _longest_new(pieces) < least:
                break
    return pieces


def expand(pieces: list[Piece], recipe: Recipe) -> list[Piece]:
    """Put in place of each range of `recipe`'s value the pieces that it was made from."""
    parts = from_outline(recipe.outline, recipe.bases)
    starts = list(_starts(parts))
    expanded = []
    for piece in pieces:
        source, start, stop = piece
        if source is not recipe:
            expanded.append(piece)
            continue
        index = bisect_right(starts, start) - 1
        while start < stop:
            part, part_start, _ = parts[index]
            shift, end = part_start - starts[index], min(stop, starts[index + 1])
            expanded.append((part, start + shift, end + shift))
            start, index = end, index + 1
    return expanded


def shares_of(pieces: list[Piece]) -> dict[Recipe, int]:
    """How many bytes each stored value gives."""
    shares: dict[Recipe, int] = {}
    for source, start, stop in pieces:
        if source is not None:
            shares[source] = shares.get(source, 0) + stop - start
    return shares


def as_splices(pieces: list[Piece], main: Recipe, data: bytes) -> tuple[list[Recipe], list[Splice]]:
    """Return the bases, `main` first, and the splices with which a reader edits it in place."""
    numbers = {main: 0}
    splices: list[Splice] = []
    kept_to = new_from = at = 0

    def close(stop: int) -> None:
        if new_from < at or kept_to < stop:
            splices.append((kept_to, stop, data[new_from:at]))

    for source, start, stop in pieces:
        if source is main and start >= kept_to:
            close(start)
            kept_to = stop
        elif source is not None:
            close(kept_to)
            splices.append(
                (kept_to, kept_to, (numbers.setdefault(source, len(numbers)), start, stop))
            )
        at += stop - start
        new_from = at if source is not None else new_from
    close(main.size)
    splices.reverse()
    return list(numbers), splices


def _starts(pieces: list[Piece]) -> Iterator[int]:
    """Where each piece starts in the value, and then where the last one ends."""
    return accumulate([stop - start for _, start, stop in pieces], initial=0)


def _new_bytes(pieces: list[Piece]) -> int:
    return sum([stop - start for source, start, stop in pieces if source is None])


def _longest_new(pieces: list[Piece]) -> int:
    return max([stop - start for source, start, stop in pieces if source is None], default=0)
