"""Edits: the splices that turn one serialized value into the next. `searching` finds them."""

from collections.abc import Sequence

import msgspec

from ..errors import DamagedDataError
from ..limits import MAX_VALUE_BYTES

Copy = tuple[int, int, int]
"""Bytes that are stored already: the number of one of the edit's bases, and a range of it."""
Splice = tuple[int, int, bytes | Copy]
"""Where it starts and stops in the old bytes, and what goes there instead."""
Outline = Sequence[tuple[int, int, int | Copy]]
"""Splices with only the length of their new bytes."""

_FEW_SPLICES = 8

encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(tuple[int, list[Splice]]).decode
_decode_splices = msgspec.msgpack.Decoder(list[Splice]).decode


def outline(splices: Sequence[Splice]) -> Outline:
    return [
        (start, stop, len(new) if isinstance(new, bytes) else new) for start, stop, new in splices
    ]


def decode(edit: bytes, *, has_level: bool = True) -> tuple[int, list[Splice]]:
    """Return its level and its splices. The edits of revision 0001 have no level."""
    try:
        return _decode(edit) if has_level else (0, _decode_splices(edit))
    except msgspec.DecodeError as error:
        raise DamagedDataError("an edit is malformed") from error


def apply(value: bytearray, splices: list[Splice], bases: Sequence[bytes | bytearray]) -> None:
    """Edit `value` in place. It holds what the first base does, and may be that very object."""
    limit = size = len(value)
    replacements: list[tuple[int, int, bytes | bytearray]] = []
    for start, stop, new in splices:
        if not 0 <= start <= stop <= limit:
            raise DamagedDataError("an edit reaches outside its value")
        # Copies are taken before any change, since they may come from the value as it was.
        data = new if isinstance(new, bytes) else _copy(new, bases)
        limit, size = start, size + len(data)
        if size > 2 * MAX_VALUE_BYTES:
            raise DamagedDataError("an edit makes an impossible size")
        replacements.append((start, stop, data))
    if len(splices) <= _FEW_SPLICES:
        for start, stop, data in replacements:
            value[start:stop] = data
    else:  # Each splice would move the rest of the value, so it is put together once.
        parts: list[bytes | bytearray] = []
        limit = len(value)
        for start, stop, data in replacements:
            parts += value[stop:limit], data
            limit = start
        value[limit:] = b"".join(reversed(parts))


def _copy(copy: Copy, bases: Sequence[bytes | bytearray]) -> bytes | bytearray:
    number, start, stop = copy
    if not (0 <= number < len(bases) and 0 <= start <= stop <= len(bases[number])):
        raise DamagedDataError("an edit reaches outside its base")
    return bases[number][start:stop]
