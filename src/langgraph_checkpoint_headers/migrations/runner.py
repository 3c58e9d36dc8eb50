"""Runs a migration on the connection of an Alembic that is under way, or adds it to its script."""

import os
from collections.abc import Iterable

from alembic import context, op
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError

from ..errors import HeaderSaverError, UsageError
from ..postgres import schema
from ..postgres.statements import statement
from . import framing
from .scripts import History
from .upgrading import is_alembic_migrating


def run_in_revision(target: str, name: str | None, start: str | None, *, is_upgrade: bool) -> None:
    if not is_alembic_migrating():
        raise UsageError(
            "This runs inside a revision of your Alembic project. Elsewhere, use `saver.setup()` "
            "or the command `checkpoint-headers`."
        )
    try:
        history = History()
        revision = history.resolve(target)
        runner = Runner(op.get_context(), history, schema_name(name))
        found = runner.open(start or (None if is_upgrade else "head"))
        runner.finish(found, revision, is_upgrade=is_upgrade)
    except HeaderSaverError as error:
        raise CommandError(str(error)) from None


def schema_name(given: str | None) -> str:
    if given is not None:
        return given
    return os.environ.get(schema.ENVIRONMENT_VARIABLE) or schema.DEFAULT


class Runner:
    def __init__(self, running: MigrationContext, history: History, name: str) -> None:
        self._running, self._history, self._name = running, history, name

    def open(self, offline_start: str | None) -> schema.Found:
        """Take the migration lock, and return how the schema stands."""
        self.send(framing.opening(self._name))
        if self._running.as_sql:
            return schema.Found(self._history.resolve(offline_start))
        exists = f"SELECT 1 FROM to_regclass('{schema.VERSION_TABLE}') v, to_regclass('settings') s"
        if self._fetch(f"{exists} WHERE v IS NOT NULL AND s IS NOT NULL"):
            for row in self._fetch(statement("read_revision", self._name)):
                return schema.Found.of_row(row, self._name)
        return schema.Found()

    def finish(self, found: schema.Found, target: str | None, *, is_upgrade: bool) -> None:
        if not is_upgrade:
            # The same words as revision 0001 takes.
            discard = context.get_x_argument(True).get("discard") in ("true", "yes", "1")
            self.send(self._history.downgrade(found.revision, target, discard=discard))
        elif found.revision != target or not found.has_functions:
            self.send(self._history.upgrade(self._name, found.revision, target))
        self.send(framing.closing())

    def send(self, statements: Iterable[str]) -> None:
        for each in statements:
            if self._running.as_sql:
                self._running.impl.static_output(f"{each};")
            else:
                self._fetch(each)

    def _fetch(self, sql: str) -> list[dict[str, object]]:
        connection = self._running.connection
        assert connection is not None
        try:
            # With no parameters, no driver takes a % or a : for one.
            result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
        except DBAPIError as error:
            raise CommandError(str(error.orig).partition("\n")[0]) from error
        return list(map(dict, result.mappings())) if result.returns_rows else []
