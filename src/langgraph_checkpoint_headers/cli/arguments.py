"""Arguments as people type them."""

import pkgutil
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
import typer
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from ..errors import InvalidInputError

_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3_600: "h hr hrs hour hours",
    86_400: "d day days",
    7 * 86_400: "w wk week weeks",
    365 * 86_400: "y yr year years",
}
_SECONDS = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units.split()}
_PART = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([A-Za-z]+)\s*")
_LONGEST = timedelta(days=1_000 * 365)
_AES_KEY_SIZES = (16, 24, 32)


def duration(text: str) -> timedelta:
    parts = _PART.findall(text)
    units = [_SECONDS.get(unit.lower(), 0) for _, unit in parts]
    if parts and all(units) and not _PART.sub("", text):
        # "6m" is minutes to some and months to others, and the wrong guess deletes data.
        for place, (count, unit) in enumerate(parts):
            is_clock_time = 3_600 in units[:place][-1:] or 1 in units[place + 1 :][:1]
            if unit.lower() == "m" and not is_clock_time:
                raise typer.BadParameter(
                    f"is {count}{unit} minutes or months? Write {count}min, or "
                    f"{float(count) * 30:g}d."
                )
        seconds = sum(float(count) * each for (count, _), each in zip(parts, units, strict=True))
        if seconds <= _LONGEST.total_seconds():
            return timedelta(seconds=seconds)
    raise typer.BadParameter(f"{text!r} is not a duration such as 30d, 12h, 90min or 1h30m.")


def duration_option(help: str) -> Any:
    return typer.Option(parser=duration, metavar="DURATION", help=help)


def metadata_filter(option: str, given: list[str] | None) -> dict[str, Any]:
    """Each is `key=text`, or a JSON object for other types."""
    merged: dict[str, Any] = {}
    for text in given or ():
        key, equals, value = text.partition("=")
        try:
            is_pair = equals and not text.lstrip().startswith("{")
            wanted = {key: value} if is_pair else msgspec.json.decode(text, type=dict)
        except msgspec.DecodeError:
            raise InvalidInputError(
                f"{option} takes key=text or a JSON object, not {text!r}."
            ) from None
        for name in wanted.keys() & merged.keys():
            raise InvalidInputError(
                f"{option} names {name!r} twice, and takes one value for a key."
            )
        merged |= wanted
    return merged


def imported(option: str, name: str) -> Any:
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does.
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        # With no colon it may be the key itself, which must not be printed.
        reason = repr(error) if ":" in name else "write it as module:attribute"
        raise InvalidInputError(f"{option} cannot be imported: {reason}.") from None


def serializer(name: str) -> SerializerProtocol:
    found = imported("--serde", name)
    try:
        found = found() if callable(found) else found
    except Exception as error:
        raise InvalidInputError(f"The function that --serde names failed: {error!r}.") from None
    if isinstance(found, str | bytes):
        key = found.encode() if isinstance(found, str) else found
        if len(key) not in _AES_KEY_SIZES:
            raise InvalidInputError(f"An AES key has 16, 24 or 32 bytes, not {len(key)}.")
        try:
            return EncryptedSerializer.from_pycryptodome_aes(key=key)
        except ImportError as error:
            raise InvalidInputError(str(error)) from None
    if not isinstance(found, SerializerProtocol):
        raise InvalidInputError(f"--serde names a {type(found).__name__}, not a serializer or key.")
    return found
