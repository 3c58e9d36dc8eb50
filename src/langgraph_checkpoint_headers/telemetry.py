"""Spans, metrics and logs. None holds a value or an error's text, and only logs name a thread.

They go through OpenTelemetry's API, which does nothing until the application sets up an SDK.
"""

import functools
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from time import perf_counter
from typing import Any

from opentelemetry import metrics, trace

from .keys import Thread

_NAME = "langgraph_checkpoint_headers"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)
_HIT, _MISS = {"result": "hit"}, {"result": "miss"}

logger = logging.getLogger(_NAME)
_tracer, _meter = trace.get_tracer(_NAME), metrics.get_meter(_NAME)


def _counter(name: str, unit: str, description: str) -> metrics.Counter:
    return _meter.create_counter(f"checkpoint_headers.{name}", unit, description)


def _timer(name: str, description: str) -> metrics.Histogram:
    return _meter.create_histogram(
        f"checkpoint_headers.{name}", "s", description, explicit_bucket_boundaries_advisory=_BUCKETS
    )


_durations = _timer("call.duration", "How long each call of a saver or its store took.")
connection_waits = _timer("connection.wait", "How long a call waited while the pool was in use.")
bytes_given = _counter("bytes.given", "By", "The serialized size of what was put and written.")
bytes_stored = _counter("bytes.stored", "By", "What was stored for it, without rows' overhead.")
retries = _counter("retries", "{attempt}", "Attempts that failed and were made again.")
conflicts = _counter("conflicts", "{batch}", "Writes that were refused with ThreadConflictError.")
_loads = _counter("cache.loads", "{checkpoint}", "Loaded checkpoints, by whether values were held.")


def count_load(*, is_hit: bool) -> None:
    _loads.add(1, _HIT if is_hit else _MISS)


def error_type(error: BaseException) -> dict[str, str]:
    return {"error.type": type(error).__name__}


def log_removal(verb: str, thread: Thread, checkpoints: int | None = None) -> None:
    """Call it once the removal is committed."""
    tenant = f" of tenant {thread.tenant!r}" if thread.tenant else ""
    count = "" if checkpoints is None else f"; checkpoints removed: {checkpoints}"
    logger.info("%s thread %r%s%s", verb, thread.id, tenant, count)


def trace_calls[T](cls: type[T]) -> type[T]:
    """Give each public async method a span and a duration, named after its sync twin."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if name.startswith("a") and method.__module__.startswith(_NAME):
            if inspect.iscoroutinefunction(method):
                setattr(cls, name, _traced(method))
            elif name.startswith(("alist", "acheck_graph")):
                setattr(cls, name, _traced_iterator(method))
    return cls


class Call:
    """A block that is a span and has a duration."""

    __slots__ = ("_began", "_name", "_span")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._span = _tracer.start_span(f"checkpoint_headers.{self._name}")
        self._began = perf_counter()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        attributes = {"call": self._name}
        if isinstance(error, Exception):
            # With its type alone: its text may name a thread, a channel or a class.
            self._span.set_status(trace.StatusCode.ERROR)
            self._span.set_attributes(error_type(error))
            attributes |= error_type(error)
        _durations.record(perf_counter() - self._began, attributes)
        self._span.end()


def _traced[T](method: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    name = method.__name__.removeprefix("a")

    @functools.wraps(method)
    async def call(*args: Any, **kwargs: Any) -> T:
        with Call(name):
            return await method(*args, **kwargs)

    return call


def _traced_iterator[T](method: Callable[..., AsyncIterator[T]]) -> Callable[..., AsyncIterator[T]]:
    async def iterate(items: AsyncIterator[T]) -> AsyncIterator[T]:
        with Call(method.__name__.removeprefix("a")):
            async for item in items:
                yield item

    return functools.wraps(method)(lambda *args, **kwargs: iterate(method(*args, **kwargs)))
