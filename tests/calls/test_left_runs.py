"""A run that its caller has left makes its last calls late. Who wins when they meet another's?"""

import asyncio
from contextlib import nullcontext, suppress

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_checkpoint_headers import ThreadConflictError
from tests.calls.test_claims import elsewhere
from tests.calls.test_commits import BOTH_STATES, chain, fail, step
from tests.support.checkpoints import listed, row_counts, until
from tests.support.graphs import DURABILITIES, DeltaLog, Log, echo, log_of, state_of, thread, turns

EVERY_DURABILITY = pytest.mark.parametrize("durability", DURABILITIES)


def overtaken_after_its_load(saver, meanwhile):
    """The saver's next caller has loaded the thread, and yet to write, when this happens."""
    load = saver.aget_tuple

    async def load_and_wait(config):
        del saver.aget_tuple
        saved = await load(config)
        await elsewhere(meanwhile())
        return saved

    saver.aget_tuple = load_and_wait


@EVERY_DURABILITY
@BOTH_STATES
@pytest.mark.parametrize("is_claimed", [False, True])
@pytest.mark.parametrize("mode", ["updates", "values"])
async def test_update_that_follows_a_break_is_taken(
    saver, other, mode, is_claimed, state, durability
):
    graph = chain(saver, state, step, step, step)
    for chunks in range(1, 4):
        async with saver.aclaim("t") if is_claimed else nullcontext():
            async for _ in graph.astream(
                {"log": ["a"]}, thread(), durability=durability, stream_mode=mode
            ):
                if not (chunks := chunks - 1):
                    break
            await graph.aupdate_state(thread(), {"log": ["partial"]}, as_node="2")
        values, waiting, _ = await state_of(chain(other, state, step, step, step))
        assert (values["log"][-1], waiting) == ("partial", ())


@BOTH_STATES
@pytest.mark.parametrize("earlier", [0, 1], ids=["new thread", "old thread"])
@pytest.mark.parametrize("newer", ["update", *DURABILITIES])
async def test_newer_caller_wins_over_calls_that_came_after_its_load(
    saver, other, earlier, newer, state
):
    if earlier:
        await turns(echo(saver, state), 1)
    left = chain(saver, state, step, step).astream({"log": ["left"]}, thread(), durability="exit")
    await anext(left)
    overtaken_after_its_load(saver, left.aclose)
    if newer == "update":
        await echo(saver, state).aupdate_state(thread(), {"log": ["new"]}, as_node="reply")
    else:
        await echo(saver, state, lambda _: {}).ainvoke({"log": ["new"]}, thread(), durability=newer)
    assert (await state_of(echo(other, state)))[0]["log"] == [*log_of(earlier), "new"]
    assert "left" not in str(await listed(other.alist(thread())))


async def test_run_whose_calls_were_taken_back_is_refused_and_told_the_truth(saver, other):
    may_ask, has_begun = asyncio.Event(), asyncio.Event()
    write = saver.aput_writes

    async def delay_the_start(config, writes, task_id, task_path=""):
        await may_ask.wait()
        await write(config, writes, task_id, task_path)

    async def slow(_):
        has_begun.set()
        await is_overtaken.wait()

    saver.aput_writes, is_overtaken = delay_the_start, asyncio.Event()
    earlier = asyncio.create_task(turns(echo(saver, DeltaLog, slow), 1))
    await has_begun.wait()

    async def is_stored():
        return len(await listed(other.alist(thread()))) == 2

    async def let_it_store():
        may_ask.set()
        await until(is_stored)

    overtaken_after_its_load(saver, let_it_store)
    final = await turns(echo(saver, DeltaLog), 1, start=1)
    is_overtaken.set()
    with pytest.raises(ThreadConflictError, match="was not stored"):
        await earlier
    assert (
        final["log"] == (await state_of(echo(other, DeltaLog)))[0]["log"] == ["turn 1", "reply 1"]
    )


@EVERY_DURABILITY
@pytest.mark.parametrize("ending", ["end", "question", "breakpoint"])
async def test_run_that_returns_after_the_newer_load_is_not_undone(
    saver, other, ending, durability
):
    has_begun, may_go_on = asyncio.Event(), asyncio.Event()

    async def slow(_):
        has_begun.set()
        await may_go_on.wait()
        return {"log": [interrupt("go?") if ending == "question" else "slow"]}

    async def let_it_return():
        may_go_on.set()
        await earlier

    graph = chain(saver, Log, slow, step, interrupt_after=["0"] if ending == "breakpoint" else [])
    earlier = asyncio.create_task(turns(graph, 1, durability=durability))
    await has_begun.wait()
    overtaken_after_its_load(saver, let_it_return)
    if ending == "question" and durability != "exit":  # New input discards a question.
        assert (await turns(echo(saver), 1, start=1))["log"][:2] == ["turn 0", "turn 1"]
        return
    with pytest.raises(ThreadConflictError):
        await turns(echo(saver), 1, start=1)
    assert (await state_of(echo(other)))[0]["log"] == earlier.result()["log"]


