"""A checkpoint's metadata: what goes into it, and its searchable JSON form."""

import math
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any, cast
from uuid import UUID

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    EXCLUDED_METADATA_KEYS,
    CheckpointMetadata,
    get_serializable_checkpoint_metadata,
)
from msgspec import Struct
from msgspec.structs import asdict
from pydantic import BaseModel

from ..conventions import STEP_KEYS
from ..errors import InputTypeError
from ..telemetry import logger
from .credentials import is_credential, may_be_credential, without_secrets

# LangGraph fills these itself, with state and with the names of nodes and channels.
_LANGGRAPHS_OWN = STEP_KEYS | {"writes"}


def merge(config: RunnableConfig, metadata: CheckpointMetadata) -> dict[str, Any]:
    """Add the config's scalars as every saver does, and its UUIDs, and take out the credentials.

    `configurable` is where applications pass credentials, and LangGraph's server repeats all of it
    in `metadata`. So a name from there goes if it may be a credential's. Any other was meant as
    metadata, and goes only if it is sure to be one.
    """
    merged = cast(dict[str, Any], get_serializable_checkpoint_metadata(config, metadata))
    configurable = config.get("configurable") or {}
    for given in (config.get("metadata") or {}, configurable):
        for key, value in given.items():
            if isinstance(value, UUID) and key not in EXCLUDED_METADATA_KEYS and key[:2] != "__":
                merged.setdefault(key, str(value))
    dropped: set[str] = set()
    for key in merged.keys() - _LANGGRAPHS_OWN:
        is_secret = may_be_credential if key in configurable else is_credential
        if type(merged[key]) is not str or is_secret(key):  # Most are plain labels.
            _take_out(merged, key, is_secret, dropped)
    for name in dropped:
        _say_once(name)
    return merged


def split_imported(
    metadata: Mapping[str, Any], keep: Collection[str] = ()
) -> tuple[dict[str, Any], set[str]]:
    """Return the metadata to store of an official saver's checkpoint, and the names left out.

    That saver does not record where a name came from. So every name that may be a credential's
    goes, at any depth, unless it is in `keep`.
    """
    kept, dropped = dict(metadata), set[str]()
    for key in kept.keys() - _LANGGRAPHS_OWN:
        _take_out(kept, key, lambda name: name not in keep and may_be_credential(name), dropped)
    return kept, dropped


def without_credentials(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What an import keeps by default."""
    return split_imported(metadata)[0]


def _take_out(
    metadata: dict[str, Any], key: str, is_secret: Callable[[str], bool], dropped: set[str]
) -> None:
    try:
        kept = without_secrets({key: metadata[key]}, is_secret, dropped)
    except RecursionError:
        raise InputTypeError(f"The metadata {key!r} is nested too deeply to be stored.") from None
    if kept:
        metadata[key] = kept[key]
    else:
        del metadata[key]


@lru_cache(maxsize=1024)
def _say_once(name: str) -> None:
    logger.warning(
        "%r is not stored in checkpoints' metadata, because it looks like a credential. If it is "
        'none, give it another name, or pass it in config["metadata"] and not in `configurable`.',
        name,
    )


def run_id_of(config: RunnableConfig) -> object:
    run_id = (config.get("metadata") or {}).get("run_id")
    return run_id or (config.get("configurable") or {}).get("run_id")


def searchable(value: object) -> Any:
    """The nearest thing that JSONB can hold. Filters take the same form, so they still match."""
    if type(value) is int or (type(value) is str and value.isascii() and "\0" not in value):
        return value
    if isinstance(value, dict):
        return {_searchable_key(str(key)): searchable(item) for key, item in value.items()}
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


_searchable_key = lru_cache(maxsize=1024)(searchable)


def filter_json(filter: Mapping[str, Any] | None) -> str | None:
    if filter is not None and not isinstance(filter, Mapping):
        raise InputTypeError('filter must be a dict, such as {"user_id": "u1"}.')
    return msgspec.json.encode(searchable(filter)).decode() if filter else None
