"""A faster way through the stock serializer's own format, for plain chat messages and sends.

The serializer dumps and validates every message through pydantic. For the four exact classes
below, holding plain data, the same bytes and the same objects can be had without that.
Anything else, down to one odd field, is left to the serializer and its allowlist.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NoReturn

import msgspec
import ormsgpack
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from msgspec import Struct
from msgspec.structs import asdict
from pydantic import BaseModel


class _Fields(Struct, forbid_unknown_fields=True, gc=False):
    content: str | list[str | dict[str, Any]]
    additional_kwargs: dict[str, Any]
    response_metadata: dict[str, Any]
    type: str
    name: str | None
    id: str | None


class _HumanFields(_Fields):
    type: Literal["human"]


class _SystemFields(_Fields):
    type: Literal["system"]


class _ToolFields(_Fields):
    type: Literal["tool"]
    tool_call_id: str
    artifact: Any
    status: Literal["success", "error"]


class _ToolCall(Struct, forbid_unknown_fields=True, gc=False):
    name: str
    args: dict[str, Any]
    id: str | None
    type: Literal["tool_call"]


class _Usage(Struct, forbid_unknown_fields=True, gc=False):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_token_details: dict[str, int] | msgspec.UnsetType = msgspec.UNSET
    output_token_details: dict[str, int] | msgspec.UnsetType = msgspec.UNSET


class _AIFields(_Fields):
    type: Literal["ai"]
    tool_calls: list[_ToolCall]
    invalid_tool_calls: list[Any]
    usage_metadata: _Usage | None


class _Dumped(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """A pydantic model as the serializer writes it. The tag is the class's module."""

    builds: ClassVar[type[BaseMessage]]
    validators: ClassVar[tuple[str, ...]] = ()
    name: str
    fields: _Fields
    method: str


class _Human(_Dumped, tag="langchain_core.messages.human"):
    builds = HumanMessage
    name: Literal["HumanMessage"]
    fields: _HumanFields


class _System(_Dumped, tag="langchain_core.messages.system"):
    builds = SystemMessage
    name: Literal["SystemMessage"]
    fields: _SystemFields


class _Tool(_Dumped, tag="langchain_core.messages.tool"):
    builds = ToolMessage
    validators = ("coerce_args",)
    name: Literal["ToolMessage"]
    fields: _ToolFields


class _AI(_Dumped, tag="langchain_core.messages.ai"):
    builds = AIMessage
    validators = ("_backwards_compat_tool_calls",)
    name: Literal["AIMessage"]
    fields: _AIFields


def _refuse_nested(code: int, data: memoryview) -> NoReturn:
    raise msgspec.ValidationError("a message holds more than plain data")


