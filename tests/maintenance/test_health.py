import asyncio

import pytest

from langgraph_checkpoint_headers import HeaderSaver
from langgraph_checkpoint_headers.demo.embedded import free_port


async def test_health_is_told_within_its_timeout_and_comes_back(saver, sql):
    assert await saver.acheck_health()
    async with sql.transaction():
        await sql.execute("LOCK settings")
        async with asyncio.timeout(10):  # A call of any other kind would try for 30 s.
            health = await saver.acheck_health(timeout=0.1)
    assert not health and "within 0.1 s" in health.problem
    assert (await saver.acheck_health()).problem is None


async def test_health_names_a_schema_that_no_longer_fits(saver, sql):
    assert await saver.acheck_health()
    await sql.execute("UPDATE settings SET oldest_saver = '9999'")
    assert "pip install --upgrade" in (await saver.acheck_health()).problem


def test_health_does_not_raise_when_nothing_listens():
    saver = HeaderSaver(f"postgresql://nobody@127.0.0.1:{free_port()}/none")
    assert not saver.check_health(timeout=0.2).is_ok
    with pytest.raises(ValueError, match="timeout"):
        saver.check_health(0)
    saver.close()
