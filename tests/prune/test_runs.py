import pytest
from langgraph.types import Command

from langgraph_checkpoint_headers import ThreadBusyError
from tests.support import graphs
from tests.support.checkpoints import (
    TABLES,
    row_counts,
)
from tests.support.graphs import DURABILITIES, echo, log_of, state_of, thread, turns

NOTHING = dict.fromkeys(TABLES, 0)


DELTAS = [graphs.DeltaLog, graphs.TwoDeltas]


def run(run_id):
    return thread() | {"metadata": {"run_id": run_id}}


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("state", [graphs.Log, graphs.DeltaLog])
async def test_deleting_the_last_run_undoes_it_even_a_resume(saver, sql, state, durability):
    graph, states = graphs.asking(saver, state), []
    inputs = [{"log": ["a"]}, Command(resume="b"), Command(resume="c"), {"log": ["d"]}]
    for number, given in enumerate(inputs):
        states.append((await state_of(graph), [e.status async for e in saver.alist_threads()]))
        await graph.ainvoke(given, run(f"run {number}"), durability=durability)
    for number in reversed(range(len(inputs))):
        await saver.adelete_for_runs([f"run {number}"])
        statuses = [each.status async for each in saver.alist_threads()]
        assert (await state_of(graph), statuses) == states[number]
    assert await row_counts(sql) == NOTHING


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("state", [graphs.Log, *DELTAS])
async def test_deleting_an_earlier_run_leaves_every_other_state(saver, other, state, durability):
    async def states():
        history = echo(other, state).aget_state_history(thread())
        return [(each.metadata["run_id"], each.values) async for each in history]

    graph = echo(saver, state)
    for number in range(6):
        await turns(graph, 1, run(f"run {number}"), number, durability=durability)
    expected = await states()
    for doomed in ("run 2", "run 0", "run 4"):
        await saver.adelete_for_runs([doomed])
        expected = [each for each in expected if each[0] != doomed]
        assert await states() == expected
    assert (await turns(graph, 1, start=6))["log"] == log_of(7)


async def test_claim_outlasts_the_undoing_of_a_threads_only_run(saver, other, sql):
    async with saver.aclaim("t"):
        await turns(echo(saver), 1, run("first"))
        await saver.adelete_for_runs(["first"])
        with pytest.raises(ThreadBusyError):
            await turns(echo(other), 1)
        assert (await turns(echo(saver), 1, run("again")))["log"] == log_of(1)
        await saver.adelete_for_runs(["again"])
    assert await row_counts(sql) == NOTHING
