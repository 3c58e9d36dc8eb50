"""The statements in `sql/`, found by name."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

FOLDER = Path(__file__).with_name("sql")
_HEADING = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_INCLUDE = re.compile(r"\{(?!schema}|partition})(\w+)}")


@cache
def _texts() -> dict[str, str]:
    texts: dict[str, str] = {}
    for path in FOLDER.glob("*.sql"):
        _, *parts = _HEADING.split(path.read_text(encoding="utf-8"))
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            texts[name] = re.sub(r"^\s*--.*\n", "", text, flags=re.MULTILINE).strip()
    return texts


@cache
def statement(name: str, quoted_schema: str = "") -> str:
    """In a statement, `{schema}` is the schema and `{other}` is the statement of that name."""
    return expand(_texts()[name]).replace("{schema}", quoted_schema)


def expand(text: str) -> str:
    return _INCLUDE.sub(lambda include: expand(_texts()[include[1]]), text)


def as_json(argument: object) -> str:
    return msgspec.json.encode(argument).decode()


def as_texts(numbers: Iterable[int]) -> list[str]:
    """The distinct ones. asyncpg would look up the type of a bigint array on each connection."""
    return list(map(str, set(numbers)))
