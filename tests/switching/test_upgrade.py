"""A switch that began under revision 0001 goes on under the next."""

import asyncio

from langgraph_checkpoint_headers import ShadowSaver
from tests.support.checkpoints import on, values
from tests.support.commands import alembic
from tests.support.graphs import echo, turns


async def test_earlier_copies_are_remembered_and_roles_keep_their_rights(
    url, schema, saver, old, sql, bring_in, open_saver
):
    await turns(echo(old), 1)
    await bring_in()
    await sql.execute("UPDATE threads SET last_chain = NULL")  # Its values are too small for edits.
    assert (await asyncio.to_thread(alembic, url, schema, "downgrade", "0001")).returncode == 0
    await sql.execute("GRANT SELECT, UPDATE ON threads TO pg_monitor")
    assert (await asyncio.to_thread(alembic, url, schema, "upgrade", "head")).returncode == 0
    rights = [
        await sql.fetchval("SELECT has_table_privilege('pg_monitor', 'shared_threads', $1)", each)
        for each in ("SELECT", "UPDATE", "DELETE")
    ]
    assert rights == [True, True, False]
    async with open_saver() as upgraded:
        await upgraded.adelete_thread("t")
        assert await values(ShadowSaver(old, upgraded, "new"), on()) is None
