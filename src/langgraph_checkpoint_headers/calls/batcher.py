"""Sends the calls that arrive while a thread's write is in flight together in the next one."""

import asyncio
from collections import deque

from .. import telemetry
from ..errors import DatabaseUnavailableError, SchemaError, ThreadConflictError
from ..keys import ROOT_KEY
from ..limits import MIB
from ..postgres.database import Database
from .cache import Cache
from .serialized import AnyCall, PutCall
from .writer import Writer

_MAX_CALLS = 500
_MAX_BYTES = 16 * MIB
# LangGraph makes a put within this many turns of the loop after the writes or put before it.
_TURNS_TO_PUT = 3
# New runs wait while more than this many threads have more than this many bytes to store.
_CROWD_THREADS, _CROWD_BYTES = 16, 64 * MIB

_Waiting = tuple[AnyCall, "asyncio.Future[None]"]


class _Line:
    """One thread's calls that are not stored yet."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.queue: deque[_Waiting] = deque()
        self.is_sending = False
        self.sender: asyncio.Task[None] | None = None

    def take(self) -> list[_Waiting]:
        """A batch has one caller, and one put for each namespace: each is checked on its own."""
        batch: list[_Waiting] = []
        first, namespaces, size = self.queue[0][0], set(), 0
        while self.queue and len(batch) < _MAX_CALLS:
            call = self.queue[0][0]
            size += call.size
            has_same_caller = call.run is first.run and call.claim == first.claim
            if batch and (
                size > _MAX_BYTES
                or not has_same_caller
                or call.codec.cipher is not first.codec.cipher
            ):
                break
            if type(call) is PutCall:
                if call.address.ns_key in namespaces:
                    break
                namespaces.add(call.address.ns_key)
            batch.append(self.queue.popleft())
        return batch


class Batcher:
    def __init__(self, database: Database, cache: Cache, *, raises_on_conflict: bool) -> None:
        self._database = database
        self._writer = Writer(database, cache, raises_on_conflict=raises_on_conflict)
        self._lines: dict[str, _Line] = {}
        self._bytes_waiting = 0
        self._has_progressed = asyncio.Event()
        self._next_to_start = asyncio.Lock()

    async def submit(self, call: AnyCall) -> None:
        """Return after the commit. Cancelling this does not take the call back."""
        self._database.check_usable()
        future: asyncio.Future[None] = self._database.loop.create_future()
        key = call.address.thread.key
        line = self._lines.get(key) or self._lines.setdefault(key, _Line(key))
        line.queue.append((call, future))
        self._bytes_waiting += call.size
        if call.run is not None:
            call.run.calls_made += 1
            if call.key[0] == ROOT_KEY:
                call.run.relatives.add(call.key[1] if type(call) is PutCall else call.stamp)
        if not line.is_sending:
            if type(call) is PutCall:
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
        await future

    async def finish(self) -> None:
        """Wait until no call is left. One turn of the loop lets those just scheduled begin."""
        await asyncio.sleep(0)
        while self._lines:
            await self._progress()

    async def wait_for_room(self) -> None:
        """For a run that starts. Runs make values faster than those can be stored, so without
        this, memory would grow with the number of runs that are started at once."""
        async with self._next_to_start:
            while self._bytes_waiting > _CROWD_BYTES and len(self._lines) > _CROWD_THREADS:
                await self._progress()

    async def _progress(self) -> None:
        self._has_progressed.clear()
        await self._has_progressed.wait()

    def _send_soon(self, line: _Line, turns: int) -> None:
        """Have a task send what waits, unless a put comes within `turns` and takes it along."""
        if line.is_sending or not line.queue:
            return
        if turns and not any(type(call) is PutCall for call, _ in line.queue):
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
        self._has_progressed.set()
        if line.queue:
            self._send_soon(line, _TURNS_TO_PUT)
        else:
            del self._lines[line.key]

    async def _send(self, line: _Line, batch: list[_Waiting]) -> None:
        run = batch[0][0].run
        error: Exception | None = None
        try:
            if run is not None and run.refusal is not None:
                raise run.refusal.copy()
            await self._writer.write([call for call, _ in batch])
        except ThreadConflictError as raised:
            error = raised
            telemetry.conflicts.add(1)
            if run is not None:  # It stores nothing more.
                run.refusal = raised.copy()
        except (DatabaseUnavailableError, SchemaError) as raised:
            # Those behind have waited as well, and must not each wait a deadline more.
            error, batch = raised, [*batch, *line.queue]
            line.queue.clear()
        except Exception as raised:
            error = raised
            if len(batch) > 1:  # The one at fault fails alone.
                for waiting in batch:
                    await self._send(line, [waiting])
                return
        for call, future in batch:
            self._bytes_waiting -= call.size
            if call.run is not None:
                call.run.calls_ended += 1
            if future.done():
                continue
            if error is None:
                future.set_result(None)
            else:
                future.set_exception(error)
