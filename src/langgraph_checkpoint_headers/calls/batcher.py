"""Sends the calls that arrive while a thread's write is in flight together in the next one."""

import asyncio
from collections import deque

from msgspec.structs import astuple

from ..errors import DatabaseError, DatabaseUnavailableError
from ..keys import Thread
from ..limits import MIB
from ..postgres import driver_errors
from ..postgres.database import Database
from . import folding
from .folding import Reply
from .write_request import PutCall, Request

_MAX_CALLS = 500
_MAX_BYTES = 16 * MIB
_SLOWEST_BYTES_PER_SECOND = 4 * MIB
# LangGraph makes a put within this many turns of the loop after the writes or put before it.
_TURNS_TO_PUT = 3

_Waiting = tuple[Request, "asyncio.Future[Reply]"]


class _Line:
    """One thread's calls that are not stored yet."""

    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.queue: deque[_Waiting] = deque()
        self.is_sending = False
        self.sender: asyncio.Task[None] | None = None

    def take(self) -> list[_Waiting]:
        """A batch has one put for each namespace at most: a second may depend on the first."""
        batch: list[_Waiting] = []
        namespaces = set()
        size = 0
        while self.queue and len(batch) < _MAX_CALLS:
            request = self.queue[0][0]
            size += request.size
            if batch and size > _MAX_BYTES:
                break
            if type(request.call) is PutCall:
                if request.call.ns_key in namespaces:
                    break
                namespaces.add(request.call.ns_key)
            batch.append(self.queue.popleft())
        return batch


class Batcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.lines: dict[str, _Line] = {}

    async def submit(self, thread: Thread, request: Request) -> Reply:
        """Return after the commit. Cancelling this does not take the call back."""
        self._database.check_usable()
        future: asyncio.Future[Reply] = self._database.loop.create_future()
        line = self.lines.get(thread.key) or self.lines.setdefault(thread.key, _Line(thread))
        line.queue.append((request, future))
        if not line.is_sending:
            if type(request.call) is PutCall:
                # The run's next put waits for this one, so spare it the turns that a task takes.
                line.is_sending = True
                try:
                    await self._send_next(line)
                except asyncio.CancelledError:
                    future.cancel()
                    raise
                finally:
                    self._release(line)
            elif len(line.queue) == 1:
                self._send_soon(line, _TURNS_TO_PUT)
        return await future

    def _send_soon(self, line: _Line, turns: int) -> None:
        """Have a task send what waits, unless a put comes within `turns` and takes it along."""
        if line.is_sending or not line.queue:
            return
        if turns and not any(type(request.call) is PutCall for request, _ in line.queue):
            self._database.loop.call_soon(self._send_soon, line, turns - 1)
        else:
            line.is_sending = True
            line.sender = asyncio.create_task(self._send_next(line))
            line.sender.add_done_callback(lambda _: self._release(line))

    async def _send_next(self, line: _Line) -> None:
        batch = line.take()
        try:
            await self._send(line, batch)
        except asyncio.CancelledError:
            line.queue.extendleft(reversed(batch))  # A call that is sent twice is stored once.
            raise

    def _release(self, line: _Line) -> None:
        line.is_sending = False
        if line.queue:
            self._send_soon(line, _TURNS_TO_PUT)
        else:
            del self.lines[line.thread.key]

    async def _send(self, line: _Line, batch: list[_Waiting]) -> None:
        outcome: Reply | Exception
        try:
            outcome = await self._write(line.thread, [request for request, _ in batch])
            may_be_one_call = outcome.refusal is not None
        except DatabaseUnavailableError as error:
            # Those behind have waited as well, and must not each wait a deadline more.
            outcome, may_be_one_call, batch = error, False, [*batch, *line.queue]
            line.queue.clear()
        except Exception as error:
            outcome = error
            may_be_one_call = isinstance(error, DatabaseError | ValueError | TypeError)
        for waiting in batch:
            future = waiting[1]
            if may_be_one_call and len(batch) > 1:  # The one at fault fails alone.
                await self._send(line, [waiting])
            elif future.done():
                continue
            elif isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    async def _write(
        self, thread: Thread, requests: list[Request], *, is_doubtful: bool = False
    ) -> Reply:
        write = folding.fold(thread, requests, is_doubtful=is_doubtful)
        allowance = len(write.payload) / _SLOWEST_BYTES_PER_SECOND
        try:
            rows = await self._database.fetch("write", *astuple(write), allowance=allowance)
        except DatabaseError as error:
            if is_doubtful or not driver_errors.is_collision(error):
                raise
            return await self._write(thread, requests, is_doubtful=True)
        return folding.decode_reply(rows[0][0])
