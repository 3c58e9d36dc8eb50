"""The commands that change the schema, and who may use it."""

from collections.abc import Callable
from typing import Annotated

import typer

from ..errors import InvalidInputError
from ..maintenance import citus
from ..migrations import framing, grants, upgrading
from ..postgres import schema as schemas
from ..postgres.database import Transaction
from .app import Invocation, Json, Schema, Url, app, command, invoke, reporting_errors

_Sql = Annotated[bool, typer.Option("--sql", help="Print the SQL, and run nothing.")]
_Start = Annotated[str | None, typer.Option("--from", help="With --sql: the database's revision.")]


@app.command()
def upgrade(
    sql: _Sql = False,
    start: _Start = None,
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
        before = await upgrading.upgrade(invocation.saver.scope.database)
        _report(invocation, before, max(before or "", schemas.REVISION))

    _check_start(sql, start)
    if sql:
        _print(schema, write)
    else:
        invoke(run, url, schema, as_json)


@app.command()
def downgrade(
    revision: Annotated[str, typer.Argument(help="Such as 0001, or base to remove everything.")],
    discard: Annotated[
        bool, typer.Option("--discard", help="With base: destroy all that is stored.")
    ] = False,
    sql: _Sql = False,
    start: _Start = None,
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
        _report(invocation, *await upgrading.downgrade(database, revision, discard=discard))

    with reporting_errors():
        if discard and revision != "base":
            raise InvalidInputError("--discard goes only with `downgrade base`.")
    _check_start(sql, start)
    if sql:
        _print(schema, write)
    else:
        invoke(run, url, schema, as_json)


@app.command()
def grant(
    role: str,
    maintain: Annotated[
        bool, typer.Option("--maintain", help="Also let it make and drop partitions.")
    ] = False,
    sql: _Sql = False,
    url: Url = None,
    schema: Schema = schemas.DEFAULT,
    as_json: Json = False,
) -> None:
    """Give an application's role what a saver needs, now and after later upgrades."""

    def write() -> list[str]:
        return grants.statements(schema, role, may_maintain=maintain)

    async def give(transaction: Transaction) -> None:
        await transaction.execute(schemas.MIGRATION_LOCK)
        await schemas.check(transaction, schema)
        await framing.run(transaction, write())

    async def run(invocation: Invocation) -> None:
        await invocation.saver.scope.database.transact(give, needs_schema=False)
        invocation.output.data({"schema": schema, "role": role, "may_maintain": maintain})
        work = "run agents and maintenance" if maintain else "run agents"
        invocation.output.line(f"Role {role} may {work} on schema {schema}.")

    if sql:
        _print(schema, write)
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


def _print(name: str, write: Callable[[], list[str]]) -> None:
    with reporting_errors():
        print(framing.standalone(name, write()))


def _report(invocation: Invocation, before: str | None, after: str | None) -> None:
    name = invocation.saver.scope.database.schema
    invocation.output.data({"schema": name, "before": before, "revision": after})
    state = "was already at" if before == after else "is now at"
    invocation.output.line(f"Schema {name} {state} revision {after or 'base'}.")
