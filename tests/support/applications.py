"""An application's own Alembic project, as `alembic init` makes it."""

import re
import subprocess
import textwrap

from tests.support.programs import run_python

_REVISION = """
from alembic import op
from langgraph_checkpoint_headers import migrations

revision, down_revision = {revision!r}, {previous!r}

def upgrade():
{upgrade}

def downgrade():
{downgrade}
"""


class Project:
    def __init__(self, folder, url, driver="psycopg", python=None):
        self.folder, self._python, self._head = folder, python, None
        self.alembic("init", "--template", "async" if driver == "asyncpg" else "generic", "history")
        self.configure("sqlalchemy.url", url.replace("postgresql:", f"postgresql+{driver}:"))

    def configure(self, name, value):
        ini = self.folder / "alembic.ini"
        setting = f"{name} = {value}"
        ini.write_text(re.sub(rf"^(# )?{name} =.*", setting, ini.read_text(), count=1, flags=re.M))

    def add(self, name, upgrade, downgrade="pass"):
        bodies = {"upgrade": upgrade, "downgrade": downgrade}
        bodies = {key: textwrap.indent(text, "    ") for key, text in bodies.items()}
        text = _REVISION.format(revision=name, previous=self._head, **bodies)
        (self.folder / f"history/versions/{name}.py").write_text(text)
        self._head = name

    def alembic(self, *arguments, fails=False):
        if self._python:
            program = [self._python, "-m", "alembic", *arguments]
            done = subprocess.run(program, cwd=self.folder, capture_output=True, text=True)
        else:
            done = run_python(["-m", "alembic", *arguments], self.folder)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr if fails else done.stdout
