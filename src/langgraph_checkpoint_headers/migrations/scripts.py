"""Works out the statements that take a schema from one revision to another.

Every way of migrating runs these: Alembic, here or in an application, `setup()` and the command.
A revision does not reach the database itself. It hands its statements to `execute`.
"""

import re
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path

from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from ..errors import InvalidInputError
from ..postgres import functions, schema
from ..postgres.functions import filled
from . import framing

# Before the first revision. Revisions are numbered, and None stands for this among them.
BASE = "base"
_STATEMENT_END = re.compile(r";\n(?=\n\S|\Z)")
# To the downgrade of revision 0001, which is released and so is never edited.
_CORRECTIONS = {
    # Citus cannot run a query of no columns.
    "(SELECT FROM threads)": "(TABLE threads)",
    # In an application's project, this advice would remove the application's tables too.
    "alembic -x discard=true downgrade base": "checkpoint-headers downgrade base --discard",
}
_collected: ContextVar[list[str]] = ContextVar("statements")


def execute(statement: str) -> None:
    """For revisions: run one statement, with the schema as the search path."""
    try:
        _collected.get().append(statement)
    except LookupError:
        raise CommandError(
            f"The saver's revisions cannot be among your version_locations. {framing.POINTER}"
        ) from None


def execute_file(path: Path) -> None:
    """For revisions: run a file whose statements are set apart by a blank line."""
    for statement in _STATEMENT_END.split(path.read_text(encoding="utf-8")):
        if statement.strip():
            execute(statement.strip())


class History:
    """The revisions, oldest first."""

    def __init__(self, directory: ScriptDirectory | None = None) -> None:
        self._directory = directory or ScriptDirectory(Path(__file__).parent)
        self._modules = {each.revision: each.module for each in self._directory.walk_revisions()}
        self.revisions = sorted(self._modules)
        self.head = self.revisions[-1]

    def resolve(self, name: str | None) -> str | None:
        if name in (BASE, None):
            return None
        if name not in ("head", *self.revisions):
            raise InvalidInputError(
                f"This release knows no revision {name!r}. Give one of "
                f"{', '.join(map(repr, (BASE, *self.revisions, 'head')))}."
            )
        return self.head if name == "head" else name

    def upgrade(self, name: str, start: str | None, target: str | None) -> list[str]:
        """From the newest revision to itself, this installs the functions again."""
        steps = self._between(start, target)
        if not steps and not start == target == self.head:
            return []
        statements = [] if start else framing.creation(name)
        statements.append(_require_revision(start))
        for step in steps:
            statements += _collect(self._modules[step].upgrade)
        if target == self.head:
            statements += [filled("propagate_if_distributed"), *functions.installation(self.head)]
        return statements + _record(target)

    def downgrade(self, start: str | None, target: str | None, *, discard: bool) -> list[str]:
        """Alembic must be running, since revision 0001 asks it for `-x discard`."""
        steps = self._between(target, self.resolve(start))
        if not steps:
            return []
        statements = [_require_revision(start)]
        if discard and target is None:
            statements.append(filled("discard_data"))
        for step in reversed(steps):
            statements += _collect(self._modules[step].downgrade)
        for old, new in _CORRECTIONS.items():
            statements = [each.replace(old, new) for each in statements]
        return statements + _record(target)

    def downgrade_alone(self, start: str | None, target: str | None, *, discard: bool) -> list[str]:
        """As `downgrade`, for the command."""
        config = Config(cmd_opts=Namespace(x=[f"discard={str(discard).lower()}"]))
        with EnvironmentContext(config, self._directory):
            return self.downgrade(start, target, discard=discard)

    def _between(self, older: str | None, newer: str | None) -> list[str]:
        return [each for each in self.revisions if (older or "") < each <= (newer or "")]


def _collect(step: Callable[[], None]) -> Iterable[str]:
    statements = [filled("propagate_if_distributed")]
    token = _collected.set(statements)
    try:
        step()
    finally:
        _collected.reset(token)
    return statements


def _require_revision(start: str | None) -> str:
    return filled("require_revision", start=f"'{start or BASE}'")


def _record(revision: str | None) -> list[str]:
    if revision is None:
        return [f"DROP TABLE {schema.VERSION_TABLE}"]
    return [
        f"DELETE FROM {schema.VERSION_TABLE}",
        f"INSERT INTO {schema.VERSION_TABLE} VALUES ('{revision}')",
    ]
