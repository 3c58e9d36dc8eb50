"""Which run a call belongs to, and what that run has seen of its thread.

LangGraph does not name its runs to a saver, and one run may be driven from many tasks and threads.
So a run is recognized by an object that the config of each of its calls carries.
"""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig

from .. import conventions
from ..errors import ThreadConflictError
from ..keys import ROOT_KEY, Address, CheckpointKey, Thread, random_token
from ..storage.headers import Header
from .thread_row import ThreadRow

# In `configurable`: the claims that the config carries.
CLAIMS = f"{conventions.PRIVATE}checkpoint_headers_claims"
# An `update_state` writes within moments of its load, and nothing says when it is over.
_RECENT_UPDATES = 4_096
# A run that was cancelled or left is taken to have ended once it has made no call for these naps.
# They are many, since its clean-up takes turns of the event loop, however slow those are.
_NAPS, _NAP_SECONDS, _LONGEST_WAIT = 12, 0.0008, 5

_holds_in_context: ContextVar[tuple["Hold", ...]] = ContextVar("claims", default=())


class Hold:
    """One `aclaim` block, from when it asks for its thread."""

    def __init__(self, owner: "Runs", thread: Thread, lease: float) -> None:
        self.owner, self.thread, self.lease = owner, thread, lease
        self.token = random_token()
        self.asking: asyncio.Task[int | None] | None = None
        """The last request for the thread. It gives the claim's attempt, or None if refused."""
        self.runs: WeakSet[Run] = WeakSet()
        self.is_over = False

    def enter_context(self) -> None:
        """Give the claim to the runs that start in this context, until the block is over.

        Nothing resets the variable, since a generator may leave the block in another context.
        """
        others = [hold for hold in _holds_in_context.get() if not hold.is_over]
        _holds_in_context.set((self, *others))
        self.owner.holds[self.token] = self

    async def wait_for_runs(self) -> None:
        for run in list(self.runs):
            await run.wait_until_quiet()
            run.may_write_more = False  # Once the claim is freed, it would be refused.


class Run:
    """A run of a graph with all its subgraphs, or one `update_state`."""

    def __init__(self, address: Address, claim: int | None, control: object = None) -> None:
        self.origin = address
        self.claim = claim
        self.control = control
        self.is_guarded = address.ns_key == ROOT_KEY
        """Whether it began at the root, and so can tell if another run has overtaken it."""
        self.is_fork = address.checkpoint_id is not None
        """Whether it was started from a checkpoint's id, and so forks on purpose."""
        self.has_loaded = False
        self.generation: int | None = None
        self.token: int | None = None
        """While the thread has this token, nobody else has changed it since the run last looked."""
        self.loaded_id: str | None = None
        self.loaded_head = ""
        self.is_unrooted = False
        """Whether it asked for a checkpoint by id, and found none."""
        self.put_ids: set[str] = set()
        self.built_on: set[CheckpointKey] = set()
        self.seen_writes: dict[CheckpointKey, dict[int, int]] = {}
        """The pending writes that it has loaded or stored, as their stamps and channel masks."""
        self.loaded: dict[int, Header] = {}
        """What it last loaded in each namespace."""
        self.namespaces: set[int] = set()
        self.replayed_namespaces: set[int] = set()
        """A replayed subgraph starts from a listing, so what it has seen is not known."""
        self.remembered: set[CheckpointKey] = set()
        """The checkpoints that it has loaded or put, of subgraphs that remember their calls."""
        self.family: set[int | str] = set()
        """The stamps and the checkpoint ids of its calls in the root namespace. A run or an update
        that one of its nodes starts on the same thread shares this set."""
        self.node_writes: Iterable[tuple[str, Any]] | None = None
        """If a node has started it: the writes of that node's task."""
        self.questions: Collection[str] = ()
        """The tasks that waited for an answer when it loaded the thread."""
        self.has_stored_input = False
        self.may_write_more = True
        self.lone_step: str | None = None
        """Its last root checkpoint, if only one task runs from it."""
        self.asked_at: str | None = None
        """The root checkpoint at which it stored a question. That may come before the put."""
        self.calls_tasks = False
        """Whether a node has called a `@task`, which may go on beside it."""
        self.refusal: ThreadConflictError | None = None
        self.calls_made = self.calls_ended = 0

    @property
    def is_graph_run(self) -> bool:
        return self.control is not None

    @property
    def relatives(self) -> set[int | str]:
        """Its family. A background task outlives the node that started it, and then has none."""
        is_member = self.node_writes is None or conventions.is_unfinished(self.node_writes)
        return self.family if is_member else set()

    @property
    def is_over(self) -> bool:
        """Whether it is sure to make no more calls, as when its only task has asked a question."""
        has_asked = self.lone_step is not None and self.lone_step == self.asked_at
        return not self.may_write_more or (has_asked and not self.calls_tasks)

    def saw_load(
        self, address: Address, row: ThreadRow, found: Header | None, writes: dict[int, int]
    ) -> None:
        found_id = found.id if found else None
        if not self.has_loaded:
            self.has_loaded, self.loaded_id = True, found_id
            self.generation, self.token, self.loaded_head = (
                row.generation,
                row.token,
                row.head_id or "",
            )
            if self.node_writes is None or self.loaded_head not in self.family:
                # Else the node's own run has been overtaken, which this must not hide from it.
                self.family, self.node_writes = {self.loaded_head}, None
            self.is_unrooted = self.is_fork and found_id is None
        if found is not None and (address.ns_key != ROOT_KEY or found_id == self.loaded_id):
            self.seen_writes.setdefault((address.ns_key, found.id), writes)
            self.loaded[address.ns_key] = found

    def is_sure_to_find_nothing(self, address: Address, configurable: Mapping[str, Any]) -> bool:
        """A subgraph call is named after its checkpoint, so a new one's has stored nothing."""
        around = conventions.started_from(configurable)
        return (
            self.is_guarded
            and around.get("") not in (None, self.loaded_id)
            # Ids sort by time, so every graph around it stands at a checkpoint of this run.
            and min(around.values()) == around[""]
            and address.checkpoint_id is None
            and address.ns_key not in self.namespaces
            and conventions.TASK_ID in configurable
            and not conventions.remembers(address.namespace, configurable)
        )

    def count_call(self, call: asyncio.Future[Any]) -> None:
        """For a call that has more to do than to be stored, so that this run is not yet quiet."""

        def end(_: object) -> None:
            self.calls_ended += 1

        self.calls_made += 1
        call.add_done_callback(end)

    async def wait_until_quiet(self) -> None:
        """LangGraph goes on storing a run's last steps after its caller left or cancelled it."""
        loop = asyncio.get_running_loop()
        deadline, calls = loop.time() + _LONGEST_WAIT, None
        while self.calls_ended < self.calls_made or (not self.is_over and calls != self.calls_made):
            if self.refusal is not None or loop.time() > deadline:
                return
            calls = self.calls_made
            for _ in range(_NAPS):
                await asyncio.sleep(_NAP_SECONDS)
                if self.calls_ended == self.calls_made and self.is_over:
                    return


