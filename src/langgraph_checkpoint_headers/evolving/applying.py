"""Evolves threads, each in a transaction of its own."""

import re
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, cast

from langgraph.checkpoint.serde.types import RESUME, TASKS
from msgspec import Struct
from msgspec.structs import replace

from ..conventions import SUBGRAPH_CALL_PATTERN
from ..errors import (
    DamagedDataError,
    DecodingError,
    InputTypeError,
)
from ..keys import CheckpointKey, Thread, make_config, namespace_key, short_key
from ..paging import pages
from ..postgres.arguments import as_json
from ..postgres.database import Transaction
from ..prune import remove
from ..reading import read_reply
from ..scope import Scope
from ..storage import plain
from ..storage.headers import Header
from ..storage.metadata import searchable
from ..storage.values import Codec, Value
from ..threads import locking, rekey, rewrite
from ..threads.locking import Locked
from ..threads.rewrite import StoredWrites
from . import assumptions, tips
from .changes import Changes, Level, RefusalError
from .needs import needs_change
from .reading_back import read_back, reading_in
from .renaming import Renaming
from .tasks import NewIds
from .tips import Chosen

_CHECKPOINTS_PER_PAGE = 1_000
# They concern one thread, and the others go on.
_FAILURES = (RefusalError, DamagedDataError, DecodingError, InputTypeError, ValueError)


class EvolveReport(Struct):
    """What `aevolve` did, or in a dry run would do. A thread that needed nothing is not listed.

    Attributes:
        changed: The ids of the threads that were changed.
        busy: Those that another caller has claimed. Evolve them later.
        failed: Those that were left whole, each with the reason.
    """

    changed: list[str] = []
    busy: list[str] = []
    failed: dict[str, str] = {}


class Outcome(Struct, frozen=True):
    thread: Thread
    result: Literal["unchanged", "changed", "busy", "failed"]
    reason: str = ""


class _RollBackError(Exception):
    """Ends the transaction of a thread that turns out to be busy, or to need nothing."""


class Evolution:
    def __init__(self, graph: Any, changes: Changes, *, dry_run: bool) -> None:
        self._root = Level.root(graph, changes)
        self._changes, self._dry_run = changes, dry_run

    async def report(self, chosen: Chosen) -> EvolveReport:
        report = EvolveReport()
        async for outcome in self.of_threads(chosen):
            thread = outcome.thread
            if outcome.result == "changed":
                report.changed.append(thread.id)
            elif outcome.result == "busy":
                report.busy.append(thread.id)
            elif outcome.result == "failed":  # Two tenants may have a thread of the same id.
                is_own = thread.tenant == chosen.scope.tenant
                reason = outcome.reason if is_own else f"Tenant {thread.tenant!r}: {outcome.reason}"
                report.failed[thread.id] = f"{report.failed.get(thread.id, '')} {reason}".lstrip()
        return report

    async def of_threads(self, chosen: Chosen) -> AsyncIterator[Outcome]:
        async for found in chosen.read(of_all_branches=True):
            scope, thread = replace(chosen.scope, tenant=found.thread.tenant), found.thread
            outcome = Outcome(thread, "unchanged")
            try:
                if await needs_change(scope, self._root, self._changes.classes, found):
                    outcome = await self._evolve(scope, thread)
            except _FAILURES as error:
                outcome = Outcome(thread, "failed", str(error))
            yield outcome

    async def _evolve(self, scope: Scope, thread: Thread) -> Outcome:
        own_claim = scope.shared.runs.claim_of(make_config(thread.id, "", None), thread)

        async def attempt(transaction: Transaction) -> None:
            locked = await locking.lock(reading_in(transaction, scope), transaction, thread)
            if locked is None:
                raise _RollBackError("unchanged")
            row = read_reply.decode_thread(locked.row["info"])
            if row.is_claimed and row.claim != own_claim:
                raise _RollBackError("busy")
            if scope.codec.cipher and not (await locked.fetch("is_encrypted"))[0][0]:
                in_clear = Codec(scope.codec.serde)  # Its application may have no key.
                locked = replace(locked, scope=replace(locked.scope, codec=in_clear))
            ids = await self._rewrite(locked)
            await read_back(locked, self._root, self._changes.classes.values(), ids)

        try:
            await scope.database.transact(attempt, commit=not self._dry_run)
        except _RollBackError as rolled_back:
            return Outcome(thread, *rolled_back.args)
        scope.shared.cache.forget([thread.key])
        return Outcome(thread, "changed")

    async def _rewrite(self, locked: Locked) -> NewIds:
        root, codec = self._root, locked.scope.codec
        stored = await rewrite.headers_of(locked)
        writes = [row async for row in rewrite.linked_writes_of(locked)]
        sends, answers = {}, {}
        if self._changes.nodes:
            sends, answers = await _sends(locked, stored), await _answers(locked, writes)
        ids = NewIds(root, stored, writes, sends, answers)
        namespaces = _moved_namespaces(ids, stored, writes)

        renaming = Renaming(root, self._changes.classes, ids, codec)
        moving = rewrite.Regrouping(locked, renaming.of_checkpoint, renaming.of_writes)
        await rekey.move_all(locked, moving)
        if self._changes.classes:
            await rekey.rewrite_transcripts(locked, renaming.of_entry)
        if not renaming.has_changed:
            raise _RollBackError("unchanged")
        if None in self._changes.keys.values():  # A dropped key may have been a transcript.
            await remove.trim_transcripts(locked, renaming.headers)

        new_ids = {(row.writes.task_id, ids.of_writes(row.writes).task_id) for row in writes}
        task_keys = {short_key(a.encode()): short_key(b.encode()) for a, b in new_ids if a != b}
        for statement, changed in (
            ("update_metadata_of_headers", searchable(renaming.metadata)),
            ("rename_tasks", task_keys),
            ("rename_namespaces_of_headers", namespaces),
            ("rename_namespaces_of_writes", namespaces),
            ("rename_namespaces_of_transcripts", namespaces),
        ):
            if changed:
                await locked.fetch(statement, changes=as_json(changed))
        trimmed = locked.row["trimmed_channels"]
        if trimmed is not None:  # The DeltaChannels whose history a prune has cut.
            levels = {root.at(header.namespace) for header in stored}
            trimmed = [new for level in levels for old in trimmed if (new := level.channel(old))]
        await locked.refresh(ends_runs=True, trimmed=trimmed, last_chain=moving.last_chain)
        return ids


