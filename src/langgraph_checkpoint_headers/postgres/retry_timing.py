"""How long to wait for an answer, and how long to go on retrying."""

import asyncio
import random
import time
from typing import Any

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
# One attempt may take this share of the deadline, which leaves time for a second.
ATTEMPT_SHARE = 1 / 3


class Backoff:
    """The pauses and time limits of one call's retries, from its first failure on."""

    def __init__(self, deadline: float, called_at: float) -> None:
        self._deadline = deadline
        self._pause = 0.0
        # Neither a wait for a free connection nor a long transaction's work uses up the deadline.
        self._ends_at = max(called_at, time.monotonic() - deadline * ATTEMPT_SHARE) + deadline

    @property
    def seconds_left(self) -> float:
        return self._ends_at - time.monotonic()

    @property
    def attempt_limit(self) -> float:
        """Once one attempt has run out of time, the next may take all that is left."""
        if (left := self.seconds_left) < self._deadline * 0.7:
            return max(left, self._deadline / 30)
        return self._deadline * ATTEMPT_SHARE

    async def pause(self) -> None:
        await asyncio.sleep(min(self._pause * random.uniform(0.5, 1), self.seconds_left))
        self._pause = min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE)


async def fetch_until_silent(connection: Any, sql: str, args: Any, limit: float) -> Any:
    """Time out after `limit` seconds of silence: a large answer may take as long as it needs."""
    transport = connection._transport
    listener = transport.get_protocol()
    if type(listener) is not _Listener:
        transport.set_protocol(listener := _Listener(listener))
    async with asyncio.timeout(limit) as timeout:
        listener.timeout, listener.limit = timeout, limit
        try:
            return await connection.fetch(sql, *args)
        finally:
            listener.timeout = None


class _Listener:
    """Stands between a socket and asyncpg, and puts a timeout off while bytes arrive."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol
        self.timeout: Any = None
        self.limit = 0.0

    def data_received(self, data: bytes) -> None:
        if self.timeout and not self.timeout.expired():
            due = asyncio.get_running_loop().time() + self.limit
            if due - self.timeout.when() > self.limit / 10:  # A new timer for each packet is dear.
                self.timeout.reschedule(due)
        self._protocol.data_received(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)
