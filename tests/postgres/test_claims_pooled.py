"""A claim keeps no state in a session, so a pooler in transaction mode changes nothing."""

import asyncio

import pytest

from langgraph_checkpoint_headers import RunStoppedError
from tests.calls.test_claims import claimed_turn, let_time_pass, stored_log, until_renewed
from tests.calls.test_stopping import Model
from tests.postgres.test_pgbouncer import pooled, pytest_generate_tests  # noqa: F401
from tests.support.graphs import echo


async def test_claims_are_taken_renewed_and_freed_through_pgbouncer(
    pooled,  # noqa: F811
    open_saver,
    sql,
    caplog,
):
    async with open_saver(pooled) as first, open_saver(pooled) as second:
        async with first.aclaim("t", lease=0.3):
            await let_time_pass(sql)
            await until_renewed(sql)
        await asyncio.gather(
            *(claimed_turn((first, second)[n % 2], n, if_busy="wait") for n in range(8))
        )
        assert sorted((await stored_log(first))[::2]) == [f"turn {n}" for n in range(8)]
    assert "Retrying" not in caplog.text


async def test_run_is_stopped_through_pgbouncer(pooled, open_saver):  # noqa: F811
    model = Model()
    async with open_saver(pooled) as first, open_saver(pooled) as second:
        stopping = model.stop_when_called(second)
        with pytest.raises(RunStoppedError):
            await claimed_turn(first, 0, echo(first, node=model.call))
        assert await stopping
