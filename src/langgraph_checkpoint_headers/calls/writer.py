"""Stores a batch of one thread's calls: in one round trip if it can, and else under the lock.

The quick way relies on what this process knows of the thread, and the database stores the batch
only if the thread's token shows that nobody has changed it since. Whatever is unknown, unusual or
out of date takes the careful way, which alone can refuse a call.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from .. import conventions, telemetry
from ..errors import (
    DamagedDataError,
    DatabaseError,
    DecodingError,
    HeaderSaverError,
    InvalidInputError,
    TranscriptEntryExistsError,
)
from ..keys import ROOT_KEY, Address, CheckpointKey, namespace_key
from ..limits import MIB
from ..paging import in_thread_if_heavy
from ..postgres import driver_errors
from ..postgres.arguments import as_json
from ..postgres.database import Database, Transaction
from ..storage.groups import Held
from ..storage.pending_writes import INTERRUPTED, OUTPUT, RESUMED
from . import conflicts, read_reply
from .bases import WORTH_FETCHING, Around, Bases
from .cache import Cache, Known
from .conflicts import StoredCall, Survey
from .runs import Run
from .serialized import AnyCall, PutCall
from .thread_row import ThreadRow
from .write_request import WriteRequest

_SLOWEST_BYTES_PER_SECOND = 4 * MIB


class _Reply(Struct, array_like=True):
    generation: int | None
    """None if nothing was stored."""
    broken_rule: str | None = None
    """Set if a transcript was the reason."""


class Stored(Struct, frozen=True):
    """A batch whose transaction has yet to commit. After that, call `remember`."""

    calls: Sequence[AnyCall]
    request: WriteRequest | None
    generation: int
    is_in_step: bool
    """Whether the calls' run now knows all that matters of the thread."""

    def remember(self, cache: Cache) -> None:
        if self.request is not None:
            self.request.remember(cache, self.generation)
        if run := self.calls[0].run:
            run.generation = self.generation
            if self.is_in_step and self.request is not None:
                run.token = self.request.row.token
            for call in self.calls:
                _note(run, call)


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Writer:
    def __init__(self, database: Database, cache: Cache, *, raises_on_conflict: bool) -> None:
        self._database, self._cache = database, cache
        self._raises_on_conflict = raises_on_conflict

    async def write(self, calls: Sequence[AnyCall]) -> None:
        """The calls are of one thread, run and claim. They are stored together or not at all."""
        conditions = [call.before_commit for call in calls if call.before_commit]

        async def write_locked(transaction: Transaction) -> Stored:
            stored = await self.write_carefully(transaction, calls)
            await asyncio.gather(*(condition() for condition in conditions))
            return stored

        stored = None if conditions else await self._write_quickly(calls)
        stored = stored or await self._database.transact(
            write_locked, waits_on_others=bool(conditions)
        )
        stored.remember(self._cache)
        if stored.request is not None:
            telemetry.bytes_given.add(sum([call.size for call in calls]))
            telemetry.bytes_stored.add(stored.request.stored_bytes)

    async def _write_quickly(self, calls: Sequence[AnyCall]) -> Stored | None:
        first = calls[0]
        thread = first.address.thread
        known = self._cache.known(thread) or Known(ThreadRow())
        bases = Bases(thread, known, self._cache)
        if first.run is not None and first.run.token != known.row.token:
            return None
        request = WriteRequest(thread, bases, first.codec)
        for call in calls:
            around = bases.around(call)
            if not _is_routine(around, known.row):
                return None
            request.add(around)
        arguments = await in_thread_if_heavy(
            request.bytes_to_pack, lambda: request.pack(first.claim)
        )
        allowance = len(arguments.payload) / _SLOWEST_BYTES_PER_SECOND
        try:
            [[text]] = await self._database.fetch("write", *astuple(arguments), allowance=allowance)
        except DatabaseError as error:
            if driver_errors.is_collision(error):  # A second put of a subgraph's checkpoint.
                return None
            raise
        generation = _decode_reply(text).generation
        return None if generation is None else Stored(calls, request, generation, True)

    async def write_carefully(
        self, transaction: Transaction, calls: Sequence[AnyCall], *, is_checked: bool = True
    ) -> Stored:
        """Lock the thread, read what the calls depend on, and store those that are not stored."""
        first = calls[0]
        thread, run = first.address.thread, first.run
        [locked] = await transaction.fetch(
            "lock_or_create_thread", thread.key, thread.tenant, thread.id
        )
        home = thread.key, locked["partition_key"]
        row = read_reply.decode_thread(locked["info"])
        survey = await _survey(transaction, home, row, calls)
        new = [call for call in calls if not survey.holds(call)]
        assert row.generation is not None
        if not new:
            return Stored(calls, None, row.generation, False)
        for call in new if is_checked else ():
            conflicts.check(call, survey, raises_on_conflict=self._raises_on_conflict)

        replaced = {
            c.key: survey.headers[c.key]
            for c in new
            if isinstance(c, PutCall) and c.key in survey.headers
        }
        known = self._cache.known(thread)
        if known is None or known.row.token != row.token or replaced:
            known = Known(row)
        bases = Bases(thread, known, self._cache)
        for header in survey.headers.values():
            bases.add_stored(header)
        await _fetch_bases(transaction, bases, new)
        request = WriteRequest(thread, bases, first.codec)
        for call in new:
            request.add(bases.around(call), replaced.get(call.key))
        claim = first.claim if is_checked else row.claim
        arguments = await in_thread_if_heavy(request.bytes_to_pack, lambda: request.pack(claim))
        arguments.replaced = (
            as_json([each.stamp for each in replaced.values()]) if replaced else None
        )
        [[text]] = await transaction.fetch("write", *astuple(arguments))
        reply = _decode_reply(text)
        if reply.broken_rule:
            raise _transcript_error(reply.broken_rule, new[-1].address)
        assert reply.generation is not None, "The token cannot change under the lock."

        is_in_step = run is not None and (
            run.token == row.token
            # From a new head on, only the run's own checkpoints matter to it.
            or (
                request.row.head_id != row.head_id
                and not run.remembered
                and not any(survey.lost_channels(run, key) for key in run.seen_writes)
            )
        )
        return Stored(calls, request, row.generation, is_in_step)


