"""The commands that find damage and undo a loss: verify and restore."""

from functools import partial
from typing import Annotated

import typer

from ..errors import CheckpointRemovedError, InvalidInputError, SchemaError, ThreadExistsError
from ..recovery import repair as repairing
from ..recovery import restore as restoring
from ..recovery import verify as verifying
from ..savers.async_saver import AsyncHeaderSaver
from .app import DryRun, Invocation, check_reachable, command
from .output import count
from .sweeping import Failure, Sweep, finish


@command("verify")
async def verify(
    invocation: Invocation,
    thread_ids: Annotated[list[str] | None, typer.Argument()] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Remove the named threads' damaged checkpoints.")
    ] = False,
    dry_run: DryRun = False,
) -> int:
    """Check that every checkpoint rebuilds, in the named threads or in all."""
    if repair:
        return await _repair(invocation, thread_ids, dry_run)
    sweep = Sweep(invocation, verifying.verify, thread_ids)
    total = sum([each async for each in sweep.results("Verifying")])
    invocation.output.line(
        f"Rebuilt {count(total, 'checkpoint')} in {count(sweep.done, 'thread')}."
    )
    return sweep.finish({"checkpoints": total})


async def _repair(invocation: Invocation, thread_ids: list[str] | None, dry_run: bool) -> int:
    if not thread_ids:
        raise InvalidInputError(
            "Name the threads to repair. `verify` alone lists the damaged ones."
        )
    sweep = Sweep(invocation, partial(repairing.repair, dry_run=dry_run), thread_ids)
    repairs = [each async for each in sweep.results("Repairing")]
    invocation.output.table(
        "Dry run: nothing was changed" if dry_run else "Repaired",
        ("Thread", "Checkpoints removed", "Kept", "Goes on from"),
        ((each.thread_id, each.removed, each.kept, each.latest or "nothing") for each in repairs),
    )
    return sweep.finish({"repairs": repairs, "dry_run": dry_run})


@command("restore", without=("serde",))
async def restore(
    invocation: Invocation,
    thread_ids: list[str],
    backup_url: Annotated[
        str, typer.Option("--from", help="The database that holds the restored backup.")
    ],
    backup_schema: Annotated[
        str | None, typer.Option("--from-schema", help="Its schema, if not the same as --schema.")
    ] = None,
) -> int:
    """Bring threads back from a restored copy of the schema. One that exists is left alone."""
    scope = invocation.saver.scope
    name = backup_schema or scope.database.schema
    restored, failures = {}, []
    await check_reachable(backup_url)
    async with AsyncHeaderSaver.from_conn_string(backup_url, schema=name) as opened:
        backup = opened.scope.database
        try:
            await backup.fetch("health")
        except SchemaError as error:
            raise SchemaError(f"In the backup: {error}") from None
        for thread in map(scope.thread, dict.fromkeys(thread_ids)):
            try:
                restored[thread.id] = await restoring.restore(scope, backup, thread)
            except (CheckpointRemovedError, ThreadExistsError) as error:
                failures.append(Failure(invocation.tenant, thread.id, str(error)))
    invocation.output.table("Restored", ("Thread", "Checkpoints"), restored.items())
    return finish(invocation, {"restored": restored}, failures)
