import asyncio
import enum
import functools
import math
import os
import re
import uuid

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command, Send
from psycopg_pool import AsyncConnectionPool

import langgraph_checkpoint_headers as package
from langgraph_checkpoint_headers import (
    AsyncHeaderSaver,
    HeaderSaverError,
    InputTypeError,
    InvalidInputError,
    UsageError,
    limits,
)
from langgraph_checkpoint_headers.keys import Thread
from tests.support.checkpoints import checkpoint, id_of, ids, listed, on, put, row_counts, values
from tests.support.graphs import DURABILITIES, echo, log_of, thread, turns


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    "value", ["a\0b", math.nan, math.inf, 1e20, -0.0, Colour.RED, 2**63, True, "\ud800", (1,), {1}],
    ids=ascii,
)  # fmt: skip
async def test_awkward_value_comes_back_as_the_serializer_round_trips_it(saver, other, value):
    given = {"plain": value, "nested": {"in": [value]}}
    config = await put(saver, await put(saver, on(), {"plain": 0, "nested": 0}), given)
    await saver.aput_writes(config, [("x", value)], "task")
    expected = {k: saver.serde.loads_typed(saver.serde.dumps_typed(v)) for k, v in given.items()}
    for reader in (saver, other):
        saved = await reader.aget_tuple(on())
        assert repr(saved.checkpoint["channel_values"]) == repr(expected)
        assert repr(saved.pending_writes[0][2]) == repr(expected["plain"])


@pytest.mark.parametrize(
    "value", [math.nan, 2**64, -(10**40), {"in": ["a\0b"]}, {"a\0": 1}, uuid.UUID(int=1), 1e20],
    ids=ascii,
)  # fmt: skip
async def test_awkward_metadata_is_returned_and_can_be_filtered_on(saver, other, value):
    await put(saver, on(), {}, {"odd": value, "user_id": "u1"})
    for wanted in ({"user_id": "u1"}, {"odd": value}):
        [found] = await listed(other.alist(on(), filter=wanted))
        assert repr(found.metadata) == repr({"odd": value, "user_id": "u1"})
        assert len(await listed(other.alist_threads(filter=wanted))) == 1


@pytest.mark.parametrize(
    "thread_id", [uuid.UUID(int=7), 42, 0, "é'\"%s" * 1_000], ids=lambda each: ascii(each)[:12]
)
async def test_thread_id_is_its_str_in_every_method(saver, thread_id):
    await turns(echo(saver), 1, thread(thread_id))
    assert (await turns(echo(saver), 1, thread(str(thread_id)), 1))["log"] == log_of(2)
    assert [each.thread_id async for each in saver.alist_threads()] == [str(thread_id)]
    assert len(await ids(saver, thread(thread_id))) == 6
    assert await saver.aget_channels(thread(thread_id), ["log"]) == {"log": log_of(2)}
    await saver.acopy_thread(thread_id, 1)
    assert (await saver.aprune([thread_id, 1])).checkpoints == 10
    await saver.adelete_thread(thread_id)
    assert [each.thread_id async for each in saver.alist_threads()] == ["1"]


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_graph_on_an_empty_thread_id_fails_before_any_node_runs(saver, sql, durability):
    ran = []
    graph = echo(saver, node=lambda _: ran.append(1))
    with pytest.raises(InvalidInputError, match="thread_id"):
        await graph.ainvoke({"log": ["a"]}, thread(""), durability=durability)
    assert not ran and not any((await row_counts(sql)).values())


