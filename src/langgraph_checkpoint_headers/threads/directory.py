"""Threads without their state: listing, counting and labelling them. Also the list of tenants."""

import re
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from ..checkpoints.listing import check_limit
from ..errors import InputTypeError, InvalidInputError
from ..keys import NO_TENANT, Thread, random_id
from ..limits import MAX_METADATA_BYTES, check_duration, check_size
from ..postgres.arguments import as_json
from ..postgres.database import Queryable, Row, Transaction
from ..scope import Scope
from ..storage import metadata
from . import interrupts
from .locking import FIRST_KEY, lock_or_create

Status = Literal["interrupted", "error", "pending", "done", "running", "abandoned"]
STATUSES: tuple[Status, ...] = get_args(Status)

_THREADS_PER_PAGE = 500
_WINDOW_GROWTH = 32
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CURSOR = re.compile(r"(-?\d{1,16})_([0-9a-f]{32})")


class ThreadSummary(Struct, frozen=True):
    """A thread, without its state.

    Attributes:
        thread_id: Its id, as a string.
        status: "running" while it is claimed, and "abandoned" if its claim lapsed with work left.
            Else "interrupted" if a question waits, "error", "pending" if work is left, or "done".
        metadata: What `aupdate_thread` has set, and the first value that a run gave each other key.
        created_at: When it was first stored.
        updated_at: When it last had a put or a pending write, or a run that is slow to store began.
        cursor: Pass it as `after` to go on from this thread.
        pinned: Whether it is kept from expiring.
        interrupts: LangGraph's `Interrupt`s that wait for an answer, each with an `.id` and a
            `.value`. None unless they were asked for with `with_interrupts=True`.
    """

    thread_id: str
    status: Status
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    cursor: str
    pinned: bool = False
    interrupts: tuple[Any, ...] | None = None


class Selection(Struct, frozen=True):
    """Which threads to list or count. `alist_threads` explains the fields."""

    status: Status | None = None
    filter: Mapping[str, Any] | None = None
    exclude: Mapping[str, Any] | None = None
    idle_for: timedelta | None = None

    async def arguments(self, scope: Scope) -> tuple[dict[str, Any], datetime | None]:
        """What each statement that selects threads takes, and since when they must be idle."""
        status, exclude = self.status, self.exclude
        if status is not None and status not in STATUSES:
            raise InvalidInputError(f"status must be one of {', '.join(STATUSES)}, not {status!r}.")
        if exclude is not None and not isinstance(exclude, Mapping):
            raise InputTypeError('exclude must be a dict, such as {"archived": True}.')
        check_duration("idle_for", self.idle_for)
        excluded = [metadata.filter_json({key: value}) for key, value in (exclude or {}).items()]
        conditions = {
            "tenant": scope.tenant,
            "statuses": [status] if status else STATUSES,
            "filter": metadata.filter_json(self.filter),
            "excluded": excluded or None,
        }
        return conditions, await scope.database.time_ago(self.idle_for)


async def list_threads(
    scope: Scope, selection: Selection, limit: int | None, after: str | None, with_interrupts: bool
) -> AsyncIterator[ThreadSummary]:
    left = check_limit(limit)
    before: tuple[datetime | None, str | None] = _parse_cursor(after) if after else (None, None)
    conditions, idle_since = await selection.arguments(scope)
    if idle_since is not None and (before[0] is None or idle_since < before[0]):
        before = idle_since, FIRST_KEY
    window = int(min(left, _THREADS_PER_PAGE)) * 2

    async def read_page(size: int, transaction: Transaction) -> list[ThreadSummary]:
        nonlocal window
        minute = before[0] and (before[0] - _EPOCH) // timedelta(minutes=1)
        arguments = {
            **conditions,
            "after_time": before[0],
            "after_key": before[1],
            "after_minute": minute,
            "limit": size,
        }
        if selection.filter:
            page, window = await _filtered_page(transaction, arguments, window)
        else:
            page = await transaction.fetch("list_recent_threads", **arguments, window=size)
        return await _summaries(scope, transaction, page, with_interrupts)

    while left > 0:
        size = int(min(left, _THREADS_PER_PAGE))
        page = await scope.database.browse(partial(read_page, size))
        for summary in page:
            yield summary
        if len(page) < size:
            return
        left, before = left - size, _parse_cursor(page[-1].cursor)


async def _filtered_page(
    session: Queryable, arguments: dict[str, Any], window: int
) -> tuple[list[Row], int]:
    """A page of threads, and the size of the window that found it.

    What matches many threads is found soonest among the most recent, and what matches few through
    the index of metadata. The planner cannot choose: it does not know that a user with many
    threads went quiet long ago. So both ways are tried in turn, each time on more rows.
    """
    while True:
        page = await session.fetch("list_recent_threads", **arguments, window=window)
        if len(page) == arguments["limit"]:
            return page, window
        window *= _WINDOW_GROWTH
        page = await session.fetch("list_matching_threads", **arguments, window=window)
        if not page or page[0]["seen"] < window:
            return page, window // _WINDOW_GROWTH


