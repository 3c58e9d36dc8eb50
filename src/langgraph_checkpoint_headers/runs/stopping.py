"""Stops the runs of one claim, in whichever tasks and threads they are driven.

A saver sees no node, but a callback handler does. So each claim gives its runs one. Once the claim
is stopped, the handler lets no further node start, and cancels the task that runs each node's own
code. It never cancels the task that drives the run, which may be a web server's. The cancellation
becomes a `RunStoppedError` before it leaves the node.
"""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any
from uuid import UUID
from weakref import WeakSet, WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from msgspec import Struct

from .. import conventions
from ..errors import RunStoppedError
from .run import Run

_SECONDS_BETWEEN_TRIES = 0.02

# LangChain gives the handler in this variable to whatever starts in its context.
in_context: ContextVar[BaseCallbackHandler | None] = ContextVar("stopper", default=None)
# LangChain calls graphs and nodes chains, and gives each an id. A graph loads as soon as it starts.
_last_chain: ContextVar[UUID | None] = ContextVar("last chain", default=None)
# By chain. A context has only the handler of its innermost claim, which so serves the others too.
_owners: WeakValueDictionary[UUID, Stopper] = WeakValueDictionary()


@cache
def _register_with_langchain() -> None:
    # This loads LangSmith's client, which would double the time that a command takes to start.
    from langchain_core.tracers.context import register_configure_hook

    register_configure_hook(in_context, inheritable=True)


class _Node(Struct):
    name: str | None
    run: Run
    task: asyncio.Task[Any]
    """It waits for the task that runs the node's own code."""
    is_cancelled: bool = False


class Stopper(BaseCallbackHandler):
    raise_error = True
    ignore_llm = ignore_chat_model = ignore_agent = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        _register_with_langchain()
        self.reason: str | None = None
        """Why the claim was stopped, if it was."""
        self._is_lost = False
        self._graphs: dict[UUID, tuple[Run, bool]] = {}
        self._nodes: dict[UUID, _Node] = {}
        self._heard_from: WeakSet[Run] = WeakSet()

    @property
    def run_inline(self) -> bool:  # type: ignore[override]
        """An inline handler is called in the node's task. But one that raises keeps the event from
        all other handlers, which would leave the node's span open in a tracer."""
        return self.reason is None

    def watch(self, run: Run, *, is_root: bool) -> None:
        """For the load of a run's graph, or of one of its subgraphs."""
        if (chain := _last_chain.get()) is not None and chain not in _owners:
            self._graphs[chain], _owners[chain] = (run, is_root), self

    def stop(self, reason: str, runs: list[Run], *, is_lost: bool) -> None:
        if self.reason is not None:
            return
        self.reason, self._is_lost = reason, is_lost
        for run in runs:
            if run not in self._heard_from and not run.refusal:  # Its config may lack the handler.
                run.refuse(RunStoppedError(reason, run.has_stored_input))
        for chain, node in [*self._nodes.items()]:
            with suppress(RuntimeError):  # Its event loop is closed.
                node.task.get_loop().call_soon_threadsafe(self._cancel, chain)

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        _last_chain.set(run_id)
        if parent_run_id is not None and (owner := _owners.get(parent_run_id)):
            owner._start_node(run_id, parent_run_id, details.get("name"))

    def on_chain_end(self, *_: Any, run_id: UUID, **details: Any) -> None:
        self.on_chain_error(None, run_id=run_id)

    def on_chain_error(self, error: BaseException | None, *, run_id: UUID, **_: Any) -> None:
        if (owner := _owners.pop(run_id, None)) is None:
            return
        owner._graphs.pop(run_id, None)
        node = owner._nodes.pop(run_id, None)
        is_ours = node is not None and node.is_cancelled and not node.task.cancelling()
        if node and is_ours and isinstance(error, asyncio.CancelledError):
            raise owner._error(node.run, node.name)

    def _start_node(self, chain: UUID, graph: UUID, name: str | None) -> None:
        if graph not in self._graphs:
            return
        run, is_root = self._graphs[graph]
        self._heard_from.add(run)
        # A subgraph's nodes are cancelled with the node that has called it.
        if is_root and asyncio._get_running_loop() and (task := asyncio.current_task()):
            self._nodes[chain], _owners[chain] = _Node(name, run, task), self
        if self.reason is not None:  # Last, since `stop` may be running on another thread.
            self._nodes.pop(chain, None)
            raise self._error(run, name)

    def _cancel(self, chain: UUID) -> None:
        if (node := self._nodes.get(chain)) is None or node.task.done():
            return
        awaited = getattr(node.task, "_fut_waiter", None)
        node.is_cancelled = isinstance(awaited, asyncio.Task) and awaited.cancel()
        if not node.is_cancelled:  # The node is just starting, or ending.
            node.task.get_loop().call_later(_SECONDS_BETWEEN_TRIES, self._cancel, chain)

    def _error(self, run: Run, node_name: str | None) -> Exception:
        # A run that keeps its claim stores all its steps before it raises.
        will_store = node_name != conventions.START and not (self._is_lost or run.refusal)
        stopped = conventions.passing_through(RunStoppedError)
        return stopped(self.reason, run.has_stored_input or will_store)
