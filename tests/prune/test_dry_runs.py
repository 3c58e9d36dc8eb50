from datetime import timedelta

import pytest

from langgraph_checkpoint_headers import AsyncHeaderSaver
from langgraph_checkpoint_headers.demo.embedded import throwaway_postgres
from langgraph_checkpoint_headers.recovery.repair import repair
from langgraph_checkpoint_headers.threads.rekey import rekey
from tests.support import graphs
from tests.support.checkpoints import encrypting, grow, on, pages, put
from tests.support.databases import standby_of
from tests.support.graphs import SCRIPTS, play, state_of, thread


async def prune_as_foreseen(saver, **options):
    foreseen = await saver.aprune(["t"], dry_run=True, **options)
    assert await saver.aprune(["t"], **options) == foreseen
    return foreseen


@pytest.mark.parametrize("script", SCRIPTS)
async def test_dry_run_foresees_the_prune_of_any_graph_to_the_byte(saver, other, script):
    await play(script, saver, between=lambda _: prune_as_foreseen(other, keep=2))
    await prune_as_foreseen(other)
    assert (await prune_as_foreseen(other, strategy="delete")).checkpoints


async def test_dry_run_foresees_large_writes_that_go_stay_or_lose_a_slot(saver, other):
    def reply(state):
        return {"log": pages(2, len(state["log"])), "note": pages(2, 50 + len(state["log"]))}

    class State(graphs.DeltaLog):
        note: list

    graph = graphs.echo(saver, State, reply)
    for turn in range(9):
        final = await graph.ainvoke({"log": pages(2, 100 + turn)}, thread())
        if turn % 3 == 2:
            assert (await prune_as_foreseen(other, keep=turn // 3 + 1)).bytes
            assert (await state_of(graphs.echo(other, State, reply)))[0] == final


async def test_dry_run_does_not_wait_for_a_thread_that_is_locked(saver, sql):
    await grow(saver, 3)
    async with sql.transaction():
        await sql.fetch(
            "SELECT FROM threads WHERE thread_key = $1 FOR UPDATE", saver.scope.thread("t").key
        )
        assert (await saver.aprune(["t"], dry_run=True)).checkpoints == 2


@pytest.mark.single_server
async def test_every_dry_run_works_on_a_standby(postgres_version):
    with throwaway_postgres(postgres_version, fsync="off") as primary:
        async with AsyncHeaderSaver.from_conn_string(primary.url) as saver:
            await saver.setup()
            await play(graphs.transcript, saver)
            await put(saver, await put(saver, on("damaged"), {"n": "whole"}), {"n": "lost"})
            await saver.scope.database.fetch_sql(
                "UPDATE checkpoint_headers.headers SET manifest = '{}' "
                "WHERE thread_key = $1 AND parent_id IS NOT NULL",
                saver.scope.thread("damaged").key,
            )
        answers = []
        with standby_of(primary) as standby:
            for url, dry_run in ((standby.url, True), (primary.url, False)):
                opening = AsyncHeaderSaver.from_conn_string(url, retry_deadline=5)
                async with opening as saver:
                    answers.append(await _do_everything(url, saver, dry_run))
    assert answers[0] == answers[1]


async def _do_everything(url, saver, dry_run):
    repaired = await repair(saver.scope, saver.scope.thread("damaged"), dry_run=dry_run)
    pruned = await saver.aprune(["t"], dry_run=dry_run)
    assert repaired.removed and pruned.checkpoints
    async with AsyncHeaderSaver.from_conn_string(url, serde=encrypting()) as keyed:
        assert await rekey(
            keyed.scope, keyed.scope.thread("t"), include_clear=True, dry_run=dry_run
        )
    report = await saver.amaintain(ttl=timedelta(0), dry_run=dry_run)
    return repaired, pruned, sorted(report.expired)
