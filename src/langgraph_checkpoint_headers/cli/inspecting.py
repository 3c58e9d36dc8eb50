"""The commands that only look: threads and show."""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

import typer
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, _DeltaSnapshot, _TranscriptRef

from .. import conventions
from ..checkpoints import listing, steps
from ..checkpoints.channels import Specs
from ..checkpoints.listing import Query
from ..conventions import TRIGGERS
from ..errors import InvalidInputError
from ..keys import make_config
from ..reading.read_reply import Reading, address_of
from ..savers.async_saver import AsyncHeaderSaver
from ..scope import Scope
from ..storage import headers
from ..storage.headers import Header
from ..storage.metadata import searchable
from ..threads import directory
from ..threads.directory import Selection, Status
from . import arguments
from .app import FOUND_PROBLEMS, Invocation, command
from .output import complain

_SHOWN_CHARACTERS = 300
_NO_WRITES = "__no_writes__"

OfStatus = Annotated[Status | None, typer.Option(case_sensitive=False)]
Filter = Annotated[list[str] | None, typer.Option(help="Metadata: key=text, or a JSON object.")]
Exclude = Annotated[list[str] | None, typer.Option(help="Leave out these. Written as a filter.")]
IdleFor = Annotated[timedelta | None, arguments.duration_option("Only idle ones.")]
Graph = Annotated[
    str | None, typer.Option(metavar="MODULE:ATTR", help="The graph, to rebuild its DeltaChannels.")
]


def selection_of(
    status: OfStatus, filter: Filter, exclude: Exclude, idle_for: IdleFor
) -> Selection:
    wanted = arguments.metadata_filter("--filter", filter)
    return Selection(status, wanted, arguments.metadata_filter("--exclude", exclude), idle_for)


def channels_of(graph: Graph) -> Specs | None:
    if graph is None:
        return None
    specs = getattr(arguments.imported("--graph", graph), "channels", None)
    if not isinstance(specs, Mapping):
        raise InvalidInputError(f"--graph must name a graph, and {graph} has no channels.")
    return specs


@command("threads", without=("serde",))
async def threads(
    invocation: Invocation,
    status: OfStatus = None,
    filter: Filter = None,
    exclude: Exclude = None,
    idle_for: IdleFor = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    after: Annotated[str | None, typer.Option(help="The cursor of a listed thread.")] = None,
) -> None:
    """List threads, most recently active first."""
    scope, selection = invocation.saver.scope, selection_of(status, filter, exclude, idle_for)
    await directory.check_tenant_exists(scope)
    listed = directory.list_threads(scope, selection, limit + 1, after, with_interrupts=False)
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
    step: Annotated[
        int | None, typer.Option(help="Show only the nodes that made this step, and their output.")
    ] = None,
    graph: Graph = None,
) -> int | None:
    """Show a thread's history, values, interrupts and errors."""
    saver, output = invocation.saver, invocation.output
    await directory.check_tenant_exists(saver.scope)
    if step is not None:
        config = make_config(thread_id, namespace, checkpoint)
        return await _show_step(invocation, thread_id, Query(config, {"step": step}))
    specs = channels_of(graph)
    saved = await saver.aget_tuple(make_config(thread_id, namespace, checkpoint))
    if saved is None:
        complain(f"Thread {thread_id!r} has no such checkpoint. Is it in a --tenant?")
        return FOUND_PROBLEMS
    history = await _history(saver.scope, thread_id, limit)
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
        ("Checkpoint", "Namespace", "Stored", "Step", "Source", "Nodes"),
        (
            (
                e["checkpoint_id"],
                e["checkpoint_ns"],
                e["created_at"],
                *map(e["metadata"].get, ("step", "source")),
                ", ".join(f"{k} x{n}" if n > 1 else k for k, n in Counter(e["nodes"]).items()),
            )
            for e in history
        ),
    )
    output.table("Values", ("Channel", "Value"), ((k, _brief(v)) for k, v in values.items()))
    for title, found in (("Interrupts", interrupts), ("Errors", errors)):
        output.table(title, ("Task", "Value"), ((e["task_id"], _brief(e["value"])) for e in found))
    return None


async def _headers(scope: Scope, query: Query) -> list[Header]:
    return [each.header async for page in listing.header_pages(scope, query) for each in page]


async def _history(scope: Scope, thread_id: str, limit: int) -> list[dict[str, Any]]:
    found = await _headers(scope, Query({"configurable": {"thread_id": thread_id}}, limit=limit))
    made = steps.outputs(scope, scope.thread(thread_id), found)
    nodes = {header.stamp: [each.node for each in outputs] async for header, outputs in made}
    return [
        {
            **make_config(thread_id, each.namespace, each.id)["configurable"],
            "created_at": each.created_at,
            "metadata": headers.decode_body(each.body, scope.codec)[1],
            "nodes": nodes.get(each.stamp, []),
        }
        for each in found
    ]


async def _show_step(invocation: Invocation, thread_id: str, query: Query) -> int | None:
    """A thread that has forked may have the step once on each branch."""
    scope, output = invocation.saver.scope, invocation.output
    found = await _headers(scope, query)
    if not found:
        complain(f"Thread {thread_id!r} has no such step. Is it in a --tenant?")
        return FOUND_PROBLEMS
    thread = scope.thread(thread_id)
    shown: list[dict[str, Any]] = []
    rows: list[tuple[str, str, str, str]] = []
    async for header, outputs in steps.outputs(scope, thread, found):
        for each in outputs:
            with Reading(address_of(thread, header), f"the output of {each.node!r}"):
                writes = [
                    {"channel": slot.channel, "value": scope.codec.load(slot.value)}
                    for slot in each.slots or ()
                    if not slot.channel.startswith((*TRIGGERS, _NO_WRITES))
                ]
            stored = None if each.slots is None else writes
            shown.append({"checkpoint_id": header.id, "node": each.node, "writes": stored})
            cells = [(write["channel"], _brief(write["value"])) for write in writes]
            nothing = "", "(not stored)" if stored is None else "(nothing)"
            rows += [(header.id, each.node, *cell) for cell in cells or [nothing]]
    output.data(shown)
    output.table("Output", ("Checkpoint", "Node", "Channel", "Value"), rows)
    if not shown:
        output.line("No node's output leads to it: it is an input or a fork, or follows a prune.")
    return None


async def _values(saver: AsyncHeaderSaver, saved: CheckpointTuple, specs: Any) -> dict[str, Any]:
    values = dict(saved.checkpoint["channel_values"])
    replayed = [name for name in conventions.counted_channels(saved.metadata) if name not in values]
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
