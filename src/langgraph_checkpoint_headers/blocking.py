"""Sync methods, made from the async ones. They run on the saver's loop and wait for it."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import runs
from .database import Database
from .errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")

_READ_AHEAD_SECONDS = 0.001


def blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    # `wraps` shows the real signature, where LangGraph looks for `task_path`.
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop = _other_loop(self._database, method.__name__)
        pending: Awaitable[T] = getattr(self, method.__name__)(*args, **kwargs)
        return _wait(loop, pending)

    return call


def blocking_iterator(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @functools.wraps(method)
    def iterate(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = getattr(self, method.__name__)(*args, **kwargs)
        end = None
        while end is None:
            ready, end = _wait(_other_loop(self._database, method.__name__), _read_ahead(items))
            yield from ready
        if not isinstance(end, StopAsyncIteration):
            raise end

    return iterate


async def _read_ahead(items: AsyncIterator[T]) -> tuple[list[T], Exception | None]:
    """The next items, and what ended them. To pass each between threads would cost more than it."""
    ready: list[T] = []
    try:
        ready.append(await anext(items))
        deadline = time.monotonic() + _READ_AHEAD_SECONDS
        while time.monotonic() < deadline:
            ready.append(await anext(items))
    except Exception as end:
        return ready, end
    return ready, None


def _wait(loop: asyncio.AbstractEventLoop, call: Awaitable[T]) -> T:
    def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
        # As `run_coroutine_threadsafe`, without its two chained futures.
        done: SimpleQueue[asyncio.Task[Any]] = SimpleQueue()
        loop.call_soon_threadsafe(lambda: loop.create_task(coroutine).add_done_callback(done.put))
        return done.get().result()

    return runs.on_behalf(call, run)


def _other_loop(database: Database, name: str) -> asyncio.AbstractEventLoop:
    """The saver's loop, unless waiting for it from this thread would never end."""
    if asyncio._get_running_loop() is database.loop:
        raise UsageError(
            f"A sync call on the saver's own event loop would hang. Use `{name}`, and async graph "
            "methods such as `await graph.ainvoke(...)`, or call from another thread."
        )
    if not database.loop.is_running():
        raise UsageError(
            "The saver is closed, or its event loop has stopped. A sync program needs HeaderSaver."
        )
    return database.loop
