import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langgraph_checkpoint_headers import CheckpointRemovedError, InvalidInputError
from langgraph_checkpoint_headers.checkpoints import lists
from langgraph_checkpoint_headers.storage.values import Codec
from tests.support import graphs
from tests.support.checkpoints import encrypting, on, pages, put
from tests.support.deltas import DeltaMessages
from tests.support.graphs import DURABILITIES, echo, said, thread

STATES = [graphs.Messages, DeltaMessages, graphs.Transcript]


async def scroll(saver, config, name="messages", before=None, limit=3, **options):
    """All that comes before the cursor."""
    found = []
    while True:
        page = await saver.aget_items(config, name, limit=limit, before=before, **options)
        found[:0], before = page.items, page.cursor
        if before is None:
            return found
        assert len(page.items) == limit


async def all_that_came(graph, config):
    """By the graph's own account of the branch."""
    history = {
        each.config["configurable"]["checkpoint_id"]: each
        async for each in graph.aget_state_history(thread())
    }
    branch = []
    while config and (state := history.get(config["configurable"]["checkpoint_id"])):
        branch.insert(0, state.values.get("messages", []))
        config = state.parent_config
    return [*{message.id: message for messages in branch for message in messages}.values()]


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("state", STATES)
async def test_pages_make_up_the_list_under_appends_edits_removals_forks_and_prunes(
    open_saver, state, durability, monkeypatch
):
    monkeypatch.setattr(lists, "_FIRST_ANCESTORS", 4)
    chance = random.Random(f"{state.__name__} {durability}")
    numbers = iter(range(1_000))

    def new(kind=HumanMessage, id=None):
        number = next(numbers)
        return kind(pages(1, number)[0][: chance.choice([5, 400])], id=id or f"m{number}")

    def change(messages):
        one = chance.choice(messages).id if messages else None
        return chance.choice(
            [[new()], [new(), new()], [new()]] * 2
            + [[new(id=one)], [RemoveMessage(one)]] * bool(one) * 2
            + [[RemoveMessage(REMOVE_ALL_MESSAGES), new(), *messages[-3:]]]
        )

    serde = encrypting() if durability == "async" else None
    async with open_saver(serde=serde) as root, open_saver(serde=serde, cache_bytes=0) as stranger:
        saver, other = root.for_tenant("acme"), stranger.for_tenant("acme")
        graph = echo(saver, state, lambda _: {"messages": [new(AIMessage)]})
        ends, open_scrolls = [], []
        for step in range(22):
            start = chance.choice(ends) if ends and chance.random() < 0.15 else thread()
            messages = (await graph.aget_state(start)).values.get("messages", [])
            await graph.ainvoke({"messages": change(messages)}, start, durability=durability)
            now = await graph.aget_state(thread())
            ends.append(now.config)
            if step in (11, 19):
                await saver.aprune(["t"], keep=chance.choice([1, 4]))
                ends, open_scrolls = ends[-1:], []
            for include_removed in (False, True):
                whole = now.values["messages"]
                whole = await all_that_came(graph, now.config) if include_removed else whole
                options = {"include_removed": include_removed, "channels": graph.channels}
                assert await scroll(other, thread(), limit=chance.randint(3, 9), **options) == whole
                if cursor := (
                    await saver.aget_items(thread(), "messages", limit=2, **options)
                ).cursor:
                    open_scrolls.append((cursor, options, whole[:-2]))
            if open_scrolls:
                cursor, options, rest = chance.choice(open_scrolls)
                assert await scroll(other, thread(), before=cursor, limit=50, **options) == rest


@pytest.mark.parametrize("include_removed", [False, True])
@pytest.mark.parametrize("state", STATES)
async def test_cursor_outlives_its_checkpoint_while_an_item_beside_it_does(
    saver, other, state, include_removed
):
    graph = echo(saver, state, lambda _: {})
    options = {"channels": graph.channels, "include_removed": include_removed}
    await graph.ainvoke({"messages": [HumanMessage(each, id=each) for each in "abcdef"]}, thread())
    cursor = (await saver.aget_items(thread(), "messages", limit=2, **options)).cursor

    async def after_removing(name):
        await graph.ainvoke({"messages": [RemoveMessage(name), HumanMessage("new")]}, thread())
        await saver.aprune(["t"])
        return "".join(
            [each.id for each in await scroll(other, thread(), before=cursor, **options)]
        )

    assert await after_removing("a") == "bcd"
    assert await after_removing("e") == "bcd"
    with pytest.raises(CheckpointRemovedError, match="before=None"):
        await after_removing("d")


