"""What zstd knows before it sees a small row, which it could not otherwise compress.

All of this is part of the storage format: a changed byte makes stored rows unreadable. Compressed
bytes refer back from the end of the words, so new words can be added at their front.
"""

from msgspec.msgpack import encode
from zstandard import DICT_TYPE_FULLDICT, DICT_TYPE_RAWCONTENT, ZstdCompressionDict

# What every header and message repeats.
_GRAPH_WORDS = b"".join(
    (
        b"__interrupt____resume____error____pregel_tasks\xaflanggraph.types\xa4Send",
        b"\xa9Interrupt\xbdcounters_since_delta_snapshot\xa6run_id\xa7user_id",
        b"\xaeusage_metadata\x83\xacinput_tokens\xadoutput_tokens\xactotal_tokens",
        b"\xaamodel_name\xadfinish_reason\xa4stop\xaemodel_provider",
        b"\x05\x94\xbdlangchain_core.messages.human\xacHumanMessage\x86\xa7content",
        b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa5human\xa4name\xc0",
        b"\x05\x94\xbclangchain_core.messages.tool\xabToolMessage\x89\xa7content",
        b"\xa4type\xa4tool\xa4name\xactool_call_id",
        b"\xa8artifact\xc0\xa6status\xa7success\xb3model_validate_json",
        b"\x05\x94\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content",
        b"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id",
        b"\xaatool_calls\x91\x84\xa4name\xa4args\xa4type\xa9tool_call",
        b"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0",
        b"\xb3model_validate_json~__pregel_pull, __start__~__pregel_push, 0000000000",
        b"\x92\x94\x00\xa8messages\xa7msgpack\xafbranch:to:tools\xa4null\xc4\x00",
        b"\x85\xa1v\x04\xa2ts\xd9 2027-01-01T00:00:00.000000+00:00",
        b"\xb0channel_versions\x84\xa9__start__\xd9100000000000000000000000000000000.",
        b"\xadversions_seen\x84\xa9__input__\x80\xa9__start__\x81\xa9__start__",
        b"\xa5agent\x81\xafbranch:to:agent\xa5model\x81\xafbranch:to:model\xa5tools\x81",
        b"\xb0updated_channels\x92\xafbranch:to:tools\xa8messages",
        b"\x83\xa6source\xa5input\x83\xa6source\xa4loop\xa4step\xa7parents\x80",
    )
)

# What the agents of LangChain and deepagents repeat too.
_AGENT_NODES = (
    "SummarizationMiddleware.before_model",
    "TodoListMiddleware.after_model",
    "PIIMiddleware.before_model",
    "SkillsMiddleware.before_agent",
    "MemoryMiddleware.before_agent",
    "_ParentNotifierMiddleware.after_agent",
    "PatchToolCallsMiddleware.before_agent",
    "HumanInTheLoopMiddleware.after_model",
    "ToolCallLimitMiddleware.after_model",
    "ModelCallLimitMiddleware.before_model",
    "ModelCallLimitMiddleware.after_model",
    "model",
    "tools",
)
_AGENT_CHANNELS = (
    "structured_response",
    "jump_to",
    "todos",
    "files",
    "thread_tool_call_count",
    "run_tool_call_count",
    "thread_model_call_count",
    "run_model_call_count",
    "__pregel_tasks",
    "messages",
)
_VERSION_START = b"\xd91" + b"0" * 31


def _words_of(node: str) -> bytes:
    """As it stands in a task's path, in a pending write that starts it, and in `versions_seen`."""
    path, trigger = encode(f"~__pregel_pull, {node}"), encode(f"branch:to:{node}")
    seen = encode(node) + b"\x81" + trigger + _VERSION_START
    return path + b"\x91\x94\x00" + trigger + b"\xa4null\xc4\x00" + seen


_AGENT_WORDS = b"".join(
    (
        *map(_words_of, _AGENT_NODES),
        *(encode(channel) + _VERSION_START for channel in _AGENT_CHANNELS),
        b"\x91\x95\x00\xa8messages\xa7msgpack\xc4\x00\x94\xad__no_writes__\xa4null\xc4\x00",
        b"~__pregel_push, 0000000000, 0000000000\xae__pregel_tasks\xa7msgpack\xc4",
        b"\xaalanggraph_\xadlc_agent_name\xaels_integration\xaadeepagents",
        b"\xa7parents\x80\xaels_integration\xb6langchain_create_agent",
        b'{"__pregel_tasks":[0,0,0,1],"branch:to:model":[0,0,0,0,"null"]}\n\x92',
    )
)
# How often each byte and each kind of match occurs in headers and pending writes, as the tables of
# a zstd dictionary (RFC 8878, section 5). zstd counted them on the rows of real agents.
_ROW_TABLES = bytes.fromhex(
    "37a430ecd14eed2a4110a84393363033b3aa0c0a3c21cb6269442140b12754e39ea2b30963642fea817423942d11"
    "63c98fddbdbb68ba99490989eceede5902c511bc6e8f2a9c44c5cd0633030008060dd125e3316f02000480030645"
    "0342c4048201c142830c44c682c6c2d020140a03c060207844008305c271d8b8cc032700000034ebd3254210e320"
    "066118064170d20103869301000000010000000400000008000000"
)

FOR_VALUES = ZstdCompressionDict(_AGENT_WORDS + _GRAPH_WORDS, DICT_TYPE_RAWCONTENT)
"""Values may be in any language, so each brings its own tables."""
FOR_ROWS = ZstdCompressionDict(_ROW_TABLES + _AGENT_WORDS + _GRAPH_WORDS, DICT_TYPE_FULLDICT)
"""It has the same words, so it also reads what `FOR_VALUES` compressed."""
