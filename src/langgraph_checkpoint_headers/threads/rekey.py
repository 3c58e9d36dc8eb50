"""Writes all of a thread's state again, under the cipher's current key."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ..keys import Address, Thread
from ..old_formats import METADATA_WRITES
from ..postgres.arguments import Payload, as_json, as_texts
from ..postgres.database import Transaction
from ..reading.read_reply import Reading
from ..scope import Scope
from ..storage import envelope, headers
from ..storage.headers import Header
from ..storage.values import Codec, Value
from . import locking, rewrite
from .locking import Locked


async def rekey(
    scope: Scope, thread: Thread, *, include_clear: bool = False, dry_run: bool = False
) -> bool:
    """Return False if the thread was left as it is, because all of it is in clear.

    Such a thread may belong to an application that has no key, and could not read it afterwards.
    """

    async def attempt(transaction: Transaction) -> bool:
        locked = await locking.lock(scope, transaction, thread)
        if locked is None:
            return True
        if not include_clear and not (await locked.fetch("is_encrypted"))[0][0]:
            return False
        moving = rewrite.Regrouping(locked, partial(_hide_writes, codec=scope.codec))
        await move_all(locked, moving)
        await locked.fetch("unlist_metadata_writes")
        await rewrite_transcripts(locked)
        await locked.refresh(last_chain=moving.last_chain)
        return True

    return await scope.database.transact(attempt, read_only=dry_run)


async def move_all(locked: Locked, moving: rewrite.Regrouping) -> None:
    """Store every checkpoint and pending write again, and delete the blobs that held them."""
    writes = [row async for row in rewrite.linked_writes_of(locked)]
    await moving.move(await rewrite.headers_of(locked), writes)
    await locked.fetch("delete_other_groups", staying_groups=as_texts([moving.group_id]))


def _hide_writes(
    header: Header, values: dict[str, Value], codec: Codec
) -> tuple[Header, dict[str, Value]]:
    """An import by the first release left nodes' output in the metadata, and so in clear."""
    metadata = headers.decode_body(header.body)[1]
    if "writes" not in metadata:
        return header, values
    if header.serves is None:
        values = values | {METADATA_WRITES: codec.dump("writes", metadata["writes"])}
    return replace(header, body=headers.edit_metadata(header.body, {}, ["writes"])), values


async def rewrite_transcripts(
    locked: Locked, change: Callable[[bytes], bytes] = lambda entry: entry
) -> None:
    cipher = locked.scope.codec.cipher
    for ns_key, name, _, _ in await locked.fetch("transcript_forks"):
        payload = Payload()
        with Reading(Address(locked.thread, "", ns_key, None), f"transcript {name!r}"):
            described = {
                seq: payload.add(envelope.seal(change(envelope.unseal(data, cipher)), cipher))
                for seq, data in await locked.fetch(
                    "read_entries", ns_key=ns_key, transcript_id=name
                )
            }
        await locked.fetch(
            "replace_entries",
            ns_key=ns_key,
            transcript_id=name,
            changes=as_json(described),
            payload=payload.joined(),
        )
