"""The statements in `sql/`, found by name.

In their text, `$name` is an argument, whose value travels apart from the SQL. `{name}` is a part,
which is SQL that is put in its place: what the caller gives under that name, or else the
statement or the constant of that name. `{schema}` is the schema as an identifier, and
`{schema_name}` as a string.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from . import schema, tables
from .arguments import WriteArguments

FOLDER = Path(__file__).with_name("sql")
_HEADING = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_PART = re.compile(r"\{([a-z_]+)}")
# Neither the tag of a quote, such as $rows$, nor the %1$s of a format.
_ARGUMENT = re.compile(r"(?<!\w)\$([a-z_]+)(?![\w$])")


class Statement(Struct, frozen=True):
    text: str
    """With `$1` for the first of `names`, and so on."""
    names: tuple[str, ...]

    def values(self, arguments: Mapping[str, object]) -> list[object]:
        """The arguments in the order that `text` takes them."""
        assert len(arguments) == len(self.names), f"It takes {self.names}, not {[*arguments]}."
        return [arguments[name] for name in self.names]

    def bind(self, **arguments: object) -> tuple[Any, ...]:
        """The text and then the values, as a driver takes them."""
        return self.text, *self.values(arguments)


@cache
def statement(name: str, schema_name: str = schema.DEFAULT, /, **parts: object) -> Statement:
    numbers: dict[str, int] = {}
    # The schema goes in last, since its name may look like an argument.
    text = _ARGUMENT.sub(
        lambda found: f"${numbers.setdefault(found[1], len(numbers) + 1)}",
        fill(_TEXTS[name], schema="{schema}", schema_name="{schema_name}", **parts),
    )
    return Statement(fill(text, **_forms_of(schema_name)), tuple(numbers))


def text_of(name: str, schema_name: str = schema.DEFAULT, /, **parts: object) -> str:
    """A statement that takes no arguments. Its parts may hold any text, such as a role's name."""
    return fill(_TEXTS[name], **_forms_of(schema_name), **parts)


def fill(text: str, /, **parts: object) -> str:
    """Put in each part. Those that are given go in as they are, and are not searched for more."""

    def part(found: re.Match[str]) -> str:
        name = found[1]
        return str(parts[name]) if name in parts else fill(_TEXTS[name], **parts)

    return _PART.sub(part, text)


def as_array(names: Iterable[str]) -> str:
    return f"ARRAY[{', '.join(map(repr, names))}]::text[]"


def _forms_of(schema_name: str) -> dict[str, str]:
    escaped = schema_name.replace("\\", "\\\\").replace("'", "''")
    return {"schema": schema.quote(schema_name), "schema_name": f"E'{escaped}'"}


def _read_texts() -> dict[str, str]:
    texts = {
        "revision": f"'{schema.REVISION}'",
        "migration_lock": str(schema.MIGRATION_LOCK_KEY),
        "write_arguments": ", ".join(f"{n} => ${n}" for n in WriteArguments.__struct_fields__),
        "tables": as_array((*tables.SETTINGS, *tables.DATA)),
        "data_tables": as_array(tables.DATA),
        "distribution_columns": as_array(tables.DATA.values()),
        "settings_tables": as_array(tables.SETTINGS),
    }
    for path in FOLDER.glob("*.sql"):
        _, *sections = _HEADING.split(path.read_text(encoding="utf-8"))
        for name, text in zip(sections[::2], sections[1::2], strict=True):
            assert name not in texts, f"{path.name} defines the statement {name} a second time."
            texts[name] = re.sub(r"^\s*--.*\n", "", text, flags=re.MULTILINE).strip()
    return texts


# At import: `langgraph dev` raises if a file is read on its event loop.
_TEXTS = _read_texts()
