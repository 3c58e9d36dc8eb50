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
from msgspec.structs import asdict

from .. import conventions, telemetry
from ..caching.cache import Cache, Known
from ..errors import (
    DamagedDataError,
    DatabaseError,
    DecodingError,
    HeaderSaverError,
    InvalidInputError,
    ThreadConflictError,
    TranscriptEntryExistsError,
)
from ..keys import ROOT_KEY, Address, CheckpointKey, namespace_key
from ..limits import MIB
from ..paging import in_thread_if_heavy
from ..postgres import driver_errors
from ..postgres.arguments import as_json, as_texts
from ..postgres.database import Database, Transaction
from ..reading import read_reply
from ..reading.thread_row import ThreadRow
from ..runs.run import Run
from ..storage.groups import Held
from . import conflicts
from .bases import WORTH_FETCHING, Around, Bases
from .calls import AnyCall, PutCall
from .conflicts import Survey, WritesSummary
from .request import WriteRequest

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
    """None if an earlier attempt has stored the calls."""
    seq: int
    generation: int
    is_in_step: bool
    """Whether the calls' run now knows all that matters of the thread."""
    taken_back: Run | None = None
    """A run that was left, and whose late calls have made way for these."""

    def remember(self, cache: Cache) -> None:
        if self.request is not None:
            self.request.remember(cache, self.generation)
        if (run := self.calls[0].run) is None:
            return
        token = self.request.row.token if self.request and self.is_in_step else None
        run.saw_commit(self.generation, token)
        for call in self.calls:
            if isinstance(call, PutCall):
                run.stored_put(call, self.seq)
            else:
                run.stored_writes(call, self.seq)
        if (left := self.taken_back) is not None:
            left.lose_input_after(run.loaded_head)
            left.refuse(conflicts.refusal_of_left_run(left))


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Writer:
    def __init__(self, database: Database, cache: Cache, *, raises_on_conflict: bool) -> None:
        self._database, self._cache = database, cache
        self._raises_on_conflict = raises_on_conflict

    async def write(self, calls: Sequence[AnyCall]) -> int:
        """Store the first few calls, and usually all, in one commit. Return how many.

        They are of one thread, run and claim.
        """
        has_conditions = any(call.before_commit for call in calls)

        async def write_locked(transaction: Transaction) -> Stored:
            stored = await self.write_carefully(transaction, calls)
            await asyncio.gather(*(c.before_commit() for c in stored.calls if c.before_commit))
            return stored

        stored = None if has_conditions else await self._write_quickly(calls)
        stored = stored or await self._database.transact(
            write_locked, waits_on_others=has_conditions
        )
        stored.remember(self._cache)
        if stored.request is not None:
            telemetry.bytes_given.add(sum([call.size for call in stored.calls]))
            telemetry.bytes_stored.add(stored.request.stored_bytes)
        return len(stored.calls)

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
            [[text]] = await self._database.fetch("write", **asdict(arguments), allowance=allowance)
        except DatabaseError as error:
            # A subgraph's checkpoint is put a second time, and only the careful way replaces one.
            if driver_errors.is_collision(error):
                return None
            raise
        generation = _decode_reply(text).generation
        if generation is None:
            return None
        return Stored(calls, request, request.row.seq, generation, True)

    async def write_carefully(
        self, transaction: Transaction, calls: Sequence[AnyCall], *, is_checked: bool = True
    ) -> Stored:
        """Lock the thread, read what the calls depend on, and store them or the first few."""
        first = calls[0]
        thread, run, left = first.address.thread, first.run, None
        home, survey = await _lock_and_survey(transaction, calls)
        generation = survey.row.generation
        assert generation is not None
        # What is stored is a prefix of the calls, also if a prune has removed some of it since.
        if count := max(
            (n for n, call in enumerate(calls, 1) if survey.has_stored(call)), default=0
        ):
            return Stored(calls[:count], None, survey.row.seq, generation, False)
        if is_checked:
            calls = _up_to_second_put(calls)
            try:
                self._check(calls, survey)
            except ThreadConflictError:
                if run is None or (left := run.left_run) is None:
                    raise
                await _take_back(transaction, home, left, run)
                _, survey = await _lock_and_survey(transaction, calls)
                if (survey.row.head_id or "") != run.loaded_head:
                    raise
                self._check(calls, survey)

        row = survey.row
        replaced = {
            c.key: survey.headers[c.key]
            for c in calls
            if isinstance(c, PutCall) and c.key in survey.headers
        }
        known = self._cache.known(thread)
        if known is None or known.row.token != row.token or replaced:
            known = Known(row)
        bases = Bases(thread, known, self._cache)
        for header in survey.headers.values():
            bases.add_stored(header)
        await _fetch_bases(transaction, bases, calls)
        request = WriteRequest(thread, bases, first.codec)
        for call in calls:
            request.add(bases.around(call), replaced.get(call.key))
        claim = first.claim if is_checked else row.claim
        arguments = await in_thread_if_heavy(request.bytes_to_pack, lambda: request.pack(claim))
        arguments.replaced = (
            as_json([each.stamp for each in replaced.values()]) if replaced else None
        )
        [[text]] = await transaction.fetch("write", **asdict(arguments))
        reply = _decode_reply(text)
        if reply.broken_rule:
            raise _transcript_error(reply.broken_rule, calls[-1].address)
        assert reply.generation is not None, "The token cannot change under the lock."
        is_in_step = run is not None and (
            run.token == row.token or conflicts.nothing_is_left_to_meet(run, calls, survey)
        )
        return Stored(calls, request, request.row.seq, generation, is_in_step, left)

    def _check(self, calls: Sequence[AnyCall], survey: Survey) -> None:
        for call in calls:
            conflicts.check(call, survey, raises_on_conflict=self._raises_on_conflict)


