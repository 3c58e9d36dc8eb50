"""The envelope of everything stored: compressed, then encrypted if there is a cipher."""

import threading
from zlib import crc32

import msgspec
import zstandard
from langgraph.checkpoint.serde.base import CipherProtocol
from msgspec import Struct

from ..errors import DamagedDataError, DecodingError
from ..limits import MAX_CALL_BYTES
from .dictionaries import FOR_ROWS, FOR_VALUES

_SMALL = 32_768
_WORTH_COMPRESSING = 48
_parameters = zstandard.ZstdCompressionParameters.from_level
FOR_VALUES.precompute_compress(compression_params=_parameters(2, source_size=_SMALL))
FOR_ROWS.precompute_compress(compression_params=_parameters(4, source_size=4_096))


class _Contexts(threading.local):
    """zstd contexts are costly to make, and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress_small = zstandard.ZstdCompressor(dict_data=FOR_VALUES).compress
        self.compress_row = zstandard.ZstdCompressor(
            dict_data=FOR_ROWS, write_dict_id=False
        ).compress
        self.compress_large = zstandard.ZstdCompressor(level=3).compress
        self.compress_hastily = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor(dict_data=FOR_ROWS).decompress


class Envelope(Struct, array_like=True, gc=False):
    data: bytes
    compressed: bool
    cipher_name: str | None


_contexts = _Contexts()
_decode = msgspec.msgpack.Decoder(Envelope).decode


def pack(
    data: bytes, cipher: CipherProtocol | None, *, is_row: bool = False, is_hasty: bool = False
) -> bytes:
    """`is_row` says that it is a header or pending writes, which are mostly ids and names.

    With `is_hasty`, a large value takes a third less time, and a seventh more room.
    """
    compressed = False
    if len(data) >= _WORTH_COMPRESSING:
        if len(data) >= _SMALL:
            smaller = (_contexts.compress_hastily if is_hasty else _contexts.compress_large)(data)
        else:
            smaller = _contexts.compress_row(data) if is_row else _contexts.compress_small(data)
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
