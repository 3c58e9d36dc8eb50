"""Searches, and lists of namespaces.

A search first goes with those of other callers, where it may read only a few items. One that needs
more goes on alone. If too few of its first rows match, it reads on through a cursor.
"""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from langgraph.store.base import ListNamespacesOp, SearchItem, SearchOp
from msgspec import Struct

from ..errors import InvalidInputError
from ..paging import Pacer
from ..postgres.database import Row, Transaction
from ..postgres.statements import Statement
from ..scope import Scope
from . import filters, rows, together
from .rows import Name, Namespace
from .vectors import Index

# The most items under a prefix for its search to go with others.
_SMALL = 1_000
# Up to this many vectors under a prefix, all are compared. An approximate index looks only at the
# nearest of the whole table, among which a small namespace may have none.
_EXACT_UP_TO = 10_000
_MOST_FROM_INDEX = 10_000
_ROWS_PER_FETCH = 100
# Seconds. A search of many items may be silent for longer than an agent's other calls.
_ALLOWANCE = 120
_NO_LIMIT = 2**62


class _Asked(Struct, gc=False):
    """A search, as the statement `search_small` takes it."""

    low: str
    high: str
    sieve: str | None
    skip: int
    take: int
    query: str | None


class Search:
    query: str | None = None
    """The query's vector, once it is embedded."""

    def __init__(self, scope: Scope, index: Index | None, op: SearchOp) -> None:
        op = _with_page(op)
        self._filter: dict[str, Any] = {}
        if op.filter is not None:
            if isinstance(op.filter, dict):
                rows.check_depth("A filter", op.filter)
            filters.check(op.filter)
            self._filter = dict(op.filter)
        self._scope, self._op = scope, op
        self._index = index if op.query else None
        low, high = self._bounds = rows.bounds(op.namespace_prefix)
        self._prefix: dict[str, Any] = {"tenant": scope.tenant, "low": low, "high": high}
        self._sieve = filters.sieve_of(self._filter)
        # With a filter, only Python knows which rows count towards the offset.
        self._skip = 0 if self._filter else op.offset
        self._wanted = op.offset + op.limit - self._skip
        if self._filter and (self._sieve is None or scope.codec.cipher):
            self._wanted = max(self._wanted, _ROWS_PER_FETCH)  # No row is sieved out.
        self._start(op.offset - self._skip)

    def _start(self, to_skip: int) -> None:
        self.items: list[SearchItem] = []
        self.mortal: list[Name] = []
        """Those of the items that have a time to live."""
        self._to_skip = to_skip
        self._seen: set[Name] | None = None

    async def run(self) -> None:
        if not self._op.limit or await self._search_small():
            return
        database = self._scope.database
        if self._index and self._index.is_approximate:
            is_large = bool(
                await database.fetch("has_more_vectors", **self._prefix, count=_EXACT_UP_TO)
            )
            if is_large and await database.transact(partial(self._search_by_index, self._index)):
                return
        await database.transact(self._search_large)

    async def _search_small(self) -> bool:
        """Return whether that settled it."""
        if self._skip + self._wanted > _SMALL:
            return False
        asked = _Asked(*self._bounds, self._sieve, self._skip, self._wanted, self.query)
        [found] = await together.send(
            self._scope, self._statement("search_small"), [asked], len(self.query or "")
        )
        if found and found[0]["is_large"]:
            return False
        return await self._take(found) or len(found) < self._wanted

    async def _search_large(self, transaction: Transaction) -> None:
        def up_to(limit: int | None) -> tuple[Any, ...]:
            return self._statement("search_large").bind(
                **self._prefix, sieve=self._sieve, query=self.query, skip=self._skip, limit=limit
            )

        if self._wanted <= _SMALL:
            # To keep the first few rows costs far less than to sort them all for a cursor.
            self._start(self._op.offset - self._skip)
            found = await transaction.fetch_sql(*up_to(self._wanted))
            if await self._take(found) or len(found) < self._wanted:
                return
        self._start(self._op.offset - self._skip)
        await self._read(transaction, *up_to(None if self._filter else self._op.limit))

    async def _search_by_index(self, index: Index, transaction: Transaction) -> bool:
        """Return whether the index had enough to fill the page."""
        self._start(self._op.offset)
        self._seen = set()
        await transaction.fetch("widen_index_search")
        bound = self._scope.database.statement(
            "search_by_index", type=index.sql_type, operator=index.operator, most=_MOST_FROM_INDEX
        ).bind(**self._prefix, sieve=self._sieve, query=self.query)
        return await self._read(transaction, *bound, rows_per_fetch=min(self._op.limit * 2, 100))

    def _statement(self, name: str) -> Statement:
        parts = {"item_distance": "NULL::float8", "query_type": "text"}
        if self._index:
            parts = {"distance": self._index.exact_distance, "query_type": "vector"}
        return self._scope.database.statement(name, most=_SMALL, **parts)

    async def _read(
        self,
        transaction: Transaction,
        sql: str,
        *values: object,
        rows_per_fetch: int = _ROWS_PER_FETCH,
    ) -> bool:
        """Take rows until the page is full, and return whether it is."""
        declare = f"DECLARE found NO SCROLL CURSOR FOR {sql}"
        await transaction.fetch_sql(declare, *values)
        while found := await transaction.fetch_sql(f"FETCH {rows_per_fetch} FROM found"):
            if await self._take(found):
                return True
        return False

    async def _take(self, found: Iterable[Row]) -> bool:
        """Add the rows that match to the page, and return whether it is full."""
        pacer = Pacer()
        for row in found:
            if self._seen is not None:
                if rows.name_of(row) in self._seen:
                    continue
                self._seen.add(rows.name_of(row))
            await pacer.spend(len(row["value"]))
            value = rows.value_of(self._scope.codec, row)
            if self._filter and not filters.matches(value, self._filter):
                continue
            if self._to_skip:
                self._to_skip -= 1
                continue
            score = self._index.score_of(row["distance"]) if self._index else None
            namespace, times = rows.split(row["namespace"]), (row["created_at"], row["updated_at"])
            self.items.append(SearchItem(namespace, row["key"], value, *times, score))
            if row["ttl"] is not None:
                self.mortal.append(rows.name_of(row))
            if len(self.items) == self._op.limit:
                return True
        return False


