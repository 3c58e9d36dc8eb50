"""Names what a graph cannot go on with in the threads that are stored. It only reads."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Literal

from langgraph.checkpoint.serde.types import _TranscriptRef
from msgspec import Struct
from msgspec.structs import replace

from .. import old_formats, telemetry
from ..checkpoints import delta_history, listing, transcripts
from ..checkpoints.get import Loaded
from ..conventions import looks_like_subgraph_call
from ..errors import CheckpointRemovedError, DamagedDataError
from ..keys import Thread
from ..reading.read_reply import Reading, address_of
from ..scope import Scope
from ..storage import headers
from ..storage.headers import Header
from ..storage.values import Codec, Value
from . import assumptions, objects
from .assumptions import START
from .changes import Level
from .tips import Chosen, Tip, Tips, read, unfinished

Kind = Literal["node", "key", "class"]
Found = tuple[Kind, str]


class Misfit(Struct, frozen=True):
    """Something in a thread that a graph cannot go on with.

    Attributes:
        thread_id: The thread.
        kind: "node" for unfinished work or a subgraph's memory at a node that the graph lacks,
            "key" for a value whose key it lacks, and "class" for an object that cannot be built.
        name: As `Changes` takes it, such as "billing|pay" or "shop.models:Order".
        tenant: The thread's tenant, if it has one.
    """

    thread_id: str
    kind: Kind
    name: str
    tenant: str | None = None


def _warn(node: str) -> None:
    telemetry.logger.warning(
        "Threads have state inside the node %r, whose graph cannot be seen. Its nodes and keys are "
        "not checked.",
        node,
    )


class Check:
    """`on_unseen` is called once for each node that has state inside and no graph to be seen."""

    def __init__(
        self, root: Level, *, classes: bool, on_unseen: Callable[[str], None] = _warn
    ) -> None:
        self._root, self._classes, self._on_unseen = root, classes, on_unseen
        self._unseen: set[str] = set()

    async def misfits(self, chosen: Chosen) -> AsyncIterator[Misfit]:
        async for misfits in self.of_threads(chosen):
            for misfit in misfits:
                yield misfit

    async def of_threads(self, chosen: Chosen) -> AsyncIterator[list[Misfit]]:
        """One list for each thread."""
        async for stored in chosen.read(of_all_branches=False):
            thread = stored.thread
            try:
                found = await self._of_tips(stored)
            except CheckpointRemovedError, DamagedDataError:  # A prune may have come since.
                found = await self.of_thread(chosen.scope, thread)
            yield [Misfit(thread.id, *each, thread.tenant or None) for each in sorted(found)]

    async def of_thread(self, scope: Scope, thread: Thread) -> set[Found]:
        found = await read(scope, [thread], of_all_branches=False)
        return await self._of_tips(found[0]) if found else set()

    async def _of_tips(self, tips: Tips) -> set[Found]:
        going_on = {header.namespace for header in unfinished(tips.reply.headers)}
        # A subgraph call that is over is never loaded again. A subgraph's memory is.
        needed = [
            tip
            for tip in tips.opened()
            if tip.header.namespace in going_on
            or not looks_like_subgraph_call(tip.header.namespace)
        ]
        found: set[Found] = set()
        for tip in needed:
            level = self._root.at(tip.header.namespace)
            if level.graph is None:
                found.update(self._of_unseen(level, tip, needed))
                continue
            found.update(_of_keys(level, tip))
            if tip.header.namespace in going_on:
                found.update(_of_work(level, tip))
        if self._classes:
            names = await _unfit_classes(tips.scope, tips.thread, [tip.header for tip in needed])
            found.update(("class", name) for name in names)
        return found

    def _of_unseen(self, level: Level, tip: Tip, others: list[Tip]) -> Iterator[Found]:
        while level.outer and level.outer.graph is None:
            level = level.outer
        outer, path = level.outer, level.path[:-1]
        assert outer is not None, "The root graph is always seen."
        name = path.removeprefix(outer.path)
        if outer.find_node(name) or (outer.path and name in self._root.task_names):
            if path not in self._unseen:
                self._unseen.add(path)
                self._on_unseen(path)
        # For a call, the checkpoint that made it tells of the node. And a namespace at the root may
        # be one that a node has made up, so it counts only if a node of that name has run.
        elif not looks_like_subgraph_call(tip.header.namespace) and (
            outer.path or any(name in (each.fields.get("versions_seen") or ()) for each in others)
        ):
            yield "node", path


def _of_work(level: Level, tip: Tip) -> Iterator[Found]:
    for name in tip.due:
        if name not in level.graph.nodes:
            yield "node", level.path + name


def _of_keys(level: Level, tip: Tip) -> Iterator[Found]:
    graph, manifest = level.graph, tip.header.manifest
    held = [*manifest, *tip.written, *headers.channels_from_parent(tip.fields, tip.metadata, ())]
    # A subgraph's input is its parent's whole state, and an entrypoint's has no keys of the state.
    if not level.path and START in graph.nodes:
        held += [key for key in tip.input_keys if isinstance(key, str)]
    for name in held:
        if name not in graph.channels and assumptions.is_key(name):
            if not (
                old_formats.has_node_channels(tip.fields) and name in tip.fields["versions_seen"]
            ):
                yield "key", level.path + name
            elif name not in graph.nodes:
                yield "node", level.path + name
    for name in tip.barriers:
        if name not in graph.channels:
            lacking = [e for e in assumptions.nodes_of_trigger(name) if e not in graph.nodes]
            yield from (("node", level.path + each) for each in lacking)
            if not lacking:  # Its edges have changed.
                yield "key", level.path + name


class _Inspector(Codec):
    """Stands in for the codec of a read. It notes the unfit classes, and gives back no value."""

    def __init__(self, real: Codec) -> None:
        super().__init__(real.given)
        self._real = real
        self.unfit: set[str] = set()

    def load(self, value: Value) -> None:
        self.unfit.update(objects.unfit_classes(value, self._real))


async def _unfit_classes(scope: Scope, thread: Thread, wanted: list[Header]) -> set[str]:
    inspector = _Inspector(scope.codec)
    async for loaded in listing.load_all(scope, scope.database, thread, wanted):
        header, values = loaded.header, await values_in(scope, loaded, {})
        address = address_of(thread, header)
        with Reading(address, "the state"):
            for value in values:
                inspector.load(value)
        fields, metadata = headers.decode_body(header.body)
        if deltas := headers.channels_from_parent(fields, metadata, header.manifest):
            await delta_history.walk(replace(scope, codec=inspector), address, deltas)
    return inspector.unfit


async def values_in(
    scope: Scope, loaded: Loaded, read_up_to: dict[tuple[int, str], int]
) -> list[Value]:
    """A checkpoint's values and pending writes, and its transcripts unless they have been read."""
    address, values = address_of(loaded.reply.thread, loaded.header), [*loaded.values.values()]
    values += [slot.value for task in loaded.reply.task_writes(address) for slot in task.slots]
    for name, head in [value.pointer for value in values if value.pointer]:
        if head > read_up_to.get((address.ns_key, name), 0):
            read_up_to[address.ns_key, name] = head
            entries, _ = await transcripts.read_values(scope, address, _TranscriptRef(name, head))
            values += [value for _, _, value in entries]
    return values
