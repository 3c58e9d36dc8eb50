"""The list of threads, most recently active first, and the list of tenants."""

import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from ..calls.scope import Scope
from ..checkpoints.listing import check_limit
from ..errors import InvalidInputError
from ..keys import NO_TENANT
from ..limits import check_duration
from ..storage import metadata

Status = Literal["interrupted", "error", "pending", "done", "running", "abandoned"]
STATUSES: tuple[Status, ...] = get_args(Status)

_THREADS_PER_PAGE = 500
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CURSOR = re.compile(r"(-?\d{1,17})_([0-9a-f]{32})")


class ThreadSummary(Struct, frozen=True):
    """A thread, as `alist_threads` lists it."""

    thread_id: str
    status: Status
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    cursor: str
    """Pass it as `after` to go on from this thread."""


async def list_threads(
    scope: Scope,
    status: Status | None,
    filter: dict[str, Any] | None,
    idle_for: timedelta | None,
    limit: int | None,
    after: str | None,
) -> AsyncIterator[ThreadSummary]:
    if status is not None and status not in STATUSES:
        raise InvalidInputError(f"status must be one of {', '.join(STATUSES)}, not {status!r}.")
    check_duration("idle_for", idle_for)
    left = check_limit(limit)
    database = scope.database
    conditions = scope.tenant, [status] if status else STATUSES, metadata.filter_json(filter)
    before: tuple[datetime | None, str | None] = _parse_cursor(after) if after else (None, None)
    idle_since = await database.time_ago(idle_for)
    if idle_since is not None and (before[0] is None or idle_since < before[0]):
        before = idle_since, "0" * 32
    while left > 0:
        size = int(min(left, _THREADS_PER_PAGE))
        minute = before[0] and (before[0] - _EPOCH) // timedelta(minutes=1)
        page = await database.fetch("list_threads", *conditions, *before, minute, size)
        for row in page:
            before = row["updated_at"], row["thread_key"].hex
            yield ThreadSummary(
                row["thread_id"],
                row["status"],
                msgspec.json.decode(row["metadata"]),
                row["created_at"],
                row["updated_at"],
                f"{(row['updated_at'] - _EPOCH) // _MICROSECOND}_{before[1]}",
            )
        left = left - size if len(page) == size else 0


async def list_tenants(scope: Scope) -> AsyncIterator[str]:
    """The names of the tenants that have a thread, in order. A tenant sees only itself."""
    database = scope.database
    if scope.tenant != NO_TENANT:
        for [name] in await database.fetch("find_tenant", scope.tenant):
            yield name
        return
    name = NO_TENANT
    while page := await database.fetch("tenants_after", name, _THREADS_PER_PAGE):
        for [name] in page:
            yield name


async def check_tenant_exists(scope: Scope) -> None:
    """A command that found nothing to do for a mistyped tenant would seem to have succeeded."""
    database = scope.database
    if scope.tenant != NO_TENANT and not await database.fetch("find_tenant", scope.tenant):
        raise InvalidInputError(
            f"Tenant {scope.tenant!r} has no threads in schema {database.schema}. "
            "Check the spelling of --tenant."
        )


def _parse_cursor(cursor: str) -> tuple[datetime, str]:
    parts = _CURSOR.fullmatch(str(cursor))
    if parts is None:
        raise InvalidInputError("after must be the .cursor of a thread that was listed.")
    return _EPOCH + int(parts[1]) * _MICROSECOND, parts[2]
