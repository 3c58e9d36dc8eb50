"""Masks texts inside serialized values, with none of the application's classes.

A mask has as many bytes as the text, so every length in the value stays right. Each value that
changes is then decoded, and must differ from what it was only in its strings and bytes.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NoReturn

import msgspec
import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from msgspec import Raw, Struct
from msgspec.structs import replace

from ..errors import InputTypeError, InvalidInputError
from .values import MSGPACK, Codec, Value

SHORTEST_TEXT = 8
_MASK = b"*"
_AS_GIVEN = ("bytes", "bytearray", "null")
_LIKE_A_FIELD = re.compile(r"[A-Za-z_]+")
_MADE_FROM_ONE_VALUE = (jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, jsonplus.EXT_METHOD_SINGLE_ARG)
_split = msgspec.msgpack.Decoder(list[Raw]).decode
_skip = msgspec.msgpack.Decoder(Raw).decode


class _Object(Struct):
    """An object as LangGraph's serializer writes it, not yet decoded."""

    code: int
    data: bytes


class Mask:
    def __init__(self, texts: Iterable[str], codec: Codec) -> None:
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise InputTypeError("texts must be a list of strings. Put a single text in a list.")
        forms = set()
        # No error quotes a text, since errors are logged.
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str):
                raise InputTypeError(f"Text {number} is a {type(text).__name__}, not a string.")
            if len(text.strip().encode(errors="ignore")) < SHORTEST_TEXT:
                raise InvalidInputError(
                    f"Text {number} has fewer than {SHORTEST_TEXT} bytes, so it could be part of "
                    "anything. Give it with some of the text around it."
                )
            forms |= _forms_of(text)
        if not forms:
            raise InvalidInputError("Give at least one text to redact.")
        self._forms = sorted(forms, key=len, reverse=True)  # One may hold another.
        self._checked: set[bytes] = set()
        probe = codec.dump("probe", {"text": "probe " * 100})
        if probe.tag not in (MSGPACK, "json") or b"probe " * 100 not in probe.data:
            _refuse_opaque(type(codec.serde).__name__)

    def apply(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, _MASK * len(form))
        return data

    def in_value(self, value: Value) -> Value:
        """The same object if it holds none of the texts."""
        masked = self.apply(value.data)
        is_same = masked == value.data
        if value.pointer or value.tag in _AS_GIVEN or (value.tag == "pickle" and is_same):
            pass
        elif value.tag == MSGPACK and _is_msgpack(value.data):
            if not is_same:
                self._check_msgpack(value.data, masked)
        elif value.tag != "json":
            _refuse_opaque(f"A value that is stored as {value.tag!r}")
        elif not is_same:
            check(json.loads, value.data, masked)
        return value if is_same else replace(value, data=masked)

    def in_json(self, text: str) -> str:
        """For JSON that PostgreSQL has written. Only its strings change."""

        def mask(value: object) -> object:
            if isinstance(value, dict):
                return {mask(key): mask(item) for key, item in value.items()}
            if isinstance(value, list):
                return list(map(mask, value))
            return self.apply(value.encode()).decode() if isinstance(value, str) else value

        value = msgspec.json.decode(text)
        return text if (masked := mask(value)) == value else msgspec.json.encode(masked).decode()

    def _check_msgpack(self, old: bytes, new: bytes) -> None:
        """A list's items come again in each checkpoint, and are decoded only the first time."""
        try:
            pairs = list(zip(_split(old), _split(new), strict=True))
        except msgspec.DecodeError, ValueError:
            check(_unpack, old, new)
            return
        for was, now in pairs:
            if was != now and (data := bytes(was)) not in self._checked:
                check(_unpack, data, bytes(now))
                self._checked.add(data)


def check(decode: Any, old: bytes, new: bytes) -> None:
    """Raise unless `new` decodes to what `old` does, with some of its data masked."""
    try:
        is_sound = _is_alike(decode(old), decode(new))
    except ValueError, TypeError:
        is_sound = False
    if not is_sound:
        refuse_common()


def refuse_common() -> NoReturn:
    raise InvalidInputError(
        "One of the texts is also part of a name, an id or the format of what is stored, so the "
        "thread could not be read with it masked. Nothing was changed. Give a longer text."
    )


def _refuse_opaque(what: str) -> NoReturn:
    raise InvalidInputError(
        f"{what} hides text in bytes that cannot be masked, so nothing was changed. To erase a "
        "text from such a thread, delete the thread."
    )


def _forms_of(text: str) -> set[bytes]:
    """Tools return JSON, which may hold more JSON, and errors are stored as their `repr`."""
    forms = {text, repr(text)[1:-1], repr(text + '"')[1:-2]}
    for _ in range(2):
        escaped = {json.dumps(e, ensure_ascii=only)[1:-1] for e in forms for only in (True, False)}
        forms |= escaped | {each.replace("/", "\\/") for each in escaped}
    return {each.encode(errors="replace") for each in forms}


def _is_msgpack(data: bytes) -> bool:
    try:
        _skip(data)
    except msgspec.DecodeError:
        return False
    return True


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Object, option=ormsgpack.OPT_NON_STR_KEYS)


def _is_alike(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, str | bytes):
        return True
    if isinstance(old, list | tuple):
        return len(old) == len(new) and all(map(_is_alike, old, new, strict=True))
    if isinstance(old, dict):
        if any(_LIKE_A_FIELD.fullmatch(str(key)) for key in old.keys() - new.keys()):
            return False
        return _is_alike([*old.items()], [*new.items()])
    if isinstance(old, _Object) and old != new:
        return bool(old.code == new.code) and _are_alike_objects(old, new)
    return bool(old == new or (old != old and new != new))


def _are_alike_objects(old: _Object, new: _Object) -> bool:
    was, now = _unpack(old.data), _unpack(new.data)
    if old.code == jsonplus.EXT_DELTA_SNAPSHOT:
        return _is_alike(was, now)
    # A module, a class, what it is made from, and perhaps a method.
    if was[:2] + was[3:] != now[:2] + now[3:]:
        return False
    name, given, masked = was[1], was[2], now[2]
    if isinstance(given, dict):
        if (
            not isinstance(masked, dict)
            or given.keys() != masked.keys()
            or given.get("id") != masked.get("id")
        ):
            return False
    elif old.code in _MADE_FROM_ONE_VALUE and isinstance(given, str):
        return str(name).startswith("Secret")  # Else an enum, a date or the like.
    return _is_alike(given, masked)
