import asyncio
from uuid import uuid4

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command, interrupt

from langgraph_checkpoint_headers import (
    HeaderSaver,
    InputTypeError,
    InvalidInputError,
    ShadowSaver,
    TransferError,
)
from langgraph_checkpoint_headers.switching import repair
from tests.support import graphs
from tests.support.checkpoints import encrypting, ids, listed, on, put, values
from tests.support.commands import as_json, command
from tests.support.graphs import DURABILITIES, echo, log_of, play, state_of, thread, turns
from tests.support.official import everything, open_official

SIDES = ["old", "new"]
OTHER = {"old": "new", "new": "old"}


def delta(saver):
    return echo(saver, graphs.TwoDeltas)


def cut(proxy):
    proxy.is_down = True
    proxy.cut()


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("read_from", SIDES)
async def test_both_sides_get_everything_with_no_repair(
    saver, old, read_from, durability, monkeypatch
):
    monkeypatch.setattr(repair, "repair", None)
    shadow = ShadowSaver(old, saver, read_from, compare=True)
    for script in (graphs.chat, graphs.deltas, graphs.sends_and_join, graphs.deep):
        name = script.__name__
        found = await play(script, shadow, thread(name), durability=durability)
        assert found == await play(script, InMemorySaver(), durability=durability)
        assert await everything(saver, name) == await everything(old, name)
    assert (shadow.failures, shadow.differences) == (0, 0)


@pytest.mark.parametrize("read_from", SIDES)
async def test_every_script_runs_with_prunes_between_its_calls(saver, old, read_from):
    shadow = ShadowSaver(old, saver, read_from)
    for script in set(graphs.SCRIPTS) - {graphs.transcript}:
        name = script.__name__
        found = await play(script, shadow, thread(name), lambda _, name=name: shadow.aprune([name]))
        assert found == await play(script, InMemorySaver())
        assert len(await ids(saver, on(name))) == 1
    assert shadow.failures == 0


@pytest.mark.parametrize("read_from", SIDES)
async def test_thread_from_before_or_advanced_without_the_shadow_is_served_whole(
    saver, old, read_from
):
    await delta(old).ainvoke({"log": ["turn 0"], "rare": ["once"], "goal": "kept"}, thread())
    shadow = ShadowSaver(old, saver, read_from)
    for turn in range(1, 9):
        final = await turns(delta(shadow if turn % 3 else old), 1, start=turn)
    assert final == {"log": log_of(9), "rare": ["once"], "goal": "kept"}
    assert (await state_of(delta(saver)))[0] == final
    await turns(delta(old), 1, thread("unseen"))
    assert len(await listed(shadow.alist(None))) == 30


async def test_resume_made_without_the_shadow_is_seen(saver, old):
    def ask_four_times(_):
        return {"log": [interrupt(n) for n in range(4)]}

    shadow = ShadowSaver(old, saver, "new")
    await turns(echo(shadow, node=ask_four_times), 1)
    for worker, answer in zip((shadow, old, old, shadow), "abcd", strict=True):
        final = await echo(worker, node=ask_four_times).ainvoke(Command(resume=answer), thread())
    assert final["log"] == ["turn 0", *"abcd"]


@pytest.mark.parametrize("by", ["import", "load"])
async def test_redacted_question_answer_or_error_is_not_copied_back(saver, old, bring_in, by):
    secret = "sk-live-0123456789"

    def ask_and_fail(_):
        raise RuntimeError(interrupt(f"Use {secret}?"))

    shadow = ShadowSaver(old, saver, "new")
    graph = echo(shadow, node=ask_and_fail)
    await turns(graph, 1)
    with pytest.raises(RuntimeError):
        await graph.ainvoke(Command(resume=secret), thread())
    assert await saver.aredact("t", [secret])
    await (bring_in() if by == "import" else shadow.aget_tuple(thread()))
    assert secret not in str(await listed(saver.alist(thread())))
    assert shadow.failures == 0


@pytest.mark.parametrize("is_silent", [False, True], ids=["down", "silent"])
@pytest.mark.parametrize("read_from", SIDES)
async def test_failure_on_the_unread_side_is_counted_and_repaired_before_it_is_read(
    breakable, saver, old, read_from, is_silent, caplog
):
    shadow = await breakable(read_from)
    await turns(delta(shadow), 2)
    breakable.proxy.go_silent() if is_silent else cut(breakable.proxy)
    breakable.proxy.is_down = True
    assert (await turns(delta(shadow), 3, start=2))["log"] == log_of(5)
    assert shadow.failures > 0 and "out of step" in caplog.text
    flipped = ShadowSaver(old, saver, OTHER[read_from])
    assert (await turns(delta(flipped), 1, start=5))["log"] == log_of(6)
    assert await everything(saver) == await everything(old)


