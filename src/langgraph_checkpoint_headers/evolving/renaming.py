"""Applies the changes to each kind of thing that a thread stores."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
import ormsgpack
from langgraph.checkpoint.serde.types import INTERRUPT, TASKS, _DeltaSnapshot
from msgspec.msgpack import Ext
from msgspec.structs import replace

from .. import old_formats
from ..conventions import COUNTERS, ERROR_SOURCE, counted_channels
from ..storage.headers import Header
from ..storage.pending_writes import Slot, TaskWrites
from ..storage.values import Codec, Value
from . import assumptions, objects
from .assumptions import NO_WRITES, SNAPSHOT_BUMPS, START
from .changes import KeyChange, Level, RefusalError
from .tasks import NewIds

_decode_entry = msgspec.msgpack.Decoder(tuple[str, bytes]).decode


class Renaming:
    """For one thread. A header keeps the key of its namespace, by which its row is still found."""

    def __init__(self, root: Level, classes: Mapping[str, str], ids: NewIds, codec: Codec) -> None:
        self.has_changed = False
        self.headers: list[Header] = []
        self.metadata: dict[int, dict[str, Any]] = {}
        """By the stamps of headers, the keys of their metadata that have changed."""
        self._root, self._classes, self._ids, self._codec = root, classes, ids, codec
        # Most of a checkpoint's values are those of the one before it.
        self._last: dict[tuple[str, str], tuple[Value, Value]] = {}

    def of_checkpoint(
        self, header: Header, values: dict[str, Value]
    ) -> tuple[Header, dict[str, Value]]:
        level, option = self._root.at(header.namespace), ormsgpack.OPT_NON_STR_KEYS
        fields, metadata = ormsgpack.unpackb(header.body, ext_hook=ormsgpack.Ext, option=option)
        channel = (
            partial(_old_channel, level) if old_formats.has_node_channels(fields) else level.channel
        )
        for old in level.keys.keys() & counted_channels(metadata):
            if (name := channel(old)) and not assumptions.has_reducer(level.graph.channels[name]):
                raise RefusalError(f"{old!r} is a DeltaChannel, and {name!r} has no reducer.")
        if new_metadata := self._of_metadata(level, metadata):
            self.metadata[header.stamp] = new_metadata
        new_values = _renamed(
            {name: self._of_value(level, name, e) for name, e in values.items() if channel(name)},
            channel,
        )
        new = replace(
            header,
            namespace=self._ids.namespace(header.namespace),
            body=ormsgpack.packb(
                (_of_fields(level, fields, channel), metadata | new_metadata), option=option
            ),
            serves=header.serves and list(filter(None, map(channel, header.serves))),
            manifest={name: link for name, link in header.manifest.items() if channel(name)},
        )
        self.has_changed |= new != header or new_values != values
        self.headers.append(new)
        return new, new_values

    def of_writes(self, task: TaskWrites) -> TaskWrites:
        level = self._root.at(task.namespace)
        new = replace(
            self._ids.of_writes(task), slots=[self._of_slot(level, s) for s in task.slots]
        )
        self.has_changed |= new != task
        return new

    def of_entry(self, entry: bytes) -> bytes:
        """An entry of a transcript."""
        value = Value(*_decode_entry(entry))
        new = objects.move_classes(value, self._classes)
        self.has_changed |= new != value
        return msgspec.msgpack.encode((new.tag, new.data))

    def _of_metadata(self, level: Level, metadata: Mapping[str, Any]) -> dict[str, Any]:
        renames = {"parents": self._ids.namespace, COUNTERS: level.channel}
        new = {
            key: _renamed(metadata[key], rename)
            for key, rename in renames.items()
            if isinstance(metadata.get(key), dict)
        }
        return {key: value for key, value in new.items() if value != metadata[key]}

    def _of_slot(self, level: Level, slot: Slot) -> Slot:
        if (channel := level.channel(slot.channel)) is None:
            # A task that has lost its only write must still count as finished.
            channel, value = NO_WRITES, self._codec.dump(NO_WRITES, None)
        else:
            value = self._changed(level, slot.channel, slot.value, is_write=True)
        return Slot(slot.index, channel, value.tag, value.data)

    def _of_value(self, level: Level, channel: str, value: Value) -> Value:
        key = level.path, channel
        if key not in self._last or self._last[key][0] != value:
            self._last[key] = value, self._changed(level, channel, value, is_write=False)
        return self._last[key][1]

    def _changed(self, level: Level, channel: str, value: Value, *, is_write: bool) -> Value:
        value = objects.move_classes(value, self._classes)
        if (change := level.keys.get(channel)) and change.convert:
            return self._codec.dump(channel, self._converted(channel, change, value, is_write))
        edit: Callable[[Any], Any]
        if channel == TASKS and (level.nodes or level.has_key_changes):
            edit = partial(objects.edit_each, change=partial(self._of_send, level))
        elif channel == START and level.keys and START in level.graph.nodes:
            edit = partial(self._of_state, level, is_write=True)
        elif channel == INTERRUPT and self._ids.interrupts:
            edit = partial(objects.edit_each, change=self._of_interrupt)
        elif level.nodes and (channel == ERROR_SOURCE or assumptions.is_barrier(channel)):
            edit = partial(_of_node_names, level)
        else:
            return value
        return objects.edit(value, edit)

    def _of_send(self, level: Level, fields: list[Any]) -> list[Any]:
        node, argument, *rest = fields
        argument = self._of_state(level.of_send(node), argument, is_write=False)
        return [level.node(node), argument, *rest]

    def _of_interrupt(self, fields: Any) -> Any:
        new_id = isinstance(fields, dict) and self._ids.interrupts.get(fields.get("id", ""))
        return fields | {"id": new_id} if new_id else fields

    def _of_state(self, level: Level, state: Any, *, is_write: bool) -> Any:
        """A graph's input, or the argument of a `Send`. Its class may have kept an old name."""
        kept = objects.declared_fields(state)
        changes = {key: change for key, change in level.keys.items() if key not in kept}

        def change_keys(fields: Any) -> Any:
            if not isinstance(fields, dict) or changes.keys().isdisjoint(fields):
                return fields
            for key, change in changes.items():
                if key in fields and change.convert:
                    new = self._converted(key, change, objects.closed(fields[key]), is_write)
                    [fields[key]] = objects.opened(self._codec.dump(key, [new]))
            return _renamed(fields, lambda key: changes[key].name if key in changes else key)

        return objects.edit_fields(state, change_keys)

    def _converted(self, key: str, change: KeyChange, value: Value, is_write: bool) -> Any:
        if value.pointer:
            raise RefusalError(f"{key!r} is a TranscriptChannel, which cannot be converted.")
        old, convert = self._codec.load(value), change.convert
        assert convert is not None
        try:
            if isinstance(old, _DeltaSnapshot):
                return _DeltaSnapshot(convert(old.value))
            if not is_write or change.convert_write is None:
                return convert(old)
            for whole in assumptions.overwritten_with(old):
                return assumptions.overwrite(convert(whole))
            return change.convert_write(old)
        except Exception as error:
            raise RefusalError(f"The conversion of {key!r} raised {error!r}.") from error


