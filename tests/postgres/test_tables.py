import re
from pathlib import Path

import pytest

from langgraph_checkpoint_headers.postgres import schema as schemas
from langgraph_checkpoint_headers.postgres import tables
from tests.support.schemas import definitions

DESCRIPTION = Path(tables.__file__).with_suffix(".sql").read_text()
COLUMNS = """
    SELECT table_name || '.' || column_name FROM information_schema.columns
    WHERE table_schema = $1 ORDER BY table_name, ordinal_position"""


async def tables_of(connection, schema):
    """Without functions and partitions, and with the columns in their order."""
    found = await definitions(connection, schema)
    found += [column for [column] in await connection.fetch(COLUMNS, schema)]
    found = [text.replace(f"{schema}.", "") for text in found]
    return [text for text in found if not re.search(r"^CREATE OR REPLACE FUNCTION|[a-z]_\d", text)]


@pytest.mark.single_server
async def test_revisions_build_exactly_the_tables_that_the_file_describes(sql, schema):
    built = await tables_of(sql, schema)
    await sql.execute("BEGIN; CREATE SCHEMA described; SET LOCAL search_path = described")
    await sql.execute(DESCRIPTION)
    described = await tables_of(sql, "described")
    await sql.execute("ROLLBACK")
    assert "threads.token" in built and built == described


def test_every_table_is_listed_for_locks_grants_and_citus():
    listed = {*tables.SETTINGS, *tables.DATA, schemas.VERSION_TABLE}
    assert set(re.findall(r"CREATE TABLE (\w+)", DESCRIPTION)) == listed
