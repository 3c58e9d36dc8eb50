"""The command that masks a leaked secret."""

import sys

from rich.console import Console
from rich.prompt import Prompt

from ..errors import InvalidInputError
from ..threads import directory
from ..threads.redact import redact_lines
from .app import FOUND_PROBLEMS, Invocation, command
from .output import complain, count


@command("redact")
async def redact(invocation: Invocation, thread_id: str) -> int:
    """Mask texts everywhere in a thread, and keep its history.

    It reads the texts from stdin, one on each line, so that they stay out of the shell's history.
    If one of them is found nowhere, it names that line and exits with 1.
    """
    scope = invocation.saver.scope
    await directory.check_tenant_exists(scope)
    lines = {number: text for number, line in enumerate(_read_lines(), 1) if (text := line.strip())}
    places, not_found = await redact_lines(scope, scope.thread(thread_id), lines)
    invocation.output.data({"places": places, "lines_not_found": not_found})
    invocation.output.line(
        f"Masked {count(places, 'place')}. Copies of the thread, backups, memories and the "
        "official saver's tables are as they were."
    )
    for number in not_found:
        complain(f"The text on line {number} is nowhere in the thread. Is it spelled as stored?")
    return FOUND_PROBLEMS if not_found else 0


def _read_lines() -> list[str]:
    if sys.stdin.isatty():
        return [Prompt.ask("The text to mask", password=True, console=Console(stderr=True))]
    try:
        return [line.decode("utf-8-sig") for line in sys.stdin.buffer.read().splitlines()]
    except UnicodeDecodeError:  # Its message would quote a secret.
        raise InvalidInputError("The texts are not UTF-8. Save them so, and try again.") from None
