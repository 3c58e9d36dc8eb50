"""Migrates the saver's schema from a revision of your own Alembic project.

    from langgraph_checkpoint_headers import migrations

    def upgrade():
        migrations.upgrade("0003")

    def downgrade():
        migrations.downgrade("base")

Both run on Alembic's connection and inside its transaction, or add to its script under `--sql`.
"""

from .waiting import DEFAULT_TIMEOUT

__all__ = ["downgrade", "upgrade"]


def upgrade(
    revision: str,
    *,
    schema: str | None = None,
    start: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> None:
    """Create the schema, or migrate it up to `revision`. One that is further on is left alone.

    `revision` is a number such as "0003", which means the same in every later release, or "head".
    `schema` defaults to `CHECKPOINT_HEADERS_SCHEMA`, or else "checkpoint_headers".
    `start` is the revision that an offline script begins from. The default is a new database.
    `timeout` is for how many seconds to wait for other transactions, while savers go on.

    Savers then wait until Alembic commits, so let nothing slow follow in the same transaction.
    """
    from .runner import run_in_revision  # Alembic is slow to load, and a saver does not need it.

    run_in_revision(revision, schema, start, timeout, is_upgrade=True)


def downgrade(
    revision: str,
    *,
    schema: str | None = None,
    start: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> None:
    """Take the schema back to `revision`, or with "base" remove its tables and functions.

    It refuses where data would be lost. `alembic -x discard=true` lets "base" destroy it all.
    `schema` and `timeout` are as for `upgrade`. `start` is the revision that an offline script
    begins from, by default this release's newest.
    """
    from .runner import run_in_revision

    run_in_revision(revision, schema, start, timeout, is_upgrade=False)
