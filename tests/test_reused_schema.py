"""The tests share a schema, so none of them may find a trace of the one before it."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from langgraph_checkpoint_headers.postgres.schema import REVISION
from tests.support.checkpoints import grow, row_counts
from tests.support.reused_schema import ReusedSchema

pytestmark = pytest.mark.single_server


@pytest.fixture
def session():
    return SimpleNamespace(testsfailed=0)


@pytest.fixture
def reused(url, schema, session):
    with closing(ReusedSchema(url, session)) as reused:
        reused.keep(schema)
        yield reused
        reused.name = None  # The fixture that made it drops it.


@pytest.mark.parametrize("truncate", [False, True])
async def test_rows_and_added_tables_go_and_the_schema_stays(reused, saver, sql, truncate):
    await grow(saver, 3)
    await sql.execute("CREATE TABLE added (id int PRIMARY KEY)")
    reused.drop_if_changed()
    assert reused.make_ready(truncate)
    assert not any((await row_counts(sql)).values())
    assert not await sql.fetchval("SELECT to_regclass('added')")
    assert await sql.fetchval("SELECT revision FROM settings") == REVISION


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE settings SET maintained_at = now()",
        "ALTER TABLE threads ALTER thread_id SET STATISTICS 5",
        "ALTER FUNCTION new_token STRICT",
        "CREATE POLICY nobody ON threads USING (false)",
        "GRANT SELECT ON threads TO PUBLIC",
        "ANALYZE threads",
        "DROP TABLE partitions CASCADE",
    ],
)
async def test_schema_that_a_test_changed_is_not_used_again(reused, sql, change):
    await sql.execute(change)
    reused.drop_if_changed()
    assert not reused.make_ready()


def test_schema_is_not_used_again_after_a_failure(reused, session):
    session.testsfailed += 1
    assert not reused.make_ready()


def test_schema_is_not_used_again_while_a_tests_thread_lives_on(reused):
    done = threading.Event()
    threading.Thread(target=done.wait, daemon=True).start()
    is_ready = reused.make_ready()
    done.set()
    assert not is_ready
