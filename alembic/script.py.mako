"""${message}"""

from langgraph_checkpoint_headers.migrations.environment import execute

revision = "${up_revision}"
down_revision = "${down_revision}"


def upgrade() -> None:
    execute("")


def downgrade() -> None:
    execute("")
