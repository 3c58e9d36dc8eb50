"""Takes, renews and frees the claims of one saver, and stops anyone's.

A claim is a token in its thread's row, and the time at which it lapses by the server's clock. Each
write checks it there, so nothing in this module decides who may write.
"""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..errors import HeaderSaverError, ThreadBusyError
from ..keys import Thread
from ..postgres.arguments import as_json
from ..postgres.database import Database
from ..telemetry import logger
from .registry import Hold

T = TypeVar("T")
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
        self._asking: WeakKeyDictionary[Hold, asyncio.Task[int | None]] = WeakKeyDictionary()
        """Each one's last request for its thread, which gives the attempt, or None if refused."""
        self._held: dict[int, Hold] = {}
        self._queues: WeakValueDictionary[str, _Queue] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None

    async def take(self, hold: Hold, if_busy: IfBusy, timeout: float | None) -> int:
        """Return the claim's attempt. However this ends, `free` must follow."""
        if if_busy == "wait":
            attempt = await self._wait(hold, timeout)
        else:
            attempt = await self._ask(hold, takes_over=if_busy == "take")
        if attempt is None:
            still = f"still claimed after {timeout:g} s" if if_busy == "wait" else "claimed"
            raise ThreadBusyError(f"Thread {hold.thread.id!r} is {still} by another caller.")
        return attempt

    async def free(self, hold: Hold) -> None:
        """Cancelling this does not stop it."""
        await asyncio.shield(self._start(self._free(hold)))

    async def finish(self) -> None:
        """Wait for the claims that are being freed. Any others lapse, as a dead worker's do."""
        while self._tasks:
            await asyncio.wait(self._tasks)
        self._held.clear()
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
        [[token, is_held]] = found
        await fetch("stop_claim", thread_key=thread.key, claim=token)
        if hold := self._held.get(token):
            hold.stop(is_lost=False)
        while (token, True) in map(tuple, await fetch("claim_to_stop", thread_key=thread.key)):
            if loop.time() >= deadline:
                raise ThreadBusyError(
                    f"Thread {thread.id!r} is still claimed after {timeout:g} s. Its holder has "
                    "been asked to stop, and will unless it has died or is of an older release.",
                    input_was_stored=None,
                )
            await asyncio.sleep(min(pause, deadline - loop.time()))
            pause = min(2 * pause, _LONGEST_PAUSE / 4)
        return bool(is_held)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)
        return task

    async def _wait(self, hold: Hold, timeout: float | None) -> int | None:
        queue = self._queues.setdefault(hold.thread.key, _Queue())
        loop, pause = asyncio.get_running_loop(), _FIRST_PAUSE
        # The timeout ends only the waiting, so that even a timeout of 0 gets a free thread.
        deadline = None if timeout is None else loop.time() + timeout
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await queue.front.acquire()
            try:
                while not hold.is_over:
                    queue.was_freed.clear()
                    if attempt := await self._ask(hold, takes_over=False):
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

    async def _ask(self, hold: Hold, *, takes_over: bool) -> int | None:
        """A caller that is cancelled may get the thread all the same, so `free` needs the reply."""

        async def ask() -> int | None:
            thread = hold.thread
            await self._flush(thread)  # They may be the late calls of the last holder.
            found = await self._database.fetch(
                "take_claim",
                thread_key=thread.key,
                tenant=thread.tenant,
                thread_id=thread.id,
                claim=hold.token,
                lease=hold.lease,
                takes_over=takes_over,
            )
            attempt: int | None = found[0][0]
            if attempt is not None:
                self._held[hold.token] = hold
                self._renew_within(hold.lease * _RENEWAL_SHARE)
                if self._listener is None or self._listener.done():
                    self._listener = asyncio.create_task(self._listen(), context=Context())
            return attempt

        self._asking[hold] = asking = self._start(ask())
        return await asyncio.shield(asking)

    async def _free(self, hold: Hold) -> None:
        with suppress(HeaderSaverError):  # Whoever asked has been told.
            if (asking := self._asking.pop(hold, None)) is None or await asking is None:
                return
            await self._release(hold)

    async def _release(self, hold: Hold) -> None:
        try:
            await self._flush(hold.thread)
            expects_calls = any(not (run.has_ended or run.refusal) for run in hold.runs)
            await self._database.fetch(
                "free_claim",
                thread_key=hold.thread.key,
                claim=hold.token,
                expects_calls=expects_calls,
            )
        except HeaderSaverError as error:
            # To raise would hide the block's own outcome, and have a finished turn sent again.
            logger.warning("The claim on thread %r is left to lapse: %s", hold.thread.id, error)
        finally:
            self._held.pop(hold.token, None)
            if queue := self._queues.get(hold.thread.key):
                queue.was_freed.set()

    async def _listen(self) -> None:
        while self._held:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            holds = [*self._held.values()]
            with suppress(HeaderSaverError):  # A renewal says so if the database is away.
                keys = [hold.thread.key for hold in holds]
                found = (
                    await self._database.fetch("look_at_claims", thread_keys=keys) if keys else []
                )
                is_stopped = {row["claim"]: row["is_stopped"] for row in found}
                for hold in holds:
                    if hold.token not in is_stopped:
                        self._lose(hold.token)
                    elif is_stopped[hold.token]:
                        hold.stop(is_lost=False)

    def _lose(self, token: int) -> None:
        if hold := self._held.pop(token, None):
            hold.stop(is_lost=True)

    def _renew_within(self, seconds: float) -> None:
        loop = self._database.loop
        if self._timer is not None and self._timer.when() <= loop.time() + seconds:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer = loop.call_later(seconds, self._begin_renewal, context=Context())

    def _begin_renewal(self) -> None:
        self._timer = None
        if not self._held:
            return
        interval = min(hold.lease for hold in self._held.values()) * _RENEWAL_SHARE
        self._renew_within(interval)
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(interval))

    async def _renew(self, interval: float) -> None:
        loop, pause = self._database.loop, interval / _TRIES_PER_RENEWAL
        ends_at = loop.time() + interval / 2
        try:
            locked = await self._renew_once(self._held)
            while locked and loop.time() < ends_at:
                await asyncio.sleep(pause)
                locked = await self._renew_once(locked)
        except HeaderSaverError as error:
            logger.warning("Could not renew %d claims: %s", len(self._held), error)

    async def _renew_once(self, tokens: Collection[int]) -> list[int]:
        """Return the tokens of the claims whose threads were locked."""
        holds = [self._held[token] for token in tokens if token in self._held]
        listed = as_json([(hold.thread.key, hold.token, hold.lease) for hold in holds])
        outcomes = await self._database.fetch("renew_claims", claims=listed) if holds else []
        for token, outcome in outcomes:
            if outcome == "lost":
                self._lose(token)
        return [token for token, outcome in outcomes if outcome == "locked"]