async def test_stored_thread_with_an_empty_id_can_be_read_copied_and_deleted(saver, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(Thread, "check_writable", lambda _: None)
        await turns(echo(saver), 1, thread(""))
    assert (await echo(saver).aget_state(thread(""))).values["log"] == log_of(1)
    assert len(await listed(echo(saver).aget_state_history(thread("")))) == 3
    await saver.acopy_thread("", "named")
    await saver.adelete_thread("")
    with pytest.raises(InvalidInputError, match="thread_id"):
        await saver.acopy_thread("named", "")
    assert [each.thread_id async for each in saver.alist_threads()] == ["named"]


async def test_before_that_names_no_checkpoint_is_refused(saver):
    config = await put(saver, on(), {})
    for before in ({"configurable": config}, on(), {}, config["configurable"], id_of(config), ""):
        for method in (saver.alist, saver.alist_headers):
            with pytest.raises(InvalidInputError, match="before"):
                await listed(method(on(), before=before))


@pytest.mark.parametrize("given", ["chat-1", "", 7, {"thread_id": "t"}, {"configurable": "t"}])
async def test_what_is_no_config_gets_an_error_that_shows_one(saver, given):
    calls = (
        saver.aget_tuple(given),
        saver.aget_channels(given, ["log"]),
        saver.aget_progress(given, "log"),
        put(saver, given, {}),
        saver.aput_writes(given, [("x", 1)], "task"),
        listed(saver.alist(given)),
        listed(saver.alist_headers(given)),
    )
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(error, InputTypeError) and '{"configurable": {"thread_id"' in str(error)


async def test_config_where_a_thread_id_belongs_is_refused(saver):
    with pytest.raises(InputTypeError, match="not a config"):
        await saver.adelete_thread(on())


class Session:
    pass


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (Send("work", {"n": 1, "handle": Session()}), "value.arg['handle']"),
        ([1, Command(update={"handle": Session()})], "value[1].update['handle']"),
        (AIMessage("a", additional_kwargs={"handle": Session()}), "kwargs['handle']"),
    ],
)
async def test_value_that_cannot_be_serialized_is_named_with_its_place(saver, value, path):
    with pytest.raises(InputTypeError, match=f"Session at .*{re.escape(path)}"):
        await saver.aput_writes(on(checkpoint_id="1"), [("x", value)], "task")


async def test_long_names_come_back_unchanged(saver, other):
    name = os.urandom(2_500).hex()
    config = await put(saver, on(name, checkpoint_ns=name), {name: 1}, {"run_id": name})
    await saver.aput_writes(config, [(name, 2)], name, name)
    [saved] = await listed(other.alist(None))
    assert (saved.config, saved.pending_writes) == (config, [(name, name, 2)])
    assert saved.checkpoint["channel_values"] == {name: 1}


@pytest.mark.parametrize(
    "key", ["it's", "a.b", '"', "$1", "%s", "a') OR true --", "{schema}", "\\"]
)
async def test_filter_keys_are_data(saver, key):
    await put(saver, on(), {}, {key: "%s"}, id="1")
    await put(saver, on(), {}, {"a": {"b": "%s"}}, id="2")
    for config in (on(), None):
        assert [e.checkpoint["id"] async for e in saver.alist(config, filter={key: "%s"})] == ["1"]


async def test_keys_named_like_credentials_stay_out_of_metadata(saver):
    secret = "api_key OPENAI_API_KEY apiKey x-api-key password db_password access_token token"
    secret += " client_secret Authorization aws_secret_access_key private_key githubToken"
    ordinary = "user_id max_tokens author token_count session_key secretary keyword authority"
    given = dict.fromkeys(f"{secret} {ordinary}".split(), "value")
    for config in (thread("a", **given), thread("b") | {"metadata": given}):
        await turns(echo(saver), 1, config)
        assert (await saver.aget_tuple(config)).metadata.keys() & given == set(ordinary.split())


async def test_labels_in_the_configs_metadata_are_stored_and_found(saver, other):
    labels = {"account_key": "A-17", "client_key": "c", "page_token": "p2", "auth": "sso"}
    await turns(echo(saver), 1, thread("labelled") | {"metadata": labels})
    await turns(echo(saver), 1, thread("configured", **labels))
    assert (await other.aget_tuple(thread("labelled"))).metadata.items() >= labels.items()
    for name, value in labels.items():
        found = await listed(other.alist_threads(filter={name: value}))
        assert [each.thread_id for each in found] == ["labelled"]


async def test_uuid_in_the_config_is_found_by_a_filter(saver, other):
    user = uuid.uuid4()
    await turns(echo(saver), 1, thread("a") | {"metadata": {"user_id": user}})
    await turns(echo(saver), 1, thread("b", user_id=user))
    for wanted in ({"user_id": user}, {"user_id": str(user)}):
        assert len(await listed(other.alist_threads(filter=wanted))) == 2
        assert len(await listed(other.alist(None, filter=wanted))) == 6


