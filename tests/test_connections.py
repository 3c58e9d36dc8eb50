import asyncio

from langgraph_checkpoint_headers import database


async def test_transaction_that_waits_on_others_outlasts_the_idle_limit(saver, monkeypatch):
    monkeypatch.setattr(database, "_HEARTBEAT_SECONDS", 0.02)
    attempts = []

    async def work(transaction):
        attempts.append(transaction)
        if len(attempts) == 1:
            await transaction.execute("SET LOCAL idle_in_transaction_session_timeout = '500ms'")
            await asyncio.sleep(0.7)

    for waits_on_others, expected in ((True, 1), (False, 2)):
        attempts.clear()
        await saver._database.transact(work, waits_on_others=waits_on_others)
        assert len(attempts) == expected
