"""Reads some channels of a checkpoint, and leaves the rest in the database."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.types import _TranscriptRef
from msgspec.structs import replace

from .. import conventions
from ..errors import CheckpointRemovedError, InputTypeError, InvalidInputError
from ..keys import Address, make_config, namespace_key
from ..limits import check_names, check_text
from ..postgres.arguments import as_texts
from ..reading.read_reply import address_of
from ..scope import Scope
from ..storage import headers
from ..storage.headers import EXTRAS
from . import delta_history, get, transcripts
from .get import Loaded

Specs = Mapping[str, Any]
_ATTEMPTS = 5


async def get_channels(
    scope: Scope,
    saver: BaseCheckpointSaver[Any],
    address: Address,
    names: Iterable[str],
    specs: Specs | None,
) -> dict[str, Any]:
    wanted = check_names("The channels' names", names)
    return (await read(scope, saver, address, wanted, specs))[1]


async def read(
    scope: Scope,
    saver: BaseCheckpointSaver[Any],
    address: Address,
    names: list[str],
    specs: Specs | None,
) -> tuple[Loaded | None, dict[str, Any]]:
    async def attempt() -> tuple[Loaded | None, dict[str, Any]]:
        loaded = await load(scope, address, names)
        return loaded, await values_of(scope, saver, loaded, names, specs) if loaded else {}

    return await despite_prunes(address, attempt)


async def despite_prunes[T](address: Address, attempt: Callable[[], Awaitable[T]]) -> T:
    """If the thread goes on and is pruned between two reads, start again from its new latest."""
    attempts = 1 if address.checkpoint_id else _ATTEMPTS
    while True:
        try:
            return await attempt()
        except CheckpointRemovedError:
            if not (attempts := attempts - 1):
                raise


async def load(scope: Scope, address: Address, names: list[str]) -> Loaded | None:
    """A subgraph's name, with no task id, stands for its latest call."""
    for name in names:
        check_text("A channel's name", name)
    loaded = await get.load(scope, address, names)
    is_name = address.namespace and ":" not in address.namespace
    if loaded is None and is_name:
        namespace = await _ask("latest_subgraph_call", scope, address, path=address.namespace)
        if namespace:
            call = replace(address, namespace=namespace, ns_key=namespace_key(namespace))
            loaded = await get.load(scope, call, names)
    if loaded is not None and loaded.header.serves is not None:
        raise get.removed(address)
    return loaded


async def _ask(name: str, scope: Scope, address: Address, **arguments: Any) -> Any:
    """The one value that a statement finds in the thread's partition. None if it has none."""
    database, key = scope.database, address.thread.key
    while facts := await database.fetch("thread_facts", thread_key=key):
        found = await database.fetch(
            name, thread_key=key, partition_key=facts[0]["partition_key"], **arguments
        )
        if found:  # Else the thread has just moved.
            return found[0][0]
    return None


async def values_of(
    scope: Scope,
    saver: BaseCheckpointSaver[Any],
    loaded: Loaded,
    names: list[str],
    specs: Specs | None,
) -> dict[str, Any]:
    header = loaded.header
    address = address_of(loaded.reply.thread, header)
    stored = [name for name in names if name in header.manifest and name != EXTRAS]
    values = get.to_values(address, loaded.values, stored, scope.codec)
    for name, value in values.items():
        if isinstance(value, _TranscriptRef):
            transcript = await transcripts.read(scope, address, value)
            values[name] = [entry.value for entry in transcript.entries]
    snapshots = [name for name in stored if header.manifest[name].is_snapshot]
    if len(stored) == len(names) and not snapshots:
        return values

    fields, metadata = headers.decode_body(header.body)
    unvalued = [
        name for name in headers.unvalued_channels(fields, header.manifest) if name in names
    ]
    counted = [name for name in conventions.counted_channels(metadata) if name in names]
    given = {name: specs[name] for name in (*snapshots, *unvalued) if specs and name in specs}
    for name in dict.fromkeys((*snapshots, *counted, *unvalued)):
        if name not in (specs or ()) and (
            name in snapshots or name in counted or await _is_replayed(scope, address, name)
        ):
            raise needs_reducer(name)
    if given:
        config = make_config(address.thread.id, header.namespace, header.id)
        checkpoint = fields | {"channel_values": values}
        values |= await conventions.rebuild_channels(given, checkpoint, saver, config)
    return values


def needs_reducer(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"{name!r} is a DeltaChannel, and only its reducer can rebuild it. "
        "Pass channels=graph.channels, or --graph to a command."
    )


def as_list(name: str, value: object) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise InputTypeError(f"Channel {name!r} holds a {type(value).__name__}, not a list.")
    return value or []


async def _is_replayed(scope: Scope, address: Address, name: str) -> bool:
    """Tell a `DeltaChannel` that this checkpoint does not name from a channel that was cleared."""
    walked = await delta_history.walk(scope, address, [name])
    if name in walked.seeds:
        return walked.seeds[name].is_snapshot
    if not walked.histories[name]["writes"]:
        return False
    first = await get.load(scope, replace(address, checkpoint_id=walked.last_id), [])
    if first is not None and conventions.is_stub(headers.decode_body(first.header.body)[1]):
        return True
    return name in (
        await _ask("delta_names", scope, address, ns_keys=as_texts([address.ns_key])) or ()
    )
