"""Masks texts everywhere in a thread, and keeps its history. No text is sent to the database."""

from collections.abc import Callable, Iterable, Mapping
from typing import AnyStr

import msgspec
from msgspec.structs import replace

from ..errors import InvalidInputError
from ..keys import Thread
from ..postgres.arguments import as_json
from ..postgres.database import Transaction
from ..scope import Scope
from ..storage import headers, masking
from ..storage.headers import Header
from ..storage.masking import Mask
from ..storage.pending_writes import TaskWrites
from ..storage.values import Codec, Value
from . import locking, rekey, rewrite
from .locking import Locked

_decode_entry = msgspec.msgpack.Decoder(tuple[str, bytes]).decode


class _NothingFoundError(Exception):
    """Rolls the transaction back, so that no run is stopped for nothing."""


async def redact_thread(scope: Scope, thread: Thread, texts: Iterable[str]) -> int:
    return (await _redact(scope, thread, Mask(texts, scope.codec), {}))[0]


async def redact_lines(
    scope: Scope, thread: Thread, lines: Mapping[int, str]
) -> tuple[int, list[int]]:
    """Return how many places were masked, and the numbers of the texts that were found nowhere."""
    mask = Mask(lines.values(), scope.codec)
    return await _redact(scope, thread, mask, {n: Mask([lines[n]], scope.codec) for n in lines})


async def _redact(
    scope: Scope, thread: Thread, mask: Mask, sought: Mapping[int, Mask]
) -> tuple[int, list[int]]:
    async def attempt(transaction: Transaction) -> _Redaction:
        locked = await locking.lock(scope, transaction, thread)
        if locked is None or not locked.row["seq"]:
            raise InvalidInputError(f"Thread {thread.id!r} does not exist, so nothing was masked.")
        if scope.codec.cipher and not (await locked.fetch("is_encrypted"))[0][0]:
            # It stays in clear: its application may have no key.
            locked = replace(locked, scope=replace(scope, codec=Codec(scope.codec.serde)))
        redaction = _Redaction(mask, sought)
        moving = rewrite.Regrouping(locked, redaction.of_checkpoint, redaction.of_writes)
        await rekey.move_all(locked, moving)
        await rekey.rewrite_transcripts(locked, redaction.of_entry)
        await redaction.of_searchable_metadata(locked)
        if not redaction.places:
            raise _NothingFoundError
        await locked.refresh(ends_runs=True, last_chain=moving.last_chain)
        return redaction

    try:
        done = await scope.database.transact(attempt)
    except _NothingFoundError:
        return 0, list(sought)
    scope.shared.cache.forget([thread.key])
    return done.places, list(done.not_found)


class _Redaction:
    """Masks each kind of thing that a thread stores, and counts those that change."""

    def __init__(self, mask: Mask, sought: Mapping[int, Mask]) -> None:
        self.places = 0
        self.not_found = dict(sought)
        self._mask = mask
        # Most of a checkpoint's values are those of the one before it.
        self._last: dict[str, tuple[Value, Value]] = {}
        self._counted: set[int] = set()

    def of_checkpoint(
        self, header: Header, values: dict[str, Value]
    ) -> tuple[Header, dict[str, Value]]:
        body = self._mask.apply(header.body)
        if body != header.body:
            masking.check(headers.decode_body, header.body, body)
            # The names of channels and nodes, their versions, and the time.
            if headers.decode_body(body)[0] != headers.decode_body(header.body)[0]:
                masking.refuse_common()
            self._counted.add(header.stamp)
            self._note_found(Mask.apply, header.body)
            self.places += 1
        return replace(header, body=body), {k: self._of_value(k, v) for k, v in values.items()}

    def of_writes(self, task: TaskWrites) -> TaskWrites:
        slots = [replace(s, data=self._of_value(s.channel, s.value).data) for s in task.slots]
        return replace(task, slots=slots)

    def of_entry(self, entry: bytes) -> bytes:
        value = self._of_value("", Value(*_decode_entry(entry)))
        return msgspec.msgpack.encode((value.tag, value.data))

    async def of_searchable_metadata(self, locked: Locked) -> None:
        changed = {
            stamp: msgspec.Raw(masked)
            for stamp, text in await locked.fetch("metadata_of_headers")
            if (masked := self._of_json(text)) != text
        }
        if changed:
            await locked.fetch("set_metadata_of_headers", changes=as_json(changed))
            self.places += len(changed.keys() - self._counted)
        if (text := locked.row["metadata"]) and (masked := self._of_json(text)) != text:
            await locked.fetch("set_metadata_of_thread", metadata=masked)
            self.places += 1

    def _of_value(self, channel: str, value: Value) -> Value:
        if channel not in self._last or self._last[channel][0] != value:
            self._last[channel] = value, self._mask.in_value(value)
            if self._last[channel][1] is not value:
                self._note_found(Mask.apply, value.data)
        before, masked = self._last[channel]
        self.places += masked is not before
        return masked

    def _of_json(self, text: str) -> str:
        if (masked := self._mask.in_json(text)) != text:
            self._note_found(Mask.in_json, text)
        return masked

    def _note_found(self, apply: Callable[[Mask, AnyStr], AnyStr], stored: AnyStr) -> None:
        self.not_found = {n: m for n, m in self.not_found.items() if apply(m, stored) == stored}