class Listing:
    """A list of namespaces. A label `*` in a condition stands for any one label."""

    def __init__(self, scope: Scope, op: ListNamespacesOp) -> None:
        op = _with_page(op)
        _check_counts(max_depth=op.max_depth or 0)
        known: Namespace = ()
        patterns = []
        for match_type, path in op.match_conditions or ():
            rows.join(path)
            labels = "".join(("[^.]+" if each == "*" else re.escape(each)) + r"\." for each in path)
            if match_type == "prefix":
                patterns.append(rf"^\.{labels}")
                known = tuple(path[: (*path, "*").index("*")])
            elif match_type == "suffix":
                patterns.append(rf"\.{labels}$")
            else:
                raise InvalidInputError(f'match_type is "prefix" or "suffix", not {match_type!r}.')
        self._scope = scope
        low, high = rows.bounds(known)
        self._depth = op.max_depth
        self._page: dict[str, Any] = {
            "tenant": scope.tenant,
            "low": low,
            "high": high,
            "patterns": patterns,
            "skip": op.offset,
            "limit": op.limit,
        }

    async def run(self) -> list[Namespace]:
        fetch = partial(self._scope.database.fetch, allowance=_ALLOWANCE)
        if self._depth is None:
            found = await fetch("list_namespaces", **self._page)
        else:
            found = await fetch("list_namespaces_to_depth", **self._page, depth=self._depth)
        return [tuple(name.split(".")) if name else () for [name] in found]


def _with_page[Op: (SearchOp, ListNamespacesOp)](op: Op) -> Op:
    """As in the official store, None is no limit, and no offset."""
    if op.limit is None or op.offset is None:
        op = op._replace(limit=_NO_LIMIT if op.limit is None else op.limit, offset=op.offset or 0)
    _check_counts(limit=op.limit, offset=op.offset)
    return op


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 0:
            raise InvalidInputError(f"{name} must be a whole number of 0 or more, not {count!r}.")
