"""One call of `batch`. Its reads see what was there before it, and its puts are stored together."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

from ..errors import InputTypeError, InvalidInputError
from ..limits import check_size
from ..paging import in_thread_if_heavy
from ..scope import Scope
from . import rows, together
from .rows import Change, Name
from .search import Listing, Search
from .vectors import Index

_LOCK_ORDER = attrgetter("namespace", "key")
_READS = {GetOp: "store.get", SearchOp: "store.search", ListNamespacesOp: "store.list_namespaces"}


class Batch:
    """All that can be refused is refused here, before a call joins those of other callers."""

    def __init__(self, scope: Scope, index: Index | None, ops: Iterable[Op]) -> None:
        self._scope, self._index = scope, index
        self._reads: list[tuple[int, Any, tuple[Any, ...]]] = []
        self._changes: list[Change] = []
        self._texts: list[tuple[Change, str]] = []
        self._queries: list[tuple[Search, str]] = []
        self._results: list[Result] = []
        puts: dict[Name, PutOp] = {}
        for place, op in enumerate(ops):
            validate_op_namespace(op)
            self._results.append(None)
            if isinstance(op, PutOp):
                _check_writable(op)
                puts[Name.of(op.namespace, op.key)] = op
            elif isinstance(op, GetOp):
                name = Name.of(op.namespace, op.key)
                self._reads.append((place, self._get, (name, op.refresh_ttl)))
            elif isinstance(op, SearchOp):
                search = Search(scope, index, op)
                self._reads.append((place, self._search, (search, op.refresh_ttl)))
                if index and op.query:
                    self._queries.append((search, op.query))
            elif isinstance(op, ListNamespacesOp):
                self._reads.append((place, Listing(scope, op).run, ()))
            else:
                raise InputTypeError(f"A store has no operation {type(op).__name__}.")
        for name, put in puts.items():
            self._changes.append(change := rows.change_of(scope.codec, name, put.value, put.ttl))
            for field, text in index.texts_of(put) if index else ():
                change.fields.append(field)
                self._texts.append((change, text))

    @property
    def has_texts(self) -> bool:
        return bool(self._texts or self._queries)

    def embed(self, model: Embeddings) -> None:
        texts, queries = self._to_embed()
        vectors = model.embed_documents(texts) if texts else []
        self._set_vectors(texts, vectors, [model.embed_query(query) for query in queries])

    async def aembed(self, model: Embeddings) -> None:
        texts, queries = self._to_embed()
        vectors = await model.aembed_documents(texts) if texts else []
        self._set_vectors(texts, vectors, await _all([model.aembed_query(q) for q in queries]))

    def _to_embed(self) -> tuple[list[str], list[str]]:
        texts = list(dict.fromkeys(text for _, text in self._texts))
        return texts, [query for _, query in self._queries]

    def _set_vectors(
        self, texts: list[str], vectors: list[list[float]], of_queries: list[list[float]]
    ) -> None:
        assert self._index is not None
        if len(vectors) != len(texts):
            raise InvalidInputError(f"`embed` gave {len(vectors)} vectors for {len(texts)} texts.")
        by_text = dict(zip(texts, map(self._index.as_text, vectors), strict=True))
        for change, text in self._texts:
            change.vectors.append(by_text[text])
        for (search, _), vector in zip(self._queries, of_queries, strict=True):
            search.query = self._index.as_text(vector)

    async def run(self) -> list[Result]:
        if self._index and self.has_texts:
            await self._index.check_set_up(self._scope.database)
        if self._reads:
            found = await _all([read(*arguments) for _, read, arguments in self._reads])
            for (place, _, _), result in zip(self._reads, found, strict=True):
                self._results[place] = result
        if self._changes:
            await write(self._scope, self._changes)
        return self._results

    async def _get(self, name: Name, refreshes: bool) -> Item | None:
        scope = self._scope
        [found] = await together.send(scope, scope.database.statement("get_memories"), [name])
        if not found:
            return None
        [row] = found
        if refreshes and row["ttl"] is not None:
            await self._refresh([name])
        return await in_thread_if_heavy(len(row["value"]), lambda: rows.item_of(scope.codec, row))

    async def _search(self, search: Search, refreshes: bool) -> list[SearchItem]:
        await search.run()
        if refreshes and search.mortal:
            await self._refresh(search.mortal)
        return search.items

    async def _refresh(self, names: list[Name]) -> None:
        await together.send(self._scope, self._scope.database.statement("refresh_memories"), names)


def _check_writable(op: PutOp) -> None:
    """As LangGraph's `put` does. What an import brought to such a namespace can be deleted."""
    if op.value is not None and (not op.namespace or op.namespace[0] == "langgraph"):
        raise InvalidNamespaceError(
            f'A namespace needs a first label, other than "langgraph". Got: {op.namespace!r}'
        )


def name_of_call(ops: Sequence[Op]) -> str:
    """The store's method that makes these operations, for telemetry."""
    if len(ops) != 1:
        return "store.batch"
    if isinstance(ops[0], PutOp):
        return "store.delete" if ops[0].value is None else "store.put"
    return _READS.get(type(ops[0]), "store.batch")


def write(scope: Scope, changes: Sequence[Change]) -> Awaitable[object]:
    """Store all or none."""
    size = 0
    for change in changes:
        size += len(change.value or b"") + sum(map(len, change.vectors))
    check_size("A batch of memories", size, rows.MAX_BATCH_BYTES)
    return together.send(
        scope, scope.database.statement("write_memories"), changes, size, order=_LOCK_ORDER
    )


async def _all(calls: list[Any]) -> list[Any]:
    """As `gather`, which would make a task even for the one call that most batches have."""
    return await asyncio.gather(*calls) if calls[1:] else [await call for call in calls]
