"""Transcripts: the append-only entries behind a `TranscriptChannel`."""

from collections.abc import Collection, Mapping

import msgspec
from langgraph.checkpoint.serde.types import (
    _Transcript,
    _TranscriptEntry,
    _TranscriptRef,
    _TranscriptWrite,
)

from ..errors import CheckpointRemovedError, InvalidInputError
from ..keys import Address
from ..limits import MAX_KEY_BYTES, check_text
from ..reading import read_reply
from ..scope import Scope
from ..storage import envelope
from ..storage.values import Codec, Value
from ..writing.calls import Append

_decode = msgspec.msgpack.Decoder(tuple[str, bytes]).decode


def serialize(
    given: Mapping[str, _TranscriptWrite | _TranscriptRef], changed: Collection[str], codec: Codec
) -> list[tuple[Append, list[Value]]]:
    """Check the rules that need no stored row, and serialize the new entries."""
    appends: dict[str, tuple[Append, list[Value]]] = {}
    for channel, value in given.items():
        write = value
        if not isinstance(write, _TranscriptWrite):
            write = _TranscriptWrite(value.transcript_id, value.head, value.head)
        name, base, head, entries, parent_id, fork_seq = write
        check_text("A transcript id", name, MAX_KEY_BYTES)
        rules = {
            "is written twice in one put": name in appends,
            "has entries on a channel that is not in new_versions": (
                entries and channel not in changed
            ),
            "needs parent_transcript_id and fork_seq together": (
                (parent_id is None) != (fork_seq is None)
            ),
            f"needs the entries {base + 1} to {head}, in order": not 0 <= base <= head
            or [entry.seq for entry in entries] != list(range(base + 1, head + 1)),
            "needs a message_id on every entry": not all(
                isinstance(entry.message_id, str) and entry.message_id for entry in entries
            ),
        }
        for rule, is_broken in rules.items():
            if is_broken:
                raise InvalidInputError(f"Transcript {name!r} {rule}.")
        ids = [entry.message_id for entry in entries]
        for message_id in ids:
            check_text("A message id", message_id)
        append = Append(channel, name, base, head, parent_id, fork_seq, channel not in changed, ids)
        appends[name] = append, [codec.dump(channel, entry.value) for entry in entries]
    return list(appends.values())


async def read_values(
    scope: Scope, address: Address, ref: _TranscriptRef, after: int = 0
) -> tuple[list[tuple[int, str, Value]], bool]:
    """The entries from `after + 1` through `ref.head`, and whether the transcript goes on."""
    request = {"transcript": ref.transcript_id, "after": after, "head": ref.head}
    found = await read_reply.read(
        scope.database, scope.codec.cipher, "transcript", address, request
    )
    entries = sorted(found.entries, key=lambda each: each[0].seq)
    has_later_entries = bool(entries) and entries[-1][0].seq > ref.head
    if has_later_entries:
        entries.pop()
    if len(entries) != ref.head - after or (address.checkpoint_id and found.ancestors is None):
        raise CheckpointRemovedError(
            f"Transcript {ref.transcript_id!r} is not stored through entry {ref.head} for "
            f"{address}: it was pruned or deleted. Load the thread again."
        )
    with read_reply.Reading(address, f"transcript {ref.transcript_id!r}"):
        return [
            (
                entry.seq,
                entry.message_id,
                Value(*_decode(envelope.unseal(data, scope.codec.cipher))),
            )
            for entry, data in entries
        ], has_later_entries


async def read(scope: Scope, address: Address, ref: _TranscriptRef) -> _Transcript:
    values, has_later_entries = await read_values(scope, address, ref)
    with read_reply.Reading(address, f"transcript {ref.transcript_id!r}"):
        entries = [_TranscriptEntry(seq, id, scope.codec.load(value)) for seq, id, value in values]
    return _Transcript(ref.transcript_id, entries, has_later_entries)
