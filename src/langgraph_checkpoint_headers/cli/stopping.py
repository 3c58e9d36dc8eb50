"""The command that stops a run."""

from datetime import timedelta
from typing import Annotated

from ..savers.claiming import DEFAULT_STOP_TIMEOUT
from ..threads import directory
from . import arguments
from .app import Invocation, command


@command("stop", without=("serde",))
async def stop(
    invocation: Invocation,
    thread_id: str,
    timeout: Annotated[
        timedelta | None, arguments.duration_option("How long to wait. The default is 10s.")
    ] = None,
) -> None:
    """Stop the run that holds a thread's claim, and wait until the thread is free."""
    await directory.check_tenant_exists(invocation.saver.scope)
    seconds = DEFAULT_STOP_TIMEOUT if timeout is None else timeout.total_seconds()
    was_held = await invocation.saver.astop(thread_id, seconds)
    invocation.output.data({"stopped": was_held})
    invocation.output.line(
        "Stopped. The thread is free." if was_held else "Nobody holds a claim on that thread."
    )
