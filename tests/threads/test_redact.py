import json
import zlib
from datetime import UTC, datetime
from enum import Enum

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from langgraph_checkpoint_headers import DecodingError, InvalidInputError, ThreadConflictError
from tests.support import graphs
from tests.support.checkpoints import decoded_bytes, encrypting, listed, on, pages, put, values
from tests.support.deltas import DeltaMessages
from tests.support.graphs import DURABILITIES, echo, said, thread, turns

SECRET = "sk-live-0123456789"
MASK = "*" * len(SECRET)


def leak(text):
    return {"messages": [HumanMessage(f"{pages(2)} my key is {text}")]}


async def everything(graph):
    """All that LangGraph and the saver can tell of the thread."""
    saver = graph.checkpointer
    history = await listed(graph.aget_state_history(thread()))
    return repr([history, await listed(saver.alist(thread())), await saver.aget_thread("t")])


@pytest.mark.parametrize("is_encrypted", [False, True])
@pytest.mark.parametrize("state", [graphs.Messages, DeltaMessages, graphs.Transcript, "deep"])
async def test_secret_is_masked_everywhere_and_all_else_stays(open_saver, sql, state, is_encrypted):
    def reply(values):
        answer = interrupt(f"Use {SECRET}?") if len(values["messages"]) == 3 else "no"
        return {"messages": [AIMessage(answer, id=f"ai-{len(values['messages'])}")]}

    def build(saver):
        if state == "deep":
            return graphs.deep_agent(saver)
        return echo(saver, state, echo(None, graphs.Messages, reply))

    serde = encrypting() if is_encrypted else None
    async with open_saver(serde=serde) as root, open_saver(serde=serde) as other:
        warm, operator = build(root.for_tenant("acme")), other.for_tenant("acme")
        config = thread(note=f"uses {SECRET}")
        await warm.ainvoke(said("hello"), config)
        if "__interrupt__" in await warm.ainvoke(leak(SECRET), config):
            await warm.ainvoke(Command(resume=f"yes, {SECRET}"), config)
        await warm.ainvoke(said("thanks"), config)
        await operator.aupdate_thread("t", metadata={"tags": [SECRET]})
        before = await everything(warm)

        assert await operator.aredact("t", [SECRET, "never said at all"]) > 10
        assert SECRET not in repr(await warm.aget_state(thread()))
        assert await everything(warm) == before.replace(SECRET, MASK) != before
        assert SECRET.encode() not in await decoded_bytes(sql)
        for table in ("threads", "headers"):
            assert SECRET not in repr(await sql.fetch(f"SELECT metadata::text FROM {table}"))
        assert MASK in repr(await warm.ainvoke(said("again"), thread()))
        assert await operator.aredact("t", [SECRET]) == 0


async def test_each_place_is_counted_and_escaped_forms_stay_valid_json(saver, other):
    secret = "pä\"ss\\wo/rd\n😀's"
    dumped = [json.dumps({"key": secret}, ensure_ascii=only) for only in (True, False)]
    given = {
        "results": [ToolMessage(each, tool_call_id="1") for each in dumped],
        "nested": json.dumps({"body": dumped[0].replace("/", "\\/")}),
        "error": ValueError(secret),
        "files": {f"/{secret}.txt": secret.encode()},
        "bytes": secret.encode(),
        "hidden": SecretStr(secret),
        "clean": ["a", float("nan")],
    }
    await put(saver, on(), given, {"note": secret})
    assert (
        await saver.aredact("t", [secret]) == 6 + 2
    )  # And the checkpoint's and thread's metadata.
    found = await values(other, on())
    texts = [json.loads(each.content)["key"] for each in found["results"]]
    texts += [json.loads(json.loads(found["nested"])["body"])["key"], found["error"][12:-2]]
    texts += [found["bytes"].decode(), found["hidden"].get_secret_value()]
    texts += [name[1:-4] + data.decode() for name, data in found["files"].items()]
    assert [set(each) for each in texts] == [{"*"}] * 7


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("on_conflict", ["raise", "fork"])
async def test_run_that_loaded_the_secret_is_refused(
    open_saver, other, sql, durability, on_conflict
):
    async with open_saver(on_conflict=on_conflict) as saver:
        await echo(saver).ainvoke({"log": [SECRET]}, thread())
        graph = graphs.disturbed(saver, lambda: other.aredact("t", [SECRET]))
        with pytest.raises(ThreadConflictError):
            await turns(graph, 1, durability=durability)
        assert SECRET.encode() not in await decoded_bytes(sql)
        # With nothing left to mask, it stops no run.
        assert (await turns(graph, 1, durability=durability))["log"][0] == MASK


class Stage(Enum):
    WAITING = "waiting-for-payment"


@pytest.mark.parametrize(
    "text",
    ["HumanMessage", "additional_kwargs", "langchain_core", "branch:to:reply", "model_validate",
     "waiting-for", "2001-02-03", "message-number-1", "my_settings", "user-0001", "short"],
)  # fmt: skip
async def test_text_that_the_thread_needs_is_refused_and_nothing_changes(saver, other, text):
    await graphs.talking(saver).ainvoke(said("message-number-1"), thread())
    odd = [SECRET, Stage.WAITING, datetime(2001, 2, 3, tzinfo=UTC), {"my_settings": 1}]
    await put(saver, on(checkpoint_ns="odd"), {"odd": odd, "users": {"user-0001": 1, "*" * 9: 2}})
    before = await listed(other.alist(thread()))
    with pytest.raises(InvalidInputError, match="ive") as refusal:
        await saver.aredact("t", [SECRET, text])
    assert SECRET not in str(refusal.value)
    assert await listed(other.alist(thread())) == before


@pytest.mark.parametrize("tag", ["msgpack", "zlib"])
async def test_serializer_whose_bytes_are_opaque_is_refused(saver, open_saver, tag):
    class Compressing(JsonPlusSerializer):
        def dumps_typed(self, value):
            return tag, zlib.compress(super().dumps_typed(value)[1])

    async with open_saver(serde=Compressing()) as compressing:
        await put(compressing, on(), {"key": SECRET * 9})
        for each in (compressing, saver):
            with pytest.raises(InvalidInputError, match="cannot be masked"):
                await each.aredact("t", [SECRET])


async def test_encryption_is_neither_passed_over_nor_added(saver, open_saver):
    async with open_saver(serde=encrypting()) as encrypted:
        await put(encrypted, on("encrypted"), {"key": SECRET})
        await put(saver, on("clear"), {"key": SECRET})
        assert await encrypted.aredact("clear", [SECRET]) == 1
    assert await values(saver, on("clear")) == {"key": MASK}
    with pytest.raises(DecodingError, match="encrypted"):
        await saver.aredact("encrypted", [SECRET])


async def test_mistaken_call_does_not_pass_for_a_clean_thread(saver):
    await put(saver, on(), {"key": SECRET})
    with pytest.raises(InvalidInputError, match="does not exist"):
        await saver.for_tenant("acme").aredact("t", [SECRET])
    with pytest.raises(InvalidInputError, match="at least one"):
        await saver.aredact("t", [])
    with pytest.raises(TypeError, match="list") as refusal:
        await saver.aredact("t", SECRET)
    assert SECRET not in str(refusal.value)
