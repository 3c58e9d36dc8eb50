"""The command that masks a leaked secret."""

import sys

from rich.console import Console
from rich.prompt import Prompt

from ..threads import directory
from .app import Invocation, command
from .output import count


@command("redact")
async def redact(invocation: Invocation, thread_id: str) -> None:
    """Mask texts everywhere in a thread, and keep its history.

    It reads the texts from stdin, one on each line, so that they stay out of the shell's history.
    """
    await directory.check_tenant_exists(invocation.saver.scope)
    if sys.stdin.isatty():
        given = [Prompt.ask("The text to mask", password=True, console=Console(stderr=True))]
    else:
        given = sys.stdin.read().split("\n")
    places = await invocation.saver.aredact(thread_id, [e.strip() for e in given if e.strip()])
    invocation.output.data({"places": places})
    invocation.output.line(
        f"Masked {count(places, 'place')}. Copies of the thread, backups, memories and the "
        "official saver's tables are as they were."
    )
