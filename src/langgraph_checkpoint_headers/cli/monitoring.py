"""The `status` command."""

from typing import Annotated

import typer

from ..maintenance import status as overview
from .app import Invocation, command
from .output import size


@command("status", without=("tenant", "serde"))
async def status(
    invocation: Invocation,
    largest: Annotated[int, typer.Option(min=0, help="Threads to list. 0 skips the scan.")] = 5,
) -> None:
    """Show the revision, partitions, sizes and largest threads, and if maintenance is overdue."""
    found, output = await overview.take(invocation.saver.scope.database, largest), invocation.output
    output.data(found)
    on_citus = ", distributed" if found.is_distributed else ""
    output.line(f"Schema {found.schema} is at revision {found.revision}{on_citus}.")
    output.line(f"{found.threads:,} threads take {size(found.bytes)}.")
    output.line(
        "Maintenance is overdue: run `checkpoint-headers maintain`."
        if found.maintenance_overdue
        else "Maintenance is up to date."
    )
    output.table(
        "Partitions",
        ("From", "State", "Threads", "Size"),
        (
            (each.began, "open" if each.is_open else "closed", each.threads, size(each.bytes))
            for each in found.partitions
        ),
    )
    output.table(
        "Largest threads",
        ("Tenant", "Thread", "Size"),
        ((each.tenant, each.thread_id, size(each.bytes)) for each in found.largest_threads),
    )
