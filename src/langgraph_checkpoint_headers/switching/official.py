"""The official saver's tables, read and written as bytes. No user object is made here."""

import asyncio
import re
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Sequence,
)
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import msgspec

from ..errors import SchemaError
from ..paging import pages
from ..postgres import schema
from ..postgres.arguments import as_json
from ..postgres.connection import open_pool
from ..postgres.database import DEFAULT_DEADLINE, Database
from ..postgres.statements import statement
from ..storage.pending_writes import Slot
from .official_rows import CheckpointKey, Contents, Indexed, SlotKey, Stored, StoredWrite

RunSql = Callable[..., Awaitable[Sequence[Any]]]

_THREADS_PER_PAGE = 500
_ROWS_PER_PAGE = 500
# Extra seconds for a statement, since the official tables can be far slower to read than ours.
_ALLOWANCE = 600


class Official:
    def __init__(self, run: RunSql) -> None:
        self.run = run

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, conn_string: str, retry_deadline: float = DEFAULT_DEADLINE
    ) -> AsyncGenerator[Official]:
        async with open_pool(conn_string, 0, {}) as pool:
            database = Database(pool, schema.DEFAULT, retry_deadline)
            official = cls(lambda *args: database.fetch_sql(*args, allowance=_ALLOWANCE))
            columns = {name for [name] in await official.fetch("official_columns")}
            if not columns:
                raise SchemaError(
                    "That database does not have the tables of langgraph-checkpoint-postgres. Its "
                    "saver's setup() makes them. If they are in a schema of their own, add "
                    "?options=-csearch_path=NAME to the URL."
                )
            if "task_path" not in columns:
                raise SchemaError(
                    "Those tables were made by an old langgraph-checkpoint-postgres, and lack the "
                    "column task_path. Upgrade that package, and call its saver's setup() once."
                )
            yield official

    @classmethod
    def of_saver(cls, saver: Any) -> Official:
        """Share the saver's own connection, whose password cannot always be read back."""

        async def run_async(sql: str, *args: object) -> Sequence[Any]:
            async with saver._cursor(pipeline=bool(saver.pipe)) as cursor:
                cursor.row_factory = lambda _: tuple
                await cursor.execute(*_for_psycopg(sql, args))
                return await cursor.fetchall() if _returns_rows(sql) else ()

        def run_sync(sql: str, *args: object) -> Sequence[Any]:
            with saver._cursor(pipeline=bool(saver.pipe)) as cursor:
                cursor.row_factory = lambda _: tuple
                cursor.execute(*_for_psycopg(sql, args))
                return cursor.fetchall() if _returns_rows(sql) else ()

        if is_async(saver):
            return cls(run_async)
        return cls(lambda *args: asyncio.to_thread(run_sync, *args))

    async def fetch(self, name: str, /, **arguments: object) -> Sequence[Any]:
        return await self.run(*statement(name).bind(**arguments))

    async def delete(self, thread_id: str) -> None:
        await self.fetch("official_delete", thread_id=thread_id)

    async def thread_id_pages(self) -> AsyncIterator[list[str]]:
        after = None
        while page := await self.fetch("official_threads", after=after, limit=_THREADS_PER_PAGE):
            yield [thread_id for [thread_id] in page]
            [after] = page[-1]

    async def sizes(self, thread_ids: Iterable[str]) -> dict[str, int]:
        return dict(
            map(tuple, await self.fetch("official_sizes", thread_ids=_as_array(thread_ids)))
        )

    async def tenants(self, thread_ids: Iterable[str], key: str) -> dict[str, set[str]]:
        """For each thread that has a checkpoint, the values that its metadata has for the key."""
        found: dict[str, set[str]] = {}
        for thread_id, name in await self.fetch(
            "official_tenants", thread_ids=_as_array(thread_ids), key=key
        ):
            found.setdefault(thread_id, set()).update({name} - {None})
        return found

    async def read(self, thread_ids: Collection[str], *, with_values: bool) -> dict[str, Contents]:
        """Read threads with one query. Ask for the values only if they will fit in memory."""
        rows = defaultdict(list)
        if thread_ids:
            for row in await self.fetch(
                "official_rows", thread_ids=_as_array(thread_ids), with_values=int(with_values)
            ):
                rows[row[0]].append(row)
        return {thread_id: Contents(rows[thread_id], with_values) for thread_id in thread_ids}

    async def contents(self, thread_id: str) -> Contents:
        return (await self.read([thread_id], with_values=False))[thread_id]

    async def checkpoints(
        self, thread_id: str, wanted: dict[CheckpointKey, Indexed]
    ) -> AsyncIterator[list[Stored]]:
        """Those that are still there, in order, a bounded amount at a time."""
        for page in pages(wanted, lambda key: wanted[key].size, _ROWS_PER_PAGE):
            found, blobs = {}, {}
            for text, data in await self.fetch(
                "official_checkpoints", thread_id=thread_id, wanted=as_json(page)
            ):
                if data is None:
                    ns, checkpoint_id, *rest = msgspec.json.decode(text)
                    found[ns, checkpoint_id] = rest
                else:
                    ns, channel, version, tag = msgspec.json.decode(text)
                    blobs[ns, channel, version] = tag, data
            stored = []
            for key in filter(found.__contains__, page):
                parent_id, checkpoint, metadata, versions = found[key]
                own = {name: blobs[key[0], name, v] for name, v in (versions or {}).items()}
                stored.append(Stored(key, parent_id, checkpoint, metadata, own))
            yield stored

    async def writes(
        self, thread_id: str, sizes: dict[SlotKey, int]
    ) -> AsyncIterator[list[StoredWrite]]:
        for page in pages(sizes, sizes.__getitem__, _ROWS_PER_PAGE):
            found = await self.fetch("official_writes", thread_id=thread_id, wanted=as_json(page))
            yield [
                StoredWrite((ns, checkpoint_id), task_id, task_path, Slot(*slot))
                for ns, checkpoint_id, task_id, task_path, *slot in found
            ]


