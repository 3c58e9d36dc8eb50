"""What must hold for any bytes that a decoder is given."""

from contextlib import suppress

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from pydantic import BaseModel

from langgraph_checkpoint_headers import DamagedDataError, DecodingError
from langgraph_checkpoint_headers.storage import edits, envelope
from langgraph_checkpoint_headers.storage.searching import Search
from langgraph_checkpoint_headers.storage.values import Codec, Value

STRICT = JsonPlusSerializer(allowed_msgpack_modules=None)
CODEC = Codec(STRICT)


def exactly(value):
    """Equal only for values of the same types, order and hidden state."""
    if isinstance(value, BaseModel):
        state = value.__dict__, value.model_extra, sorted(map(repr, value.model_fields_set))
        return type(value), exactly(state)
    if isinstance(value, dict):
        return [(repr(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(exactly, value))
    return type(value), repr(value)


def messages(data):
    """The fast decoder builds what the strict serializer builds, and nothing else."""
    expected, again = (_outcome(lambda: STRICT.loads_typed(("msgpack", data))) for _ in range(2))
    if expected == again:  # A message with no id at all is given a random one.
        assert _outcome(lambda: CODEC.load(Value("msgpack", data))) == expected


def _outcome(load):
    try:
        return exactly(load())
    except Exception:
        return "an error"


def edit(data):
    """A bad edit or envelope is reported as damage, and a good edit gives the new value."""
    value = bytearray(b"0123456789" * 30)
    with suppress(DamagedDataError):
        edits.apply(value, edits.decode(data)[1], [value])
    assert len(value) <= 300 + 300 * len(data)
    with suppress(DamagedDataError, DecodingError):
        envelope.unpack(data, None)
    old, new = data[: len(data) // 2] * 3, data * 2
    value = bytearray(old)
    edits.apply(value, Search(new).splices(old), [value])
    assert value == new


_USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3, "input_token_details": {"a": 1}}
_SAMPLES = [
    HumanMessage([{"type": "text", "text": "a"}, "b"], name="n", additional_kwargs={"k": [1.5]}),
    SystemMessage("a", id="i", response_metadata={"k": {"x": None}}),
    ToolMessage("a", tool_call_id="b", artifact={"c": [1, b"x", True]}),
    AIMessage("a", tool_calls=[{"name": "b", "args": {"c": 1}, "id": "d"}], usage_metadata=_USAGE),
    _DeltaSnapshot([AIMessage("a")]),
]
SEEDS = {
    messages: [STRICT.dumps_typed(each)[1] for each in _SAMPLES],
    edit: [
        edits.encode((0, [(20, 30, b"abc"), (0, 5, (0, 7, 9))])),
        envelope.pack(b"abc" * 100, None),
    ],
}
