"""Works out the statements that take a schema from one revision to another.

Every way of migrating runs these: Alembic, here or in an application, `setup()` and the command.
A revision does not reach the database itself. It hands its statements to `execute`.
"""

import re
from argparse import Namespace
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from ..errors import InvalidInputError
from ..postgres import functions, schema
from ..postgres.functions import Functions
from ..postgres.statements import text_of
from . import framing

# Before the first revision. Revisions are numbered, and None stands for this among them.
BASE = "base"
_STATEMENT_END = re.compile(r";\n(?=\n\S|\Z)")
# Revision 0001 makes its own functions. It and this one lock tables themselves, and shut older
# savers out. Every later one only holds changes that running savers survive.
_FIRST_WITH_FUNCTIONS = "0002"
_PROPAGATE = text_of("propagate_if_distributed")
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
        """From a revision to itself, this installs the functions again."""
        steps = self._between(start, target)
        installs_functions = (target or "") >= _FIRST_WITH_FUNCTIONS
        if not steps and not (start == target and installs_functions):
            return []
        statements = [] if start else framing.creation(name)
        statements += self._preparation(start)
        for step in steps:
            if step <= _FIRST_WITH_FUNCTIONS:
                statements += [*self.emitted(step, "upgrade"), _PROPAGATE]
        if target and installs_functions:
            later = [step for step in steps if step > _FIRST_WITH_FUNCTIONS]
            changes = [each for step in later for each in self.emitted(step, "upgrade")]
            statements += self._under_running_savers(start, target, changes)
        return statements + _record(target)

    def downgrade(self, start: str | None, target: str | None, *, discard: bool) -> list[str]:
        """Alembic must be running, since revision 0001 asks it for `-x discard`."""
        steps = self._between(target, self.resolve(start))[::-1]
        if not steps:
            return []
        statements = self._preparation(start)
        if discard and target is None:
            statements += [text_of("hold_up_savers"), text_of("discard_data")]
        if later := [step for step in steps if step > _FIRST_WITH_FUNCTIONS]:
            changes = [each for step in later for each in self.emitted(step, "downgrade")]
            reached = self._modules[later[-1]].down_revision
            statements += self._under_running_savers(start, reached, changes)
        if earlier := steps[len(later) :]:
            statements += [text_of("hold_up_savers"), text_of("drop_retired_functions")]
            statements += [each for step in earlier for each in self.emitted(step, "downgrade")]
        return statements + _record(target)

    def downgrade_alone(self, start: str | None, target: str | None, *, discard: bool) -> list[str]:
        """As `downgrade`, for the command."""
        with self.without_alembic(discard=discard):
            return self.downgrade(start, target, discard=discard)

    def without_alembic(self, *, discard: bool) -> EnvironmentContext:
        """Stands in for the command `alembic`, which revision 0001 asks for `-x discard`."""
        config = Config(cmd_opts=Namespace(x=[f"discard={str(discard).lower()}"]))
        return EnvironmentContext(config, self._directory)

    def emitted(self, revision: str, direction: Literal["upgrade", "downgrade"]) -> list[str]:
        """What the revision itself hands to `execute`."""
        statements: list[str] = []
        token = _collected.set(statements)
        try:
            getattr(self._modules[revision], direction)()
        finally:
            _collected.reset(token)
        return statements

    def functions_of(self, revision: str | None) -> Functions:
        """The newest revision has today's. Each earlier one keeps a copy of its own."""
        if revision == self.head:
            return functions.CURRENT
        return Functions.read(self.functions_folder(revision)) if revision else Functions({}, {})

    def functions_folder(self, revision: str) -> Path:
        return Path(str(self._modules[revision].__file__)).with_name(revision) / "functions"

    def _preparation(self, start: str | None) -> list[str]:
        statements = [text_of("require_revision", start=f"'{start or BASE}'"), _PROPAGATE]
        if start is None:
            return statements
        return [
            text_of("require_owner", function_names=self.functions_of(start).names),
            # The owner, too, since the copies of functions are made with its rights.
            text_of("require_right_to_create", role=text_of("owner")),
            *statements,
            text_of("refuse_long_transactions"),
            text_of("hold_up_maintenance"),
        ]

    def _under_running_savers(self, start: str | None, end: str, changes: list[str]) -> list[str]:
        """All whose time grows with the partitions is done before savers are held up."""
        new = self.functions_of(end)
        return [
            *functions.installation(new, self.functions_of(start)),
            text_of("hold_up_savers"),
            *changes,
            text_of("hand_over_tables"),
            text_of("spread_tables_if_distributed"),
            text_of("share_tables"),
            text_of("record_installation", new_revision=f"'{end}'"),
        ]

    def _between(self, older: str | None, newer: str | None) -> list[str]:
        return [each for each in self.revisions if (older or "") < each <= (newer or "")]


def _record(revision: str | None) -> list[str]:
    if revision is None:
        return [f"DROP TABLE {schema.VERSION_TABLE}"]
    return [
        f"DELETE FROM {schema.VERSION_TABLE}",
        f"INSERT INTO {schema.VERSION_TABLE} VALUES ('{revision}')",
    ]
