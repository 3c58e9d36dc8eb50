"""Add to the tables, in ways that savers of 0002 do not notice."""

from pathlib import Path

from langgraph_checkpoint_headers.migrations.environment import execute_file

revision = "0003"
down_revision = "0002"

_SQL = Path(__file__).with_name(revision)
# Each has a file beside it that undoes it.
_PARTS = sorted(path.stem.removesuffix("_down") for path in _SQL.glob("*_down.sql"))


def upgrade() -> None:
    for part in _PARTS:
        execute_file(_SQL / f"{part}.sql")


def downgrade() -> None:
    for part in reversed(_PARTS):
        execute_file(_SQL / f"{part}_down.sql")
