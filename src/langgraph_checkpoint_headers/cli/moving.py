"""The commands that move threads from and to the official saver."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated

import typer

from ..errors import InvalidInputError
from ..switching import transfer
from ..switching.official import Official
from .app import Session, check_reachable, command
from .output import size, tracked
from .sweeping import Failure, finish


@command("import")
async def import_threads(
    session: Session,
    source: Annotated[str, typer.Option("--from", help="The official saver's database.")],
    tenant_from: Annotated[
        str | None, typer.Option(metavar="KEY", help="The metadata key that names the tenant.")
    ] = None,
) -> int:
    """Copy and verify the official saver's threads. Safe to stop, and to run again."""
    if session.tenant is not None and tenant_from is not None:
        raise InvalidInputError("Pass --tenant or --tenant-from, not both.")
    await check_reachable(source)
    async with Official.connect(source) as official:
        [[total]] = await official.fetch("official_thread_count")
        outcomes = transfer.import_threads(session.saver._scope, official, tenant_from)
        return await _report(session, tracked(outcomes, "Importing", total), is_import=True)


@command("export")
async def export_threads(
    session: Session,
    target: Annotated[str, typer.Option("--to", help="The official saver's database.")],
) -> int:
    """Copy one tenant's threads, or those with none, to the official saver."""
    scope = session.saver._scope
    await check_reachable(target)
    async with Official.connect(target) as official:
        [[total]] = await scope.store.database.fetch("count_threads", scope.tenant, None)
        outcomes = transfer.export_threads(scope, official)
        return await _report(session, tracked(outcomes, "Exporting", total), is_import=False)


async def _report(
    session: Session, outcomes: AsyncIterator[transfer.Outcome], *, is_import: bool
) -> int:
    totals = Counter(threads=0, unchanged=0, bytes_before=0, bytes_after=0)
    failures = []
    async for each in outcomes:
        if each.error is not None:
            failures.append(Failure(session.tenant, each.thread_id, each.error))
            continue
        before, after = (each.official_bytes, each.our_bytes)[:: 1 if is_import else -1]
        totals.update(threads=1, unchanged=not each.copied, bytes_before=before, bytes_after=after)
    session.output.line(
        f"{totals['threads']:,} threads are in both savers; {totals['unchanged']:,} already were. "
        f"Size before: {size(totals['bytes_before'])}. After: {size(totals['bytes_after'])}."
    )
    return finish(session, dict(totals), failures)