@pytest.mark.parametrize("read_from", SIDES)
async def test_write_missing_from_the_middle_of_a_history_is_repaired(saver, old, sql, read_from):
    await turns(delta(ShadowSaver(old, saver, OTHER[read_from])), 2)
    table = "checkpoint_writes" if read_from == "old" else "writes"
    first = await sql.fetchval(f"SELECT min(checkpoint_id) FROM {table}")
    await sql.execute(f"DELETE FROM {table} WHERE checkpoint_id = $1", first)
    assert (await state_of(delta(ShadowSaver(old, saver, read_from))))[0]["log"] == log_of(2)


async def test_value_that_only_the_unread_side_refuses_does_not_fail_the_call(saver, old):
    shadow = ShadowSaver(old, saver, "old")
    await put(shadow, on(), {"large": 2**70})
    assert shadow.failures == 1
    assert await values(ShadowSaver(old, saver, "new"), on()) == {"large": 2**70}


async def test_unknown_thread_is_not_served_as_empty_while_the_old_saver_is_down(breakable, old):
    await turns(delta(old), 1)
    shadow = await breakable("new")
    cut(breakable.proxy)
    with pytest.raises(TransferError, match="may hold thread 't'"):
        await shadow.aget_tuple(thread())


@pytest.mark.parametrize("read_from", SIDES)
async def test_deletes_reach_both_and_leave_no_row(saver, old, sql, read_from):
    shadow = ShadowSaver(old, saver, read_from)
    await turns(delta(shadow), 2)
    await shadow.adelete_thread("t")
    theirs = "checkpoints", "checkpoint_writes", "checkpoint_blobs"
    for table in ("threads", "writes", "shared_threads", *theirs):
        assert await sql.fetchval(f"SELECT count(*) FROM {table}") == 0


@pytest.mark.parametrize("next_read", SIDES)
@pytest.mark.parametrize("read_from", SIDES)
async def test_removal_that_missed_one_side_is_finished_and_never_undone(
    breakable, saver, old, read_from, next_read
):
    shadow = await breakable(read_from)
    for name in ("deleted", "pruned"):
        await turns(echo(shadow), 2, thread(name))
    cut(breakable.proxy)
    await shadow.adelete_thread("deleted")
    await shadow.aprune(["pruned"])
    later = ShadowSaver(old, saver, next_read)
    assert await later.aget_tuple(thread("deleted")) is None
    assert (await values(later, thread("pruned")))["log"] == log_of(2)
    for side in (old, saver):
        assert len(await ids(side, None)) == 1


@pytest.mark.parametrize("read_from", SIDES)
async def test_what_a_worker_without_the_shadow_pruned_is_not_copied_back(saver, old, read_from):
    await turns(echo(ShadowSaver(old, saver, "old")), 2)
    await old.aprune(["t"])
    await ShadowSaver(old, saver, read_from).aget_tuple(thread())
    assert len(await ids(old, thread())) == 1


@pytest.mark.parametrize("read_from", SIDES)
async def test_unrelated_threads_of_one_id_are_not_merged(saver, old, read_from):
    await put(old, on(), {"side": "old"})
    await put(saver, on(), {"side": "new"})
    shadow = ShadowSaver(old, saver, read_from)
    assert await values(shadow, on()) == {"side": read_from} and shadow.failures == 1
    assert [len(await ids(side, on())) for side in (old, saver)] == [1, 1]


async def test_copy_says_once_which_metadata_it_left_out_and_keeps_what_it_is_told_to(
    saver, old, caplog
):
    shadow = ShadowSaver(old, saver, "new", keep_metadata=["account_key"])
    for name in "ab":
        await put(old, on(name, account_key="A-17", api_key="sk-1"), {})
        assert (await shadow.aget_tuple(on(name))).metadata == {"account_key": "A-17"}
    assert caplog.text.count("['api_key']") == 1


async def test_uuid_in_the_config_is_no_difference(saver, old):
    shadow = ShadowSaver(old, saver, compare=True)
    await turns(echo(shadow), 2, on(user_id=uuid4()))
    assert shadow.differences == 0


async def test_thread_that_only_the_new_saver_has_is_never_dropped(saver, old):
    await turns(delta(saver), 2)
    assert (await state_of(delta(ShadowSaver(old, saver, "old"))))[0]["log"] == log_of(2)


