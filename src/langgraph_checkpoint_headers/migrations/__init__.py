"""The Alembic revisions, and the environment that runs them."""
