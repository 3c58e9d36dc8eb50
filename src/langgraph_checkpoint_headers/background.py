"""Starts the tasks that belong to a saver, and to none of its callers."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any


def start_task[T](work: Coroutine[Any, Any, T], *, at_once: bool = False) -> asyncio.Task[T]:
    """Unless `at_once`, it begins on a later turn of the loop, whatever the loop's task factory.

    Its context is empty, since a copy of the caller's would keep that caller's whole run alive.
    """
    return asyncio.Task(
        work, loop=asyncio.get_running_loop(), context=Context(), eager_start=at_once
    )
