"""Calls from other threads and event loops, which run on the saver's loop and are waited for."""

import asyncio
import functools
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, cast

from ..errors import UsageError
from ..postgres.database import Database

_READ_AHEAD_SECONDS = 0.001


def blocking[**P, T](
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    """The sync twin of an async method."""

    # `wraps` shows the real signature, where LangGraph looks for `task_path`.
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        loop = other_loop(self.scope.database, method.__name__)
        pending: Awaitable[T] = getattr(self, method.__name__)(*args, **kwargs)
        return wait(loop, pending)

    return call


def blocking_iterator[**P, T](
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    """The sync twin of a method that returns an async iterator."""

    @functools.wraps(method)
    def iterate(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = getattr(self, method.__name__)(*args, **kwargs)
        end = None
        while end is None:
            ready, end = wait(other_loop(self.scope.database, method.__name__), _read_ahead(items))
            yield from ready
        if not isinstance(end, StopAsyncIteration):
            raise end

    return iterate


def from_any_loop[T](method: Callable[..., Awaitable[T]]) -> Callable[..., Coroutine[Any, Any, T]]:
    """An async method that may be awaited on other event loops than the saver's."""

    @functools.wraps(method)
    async def call(self: Any, /, *args: Any, **kwargs: Any) -> T:
        return await forward(self.scope.database, lambda: method(self, *args, **kwargs))

    return call


def iterator_from_any_loop[T](
    method: Callable[..., AsyncIterator[T]],
) -> Callable[..., AsyncIterator[T]]:
    """As `from_any_loop`, for a method that returns an async iterator."""

    @functools.wraps(method)
    async def iterate(self: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[T]:
        items = method(self, *args, **kwargs)
        end = None
        while end is None:
            ready, end = await forward(self.scope.database, lambda: _read_ahead(items))
            for item in ready:
                yield item
        if not isinstance(end, StopAsyncIteration):
            raise end

    return iterate


async def _read_ahead[T](items: AsyncIterator[T]) -> tuple[list[T], Exception | None]:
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


def wait[T](loop: asyncio.AbstractEventLoop, call: Awaitable[T]) -> T:
    return _submit(loop, call).result()


def wait_unless_on(loop: asyncio.AbstractEventLoop, call: Callable[[], Awaitable[None]]) -> None:
    """For a clean-up. The garbage collector may run it on any thread, and as Python shuts down."""
    if loop.is_running() and not sys.is_finalizing():
        future = _submit(loop, call())
        if asyncio._get_running_loop() is not loop:
            future.result()


async def forward[T](database: Database, call: Callable[[], Awaitable[T]]) -> T:
    """Await a call on the saver's loop, from that loop or any other."""
    if asyncio.get_running_loop() is database.loop:
        return await call()
    loop, has_begun = other_loop(database, ""), threading.Event()

    async def begin() -> T:
        loop.call_soon(has_begun.set)
        return await call()

    future = _submit(loop, begin())
    # A write serializes its values before it first waits. Until then the caller's loop stands
    # still, as it would for a saver of its own, so that no other task can change them.
    has_begun.wait()
    return await asyncio.wrap_future(future)


def _submit[T](loop: asyncio.AbstractEventLoop, call: Awaitable[T]) -> Future[T]:
    """It runs in a copy of the caller's context, and so sees the claims that the caller holds."""
    return asyncio.run_coroutine_threadsafe(cast(Coroutine[Any, Any, T], call), loop)


def other_loop(database: Database, name: str) -> asyncio.AbstractEventLoop:
    """The saver's loop, unless waiting for it from this thread would never end."""
    check_interpreter_runs()
    if asyncio._get_running_loop() is database.loop:
        raise UsageError(
            f"A sync call on the saver's own event loop would hang. Use `{name}`, and async graph "
            "methods such as `await graph.ainvoke(...)`, or call from another thread."
        )
    if database.is_closed or not database.loop.is_running():
        raise UsageError(
            "The saver is closed, or its event loop has stopped. A sync program needs HeaderSaver."
        )
    return database.loop


def check_interpreter_runs() -> None:
    if sys.is_finalizing():
        raise UsageError(
            "Python is shutting down and has stopped the saver's thread, so this call did nothing. "
            "Make it before the program ends or from `atexit`, not from `__del__`."
        )
