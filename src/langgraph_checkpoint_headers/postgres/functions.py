"""The database functions. Each has its current text in one file, in `sql/functions/`.

Revisions change tables. A migration then installs the functions of the revision that it ends at.
The statements that this module returns run with the schema as the search path.
"""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from . import tables
from .statements import FOLDER, expand, statement

# On Citus, a call of these runs whole on the node that has its thread.
_DELEGATED = ("read", "write")


class Functions(Struct, frozen=True):
    """The text of each function of one revision, by name."""

    shared: dict[str, str]
    per_partition: dict[str, str]
    """Each partition has a copy of these, whose name ends in its key."""

    @classmethod
    def read(cls, folder: Path) -> "Functions":
        return cls(_read_texts(folder), _read_texts(folder / "per_partition"))


def _read_texts(folder: Path) -> dict[str, str]:
    return {
        path.stem: expand(path.read_text(encoding="utf-8")).strip()
        for path in sorted(folder.glob("*.sql"))
    }


CURRENT = Functions.read(FOLDER / "functions")


def installation(revision: str, new: Functions, old: Functions) -> list[str]:
    """Put the functions of `revision` in place of `old`, and bring them to nodes and roles."""
    both = Functions(old.shared | new.shared, old.per_partition | new.per_partition)
    listing = filled("partition_functions", rows=_rows(new.per_partition))
    rows = _rows({"partition_functions": listing} | new.shared, quote="$shared$")
    return [
        filled("drop_retired_functions", both),
        filled("replace_functions", both, rows=rows),
        filled("spread_if_distributed", new),
        filled("share_rights", new),
        filled("record_installation", revision=f"'{revision}'"),
    ]


def _rows(texts: dict[str, str], quote: str = "$definition$") -> str:
    return ",\n".join(f"('{name}', {quote}{text}{quote})" for name, text in texts.items())


def filled(name: str, functions: Functions = CURRENT, **values: str) -> str:
    """The statement of that name, with our lists and `values` in place of each `<word>`."""
    lists = {
        "shared": [*functions.shared, "partition_functions"],
        "per_partition": functions.per_partition,
        "delegated": _DELEGATED,
        "data_tables": tables.DATA,
        "distribution_columns": tables.DATA.values(),
        "settings_tables": tables.SETTINGS,
    }
    text = statement(name)
    for word, value in ({word: _array(each) for word, each in lists.items()} | values).items():
        text = text.replace(f"<{word}>", value)
    return text


def _array(names: Iterable[str]) -> str:
    return "'{" + ",".join(names) + "}'::text[]"
