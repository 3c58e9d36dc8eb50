"""The envelope of everything stored: compressed, then encrypted if there is a cipher."""

import threading
from zlib import crc32

import msgspec
import zstandard
from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from ..errors import DamagedDataError, DecodingError
from ..limits import MAX_CALL_BYTES

# Part of the storage format: a changed byte makes stored rows unreadable. It holds what every
# header and message repeats, which rows this small could not otherwise compress.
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
# What the agents of LangChain and deepagents repeat too. Compressed bytes refer back from the
# dictionary's end, so words can be added at its front and earlier rows still read.
_AGENT_WORDS = b"".join(
    (
        *(
            b"branch:to:%sMiddleware.%s" % pair
            for pair in (
                (b"Summarization", b"before_model"),
                (b"TodoList", b"after_model"),
                (b"PII", b"before_model"),
                (b"Skills", b"before_agent"),
                (b"Memory", b"before_agent"),
                (b"_ParentNotifier", b"after_agent"),
                (b"PatchToolCalls", b"before_agent"),
                (b"HumanInTheLoop", b"after_model"),
                (b"ToolCallLimit", b"after_model"),
                (b"ModelCallLimit", b"before_model"),
                (b"ModelCallLimit", b"after_model"),
            )
        ),
        b"\xb6thread_tool_call_count\xb3run_tool_call_count\xb7thread_model_call_count",
        b"\xb4run_model_call_count\xa7jump_to\xa5todos\xa5files\xb3structured_response",
        b"\x91\x95\x00\xa8messages\xa7msgpack\xc4\x00\x94\xad__no_writes__\xa4null\xc4\x00",
        b"~__pregel_push, 0000000000, 0000000000\xae__pregel_tasks\xa7msgpack\xc4",
        b"\xaalanggraph_\xadlc_agent_name\xaels_integration\xaadeepagents",
        b"\xa7parents\x80\xaels_integration\xb6langchain_create_agent",
    )
)
_DICTIONARY = zstandard.ZstdCompressionDict(
    _AGENT_WORDS + _GRAPH_WORDS, dict_type=zstandard.DICT_TYPE_RAWCONTENT
)
_SMALL = 32_768
_DICTIONARY.precompute_compress(
    compression_params=zstandard.ZstdCompressionParameters.from_level(2, source_size=_SMALL)
)
_WORTH_COMPRESSING = 48


class _Contexts(threading.local):
    """zstd contexts are costly to make, and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress_small = zstandard.ZstdCompressor(dict_data=_DICTIONARY).compress
        self.compress_large = zstandard.ZstdCompressor(level=3).compress
        self.decompress = zstandard.ZstdDecompressor(dict_data=_DICTIONARY).decompress


class Envelope(Struct, array_like=True, gc=False):
    data: bytes
    compressed: bool
    cipher_name: str | None


_contexts = _Contexts()
_decode = msgspec.msgpack.Decoder(Envelope).decode


def pack(data: bytes, cipher: CipherProtocol | None) -> bytes:
    compressed = False
    if len(data) >= _WORTH_COMPRESSING:
        compress = _contexts.compress_small if len(data) < _SMALL else _contexts.compress_large
        smaller = compress(data)
        if compressed := len(smaller) < len(data):
            data = smaller
    cipher_name = None
    if cipher is not None:
        cipher_name, data = cipher.encrypt(data)
    return msgspec.msgpack.encode(Envelope(data, compressed, cipher_name))


def unpack(packed: bytes, cipher: CipherProtocol | None) -> bytes:
    try:
        envelope = _decode(packed)
    except msgspec.DecodeError as error:
        raise DamagedDataError("a blob is malformed") from error
    data = envelope.data
    if envelope.cipher_name is not None:
        data = decrypt(cipher, envelope.cipher_name, data)
    if not envelope.compressed:
        return data
    try:
        # zstd refuses to write past the size that the frame records.
        if 0 <= zstandard.frame_content_size(data) <= MAX_CALL_BYTES:
            return _contexts.decompress(data)
    except zstandard.ZstdError as error:
        raise DamagedDataError("a blob does not decompress") from error
    raise DamagedDataError("a blob records an impossible size")


def decrypt(cipher: CipherProtocol | None, cipher_name: str, data: bytes) -> bytes:
    if cipher is None:
        raise DecodingError("it is encrypted: give the EncryptedSerializer that holds its key")
    try:
        return cipher.decrypt(cipher_name, data)
    except Exception as error:
        raise DecodingError("it cannot be decrypted with this key") from error


def add_checksum(packed: bytes, also: bytes = b"") -> bytes:
    return crc32(packed, crc32(also)).to_bytes(4) + packed


def strip_checksum(stored: bytes, also: bytes = b"") -> bytes:
    packed = stored[4:]
    if crc32(packed, crc32(also)).to_bytes(4) != stored[:4]:
        raise DamagedDataError("a row does not match its checksum", is_certain=True)
    return packed


def seal(data: bytes, cipher: CipherProtocol | None) -> bytes:
    """Pack a payload that stands alone, and so carries its own checksum."""
    return add_checksum(pack(data, cipher))


def unseal(stored: bytes, cipher: CipherProtocol | None, also: bytes = b"") -> bytes:
    return unpack(strip_checksum(stored, also), cipher)
