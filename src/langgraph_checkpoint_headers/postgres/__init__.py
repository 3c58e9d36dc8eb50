"""Everything that speaks to PostgreSQL: connections, retries, statements and the schema."""
