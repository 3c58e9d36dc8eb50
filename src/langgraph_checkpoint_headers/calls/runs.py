"""What the current run has seen of a thread.

LangGraph loads a thread and then writes from tasks that copy the loading context, so a context
variable ties each write to its load. That tells a deliberate fork from a lost race.
"""

import asyncio
from contextvars import ContextVar
from typing import TypeVar

from langchain_core.runnables.config import var_child_runnable_config
from msgspec import Struct

from ..keys import ROOT_KEY, Thread, random_token
from ..storage import headers
from .write_request import Call, PutCall

T = TypeVar("T")

_REMEMBERED = 8


class Run(Struct):
    token: int
    owner: int
    """The task or OS thread that loaded. Others that inherit its context are other runs."""
    generation: int | None = None
    seq: int = 0
    tip_id: str = ""
    branch_points: frozenset[str] = frozenset()
    """The checkpoints that were loaded while `tip_id` was the last one put."""
    their_parents: frozenset[str] = frozenset()
    missing: frozenset[str] = frozenset()
    """The ids that were asked for and not found."""
    is_loading: bool = True

    def saw_thread(self, generation: int | None, seq: int, tip_id: str | None) -> None:
        if not self.is_loading:
            return
        self.is_loading = False
        if self.tip_id != (tip_id or ""):
            self.branch_points = self.their_parents = frozenset()
        self.generation, self.seq, self.tip_id = generation, seq, tip_id or ""

    def saw_checkpoint(self, checkpoint_id: str, parent_id: str | None) -> None:
        if len(self.branch_points) >= _REMEMBERED:
            self.branch_points = self.their_parents = frozenset()
        self.branch_points |= {checkpoint_id}
        self.their_parents |= {parent_id or ""}


Runs = tuple[tuple[int, str, Run], ...]
_runs: ContextVar[Runs] = ContextVar("runs", default=())
_blocked_caller: ContextVar[int | None] = ContextVar("blocked_caller", default=None)


def current(store: object, thread: Thread) -> Run | None:
    for store_id, key, run in _runs.get():
        if key == thread.key and store_id == id(store):
            return run
    return None


def begin(store: object, thread: Thread) -> Run:
    """Note in the caller's context that it is loading the thread."""
    before = current(store, thread)
    if before is not None and is_inside_node(thread):
        return before
    run = Run(random_token(), _blocked_caller.get() or id(asyncio.current_task()))
    if before is not None and before.owner == run.owner:
        # A fork loads twice, and a stream's consumer may look at the state meanwhile.
        run.token, run.tip_id = before.token, before.tip_id
        run.branch_points, run.their_parents = before.branch_points, before.their_parents
    others = [each for each in _runs.get() if each[2] is not before]
    _runs.set(((id(store), thread.key, run), *others[: _REMEMBERED - 1]))
    return run


def describe(call: Call, run: Run | None, *, raises_on_conflict: bool) -> None:
    """Tell the database what must still be so for the call to be stored."""
    if isinstance(call, PutCall):
        is_root = call.ns_key == ROOT_KEY
        if run is not None:
            # With durability="exit", a run that found nothing begins with an empty checkpoint.
            is_stub = call.parent_id is None and headers.is_stub(call.metadata)
            call.parent_was_missing = call.parent_id in run.missing or bool(is_stub and run.missing)
            if is_root and call.parent_id is None and not raises_on_conflict:
                run.generation = None  # It starts the thread anew.
        if raises_on_conflict and is_root:
            call.tips = _allowed_tips(call, run)
    if run is not None:
        call.generation = run.generation
        if raises_on_conflict:
            call.run, call.seen_seq = run.token, run.seq


def _allowed_tips(put: PutCall, run: Run | None) -> list[str]:
    parent_id = put.parent_id or ""
    if run is not None and (
        parent_id in run.branch_points
        # A copy is saved under the parent of what it loaded.
        or (put.metadata.get("source") == "fork" and parent_id in run.their_parents)
    ):
        return [parent_id, put.id, run.tip_id]
    return [parent_id, put.id]


def is_inside_node(thread: Thread) -> bool:
    node = (var_child_runnable_config.get() or {}).get("configurable") or {}
    return "__pregel_task_id" in node and str(node.get("thread_id")) == thread.id
