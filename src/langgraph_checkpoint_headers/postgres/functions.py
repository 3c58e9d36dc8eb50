"""The database functions. Each has its current text in one file, in `sql/functions/`.

Revisions change tables. Whatever reaches the newest revision then installs these.
"""

from pathlib import Path

from .schema import REVISION
from .statements import FOLDER, expand, statement

_SHARED = FOLDER / "functions"
_PER_PARTITION = _SHARED / "per_partition"


def installation() -> list[str]:
    """The statements that install them, with the schema as the search path."""
    rows = ",\n".join(
        f"('{name}', $definition${text}$definition$)"
        for name, text in _definitions(_PER_PARTITION).items()
    )
    return [
        statement("before_functions"),
        statement("partition_functions").replace("<rows>", rows),
        *_definitions(_SHARED).values(),
        "SELECT specialize_functions(partition_key) FROM partitions",
        statement("after_functions").replace("<revision>", f"'{REVISION}'"),
    ]


def names() -> list[str]:
    """Of all but the copies that each partition has."""
    return [*_definitions(_SHARED), "partition_functions"]


def _definitions(folder: Path) -> dict[str, str]:
    return {
        path.stem: expand(path.read_text(encoding="utf-8")).strip()
        for path in sorted(folder.glob("*.sql"))
    }