async def test_psycopg_pool_or_a_url_in_place_of_a_pool_names_from_conn_string(url):
    for given in (AsyncConnectionPool(url, open=False), url):
        with pytest.raises(TypeError, match="from_conn_string"):
            AsyncHeaderSaver(given)


async def test_sync_call_on_the_event_loop_names_the_async_method(saver):
    calls = {
        "aput": lambda: saver.put(on(), checkpoint({}), {}, {}),
        "aput_writes": lambda: saver.put_writes(on(checkpoint_id="1"), [("x", 1)], "task"),
        "aget_tuple": lambda: echo(saver).invoke({"log": []}, thread()),
        "alist": lambda: next(saver.list(on())),
        "aprune": lambda: saver.prune(["t"]),
    }
    for name, call in calls.items():
        with pytest.raises(UsageError, match=f"`{name}`"):
            call()


async def test_value_of_100_mb_works(saver, other):
    data = os.urandom(100_000_000)
    config = await put(saver, on(), {"data": data})
    await put(saver, config, {"data": data + b"more"})
    assert await values(other, on()) == {"data": data + b"more"}


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), [])


@pytest.mark.parametrize(
    "make",
    [
        lambda: (on(), {"data": bytes(limits.MAX_VALUE_BYTES + 1)}),
        lambda: (on(), {"deep": nested(5_000)}),
        lambda: (on(), {}, {"deep": nested(5_000)}),
        lambda: (on(), {}, {"large": "x" * limits.MAX_METADATA_BYTES}),
        lambda: (on(), {}, {}, "x" * (limits.MAX_KEY_BYTES + 1)),
        lambda: (on("x" * (limits.MAX_NAME_BYTES + 1)), {}),
        lambda: (on("a\0b"), {}),
        lambda: (on("\ud800"), {}),
        lambda: (on(checkpoint_ns="a\0b"), {}),
        lambda: (on(), {"a\0b": 1}),
        lambda: ({"configurable": {}}, {}),
    ],
)
async def test_input_past_a_limit_is_refused_with_nothing_stored(saver, sql, make):
    with pytest.raises((InvalidInputError, InputTypeError)):
        await put(saver, *make())
    assert not any((await row_counts(sql)).values())


async def test_input_at_the_limits_works(saver, other):
    config = on("x" * limits.MAX_NAME_BYTES)
    deep = {"deep": nested(200)}
    await put(saver, config, deep, deep, os.urandom(limits.MAX_KEY_BYTES // 2).hex())
    saved = await other.aget_tuple(config)
    assert saved.checkpoint["channel_values"] == saved.metadata == deep


async def test_cache_stays_under_its_cap(open_saver):
    async with open_saver(cache_bytes=100_000) as saver:
        for number in range(200):
            await put(saver, on(number), {"data": os.urandom(number * 1_000)})
            assert 0 < saver.scope.shared.cache.size <= 100_000


def test_every_exported_error_descends_from_one_base():
    errors = [getattr(package, name) for name in package.__all__ if name.endswith("Error")]
    # By name, since a stopped run raises a subclass of RunStoppedError that has the same one.
    found = [HeaderSaverError, *_descendants(HeaderSaverError)]
    assert {each.__name__ for each in errors} == {each.__name__ for each in found}
    assert set(errors) <= set(found)


def _descendants(kind):
    found = [each for each in kind.__subclasses__() if each.__module__.endswith(".errors")]
    return [*found, *(each for child in found for each in _descendants(child))]


async def test_nothing_is_written_under_an_empty_thread_id(saver, sql):
    calls = (
        put(saver, on(""), {}),
        saver.aput_writes(on("", checkpoint_id="1"), [("x", 1)], "task"),
        echo(saver).aupdate_state(thread(""), {"log": ["a"]}, "reply"),
    )
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(error, InvalidInputError) and "thread_id" in str(error)
    assert not any((await row_counts(sql)).values())
