"""Sends the calls that arrive while a thread's write is in flight together in the next one."""

import asyncio
from collections import deque

from . import failures, folding
from .calls import PutCall, Request
from .database import Database
from .errors import DatabaseError, DatabaseUnavailableError
from .folding import Reply
from .keys import Thread
from .limits import MIB

_MAX_CALLS = 500
_MAX_BYTES = 16 * MIB
_SLOWEST_BYTES_PER_SECOND = 4 * MIB
# LangGraph makes a put within this many turns of the loop after the writes or put before it.
_TURNS_TO_PUT = 3

_Waiting = tuple[Request, "asyncio.Future[Reply]"]


class Batcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._queues: dict[str, deque[_Waiting]] = {}
        self.senders: set[asyncio.Task[None]] = set()

    def submit(self, thread: Thread, request: Request) -> "asyncio.Future[Reply]":
        """The future resolves after the commit. Cancelling it does not take the call back."""
        self._database.check_usable()
        future: asyncio.Future[Reply] = self._database.loop.create_future()
        queue = self._queues.get(thread.key)
        if queue is None:
            queue = self._queues[thread.key] = deque()
            self.senders.add(asyncio.create_task(self._drain(thread, queue)))
        queue.append((request, future))
        return future

    async def _drain(self, thread: Thread, queue: deque[_Waiting]) -> None:
        batch: list[_Waiting] = []
        try:
            while await _gather(queue):
                batch = _take(queue)
                await self._send(thread, batch, queue)
        finally:
            del self._queues[thread.key]
            self.senders.discard(asyncio.current_task())
            for _, future in (*batch, *queue):  # Left only if the loop is shutting down.
                future.cancel()

    async def _send(self, thread: Thread, batch: list[_Waiting], queue: deque[_Waiting]) -> None:
        try:
            reply = await self._write(thread, [request for request, _ in batch])
        except Exception as error:
            if isinstance(error, DatabaseUnavailableError):
                # Those behind have waited as well, and must not each wait a deadline more.
                batch += queue
                queue.clear()
            elif len(batch) > 1 and isinstance(error, DatabaseError | ValueError | TypeError):
                return await self._send_singly(thread, batch, queue)
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return None
        if reply.refusal is not None and len(batch) > 1:
            return await self._send_singly(thread, batch, queue)
        for _, future in batch:
            if not future.done():
                future.set_result(reply)
        return None

    async def _send_singly(
        self, thread: Thread, batch: list[_Waiting], queue: deque[_Waiting]
    ) -> None:
        """One call is at fault, and fails alone."""
        for waiting in batch:
            await self._send(thread, [waiting], queue)

    async def _write(
        self, thread: Thread, requests: list[Request], *, is_doubtful: bool = False
    ) -> Reply:
        arguments, size = folding.arguments(thread, requests, is_doubtful=is_doubtful)
        allowance = size / _SLOWEST_BYTES_PER_SECOND
        try:
            rows = await self._database.fetch("write", *arguments, allowance=allowance)
        except DatabaseError as error:
            if is_doubtful or not failures.is_collision(error):
                raise
            return await self._write(thread, requests, is_doubtful=True)
        return folding.decode_reply(rows[0][0])


async def _gather(queue: deque[_Waiting]) -> bool:
    """Give the put that follows these writes, or the last put, time to come."""
    for _ in range(_TURNS_TO_PUT):
        if queue and type(queue[-1][0].call) is PutCall:
            break
        await asyncio.sleep(0)
    return bool(queue)


def _take(queue: deque[_Waiting]) -> list[_Waiting]:
    """A batch has one put for each namespace at most, since a second may depend on the first."""
    batch: list[_Waiting] = []
    namespaces = set()
    size = 0
    while queue and len(batch) < _MAX_CALLS:
        request = queue[0][0]
        size += request.size
        if batch and size > _MAX_BYTES:
            break
        if type(request.call) is PutCall:
            if request.call.ns_key in namespaces:
                break
            namespaces.add(request.call.ns_key)
        batch.append(queue.popleft())
    return batch
