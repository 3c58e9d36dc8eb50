"""Create the tables, their first partitions and the functions."""

from pathlib import Path

from alembic import context

from langgraph_checkpoint_headers.migrations.environment import execute, execute_file

revision = "0001"
down_revision = None

_SQL = Path(__file__).with_name(revision)
_READERS = ("checkpoint", "checkpoints", "history", "transcript")
_FUNCTIONS = (
    "claim_thread",
    "find_header",
    "head_status",
    "check_parent",
    "check_transcripts",
    "check_calls",
    "find_obstacle",
    "remove_replaced",
    "write",
    "read",
    *(f"read_{what}_0" for what in _READERS),
    "specialize_functions",
    "refresh_thread",
    "delete_thread",
    "delete_rows_0",
    "attach_partition",
    "drop_partition",
)


def upgrade() -> None:
    # On Citus nothing is distributed yet, and it would pass the schema's name on unquoted.
    execute("SET LOCAL citus.enable_ddl_propagation = off")
    for name in ("tables", *_FUNCTIONS, "first_partitions"):
        execute_file(_SQL / f"{name}.sql")
    execute("SET LOCAL citus.enable_ddl_propagation = on")


def downgrade() -> None:
    execute("LOCK threads IN ACCESS EXCLUSIVE MODE")
    if context.get_x_argument(as_dictionary=True).get("discard") not in ("true", "yes", "1"):
        execute(
            """DO $$ BEGIN IF EXISTS (TABLE threads) THEN
                RAISE 'The schema still holds threads. To discard them, run: %',
                      'checkpoint-headers downgrade base --discard';
            END IF; END $$"""
        )
    execute("UPDATE partitions SET is_open = false")
    execute("DELETE FROM threads")
    execute(
        "SELECT drop_partition(key) FROM unnest(ARRAY(SELECT partition_key FROM partitions)) key"
    )
    for name in _FUNCTIONS:
        execute(f"DROP FUNCTION {name}")
    for name in ("transcripts", "writes", "blobs", "headers", "threads", "partitions", "settings"):
        execute(f"DROP TABLE {name}")
