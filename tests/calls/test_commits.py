"""One commit for each pause of a graph, and yet a run that has returned is committed."""

import asyncio
import logging
import sys
from contextlib import suppress

import pytest
from langgraph.checkpoint.base.id import uuid6
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Send, interrupt

from langgraph_checkpoint_headers import DatabaseError, ThreadConflictError
from langgraph_checkpoint_headers.writing import batcher
from langgraph_checkpoint_headers.writing.writer import Writer
from tests.calls.test_claims import elsewhere
from tests.stress.counting import resume_and_check
from tests.support import graphs
from tests.support.checkpoints import listed, mark_time, on, pages, put, row_counts, until
from tests.support.commands import ROOT
from tests.support.graphs import DeltaLog, Log, echo, log_of, state_of, thread, turns
from tests.support.proxy import proxy_to

BOTH_STATES = pytest.mark.parametrize("state", [Log, DeltaLog])


@pytest.fixture
def commits(monkeypatch):
    """The calls of each batch, with `P` for a put and `w` for a task's writes."""
    batches, write = [], Writer.write

    async def record(writer, calls):
        count = await write(writer, calls)
        batches.append("".join("w" if hasattr(each, "task") else "P" for each in calls[:count]))
        return count

    monkeypatch.setattr(Writer, "write", record)
    return batches


@pytest.fixture
def held_back(monkeypatch):
    """Nothing is sent for the passing of time, so a test sees only what a rule has sent."""
    monkeypatch.setattr(batcher, "_TICK_SECONDS", 3_600)


@pytest.fixture
def slow_commits(monkeypatch):
    """A run that did not wait for a commit would be long gone by then."""
    write = Writer.write

    async def delay(writer, calls):
        await asyncio.sleep(0.02)
        return await write(writer, calls)

    monkeypatch.setattr(Writer, "write", delay)


def chain(saver, state, *nodes, **options):
    builder = StateGraph(state)
    for number, node in enumerate(nodes):
        builder.add_node(str(number), node, input_schema=state)
        builder.add_edge(str(number - 1) if number else START, str(number))
    return builder.compile(saver, **options)


async def step(_):
    return {"log": ["step"]}


@BOTH_STATES
async def test_quick_steps_make_one_commit_and_a_subgraphs_end_one_more(
    saver, other, commits, held_back, state
):
    for _ in range(2):
        final = await turns(chain(saver, state, step, step, step), 1)
        assert final == (await state_of(echo(other, state)))[0]
    assert commits == ["PwPwPwPwP"] * 2
    await turns(chain(saver, state, step, chain(None, state, step, step), step), 1, thread("sub"))
    assert len(commits) == 4


@BOTH_STATES
async def test_steps_are_committed_while_a_slow_node_runs(saver, other, state):
    async def slow(_):
        async def is_stored():
            return (await state_of(chain(other, state, step, step, slow)))[1] == ("2",)

        await elsewhere(until(is_stored))

    assert (await turns(chain(saver, state, step, step, slow), 1))["log"][1:] == ["step"] * 2


async def test_busy_process_still_sends_after_its_last_tick(saver, other, monkeypatch):
    async def slow(_):
        await elsewhere(until(lambda: other.aget_tuple(thread())))
        return {"log": ["seen"]}

    monkeypatch.setattr(batcher, "_PAUSE_SECONDS", 3_600)
    assert (await turns(echo(saver, node=slow), 1))["log"][-1] == "seen"


async def fail(_):
    raise RuntimeError


