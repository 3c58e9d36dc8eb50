"""Keeps each thread's calls in a queue, and has them stored in order, many to a commit."""

import asyncio
import time
from collections import deque
from contextvars import Context
from weakref import WeakKeyDictionary

from .. import telemetry
from ..background import start_task
from ..caching.cache import Cache
from ..errors import DatabaseUnavailableError, SchemaError, ThreadConflictError
from ..keys import Address, CheckpointKey, Thread
from ..limits import MIB
from ..postgres.database import Database
from ..runs.run import Run
from .calls import AnyCall, PutCall
from .pacing import Pace, Queued
from .writer import Writer

# The most that one commit takes. While more than this is queued, no call returns before it.
_MAX_CALLS, _MAX_BYTES = 500, 16 * MIB
# Calls that are in no hurry wait for the steps that follow them, a tick at a time. They are sent
# after a tick in which this process has rested, since then the graph has paused, or after the last.
_TICK_SECONDS, _TICKS, _PAUSE_SECONDS = 0.001, 6, 0.0008
# New runs wait while more than this many threads have more than this many bytes to store.
_CROWD_THREADS, _CROWD_BYTES = 16, 64 * MIB


class _Line:
    """One thread's calls that are not committed yet, oldest first."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.queue: deque[Queued] = deque()
        self.puts: dict[CheckpointKey, PutCall] = {}
        self.size = 0
        self.due: Queued | None = None
        """All up to this call are to be sent now. None while nothing is being sent."""
        self.sender: asyncio.Task[None] | None = None

    def next_batch(self) -> list[Queued]:
        """The first calls that can share a commit: of one run, one claim and one cipher."""
        batch: list[Queued] = []
        first, size = self.queue[0].call, 0
        for queued in self.queue:
            call = queued.call
            size += call.size
            if batch and (
                size > _MAX_BYTES
                or len(batch) == _MAX_CALLS
                or call.run is not first.run
                or call.claim != first.claim
                or call.codec.cipher is not first.codec.cipher
            ):
                break
            batch.append(queued)
        return batch


class Batcher:
    def __init__(self, database: Database, cache: Cache, *, raises_on_conflict: bool) -> None:
        self._database = database
        self._writer = Writer(database, cache, raises_on_conflict=raises_on_conflict)
        self._lines: dict[str, _Line] = {}
        self._paces: WeakKeyDictionary[Run, dict[int, Pace]] = WeakKeyDictionary()
        self._lingering: dict[_Line, int] = {}
        """The lines whose last calls are in no hurry, and for how many ticks each has waited."""
        self._timer: asyncio.TimerHandle | None = None
        self._size = 0
        self._has_progressed = asyncio.Event()
        self._next_to_start = asyncio.Lock()

    async def submit(self, call: AnyCall) -> None:
        """Return after the commit, or as `pacing` allows. A cancelled call is still stored."""
        self._database.check_usable()
        run, key = call.run, call.address.thread.key
        if run is not None:
            run.check_not_refused()
            run.made_call(call.key[0], call.key[1] if type(call) is PutCall else call.stamp)
        line = self._lines.get(key) or self._lines.setdefault(key, _Line(key))
        waiter: asyncio.Future[None] = self._database.loop.create_future()
        queued = Queued(call, waiter)
        line.queue.append(queued)
        line.size += call.size
        self._size += call.size
        if type(call) is PutCall:
            line.puts[call.key] = call
        is_urgent = True
        if run is not None and call.durability in ("async", "sync"):
            paces = self._paces.setdefault(run, {})
            pace = paces.get(call.key[0]) or paces.setdefault(call.key[0], Pace())
            has_room = len(line.queue) < _MAX_CALLS and line.size < _MAX_BYTES
            is_urgent = pace.place(queued, has_room=has_room)
        if is_urgent:
            # Writes wait one turn of the loop, in which the other tasks' writes may join them.
            self._hurry(line, at_once=type(call) is PutCall)
        elif line not in self._lingering:
            self._lingering[line] = 0
            if self._timer is None:
                self._tick()
        if not queued.has_returned:
            await waiter

    def queued_put(self, address: Address) -> PutCall | None:
        line = self._lines.get(address.thread.key)
        return line.puts.get((address.ns_key, address.checkpoint_id or "")) if line else None

    async def flush(self, thread: Thread) -> None:
        """Wait until the calls that the thread has queued by now are committed, or have failed."""
        if line := self._lines.get(thread.key):
            self._hurry(line)
            last = line.queue[-1]
            while not last.is_settled:
                await self._progress()

    async def catch_up(self, thread: Thread, ns_key: int | None = None) -> None:
        """For a read, which must see every call that has returned: in a namespace, or in any."""
        if (line := self._lines.get(thread.key)) and any(
            each.call.durability == "async" and ns_key in (None, each.call.key[0])
            for each in line.queue
        ):
            await self.flush(thread)

    async def finish(self) -> None:
        """Wait until no call is left. One turn of the loop lets those just scheduled begin."""
        await asyncio.sleep(0)
        while self._lines:
            for line in self._lines.values():
                self._hurry(line)
            await self._progress()

    async def wait_for_room(self) -> None:
        """For a run that starts. Runs make values faster than those can be stored, so without
        this, memory would grow with the number of runs that are started at once."""
        async with self._next_to_start:
            while self._size > _CROWD_BYTES and len(self._lines) > _CROWD_THREADS:
                await self._progress()

    async def _progress(self) -> None:
        self._has_progressed.clear()
        await self._has_progressed.wait()

    def _tick(self, rested_before: float | None = None) -> None:
        """One timer serves all lines. Each waits for at least one whole tick."""
        rested, self._timer = time.perf_counter() - time.process_time(), None
        has_paused = rested_before is not None and rested - rested_before > _PAUSE_SECONDS
        for line, ticks in [*self._lingering.items()]:
            self._lingering[line] = ticks + 1
            if ticks > _TICKS or (ticks and has_paused):
                self._hurry(line)
        if self._lingering:
            loop = self._database.loop
            self._timer = loop.call_later(_TICK_SECONDS, self._tick, rested, context=Context())

    def _hurry(self, line: _Line, *, at_once: bool = False) -> None:
        self._lingering.pop(line, None)
        if self._timer is not None and not self._lingering:
            self._timer.cancel()
            self._timer = None
        is_sending, line.due = line.due is not None, line.queue[-1]
        if not is_sending:
            # A task of its own, so that no caller's cancellation leaves a batch's fate unknown.
            line.sender = start_task(self._send_due(line), at_once=at_once)

    async def _send_due(self, line: _Line) -> None:
        try:
            while line.due is not None and not line.due.is_settled:
                batch = line.next_batch()
                if batch[-1] is line.queue[-1]:
                    self._hurry(line)  # All of it is due now, also if only some is stored at first.
                await self._send(line, batch)
        except asyncio.CancelledError as cancelled:  # The event loop is closing.
            self._settle(line, len(line.queue), cancelled)
            raise
        finally:
            line.sender = line.due = None

    async def _send(self, line: _Line, batch: list[Queued]) -> None:
        """Settle the first calls of the line: the batch, or some of it, or after an outage all."""
        run = batch[0].call.run
        try:
            if run is not None:
                run.check_not_refused()
            count = await self._writer.write([each.call for each in batch])
        except ThreadConflictError as error:
            telemetry.conflicts.add(1)
            self._settle(line, len(batch), error)
        except (DatabaseUnavailableError, SchemaError) as error:
            # Those behind have waited as well, and must not each wait a deadline more.
            self._settle(line, len(line.queue), error)
        except Exception as error:
            if len(batch) == 1:
                self._settle(line, 1, error)
            else:
                for each in batch:  # The one at fault fails alone.
                    if not each.is_settled:
                        await self._send(line, [each])
        else:
            self._settle(line, count, None)

    def _settle(self, line: _Line, count: int, error: BaseException | None) -> None:
        if error is not None:
            _end_runs(line, count, error)
        for _ in range(count):
            queued = line.queue.popleft()
            call, waiter = queued.call, queued.waiter
            line.size -= call.size
            self._size -= call.size
            if line.puts.get(call.key) is call:
                del line.puts[call.key]
            queued.is_settled = True
            if waiter is None or waiter.done():
                continue
            if error is None:
                waiter.set_result(None)
            elif isinstance(error, Exception):
                waiter.set_exception(error)
            else:
                waiter.cancel()
        if not line.queue:
            self._lingering.pop(line, None)
            del self._lines[line.key]
        self._has_progressed.set()


def _end_runs(line: _Line, count: int, error: BaseException) -> None:
    """A run stores nothing more after a conflict, or after the loss of a call that has returned."""
    failed = [*line.queue][:count]
    waited_for = {each.call.run for each in line.queue if each.waiter and not each.waiter.done()}
    for each in failed:
        run, is_conflict = each.call.run, isinstance(error, ThreadConflictError)
        if run is None or run.refusal or not (is_conflict or each.has_returned):
            continue
        run.refuse(error)
        # The caller of a claim's run may have left its block, and then sees no error.
        if run not in waited_for or (is_conflict and run.claim):
            thread_id = each.call.address.thread.id
            telemetry.logger.warning(
                "A run's last steps on %r were not stored: %s", thread_id, error
            )
