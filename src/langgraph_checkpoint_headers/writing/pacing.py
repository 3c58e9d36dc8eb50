"""Which of a run's calls waits for the commit, and which may return before it. Pure: no I/O.

LangGraph hands over a put only when the last one has returned. But under durability="async" no step
waits for a call: the run waits at its end, and then for all of them. So it is enough that one call
of a graph still waits until all of that graph's calls are committed. Any other may return once it
is queued, and then the quick steps between two pauses of the graph make one commit.
"""

from asyncio import Future
from collections.abc import Collection
from weakref import ReferenceType, ref

from msgspec import Struct

from ..conventions import CALLED_TASK
from ..storage.pending_writes import HALTS, OUTPUT, RESUMED
from .calls import AnyCall, PutCall, WritesCall


class Queued(Struct, eq=False, weakref=True):
    call: AnyCall
    waiter: Future[None] | None
    """Some call of its graph waits on this. None if one waits further back in the queue."""
    has_returned: bool = False
    """Whether its own caller has gone on, and so will not see an error."""
    is_settled: bool = False


class Pace:
    """What is known of one run's graph in one namespace, to time its calls by."""

    def __init__(self) -> None:
        self._delta_channels: Collection[str] = ()
        self._lone_step: str | None = None
        self._last_written = ""
        self._has_halted = False
        self._waiting: ReferenceType[Queued] | None = None
        self._holds_up_next_put = False

    def place(self, queued: Queued, *, has_room: bool) -> bool:
        """Take the waiter from a new call that need not wait. Return whether to send it at once."""
        call = queued.call
        if isinstance(call, PutCall):
            self._delta_channels = {*self._delta_channels, *call.delta_channels}
            self._lone_step = call.key[1] if call.has_one_task else None
            # LangGraph catches a transcript's conflict from the very put that appends.
            is_pause, holds_up, put_follows = not call.has_work or bool(call.appends), True, False
        else:
            self._last_written = max(self._last_written, call.key[1])
            # After a question, an error or a cancellation, the run may not wait for later calls.
            self._has_halted |= bool(call.outcome & HALTS) or not call.outcome & (OUTPUT | RESUMED)
            is_pause, holds_up, put_follows = False, self._is_delta(call), self._ends_step(call)
        if is_pause or self._has_halted or not has_room:
            return True
        if call.durability == "sync":
            return holds_up or not put_follows  # Else its step's put takes it along.

        # Weakly, since a call holds its run, and would keep its values once it is stored.
        earlier, self._waiting = self._waiting() if self._waiting else None, ref(queued)
        if earlier is not None and earlier.waiter is not None and not earlier.waiter.done():
            waiter, earlier.waiter, earlier.has_returned = earlier.waiter, None, True
            if not self._holds_up_next_put:
                # That call goes on waiting, and now for this one too.
                queued.waiter, queued.has_returned = waiter, True
                return False
            waiter.set_result(None)
        self._holds_up_next_put = holds_up
        if holds_up and put_follows:
            queued.waiter, queued.has_returned = None, True  # The put will wait in its place.
            return False
        # If its step has writes already, no later call may come before the put that it holds up.
        return holds_up and call.key[1] <= self._last_written

    def _is_delta(self, call: WritesCall) -> bool:
        """LangGraph waits for a `DeltaChannel`'s write before it makes the next put."""
        names = self._delta_channels
        return bool(names) and any(slot.channel in names for slot in call.task.slots)

    def _ends_step(self, call: WritesCall) -> bool:
        is_output = call.outcome & OUTPUT and not call.task.task_path.startswith(CALLED_TASK)
        return bool(is_output) and call.key[1] == self._lone_step
