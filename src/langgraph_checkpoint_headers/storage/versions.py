"""Channel versions."""

from typing import Any

from ..keys import random_token


def next_version(current: str | int | float | None) -> Any:
    """Continue the official saver's strings, so that a thread can move both ways."""
    # A thread's versions are compared with each other, so they must stay of one kind.
    if isinstance(current, int):
        return current + 1
    if isinstance(current, float):  # As in LangGraph.js, the fraction tells two forks apart.
        return int(current) + 1 + random_token() / 2**64
    counter = int(current.partition(".")[0]) if current else 0
    return f"{counter + 1:032}.{random_token():016x}"