def ending(saver, state, how):
    """A graph, and the options with which its run ends that way."""
    control = RunControl()

    async def drain(_):
        control.request_drain()
        return {"log": ["step"]}

    async def resists(_):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return {"log": ["late"]}

    def beside(node):
        builder = StateGraph(state).add_node(step).add_node("a", node).add_node("b", fail)
        builder.add_edge(START, "step").add_edge("step", "a").add_edge("step", "b")
        return builder.compile(saver), {}

    two = chain(saver, state, step, step, step)
    return {
        "end": (two, {}),
        "question": (chain(saver, state, step, lambda _: interrupt("go?")), {}),
        "inner question": (chain(saver, state, step, graphs.asking(None)), {}),
        "error": (chain(saver, state, step, fail), {}),
        "error beside a node that resists": beside(resists),
        "breakpoint before": (two, {"interrupt_before": ["2"]}),
        "breakpoint after": (two, {"interrupt_after": ["1"]}),
        "drain": (chain(saver, state, step, drain, step), {"control": control}),
        "recursion limit": (two, {"config": thread() | {"recursion_limit": 2}}),
    }[how]


@BOTH_STATES
@pytest.mark.parametrize("is_async", [True, False], ids=["async", "sync saver"])
async def test_run_that_has_returned_is_committed_however_it_ended(
    saver, other, sync_saver, sql, slow_commits, state, is_async
):
    saver = saver if is_async else sync_saver
    for how in (
        "end", "question", "inner question", "error", "error beside a node that resists",
        "breakpoint before", "breakpoint after", "drain", "recursion limit",
    ):  # fmt: skip
        graph, options = ending(saver, state, how)
        with suppress(RuntimeError, GraphDrained, GraphRecursionError):
            await graph.ainvoke({"log": ["a"]}, **{"config": thread()} | options)
        at_return = await state_of(ending(other, state, how)[0])
        assert at_return[0]["log"][:2] == ["a", "step"], how
        eventually = await state_of(graph)
        if "resists" in how:  # LangGraph itself does not wait for that node's writes.
            assert [bool(error) for name, _, error, _ in at_return[2] if name == "b"] == [True]
        else:
            assert at_return == eventually, how
        await saver.adelete_thread("t")


@BOTH_STATES
@pytest.mark.parametrize("stream_mode", ["values", "messages"])
async def test_under_sync_each_step_is_one_commit_before_the_next_begins(
    saver, other, commits, held_back, slow_commits, state, stream_mode
):
    async def check(values):
        stored = await elsewhere(state_of(echo(other, state)))
        assert stored[0]["log"] == values["log"]
        return {"log": ["step"]}

    graph = chain(saver, state, check, check)
    await listed(graph.astream({"log": []}, thread(), durability="sync", stream_mode=stream_mode))
    assert "".join(commits).count("P") == 4 and (state is DeltaLog or commits[-2:] == ["wP"] * 2)


@pytest.mark.parametrize("how", ["update", "direct", "exit", "max_concurrency"])
async def test_call_that_must_not_return_early_does_not_wait_to_be_sent(
    saver, other, held_back, slow_commits, how
):
    await {
        "update": lambda: echo(saver).aupdate_state(thread(), {"log": ["a"]}, START),
        "direct": lambda: put(saver, on(), {"log": ["a"], "branch:to:reply": None}),
        "exit": lambda: turns(echo(saver), 1, durability="exit", interrupt_before=["reply"]),
        "max_concurrency": lambda: turns(
            echo(saver), 1, thread() | {"max_concurrency": 1}, interrupt_before=["reply"]
        ),
    }[how]()
    assert (await other.aget_channels(thread(), ["log"]))["log"]


async def test_read_prune_and_end_of_a_claim_wait_for_what_has_returned(saver, other, held_back):
    async def look(_):
        seen.append((await saver.aget_channels(thread(), ["log"])).get("log"))

    async def prune(_):
        seen.append((await saver.aprune(["t"])).checkpoints)

    async def wait(_):
        is_waiting.set()
        await asyncio.Event().wait()

    seen, is_waiting = [], asyncio.Event()
    async with saver.aclaim("t"):
        run = asyncio.create_task(turns(chain(saver, Log, step, look, step, prune, step, wait), 1))
        await is_waiting.wait()
    assert seen == [["turn 0", "step"], 4]
    assert (await other.aget_channels(thread(), ["log"]))["log"] == ["turn 0", *["step"] * 3]
    run.cancel()
    await asyncio.wait([run])


