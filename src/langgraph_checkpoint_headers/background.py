"""Starts the tasks that belong to a saver, and to none of its callers."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any


def start_task[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """It begins on a later turn of the loop, even if the application's tasks start eagerly.

    Its context is empty, since a copy of the caller's would keep that caller's whole run alive.
    """
    return asyncio.Task(work, context=Context())
