"""The command that writes threads and memories out as lines of JSON."""

import asyncio
import sys
from collections.abc import AsyncIterator
from itertools import batched
from typing import Annotated, Any

import msgspec
import typer
from langgraph.checkpoint.serde.types import TASKS, _TranscriptRef

from .. import old_formats
from ..checkpoints import channels, get, transcripts
from ..checkpoints.channels import Specs
from ..checkpoints.get import Loaded
from ..conventions import OLD_TRIGGERS
from ..errors import InvalidInputError
from ..keys import make_config
from ..reading.read_reply import Reading, address_of
from ..savers.async_saver import AsyncHeaderSaver
from ..storage import headers, plain
from ..storage.metadata import searchable
from ..store import upkeep
from ..threads import directory
from ..threads.directory import Selection, ThreadSummary
from .app import Invocation, command
from .inspecting import Exclude, Filter, Graph, IdleFor, OfStatus, channels_of, selection_of

_THREADS_AT_ONCE = 4
_NOT_STATE = (*OLD_TRIGGERS, TASKS, headers.EXTRAS, old_formats.METADATA_WRITES)


@command("dump", without=("as_json",))
async def dump(
    invocation: Invocation,
    status: OfStatus = None,
    filter: Filter = None,
    exclude: Exclude = None,
    idle_for: IdleFor = None,
    channel: Annotated[list[str] | None, typer.Option(help="Only these channels.")] = None,
    graph: Graph = None,
    all_tenants: Annotated[
        bool, typer.Option("--all-tenants", help="Every thread, whatever its tenant.")
    ] = False,
    memories: Annotated[
        bool, typer.Option("--memories", help="Print long-term memories, and not threads.")
    ] = False,
) -> None:
    """Print one line of JSON for each thread, with its latest values."""
    if all_tenants and invocation.tenant is not None:
        raise InvalidInputError("Pass only one of --tenant and --all-tenants.")
    if memories and any((status, filter, exclude, idle_for is not None, channel, graph)):
        raise InvalidInputError("With --memories, only a tenant can be chosen.")
    await directory.check_tenant_exists(invocation.saver.scope)
    selection, specs = selection_of(status, filter, exclude, idle_for), channels_of(graph)
    async for saver in _savers(invocation.saver, all_tenants):
        found = _memory_lines(saver) if memories else lines(saver, selection, channel, specs)
        async for line in found:
            sys.stdout.buffer.write(line)


async def _savers(saver: AsyncHeaderSaver, all_tenants: bool) -> AsyncIterator[AsyncHeaderSaver]:
    yield saver
    if all_tenants:
        async for name in saver.alist_tenants():
            yield saver.for_tenant(name)


async def _memory_lines(saver: AsyncHeaderSaver) -> AsyncIterator[bytes]:
    async for item in upkeep.items(saver.scope, plain.load):
        yield as_line({"tenant": saver.scope.tenant or None} | item.dict())


async def lines(
    saver: AsyncHeaderSaver, selection: Selection, names: list[str] | None, specs: Specs | None
) -> AsyncIterator[bytes]:
    scope = saver.scope

    async def line_of(thread: ThreadSummary) -> bytes:
        address = scope.address(make_config(thread.thread_id, "", None))

        async def read() -> dict[str, Any] | None:
            loaded = await get.load(scope, address, names)
            return await _values(saver, loaded, names, specs) if loaded else None

        values = await channels.despite_prunes(address, read)
        if values is None:  # It has just been deleted.
            return b""
        return as_line(
            {
                "thread_id": thread.thread_id,
                "tenant": scope.tenant or None,
                "status": thread.status,
                "pinned": thread.pinned,
                "metadata": thread.metadata,
                "created_at": thread.created_at,
                "updated_at": thread.updated_at,
                "values": values,
            }
        )

    async for page in directory.scan_threads(scope, selection):
        for some in batched(page, _THREADS_AT_ONCE, strict=False):
            for line in await asyncio.gather(*map(line_of, some)):
                yield line


def as_line(record: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(record) + b"\n"
    except TypeError, ValueError:  # It holds a key or an object that JSON cannot have.
        return msgspec.json.encode(searchable(record)) + b"\n"


async def _values(
    saver: AsyncHeaderSaver, loaded: Loaded, names: list[str] | None, specs: Specs | None
) -> dict[str, Any]:
    scope, header, codec = saver.scope, loaded.header, saver.scope.codec
    address = address_of(loaded.reply.thread, header)
    every = {**header.manifest, **headers.versions_of(header)}
    values, replayed = {}, []
    for name in names or [name for name in every if not name.startswith(_NOT_STATE)]:
        value = loaded.values.get(name)
        if value is None or value.is_snapshot:
            replayed.append(name)
            continue
        stored = [value]
        if value.pointer:
            found, _ = await transcripts.read_values(scope, address, _TranscriptRef(*value.pointer))
            stored = [entry for _, _, entry in found]
        with Reading(address, f"channel {name!r}"):
            parts = [plain.load(codec, each) for each in stored]
        values[name] = parts if value.pointer else parts[0]
    rebuilt = await channels.values_of(scope, saver, loaded, replayed, specs)
    return values | {name: plain.load(codec, codec.dump(name, e)) for name, e in rebuilt.items()}
