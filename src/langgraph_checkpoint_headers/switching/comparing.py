"""Where two savers' answers to one read differ. Only names are reported, never values."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.types import RESUME, _DeltaSnapshot

from ..storage import metadata
from ..storage.values import Codec


def in_tuples(old: CheckpointTuple | None, new: CheckpointTuple | None, codec: Codec) -> list[str]:
    if old is None or new is None:
        return [] if old is new else ["whether the checkpoint exists"]
    # We also keep a config's UUIDs, which the official saver leaves out of the metadata.
    in_both: Any = {k: v for k, v in new.metadata.items() if k in old.metadata}
    theirs, ours = _parts(old), _parts(new._replace(metadata=in_both))
    # The official saver also gives a snapshot to the other checkpoints of its version.
    theirs = {k: v for k, v in theirs.items() if k in ours or not isinstance(v, _DeltaSnapshot)}
    return list(_in_mappings(theirs, ours, codec))


def in_histories(
    old: Mapping[str, DeltaChannelHistory], new: Mapping[str, DeltaChannelHistory], codec: Codec
) -> list[str]:
    return [f"the history of {name!r}" for name in _in_mappings(old, new, codec)]


def _parts(saved: CheckpointTuple) -> dict[str, Any]:
    parts = {key: value for key, value in saved.checkpoint.items() if key != "channel_values"}
    parts |= {f"channel {k!r}": value for k, value in saved.checkpoint["channel_values"].items()}
    parts["metadata"] = metadata.searchable(metadata.without_credentials(saved.metadata))
    # The official saver keeps an earlier resume when the task's output comes with a later one.
    parts["pending writes"] = [each for each in saved.pending_writes or () if each[1] != RESUME]
    return parts


def _in_mappings(old: Mapping[str, Any], new: Mapping[str, Any], codec: Codec) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new or not _is_same(old[name], new[name], codec):
            yield name


def _is_same(old: object, new: object, codec: Codec) -> bool:
    # Either test is enough. `==` fails for NaN and arrays, and equal sets can differ as bytes.
    with suppress(TypeError, ValueError):
        if codec.dump("", old) == codec.dump("", new):
            return True
    with suppress(TypeError, ValueError):
        return bool(old == new)
    return False
