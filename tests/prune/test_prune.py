import asyncio
from datetime import timedelta
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langgraph_checkpoint_headers import (
    CheckpointRemovedError,
    HeaderSaverError,
    Removed,
)
from langgraph_checkpoint_headers.prune import remove
from langgraph_checkpoint_headers.threads import locking
from tests.support import graphs
from tests.support.checkpoints import (
    TABLES,
    decoded_bytes,
    grow,
    id_of,
    ids,
    listed,
    on,
    pages,
    put,
    row_counts,
    values,
)
from tests.support.graphs import DURABILITIES, SCRIPTS, echo, play, state_of, thread, turns
from tests.support.races import meeting_at

NOTHING = dict.fromkeys(TABLES, 0)


DELTAS = [graphs.DeltaLog, graphs.TwoDeltas]


async def namespaces(saver):
    return {e.config["configurable"]["checkpoint_ns"] async for e in saver.alist_headers(thread())}


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("script", SCRIPTS)
async def test_pruned_thread_resumes_like_its_twin(saver, other, script, durability):
    async def prune_twice(_):
        await other.aprune(["t"])
        assert await other.aprune(["t"]) == Removed()
        assert len(await ids(saver, on())) == 1

    pruned = await play(script, saver, between=prune_twice, durability=durability)
    assert pruned == await play(script, saver, thread("twin"), durability=durability)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("script", SCRIPTS)
async def test_thread_pruned_around_every_write_ends_like_its_twin(
    saver, other, script, durability
):
    expected = await play(script, saver, thread("twin"), durability=durability)
    pruning = saver.with_allowlist([])
    put, put_writes = saver.aput, saver.aput_writes

    async def aput(*arguments):
        await other.aprune(["t"])
        config = await put(*arguments)
        await other.aprune(["t"])
        return config

    async def aput_writes(config, writes, task_id, task_path=""):
        await put_writes(config, writes, task_id, task_path)
        await other.aprune(["t"])

    pruning.aput, pruning.aput_writes = aput, aput_writes
    assert await play(script, pruning, durability=durability) == expected


async def test_keep_latest_keeps_the_head_with_its_writes_and_no_parent(saver, sql):
    configs = await grow(saver, 6)
    for config in configs:
        await saver.aput_writes(config, [("x", id_of(config))], "task")
    before = await saver.aget_tuple(on())
    removed = await saver.aprune(["t", "unknown"])
    assert (removed.checkpoints, removed.writes) == (5, 5)
    assert await listed(saver.alist(on())) == [before._replace(parent_config=None)]
    assert await row_counts(sql) == NOTHING | {"threads": 1, "headers": 1, "blobs": 2, "writes": 1}


@pytest.mark.parametrize("options", [{}, {"keep": 3}, {"strategy": "delete"}], ids=str)
async def test_dry_run_changes_nothing_and_returns_what_a_real_one_does(saver, sql, options):
    await turns(echo(saver), 4)
    before = await decoded_bytes(sql)
    foreseen = await saver.aprune(["t"], dry_run=True, **options)
    assert await decoded_bytes(sql) == before
    assert await saver.aprune(["t"], **options) == foreseen
    assert min(foreseen.checkpoints, foreseen.writes, foreseen.bytes) > 0


@pytest.mark.parametrize("script", [graphs.nested_subgraphs, graphs.deltas, graphs.transcript])
async def test_counts_are_what_the_thread_held_less_what_it_holds(saver, script):
    await play(script, saver)
    held = await saver.aprune(["t"], strategy="delete", dry_run=True)
    assert await saver.aprune(["t"]) + await saver.aprune(["t"], strategy="delete") == held


async def test_keep_and_older_than_keep_more(saver, other, sql):
    configs = await grow(saver, 8)
    await sql.execute(
        "UPDATE headers SET created_at = now() - interval '2 days' WHERE checkpoint_id < $1",
        id_of(configs[3]),
    )
    assert (await saver.aprune(["t"], keep=2, older_than=timedelta(days=1))).checkpoints == 3
    assert (await saver.aprune(["t"], keep=3)).checkpoints == 2
    found = [each.checkpoint["channel_values"]["log"] async for each in other.alist(on())]
    assert found == [pages(8), pages(7), pages(6)]


@pytest.mark.parametrize("strategy", ["delete", "delete_all"])
async def test_delete_leaves_no_row(saver, sql, strategy):
    await play(graphs.transcript, saver)
    await play(graphs.nested_subgraphs, saver, thread("u"))
    await saver.aprune(["t", "u"], strategy=strategy)
    assert await row_counts(sql) == NOTHING


