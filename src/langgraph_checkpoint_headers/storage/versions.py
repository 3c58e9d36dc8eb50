"""Channel versions."""

import itertools
import os
import secrets
import sys
from typing import Any

from ..keys import random_id


def _restart_suffixes() -> None:
    global _suffixes
    _suffixes = itertools.count(secrets.randbits(64))


# Suffixes that count up from a random start are as distinct as random ones, and compress far
# better.
_suffixes = itertools.count(secrets.randbits(64))
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restart_suffixes)


def next_version(current: str | int | float | None) -> Any:
    """Continue the official saver's strings, so that a thread can move both ways."""
    # A thread's versions are compared with each other, so they must stay of one kind.
    if isinstance(current, int):
        return current + 1
    if isinstance(current, float):  # As in LangGraph.js, the fraction tells two forks apart.
        return int(current) + 1 + random_id() / 2**64
    counter = int(current.partition(".")[0]) if current else 0
    return f"{counter + 1:032}.{next(_suffixes) % 2**64:016x}"
