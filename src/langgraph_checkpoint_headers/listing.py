"""History, page by page. No connection is held between pages."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from msgspec import Struct

from . import headers, metadata, reads, rows
from .database import Session
from .errors import InvalidInputError
from .headers import Header
from .keys import Thread, checkpoint_id_of, make_config, namespace_key
from .reads import Loaded
from .store import Scope
from .workload import pages

_HEADERS_PER_PAGE = 250
# Across threads each page sorts all that match, so there should be few.
_HEADERS_PER_SCAN = 2_000
_CHECKPOINTS_PER_PAGE = 100

_decode_header = msgspec.json.Decoder(rows.HeaderInfo).decode


class CheckpointHeader(Struct, frozen=True):
    config: RunnableConfig
    parent_config: RunnableConfig | None
    metadata: dict[str, Any]
    created_at: datetime


class Query(Struct, frozen=True):
    config: RunnableConfig | None
    filter: dict[str, Any] | None = None
    before: RunnableConfig | None = None
    limit: int | None = None


class Listed(Struct, frozen=True):
    thread: Thread
    header: Header
    created_at: datetime


def check_limit(limit: int | None) -> float:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise InvalidInputError(f"limit must be a whole number, 0 or more, not {limit!r}.")
    return float("inf") if limit is None else limit


async def header_pages(
    scope: Scope, session: Session, query: Query, *, with_removed: bool = False
) -> AsyncIterator[list[Listed]]:
    """Greatest id first, across every namespace and thread that the query covers."""
    config = query.config or {}
    given = config.get("configurable") or {}
    thread = scope.thread(given["thread_id"]) if "thread_id" in given else None
    ns_key = None
    if given.get("checkpoint_ns") is not None:
        ns_key = namespace_key(given["checkpoint_ns"])
    before = checkpoint_id_of(query.before) if query.before else None
    conditions = ns_key, checkpoint_id_of(config), before, metadata.filter_json(query.filter)
    left = check_limit(query.limit)
    after: tuple[object, ...] = (None, None, None)
    hints = scope.store.partition_hints
    while left > 0:
        size = int(min(left, _HEADERS_PER_PAGE if thread else _HEADERS_PER_SCAN))
        arguments = *conditions, *after, with_removed, size
        if thread is None:
            found = await session.fetch("list_all_headers", *arguments, scope.tenant)
        else:
            hint = hints.get(thread.key, -1)
            found = await session.fetch("list_thread_headers", *arguments, thread.key, hint)
            if found and found[0]["partition_key"] != hint:
                hints[thread.key] = found[0]["partition_key"]
                continue
        page = []
        for row in found:
            if row["info"] is not None:
                owner = thread or scope.thread(row["thread_id"])
                header = rows.open_header(owner, _decode_header(row["info"]), row["body"])
                hints[owner.key] = row["partition_key"]
                page.append(Listed(owner, header, row["created_at"]))
        if page:
            yield page
        if len(page) < size:
            return
        left -= size
        after = page[-1].header.id, page[-1].header.ns_key, page[-1].thread.key


async def list_headers(scope: Scope, query: Query) -> AsyncIterator[CheckpointHeader]:
    async for page in header_pages(scope, scope.store.database, query):
        for each in page:
            header, thread_id = each.header, each.thread.id
            with rows.Reading(rows.address_of(each.thread, header), "the metadata"):
                _, given = headers.decode_body(header.body, scope.codec)
            parent_config = make_config(thread_id, header.namespace, header.parent_id)
            yield CheckpointHeader(
                make_config(thread_id, header.namespace, header.id),
                parent_config if header.parent_id else None,
                given,
                each.created_at,
            )


async def list_checkpoints(scope: Scope, query: Query) -> AsyncIterator[CheckpointTuple]:
    database = scope.store.database
    async for page in header_pages(scope, database, query):
        for thread, listed in groupby(page, lambda each: each.thread):
            async for loaded in load_all(scope, database, thread, [each.header for each in listed]):
                if loaded.header.serves is None:  # Else it was pruned since it was listed.
                    yield reads.to_tuple(loaded, scope.codec)


async def load_all(
    scope: Scope, session: Session, thread: Thread, wanted: Sequence[Header]
) -> AsyncIterator[Loaded]:
    """Fetch the bytes of those that are still stored, in order, a bounded amount at a time."""
    for page in pages(wanted, lambda header: header.size, _CHECKPOINTS_PER_PAGE):
        ns_keys, ids = [str(header.ns_key) for header in page], [header.id for header in page]
        found = await rows.in_partition(scope, session, thread, "read_checkpoints", ns_keys, ids)
        states = found.states((header, header.manifest) for header in found.headers)
        for header, state in zip(found.headers, states, strict=True):
            yield Loaded(header, state, found)
        del found, states
