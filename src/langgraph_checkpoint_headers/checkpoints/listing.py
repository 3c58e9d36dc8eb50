"""History, page by page. No connection is held between pages."""

import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, cast

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from msgspec import Struct

from ..errors import InputTypeError, InvalidInputError
from ..keys import (
    ROOT_KEY,
    Address,
    Thread,
    checkpoint_id_of,
    configurable_of,
    make_config,
    namespace_key,
)
from ..paging import PAGE_BYTES, Pacer, pages
from ..postgres.arguments import as_json
from ..postgres.database import Queryable
from ..reading import read_reply
from ..reading.read_reply import ReadReply
from ..scope import Scope
from ..storage import headers, metadata
from ..storage.headers import Header
from ..storage.values import Value
from . import get
from .get import Loaded

_HEADERS_PER_PAGE = 250
# A page across threads or many namespaces looks at all of them, so there should be few such pages.
_HEADERS_PER_SCAN = 2_000
_LARGEST_PAGE = 16_000
_CHECKPOINTS_PER_PAGE = 100

_Place = tuple[str | None, int | None, str | None]


class CheckpointHeader(Struct, frozen=True):
    """A checkpoint without its values.

    Attributes:
        config: Names the checkpoint, for `aget_tuple` or `graph.aget_state`.
        parent_config: Names the one before it, if that is stored.
        metadata: As it was put.
        created_at: When it was first stored, by the server's clock.
    """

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
    reply: ReadReply | None = None
    """Set if it holds the values."""


def check_limit(limit: int | None) -> float:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise InvalidInputError(f"limit must be a whole number, 0 or more, not {limit!r}.")
    return float("inf") if limit is None else limit


def _id_before(before: RunnableConfig) -> str:
    """Without an id the first page would come again, and a loop over pages would never end."""
    with suppress(InputTypeError):
        if checkpoint_id := checkpoint_id_of(before):
            return checkpoint_id
    raise InvalidInputError(
        "before must be the config of a listed checkpoint, such as "
        '{"configurable": {"checkpoint_id": "..."}}. For the first page, pass None.'
    )


async def header_pages(
    scope: Scope, query: Query, *, with_removed: bool = False, wants_values: bool = False
) -> AsyncIterator[list[Listed]]:
    """Greatest id first, across every namespace and thread that the query covers."""
    config: RunnableConfig = {} if query.config is None else query.config
    given = configurable_of(config)
    thread = await scope.caught_up(given["thread_id"]) if "thread_id" in given else None
    ns_key = None
    if given.get("checkpoint_ns") is not None:
        ns_key = namespace_key(given["checkpoint_ns"])
    checkpoint_id, wanted = checkpoint_id_of(config), metadata.filter_json(query.filter)
    before = None if query.before is None else _id_before(query.before)
    database = scope.database

    async def of_thread(thread: Thread, after: _Place, size: int) -> list[Listed]:
        request = {"limit": size, "with_removed": with_removed, "before": before}
        optional = {
            "filter": wanted and msgspec.Raw(wanted),
            "after": after[0] and after,
            "room": wants_values and size <= _CHECKPOINTS_PER_PAGE and PAGE_BYTES,
        }
        described = as_json(request | {key: each for key, each in optional.items() if each})
        fetched = await database.fetch(
            "read",
            thread_key=thread.key,
            reader="checkpoints",
            ns_key=ns_key,
            checkpoint_id=checkpoint_id,
            request=described,
        )
        found = ReadReply(thread, fetched, scope.codec.cipher)
        page = [Listed(thread, each, found if found.has_values else None) for each in found.headers]
        return sorted(page, key=_place, reverse=True)

    async def of_all(after: _Place, size: int) -> list[Listed]:
        found = await database.fetch_patiently(
            "list_all_headers",
            ns_key=ns_key,
            checkpoint_id=checkpoint_id,
            before=before,
            filter=wanted,
            after_id=after[0],
            after_ns_key=after[1],
            after_thread_key=after[2],
            limit=size,
            tenant=scope.tenant,
        )
        page = []
        for thread_id, info, body in found:
            owner = scope.thread(thread_id)
            page.append(Listed(owner, read_reply.decode_header(owner, info, body)))
        return page

    left = check_limit(query.limit)
    after: _Place = None, None, None
    most = _CHECKPOINTS_PER_PAGE if wants_values else _HEADERS_PER_PAGE
    most = most if thread else _HEADERS_PER_SCAN
    while left > 0:
        size = int(min(left, most))
        page = await (of_thread(thread, after, size) if thread else of_all(after, size))
        if page:
            yield page
        if len(page) < size:
            return
        left -= size
        after = _place(page[-1])
        if not thread or len({each.header.ns_key for each in page}) > 1:
            most = min(2 * most, _LARGEST_PAGE)


def _place(listed: Listed) -> tuple[str, int, str]:
    return listed.header.id, listed.header.ns_key, listed.thread.key


async def list_headers(scope: Scope, query: Query) -> AsyncIterator[CheckpointHeader]:
    async for page in header_pages(scope, query):
        for each in page:
            header, thread_id = each.header, each.thread.id
            with read_reply.Reading(read_reply.address_of(each.thread, header), "the metadata"):
                _, given = headers.decode_body(header.body, scope.codec)
            parent_config = make_config(thread_id, header.namespace, header.parent_id)
            assert header.created_at is not None
            yield CheckpointHeader(
                make_config(thread_id, header.namespace, header.id),
                parent_config if header.parent_id else None,
                given,
                header.created_at.astimezone(UTC),
            )


async def list_checkpoints(scope: Scope, query: Query) -> AsyncIterator[CheckpointTuple]:
    pacer = Pacer()
    async for page in header_pages(scope, query, wants_values=True):
        async for loaded in _load_page(scope, page):
            if loaded.header.serves is None:  # Else it was pruned since it was listed.
                await pacer.spend(loaded.header.size)
                yield get.to_tuple(loaded, scope.codec)


async def _load_page(scope: Scope, page: list[Listed]) -> AsyncIterator[Loaded]:
    if found := page[0].reply:
        for loaded in _rebuild(found, [each.header for each in page]):
            yield loaded
        return
    database = scope.database
    for thread, listed in groupby(page, lambda each: each.thread):
        async for loaded in load_all(scope, database, thread, [each.header for each in listed]):
            yield loaded


async def load_all(
    scope: Scope, session: Queryable, thread: Thread, wanted: Sequence[Header]
) -> AsyncIterator[Loaded]:
    """Fetch the bytes of those that are still stored, in order, a bounded amount at a time."""
    for page in pages(wanted, lambda header: header.size, _CHECKPOINTS_PER_PAGE):
        request = {"checkpoints": [(each.ns_key, each.id) for each in page], "room": sys.maxsize}
        anywhere = Address(thread, "", ROOT_KEY, None)
        found = await read_reply.read(session, scope.codec.cipher, "checkpoints", anywhere, request)
        for loaded in _rebuild(found, found.headers):
            yield loaded
        del found


def _rebuild(found: ReadReply, wanted: Sequence[Header]) -> Iterator[Loaded]:
    rebuilt = found.channels([(header, header.manifest) for header in wanted])
    for header, channels in zip(wanted, rebuilt, strict=True):
        yield Loaded(
            header, {name: cast(Value, held.value) for name, held in channels.items()}, found
        )
