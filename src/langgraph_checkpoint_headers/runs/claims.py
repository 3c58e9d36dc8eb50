"""Takes, renews and frees the claims of one saver, and stops anyone's.

A claim is an id in its thread's row, and the time at which it lapses by the server's clock. Each
write checks it there, so nothing in this module decides who may write.
"""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, Literal
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..background import start_task
from ..errors import HeaderSaverError, ThreadBusyError
from ..keys import Thread
from ..postgres.arguments import as_json
from ..postgres.database import Database
from ..telemetry import logger
from .registry import ClaimBlock

IfBusy = Literal["raise", "wait", "take"]

# A claim is renewed when this share of its lease has passed.
_RENEWAL_SHARE = 1 / 3
# How often a renewal goes back to the threads that it found locked.
_TRIES_PER_RENEWAL = 20
# The seconds between the looks of a caller that waits for another process's claim.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
# While a saver holds claims, it looks this often for those that have been stopped or lost.
_SECONDS_BETWEEN_LOOKS = 0.5


class _Queue:
    """The callers of this process that wait for one thread. Only the first asks the database."""

    def __init__(self) -> None:
        self.front = asyncio.Lock()
        self.was_freed = asyncio.Event()


class Claims:
    def __init__(self, database: Database, flush: Callable[[Thread], Awaitable[None]]) -> None:
        """`flush` waits for the calls that a thread has queued."""
        self._database, self._flush = database, flush
        self._asking: WeakKeyDictionary[ClaimBlock, asyncio.Task[int | None]] = WeakKeyDictionary()
        """Each one's last request for its thread, which gives the attempt, or None if refused."""
        self._blocks: dict[int, ClaimBlock] = {}
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None

    async def take(self, block: ClaimBlock, if_busy: IfBusy, timeout: float | None) -> int:
        """Return the claim's attempt. However this ends, `free` must follow."""
        if if_busy == "wait":
            attempt = await self._wait(block, timeout)
        else:
            attempt = await self._ask(block, takes_over=if_busy == "take")
        if attempt is None:
            still = f"still claimed after {timeout:g} s" if if_busy == "wait" else "claimed"
            raise ThreadBusyError(f"Thread {block.thread.id!r} is {still} by another caller.")
        return attempt

    async def free(self, block: ClaimBlock) -> None:
        """Cancelling this does not stop it."""
        await asyncio.shield(self._start(self._free(block)))

    async def finish(self) -> None:
        """Wait for the claims that are being freed. Any others lapse, as a dead worker's do."""
        while self._tasks:
            await asyncio.wait(self._tasks)
        self._blocks.clear()
        if self._timer is not None:
            self._timer.cancel()
        for task in filter(None, (self._renewal, self._listener)):
            task.cancel()
            await asyncio.wait([task])

    async def stop(self, thread: Thread, timeout: float | None) -> bool:
        """Return whether anyone held the thread, once it is free."""
        fetch, loop, pause = self._database.fetch, asyncio.get_running_loop(), _FIRST_PAUSE
        deadline = math.inf if timeout is None else loop.time() + timeout
        # The claim is named in a second statement, so that a retry cannot hit a later one.
        if not (found := await fetch("claim_to_stop", thread_key=thread.key)):
            return False
        [[claim_id, is_held]] = found
        await fetch("stop_claim", thread_key=thread.key, claim=claim_id)
        if block := self._blocks.get(claim_id):
            block.stop(is_lost=False)
        while (claim_id, True) in map(tuple, await fetch("claim_to_stop", thread_key=thread.key)):
            if loop.time() >= deadline:
                raise ThreadBusyError(
                    f"Thread {thread.id!r} is still claimed after {timeout:g} s. Its holder has "
                    "been asked to stop, and will unless it has died or is of an older release.",
                    input_was_stored=None,
                )
            await asyncio.sleep(min(pause, deadline - loop.time()))
            pause = min(2 * pause, _LONGEST_PAUSE / 4)
        return bool(is_held)

    def _start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        return task

    async def _wait(self, block: ClaimBlock, timeout: float | None) -> int | None:
        queue = self._queues.setdefault(block.thread.key, _Queue())
        loop, pause = asyncio.get_running_loop(), _FIRST_PAUSE
        # The timeout ends only the waiting, so that even a timeout of 0 gets a free thread.
        deadline = None if timeout is None else loop.time() + timeout
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await queue.front.acquire()
            try:
                while not block.is_over:
                    queue.was_freed.clear()
                    if attempt := await self._ask(block, takes_over=False):
                        return attempt
                    look = loop.call_later(pause * random.uniform(0.5, 1), queue.was_freed.set)
                    if deadline is not None and loop.time() >= deadline:
                        break
                    async with asyncio.timeout_at(deadline):
                        await queue.was_freed.wait()
                    look.cancel()
                    pause = min(2 * pause, _LONGEST_PAUSE)
            finally:
                queue.front.release()
        return None

    async def _ask(self, block: ClaimBlock, *, takes_over: bool) -> int | None:
        """A caller that is cancelled may get the thread all the same, so `free` needs the reply."""

        async def ask() -> int | None:
            thread = block.thread
            await self._flush(thread)  # They may be the late calls of the last holder.
            found = await self._database.fetch(
                "take_claim",
                thread_key=thread.key,
                tenant=thread.tenant,
                thread_id=thread.id,
                claim=block.id,
                lease=block.lease,
                takes_over=takes_over,
            )
            attempt: int | None = found[0][0]
            if attempt is not None:
                self._blocks[block.id] = block
                self._renew_within(block.lease * _RENEWAL_SHARE)
                if self._listener is None or self._listener.done():
                    self._listener = start_task(self._listen())
            return attempt

        self._asking[block] = asking = self._start(ask())
        return await asyncio.shield(asking)

    async def _free(self, block: ClaimBlock) -> None:
        with suppress(HeaderSaverError):  # Whoever asked has been told.
            if (asking := self._asking.pop(block, None)) is None or await asking is None:
                return
            await self._release(block)

    async def _release(self, block: ClaimBlock) -> None:
        try:
            await self._flush(block.thread)
            expects_calls = any(not (run.has_ended or run.refusal) for run in block.runs)
            await self._database.fetch(
                "free_claim",
                thread_key=block.thread.key,
                claim=block.id,
                expects_calls=expects_calls,
            )
        except HeaderSaverError as error:
            # To raise would hide the block's own outcome, and have a finished turn sent again.
            logger.warning("The claim on thread %r is left to lapse: %s", block.thread.id, error)
        finally:
            self._blocks.pop(block.id, None)
            if queue := self._queues.get(block.thread.key):
                queue.was_freed.set()

    async def _listen(self) -> None:
        while self._blocks:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            blocks = [*self._blocks.values()]
            with suppress(HeaderSaverError):  # A renewal says so if the database is away.
                keys = [block.thread.key for block in blocks]
                found = (
                    await self._database.fetch("look_at_claims", thread_keys=keys) if keys else []
                )
                is_stopped = {row["claim"]: row["is_stopped"] for row in found}
                for block in blocks:
                    if block.id not in is_stopped:
                        self._lose(block.id)
                    elif is_stopped[block.id]:
                        block.stop(is_lost=False)

    def _lose(self, claim_id: int) -> None:
        if block := self._blocks.pop(claim_id, None):
            block.stop(is_lost=True)

    def _renew_within(self, seconds: float) -> None:
        loop = self._database.loop
        if self._timer is not None and self._timer.when() <= loop.time() + seconds:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer = loop.call_later(seconds, self._begin_renewal, context=Context())

    def _begin_renewal(self) -> None:
        self._timer = None
        if not self._blocks:
            return
        interval = min(block.lease for block in self._blocks.values()) * _RENEWAL_SHARE
        self._renew_within(interval)
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(interval))

    async def _renew(self, interval: float) -> None:
        loop, pause = self._database.loop, interval / _TRIES_PER_RENEWAL
        ends_at = loop.time() + interval / 2
        try:
            locked = await self._renew_once(self._blocks)
            while locked and loop.time() < ends_at:
                await asyncio.sleep(pause)
                locked = await self._renew_once(locked)
        except HeaderSaverError as error:
            logger.warning("Could not renew %d claims: %s", len(self._blocks), error)

    async def _renew_once(self, claim_ids: Collection[int]) -> list[int]:
        """Return the ids of the claims whose threads were locked."""
        blocks = [self._blocks[claim_id] for claim_id in claim_ids if claim_id in self._blocks]
        listed = as_json([(block.thread.key, block.id, block.lease) for block in blocks])
        outcomes = await self._database.fetch("renew_claims", claims=listed) if blocks else []
        for claim_id, outcome in outcomes:
            if outcome == "lost":
                self._lose(claim_id)
        return [claim_id for claim_id, outcome in outcomes if outcome == "locked"]