@pytest.mark.parametrize(
    ("thread_ids", "options", "error"),
    [
        ("t", {}, TypeError),
        (b"t", {"strategy": "delete"}, TypeError),
        (None, {}, TypeError),
        (["t"], {"strategy": "latest"}, ValueError),
        (["t"], {"keep": 0}, ValueError),
        (["t"], {"older_than": 30}, TypeError),
        (["t"], {"older_than": timedelta(days=-1)}, ValueError),
        (["t"], {"strategy": "delete", "older_than": timedelta(days=1)}, ValueError),
        (["t", "a\0b"], {}, ValueError),
    ],
)
async def test_bad_arguments_remove_nothing(saver, thread_ids, options, error):
    await grow(saver, 2)
    with pytest.raises(error) as raised:
        await saver.aprune(thread_ids, **options)
    assert isinstance(raised.value, HeaderSaverError)
    assert len(await ids(saver, on())) == 2


@pytest.mark.parametrize("state", [graphs.Messages, graphs.Transcript])
async def test_removed_message_is_in_no_blob_after_a_prune(saver, sql, state):
    graph = graphs.talking(saver, state)
    given = [HumanMessage(pages(1)[0], id="a"), HumanMessage("my PIN is 8841", id="secret")]
    await graph.ainvoke({"messages": given}, thread())
    await graph.ainvoke({"messages": [RemoveMessage("secret")]}, thread())
    assert b"PIN is 8841" in await decoded_bytes(sql)
    before = await state_of(graph)
    await saver.aprune(["t"])
    assert b"PIN is 8841" not in await decoded_bytes(sql)
    assert await state_of(graph) == before


async def test_kept_ancestors_hold_nothing_but_their_delta_channels(saver, sql):
    graph = echo(saver, graphs.DeltaLog)
    await graph.ainvoke({"log": ["a"], "goal": "my PIN is 8841"}, thread())
    await graph.ainvoke({"log": ["b"], "goal": "other"}, thread())
    await saver.aprune(["t"])
    assert b"PIN is 8841" not in await decoded_bytes(sql)


async def test_text_that_an_edit_removed_is_in_no_blob_after_a_prune(saver, sql):
    config = await put(saver, on(), {"log": [*pages(3), "my PIN is 8841"]})
    await put(saver, config, {"log": pages(3)})
    await saver.aprune(["t"])
    assert b"PIN is 8841" not in await decoded_bytes(sql)


async def test_first_put_of_a_replaced_checkpoint_is_pruned(saver, sql):
    parent = await put(saver, on(), {"log": pages(3)}, id="1")
    for text in ("my PIN is 8841", "other"):
        await put(saver, parent, {"log": [*pages(3), text]}, id="2")
    await saver.aprune(["t"], keep=2)
    assert b"PIN is 8841" not in await decoded_bytes(sql)


async def test_finished_subgraph_call_goes_and_an_interrupted_one_stays(saver):
    graph = echo(saver, node=graphs.asking(None))
    for given in ({"log": []}, Command(resume="a"), Command(resume="b"), {"log": []}):
        await graph.ainvoke(given, thread())
    assert len(await namespaces(saver)) == 3
    await saver.aprune(["t"])
    [waiting] = (await graph.aget_state(thread())).tasks
    assert await namespaces(saver) == {"", waiting.state["configurable"]["checkpoint_ns"]}


async def test_subgraph_call_whose_root_is_not_stored_yet_stays(saver):
    await put(saver, on(), {})
    call = f"call:{uuid4()}"
    await put(saver, on(checkpoint_ns=call), {}, {"parents": {"": "in flight"}})
    await saver.aprune(["t"])
    assert await namespaces(saver) == {"", call}


async def test_call_and_writes_whose_checkpoint_never_came_go_once_a_later_one_has(saver, sql):
    await put(
        saver, on(checkpoint_ns=f"call:{uuid4()}"), {"log": ["orphan"]}, {"parents": {"": "a"}}
    )
    await saver.aput_writes(on(checkpoint_id="a"), [("log", "orphan")], "task")
    await saver.aput_writes(on(checkpoint_id="c"), [("log", "early")], "task")
    await put(saver, on(), {}, id="b")
    await saver.aprune(["t"])
    stored = await decoded_bytes(sql)
    assert b"orphan" not in stored and b"early" in stored


async def test_delta_history_before_the_last_snapshot_goes(saver, sql):
    await turns(echo(saver, graphs.DeltaLog), 30)
    await saver.aprune(["t"])
    assert (await row_counts(sql))["headers"] < 13


async def test_delta_channel_keeps_ancestors_however_far_back_and_whatever_their_ids(saver):
    names = [f"{number * 7 % 200:03}" for number in range(200)] + ["head"]
    counters = {"counters_since_delta_snapshot": {"log": [1, 1]}}
    config = await put(saver, on(), {"log": ["seed"]}, id="first")
    for name in names:
        await saver.aput_writes(config, [("log", [name]), ("other", name)], "task")
        config = await put(saver, config, {}, counters, name, channel_versions={"log": 1})
    before = await saver.aget_delta_channel_history(config=config, channels=["log"])
    removed = await saver.aprune(["t"])
    assert (removed.checkpoints, removed.writes, len(before["log"]["writes"])) == (201, 201, 201)
    assert await saver.aget_delta_channel_history(config=config, channels=["log"]) == before