async def test_run_that_fails_after_the_newer_load_is_not_undone(saver, other):
    """Like a run that was left, it makes no checkpoint after that load."""

    async def let_it_end():
        with suppress(RuntimeError):
            await listed(stream)

    graph = chain(saver, Log, step, fail)
    stream = graph.astream({"log": ["a"]}, thread(), durability="exit", stream_mode="values")
    while (await anext(stream))["log"] != ["a", "step"]:
        pass
    overtaken_after_its_load(saver, let_it_end)
    with pytest.raises(ThreadConflictError):
        await turns(echo(saver), 1, start=1)
    assert (await state_of(echo(other)))[0]["log"] == ["a", "step"]


async def test_nothing_is_taken_back_that_another_process_has_gone_on_from(saver, other):
    async def close_and_go_on():
        await left.aclose()
        await turns(echo(other), 1)

    left = chain(saver, Log, step, step).astream({"log": ["left"]}, thread(), durability="exit")
    await anext(left)
    overtaken_after_its_load(saver, close_and_go_on)
    with pytest.raises(ThreadConflictError):
        await turns(echo(saver), 1, start=1)
    history = await listed(echo(other).aget_state_history(thread()))
    assert [each.values["log"][0] for each in history] == ["left"] * 4


@EVERY_DURABILITY
async def test_answer_that_follows_a_break_at_the_question_is_taken(saver, other, durability):
    graph = echo(saver, node=lambda _: {"log": [interrupt("sure?")]})
    for _ in range(5):
        # With "messages", the question is streamed before the run has ended.
        options = {"durability": durability, "stream_mode": ["updates", "messages"]}
        async for _ in graph.astream({"log": []}, thread(), **options):
            break
        await graph.ainvoke(Command(resume="yes"), thread(), durability=durability)
    assert (await state_of(echo(other)))[0]["log"] == ["yes"] * 5


class Paying:
    """A subgraph that pays, and whose next node takes its time to clean up."""

    def __init__(self):
        self.payments, self.may_end, self.is_resumed = 0, asyncio.Event(), False

    def build(self, saver):
        async def pay(_):
            self.payments += 1

        async def linger(_, writer):
            if not self.is_resumed:
                writer("begun")
                try:
                    await asyncio.Event().wait()
                finally:
                    await self.may_end.wait()

        inner = StateGraph(Log).add_sequence([pay, linger]).add_edge(START, "pay").compile()
        return echo(saver, node=inner)

    async def leave(self, saver):
        options = {"durability": "exit", "stream_mode": "custom", "subgraphs": True}
        async with saver.aclaim("t"):
            stream = self.build(saver).astream({"log": ["a"]}, thread(), **options)
            await anext(stream)
        return asyncio.create_task(stream.aclose())


async def test_late_calls_of_a_freed_claim_are_stored_so_the_resume_pays_once(saver, other):
    paying = Paying()
    closing = await paying.leave(saver)
    paying.may_end.set()
    await closing
    paying.is_resumed = True
    assert (await other.aget_thread("t")).status == "pending"
    async with other.aclaim("t") as claim:
        await paying.build(other).ainvoke(None, thread())
    assert (claim.attempt, paying.payments) == (1, 1)


@pytest.mark.parametrize("meanwhile", ["claim", "write", "delete"])
async def test_late_calls_are_refused_and_logged_once_anyone_else_has_come(
    saver, other, sql, caplog, meanwhile
):
    await turns(echo(saver), 1)
    async with saver.aclaim("t"):
        left = chain(saver, Log, step, step).astream({"log": ["left"]}, thread(), durability="exit")
        await anext(left)
    if meanwhile == "claim":
        async with other.aclaim("t"):
            pass
    elif meanwhile == "write":
        await other.aput_writes((await other.aget_tuple(thread())).config, [("goal", 1)], "task")
    else:
        await other.adelete_thread("t")
    before = await row_counts(sql)
    await left.aclose()
    assert await row_counts(sql) == before and "were not stored" in caplog.text


async def test_nothing_is_taken_back_once_a_prune_has_left_nothing_else(saver, other):
    async def close_and_prune():
        await left.aclose()
        await other.aprune(["t"])

    await turns(echo(saver), 1)
    left = chain(saver, Log, step, step).astream({"log": ["left"]}, thread(), durability="exit")
    await anext(left)
    overtaken_after_its_load(saver, close_and_prune)
    with pytest.raises(ThreadConflictError):
        await echo(saver).ainvoke(Command(update={"goal": "x"}), thread(), durability="sync")
    assert (await state_of(echo(other)))[0]["log"][:3] == [*log_of(1), "left"]