def _of_fields(
    level: Level, fields: dict[str, Any], channel: Callable[[str], str | None]
) -> dict[str, Any]:
    def bump(key: str) -> str | None:
        node, separator, name = key.partition("|" if "|" in key else ":")
        return (new := channel(name)) and level.node(node) + separator + new

    new = dict(fields)
    if seen := fields.get("versions_seen"):
        new["versions_seen"] = {
            node: _renamed(versions, bump if node == SNAPSHOT_BUMPS else channel)
            for node, versions in _renamed(seen, level.node).items()
        }
    if versions := fields.get("channel_versions"):
        new["channel_versions"] = _renamed(versions, channel)
    if updated := fields.get("updated_channels"):
        new["updated_channels"] = sorted(filter(None, map(channel, updated)))
    return new


def _old_channel(level: Level, name: str) -> str | None:
    trigger = old_formats.renamed_trigger(name, level.node)
    return trigger or level.nodes.get(name) or level.channel(name)


def _of_node_names(level: Level, item: Any) -> Any:
    """A node's name, or the set of names that a barrier holds, alone or beside a flag."""
    if isinstance(item, Ext | list):
        return objects.edit_fields(item, lambda each: [_of_node_names(level, e) for e in each])
    return level.node(item) if isinstance(item, str) else item


def _renamed(entries: Mapping[Any, Any], rename: Callable[[Any], Any]) -> dict[Any, Any]:
    """Without those that `rename` gives None for."""
    old_names: dict[Any, Any] = {}
    for old in entries:
        if (new := rename(old)) is not None and old_names.setdefault(new, old) != old:
            raise RefusalError(
                f"It holds both {old_names[new]!r} and {old!r}, and one would replace the other. "
                "The new graph has run on it before it was evolved."
            )
    return {new: entries[old] for new, old in old_names.items()}
