"""The methods that make a thread one caller's."""

from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager
from typing import get_args

from langchain_core.runnables import RunnableConfig
from msgspec import Struct

from ..errors import InputTypeError, InvalidInputError, RunStoppedError
from ..runs.claims import IfBusy
from ..runs.registry import CLAIMS, ClaimBlock
from .core import SaverCore
from .sync_bridge import blocking, forward, other_loop, wait, wait_unless_on

DEFAULT_LEASE, DEFAULT_STOP_TIMEOUT = 30, 10
_LONGEST_LEASE = 365 * 86_400


class Claim(Struct, frozen=True):
    """What an `aclaim` block holds.

    Attributes:
        attempt: 1, and one more for each holder in a row that died. Above 1, the thread may have
            a run to resume.
        config: A config for the thread that carries the claim. A run needs it if it starts outside
            the block's context, as on a plain thread, or in a generator that has yielded since.
    """

    attempt: int
    config: RunnableConfig

    @classmethod
    def of(cls, block: ClaimBlock, attempt: int) -> Claim:
        thread = block.thread
        configurable = {"thread_id": thread.id, CLAIMS: {thread.key: block.id}}
        return cls(attempt, {"configurable": configurable, "callbacks": [block.stopper]})


class Claiming(SaverCore):
    @asynccontextmanager
    async def aclaim(
        self,
        thread_id: object,
        *,
        if_busy: IfBusy = "raise",
        timeout: float | None = None,
        lease: float = DEFAULT_LEASE,
    ) -> AsyncGenerator[Claim]:
        """Make a thread this caller's, across processes, for the length of an `async with` block.

        Meanwhile any other run or `update_state` on it gets a `ThreadBusyError`. The claim holds no
        connection and renews itself. Leaving the block waits for the run's writes, and frees it.

        Args:
            thread_id: The thread. It need not exist.
            if_busy: If another caller holds it, "raise" raises `ThreadBusyError`, "wait" waits
                for its turn, and "take" shuts that caller out.
            timeout: With "wait", the seconds after which to raise `ThreadBusyError`.
            lease: For how many seconds the claim outlasts a process that has died or frozen.
        """
        block = self._new_block(thread_id, if_busy, timeout, lease)
        database, claims = self.scope.database, self._shared.claims
        try:
            attempt = await forward(database, lambda: claims.take(block, if_busy, timeout))
            with _entered(block):
                yield Claim.of(block, attempt)
        finally:
            block.end()
            await forward(database, lambda: claims.free(block))

    @contextmanager
    def claim(
        self,
        thread_id: object,
        *,
        if_busy: IfBusy = "raise",
        timeout: float | None = None,
        lease: float = DEFAULT_LEASE,
    ) -> Generator[Claim]:
        """As `aclaim`, for a `with` block."""
        block = self._new_block(thread_id, if_busy, timeout, lease)
        loop, claims = other_loop(self.scope.database, "aclaim"), self._shared.claims
        try:
            attempt = wait(loop, claims.take(block, if_busy, timeout))
            with _entered(block):
                yield Claim.of(block, attempt)
        finally:
            block.end()
            wait_unless_on(loop, lambda: claims.free(block))

    async def astop(self, thread_id: object, timeout: float | None = DEFAULT_STOP_TIMEOUT) -> bool:
        """Stop the run that holds a thread's claim, in whichever process, and wait for its end.

        An async run is cancelled within a second, and a sync one at the end of its step. It raises
        `RunStoppedError`, and its holder may still update the state before it leaves its block.

        Args:
            thread_id: The thread.
            timeout: The seconds after which to raise `ThreadBusyError`. The stop still stands.

        Returns:
            True once the claim has been given up, and False if nobody held it.
        """
        _check_timeout(timeout)
        return await self._shared.claims.stop(self.scope.thread(thread_id), timeout)

    stop = blocking(astop)

    def _new_block(
        self, thread_id: object, if_busy: IfBusy, timeout: float | None, lease: float
    ) -> ClaimBlock:
        thread = self.scope.thread(thread_id)
        thread.check_writable()
        if if_busy not in get_args(IfBusy):
            raise InvalidInputError(f'if_busy must be "raise", "wait" or "take", not {if_busy!r}.')
        _check_timeout(timeout)
        if not isinstance(lease, int | float):
            raise InputTypeError(f"lease must be a number of seconds, not {lease!r}.")
        if not 0 < lease <= _LONGEST_LEASE:
            raise InvalidInputError(f"lease must be over 0 seconds and within a year, not {lease}.")
        return ClaimBlock(self._shared.runs, thread, lease)


def _check_timeout(timeout: float | None) -> None:
    if not isinstance(timeout, int | float | None):
        raise InputTypeError(f"timeout must be a number of seconds, not {timeout!r}.")
    if timeout is not None and not timeout >= 0:
        raise InvalidInputError(f"timeout must be 0 seconds or more, not {timeout}.")


@contextmanager
def _entered(block: ClaimBlock) -> Generator[None]:
    block.enter_context()
    try:
        yield
    except RunStoppedError as error:
        if type(error) is RunStoppedError or error.args[0] != block.stopper.reason:
            raise
        # To a graph around this block it is an error like any other, and does not pass through.
        raise RunStoppedError(*error.args).with_traceback(error.__traceback__) from None