async def test_write_whose_reducer_raises_is_stored_a_moment_later(saver, sql):
    async def is_stored():
        return (await row_counts(sql))["writes"] == 2

    with pytest.raises(TypeError):
        await turns(echo(saver, DeltaLog, lambda _: {"log": 7}), 1)
    await until(is_stored)


async def test_graph_that_never_pauses_does_not_queue_without_bound(
    saver, commits, held_back, monkeypatch
):
    monkeypatch.setattr(batcher, "_MAX_CALLS", 6)
    await turns(chain(saver, Log, *[step] * 20), 1)
    assert max(map(len, commits)) <= 6 and "".join(commits).count("P") == 22


async def test_unchanged_value_is_not_serialized_again_while_its_parent_is_queued(
    saver, other, held_back, monkeypatch
):
    dumped, codec = [], type(saver.scope.codec)
    dump = codec.dump
    monkeypatch.setattr(codec, "dump", lambda *given: dumped.append(given[1]) or dump(*given))
    await chain(saver, Log, step, step, step).ainvoke({"log": [], "goal": pages(2)}, thread())
    assert dumped.count("goal") == 2  # The write of the input, and its first checkpoint.
    assert (await state_of(echo(other)))[0]["goal"] == pages(2)


@BOTH_STATES
async def test_failure_of_a_call_that_has_returned_reaches_its_run_and_leaves_a_prefix(
    saver, other, sql, held_back, state
):
    await sql.execute("ALTER TABLE headers ADD CONSTRAINT trap CHECK (metadata->>'step' <> '2')")
    graph = chain(saver, state, step, step, step)
    with pytest.raises(DatabaseError, match="check"):
        await turns(graph, 1)
    assert [each.metadata["step"] for each in await listed(other.alist(thread()))] == [1, 0, -1]
    assert (await row_counts(sql))["writes"] == 3
    await sql.execute("ALTER TABLE headers DROP CONSTRAINT trap")
    assert (await graph.ainvoke(None, thread()))["log"] == ["turn 0", *["step"] * 3]


async def test_failure_that_no_call_waits_for_is_logged(saver, sql, caplog):
    async def is_logged():
        return "were not stored" in caplog.text

    await sql.execute("ALTER TABLE writes ADD CHECK (seq < 4)")
    with caplog.at_level(logging.WARNING), suppress(TypeError):
        await turns(echo(saver, DeltaLog, lambda _: {"log": 7}), 1)
    await until(is_logged)


@BOTH_STATES
@pytest.mark.parametrize("then", ["nothing", "a prune"])
async def test_batch_whose_reply_is_lost_is_stored_once(
    url, open_saver, other, sql, held_back, monkeypatch, state, then
):
    async def pause(_):
        if then == "a prune":
            await other.aprune(["t"])

    monkeypatch.setattr("langgraph_checkpoint_headers.postgres.retry_timing.Backoff.pause", pause)
    async with proxy_to(url) as proxy, open_saver(proxy.url) as saver:
        graph = chain(saver, state, step, step)
        await turns(graph, 1)
        proxy.lose_reply_to = b"call_id"
        final = await turns(graph, 1)
        assert proxy.lose_reply_to is None
    assert final == (await state_of(echo(other, state)))[0] and len(final["log"]) == 6
    assert len(await listed(other.alist(thread()))) == (8 if then == "nothing" else 1)


@BOTH_STATES
async def test_batch_of_many_puts_is_stored_after_a_prune_or_a_rewind(
    saver, other, sql, held_back, state
):
    await turns(echo(saver, state), 1)
    for disturbance in (await mark_time(sql), lambda: other.aprune(["t"])):

        async def disturb(_, disturbance=disturbance):
            await disturbance()
            await sql.execute("UPDATE threads SET token = token - 1")

        final = await turns(chain(saver, state, step, disturb, step), 1)
        assert final == (await state_of(echo(other, state)))[0]
    assert final["log"][:2] == log_of(1)