async def test_compare_reports_a_difference_by_name_only(saver, old, sql, caplog):
    shadow = ShadowSaver(old, saver, compare=True)
    await put(shadow, on(), {"status": "my PIN is 8841", "same": float("1e20")})
    await sql.execute(
        "UPDATE checkpoints SET checkpoint = replace(checkpoint::text, 'PIN', 'X')::jsonb"
    )
    await shadow.aget_tuple(on())
    assert shadow.differences == 1
    assert "status" in caplog.text and "8841" not in caplog.text and "same" not in caplog.text


@pytest.mark.parametrize("read_from", SIDES)
async def test_both_sides_get_the_state_as_it_was_at_the_call(saver, old, read_from):
    shadow, state = ShadowSaver(old, saver, read_from), {"log": ["a"]}
    call = asyncio.create_task(put(shadow, on(), state))
    await asyncio.sleep(0)
    state["log"].append("later")
    await call
    assert await values(saver, on()) == {"log": ["a"]}
    assert read_from == "old" or await values(old, on()) == {"log": ["a"]}


@pytest.mark.parametrize("read_from", SIDES)
def test_sync_savers_shadow_too(url, schema, old_url, read_from):
    with (
        PostgresSaver.from_conn_string(old_url) as old,
        HeaderSaver.from_conn_string(url, schema=schema) as new,
    ):
        old.setup()
        shadow = ShadowSaver(old, new, read_from, compare=True)
        for turn, worker in enumerate((old, shadow, shadow)):
            delta(worker).invoke({"log": [f"turn {turn}"]}, thread())
        assert len([*shadow.list(thread())]) == 9
        shadow.prune(["t"])
        assert [delta(e).get_state(thread()).values["log"] for e in (old, new)] == [log_of(3)] * 2
        assert (shadow.failures, shadow.differences) == (0, 0)


async def test_savers_that_cannot_be_paired_are_refused(saver, old, old_url):
    with pytest.raises(InputTypeError, match="PostgresSaver"):
        ShadowSaver(InMemorySaver(), saver)
    with pytest.raises(InvalidInputError, match="read_from"):
        ShadowSaver(old, saver, "both")
    async with open_official(old_url, encrypting()) as encrypted:
        with pytest.raises(InvalidInputError, match="same serde"):
            ShadowSaver(encrypted, saver)


async def test_live_threads_read_and_resume_the_same_at_every_stage(
    url, schema, saver, old, old_url
):
    def endless_questions(saver):
        def ask(_):
            return {"log": [interrupt("go on?")]}

        return echo(saver, graphs.DeltaLog, echo(None, node=ask))

    async def advance(saver, stage):
        asking = endless_questions(saver)
        if stage:
            await asking.ainvoke(Command(resume=stage), thread("interrupted"))
        await asking.ainvoke({"log": [stage]}, thread("interrupted"))
        await graphs.deep_agent(saver).ainvoke(graphs.said(f"stage {stage}"), thread("deep"))
        await graphs.talking(saver).ainvoke(graphs.said(f"stage {stage}"), thread("chat"))

    async def states(saver):
        makers = {"interrupted": endless_questions, "deep": graphs.deep_agent}
        makers |= {"chat": graphs.talking, "sleeping": graphs.talking}
        return {name: await state_of(make(saver), thread(name)) for name, make in makers.items()}

    async def run(*arguments):
        return as_json(await asyncio.to_thread(command, url, schema, *arguments, "--json"))

    twin = InMemorySaver()
    for each in (twin, old):
        await graphs.talking(each).ainvoke(graphs.said("long ago"), thread("sleeping"))

    async def stage(number, in_use):
        if number > 1:  # Until then, no one may have looked at the sleeping thread.
            assert await states(in_use) == await states(twin)
        await asyncio.gather(advance(in_use, number), advance(twin, number))

    await stage(0, old)
    shadowing = ShadowSaver(old, saver, "old", compare=True)
    await stage(1, shadowing)
    assert await states(old) == await states(twin)
    report = await run("import", "--from", old_url)
    assert (report["threads"], report["unchanged"]) == (4, 3)
    assert await states(saver) == await states(twin)
    await asyncio.gather(stage(2, shadowing), run("import", "--from", old_url))
    flipped = ShadowSaver(old, saver, "new", compare=True)
    await stage(3, flipped)
    await stage(4, saver)
    assert (await run("export", "--to", old_url))["unchanged"] == 1
    await stage(5, old)
    assert await states(old) == await states(twin)
    assert [(each.failures, each.differences) for each in (shadowing, flipped)] == [(0, 0)] * 2
