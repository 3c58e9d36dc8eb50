"""The commands show, dump and redact."""

import asyncio
import dataclasses
import json
import uuid
from datetime import UTC, datetime
from enum import Enum

import pytest
from typer.testing import CliRunner

from langgraph_checkpoint_headers.cli import app, dumping
from langgraph_checkpoint_headers.threads import directory
from tests.support import graphs
from tests.support.checkpoints import encrypting, on, put, values
from tests.support.commands import as_json
from tests.support.deltas import DeltaMessages
from tests.support.graphs import echo, play, said, thread, turns

KEY = b"k" * 32
DELTA_GRAPH = graphs.talking(None, DeltaMessages)


def records(done):
    assert done.exit_code == 0, done.output
    return {each["thread_id"]: each for each in map(json.loads, done.stdout.splitlines())}


async def test_show_names_the_nodes_of_each_step_and_what_they_wrote(run, saver):
    await play(graphs.sends_and_join, saver)
    history = as_json(await run("show t --json --limit 5"))["history"]
    expected = [["both"], ["ask"], ["left", *["work"] * 12], ["__start__"], []]
    assert [each["nodes"] for each in history] == expected
    assert "left, work x12" in (await run("show t")).stdout
    step = as_json(await run("show t --step 1 --json"))
    assert [(each["node"], each["writes"]) for each in step] == [
        (node, [{"channel": "log", "value": [wrote]}])
        for node, wrote in [("left", "left"), *(("work", number) for number in range(12))]
    ]
    assert '["yes"]' in (await run("show t --step 2")).stdout
    assert (await run("show t --step 99")).exit_code == 1


async def test_show_gives_an_update_only_its_own_writes_and_says_what_is_not_stored(run, saver):
    graph = echo(saver)
    await turns(graph, 1)
    end = (await graph.aget_state(thread())).config
    for text in ("edited", "forked"):
        await graph.aupdate_state(end, {"log": [text]})
    [update] = as_json(await run("show t --step 2 --json"))
    assert (update["node"], update["writes"][0]["value"]) == ("update_state", ["edited"])

    await turns(graph, 2, thread("exit"), durability="exit")
    step = as_json(await run("show exit --step 4 --json"))
    assert {each["node"]: each["writes"] for each in step} == {"__start__": None, "reply": None}


async def test_dump_gives_each_kind_of_list_as_plain_messages(run, open_saver):
    states = {"plain": graphs.Messages, "deltas": DeltaMessages, "transcript": graphs.Transcript}
    async with open_saver(serde=encrypting(KEY)) as saver:
        for name, state in states.items():
            for text in "abcd":
                graph = graphs.talking(saver.for_tenant("acme"), state)
                await graph.ainvoke(said(text), thread(name, kind=name))
        await turns(graphs.asking(saver), 1, thread("of no tenant"))
    line = f"dump --serde {__name__}:KEY"
    found = records(await run(f"{line} --tenant acme --graph {__name__}:DELTA_GRAPH"))
    assert found["plain"]["values"] == found["deltas"]["values"] == found["transcript"]["values"]
    [[name, messages]] = found["plain"].pop("values").items()
    assert (name, len(messages)) == ("messages", 8)
    assert [(e["type"], e["content"]) for e in messages[:2]] == [("human", "a"), ("ai", "reply 1")]
    times = [datetime.fromisoformat(found["plain"].pop(f"{e}_at")) for e in ("created", "updated")]
    assert times[0] < times[1] < datetime.now(UTC)
    assert found["plain"] == {
        "thread_id": "plain",
        "tenant": "acme",
        "status": "done",
        "pinned": False,
        "metadata": {"kind": "plain"},
    }

    refused = await run(f"{line} --tenant acme")
    assert refused.exit_code == 2 and "'messages'" in refused.stderr and "--graph" in refused.stderr
    assert (await run("dump")).exit_code == 1  # With no key.
    for options, expected in {
        "": {"of no tenant"},
        "--all-tenants --exclude kind=deltas": {"of no tenant", "plain", "transcript"},
        "--all-tenants --status interrupted": {"of no tenant"},
        "--tenant acme --filter kind=deltas --channel goal": {"deltas"},
        "--tenant acme --idle-for 1d": set(),
    }.items():
        assert records(await run(f"{line} {options}")).keys() == expected


async def test_dump_needs_none_of_the_applications_classes(run, saver, caplog):
    order = dataclasses.make_dataclass("Order", ["stage", "tags"])
    order.__module__ = "gone"
    stage = Enum("Stage", {"PAID": "paid"}, module="gone")
    given = {"id": uuid.UUID(int=1), "at": datetime(2027, 1, 2, tzinfo=UTC), "nan": float("nan")}
    await put(saver, on(), given | {"order": order(stage.PAID, {"a"}), "text": "a\0\nb"})
    await put(saver, on("odd keys"), {"by pair": {(1, 2): 3, None: 4}})
    found = records(await run("dump"))
    assert found["t"]["values"] == {
        "id": str(given["id"]),
        "at": "2027-01-02T00:00:00Z",
        "nan": None,
        "order": {"stage": "paid", "tags": ["a"]},
        "text": "a\0\nb",
    }
    assert found["odd keys"]["values"] == {"by pair": {"(1, 2)": 3, "None": 4}}
    assert not caplog.records


async def test_dump_misses_no_thread_that_wakes_while_it_runs(saver, monkeypatch):
    monkeypatch.setattr(directory, "_THREADS_PER_PAGE", 2)
    heads = [await put(saver, on(number), {"n": 0}) for number in range(9)]
    found = []
    async for line in dumping.lines(saver, directory.Selection(), None, None):
        found.append(json.loads(line)["thread_id"])
        heads = [await put(saver, head, {"n": 1}) for head in heads]
    assert sorted(found) == list("012345678")


@pytest.mark.parametrize(
    ("thread_id", "given", "code", "left"),
    [
        ("t", "sk-live-0123\r\n\nsecond secret\n", 0, "************ *************"),
        ("t", "", 2, "sk-live-0123 second secret"),
        ("mistyped", "sk-live-0123", 2, "sk-live-0123 second secret"),
    ],
)
async def test_redact_reads_its_texts_from_stdin(url, schema, saver, thread_id, given, code, left):
    await put(saver, on(), {"note": "sk-live-0123 second secret"})
    arguments = ["redact", thread_id, "--url", url, "--schema", schema]
    done = await asyncio.to_thread(CliRunner().invoke, app, arguments, input=given)
    assert (done.exit_code, "Masked 1 place." in done.output) == (code, not code)
    assert await values(saver, on()) == {"note": left}
