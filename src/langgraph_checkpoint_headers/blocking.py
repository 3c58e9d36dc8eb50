"""Sync methods, made from the async ones. They run on the saver's loop and wait for it."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import runs
from .database import Database
from .errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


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
        while True:
            loop = _other_loop(self._database, method.__name__)
            item = _wait(loop, _next(items))
            if item is None:
                return
            yield item

    return iterate


async def _next(items: AsyncIterator[T]) -> T | None:
    return await anext(items, None)


def _wait(loop: asyncio.AbstractEventLoop, call: Awaitable[T]) -> T:
    return runs.on_behalf(call, lambda c: asyncio.run_coroutine_threadsafe(c, loop).result())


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