async def test_snapshot_after_a_prune_is_no_edit_of_one_that_was_moved(saver, other):
    graph = echo(saver, graphs.DeltaLog)
    for turn, page in enumerate(pages(12)):
        final = await graph.ainvoke({"log": [page]}, thread())
        assert (await state_of(echo(other, graphs.DeltaLog)))[0] == final
        if turn == 4:
            await other.aprune(["t"])


async def test_channels_that_only_the_javascript_mark_hints_at_are_kept(saver):
    config = await put(saver, on(), {}, {"delta_writes_versioned": True, "source": "input"})
    for step in range(4):
        await saver.aput_writes(config, [("log", [step])], "task")
        config = await put(
            saver, config, {}, {"source": "update"}, channel_versions={"log": step + 1}
        )
    for _ in range(2):
        await saver.aprune(["t"])
        history = await saver.aget_delta_channel_history(config=config, channels=["log"])
        assert [value for _, _, value in history["log"]["writes"]] == [[0], [1], [2], [3]]


async def test_two_prunes_at_once_both_succeed(saver, other):
    await turns(echo(saver, graphs.DeltaLog), 9)
    removed = await meeting_at(locking, "lock", saver.aprune(["t"]), other.aprune(["t"]))
    assert sorted(each.checkpoints for each in removed) == [0, 26]


async def test_put_that_waited_for_a_prune_is_stored_whole(saver, other, open_saver, monkeypatch):
    head = (await grow(saver, 5))[-1]
    trim, waiting = remove.trim, []

    async def trim_while_a_put_waits(*arguments, **options):
        waiting.append(asyncio.create_task(put(saver, head, {"log": pages(6)})))
        assert not (await asyncio.wait(waiting, timeout=0.2))[0]
        return await trim(*arguments, **options)

    monkeypatch.setattr(remove, "trim", trim_while_a_put_waits)
    await other.aprune(["t"])
    await waiting[0]
    async with open_saver() as fresh:
        assert await values(fresh, on()) == {"log": pages(6)}


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("moment", ["before", "aget_delta_channel_history", "aput"])
@pytest.mark.parametrize("state", [graphs.Log, *DELTAS])
async def test_fork_from_a_pruned_checkpoint_is_whole_or_refused(
    saver, other, state, moment, durability
):
    async def fork(saver, thread_id, place, prune):
        graph, config = echo(saver, state), thread(thread_id)
        await graph.ainvoke({"log": ["a"], "rare": ["once"]}, config)
        await turns(graph, 5, config)
        past = (await listed(graph.aget_state_history(config)))[place]
        await prune(thread_id)
        result = await graph.ainvoke({"log": ["fork"]}, past.config, durability=durability)
        return result, (await graph.aget_state(config)).values

    async def prune(thread_id):
        if moment == "before":
            return await other.aprune([thread_id])

        async def once(*arguments, **options):
            delattr(saver, moment)
            await other.aprune([thread_id])
            return await getattr(saver, moment)(*arguments, **options)

        return setattr(saver, moment, once)

    for place in (3, 6, 12):
        expected = await fork(InMemorySaver(), "t", place, lambda _: asyncio.sleep(0))
        try:
            assert await fork(saver, f"t{place}", place, prune) == expected
        except CheckpointRemovedError:
            latest = await echo(other, state).aget_state(thread(f"t{place}"))
            assert len(latest.values["log"]) == 12
        vars(saver).pop(moment, None)


async def test_put_on_an_ancestor_that_lost_one_of_two_delta_channels_is_refused(saver):
    graph = echo(saver, graphs.TwoDeltas)
    await graph.ainvoke({"log": ["a"], "rare": ["once"]}, thread())
    await turns(graph, 5)
    child = (await listed(saver.alist(thread())))[-4]
    await saver.aprune(["t"])
    assert await saver.aget_tuple(child.parent_config)  # This must not vouch for it.
    with pytest.raises(CheckpointRemovedError):
        await saver.aput(child.parent_config, child.checkpoint | {"id": "z"}, child.metadata, {})


async def test_update_that_names_no_delta_channel_is_refused_on_a_pruned_parent(saver):
    await turns(echo(saver, graphs.DeltaLog), 8)
    child = (await listed(saver.alist(thread())))[-4]
    await saver.aprune(["t"])
    with pytest.raises(CheckpointRemovedError):
        await saver.aput(child.parent_config, child.checkpoint | {"id": "z"}, {}, {})


async def test_history_and_transcript_of_a_pruned_checkpoint_raise(saver):
    await turns(echo(saver, graphs.DeltaLog), 2)
    await play(graphs.transcript, saver, thread("u"))
    for hidden in (await listed(saver.alist(thread())))[1:]:
        await saver.aprune(["t"])
        with pytest.raises(CheckpointRemovedError):
            await saver.aget_delta_channel_history(config=hidden.config, channels=["log"])
    old = (await listed(saver.alist(thread("u"))))[-3]
    await saver.aprune(["u"])
    with pytest.raises(CheckpointRemovedError):
        ref = old.checkpoint["channel_values"]["messages"]
        await saver.aget_transcript(config=old.config, ref=ref)
