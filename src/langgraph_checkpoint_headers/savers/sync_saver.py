"""The saver for sync programs: the same code, on a private event loop."""

import asyncio
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self, Unpack

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.store.base import TTLConfig

from ..errors import InputTypeError, UsageError
from ..scope import Shared
from .async_saver import AsyncHeaderSaver
from .base import BaseHeaderSaver
from .opening import must_be_entered
from .options import SaverOptions
from .stores import HeaderStore
from .sync_bridge import blocking, check_interpreter_runs, from_any_loop, iterator_from_any_loop


class _LastingExecutor(ThreadPoolExecutor):
    """Once the main thread has ended, Python's executors refuse work. This then does it in place.

    A write that is made so late may have to be compressed, or to look up the server's name.
    """

    def submit[T](self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        with suppress(RuntimeError):
            return super().submit(work, *args, **kwargs)
        future: Future[T] = Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _Host:
    """A thread that keeps an async saver open, in one process."""

    def __init__(self, conn_string: str, options: dict[str, Any]) -> None:
        self.opened: Future[Shared] = Future()
        self._closing: Future[None] = Future()
        self._pid = os.getpid()
        # It connects in its first call, which another event loop can wait for without blocking.
        options = {"max_size": max(10, options.get("min_size", 1)), **options, "min_size": 0}
        opening = AsyncHeaderSaver.from_conn_string(conn_string, **options)
        self.thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(opening)), name="checkpoint-headers", daemon=True
        )

    async def _serve(self, opening: Any) -> None:
        asyncio.get_running_loop().set_default_executor(_LastingExecutor())
        try:
            async with opening as saver:
                self.opened.set_result(saver._shared)
                await asyncio.wrap_future(self._closing)
        except Exception as error:
            self.opened.set_exception(error)

    def stop(self) -> None:
        """Does not wait, so the garbage collector may call it on any thread."""
        if self._pid == os.getpid():
            with suppress(InvalidStateError):
                self._closing.set_result(None)


class _Hosts:
    """Shared by the copies of a saver. When the last of them is collected, its host stops."""

    def __init__(self, conn_string: str, options: dict[str, Any]) -> None:
        self._arguments = conn_string, options
        # A child never touches its parent's host, whose thread did not survive the fork.
        self._by_pid: dict[int, _Host] = {}

    def shared(self) -> Shared:
        check_interpreter_runs()
        pid = os.getpid()
        try:
            return (self._by_pid.get(pid) or self._start(pid)).opened.result()
        except Exception:
            self._by_pid.pop(pid, None)  # The next call tries again.
            raise

    def _start(self, pid: int) -> _Host:
        _refuse_gevent()
        new = _Host(*self._arguments)
        host = self._by_pid.setdefault(pid, new)
        if host is new:
            host.thread.start()
            # Not at exit, when other `atexit` functions may still have calls to make.
            weakref.finalize(self, host.stop).atexit = False
        return host

    def close(self) -> None:
        host = self._by_pid.get(os.getpid())
        if host is not None and not sys.is_finalizing():
            host.stop()
            if host.thread is not threading.current_thread():
                host.thread.join()


def _refuse_gevent() -> None:
    """An event loop in a greenlet is seen by all others, and one in a real thread hangs."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and any(map(monkey.is_module_patched, ("threading", "queue"))):
        raise UsageError(
            "HeaderSaver needs real threads, which gevent's monkey patching has replaced. Use "
            "thread or process workers, such as Gunicorn's `--worker-class gthread` or Celery's "
            "`--pool threads`."
        )


class HeaderSaver(BaseHeaderSaver):
    """The saver for sync programs. Threads, event loops and forked workers may share it.

    It has the async methods too. If it is never closed, it disconnects when it is collected.
    """

    def __init__(
        self,
        conn_string: str,
        *,
        serde: SerializerProtocol | None = None,
        **options: Unpack[SaverOptions],
    ) -> None:
        """Connect on first use. The options are those of `AsyncHeaderSaver.from_conn_string`."""
        if not isinstance(conn_string, str):
            raise InputTypeError("HeaderSaver takes a URL: use HeaderSaver.from_conn_string(url).")
        super().__init__(serde)
        self._hosts = _Hosts(conn_string, dict(options))

    @classmethod
    @must_be_entered
    @contextmanager
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        serde: SerializerProtocol | None = None,
        **options: Unpack[SaverOptions],
    ) -> Generator[Self]:
        """Connect now, and close at the end of the `with` block."""
        saver = cls(conn_string, serde=serde, **options)
        try:
            database = saver.scope.database
            connecting = database.connect(options.get("min_size", 1))
            asyncio.run_coroutine_threadsafe(connecting, database.loop).result()
            yield saver
        finally:
            saver.close()

    @property
    def _shared(self) -> Shared:
        return self._hosts.shared()

    def store(
        self,
        *,
        index: Mapping[str, Any] | None = None,
        ttl: TTLConfig | None = None,
        unencrypted_vectors: bool = False,
    ) -> HeaderStore:
        """LangGraph's long-term memory, with this saver's pool, schema, tenant and key.

        `index` and `ttl` are the official store's settings. With `index`, call the store's
        `setup()` once. Vectors cannot be encrypted, so beside a key they need
        `unencrypted_vectors=True`.
        """
        return HeaderStore(self, index, ttl, unencrypted_vectors)

    def close(self) -> None:
        """Wait for the writes in flight, and disconnect."""
        self._hosts.close()

    setup = blocking(BaseHeaderSaver._upgrade)


# Every async method is passed to the private loop, so that none has to be written twice.
for _name, _method in inspect.getmembers(BaseHeaderSaver, inspect.isfunction):
    if inspect.iscoroutinefunction(_method):
        setattr(HeaderSaver, _name, from_any_loop(_method))
    elif _name.startswith("alist"):
        setattr(HeaderSaver, _name, iterator_from_any_loop(_method))
