"""Gets a change to the schema its locks, without holding savers up for long.

A statement that waits for an exclusive lock holds up every later one. So a change is an attempt:
one statement that asks briefly, and on failure undoes itself and lets go. It is then tried again.
"""

import logging
import math
import time
from collections.abc import Iterable

from ..errors import DatabaseError, InvalidInputError
from ..postgres import schema
from ..postgres.functions import dollar_quoted
from ..postgres.statements import text_of

DEFAULT_TIMEOUT = 600.0
PAUSE = 0.5
# The code of a failed attempt's error. Its message names whoever was in the way.
BUSY = "LG002"
_WAITING = "Waiting for %s. Savers go on meanwhile."
_LONGEST_TIMEOUT = 365 * 86_400


def attempt(statements: Iterable[str]) -> str:
    """One statement, so that no round trip adds to the time for which savers wait."""
    steps = "\n\n".join(f"EXECUTE {dollar_quoted(each)};" for each in statements)
    return f"DO {dollar_quoted(text_of('attempt', steps=steps))}"


_TURN = schema.MIGRATION_LOCK, text_of("see_other_migrations")
# Fails as any attempt does, while another change to a schema is under way.
TAKE_TURN = attempt(_TURN)


class Patience:
    """How long to go on making attempts."""

    def __init__(self, timeout: float) -> None:
        if not isinstance(timeout, int | float) or math.isnan(timeout) or timeout < 0:
            raise InvalidInputError("timeout must be a number of seconds, and not negative.")
        self._timeout = min(timeout, _LONGEST_TIMEOUT)
        self._ends_at = time.monotonic() + self._timeout
        self._reported: str | None = None
        self._gave_up = (
            f"Gave up after {self._timeout:g} s of waiting for %s. Nothing was changed. Try again "
            "when that has ended, or with a longer timeout."
        )

    def note_failure(self, blockers: str, logger: logging.Logger) -> None:
        """Say who is in the way, or raise if the time is up."""
        if time.monotonic() >= self._ends_at:
            raise DatabaseError(self._gave_up % blockers) from None
        if blockers != self._reported:
            logger.warning(_WAITING, blockers)
            self._reported = blockers

    def script(self, statements: Iterable[str]) -> str:
        """A statement that makes the attempts, and says and raises the same, on the server."""
        body = text_of(
            "attempt_until_timeout",
            one_attempt=dollar_quoted(attempt([*_TURN, *statements])),
            timeout=f"{self._timeout:f}",
            pause=str(PAUSE),
            waiting=dollar_quoted(_WAITING),
            gave_up=dollar_quoted(self._gave_up),
        )
        return f"DO {dollar_quoted(body)}"
