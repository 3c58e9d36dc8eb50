"""The largest inputs that are accepted, and the checks that refuse the rest."""

from collections.abc import Iterable
from datetime import timedelta

from .errors import InputTypeError, InvalidInputError

MIB = 1 << 20

MAX_VALUE_BYTES = 512 * MIB
# A call travels as one parameter, which PostgreSQL caps at 1 GiB.
MAX_CALL_BYTES = 768 * MIB
MAX_METADATA_BYTES = 16 * MIB
# Thread ids and namespaces are hashed in keys.
MAX_NAME_BYTES = 65_536
# Checkpoint ids, transcript ids and tenants stand in B-tree entries as they are.
MAX_KEY_BYTES = 1_024
# A time further back than the year 1 is no `datetime`.
_LONGEST_DURATION = timedelta(days=365_250)


def check_text(what: str, text: str, limit: int = MAX_NAME_BYTES) -> bytes:
    """Return `text` as UTF-8, if PostgreSQL can store it."""
    if not isinstance(text, str):
        raise InputTypeError(f"{what} must be a string, not {type(text).__name__}.")
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} {text[:80]!r} is not valid Unicode.") from None
    if "\0" in text:
        raise InvalidInputError(
            f"{what} {text[:80]!r} holds a NUL character, which PostgreSQL cannot store."
        )
    check_size(what, len(encoded), limit)
    return encoded


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidInputError(f"{what} is {size:,} bytes, over the limit of {limit:,}.")


def check_names(what: str, names: Iterable[object]) -> list[str]:
    """Return the distinct names as strings. A bare string would pass for a list of letters."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise InputTypeError(f"{what} must be a list, such as [{names!r}].")
    return list(dict.fromkeys(map(str, names)))


def check_duration(what: str, duration: timedelta | None) -> None:
    if duration is None:
        return
    if not isinstance(duration, timedelta):
        raise InputTypeError(f"{what} must be a timedelta, such as timedelta(days=30).")
    if duration < timedelta(0):
        raise InvalidInputError(f"{what} cannot be negative.")
    if duration > _LONGEST_DURATION:
        raise InvalidInputError(f"{what} cannot be longer than 1,000 years.")
