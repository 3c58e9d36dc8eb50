"""The `status` command."""

from typing import Annotated

import typer

from ..maintenance import status as overview
from .app import FOUND_PROBLEMS, Invocation, command
from .output import Output, count, size

_SHOWN_TENANTS = 20


@command("status", without=("tenant", "serde"))
async def status(
    invocation: Invocation,
    largest: Annotated[int, typer.Option(min=0, help="Threads to list. 0 skips the scan.")] = 5,
    check: Annotated[
        bool, typer.Option("--check", help="Print only what needs a person, and then exit with 1.")
    ] = False,
) -> int:
    """Show the revision, threads, partitions and sizes, and what needs a person."""
    found = await overview.take(invocation.saver.scope.database, 0 if check else largest)
    output = invocation.output
    output.data(found)
    if not check:
        _describe(found, output)
    for problem in found.problems or ["Maintenance is up to date, and no thread is abandoned."]:
        output.line(problem)
    return FOUND_PROBLEMS if check and found.problems else 0


def _describe(found: overview.Overview, output: Output) -> None:
    on_citus = ", distributed" if found.is_distributed else ""
    output.line(f"Schema {found.schema} is at revision {found.revision}{on_citus}.")
    output.line(f"It takes {size(found.bytes)} for {count(found.threads, 'thread')}.")
    if found.memories:
        output.line(f"Memories take {size(found.memory_bytes)} more: {found.memories:,} of them.")
    output.table("Threads by status", ("Status", "Threads"), found.threads_by_status.items())
    tenants = [*found.threads_by_tenant.items()]
    if any(name for name, _ in tenants):
        title = f"Threads by tenant, the first {_SHOWN_TENANTS} of {len(tenants):,}"
        title = title if len(tenants) > _SHOWN_TENANTS else "Threads by tenant"
        output.table(title, ("Tenant", "Threads"), tenants[:_SHOWN_TENANTS])
    if idle := found.longest_idle:
        row = idle.tenant, idle.thread_id, idle.status, idle.updated_at
        output.table("Idle the longest", ("Tenant", "Thread", "Status", "Since"), [row])
    output.table(
        "Largest threads",
        ("Tenant", "Thread", "Size"),
        ((each.tenant, each.thread_id, size(each.bytes)) for each in found.largest_threads),
    )
    output.table(
        "Partitions",
        ("From", "State", "Threads", "Size"),
        (
            (each.began, "open" if each.is_open else "closed", each.threads, size(each.bytes))
            for each in found.partitions
        ),
    )
    runs = ("Maintenance", found.maintained_at or "never"), ("Expiry", found.expired_at or "never")
    output.table("Last run", ("Job", "Finished"), runs)
