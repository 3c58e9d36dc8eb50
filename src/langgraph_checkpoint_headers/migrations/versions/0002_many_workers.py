"""Change the tables for many workers and every shape of agent. Savers of 0001 are shut out."""

from pathlib import Path

from langgraph_checkpoint_headers.migrations.environment import execute, execute_file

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


def upgrade() -> None:
    _wait_for_savers()
    execute_file(_SQL / "steps/drop_functions_of_0001.sql")
    for part in _PARTS:
        execute_file(_SQL / f"{part}.sql")


def downgrade() -> None:
    _wait_for_savers()
    execute_file(_SQL / "steps/drop_functions_of_0002.sql")
    for part in reversed(_PARTS):
        execute_file(_SQL / f"{part}_down.sql")
    for path in _FILES_OF_0001:
        text = path.read_text(encoding="utf-8")
        execute(text.replace("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION").strip())
    execute_file(_SQL / "steps/complete_functions_of_0001.sql")


def _wait_for_savers() -> None:
    """In the order in which savers lock them. A partition that is being made is waited for too."""
    execute("LOCK settings, threads, blobs, headers, transcripts, writes")
