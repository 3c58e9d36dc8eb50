"""The commands for a graph that changes while its threads wait: check and evolve."""

from collections import Counter, defaultdict
from typing import Annotated, Any

import typer
from langgraph.checkpoint.base import BaseCheckpointSaver

from ..errors import InvalidInputError
from ..evolving import assumptions
from ..evolving.applying import Evolution
from ..evolving.changes import Changes, Level
from ..evolving.checking import Check, Misfit
from ..evolving.tips import Chosen
from ..threads import directory, locking
from . import arguments
from .app import FOUND_PROBLEMS, DryRun, Invocation, command
from .inspecting import Filter
from .output import count, tracked

_EXAMPLES = 3

Graph = Annotated[str, typer.Option(metavar="MODULE:ATTR", help="The new graph, or its builder.")]
ThreadIds = Annotated[list[str] | None, typer.Argument(help="The default is every thread.")]


@command("check")
async def check(
    invocation: Invocation,
    graph: Graph,
    thread_ids: ThreadIds = None,
    filter: Filter = None,
    classes: Annotated[bool, typer.Option(help="To check classes, each state is loaded.")] = True,
) -> int:
    """Name the nodes, keys and classes in the stored threads that a graph cannot go on with."""
    compiled, output = _graph(graph), invocation.output
    chosen = await _chosen(invocation, compiled, thread_ids, filter)
    unseen: list[str] = []
    checking = Check(Level.root(compiled, Changes()), classes=classes, on_unseen=unseen.append)
    threads = unfit = 0
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], list[Misfit]] = defaultdict(list)
    async for misfits in tracked(checking.of_threads(chosen), "Checking", await chosen.count()):
        threads, unfit = threads + 1, unfit + bool(misfits)
        for misfit in misfits:
            counts[key := (misfit.kind, misfit.name)] += 1
            if counts[key] <= _EXAMPLES:
                examples[key].append(misfit)

    found = [(*key, number, examples[key]) for key, number in sorted(counts.items())]
    described = [dict(zip(("kind", "name", "threads", "examples"), e, strict=True)) for e in found]
    output.data({"threads": threads, "misfits": described, "unseen": unseen})
    rows = ((*rest, ", ".join(map(_name_of, some))) for *rest, some in found)
    output.table("The graph cannot go on with", ("Kind", "Name", "Threads", "Such as"), rows)
    for node in unseen:
        output.line(f"No graph can be seen inside {node!r}: its nodes and keys were not checked.")
    output.line(f"Checked {count(threads, 'thread')}, of which {unfit:,} would not fit.")
    return FOUND_PROBLEMS if found else 0


@command("evolve")
async def evolve(
    invocation: Invocation,
    graph: Graph,
    changes: Annotated[str, typer.Option(metavar="MODULE:ATTR", help="The Changes.")],
    thread_ids: ThreadIds = None,
    filter: Filter = None,
    dry_run: DryRun = False,
) -> int:
    """Rename nodes and keys, convert values and move classes in the stored threads.

    It can be stopped and run again. Memories are not changed.
    """
    compiled, output = _graph(graph), invocation.output
    evolution = Evolution(compiled, arguments.imported("--changes", changes), dry_run=dry_run)
    chosen = await _chosen(invocation, compiled, thread_ids, filter)
    counts: Counter[str] = Counter()
    left: dict[str, list[dict[str, str | None]]] = {"busy": [], "failed": []}
    async for outcome in tracked(evolution.of_threads(chosen), "Evolving", await chosen.count()):
        counts[outcome.result] += 1
        if outcome.result in left:
            thread, why = outcome.thread, outcome.reason or "Another caller has claimed it."
            named = {"tenant": thread.tenant or None, "thread_id": thread.id, "error": why}
            left[outcome.result].append(named)

    output.data({"threads": counts.total(), "changed": counts["changed"], **left})
    for title, listed in left.items():
        output.table(title.title(), ("Tenant", "Thread", "Why"), ([*e.values()] for e in listed))
    output.line(
        f"{'Would change' if dry_run else 'Changed'} {counts['changed']:,} of "
        f"{count(counts.total(), 'thread')}. Memories are as they were."
    )
    return FOUND_PROBLEMS if any(left.values()) else 0


def _graph(name: str) -> Any:
    found = arguments.imported("--graph", name)
    try:
        found = found.compile() if hasattr(found, "add_node") else found
    except Exception as error:
        raise InvalidInputError(f"--graph does not compile: {error!r}.") from None
    if not hasattr(found, "get_subgraphs"):
        raise InvalidInputError(
            f"--graph must name a graph, and {name} is a {type(found).__name__}."
        )
    return found


async def _chosen(
    invocation: Invocation, graph: Any, thread_ids: list[str] | None, filter: Filter
) -> Chosen:
    saver = invocation.saver
    if not invocation.has_serde and isinstance(graph.checkpointer, BaseCheckpointSaver):
        saver.serde = graph.checkpointer.serde  # It has the application's key and allowlist.
    scope = assumptions.as_graph_uses(saver, graph).scope
    await directory.check_tenant_exists(scope)
    for thread_id in thread_ids or ():
        if not await locking.exists(scope, scope.thread(thread_id)):
            raise InvalidInputError(f"Thread {thread_id!r} does not exist.")
    return Chosen(scope, thread_ids or None, arguments.metadata_filter("--filter", filter))


def _name_of(misfit: Misfit) -> str:
    return f"{misfit.thread_id} (of {misfit.tenant})" if misfit.tenant else misfit.thread_id