_LAYOUTS = (_Human, _System, _Tool, _AI)
_NAMES = {each.builds: (each.builds.__module__, each.builds.__name__) for each in _LAYOUTS}
_decode = msgspec.msgpack.Decoder(_Human | _System | _Tool | _AI, ext_hook=_refuse_nested).decode
_set_dict, _set_fields_set, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)
_MODEL = jsonplus.EXT_PYDANTIC_V2
_SEND, _SEND_SLOTS = ("langgraph.types", "Send"), ("node", "arg", "timeout")
_SNAPSHOT = jsonplus.EXT_DELTA_SNAPSHOT
# Under these options ormsgpack refuses all but exact builtin types.
PLAIN_ONLY = (
    ormsgpack.OPT_NON_STR_KEYS
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


def dump(value: object) -> bytes:
    """The bytes that the stock serializer tags "msgpack"."""
    return ormsgpack.packb(value, default=_dump_object, option=jsonplus._option)


def _dump_object(value: Any) -> object:
    names = _NAMES.get(type(value))
    if names is not None and not value.__pydantic_extra__:
        model = (*names, value.__dict__, "model_validate_json")
        try:
            return ormsgpack.Ext(_MODEL, ormsgpack.packb(model, option=PLAIN_ONLY))
        except ormsgpack.MsgpackEncodeError:
            pass
    elif type(value) is _DeltaSnapshot:
        return ormsgpack.Ext(_SNAPSHOT, dump(value.value))
    elif _is_send(type(value)) and value.timeout is None:
        # The serializer comes to sends last, by a slow check of a protocol.
        send = dump((*_SEND, (value.node, value.arg)))
        return ormsgpack.Ext(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, send)
    return jsonplus._msgpack_default(value)


def _is_send(kind: type) -> bool:
    is_named_so = (kind.__module__, kind.__name__) == _SEND
    return is_named_so and getattr(kind, "__slots__", None) == _SEND_SLOTS


def loader(serde: jsonplus.JsonPlusSerializer) -> Callable[[bytes], Any]:
    """Return a reader of what `serde` tags "msgpack"."""
    load_other = serde._unpack_ext_hook
    new = object.__new__

    def load(data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=load_object, option=ormsgpack.OPT_NON_STR_KEYS)

    def load_object(code: int, data: bytes) -> Any:
        if code != _MODEL:
            return _DeltaSnapshot(load(data)) if code == _SNAPSHOT else load_other(code, data)
        try:
            dumped = _decode(data)
        except msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError:
            return load_other(code, data)
        fields = asdict(dumped.fields)
        if type(dumped) is _AI:
            if calls := fields["tool_calls"]:
                fields["tool_calls"] = list(map(asdict, calls))
            # AIMessage's validator rewrites both of these.
            if fields["invalid_tool_calls"] or (
                not calls and "tool_calls" in fields["additional_kwargs"]
            ):
                return load_other(code, data)
            if usage := fields["usage_metadata"]:
                fields["usage_metadata"] = msgspec.to_builtins(usage)
        message = new(dumped.builds)
        _set_dict(message, fields)
        _set_fields_set(message, set(fields))
        _set_extra(message, {})
        _set_private(message, None)
        return message

    return load


def suits(serde: SerializerProtocol) -> bool:
    """Whether this module gives the same results as `serde`."""
    return (
        type(serde) is jsonplus.JsonPlusSerializer
        and not vars(serde).keys() & {"dumps_typed", "loads_typed"}
        and getattr(serde, "_custom_unpack_ext_hook", True) is False
        and _LAYOUT_IS_KNOWN
    )


def layout_is_known() -> bool:
    """Whether the installed messages and serializer are the ones this module was written for."""
    for layout in _LAYOUTS:
        model = layout.builds
        hooks = model.__pydantic_decorators__
        if (
            tuple(model.model_fields) != layout.__annotations__["fields"].__struct_fields__
            or tuple(hooks.model_validators) != layout.validators
            or hooks.field_validators
            or hooks.field_serializers
            or hooks.model_serializers
            or hooks.computed_fields
            or model.__private_attributes__
            or model.__pydantic_post_init__
        ):
            return False
    serde = jsonplus.JsonPlusSerializer()
    samples = [
        HumanMessage([{"type": "text", "text": "a"}], name="b"),
        SystemMessage("a"),
        ToolMessage("a", tool_call_id="b", artifact={"c": [1]}),
        AIMessage(
            "a",
            tool_calls=[{"name": "b", "args": {"c": 1}, "id": "d"}],
            usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
        ),
    ]
    tag, data = serde.dumps_typed(samples)
    # A stand-in, since the saver does not depend on langgraph.
    send = type(_SEND[1], (), {"__module__": _SEND[0], "__slots__": _SEND_SLOTS})()
    send.node, send.arg, send.timeout = "a", samples, None
    try:
        if dump(send) != serde.dumps_typed(send)[1]:
            return False
        ours = dump(samples), [message.__getstate__() for message in loader(serde)(data)]
    except AttributeError, TypeError:
        return False
    return ours == (data, [message.__getstate__() for message in serde.loads_typed((tag, data))])


_LAYOUT_IS_KNOWN = layout_is_known()
