"""The commands that work through many threads: maintain, prune and rekey."""

from collections import Counter
from datetime import timedelta
from typing import Annotated

import typer
from msgspec.structs import asdict, astuple

from ..errors import InvalidInputError
from ..keys import Thread
from ..prune import policy
from ..scope import Scope
from ..threads import directory
from ..threads import rekey as rekeying
from ..threads.locking import Removed
from . import memories
from .app import FOUND_PROBLEMS, DryRun, Invocation, command
from .arguments import duration_option
from .output import count, size
from .sweeping import Sweep


@command("maintain", without=("serde",))
async def maintain(
    invocation: Invocation,
    ttl: Annotated[timedelta | None, duration_option("Expire threads idle this long.")] = None,
    include_unfinished: Annotated[
        bool, typer.Option("--include-unfinished", help="Also interrupted and pending ones.")
    ] = False,
    partition_width: Annotated[timedelta | None, duration_option("From now on.")] = None,
    dry_run: DryRun = False,
) -> int:
    """Create partitions ahead. With --ttl, expire idle threads and drop old partitions."""
    await directory.check_tenant_exists(invocation.saver.scope)
    report = await invocation.saver.amaintain(
        ttl=ttl,
        dry_run=dry_run,
        include_unfinished=include_unfinished,
        partition_width=partition_width,
    )
    by_tenant = {tenant or "": ids for tenant, ids in report.expired_by_tenant.items()}
    invocation.output.data(asdict(report) | {"expired_by_tenant": by_tenant, "dry_run": dry_run})
    invocation.output.table(
        "Dry run: nothing was changed" if dry_run else "Maintenance",
        ("What", "Count"),
        (
            ("Threads expired", len(report.expired)),
            ("Memories expired", report.expired_memories),
            ("Idle threads spared, as interrupted or pending", report.spared),
            ("Threads moved to a newer partition", report.moved),
            ("Partitions created", len(report.created)),
            ("Partitions dropped", len(report.dropped)),
            ("Drops put off", len(report.postponed)),
        ),
    )
    invocation.output.table("Not moved", ("Tenant", "Thread", "Why"), map(astuple, report.unmoved))
    return FOUND_PROBLEMS if report.unmoved else 0


@command("prune")
async def prune_threads(
    invocation: Invocation,
    thread_ids: Annotated[list[str] | None, typer.Argument()] = None,
    idle_for: Annotated[
        timedelta | None, duration_option("Prune every thread idle this long.")
    ] = None,
    keep: Annotated[int, typer.Option(min=1, help="Checkpoints to keep per namespace.")] = 1,
    older_than: Annotated[timedelta | None, duration_option("Keep younger ones too.")] = None,
    strategy: Annotated[str, typer.Option(help="keep_latest, or delete.")] = "keep_latest",
    dry_run: DryRun = False,
) -> int:
    """Remove the history of the named threads, or of all idle ones."""
    policy.check_strategy(strategy)
    if bool(thread_ids) == (idle_for is not None):
        raise InvalidInputError("Either name the threads, or pass --idle-for.")
    if strategy != "keep_latest" and not thread_ids:
        raise InvalidInputError("To delete idle threads, use `checkpoint-headers maintain --ttl`.")

    async def prune_one(scope: Scope, thread: Thread) -> Removed:
        return await policy.prune(scope, [thread.id], strategy, keep, older_than, dry_run)

    idle_since = await invocation.saver.scope.database.time_ago(idle_for)
    sweep = Sweep(invocation, prune_one, thread_ids, idle_since)
    removed = Removed()
    async for each in sweep.results("Pruning"):
        removed += each
    invocation.output.line(
        f"{'Would remove' if dry_run else 'Removed'} "
        f"{count(removed.checkpoints, 'checkpoint')}, {count(removed.writes, 'write')} and "
        f"{size(removed.bytes)} from {count(sweep.done, 'thread')}."
    )
    return sweep.finish(asdict(removed) | {"dry_run": dry_run})


@command("rekey")
async def rekey(
    invocation: Invocation,
    include_clear: Annotated[
        bool, typer.Option("--include-clear", help="Also encrypt what is in clear.")
    ] = False,
    dry_run: DryRun = False,
) -> int:
    """Put what is encrypted under a new key. --serde must write with it and read with both."""
    if invocation.saver.scope.codec.cipher is None:
        raise InvalidInputError("rekey needs --serde, naming an EncryptedSerializer or a key.")

    async def rekey_one(scope: Scope, thread: Thread) -> tuple[str, bool]:
        done = await rekeying.rekey(scope, thread, include_clear=include_clear, dry_run=dry_run)
        return thread.tenant, done

    sweep = Sweep(invocation, rekey_one)
    rekeyed, in_clear = Counter[str](), Counter[str]()
    async for tenant, is_rekeyed in sweep.results("Rekeying"):
        (rekeyed if is_rekeyed else in_clear)[tenant] += 1
    invocation.output.table(
        "Dry run: nothing was changed" if dry_run else "Threads",
        ("Tenant", "Under the new key", "Left in clear"),
        ((tenant, rekeyed[tenant], in_clear[tenant]) for tenant in sorted(rekeyed | in_clear)),
    )
    verb = "would be" if dry_run else "are"
    invocation.output.line(f"{rekeyed.total():,} threads {verb} under the new key.")
    if in_clear:
        invocation.output.line(
            f"{in_clear.total():,} {verb} left in clear. Once every application that reads them "
            "has the key, add --include-clear."
        )
    of_memories = await memories.rekey(invocation, include_clear, dry_run)
    code = sweep.finish(
        {
            "threads": rekeyed.total(),
            "memories": of_memories,
            "left_in_clear": in_clear.total(),
            "left_in_clear_by_tenant": in_clear,
            "dry_run": dry_run,
        }
    )
    return memories.finish(invocation, of_memories.failed) or code