@pytest.mark.parametrize("size", [1, 5])
async def test_wide_step_goes_back_to_the_quick_way_after_a_prune(saver, other, monkeypatch, size):
    async def work(number):
        async with one_at_a_time:
            await saver.aget_channels(thread(), ["goal"])  # So each write is a batch of its own.
            if number == 3:
                await other.aprune(["t"])
            return {"log": pages(size, number)}

    careful, write, one_at_a_time = [], Writer.write_carefully, asyncio.Lock()
    monkeypatch.setattr(Writer, "write_carefully", lambda *a: careful.append(1) or write(*a))
    builder = StateGraph(Log).add_node(work)
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(40)])
    final = await turns(builder.compile(saver), 1)
    assert 0 < len(careful) <= 3 and final == (await state_of(echo(other)))[0]


async def test_run_does_not_conflict_with_itself_when_a_timeout_cancels_a_committed_put(
    saver, other, monkeypatch
):
    """The subgraph's caller gives up while the reply to its put is on its way."""
    is_committed, may_reply, write = asyncio.Event(), asyncio.Event(), Writer._write_quickly

    async def withhold_reply(writer, calls):
        stored = await write(writer, calls)
        if any(each.address.namespace for each in calls):
            is_committed.set()
            await may_reply.wait()
        return stored

    async def call(_):
        inner = asyncio.create_task(echo(None).ainvoke({"log": []}))
        await is_committed.wait()
        while not inner.done():
            inner.cancel()
            await asyncio.sleep(0)
        may_reply.set()
        return {"log": ["timed out"]}

    async def sibling(_):
        await is_committed.wait()
        return {"log": ["sibling"]}

    monkeypatch.setattr(Writer, "_write_quickly", withhold_reply)
    builder = StateGraph(Log).add_node(call).add_node(sibling).add_node(step)
    builder.add_edge(START, "call").add_edge(START, "sibling").add_edge(START, "step")
    final = await turns(builder.compile(saver), 1, durability="sync")
    assert final == (await state_of(echo(other)))[0] and len(final["log"]) == 4


KILLED_RUN = """
import asyncio, sys
from langgraph_checkpoint_headers import AsyncHeaderSaver
from tests.stress.counting import counting

async def main(url, schema):
    async with AsyncHeaderSaver.from_conn_string(url, schema=schema) as saver:
        def report(name, count):
            if name == "0" and count == 30:
                print(flush=True)
        await asyncio.gather(*(counting(saver, name, 10**6, report) for name in "0123"))

asyncio.run(main(*sys.argv[1:]))
"""


async def test_what_a_killed_worker_has_stored_is_a_prefix_that_resumes(url, schema, other):
    command = [sys.executable, "-c", KILLED_RUN, url, schema]
    worker = await asyncio.create_subprocess_exec(
        *command, cwd=ROOT, stdout=asyncio.subprocess.PIPE
    )
    assert await worker.stdout.readline()
    for name in "0123":
        await until(lambda name=name: other.aget_tuple(thread(name)))
    worker.kill()
    await worker.wait()
    for name in "0123":
        assert await resume_and_check(other, name)


@BOTH_STATES
@pytest.mark.parametrize("how", ["question", "inner question", "error"])
async def test_question_or_an_error_is_sent_at_once(saver, other, held_back, state, how):
    with suppress(RuntimeError):
        await asyncio.wait_for(turns(ending(saver, state, how)[0], 1), 30)
    assert (await other.aget_thread("t")).status == ("error" if how == "error" else "interrupted")


async def test_full_queue_is_sent_at_once(saver, other, held_back, monkeypatch):
    async def look(_):
        await elsewhere(until(lambda: other.aget_tuple(thread())))
        return {"log": ["seen"]}

    monkeypatch.setattr(batcher, "_MAX_CALLS", 6)
    assert (await turns(chain(saver, Log, *[step] * 5, look), 1))["log"][-1] == "seen"