async def scan_threads(scope: Scope, selection: Selection) -> AsyncIterator[list[ThreadSummary]]:
    """In an order that activity does not change, so that a long job misses no thread."""
    conditions, idle_since = await selection.arguments(scope)
    after = FIRST_KEY
    while page := await scope.database.fetch_patiently(
        "selected_threads_by_key",
        **conditions,
        idle_since=idle_since,
        after=after,
        limit=_THREADS_PER_PAGE,
    ):
        yield await _summaries(scope, scope.database, page)
        after = page[-1]["thread_key"]


async def count_threads(scope: Scope, selection: Selection) -> int:
    conditions, idle_since = await selection.arguments(scope)
    [[count]] = await scope.database.fetch_patiently(
        "count_selected_threads", **conditions, idle_since=idle_since
    )
    return int(count)


async def get_thread(scope: Scope, thread: Thread, with_interrupts: bool) -> ThreadSummary | None:
    found = await scope.database.fetch("get_thread", thread_key=thread.key)
    return (await _summaries(scope, scope.database, found, with_interrupts))[0] if found else None


async def update_thread(
    scope: Scope,
    thread: Thread,
    given: Mapping[str, Any] | None,
    pinned: bool | None,
    *,
    create: bool,
) -> ThreadSummary:
    if pinned is not None and not isinstance(pinned, bool):
        raise InputTypeError(f"pinned must be True, False or None, not {pinned!r}.")
    new, removed = split_metadata(given)
    changes: dict[str, Any] = {
        "new_metadata": as_json(metadata.searchable(new)),
        "removed_keys": metadata.searchable(removed),
        "pinned": pinned,
    }

    async def create_and_update(transaction: Transaction) -> list[Row]:
        await lock_or_create(scope, transaction, thread)
        [[now]] = await transaction.fetch("time_ago", duration=timedelta(0))
        minute = (now - _EPOCH) // timedelta(minutes=1)
        await transaction.fetch(
            "make_listed", thread_key=thread.key, token=-random_id(), now=now, minute=minute
        )
        return await transaction.fetch("update_thread", thread_key=thread.key, **changes)

    found = await scope.database.fetch("update_thread", thread_key=thread.key, **changes)
    if create and not found:
        thread.check_writable()
        found = await scope.database.transact(create_and_update)
    # Citus cannot work out a status in the same statement, since that takes the time.
    if not found or (summary := await get_thread(scope, thread, with_interrupts=False)) is None:
        raise InvalidInputError(
            f"Thread {thread.id!r} does not exist. To make an empty one, pass create=True."
        )
    return summary


def split_metadata(given: Mapping[str, Any] | None) -> tuple[dict[str, Any], list[str]]:
    """Return what to set, which is without credentials as a run's is, and the keys to remove."""
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise InputTypeError('metadata must be a dict with string keys, such as {"title": "Trip"}.')
    new: Any = {key: value for key, value in given.items() if value is not None}
    new = metadata.merge({}, new)
    check_size("The thread's metadata", len(as_json(metadata.searchable(new))), MAX_METADATA_BYTES)
    return new, [key for key, value in given.items() if value is None]


async def _summaries(
    scope: Scope, session: Queryable, rows: list[Row], with_interrupts: bool = False
) -> list[ThreadSummary]:
    waiting = {}
    if with_interrupts:
        # The holder of a claim, too, wants to know whether a question still waits.
        asking = (row for row in rows if row["status"] in ("interrupted", "running"))
        threads = [Thread(scope.tenant, r["thread_id"], r["thread_key"].hex) for r in asking]
        waiting = await interrupts.waiting(scope, session, threads)
    return [
        ThreadSummary(
            row["thread_id"],
            row["status"],
            msgspec.json.decode(row["metadata"]),
            row["created_at"],
            row["updated_at"],
            f"{(row['updated_at'] - _EPOCH) // _MICROSECOND}_{row['thread_key'].hex}",
            row["pinned"],
            waiting.get(row["thread_id"], ()) if with_interrupts else None,
        )
        for row in rows
    ]


async def list_tenants(scope: Scope) -> AsyncIterator[str]:
    """The names of the tenants with a thread or a memory, in order. A tenant sees itself."""
    database = scope.database
    if scope.tenant != NO_TENANT:
        for [name] in await database.fetch("find_tenant", tenant=scope.tenant):
            yield name
        return
    name = NO_TENANT
    while page := await database.fetch_patiently(
        "tenants_after", after=name, limit=_THREADS_PER_PAGE
    ):
        for [name] in page:
            yield name


async def check_tenant_exists(scope: Scope) -> None:
    """A command that found nothing to do for a mistyped tenant would seem to have succeeded."""
    database = scope.database
    if scope.tenant != NO_TENANT and not await database.fetch("find_tenant", tenant=scope.tenant):
        raise InvalidInputError(
            f"Tenant {scope.tenant!r} has no threads in schema {database.schema}. "
            "Check the spelling of --tenant."
        )


def _parse_cursor(cursor: str) -> tuple[datetime, str]:
    parts = _CURSOR.fullmatch(str(cursor))
    if parts is None:
        raise InvalidInputError("after must be the .cursor of a thread that was listed.")
    return _EPOCH + int(parts[1]) * _MICROSECOND, parts[2]
