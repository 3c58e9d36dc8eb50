import dataclasses
import datetime
import decimal
import enum
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send
from pydantic import BaseModel

from langgraph_checkpoint_headers.storage import fast_messages
from langgraph_checkpoint_headers.storage.values import Codec, Value
from tests.fuzz.targets import exactly
from tests.support.checkpoints import on, put, values


class Colour(enum.StrEnum):
    RED = "red"


class Model(BaseModel):
    number: int


@dataclasses.dataclass
class Point:
    x: int


class OwnMessage(HumanMessage):
    pass


ODD = [Colour.RED, Model(number=1), Point(1), (1, 2), {1}, {1: 2}, b"x", bytearray(b"x"), "\ud800"]
ODD += [Send("a", {"in": [HumanMessage("b")]}), Send("a", 1, timeout=5)]
ODD += [uuid.UUID(int=1), datetime.date(2020, 1, 1), decimal.Decimal("1.5"), HumanMessage("in")]
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text()
data = st.recursive(
    scalars | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
dicts = st.dictionaries(st.sampled_from(["a", "type", "text"]), data, max_size=2)
optional_text = st.none() | st.text()
common = {
    "content": st.text() | st.lists(st.text() | dicts, max_size=2),
    "additional_kwargs": dicts,
    "response_metadata": dicts,
    "name": optional_text,
    "id": optional_text,
}
calls = st.fixed_dictionaries({"name": st.text(), "args": dicts, "id": optional_text})
counts = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), st.integers(0, 9))
usage = st.fixed_dictionaries(counts, optional={"input_token_details": st.just({"cache_read": 1})})
any_message = st.one_of(
    *(st.builds(kind, **common) for kind in (HumanMessage, SystemMessage, OwnMessage)),
    st.builds(HumanMessage, extra=data, **common),
    st.builds(AIMessageChunk, st.text()),
    st.builds(ToolMessage, tool_call_id=st.text(), artifact=data, **common),
    st.builds(
        AIMessage,
        tool_calls=st.lists(calls, max_size=2),
        invalid_tool_calls=st.sampled_from(
            [[], [{"name": "a", "args": "{", "id": "b", "error": ""}]]
        ),
        usage_metadata=st.none() | usage,
        **common,
    ),
)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("allowed", [True, None], ids=["permissive", "strict"])
@settings(max_examples=300)
@given(st.lists(any_message, max_size=3), st.sampled_from([list, _DeltaSnapshot]))
def test_fast_path_equals_the_serializer(allowed, given_messages, wrap):
    serde = JsonPlusSerializer(allowed_msgpack_modules=allowed)
    codec, value = Codec(serde), wrap(given_messages)
    dumped = codec.dump("messages", value)
    assert (dumped.tag, dumped.data) == serde.dumps_typed(value)
    expected = serde.loads_typed((dumped.tag, dumped.data))
    assert exactly(codec.load(dumped)) == exactly(expected)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize(
    ("message", "field", "value"),
    [
        (HumanMessage("a"), "content", 5),
        (HumanMessage("a"), "id", 5),
        (ToolMessage("a", tool_call_id="b"), "content", {"a": 1}),
        (ToolMessage("a", tool_call_id="b"), "content", [1, "a"]),
        (AIMessage("a"), "tool_calls", [{"name": "a", "args": {}, "id": "b"}]),
        (
            AIMessage("a"),
            "additional_kwargs",
            {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]},
        ),
    ],
)
def test_field_assigned_after_validation_reads_as_the_serializer_reads_it(message, field, value):
    setattr(message, field, value)
    serde = JsonPlusSerializer()
    codec = Codec(serde)
    expected = serde.loads_typed(serde.dumps_typed([message]))
    assert exactly(codec.load(codec.dump("m", [message]))) == exactly(expected)


def test_fast_path_is_on_for_the_installed_messages():
    assert fast_messages.suits(JsonPlusSerializer())


def test_fast_path_steps_aside_when_the_layout_changes(monkeypatch):
    fields = AIMessage.model_fields
    monkeypatch.setattr(AIMessage, "__pydantic_fields__", fields | {"new": fields["name"]})
    monkeypatch.setattr(fast_messages, "_LAYOUT_IS_KNOWN", fast_messages.layout_is_known())
    monkeypatch.setattr(fast_messages, "dump", None)
    monkeypatch.setattr(fast_messages, "loader", None)
    codec = Codec(JsonPlusSerializer())
    monkeypatch.setattr(AIMessage, "__pydantic_fields__", fields)
    assert codec.load(codec.dump("messages", [AIMessage("a")])) == [AIMessage("a")]


def test_fast_path_steps_aside_for_a_subclass_of_the_serializer():
    class Upper(JsonPlusSerializer):
        def loads_typed(self, data):
            return "mine"

    assert Codec(Upper()).load(Value("msgpack", b"\x90")) == "mine"


async def test_allowlist_is_kept_and_with_allowlist_extends_it(open_saver):
    async with open_saver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)) as strict:
        await put(strict, on(), {"point": [Point(1)]})
        assert await values(strict, on()) == {"point": [{"x": 1}]}
        extended = strict.with_allowlist([(Point.__module__, "Point")])
        assert await values(extended, on()) == {"point": [Point(1)]}
        assert await values(strict, on()) == {"point": [{"x": 1}]}
