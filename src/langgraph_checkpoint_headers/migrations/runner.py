"""Runs a migration on the connection of an Alembic that is under way, or adds it to its script."""

import logging
import os
import time
from collections.abc import Callable, Iterable
from functools import cache

from alembic import context, op
from alembic.runtime.migration import MigrationContext
from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError

from ..errors import HeaderSaverError, UsageError
from ..postgres import schema
from ..postgres.statements import text_of
from . import framing, waiting
from .scripts import History
from .upgrading import is_alembic_migrating

# An application's env.py silences every logger that its alembic.ini does not name.
logger = logging.getLogger("alembic")
# Takes the revision that the schema is at, and returns the one to take it to.
_FindTarget = Callable[[str | None], str | None]


def run_in_revision(
    target: str, name: str | None, start: str | None, timeout: float, *, is_upgrade: bool
) -> None:
    if not is_alembic_migrating():
        raise UsageError(
            "This runs inside a revision of your Alembic project. Elsewhere, use `saver.setup()` "
            "or the command `checkpoint-headers`."
        )
    try:
        history = History()
        revision = history.resolve(target)
        start = start or (None if is_upgrade else "head")
        runner = Runner(op.get_context(), history, schema_name(name))
        runner.migrate(lambda _: revision, start, timeout, is_upgrade=is_upgrade)
    except HeaderSaverError as error:
        raise CommandError(str(error)) from None


def schema_name(given: str | None) -> str:
    if given is not None:
        return given
    return os.environ.get(schema.ENVIRONMENT_VARIABLE) or schema.DEFAULT


class _BusyError(Exception):
    """An attempt has failed. The message names whoever was in the way."""


class Runner:
    def __init__(self, running: MigrationContext, history: History, name: str) -> None:
        self._running, self._history, self._name = running, history, name

    def migrate(
        self,
        find_target: _FindTarget,
        offline_start: str | None,
        timeout: float,
        *,
        is_upgrade: bool,
    ) -> None:
        patience = waiting.Patience(timeout)

        @cache
        def write(found: schema.Found) -> list[str]:
            target = find_target(found.revision)
            if not is_upgrade:
                # The same words as revision 0001 takes.
                discard = context.get_x_argument(True).get("discard") in ("true", "yes", "1")
                return self._history.downgrade(found.revision, target, discard=discard)
            if found.revision == target and found.has_functions:
                return []
            return self._history.upgrade(self._name, found.revision, target)

        self.send(framing.opening(self._name))
        if not self._running.as_sql:
            self._attempt_until_done(write, patience)
        elif statements := write(schema.Found(self._history.resolve(offline_start))):
            self.send([patience.script(statements)])
        self.send(framing.closing())

    def _attempt_until_done(
        self, write: Callable[[schema.Found], list[str]], patience: waiting.Patience
    ) -> None:
        """To roll back to the savepoint frees our locks, and keeps the application's own work."""
        self.send(["SAVEPOINT checkpoint_headers"])
        while True:
            try:
                self.send([waiting.TAKE_TURN])
                if statements := write(self._inspect()):
                    self.send([waiting.attempt(statements)])
                else:
                    self.send(["ROLLBACK TO checkpoint_headers"])
                break
            except _BusyError as error:
                self.send(["ROLLBACK TO checkpoint_headers"])
                patience.note_failure(str(error), logger)
            time.sleep(waiting.PAUSE)
        self.send(["RELEASE checkpoint_headers"])

    def _inspect(self) -> schema.Found:
        exists = f"SELECT 1 FROM to_regclass('{schema.VERSION_TABLE}') v, to_regclass('settings') s"
        if self._fetch(f"{exists} WHERE v IS NOT NULL AND s IS NOT NULL"):
            for row in self._fetch(text_of("read_revision", self._name)):
                return schema.Found.of_row(row, self._name)
        return schema.Found()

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
            # The asyncpg dialect puts the name of a class before the driver's own error.
            cause = getattr(error.orig, "__cause__", None) or error.orig
            message = str(cause).partition("\n")[0]
            # psycopg 2 has its own name for the code.
            if waiting.BUSY in (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None)):
                raise _BusyError(message) from error
            raise CommandError(message) from error
        return list(map(dict, result.mappings())) if result.returns_rows else []
