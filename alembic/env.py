"""The revisions live in the package, so that an installed copy has them too."""

from logging.config import fileConfig

from alembic import context

from langgraph_checkpoint_headers.migrations.environment import run

fileConfig(context.config.config_file_name)
run()