async def test_items_with_no_id_may_repeat(saver, other):
    log = [each for number in range(20) for each in ("ok", {"id": "job", "step": number}, "ok")]
    config = on()
    for stop in range(2, len(log) + 1, 2):
        config = await put(saver, config, {"log": log[max(stop - 7, 0) : stop]})
    assert await scroll(other, on(), "log") == log[-7:]
    assert await scroll(other, on(), "log", include_removed=True) == log

    cursor = (await saver.aget_items(on(), "log", limit=3)).cursor
    await put(saver, config, {"log": log[-7:] + log[-3:]})
    await saver.aprune(["t"])
    assert await scroll(other, on(), "log", cursor) == log[-7:-3]


async def test_message_that_is_put_back_comes_once_where_it_last_came(saver):
    config = on()
    for names in ("ab", "b", "bc", "bca"):
        config = await put(saver, config, {"m": [{"id": e, "content": names} for e in names]})
    found = await scroll(saver, on(), "m", include_removed=True)
    assert found == [{"id": name, "content": "bca"} for name in "bca"]


async def test_long_history_of_appends_shows_a_message_that_was_there_for_one_step(saver, other):
    messages = [HumanMessage(text[:300], id=f"{n:03}") for n, text in enumerate(pages(90))]
    config, now = on(), []
    for number, message in enumerate(messages):
        now = [*(now[:-1] if number % 30 == 20 else now), message]
        config = await put(saver, config, {"messages": now})
    assert await scroll(other, on(), limit=40, include_removed=True) == messages


async def test_message_put_at_the_front_is_not_taken_for_one_at_the_end(saver, other):
    messages = [
        HumanMessage(text[:300].encode().hex()[:300], id=f"{n}") for n, text in enumerate(pages(6))
    ]
    await put(saver, await put(saver, on(), {"messages": messages[1:]}), {"messages": messages})
    assert await scroll(other, on(), include_removed=True) == [*messages[1:], messages[0]]


@pytest.mark.parametrize("state", [graphs.Messages, graphs.Transcript])
@pytest.mark.parametrize("include_removed", [False, True])
async def test_only_the_pages_objects_are_built(saver, other, monkeypatch, state, include_removed):
    messages = [HumanMessage("hello", id=str(number)) for number in range(200)]
    await echo(saver, state, lambda _: {}).ainvoke({"messages": messages}, thread())
    built, load = [], Codec.load
    monkeypatch.setattr(Codec, "load", lambda *given: built.append(load(*given)) or built[-1])
    page = await other.aget_items(thread(), "messages", include_removed=include_removed)
    assert page.items == built == messages[-30:]


@pytest.mark.parametrize("state", STATES)
async def test_own_serializer_is_paged_too(open_saver, state):
    class Reversing(JsonPlusSerializer):
        def dumps_typed(self, value):
            tag, data = super().dumps_typed(value)
            return tag, data[::-1]

        def loads_typed(self, stored):
            return super().loads_typed((stored[0], stored[1][::-1]))

    async with open_saver(serde=Reversing()) as saver:
        graph = echo(saver, state, lambda _: {})
        edits = [RemoveMessage("a"), HumanMessage("edited", id="b")]
        for given in (*map(said, "abc"), {"messages": edits}):
            await graph.ainvoke(given, thread())
        found = await scroll(
            saver, thread(), limit=1, include_removed=True, channels=graph.channels
        )
    assert [each.content for each in found] == ["a", "edited", "c"]


@pytest.mark.parametrize("include_removed", [False, True])
async def test_bad_input_is_refused_and_a_delta_channel_is_never_guessed(saver, include_removed):
    await graphs.turns(echo(saver, graphs.DeltaLog), 1, thread("deltas"))
    await put(saver, on(), {"goal": "text", "nothing": None})

    async def get(thread_id, name, **options):
        return await saver.aget_items(
            thread(thread_id), name, include_removed=include_removed, **options
        )

    for place in (("t", "nothing"), ("t", "absent"), ("unknown", "log")):
        page = await get(*place)
        assert (page.items, page.cursor) == ([], None)
    with pytest.raises(InvalidInputError, match=r"'log'.*graph\.channels"):
        await get("deltas", "log")
    with pytest.raises(TypeError, match="holds a str"):
        await get("t", "goal")
    for options in ({"limit": 0}, {"limit": None}, {"before": "nonsense"}):
        with pytest.raises(InvalidInputError, match=next(iter(options))):
            await get("t", "log", **options)
