"""Time limits for calls that nearly always end within a millisecond."""

import asyncio

_GRACE_SECONDS = 0.02


class LazyTimeouts:
    """Sets a timeout's timer only if its call still runs after a short grace.

    To set and cancel a timer for every statement would take about 4% of a short chat.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._unset: dict[asyncio.Timeout, float] = {}
        self._is_waiting = False

    def start(self, timeout: asyncio.Timeout, limit: float) -> None:
        self._unset[timeout] = self._loop.time() + limit
        if not self._is_waiting:
            self._is_waiting = True
            self._loop.call_later(_GRACE_SECONDS, self._set_timers)

    def stop(self, timeout: asyncio.Timeout) -> None:
        if self._unset.pop(timeout, None) is None and not timeout.expired():
            timeout.reschedule(None)

    def _set_timers(self) -> None:
        self._is_waiting = False
        while self._unset:
            timeout, due = self._unset.popitem()
            timeout.reschedule(due)
