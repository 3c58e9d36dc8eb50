"""The database functions. Each has its current text in one file, in `sql/functions/`.

Revisions change tables. A migration then installs the functions of the revision that it ends at.
The statements that this module returns run with the schema as the search path.
"""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from . import schema, tables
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

    def write(self, folder: Path) -> None:
        for place, texts in ((folder, self.shared), (folder / "per_partition", self.per_partition)):
            place.mkdir(parents=True, exist_ok=True)
            for name, text in texts.items():
                (place / f"{name}.sql").write_text(text + "\n", encoding="utf-8")


def _read_texts(folder: Path) -> dict[str, str]:
    return {
        path.stem: expand(path.read_text(encoding="utf-8")).strip()
        for path in sorted(folder.glob("*.sql"))
    }


CURRENT = Functions.read(FOLDER / "functions")


def installation(new: Functions, old: Functions) -> list[str]:
    """Put `new` in place of `old`, and bring them to the nodes and the roles.

    This holds up no saver, so it comes before the tables are locked and changed.
    """
    both = Functions(old.shared | new.shared, old.per_partition | new.per_partition)
    listing = filled("partition_functions", rows=_rows(new.per_partition))
    rows = _rows({"partition_functions": listing} | new.shared, quote="$shared$")
    return [
        "SET LOCAL check_function_bodies = off",  # They may name columns that are yet to come.
        filled("drop_retired_functions"),
        filled(
            "replace_functions", both, rows=rows, old_names=_array(old.shared | old.per_partition)
        ),
        filled("spread_functions_if_distributed", new),
        filled("share_functions_and_partitions", new),
    ]


def _rows(texts: dict[str, str], quote: str = "$definition$") -> str:
    return ",\n".join(f"('{name}', {quote}{text}{quote})" for name, text in texts.items())


def filled(name: str, functions: Functions = CURRENT, **values: str) -> str:
    """The statement of that name, with our lists and `values` in place of each `<word>`."""
    lists = {
        "shared": [*functions.shared, "partition_functions"],
        "per_partition": functions.per_partition,
        "delegated": _DELEGATED,
        "tables": (*tables.SETTINGS, *tables.DATA),
        "data_tables": tables.DATA,
        "distribution_columns": tables.DATA.values(),
        "settings_tables": tables.SETTINGS,
    }
    words = {word: _array(each) for word, each in lists.items()} | values
    words["migration_lock"] = str(schema.MIGRATION_LOCK_KEY)
    return re.sub(r"<(\w+)>", lambda word: words[word[1]], statement(name))


def dollar_quoted(text: str) -> str:
    """As an SQL string in which nothing is escaped, so that a script can be read."""
    tags = (f"$q{number}$" for number in itertools.count())
    tag = next(tag for tag in tags if (text + tag).index(tag) == len(text))
    return tag + text + tag


def _array(names: Iterable[str]) -> str:
    return "'{" + ",".join(names) + "}'::text[]"