def _is_routine(around: Around, row: ThreadRow) -> bool:
    """Whether all is at hand to store the call compactly, and nothing could refuse it."""
    call = around.call
    if isinstance(call, PutCall):
        if call.after is not None and around.parent is None:
            return False
        if call.key[0] == ROOT_KEY and call.key[1] <= (row.head_id or ""):
            return False
        if call.after == call.key or (call.run and call.run.is_unrooted and not call.run.put_ids):
            return False
    elif call.size < WORTH_FETCHING:
        return True
    # A large value may resemble a root checkpoint that is not at hand.
    lacks_root = row.head_id is not None and call.size >= WORTH_FETCHING and not around.has_root
    lacks_bytes = around.without_bytes() or around.likely_without_bytes()
    return not (lacks_root or lacks_bytes or around.without_snapshot())


async def _survey(
    transaction: Transaction, home: tuple[str, int], row: ThreadRow, calls: Sequence[AnyCall]
) -> Survey:
    survey = Survey(row, {}, defaultdict(list))
    if not row.seq:
        return survey
    run = calls[0].run
    # An id of None stands for a namespace's latest checkpoint.
    wanted: dict[tuple[int, str | None], None] = dict.fromkeys(run.seen_writes if run else ())
    for call in calls:
        wanted[call.key] = None
        if call.after:
            wanted[call.after] = None
        for namespace in conventions.enclosing(call.address.namespace):
            wanted[namespace_key(namespace), None] = None
    thread = calls[0].address.thread
    for ns_key, checkpoint_id, info, body, *stored in await transaction.fetch(
        "survey", *home, as_json([*wanted])
    ):
        key: CheckpointKey = ns_key, checkpoint_id
        if info is None:
            survey.writes[key].append(StoredCall(*stored))
        else:
            survey.headers[key] = read_reply.decode_header(thread, info, body)
    return survey


async def _fetch_bases(transaction: Transaction, bases: Bases, calls: Sequence[AnyCall]) -> None:
    thread, cipher = calls[0].address.thread, calls[0].codec.cipher
    lacking: set[Held] = set()
    likely: set[Held] = set()
    bases.set_recent_apart()
    for around in map(bases.around, calls):
        if (parent := around.parent) and (names := around.without_snapshot()):
            after = read_reply.address_of(thread, parent.header)
            request = {"channels": names, "mask": 0, "held": []}
            found = await read_reply.read(transaction, cipher, "history", after, request)
            for seed in found.headers:
                unseeded = [
                    name for name in names if name in seed.manifest and name not in parent.dormant
                ]
                parent.dormant |= found.channels([(seed, unseeded)])[0]
        lacking.update(around.without_bytes())
        likely.update(around.likely_without_bytes())
    if lacking:
        await read_reply.fill(transaction, cipher, thread, list(lacking))
    if likely:
        with suppress(DamagedDataError, DecodingError):  # The calls can be stored without them.
            await read_reply.fill(transaction, cipher, thread, list(likely))


def _note(run: Run, call: AnyCall) -> None:
    if not isinstance(call, PutCall):
        if call.key not in run.built_on:
            run.seen_writes.setdefault(call.key, {})[call.stamp] = call.task.channel_mask
        if call.key[0] == ROOT_KEY and call.task.outcome & INTERRUPTED:
            run.asked_at = call.key[1]
        outcome = call.task.outcome
        if outcome & RESUMED or (outcome & OUTPUT and call.task.task_id in run.questions):
            run.has_stored_input = True  # Its input is an answer.
        run.calls_tasks |= call.task.task_path.startswith(conventions.CALLED_TASK)
        return
    if call.after is not None:
        run.built_on.add(call.after)
        run.seen_writes.pop(call.after, None)
    if call.remembers:
        run.remembered.add(call.key)
    if call.key[0] == ROOT_KEY:
        run.put_ids.add(call.key[1])
        run.may_write_more = call.has_work or conventions.is_stub(call.metadata)
        run.lone_step = call.key[1] if call.has_one_task else None
        # An input checkpoint holds the input only as a task, which the next input would discard.
        run.has_stored_input |= call.metadata.get(conventions.SOURCE) in (
            conventions.FROM_STEP,
            conventions.FROM_UPDATE,
        )


def _transcript_error(rule: str, address: Address) -> HeaderSaverError:
    if rule == "has other entries":
        return TranscriptEntryExistsError(f"A transcript has other entries than {address} adds.")
    return InvalidInputError(f"Cannot store {address}, because a transcript {rule}.")
