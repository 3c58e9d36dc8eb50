import asyncio
import json

import pytest

from langgraph_checkpoint_headers import RunStoppedError
from tests.support.graphs import echo, turns


async def test_stop_ends_the_holders_run_and_says_if_there_was_none(saver, run):
    async def press_the_button(_):
        commands.append(asyncio.create_task(run("stop t --tenant acme --json")))
        await asyncio.Event().wait()

    acme, commands = saver.for_tenant("acme"), []
    await turns(echo(acme), 1)
    with pytest.raises(RunStoppedError):
        async with acme.aclaim("t"):
            assert "Nobody holds" in (await run("stop t")).stdout
            await turns(echo(acme, node=press_the_button), 1)
    assert json.loads((await commands[0]).stdout) == {"stopped": True}


async def test_stop_fails_while_the_holder_stays_and_its_thread_may_be_empty(saver, run):
    await saver.aupdate_thread("t", create=True)
    async with saver.aclaim("t"):
        done = await run("stop t --timeout 0.1s")
    assert done.returncode == 1 and "asked to stop" in done.stderr
    for line in ("verify", "dump", "status", "threads", "prune t", "verify --repair t"):
        assert (await run(line)).returncode == 0, line
    assert await saver.aget_thread("t")
