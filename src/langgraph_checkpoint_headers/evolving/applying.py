"""Evolves threads, each in a transaction of its own."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.types import RESUME, TASKS, _Transcript, _TranscriptRef
from msgspec import Struct
from msgspec.structs import replace

from ..calls import read_reply
from ..calls.scope import Scope, Shared
from ..checkpoints import delta_history, get, listing, transcripts
from ..checkpoints.listing import Query
from ..conventions import CALL_PATTERN
from ..errors import (
    CheckpointRemovedError,
    DamagedDataError,
    DecodingError,
    InputTypeError,
    InvalidInputError,
)
from ..keys import CheckpointKey, Thread, make_config, namespace_key, short_key
from ..paging import pages
from ..postgres.arguments import as_json
from ..postgres.database import Transaction
from ..postgres.driver_errors import DRIVER_ERRORS
from ..prune import remove
from ..storage import headers, plain
from ..storage.headers import Header
from ..storage.metadata import searchable
from ..storage.values import Codec, Value
from ..threads import locking, rekey, rewrite
from ..threads.locking import Locked
from ..threads.rewrite import StoredWrites
from . import assumptions, objects, tips
from .assumptions import Step
from .changes import Changes, Level, RefusalError
from .checking import Check
from .renaming import Renaming
from .tasks import NewIds
from .tips import Chosen, Tip, Tips

_CHECKPOINTS_PER_PAGE = 1_000
_REMOVED_MEANWHILE = (CheckpointRemovedError, DamagedDataError)
_OF_ONE_THREAD = (
    RefusalError,
    DecodingError,
    InputTypeError,
    InvalidInputError,
    *_REMOVED_MEANWHILE,
)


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
                tenant = (
                    "" if thread.tenant == chosen.scope.tenant else f"Tenant {thread.tenant!r}:"
                )
                reasons = report.failed.get(thread.id), tenant, outcome.reason
                report.failed[thread.id] = " ".join(filter(None, reasons))
        return report

    async def of_threads(self, chosen: Chosen) -> AsyncIterator[Outcome]:
        async for found in chosen.read(of_all_branches=True):
            scope, thread = replace(chosen.scope, tenant=found.thread.tenant), found.thread
            try:
                is_needed = await self._is_needed(scope, found)
                yield (
                    await self._evolve(scope, thread) if is_needed else Outcome(thread, "unchanged")
                )
            except _OF_ONE_THREAD as error:
                yield Outcome(thread, "failed", str(error))

    async def _is_needed(self, scope: Scope, found: Tips) -> bool:
        opened, classes = found.opened(), self._changes.classes
        ids = {its_id for e in opened for _, its_id in assumptions.parts_of(e.header.namespace)}
        if any(_holds_old_name(self._root, tip, ids) for tip in opened):
            return True
        with suppress(*_REMOVED_MEANWHILE):  # Under the lock, no prune comes between the reads.
            return bool(classes) and await _holds_old_class(scope, found.thread, classes)
        return True

    async def _evolve(self, scope: Scope, thread: Thread) -> Outcome:
        own_claim = scope.shared.runs.claim_of(make_config(thread.id, "", None), thread)

        async def attempt(transaction: Transaction) -> None:
            locked = await locking.lock(_reading_in(transaction, scope), transaction, thread)
            if locked is None:
                raise _RollBackError("unchanged")
            row = read_reply.decode_thread(locked.row["info"])
            if row.is_claimed and row.claim != own_claim:
                raise _RollBackError("busy")
            if scope.codec.cipher and not (await locked.fetch("is_encrypted"))[0][0]:
                # It stays in clear: its application may have no key.
                locked = replace(
                    locked, scope=replace(locked.scope, codec=Codec(scope.codec.serde))
                )
            await self._read_back(locked, await self._rewrite(locked))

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
        if None in self._changes.keys.values():
            await remove._trim_transcripts(locked, renaming.headers)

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
                await locked.fetch(statement, as_json(changed))
        trimmed = locked.row["trimmed_channels"]
        if trimmed is not None:
            levels = {root.at(header.namespace) for header in stored}
            trimmed = [new for level in levels for old in trimmed if (new := level.channel(old))]
        await locked.refresh(ends_runs=True, trimmed=trimmed, last_chain=moving.last_chain)
        return ids

    async def _read_back(self, locked: Locked, ids: NewIds) -> None:
        """Load the thread as the new graph will, before anything is committed."""
        scope, thread, classes = locked.scope, locked.thread, self._changes.classes
        check = Check(self._root, classes=bool(classes), on_unseen=lambda node: None)
        for kind, name in await check.of_thread(scope, thread):
            path, _, own = name.rpartition("|")
            level = self._root.at(path)
            changed: dict[str, Collection[str]] = {
                "node": level.nodes,
                "key": level.keys,
                "class": [*classes.values()],
            }
            if own in changed[kind]:
                raise RefusalError(f"The {kind} {name!r} would still not fit the graph.")
        for namespace in [ids.namespace(header.namespace) for header in ids.going_on]:
            if (graph := self._root.at(namespace).graph) is None:
                continue
            try:
                state = await assumptions.state_of(graph, _Reader(scope), thread.id, namespace)
            except DRIVER_ERRORS:
                raise
            except Exception as error:
                raise RefusalError(f"The new graph would fail to load it: {error!r}.") from error
            if not ids.expected[namespace] <= {task.id for task in state.tasks}:
                raise RefusalError("The new graph would not find all of its unfinished tasks.")


def _holds_old_name(root: Level, tip: Tip, calling_tasks: set[str]) -> bool:
    level, fields = root.at(tip.header.namespace), tip.fields
    # A node that waits for a renamed one may have a task, although the other has never run.
    for name in filter(level.changes_ids_of, tip.due):
        old = Step.of(tip.header, tip.metadata).of_node(name, level.old_triggers(name))
        if old.id in tip.task_ids or old.id in calling_tasks:
            return True
    nodes = [*tip.due, *(fields.get("versions_seen") or ())]
    channels = [*tip.written, *tip.header.manifest, *(fields.get("channel_versions") or ())]
    channels += headers.counted_channels(tip.metadata)
    return (
        any(name in level.nodes for name in nodes)
        or any(level.channel(name) != name for name in channels)
        or any(key in level.keys for key in tip.input_keys)
        or any(key in level.of_send(send.node).keys for send in tip.sends for key in send.keys)
    )


async def _holds_old_class(scope: Scope, thread: Thread, classes: Mapping[str, str]) -> bool:
    """Any checkpoint may be the only one that does."""
    query = Query({"configurable": {"thread_id": thread.id}})
    read_up_to: dict[tuple[int, str], int] = {}
    async for page in listing.header_pages(scope, query, with_removed=True):
        wanted = [each.header for each in page]
        async for loaded in listing.load_all(scope, scope.database, thread, wanted):
            address, values = (
                read_reply.address_of(thread, loaded.header),
                [*loaded.values.values()],
            )
            values += [slot.value for task in loaded.reply.calls(address) for slot in task.slots]
            for name, head in [value.pointer for value in values if value.pointer]:
                if head > read_up_to.get((address.ns_key, name), 0):
                    read_up_to[address.ns_key, name] = head
                    found = await transcripts.read_values(
                        scope, address, _TranscriptRef(name, head)
                    )
                    values += [value for _, _, value in found[0]]
            if any(objects.move_classes(value, classes) != value for value in values):
                return True
            await asyncio.sleep(0)
    return False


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
        given, task_id = (
            plain.load(locked.scope.codec, row.writes.slots[0].value),
            row.writes.task_id,
        )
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
        if ids.namespace(old) != old and ":" in re.sub(CALL_PATTERN, "", old):
            raise RefusalError(
                f"Only the node that chose the namespace {old!r} knows its new name."
            )
    return {
        namespace_key(old): (namespace_key(new), new)
        for new, old in old_names.items()
        if new != old
    }


def _reading_in(transaction: Transaction, scope: Scope) -> Scope:
    """A scope whose reads see what the transaction has changed, and leave it in no cache."""
    return replace(scope, shared=Shared(cast(Any, transaction), 0, "raise"))


class _Reader(BaseCheckpointSaver[str]):
    """As much of a saver as a graph needs to load a state."""

    def __init__(self, scope: Scope) -> None:
        super().__init__(serde=scope.codec.given)
        self._scope = scope

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        loaded = await get.load(self._scope, self._scope.address(config))
        return get.to_tuple(loaded, self._scope.codec) if loaded else None

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        scope = self._scope
        return (await delta_history.walk(scope, scope.address(config), channels)).histories

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await transcripts.read(self._scope, self._scope.address(config), ref)
