"""The saver for sync programs: the same code, on a private event loop."""

import asyncio
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, Self

from langgraph.checkpoint.serde.base import SerializerProtocol

from .blocking import blocking
from .errors import InputTypeError
from .interface import BaseHeaderSaver
from .saver import AsyncHeaderSaver
from .store import Store

_Open = Callable[[], AbstractAsyncContextManager[AsyncHeaderSaver]]


class _Host:
    """A thread that keeps an async saver open, in the process that first needs it."""

    def __init__(self, open_saver: _Open) -> None:
        self.starting = threading.Lock()
        self.opened: Future[Store] = Future()
        self.closing: Future[None] = Future()
        self.thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(open_saver)),
            name="checkpoint-headers",
            daemon=True,
        )

    async def _serve(self, open_saver: _Open) -> None:
        try:
            async with open_saver() as saver:
                self.opened.set_result(saver._store)
                await asyncio.wrap_future(self.closing)
        except Exception as error:
            self.opened.set_exception(error)


class HeaderSaver(BaseHeaderSaver):
    """Safe to share between threads, and to inherit through a fork."""

    def __init__(
        self, conn_string: str, *, serde: SerializerProtocol | None = None, **options: Any
    ) -> None:
        """Connect on first use. The options are those of `AsyncHeaderSaver.from_conn_string`."""
        if not isinstance(conn_string, str):
            raise InputTypeError("HeaderSaver takes a URL: use HeaderSaver.from_conn_string(url).")
        super().__init__(serde)
        # Not a partial, whose repr would show the password.
        self._open = lambda: AsyncHeaderSaver.from_conn_string(conn_string, **options)
        # A child never touches its parent's host, whose thread did not survive the fork.
        self._hosts: dict[int, _Host] = {}

    @classmethod
    @contextmanager
    def from_conn_string(
        cls, conn_string: str, *, serde: SerializerProtocol | None = None, **options: Any
    ) -> Generator[Self, None, None]:
        saver = cls(conn_string, serde=serde, **options)
        saver._connect()
        try:
            yield saver
        finally:
            saver.close()

    @property
    def _store(self) -> Store:
        return self._connect()

    def _connect(self) -> Store:
        pid = os.getpid()
        host = self._hosts.get(pid) or self._hosts.setdefault(pid, _Host(self._open))
        if not host.opened.done() and host.starting.acquire(blocking=False):
            host.thread.start()
        try:
            return host.opened.result()
        except Exception:
            self._hosts.pop(pid, None)  # The next call tries again.
            raise

    def close(self) -> None:
        """Wait for the writes in flight, and disconnect."""
        host = self._hosts.get(os.getpid())
        if host is not None and not host.closing.done():
            host.closing.set_result(None)
            host.thread.join()

    setup = blocking(BaseHeaderSaver._upgrade)
