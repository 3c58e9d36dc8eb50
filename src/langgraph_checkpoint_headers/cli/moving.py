"""The commands that move threads and memories from and to the official saver and store."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import typer
from msgspec import Struct, field
from msgspec.structs import replace

from ..errors import InvalidInputError, SchemaError
from ..switching import transfer
from ..switching.importing import MetadataFilter
from ..switching.memories import Export, Import, Moved
from ..switching.official import Official
from ..switching.official_store import OfficialStore
from ..switching.transfer import ImportOptions, Outcome
from ..threads import directory, locking
from . import memories
from .app import FOUND_PROBLEMS, Invocation, check_reachable, command
from .output import size, tracked
from .sweeping import Failure, finish

_Only = Annotated[
    Literal["threads", "memories"] | None, typer.Option(help="Copy these, and not the others.")
]


@command("import")
async def import_all(
    invocation: Invocation,
    source: Annotated[str, typer.Option("--from", help="The official saver's database.")],
    tenant_from: Annotated[
        str | None, typer.Option(metavar="KEY", help="The metadata key that names the tenant.")
    ] = None,
    tenant_label: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The label, from 1, that names a memory's tenant."),
    ] = None,
    no_tenant: Annotated[
        bool, typer.Option("--no-tenant", help="Give no tenant to what names none.")
    ] = False,
    keep_metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Copy this name, though it looks like a credential."),
    ] = None,
    orphans: Annotated[
        Literal["keep", "drop"] | None,
        typer.Option(help="What to do with copies whose original is gone from the source."),
    ] = None,
    restore_deleted: Annotated[
        bool, typer.Option("--restore-deleted", help="Copy again what was deleted here.")
    ] = False,
    unencrypted_vectors: Annotated[
        bool, typer.Option("--unencrypted-vectors", help="With a key: copy vectors, in clear.")
    ] = False,
    only: _Only = None,
) -> int:
    """Copy the official threads and memories. Safe to stop, and to run again."""
    if invocation.tenant is not None and (tenant_from is not None or tenant_label or no_tenant):
        raise InvalidInputError(
            "Pass --tenant alone, without --tenant-from, --tenant-label or --no-tenant."
        )
    names = MetadataFilter(frozenset(keep_metadata or ()))
    options = ImportOptions(tenant_from, no_tenant, orphans, restore_deleted, names)
    await check_reachable(source)
    if only == "threads":
        return _finish(invocation, await _import_threads(invocation, source, options), Moved())
    async with OfficialStore.connect(source) as store:
        _check_found(store, only)
        importing = Import(invocation.saver.scope, store, options, tenant_label)
        await importing.check(unencrypted_vectors)
        tally = None if only else await _import_threads(invocation, source, options)
        return _finish(invocation, tally, await importing.run())


async def _import_threads(invocation: Invocation, source: str, options: ImportOptions) -> _Tally:
    names = options.metadata_filter
    async with Official.connect(source) as official:
        [[total]] = await official.fetch("official_thread_count")
        outcomes = transfer.import_threads(invocation.saver.scope, official, options)
        tally = await _Tally.of(tracked(outcomes, "Importing", total))

    output = invocation.output
    tally.report(invocation, tally.official_bytes, tally.our_bytes)
    if names.dropped:
        output.line(
            f"Left out of the metadata, as they may be credentials: {sorted(names.dropped)}. "
            "--keep-metadata NAME keeps one, in the checkpoints that are copied from then on."
        )
    output.table("Copies whose original is gone", ("Tenant", "Thread"), tally.orphans)
    if tally.orphans:
        output.line(
            "If these were deleted in the source, pass --orphans drop. If they are wanted, pass "
            "--orphans keep. If you expected none, check --from."
        )
    tally.totals |= {
        "dropped_metadata": sorted(names.dropped),
        "orphans": [{"tenant": tenant, "thread_id": id} for tenant, id in tally.orphans],
        "orphans_kept": tally.results["kept"],
    }
    return tally


@command("export")
async def export_all(
    invocation: Invocation,
    target: Annotated[str, typer.Option("--to", help="The official saver's database.")],
    all_tenants: Annotated[
        bool, typer.Option("--all-tenants", help="Export everything, whatever its tenant.")
    ] = False,
    no_tenant: Annotated[
        bool, typer.Option("--no-tenant", help="Export only what has no tenant.")
    ] = False,
    restore_deleted: Annotated[
        bool, typer.Option("--restore-deleted", help="Copy again what the target no longer has.")
    ] = False,
    only: _Only = None,
) -> int:
    """Copy to the official saver and store, and delete there what was deleted here."""
    scope = invocation.saver.scope
    chosen = (invocation.tenant is not None) + all_tenants + no_tenant
    if chosen > 1:
        raise InvalidInputError("Pass only one of --tenant, --all-tenants and --no-tenant.")
    await directory.check_tenant_exists(scope)
    if not chosen and (await anext(directory.list_tenants(scope), "")) != "":
        raise InvalidInputError(
            "Threads or memories here belong to tenants, which the official tables cannot keep "
            "apart. Say which to export: --tenant NAME, --all-tenants or --no-tenant."
        )
    await check_reachable(target)
    tally = None
    if only != "memories":
        tally = await _export_threads(invocation, target, all_tenants, restore_deleted)
    if only == "threads":
        return _finish(invocation, tally, Moved())
    async with OfficialStore.connect(target) as store:
        _check_found(store, only)
        exporting = Export(scope, store, restore_deleted=restore_deleted)
        return _finish(invocation, tally, await exporting.run(all_tenants))


async def _export_threads(
    invocation: Invocation, target: str, all_tenants: bool, restore_deleted: bool
) -> _Tally:
    scope = invocation.saver.scope
    async with Official.connect(target) as official:
        total = await locking.count(scope.database, None if all_tenants else scope.tenant)

        async def outcomes() -> AsyncIterator[Outcome]:
            async for outcome in transfer.export_deletes(scope, official):
                yield outcome
            tenants = [each async for each in directory.list_tenants(scope)] if all_tenants else []
            # One after the other, so that two tenants' threads of one id are never mixed.
            for tenant in (scope.tenant, *tenants):
                async for outcome in transfer.export_threads(
                    replace(scope, tenant=tenant), official, restore_deleted=restore_deleted
                ):
                    yield outcome

        tally = await _Tally.of(tracked(outcomes(), "Exporting", total))
    tally.report(invocation, tally.our_bytes, tally.official_bytes)
    return tally


def _check_found(store: OfficialStore, only: str | None) -> None:
    if only == "memories" and not store.exists:
        raise SchemaError(
            "That database does not have the official store's table `store`. If it is in a schema "
            "of its own, add ?options=-csearch_path=NAME to the URL."
        )


def _finish(invocation: Invocation, tally: _Tally | None, moved: Moved) -> int:
    """Print the rest of the report, and return the exit code."""
    tally = tally or _Tally()
    if moved.counts:
        counts = ", ".join(f"{count:,} {result}" for result, count in moved.counts.items())
        invocation.output.line(f"Memories: {counts}.")
    totals = tally.totals | {
        "memories": dict[str, object](moved.counts.items(), failed=moved.failed)
    }
    codes = finish(invocation, totals, tally.failures), memories.finish(invocation, moved.failed)
    return FOUND_PROBLEMS if tally.orphans else max(codes)


class _Tally(Struct):
    results: Counter[str] = field(default_factory=Counter)
    unchanged: int = 0
    official_bytes: int = 0
    our_bytes: int = 0
    orphans: list[tuple[str | None, str]] = []
    failures: list[Failure] = []
    totals: dict[str, object] = {}

    @classmethod
    async def of(cls, outcomes: AsyncIterator[Outcome]) -> _Tally:
        tally = cls()
        async for each in outcomes:
            named = each.thread.tenant or None, each.thread.id
            tally.results[each.result] += 1
            tally.unchanged += each.result == "in both" and not each.copied
            tally.official_bytes += each.official_bytes
            tally.our_bytes += each.our_bytes
            if each.result == "orphan":
                tally.orphans.append(named)
            if each.error is not None:
                tally.failures.append(Failure(*named, each.error))
        return tally

    def report(self, invocation: Invocation, before: int, after: int) -> None:
        """Print the totals that both commands have, and keep them for the JSON."""
        in_both, deleted = self.results["in both"], self.results["deleted"]
        invocation.output.line(
            f"{in_both:,} threads are in both savers; {self.unchanged:,} already were. "
            f"Size before: {size(before)}. After: {size(after)}."
        )
        if deleted:
            invocation.output.line(
                f"{deleted:,} threads were deleted on one side, and stay deleted."
            )
        self.totals = {
            "threads": in_both,
            "unchanged": self.unchanged,
            "deleted": deleted,
            "bytes_before": before,
            "bytes_after": after,
        }