class ReadAhead(Official):
    """Answers from what was read of some threads, and queries only for values that it lacks."""

    def __init__(self, official: Official, threads: dict[str, Contents]) -> None:
        super().__init__(official.run)
        self._threads = threads

    async def contents(self, thread_id: str) -> Contents:
        return self._threads[thread_id]

    async def checkpoints(
        self, thread_id: str, wanted: dict[CheckpointKey, Indexed]
    ) -> AsyncIterator[list[Stored]]:
        if held := self._threads[thread_id].checkpoints:
            yield [held[key] for key in wanted]
        else:
            async for page in super().checkpoints(thread_id, wanted):
                yield page

    async def writes(
        self, thread_id: str, sizes: dict[SlotKey, int]
    ) -> AsyncIterator[list[StoredWrite]]:
        if held := self._threads[thread_id].writes:
            yield [held[key] for key in sizes]
        else:
            async for page in super().writes(thread_id, sizes):
                yield page


def _as_array(texts: Iterable[str]) -> str:
    """A PostgreSQL array literal. Unlike JSON, it lets the planner see how many ids there are."""
    quoted = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
    return "{" + ",".join(f'"{text}"' for text in quoted) + "}"


def is_async(saver: Any) -> bool:
    return hasattr(saver, "loop")


def _for_psycopg(sql: str, args: Sequence[object]) -> tuple[str, dict[str, object]]:
    return re.sub(r"\$(\d+)", r"%(\1)s", sql), {str(n): arg for n, arg in enumerate(args, 1)}


@cache
def _returns_rows(sql: str) -> bool:
    # In a pipeline, the cursor cannot say so until the statement has been answered.
    return "INSERT INTO" not in sql and "DELETE FROM" not in sql
