"""Brings a thread back from another copy of the schema, such as a restored backup.

Rows are copied as they are, so this needs neither the key nor the application's classes.
"""

from datetime import timedelta
from typing import Any

from ..errors import CheckpointRemovedError, ThreadExistsError
from ..keys import Thread
from ..paging import pages
from ..postgres import tables
from ..postgres.database import Database, Row, Transaction
from ..scope import Scope
from ..threads import locking
from ..threads.locking import Locked

_ROWS_PER_PAGE = 1_000
# These say where a thread lives and who holds it now, so they do not come from the backup.
_OF_TODAY = ("partition_key", "claim", "claimed_until", "claim_attempt")


async def restore(scope: Scope, backup: Database, thread: Thread) -> int:
    """Return how many checkpoints came back. A thread that holds anything is refused."""
    made: dict[int, int] = {}

    async def attempt(transaction: Transaction) -> int:
        saved = await _row_in(backup, thread)
        locked = await locking.lock_or_create(scope, transaction, thread)
        if locked.row["generation"] in made:  # An earlier attempt lost only its commit's reply.
            return made[locked.row["generation"]]
        if locked.row["seq"]:
            raise ThreadExistsError(
                "It exists, and was left as it is. To replace it, copy it to another id if you "
                "want to keep it, and delete it."
            )
        count = await _copy_rows(locked, backup, saved["partition_key"])
        again = await _row_in(backup, thread)
        if any(saved[name] != again[name] for name in ("token", "partition_key")):
            raise CheckpointRemovedError("It changed in the backup meanwhile. Run this again.")
        await _copy_thread_row(locked, saved)
        made[(await locking.lock_or_create(scope, transaction, thread)).row["generation"]] = count
        return count

    return await scope.database.transact(attempt, waits_on_others=True)


async def _row_in(backup: Database, thread: Thread) -> Row:
    for row in await backup.fetch("whole_thread_row", thread_key=thread.key):
        if row["seq"]:
            return row
    raise CheckpointRemovedError("The backup has no such thread. Is it in a --tenant?")


async def _copy_rows(locked: Locked, backup: Database, partition_key: int) -> int:
    there: dict[str, Any] = {"thread_key": locked.thread.key, "partition_key": partition_key}
    here = locked.row["partition_key"]
    index = await backup.fetch("rows_to_move", **there)
    checkpoints = 0
    for table in tables.PARTITIONED:
        own = (row for row in index if row["table_name"] == table)
        for page in pages(own, lambda row: row["size"], _ROWS_PER_PAGE):
            rows = await backup.fetch(
                f"whole_{table}", **there, ctids=[row["ctid"] for row in page]
            )
            if len(rows) != len(page):
                raise CheckpointRemovedError("It moved in the backup meanwhile. Run this again.")
            moved = [dict(row) | {"partition_key": here} for row in rows]
            await locked.transaction.fetch(f"restore_{table}", rows=moved)
            checkpoints += sum(table == "headers" and row["serves"] is None for row in rows)
    return checkpoints


async def _copy_thread_row(locked: Locked, saved: Row) -> None:
    [empty] = await locked.transaction.fetch("drop_empty_thread_row", thread_key=locked.thread.key)
    [[now]] = await locked.transaction.fetch("time_ago", duration=timedelta())
    row = dict(saved) | {name: empty[name] for name in _OF_TODAY}
    # It counts as active, or a thread that had expired would expire again at once.
    row |= {"updated_at": now, "active_minute": int(now.timestamp() // 60), "is_copy": False}
    await locked.transaction.fetch("restore_threads", rows=[row])
    await locked.refresh(ends_runs=True)