async def test_put_that_appends_to_a_transcript_gets_its_own_conflict(saver, other, held_back):
    """LangGraph answers that by forking the transcript."""
    await graphs.talking(saver, graphs.Transcript).ainvoke(graphs.said("a"), thread())
    latest, put = (await saver.aget_tuple(thread())).config, saver.aput

    async def be_forestalled(*arguments):
        del saver.aput
        await elsewhere(graphs.talking(other, graphs.Transcript).ainvoke(graphs.said("b"), latest))
        return await put(*arguments)

    saver.aput = be_forestalled
    final = await graphs.talking(saver, graphs.Transcript).ainvoke(graphs.said("c"), latest)
    history = await listed(graphs.talking(other, graphs.Transcript).aget_state_history(thread()))
    assert final["messages"][2].text == "c" and final in [each.values for each in history]


async def test_careful_way_judges_each_put_after_its_parent_is_stored(
    saver, other, commits, held_back
):
    async def prune(_):
        await other.aprune(["t"])
        return {"log": ["pruned"]}

    await turns(echo(saver, DeltaLog), 1)
    final = await turns(chain(saver, DeltaLog, prune), 1)
    assert final == (await state_of(echo(other, DeltaLog)))[0] and commits[1:] == ["Pw", "PwP"]


async def test_careful_write_does_not_hide_a_rivals_turn_in_a_subgraphs_memory(saver, other):
    memory, has_rival, is_judged = on(checkpoint_ns="inner"), asyncio.Event(), asyncio.Event()

    async def remember(_):
        latest = await other.aget_tuple(memory)
        await put(other, latest.config, {"log": ["rival"]}, id=str(uuid6()))
        has_rival.set()
        await is_judged.wait()

    async def sibling(_):
        await has_rival.wait()

    async def write(config, writes, task_id, task_path=""):
        await put_writes(config, writes, task_id, task_path)
        if "sibling" in task_path:
            is_judged.set()

    put_writes, saver.aput_writes = saver.aput_writes, write
    builder = StateGraph(Log).add_node("inner", echo(True, node=remember)).add_node(sibling)
    graph = builder.add_edge(START, "inner").add_edge(START, "sibling").compile(saver)
    with pytest.raises(ThreadConflictError):
        await turns(graph, 1, durability="sync")


async def test_nothing_is_stored_after_a_failed_put_that_an_earlier_call_waited_for(
    saver, other, sql, held_back
):
    async def send_the_queue(_):
        await saver.aget_channels(thread(), ["log"])
        return {"log": ["later"]}

    await sql.execute("ALTER TABLE headers ADD CHECK (metadata->>'step' <> '1')")
    with pytest.raises(DatabaseError, match="check"):
        await turns(chain(saver, Log, step, send_the_queue, step), 1)
    assert [each.metadata["step"] for each in await listed(other.alist(thread()))] == [0, -1]


async def test_rest_of_a_batch_that_is_stored_in_part_is_sent_too(
    saver, other, held_back, monkeypatch
):
    """A subgraph's end is due, and its batch takes along a sibling's write that is in no hurry."""
    write, put_writes = Writer.write, saver.aput_writes
    is_sending, sibling_is_queued = asyncio.Event(), asyncio.Event()

    async def note_sibling(config, writes, task_id, task_path=""):
        await put_writes(config, writes, task_id, task_path)
        if "sibling" in task_path:
            sibling_is_queued.set()

    async def write_first(writer, calls):
        is_sending.set()
        await sibling_is_queued.wait()
        return await write(writer, calls[:1])

    async def sibling(state):
        await is_sending.wait()
        return {"log": ["sibling"]}

    async def sibling_is_stored():
        return "sibling" in repr((await other.aget_tuple(thread())).pending_writes)

    async def nested(state):
        await echo(None, Log).ainvoke({"log": ["nested"]})
        await until(sibling_is_stored)

    saver.aput_writes = note_sibling
    monkeypatch.setattr(Writer, "write", write_first)
    builder = StateGraph(Log).add_node(sibling).add_node(nested)
    graph = builder.add_edge(START, "sibling").add_edge(START, "nested").compile(checkpointer=saver)
    assert await graph.ainvoke({"log": []}, thread()) == {"log": ["sibling"]}
