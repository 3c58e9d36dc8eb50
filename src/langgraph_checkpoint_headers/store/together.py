"""Sends the calls that many callers make at one moment as one statement."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from ..background import start_task
from ..errors import DatabaseError, DatabaseUnavailableError
from ..limits import MIB
from ..postgres.connection import MAY_BE_PREPARED
from ..postgres.database import Database, Row
from ..postgres.statements import Statement
from ..scope import Scope

# Calls gather while a statement of their kind is in flight, but no longer than this. So a slow
# statement does not hold up those behind it.
_LONGEST_WAIT_SECONDS = 0.01
# With more callers than this, the server works on one group while Python prepares the next.
_MOST_CALLS = 32
_MOST_BYTES = MIB
_SLOWEST_BYTES_PER_SECOND = 4 * MIB

_Kind = tuple[Database, str, Statement]
"""A database, a tenant and a statement."""


class _Call(Struct):
    parts: Sequence[Any]
    answer: asyncio.Future[list[list[Row]]]


class _Group:
    """Calls of one kind that will go together."""

    def __init__(self, kind: _Kind, order: Callable[[Any], Any] | None) -> None:
        self.calls: list[_Call] = []
        self.size = 0
        self.is_open = True
        self._kind, self._order = kind, order
        self.is_answered = asyncio.Event()
        self.sender = start_task(self._send_after(_latest.get(kind)))
        self.sender.add_done_callback(self._forget)
        _latest[kind] = self

    async def _send_after(self, earlier: _Group | None) -> None:
        if earlier is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                    await earlier.is_answered.wait()
            del earlier  # Or under steady load each group would keep all before it.
        self.is_open = False
        await self._send([call for call in self.calls if not call.answer.done()])

    def _forget(self, _: object) -> None:
        if _latest.get(self._kind) is self:
            del _latest[self._kind]
        for call in self.calls:
            call.answer.cancel()  # This does something only if the loop is shutting down.

    async def _send(self, calls: list[_Call]) -> None:
        try:
            answers = iter(await self._fetch([part for call in calls for part in call.parts]))
        except Exception as error:
            is_refusal = isinstance(error, DatabaseError) and not isinstance(
                error, DatabaseUnavailableError
            )
            for call in calls:
                if is_refusal and len(calls) > 1:  # The one at fault fails alone.
                    await self._send([call])
                elif not call.answer.done():
                    call.answer.set_exception(error)
            return
        finally:
            self.is_answered.set()  # Before the callers wake, so that the next group is sent first.
        for call in calls:
            own = [next(answers) for _ in call.parts]
            if not call.answer.done():
                call.answer.set_result(own)

    async def _fetch(self, parts: list[Any]) -> list[list[Row]]:
        database, tenant, statement = self._kind
        text = msgspec.json.encode(sorted(parts, key=self._order) if self._order else parts)
        allowance = len(text) / _SLOWEST_BYTES_PER_SECOND
        answers: list[list[Row]] = [[] for _ in parts]
        if parts:
            sql, *values = statement.bind(tenant=tenant, calls=text.decode())
            arguments = sql + MAY_BE_PREPARED, *values
            for row in await database.fetch_sql(*arguments, allowance=allowance, needs_schema=True):
                answers[row[0] - 1].append(row)
        return answers


# Here and not on a store, so that stores which are made for each request share their statements.
_latest: dict[_Kind, _Group] = {}


def send(
    scope: Scope,
    statement: Statement,
    parts: Sequence[Any],
    size: int = 0,
    order: Callable[[Any], Any] | None = None,
) -> asyncio.Future[list[list[Row]]]:
    """Run it on the tenant and a JSON array that holds `parts`, and give each part's rows.

    One call's parts are never split. With `order`, all parts are sorted, and rows mean nothing.
    """
    database = scope.database
    database.check_usable()
    kind = database, scope.tenant, statement
    group = _latest.get(kind)
    if (
        group is None
        or not group.is_open
        or len(group.calls) == _MOST_CALLS
        or group.size + size > _MOST_BYTES
    ):
        group = _Group(kind, order)
    call = _Call(parts, database.loop.create_future())
    group.calls.append(call)
    group.size += size
    return call.answer