async def _sends(locked: Locked, stored: Sequence[Header]) -> dict[CheckpointKey, list[str]]:
    """The nodes that each checkpoint's sends go to."""
    sends, scope = {}, locked.scope
    sending = [each for each in stored if TASKS in each.manifest and each.manifest[TASKS].length]
    for page in pages(sending, lambda each: each.manifest[TASKS].size, _CHECKPOINTS_PER_PAGE):
        links = [(each.group_id, each.manifest[TASKS]) for each in page]
        reply = await read_reply.read_blobs(
            scope.database, scope.codec.cipher, locked.thread, links
        )
        for header, held in zip(page, reply.channels([(e, [TASKS]) for e in page]), strict=True):
            value = cast(Value, held[TASKS].value)
            sends[header.ns_key, header.id] = tips.nodes_of_sends(scope.codec, value)
    return sends


async def _answers(locked: Locked, writes: Sequence[StoredWrites]) -> dict[str, int]:
    """How many each task has had, by its id."""
    resumes = [
        replace(row, writes=replace(row.writes, slots=[slot]))
        for row in writes
        for slot in row.writes.slots
        if slot.channel == RESUME and row.writes.task_id != assumptions.NULL_TASK
    ]
    counts: dict[str, int] = {}
    for row in await rewrite.with_bytes(locked, resumes):
        task_id, [slot] = row.writes.task_id, row.writes.slots
        given = plain.load(locked.scope.codec, slot.value)
        counts[task_id] = max(counts.get(task_id, 0), len(given) if isinstance(given, list) else 1)
    return counts


def _moved_namespaces(
    ids: NewIds, stored: Sequence[Header], writes: Sequence[StoredWrites]
) -> dict[int, tuple[int, str]]:
    """By their old keys, the new keys and names."""
    old_names: dict[str, str] = {}
    for old in {each.namespace for each in stored} | {row.writes.namespace for row in writes}:
        if (other := old_names.setdefault(ids.namespace(old), old)) != old:
            raise RefusalError(f"It holds the memories of both {other!r} and {old!r}.")
        if ids.namespace(old) != old and ":" in re.sub(SUBGRAPH_CALL_PATTERN, "", old):
            raise RefusalError(
                f"Only the node that chose the namespace {old!r} knows its new name."
            )
    return {
        namespace_key(old): (namespace_key(new), new)
        for new, old in old_names.items()
        if new != old
    }
