"""The schema's name and revision."""

from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from ..errors import InvalidInputError, SchemaError
from ..limits import check_text
from .driver_errors import MIGRATE

DEFAULT = "checkpoint_headers"
ENVIRONMENT_VARIABLE = "CHECKPOINT_HEADERS_SCHEMA"
# The revision that this release needs. Revisions are numbered, so they sort by age.
REVISION = "0003"
# Not "alembic_version", so that the schema can be one that an application's history uses too.
VERSION_TABLE = "checkpoint_headers_version"
# Held until commit. The number is arbitrary.
MIGRATION_LOCK_KEY = 7305113297521734771
MIGRATION_LOCK = f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK_KEY})"


def quote(name: str) -> str:
    check_text("The schema name", name, 63)
    if not name or not name.isprintable() or name.startswith("pg_") or name == "$user":
        raise InvalidInputError(f"PostgreSQL reserves, or cannot use, the schema name {name!r}.")
    return '"' + name.replace('"', '""') + '"'


class _Queryable(Protocol):
    async def fetch(self, name: str, /, **arguments: Any) -> list[Any]: ...


class Found(Struct, frozen=True):
    """How a schema stands."""

    revision: str | None = None
    is_renamed: bool = False
    """Whether its functions still look for their tables under an earlier name."""
    has_functions: bool = False
    """False also while an upgrade has stopped short of its release's newest revision."""

    @classmethod
    def of_row(cls, row: Mapping[Any, Any], name: str) -> Found:
        """`row` comes from the statement `read_revision`."""
        installed_in = row["installed_in"]
        return cls(row["version_num"], installed_in not in (None, name), installed_in == name)

    @property
    def needs_upgrade(self) -> bool:
        return self.revision is None or self.revision < REVISION or not self.has_functions


async def inspect(source: _Queryable, name: str) -> Found:
    """Raises if the schema has left this release behind."""
    for table in (VERSION_TABLE, "settings"):
        if not await source.fetch("find_table", schema=name, table=table):
            return Found()
    for row in await source.fetch("read_revision"):
        found = Found.of_row(row, name)
        if row["oldest_saver"] > REVISION or (
            found.needs_upgrade and row["version_num"] > REVISION
        ):
            raise SchemaError(
                f"Schema {name!r} is at revision {found.revision}, which this release cannot "
                "run on. Run `pip install --upgrade langgraph-checkpoint-headers`."
            )
        return found
    return Found()


async def check(source: _Queryable, name: str) -> None:
    require_current(await inspect(source, name), name)


def require_current(found: Found, name: str) -> None:
    if found.is_renamed:
        raise SchemaError(f"Schema {name!r} has been renamed since its last upgrade. {MIGRATE}")
    if found.needs_upgrade:
        state = f"at revision {found.revision}" if found.revision else "not migrated"
        state = "without its functions" if found.revision == REVISION else state
        raise SchemaError(
            f"Schema {name!r} is {state}, and this release needs revision {REVISION}. {MIGRATE}"
        )
