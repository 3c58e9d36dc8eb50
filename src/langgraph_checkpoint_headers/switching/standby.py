"""The standby is the saver that is not being read. Its failures are counted, and fail no run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from ..errors import HeaderSaverError, InvalidInputError, ThreadConflictError, TransferError
from ..keys import Thread

logger = logging.getLogger(__name__)


class Standby:
    def __init__(self, name: Literal["old", "new"], timeout: float) -> None:
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InvalidInputError("timeout must be a positive number of seconds.")
        self.failures = 0
        self.differences = 0
        self._name = name
        self._timeout = timeout
        self._late: set[asyncio.Future[Any]] = set()

    async def call[T](
        self, work: Callable[..., Awaitable[T]], *args: object, **kwargs: object
    ) -> T:
        """Raise `TransferError` if it fails or is late. A `ThreadConflictError` passes as it is."""
        task = self.start(lambda: work(*args, **kwargs))
        await self.wait(task)
        return task.result()

    def start[T](self, work: Callable[..., Awaitable[T]], *args: object) -> asyncio.Task[T]:
        if self._late:  # Otherwise every run would wait out the timeout of a silent saver.
            raise TransferError(f"The {self._name} saver has not answered an earlier call.")

        async def run() -> T:
            return await work(*args)

        task = asyncio.create_task(run())
        task.add_done_callback(self._forget)
        return task

    async def wait(self, task: asyncio.Task[Any], until: asyncio.Future[Any] | None = None) -> None:
        """Wait for a task that `start` made, or only `until` it has come that far."""
        awaited = [task] if until is None else [task, until]
        done, _ = await asyncio.wait(
            awaited, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED
        )
        if not done:
            self._late.add(task)
            # The new saver gives up by itself, and may be busy with a long repair.
            if self._name == "old":
                task.cancel()
            raise TransferError(f"The {self._name} saver did not answer in {self._timeout:g} s.")
        error = task.exception() if task.done() else None
        if isinstance(error, ThreadConflictError):
            raise error
        if error is not None:
            raise TransferError(f"The {self._name} saver failed: {_describe(error)}") from error

    def _forget(self, task: asyncio.Future[Any]) -> None:
        self._late.discard(task)
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs the error, which may quote a user's data.

    def note_failure(self, thread: Thread, reason: object) -> None:
        self.failures += 1
        logger.warning("Thread %r is out of step until its next load. %s", thread.id, reason)

    def note_differences(self, thread: Thread, parts: Sequence[str]) -> None:
        if parts:
            self.differences += 1
            logger.warning("The savers differ on thread %r, in %r", thread.id, parts)


def _describe(error: BaseException) -> str:
    # A driver's message may quote a user's data, so only its type is logged.
    return str(error) if isinstance(error, HeaderSaverError) else type(error).__name__
