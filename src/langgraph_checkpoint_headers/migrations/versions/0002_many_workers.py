"""Change the tables for many workers and every shape of agent. Savers of 0001 are shut out."""

from pathlib import Path

from langgraph_checkpoint_headers.migrations.environment import execute, execute_file
from langgraph_checkpoint_headers.postgres import functions

revision = "0002"
down_revision = "0001"

_SQL = Path(__file__).with_name(revision)
# Each has a file beside it that undoes it.
_PARTS = sorted(path.stem.removesuffix("_down") for path in _SQL.glob("*_down.sql"))
_FILES_OF_0001 = [
    path
    for path in sorted(_SQL.with_name(down_revision).glob("*.sql"))
    if path.stem not in ("tables", "first_partitions")
]
_FUNCTIONS_OF_0001 = functions.Names(
    shared=[path.stem for path in _FILES_OF_0001],
    per_partition=[path.stem[:-2] for path in _FILES_OF_0001 if path.stem.endswith("_0")],
)
# These are replaced in place, so that the roles which may call them still may.
_GRANTED = {"attach_partition", "drop_partition", "specialize_functions"}


def upgrade() -> None:
    _wait_for_savers()
    _drop(_FUNCTIONS_OF_0001)
    for part in _PARTS:
        execute_file(_SQL / f"{part}.sql")


def downgrade() -> None:
    _wait_for_savers()
    _drop(functions.current())
    for part in reversed(_PARTS):
        execute_file(_SQL / f"{part}_down.sql")
    for path in _FILES_OF_0001:
        text = path.read_text(encoding="utf-8")
        execute(text.replace("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION").strip())
    for statement in functions.completion(_FUNCTIONS_OF_0001):
        execute(statement)


def _wait_for_savers() -> None:
    """In the order in which savers lock them. A partition that is being made is waited for too."""
    execute("LOCK settings, threads, blobs, headers, transcripts, writes")


def _drop(names: functions.Names) -> None:
    shared = [name for name in names.shared if name not in _GRANTED]
    execute(functions.filled("drop_functions", functions.Names(shared, names.per_partition)))