class Runs:
    """The runs of one saver. Each is forgotten when LangGraph lets go of its marker."""

    def __init__(self) -> None:
        self.holds: WeakValueDictionary[int, Hold] = WeakValueDictionary()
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
            run.replayed_namespaces.add(address.ns_key)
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

    def _new(self, config: RunnableConfig, address: Address, control: object = None) -> Run:
        run = Run(address, self.claim_of(config, address.thread), control)
        if parent := self._of_calling_node(address.thread):
            writes = conventions.task_writes(conventions.calling_node())
            if writes is not None and conventions.is_unfinished(writes):
                run.family, run.node_writes = parent.family, writes
                run.claim = run.claim or parent.claim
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
        else:
            run, marker = self.of(config, address), conventions.update_marker(config)
            # An update loads its checkpoint once. So this is a caller that uses a config again.
            if marker and (run is None or (run.has_loaded and run.origin == address)):
                run = self._new(config, address)
                self.link(marker, address.thread, run)
        if run and run.claim and (hold := self.holds.get(run.claim)):
            hold.runs.add(run)
        return run

    def claim_of(self, config: RunnableConfig, thread: Thread) -> int | None:
        """The token of the caller's claim on the thread, if it has one."""
        carried: Mapping[str, int] = config["configurable"].get(CLAIMS) or {}
        if token := carried.get(thread.key):
            return token
        for hold in _holds_in_context.get():
            if hold.owner is self and hold.thread.key == thread.key and not hold.is_over:
                return hold.token
        return None

    def link(self, marker: object, thread: Thread, update: Run) -> None:
        self._updates[id(marker), thread.key] = marker, update

    def latest(self, thread: Thread) -> Run | None:
        """The run of a graph that loaded this thread last, if LangGraph still holds it."""
        return self._latest.get(thread.key)

    def set_latest(self, thread: Thread, run: Run) -> None:
        """For a run of a graph whose load was not refused."""
        self._latest[thread.key] = self._by_control[id(run.control), thread.key] = run


def _graph_marker(configurable: Mapping[str, Any], address: Address) -> Any:
    """A node's config carries its run's marker, but the node's own look at a thread is no run."""
    is_a_look = address.ns_key == ROOT_KEY and conventions.TASK_ID in configurable
    return None if is_a_look else conventions.run_marker(configurable)
