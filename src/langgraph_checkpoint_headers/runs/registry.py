"""Which run a call belongs to, and which claim it has.

LangGraph does not name its runs to a saver, and one run may be driven from many tasks and threads.
So a run is recognized by its marker: an object that the config of each of its calls carries.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig

from .. import conventions
from ..errors import RunStoppedError
from ..keys import ROOT_KEY, Address, Thread, random_id
from . import stopping
from .run import Run

# In `configurable`: the claims that the config carries.
CLAIMS = f"{conventions.PRIVATE}checkpoint_headers_claims"
# An `update_state` writes within moments of its load, and nothing says when it is over.
_RECENT_UPDATES = 4_096
_STOPPED = "The run on thread {!r} was stopped."
LOST_CLAIM = (
    "This caller's claim on thread {!r} is gone: it was taken over, its block has ended, or the "
    "thread was deleted."
)

_blocks_in_context: ContextVar[tuple[ClaimBlock, ...]] = ContextVar("claims", default=())


class ClaimBlock:
    """One `aclaim` block, from when it asks for its thread."""

    def __init__(self, owner: Runs, thread: Thread, lease: float) -> None:
        self.owner, self.thread, self.lease = owner, thread, lease
        self.id = random_id()
        self.runs: WeakSet[Run] = WeakSet()
        """The runs of graphs that have begun under it."""
        self.stopper = stopping.Stopper()
        self.has_deleted_thread = False
        self.is_over = False

    def enter_context(self) -> None:
        """Give the claim to the runs that start in this context, until the block is over.

        Nothing resets the variable, since a generator may leave the block in another context.
        """
        others = [block for block in _blocks_in_context.get() if not block.is_over]
        _blocks_in_context.set((self, *others))
        stopping.in_context.set(self.stopper)
        self.owner.blocks[self.id] = self

    def end(self) -> None:
        self.is_over = True
        if all(block.is_over for block in _blocks_in_context.get()):
            stopping.in_context.set(None)

    def stop(self, *, is_lost: bool) -> None:
        if not (self.is_over or (is_lost and self.has_deleted_thread)):
            reason = LOST_CLAIM if is_lost else _STOPPED
            self.stopper.stop(reason.format(self.thread.id), [*self.runs], is_lost=is_lost)


class Runs:
    """The runs of one saver. Each is forgotten when LangGraph lets go of its marker."""

    def __init__(self) -> None:
        self.blocks: WeakValueDictionary[int | None, ClaimBlock] = WeakValueDictionary()
        self._by_marker: WeakKeyDictionary[Any, dict[str, Run]] = WeakKeyDictionary()
        self._latest: WeakValueDictionary[str, Run] = WeakValueDictionary()
        # By the id of its control, which the run keeps alive, and the thread's key.
        self._by_control: WeakValueDictionary[tuple[int, str], Run] = WeakValueDictionary()
        # With the marker itself, so that no other object can have its id meanwhile.
        self._updates: LRUCache[tuple[int, str], tuple[object, Run]] = LRUCache(_RECENT_UPDATES)

    def of(self, config: RunnableConfig, address: Address) -> Run | None:
        """The run that makes this call. None for a direct call, which belongs to no run."""
        configurable, key = config["configurable"], address.thread.key
        if (marker := _graph_marker(configurable, address)) is None:
            found = self._updates.get((id(conventions.update_marker(config) or config), key))
            return found and found[1]
        run = self._by_marker.get(marker, {}).get(key)
        if run is None and (run := self._around(configurable, address)):
            run.saw_no_load(address.ns_key)
        return run

    def begin(self, config: RunnableConfig, address: Address) -> Run | None:
        """As `of`, for a load. The first load of a run makes it known."""
        configurable, key = config["configurable"], address.thread.key
        if "recursion_limit" in config:
            conventions.check_langgraph()
        if (marker := _graph_marker(configurable, address)) is not None:
            by_thread = self._by_marker.setdefault(marker, {})
            run = by_thread.get(key) or self._around(configurable, address)
            if run is None:
                conventions.check_marker(marker)
                run = self._new(config, address, conventions.run_control(configurable))
            by_thread[key] = run
            return run
        run, marker = self.of(config, address), conventions.update_marker(config)
        # An update loads its checkpoint once. So this is a caller that uses a config again.
        if marker and (run is None or (run.start and run.origin == address)):
            run = self._new(config, address)
            self.link(marker, address.thread, run)
        return run

    def admit(self, run: Run) -> None:
        """For a run of a graph, after its first load. Raises if its claim has been stopped."""
        key = run.origin.thread.key
        if block := self.blocks.get(run.claim):
            if block.stopper.reason is not None:
                raise RunStoppedError(block.stopper.reason)
            block.runs.add(run)
            block.stopper.watch(run, is_root=True)
        self._latest[key] = self._by_control[id(run.control), key] = run

    def admit_subgraph(self, run: Run) -> None:
        if block := self.blocks.get(run.claim):
            block.stopper.watch(run, is_root=False)

    def note_delete(self, thread: Thread) -> None:
        """A holder that deletes its own thread loses its claim, and is not stopped for that."""
        claim_id = self.claim_of({"configurable": {**conventions.calling_node()}}, thread)
        if block := self.blocks.get(claim_id):
            block.has_deleted_thread = True

    def unfinished(self, thread: Thread) -> Run | None:
        """The run of a graph that loaded this thread last, if more calls of it may come."""
        run = self._latest.get(thread.key)
        return None if run is None or run.has_ended or run.refusal else run

    def claim_of(self, config: RunnableConfig, thread: Thread) -> int | None:
        """The id of the caller's claim on the thread, if it has one."""
        carried: Mapping[str, int] = config["configurable"].get(CLAIMS) or {}
        if claim_id := carried.get(thread.key):
            return claim_id
        for block in _blocks_in_context.get():
            if block.owner is self and block.thread.key == thread.key and not block.is_over:
                return block.id
        return None

    def link(self, marker: object, thread: Thread, update: Run) -> None:
        self._updates[id(marker), thread.key] = marker, update

    def _new(self, config: RunnableConfig, address: Address, control: object = None) -> Run:
        run = Run(address, self.claim_of(config, address.thread), control)
        if parent := self._of_calling_node(address.thread):
            writes = conventions.task_writes(conventions.calling_node())
            if writes is not None and conventions.is_unfinished(writes):
                run.join(parent, writes)
        return run

    def _around(self, configurable: Mapping[str, Any], address: Address) -> Run | None:
        """A subgraph may have a marker of its own. It belongs to the run whose node calls it."""
        if address.ns_key == ROOT_KEY:
            return None
        control, run = conventions.run_control(configurable), self._of_calling_node(address.thread)
        if run is not None and run.control is control:
            return run
        # A plain thread does not know its node. Many runs may share a control, so this comes last.
        return self._by_control.get((id(control), address.thread.key))

    def _of_calling_node(self, thread: Thread) -> Run | None:
        marker = conventions.run_marker(conventions.calling_node())
        return None if marker is None else self._by_marker.get(marker, {}).get(thread.key)


def _graph_marker(configurable: Mapping[str, Any], address: Address) -> Any:
    """A node's config carries its run's marker, but the node's own look at a thread is no run."""
    is_a_look = address.ns_key == ROOT_KEY and conventions.TASK_ID in configurable
    return None if is_a_look else conventions.run_marker(configurable)
