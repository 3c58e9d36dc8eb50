"""The database functions. Each has its current text in one file, in `sql/functions/`.

Revisions change tables. Whatever reaches the newest revision then installs these. The statements
that this module returns run with the schema as the search path.
"""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from . import tables
from .statements import FOLDER, expand, statement


def _definitions(folder: Path) -> dict[str, str]:
    return {
        path.stem: expand(path.read_text(encoding="utf-8")).strip()
        for path in sorted(folder.glob("*.sql"))
    }


_SHARED = _definitions(FOLDER / "functions")
_PER_PARTITION = _definitions(FOLDER / "functions/per_partition")
# On Citus, a call of these runs whole on the node that has its thread.
_DELEGATED = ("read", "write")


class Names(Struct, frozen=True):
    """The functions of one revision."""

    shared: list[str]
    per_partition: list[str]
    """Each partition has a copy of these, whose name ends in its key."""


def current() -> Names:
    return Names([*_SHARED, "partition_functions"], [*_PER_PARTITION])


def installation(revision: str) -> list[str]:
    rows = ",\n".join(
        f"('{name}', $definition${text}$definition$)" for name, text in _PER_PARTITION.items()
    )
    return [
        filled("hold_up_savers"),
        filled("partition_functions", rows=rows),
        *_SHARED.values(),
        *completion(current()),
        filled("record_installation", revision=f"'{revision}'"),
    ]


def completion(names: Names) -> list[str]:
    """Once shared functions exist: copy the others, and bring all to the nodes and the roles."""
    return [
        filled("specialize_everywhere"),
        filled("spread_if_distributed", names),
        filled("share_rights", names),
    ]


def filled(name: str, names: Names | None = None, **values: str) -> str:
    """The statement of that name, with our lists and `values` in place of each `<word>`."""
    names = names or current()
    lists = {
        "shared": names.shared,
        "per_partition": names.per_partition,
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