def _up_to_second_put(calls: Sequence[AnyCall]) -> Sequence[AnyCall]:
    """Each call is judged against the database alone, so a put's parent has to be stored first."""
    namespaces = set()
    for count, call in enumerate(calls):
        if isinstance(call, PutCall):
            if call.key[0] in namespaces:
                return calls[:count]
            namespaces.add(call.key[0])
    return calls


async def _take_back(transaction: Transaction, home: tuple[str, int], left: Run, run: Run) -> None:
    """Remove what a run that was left has stored in the root namespace since `run` loaded it."""
    assert run.start is not None
    ids = [each for each in left.family if isinstance(each, str) and each > run.loaded_head]
    stamps = as_texts(each for each in left.family if isinstance(each, int))
    await transaction.fetch(
        "take_back",
        thread_key=home[0],
        partition_key=home[1],
        checkpoint_ids=ids,
        stamps=stamps,
        after_seq=run.start.seq,
    )
    await transaction.fetch(
        "refresh_thread",
        thread_key=home[0],
        partition_key=home[1],
        ends_runs=False,
        trimmed=None,
        last_chain=None,
    )


def _is_routine(around: Around, row: ThreadRow) -> bool:
    """Whether all is at hand to store the call compactly, and nothing could refuse it."""
    call = around.call
    if isinstance(call, PutCall):
        if call.after is not None and around.parent is None:
            return False
        if call.key[0] == ROOT_KEY and call.key[1] <= (row.head_id or ""):
            return False
        if call.after == call.key or (call.run and call.run.is_unrooted):
            return False
    elif call.size < WORTH_FETCHING:
        return True
    # A large value may resemble a root checkpoint that is not at hand.
    lacks_root = row.head_id is not None and call.size >= WORTH_FETCHING and not around.has_root
    lacks_bytes = around.without_bytes() or around.likely_without_bytes()
    return not (lacks_root or lacks_bytes or around.without_snapshot())


async def _lock_and_survey(
    transaction: Transaction, calls: Sequence[AnyCall]
) -> tuple[tuple[str, int], Survey]:
    """Return the thread's key and partition, and what it holds."""
    thread, run = calls[0].address.thread, calls[0].run
    [locked] = await transaction.fetch(
        "lock_or_create_thread", thread_key=thread.key, tenant=thread.tenant, thread_id=thread.id
    )
    home = thread.key, locked["partition_key"]
    survey = Survey(read_reply.decode_thread(locked["info"]), {}, defaultdict(list), calls)
    if not survey.row.seq:
        return home, survey
    # An id of None stands for a namespace's latest checkpoint.
    wanted: dict[tuple[int, str | None], None] = dict.fromkeys(run.seen_writes if run else ())
    wanted |= {(ns_key, None): None for ns_key, _ in (run.remembered if run else ())}
    for call in calls:
        wanted[call.key] = None
        if call.after:
            wanted[call.after] = None
        for namespace in conventions.enclosing(call.address.namespace):
            wanted[namespace_key(namespace), None] = None
    found_rows = await transaction.fetch(
        "survey", thread_key=home[0], partition_key=home[1], wanted=as_json([*wanted])
    )
    for ns_key, checkpoint_id, info, body, *stored in found_rows:
        key: CheckpointKey = ns_key, checkpoint_id
        if info is None:
            survey.writes[key].append(WritesSummary(*stored))
        else:
            survey.headers[key] = read_reply.decode_header(thread, info, body)
    return home, survey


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


def _transcript_error(rule: str, address: Address) -> HeaderSaverError:
    if rule == "has other entries":
        return TranscriptEntryExistsError(f"A transcript has other entries than {address} adds.")
    return InvalidInputError(f"Cannot store {address}, because a transcript {rule}.")
