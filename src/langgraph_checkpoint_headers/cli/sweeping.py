"""Runs a job over many threads, and goes on past those that it fails on."""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from ..errors import CheckpointRemovedError, DamagedDataError, DecodingError
from ..keys import Thread
from ..scope import Scope
from ..threads import directory, locking
from .app import FOUND_PROBLEMS, Invocation
from .output import tracked


class Failure(Struct, frozen=True):
    tenant: str | None
    thread_id: str
    error: str


class Sweep[T]:
    """Over the named threads, or else all: of `--tenant`, or without it of every tenant."""

    def __init__(
        self,
        invocation: Invocation,
        job: Callable[[Scope, Thread], Awaitable[T]],
        thread_ids: list[str] | None = None,
        idle_since: datetime | None = None,
    ) -> None:
        self.done = 0
        self._failures: list[Failure] = []
        self._invocation, self._job = invocation, job
        self._thread_ids, self._idle_since = dict.fromkeys(thread_ids or ()), idle_since

    async def results(self, label: str) -> AsyncIterator[T]:
        scope = self._invocation.saver.scope
        await directory.check_tenant_exists(scope)
        total = len(self._thread_ids) or await locking.count(
            scope.database, self._invocation.tenant, self._idle_since
        )
        async for thread in tracked(self._threads(scope), label, total):
            try:
                if self._thread_ids and not await locking.exists(scope, thread):
                    raise CheckpointRemovedError("There is no such thread.")
                yield await self._job(replace(scope, tenant=thread.tenant), thread)
                self.done += 1
            except (CheckpointRemovedError, DamagedDataError, DecodingError) as error:
                self._failures.append(Failure(thread.tenant or None, thread.id, str(error)))

    def finish(self, totals: dict[str, object]) -> int:
        return finish(self._invocation, {"threads": self.done, **totals}, self._failures)

    async def _threads(self, scope: Scope) -> AsyncIterator[Thread]:
        for thread_id in self._thread_ids:
            yield scope.thread(thread_id)
        if not self._thread_ids:
            pages = locking.scan(scope.database, self._invocation.tenant, self._idle_since)
            async for page in pages:
                for row in page:
                    yield locking.of_row(row)


def finish(invocation: Invocation, totals: dict[str, object], failures: list[Failure]) -> int:
    """Print the failures, and return the exit code."""
    invocation.output.data(totals | {"failed": failures})
    rows = ((each.tenant, each.thread_id, each.error) for each in failures)
    invocation.output.table("Failed", ("Tenant", "Thread", "Why"), rows)
    return FOUND_PROBLEMS if failures else 0
