"""The commands that only look: threads and show."""

import json
from datetime import timedelta
from typing import Annotated, Any

import typer
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, _DeltaSnapshot, _TranscriptRef

from ..keys import make_config
from ..savers.async_saver import AsyncHeaderSaver
from ..storage import headers
from ..storage.metadata import searchable
from ..threads import directory
from ..threads.directory import Status
from . import arguments
from .app import FOUND_PROBLEMS, Invocation, command
from .output import complain

_SHOWN_CHARACTERS = 300


@command("threads", without=("serde",))
async def threads(
    invocation: Invocation,
    status: Annotated[Status | None, typer.Option(case_sensitive=False)] = None,
    filter: Annotated[
        list[str] | None, typer.Option(help="Metadata: key=text, or a JSON object.")
    ] = None,
    idle_for: Annotated[timedelta | None, arguments.duration_option("Only idle ones.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    after: Annotated[str | None, typer.Option(help="The cursor of a listed thread.")] = None,
) -> None:
    """List threads, most recently active first."""
    await directory.check_tenant_exists(invocation.saver.scope)
    wanted = arguments.metadata_filter(filter or [])
    listed = invocation.saver.alist_threads(
        status=status, filter=wanted, idle_for=idle_for, limit=limit + 1, after=after
    )
    found = [each async for each in listed]
    shown = found[:limit]
    invocation.output.data(shown)
    invocation.output.table(
        "Threads",
        ("Thread", "Status", "Last active", "Created", "Metadata"),
        ((e.thread_id, e.status, e.updated_at, e.created_at, _brief(e.metadata)) for e in shown),
    )
    if not found:
        hint = "" if invocation.tenant else " A tenant's threads are listed with --tenant."
        invocation.output.line(f"No threads.{hint}")
    elif len(found) > limit:
        invocation.output.line(f"There are more: add --after {shown[-1].cursor}")


@command("show")
async def show(
    invocation: Invocation,
    thread_id: str,
    checkpoint: Annotated[
        str | None, typer.Option(help="Its id. The default is the latest.")
    ] = None,
    namespace: Annotated[str, typer.Option(help="A subgraph's namespace.")] = "",
    limit: Annotated[int, typer.Option(min=0, help="Checkpoints of history.")] = 20,
    graph: Annotated[
        str | None,
        typer.Option(metavar="MODULE:ATTR", help="The graph, to rebuild its DeltaChannels."),
    ] = None,
) -> int | None:
    """Show a thread's history, values, interrupts and errors."""
    saver, output = invocation.saver, invocation.output
    await directory.check_tenant_exists(saver.scope)
    specs = getattr(arguments.imported("--graph", graph), "channels", None) if graph else None
    saved = await saver.aget_tuple(make_config(thread_id, namespace, checkpoint))
    if saved is None:
        complain(f"Thread {thread_id!r} has no such checkpoint. Is it in a --tenant?")
        return FOUND_PROBLEMS
    listed = saver.alist_headers({"configurable": {"thread_id": thread_id}}, limit=limit)
    history = [
        {**each.config["configurable"], "created_at": each.created_at, "metadata": each.metadata}
        async for each in listed
    ]
    values = await _values(saver, saved, specs)
    interrupts, errors = (
        [
            {"task_id": task, "value": value}
            for task, name, value in saved.pending_writes or ()
            if name == kind
        ]
        for kind in (INTERRUPT, ERROR)
    )
    output.data(
        {
            **saved.config["configurable"],
            "history": history,
            "values": values,
            "interrupts": interrupts,
            "errors": errors,
        }
    )
    output.table(
        "History",
        ("Checkpoint", "Namespace", "Stored", "Step", "Source"),
        (
            (
                e["checkpoint_id"],
                e["checkpoint_ns"],
                e["created_at"],
                *map(e["metadata"].get, ("step", "source")),
            )
            for e in history
        ),
    )
    output.table("Values", ("Channel", "Value"), ((k, _brief(v)) for k, v in values.items()))
    for title, found in (("Interrupts", interrupts), ("Errors", errors)):
        output.table(title, ("Task", "Value"), ((e["task_id"], _brief(e["value"])) for e in found))
    return None


async def _values(saver: AsyncHeaderSaver, saved: CheckpointTuple, specs: Any) -> dict[str, Any]:
    values = dict(saved.checkpoint["channel_values"])
    replayed = [name for name in headers.counted_channels(saved.metadata) if name not in values]
    for name, value in values.items():
        if isinstance(value, _TranscriptRef):
            values[name] = (await saver.aget_channels(saved.config, [name]))[name]
        elif isinstance(value, _DeltaSnapshot):
            values[name] = value.value
    if specs:
        return values | await saver.aget_channels(saved.config, replayed, channels=specs)
    # With no reducer, show what it would be given.
    histories = await saver.aget_delta_channel_history(config=saved.config, channels=replayed)
    for name, past in histories.items():
        seed = past.get("seed")
        values[name] = {
            "snapshot": seed.value if isinstance(seed, _DeltaSnapshot) else seed,
            "writes_since": [value for _, _, value in past["writes"]],
        }
    return values


def _brief(value: object) -> str:
    text = json.dumps(searchable(value), ensure_ascii=False)
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}… ({len(text):,} characters: see --json)"
