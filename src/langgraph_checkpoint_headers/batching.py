"""Sends the calls that arrive while a thread's write is in flight together in the next one."""

import asyncio
from collections import deque

from . import calls
from .calls import Reply, Request, WritesCall
from .database import Database
from .errors import DatabaseError, DatabaseUnavailableError
from .keys import Thread
from .limits import MIB

_MAX_CALLS = 500
_MAX_BYTES = 16 * MIB
_SLOWEST_BYTES_PER_SECOND = 4 * MIB
# LangGraph makes a put within this many turns of the loop after the writes or put before it.
_TURNS_TO_PUT = 3

Outcome = tuple[Reply, str | None]
_Waiting = tuple[Request, "asyncio.Future[Outcome]"]


class Batcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._queues: dict[str, deque[_Waiting]] = {}
        self.senders: set[asyncio.Task[None]] = set()

    def submit(self, thread: Thread, request: Request) -> "asyncio.Future[Outcome]":
        """The future resolves after the commit. Cancelling it does not take the call back."""
        self._database.check_usable()
        future: asyncio.Future[Outcome] = self._database.loop.create_future()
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
                batch, size = [], 0
                while queue and len(batch) < _MAX_CALLS:
                    size += queue[0][0][1].size
                    if batch and size > _MAX_BYTES:
                        break
                    batch.append(queue.popleft())
                await self._send(thread, batch, queue)
        finally:
            del self._queues[thread.key]
            self.senders.discard(asyncio.current_task())
            for _, future in (*batch, *queue):  # Left only if the loop is shutting down.
                future.cancel()

    async def _send(self, thread: Thread, batch: list[_Waiting], queue: deque[_Waiting]) -> None:
        try:
            key, described, payload = calls.write_arguments(thread, [each[0] for each in batch])
            allowance = len(payload) / _SLOWEST_BYTES_PER_SECOND
            rows = await self._database.fetch("write", key, described, payload, allowance=allowance)
            reply = calls.decode_reply(rows[0][0])
        except Exception as error:
            if isinstance(error, DatabaseUnavailableError):
                # Those behind have waited as well, and must not each wait a deadline more.
                batch += queue
                queue.clear()
            elif len(batch) > 1 and isinstance(error, DatabaseError | ValueError | TypeError):
                for waiting in batch:  # One call is at fault, and fails alone.
                    await self._send(thread, [waiting], queue)
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), refusal in zip(batch, reply.refusals, strict=True):
            if not future.done():
                future.set_result((reply, refusal))


async def _gather(queue: deque[_Waiting]) -> bool:
    """Give the put that follows these writes, or the last put, time to come."""
    for _ in range(_TURNS_TO_PUT):
        if queue and type(queue[-1][0][0]) is not WritesCall:
            break
        await asyncio.sleep(0)
    return bool(queue)
