"""Checks that every checkpoint of a thread rebuilds. No user object is made here."""

from contextlib import suppress

from langgraph.checkpoint.serde.types import _TranscriptRef

from ..checkpoints import listing, transcripts
from ..checkpoints.listing import Query
from ..errors import CheckpointRemovedError
from ..keys import Thread
from ..reading import read_reply
from ..scope import Scope
from ..storage import headers


async def verify(scope: Scope, thread: Thread) -> int:
    """Return how many checkpoints it has, or raise for the first that is damaged."""
    with suppress(CheckpointRemovedError):  # A prune may have come between two reads.
        return await _verify(scope, thread)
    return await _verify(scope, thread)


async def _verify(scope: Scope, thread: Thread) -> int:
    database = scope.database
    query = Query({"configurable": {"thread_id": thread.id}})
    count = 0
    heads: dict[tuple[int, str], int] = {}
    stored, needed = set(), {}
    async for page in listing.header_pages(scope, query, with_removed=True):
        async for loaded in listing.load_all(scope, database, thread, [e.header for e in page]):
            header = loaded.header
            address = read_reply.address_of(thread, header)
            loaded.reply.task_writes(address)
            for link in header.manifest.values():
                name, head = link.pointer or ("", 0)
                if head > heads.get((header.ns_key, name), 0):
                    heads[header.ns_key, name] = head
                    await transcripts.read_values(scope, address, _TranscriptRef(name, head))
            stored.add((header.ns_key, header.id))
            fields, metadata = headers.decode_body(header.body)
            if header.parent_id and headers.channels_from_parent(fields, metadata, header.manifest):
                needed[header.ns_key, header.parent_id] = address
            count += header.serves is None
    for key in needed.keys() - stored:
        raise CheckpointRemovedError(
            f"Cannot rebuild the DeltaChannels of {needed[key]}: its parent is missing."
        )
    return count
