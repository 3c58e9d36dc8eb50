"""A checkpoint's metadata: what goes into it, and its searchable JSON form."""

import math
import re
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, cast

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_serializable_checkpoint_metadata
from msgspec import Struct
from msgspec.structs import asdict
from pydantic import BaseModel

from .errors import InputTypeError

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL = re.compile(
    r"""
      (password|passwd|passphrase|apikey|api_keys?|(^|_)secrets?|credentials?|authorization)(_|$)
    | (^|_)(pass|pwd|auth|bearer|cookies?|jwt|dsn|pat|creds|otp)$
    | (token|secret)$
    | (^|_)(access|refresh|auth|api|id)_tokens$
    | (^|_)(access|private|auth|encryption|signing|license|subscription|master|service|app|aes
            |client|account|admin|ssh|role|openai|open_ai|anthropic|google|gemini|azure|aws
            |stripe|tavily|groq|cohere|mistral|langsmith|llm)_?key(_id)?$
    | (^|_)(conn|connection)_(string|str|url|uri)$
    | (^|_)(database|db|postgres|redis|mongo|mongodb)_(url|uri)$
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=1024)
def is_credential(key: str) -> bool:
    return _CREDENTIAL.search("_".join(_WORD.findall(key)).lower()) is not None


def merge(config: RunnableConfig, metadata: CheckpointMetadata) -> dict[str, Any]:
    """Add the config's scalars as every saver does, but for those named like credentials."""
    merged = cast(dict[str, Any], get_serializable_checkpoint_metadata(config, metadata))
    return {k: v for k, v in merged.items() if k in metadata or not is_credential(k)}


def without_credentials(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """For metadata into which the official saver has copied the config's scalars."""
    return {k: v for k, v in metadata.items() if not (isinstance(v, str) and is_credential(k))}


def run_id_of(config: RunnableConfig) -> object:
    run_id = (config.get("metadata") or {}).get("run_id")
    return run_id or (config.get("configurable") or {}).get("run_id")


def searchable(value: object) -> Any:
    """The nearest thing that JSONB can hold. Filters take the same form, so they still match."""
    if type(value) is int or (type(value) is str and value.isascii() and "\0" not in value):
        return value
    if isinstance(value, dict):
        return {searchable(str(key)): searchable(item) for key, item in value.items()}
    if isinstance(value, Enum):
        return searchable(value.value)
    if isinstance(value, str):
        return str.encode(value, errors="replace").decode().replace("\0", "\ufffd")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple | set | frozenset):
        return [searchable(item) for item in value]
    if isinstance(value, Mapping | BaseModel):
        return searchable(dict(value))
    if isinstance(value, Struct):
        return searchable(asdict(value))
    return searchable(msgspec.to_builtins(value, enc_hook=str))


def filter_json(filter: Mapping[str, Any] | None) -> str | None:
    if filter is not None and not isinstance(filter, Mapping):
        raise InputTypeError('filter must be a dict, such as {"user_id": "u1"}.')
    return msgspec.json.encode(searchable(filter)).decode() if filter else None
