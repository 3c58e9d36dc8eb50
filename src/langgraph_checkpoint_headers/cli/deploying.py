"""The commands that change the schema, and who may use it."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated

import typer

from ..errors import InvalidInputError
from ..maintenance import citus
from ..migrations import framing, grants, upgrading, waiting
from ..postgres import schema as schemas
from . import arguments
from .app import Invocation, Json, Schema, Url, app, command, invoke, reporting_errors

_Sql = Annotated[bool, typer.Option("--sql", help="Print the SQL, and run nothing.")]
_Start = Annotated[str | None, typer.Option("--from", help="With --sql: the database's revision.")]
_Timeout = Annotated[
    timedelta | None,
    arguments.duration_option("How long to wait for other transactions. The default is 10min."),
]


@app.command()
def upgrade(
    sql: _Sql = False,
    start: _Start = None,
    timeout: _Timeout = None,
    url: Url = None,
    schema: Schema = schemas.DEFAULT,
    as_json: Json = False,
) -> None:
    """Create the schema, or migrate it to this release."""

    def write() -> list[str]:
        from ..migrations.scripts import History  # Alembic is slow to load.

        history = History()
        return history.upgrade(schema, history.resolve(start), history.head)

    async def run(invocation: Invocation) -> None:
        before = await upgrading.upgrade(invocation.saver.scope.database, _seconds(timeout))
        _report(invocation, before, max(before or "", schemas.REVISION))

    _check_start(sql, start)
    if sql:
        _print(schema, write, timeout)
    else:
        invoke(run, url, schema, as_json)


@app.command()
def downgrade(
    revision: Annotated[str, typer.Argument(help="Such as 0002, or base to remove everything.")],
    discard: Annotated[
        bool, typer.Option("--discard", help="With base: destroy all that is stored.")
    ] = False,
    sql: _Sql = False,
    start: _Start = None,
    timeout: _Timeout = None,
    url: Url = None,
    schema: Schema = schemas.DEFAULT,
    as_json: Json = False,
) -> None:
    """Take the schema back to an earlier revision. Refuses where that would lose data."""

    def write() -> list[str]:
        from ..migrations.scripts import History

        history = History()
        ends = history.resolve(start or "head"), history.resolve(revision)
        return history.downgrade_alone(*ends, discard=discard)

    async def run(invocation: Invocation) -> None:
        database = invocation.saver.scope.database
        ends = await upgrading.downgrade(
            database, revision, discard=discard, timeout=_seconds(timeout)
        )
        _report(invocation, *ends)

    with reporting_errors():
        if discard and revision != "base":
            raise InvalidInputError("--discard goes only with `downgrade base`.")
    _check_start(sql, start)
    if sql:
        _print(schema, write, timeout)
    else:
        invoke(run, url, schema, as_json)


@app.command()
def grant(
    role: str,
    maintain: Annotated[
        bool, typer.Option("--maintain", help="Also let it make and drop partitions.")
    ] = False,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Only let it read, as backups and monitoring do.")
    ] = False,
    sql: _Sql = False,
    timeout: _Timeout = None,
    url: Url = None,
    schema: Schema = schemas.DEFAULT,
    as_json: Json = False,
) -> None:
    """Give a role what a saver needs, now and after later upgrades."""

    def write() -> list[str]:
        return grants.statements(schema, role, may_maintain=maintain, is_read_only=read_only)

    def write_if_current(found: schemas.Found) -> list[str]:
        schemas.require_current(found, schema)
        return write()

    async def run(invocation: Invocation) -> None:
        await upgrading.change(invocation.saver.scope.database, write_if_current, _seconds(timeout))
        invocation.output.data(
            {"schema": schema, "role": role, "may_maintain": maintain, "read_only": read_only}
        )
        work = "run agents and maintenance on" if maintain else "run agents on"
        work = "read and back up" if read_only else work
        invocation.output.line(f"Role {role} may {work} schema {schema}.")

    if sql:
        _print(schema, write, timeout)
    else:
        invoke(run, url, schema, as_json)


@command("distribute", without=("tenant", "serde"))
async def distribute(invocation: Invocation) -> None:
    """Spread the schema over the workers of a Citus cluster."""
    is_new = await citus.distribute(invocation.saver.scope.database)
    invocation.output.data({"changed": is_new})
    invocation.output.line(f"The schema {'is now' if is_new else 'was already'} distributed.")


def _check_start(sql: bool, start: str | None) -> None:
    """Whoever forgot --sql wanted a script to review, and not the migration itself."""
    with reporting_errors():
        if start is not None and not sql:
            raise InvalidInputError("--from goes only with --sql.")


def _seconds(timeout: timedelta | None) -> float:
    return waiting.DEFAULT_TIMEOUT if timeout is None else timeout.total_seconds()


def _print(name: str, write: Callable[[], list[str]], timeout: timedelta | None) -> None:
    with reporting_errors():
        print(framing.standalone(name, write(), _seconds(timeout)))


def _report(invocation: Invocation, before: str | None, after: str | None) -> None:
    name = invocation.saver.scope.database.schema
    invocation.output.data({"schema": name, "before": before, "revision": after})
    state = "was already at" if before == after else "is now at"
    invocation.output.line(f"Schema {name} {state} revision {after or 'base'}.")
