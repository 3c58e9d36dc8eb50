"""Which items match a search's filter.

`matches` alone decides, so a filter means the same with and without a key. To spare it most rows, a
value in clear is stored with its *terms*: a number for each string or number in it, under a hash of
its path. A filter's *sieve* is a JSON path that the terms of every matching value pass.
"""

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from ..errors import InputTypeError, InvalidInputError

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS)
# Any other name at the top of a filter is a field's, such as `$schema`.
_NO_FIELDS = ("$or", "$and", "$not", "$nor", *_OPERATORS)
_MAY_BE_NUMBERS = (str, int, float, Decimal)
_SCALARS = {str, int, float, bool}
# No value of these types equals a string or a number, so they need no term.
_WITHOUT_TERM = (list, tuple, type(None), bytes, date, UUID)
_MOST_TERMS = 64
_LARGEST = sys.float_info.max


def check(filter: object) -> None:
    """Refuse a mistaken filter whether or not any item would meet the mistake."""
    if not isinstance(filter, Mapping):
        raise InputTypeError('filter must be a dict, such as {"topic": "food"}.')
    for name, wanted in filter.items():
        if name in _NO_FIELDS:
            raise InvalidInputError(
                f"A filter cannot have {name!r} at its top. It names fields, which must all match: "
                '{"topic": "food", "stars": {"$gt": 3}}. For alternatives, search once for each.'
            )
        _check_wanted(wanted)


def _check_wanted(wanted: object) -> None:
    if isinstance(wanted, dict) and _has_operators(wanted):
        for name in wanted.keys() - _OPERATORS:
            raise InvalidInputError(
                f"A filter has no operator {name!r}. Use one of {', '.join(_OPERATORS)}."
            )
    elif isinstance(wanted, dict | list | tuple):
        for each in wanted.values() if isinstance(wanted, dict) else wanted:
            _check_wanted(each)


def matches(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    """A missing field counts as None."""
    return all(_fits(value.get(name), wanted) for name, wanted in filter.items())


def _fits(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if _has_operators(wanted):
            return all(_compare(found, name, operand) for name, operand in wanted.items())
        return isinstance(found, dict) and matches(found, wanted)
    if isinstance(wanted, list | tuple):
        is_as_long = isinstance(found, list | tuple) and len(found) == len(wanted)
        return is_as_long and all(map(_fits, found, wanted, strict=True))
    return _is_equal(found, wanted)


def _is_equal(found: Any, wanted: Any) -> bool:
    return bool(found == wanted or (type(wanted) not in _SCALARS and found == _as_json(wanted)))


def _as_json(wanted: Any) -> Any:
    """What a field holds if this object was stored as JSON, as for the official store."""
    if isinstance(wanted, Enum):
        return _as_json(wanted.value)
    if isinstance(wanted, UUID):
        return str(wanted)
    if isinstance(wanted, date | time):
        return wanted.isoformat()
    if isinstance(wanted, dict):
        return {name: _as_json(each) for name, each in wanted.items()}
    return list(map(_as_json, wanted)) if isinstance(wanted, list | tuple) else wanted


def _has_operators(wanted: dict[Any, Any]) -> bool:
    return any(isinstance(name, str) and name.startswith("$") for name in wanted)


def _compare(found: Any, name: str, operand: Any) -> bool:
    if name not in _ORDERINGS:
        return _is_equal(found, operand) == (name == "$eq")
    if isinstance(found, _MAY_BE_NUMBERS):
        operand = _as_json(operand)
    number, bound = _as_number(found), _as_number(operand)
    if isinstance(found, str) and isinstance(operand, str):
        # "2026" is also the start of a date, and "Nan" is a name.
        if number is not None and bound is not None and math.isfinite(number + bound):
            found, operand = number, bound
    elif bound is not None:
        found, operand = number, bound
    try:
        return bool(_ORDERINGS[name](found, operand))
    except TypeError:  # What cannot be compared is neither greater nor less.
        return False


def _as_number(given: object) -> float | None:
    """A string that spells a number counts as one, as it does in `InMemoryStore`."""
    try:
        return float(given) if isinstance(given, _MAY_BE_NUMBERS) else None
    except ValueError, OverflowError:
        return None


def terms_of(value: dict[str, Any]) -> dict[str, float] | None:
    """None if there would be too many, or if an object may come back as something that has some."""
    terms: dict[str, float] = {}
    return terms if _collect(terms, value, "") else None


def _collect(terms: dict[str, float], fields: dict[Any, Any], parent: str) -> bool:
    for name, found in fields.items():
        if type(name) is not str:
            return False
        if type(found) in _SCALARS:
            terms[_path(parent, name)] = _term(found)
        elif type(found) is dict:
            if not _collect(terms, found, _path(parent, name)):
                return False
        elif not isinstance(found, _WITHOUT_TERM) or hasattr(found, "_asdict"):
            return False
    return len(terms) <= _MOST_TERMS


def sieve_of(filter: Mapping[str, Any]) -> str | None:
    """It holds only hashes and numbers, and none of the caller's text."""
    return " && ".join(list(_conditions(filter, ""))[:_MOST_TERMS]) or None


def _conditions(filter: Mapping[str, Any], parent: str) -> Iterator[str]:
    for name, wanted in filter.items():
        if type(name) is not str:
            continue
        path = _path(parent, name)
        if isinstance(wanted, dict) and not _has_operators(wanted):
            yield from _conditions(wanted, path)
            continue
        for test, operand in wanted.items() if isinstance(wanted, dict) else [("$eq", wanted)]:
            if test == "$eq" and type(operand) in _SCALARS:
                yield f'$."{path}" == {_term(operand)!r}'
            elif (
                test in _ORDERINGS
                and not isinstance(operand, str)
                and _as_number(operand) is not None
            ):
                # Never strictly, since the infinities share their terms with the largest floats.
                yield f'$."{path}" {">=" if "g" in test else "<="} {_term(operand)!r}'


@lru_cache(maxsize=4096)
def _path(parent: str, name: str) -> str:
    return xxh3_64_hexdigest((parent + "." + name).encode(errors="surrogatepass"))


def _term(found: object) -> float:
    """Equal values have equal terms, and the terms of numbers are in their order."""
    # Most strings begin as no number does, and a failed conversion is dear.
    is_text = type(found) is str and found[:1].isalpha() and found[:3].lower() != "inf"
    number = None if is_text else _as_number(found)
    if number is None or number != number:
        return xxh32_intdigest(found.encode(errors="replace")) if isinstance(found, str) else 0
    return math.copysign(_LARGEST, number) if math.isinf(number) else number
