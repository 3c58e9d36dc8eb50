"""The database functions. Each has its current text in one file, in `sql/functions/`.

Revisions change tables. A migration then installs the functions of the revision that it ends at.
The statements that this module returns run with the schema as the search path.
"""

import itertools
from pathlib import Path

from msgspec import Struct

from .statements import FOLDER, as_array, fill, text_of


class Functions(Struct, frozen=True):
    """The text of each function of one revision, by name."""

    shared: dict[str, str]
    per_partition: dict[str, str]
    """Each partition has a copy of these, whose name ends in its key."""

    @classmethod
    def read(cls, folder: Path) -> Functions:
        return cls(_read_texts(folder), _read_texts(folder / "per_partition"))

    @property
    def names(self) -> str:
        """A query for their names, with those of each partition's copies."""
        shared = as_array([*self.shared, "partition_functions"])
        return text_of(
            "names_with_copies", shared=shared, per_partition=as_array(self.per_partition)
        )

    def write(self, folder: Path) -> None:
        for place, texts in ((folder, self.shared), (folder / "per_partition", self.per_partition)):
            place.mkdir(parents=True, exist_ok=True)
            for name, text in texts.items():
                (place / f"{name}.sql").write_text(text + "\n", encoding="utf-8")


def _read_texts(folder: Path) -> dict[str, str]:
    # The function `specialize_functions` puts in the partition, when it makes a copy.
    return {
        path.stem: fill(path.read_text(encoding="utf-8"), partition="{partition}").strip()
        for path in sorted(folder.glob("*.sql"))
    }


CURRENT = Functions.read(FOLDER / "functions")


def installation(new: Functions, old: Functions) -> list[str]:
    """Put `new` in place of `old`, and bring them to the nodes and the roles.

    This holds up no saver, so it comes before the tables are locked and changed.
    """
    both = Functions(old.shared | new.shared, old.per_partition | new.per_partition)
    listing = text_of("partition_functions", rows=_rows(new.per_partition))
    rows = _rows({"partition_functions": listing} | new.shared, quote="$shared$")
    return [
        "SET LOCAL check_function_bodies = off",  # They may name columns that are yet to come.
        text_of("drop_retired_functions"),
        text_of(
            "replace_functions",
            function_names=both.names,
            rows=rows,
            old_names=as_array(old.shared | old.per_partition),
        ),
        text_of("spread_functions_if_distributed", function_names=new.names),
        text_of("share_functions_and_partitions", function_names=new.names),
    ]


def _rows(texts: dict[str, str], quote: str = "$definition$") -> str:
    return ",\n".join(f"('{name}', {quote}{text}{quote})" for name, text in texts.items())


def dollar_quoted(text: str) -> str:
    """As an SQL string in which nothing is escaped, so that a script can be read."""
    tags = (f"$q{number}$" for number in itertools.count())
    tag = next(tag for tag in tags if (text + tag).index(tag) == len(text))
    return tag + text + tag
