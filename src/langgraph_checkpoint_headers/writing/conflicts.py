"""Why a call may not be stored. These run under the thread's lock, on what was read under it.

docs/design.md has the table of refusals. Pure: no I/O.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

from msgspec import Struct

from .. import conventions
from ..errors import CheckpointRemovedError, RunStoppedError, ThreadBusyError, ThreadConflictError
from ..keys import ROOT_KEY, CheckpointKey, Thread
from ..reading.thread_row import ThreadRow
from ..runs.registry import LOST_CLAIM
from ..runs.run import Run
from ..storage import headers
from ..storage.headers import Header
from ..storage.pending_writes import INTERRUPTED, OUTPUT, RESUMED, channel_mask
from .calls import AnyCall, PutCall, WritesCall

_CLOCK = (
    "This worker's clock is behind that of the one which last wrote thread {!r}, so its "
    "checkpoints would not count as the latest. Synchronize the clocks."
)
_ANOTHER_RUN = "Another run or update has changed thread {!r} since this one loaded it."
_AN_UPDATE = (
    "An `update_state` has changed thread {!r} since this run loaded it. To label a thread while "
    "it runs, as with a title, use the saver's `aupdate_thread`."
)
_OWN_NODE = (
    "A node has called `update_state` or another graph with its own thread's id, {!r}, and so {}. "
    "Return the change from the node, or give the other graph a thread of its own."
)


class WritesSummary(Struct, frozen=True, gc=False):
    """A row of pending writes, without its bytes."""

    stamp: int
    task_key: int
    outcome: int
    channel_mask: int


class Survey(Struct, frozen=True):
    """What the thread holds of the checkpoints that a batch concerns."""

    row: ThreadRow
    headers: dict[CheckpointKey, Header]
    writes: dict[CheckpointKey, list[WritesSummary]]
    batch: Sequence[AnyCall]

    def has_stored(self, call: AnyCall) -> bool:
        """Whether an earlier attempt has stored it."""
        if isinstance(call, PutCall):
            return call.key in self.headers and self.headers[call.key].stamp == call.stamp
        return any(each.stamp == call.stamp for each in self.writes.get(call.key, ()))

    def lost_channels(self, run: Run, key: CheckpointKey) -> int:
        """The mask of the pending writes there that the run has seen, and that are gone."""
        stored = {each.stamp for each in self.writes.get(key, ())}
        mask = 0
        for stamp, channels in run.seen_writes.get(key, {}).items():
            mask |= 0 if stamp in stored else channels
        return mask


def refuse(
    reason: str, run: Run | None, kind: type[ThreadConflictError] = ThreadConflictError
) -> NoReturn:
    raise kind(reason, input_was_stored=run is not None and run.has_stored_input)


def check_claim(thread: Thread, claim: int | None, row: ThreadRow, run: Run | None) -> None:
    """A claim that has lapsed shuts nobody out, but is its holder's until someone else comes."""
    if claim is not None and claim != row.claim:
        refuse(LOST_CLAIM.format(thread.id), run, RunStoppedError)
    if claim is None and row.is_claimed:
        refuse(f"Thread {thread.id!r} is claimed by another caller.", run, ThreadBusyError)


def refuse_slow_clock(thread: Thread, run: Run) -> NoReturn:
    refuse(_CLOCK.format(thread.id), run)


def check(call: AnyCall, survey: Survey, *, raises_on_conflict: bool) -> None:
    thread, run, row = call.address.thread, call.run, survey.row
    is_disturbed = run is not None and run.token != row.token
    if call.claim is not None and (row.claim, row.freed_claim) != (None, call.claim):
        check_claim(thread, call.claim, row, run)
    if run and is_disturbed and run.generation not in (None, row.generation):
        refuse(f"Thread {thread.id!r} was deleted or rewritten after this run loaded it.", run)
    if call.claim is None:
        check_claim(thread, None, row, run)
    if run and run.is_guarded and raises_on_conflict:
        is_root_put = isinstance(call, PutCall) and call.key[0] == ROOT_KEY
        if is_root_put and call.key[1] < run.loaded_head:
            refuse_slow_clock(thread, run)
        if is_disturbed and call.key[0] not in run.replayed_namespaces:
            _check_rivals(call, run, survey)
    if isinstance(call, PutCall) and _lacks_history(call, survey):
        raise CheckpointRemovedError(
            f"Cannot store {call.address}: history that its state is rebuilt from was pruned, "
            "deleted or lost in a failover. Nothing was stored. Go on from the latest checkpoint."
        )


def nothing_is_left_to_meet(run: Run, calls: Sequence[AnyCall], survey: Survey) -> bool:
    """Whether, once these calls are stored, no later call of the run could be refused for what
    the thread holds now. Then the next can take the quick way."""
    puts = [call for call in calls if isinstance(call, PutCall)]
    head = survey.row.head_id or ""
    is_at_head = head <= run.loaded_head or head in run.put_ids
    is_at_head |= any(put.key[0] == ROOT_KEY and put.key[1] > head for put in puts)
    if run.is_guarded and not is_at_head and not (run.is_fork and run.put_ids):
        return False
    ended = run.built_on.union(put.after for put in puts if put.after)
    for key in {*run.seen_writes, *(call.key for call in calls)}:
        stored, seen = {each.stamp for each in survey.writes.get(key, ())}, run.seen_writes.get(key)
        if not stored.issuperset(seen or ()) or (
            key not in ended and stored.difference(seen or ())
        ):
            return False
    return all(_has_seen_memory(ns_key, run, survey) for ns_key, _ in run.remembered)


def refusal_of_left_run(left: Run) -> ThreadConflictError:
    return ThreadConflictError(_ANOTHER_RUN.format(left.origin.thread.id), left.has_stored_input)


def _check_rivals(call: AnyCall, run: Run, survey: Survey) -> None:
    """What the run's own nodes have stored is no rival, unless the state would come out wrong."""
    name, head = call.address.thread.id, survey.row.head_id or ""
    # A head that is older than the one it loaded means that the database has gone back in time.
    has_moved = head > run.loaded_head and head not in run.put_ids
    is_overtaken = has_moved and head not in run.relatives
    if isinstance(call, WritesCall):
        has_rival = _write_meets_rival(call, run, survey, is_overtaken=is_overtaken)
        has_asked = call.outcome & INTERRUPTED or run.asked_at == call.key[1]
        hides_question = has_moved and call.key[0] == ROOT_KEY and head > call.key[1] and has_asked
        if hides_question and not (has_rival or is_overtaken):
            refuse(_OWN_NODE.format(name, "the run's question could not be answered"), run)
    else:
        is_overtaken_within = call.remembers and not _has_seen_memory(call.key[0], run, survey)
        has_rival = not run.is_fork and (is_overtaken or is_overtaken_within)
        if not has_rival and (unseen := _unseen_replayed(call, run, survey)):
            if run.relatives.issuperset(unseen):
                refuse(_OWN_NODE.format(name, "a DeltaChannel would be rebuilt wrongly"), run)
            has_rival = True
    if has_rival:
        rival = survey.headers.get((ROOT_KEY, head)) if is_overtaken else None
        source = rival and headers.decode_body(rival.body)[1].get(conventions.SOURCE)
        refuse(
            (_AN_UPDATE if source == conventions.FROM_UPDATE else _ANOTHER_RUN).format(name), run
        )


def _has_seen_memory(ns_key: int, run: Run, survey: Survey) -> bool:
    """A subgraph that remembers has turns of its own, which it may store before its parent."""
    latest = max((key for key in survey.headers if key[0] == ns_key), default=None)
    return latest is None or latest in run.remembered


def _write_meets_rival(call: WritesCall, run: Run, survey: Survey, *, is_overtaken: bool) -> bool:
    if call.key in run.built_on:  # It only comes late: its step is stored already.
        return False
    stored = survey.writes.get(call.key, [])
    task_key, outcome = call.task_key, call.outcome
    of_task = [each for each in stored if each.task_key == task_key]
    is_finished = any(each.outcome & OUTPUT for each in of_task)
    if run.is_fork:
        # A fork must only not change what another branch's DeltaChannel is rebuilt from.
        delta_channels = _delta_channels(survey.headers.get(call.key))
        if is_finished or not call.channel_mask & channel_mask(delta_channels):
            return False
        is_overtaken &= call.key[1] == run.loaded_head
    elif is_finished and not outcome & OUTPUT:
        # It asks again a question that someone else has answered meanwhile.
        return bool(outcome & RESUMED) and _any_unseen(run, call.key, of_task, RESUMED)
    if is_overtaken or _any_unseen(run, call.key, of_task, outcome & (OUTPUT | RESUMED)):
        return True
    # Of two runs on one step the first to write goes on, unless they answer different questions.
    has_questions = any(each.outcome & INTERRUPTED for each in stored)
    return not has_questions and _any_unseen(run, call.key, stored, outcome & OUTPUT)


def _any_unseen(run: Run, key: CheckpointKey, calls: Iterable[WritesSummary], outcome: int) -> bool:
    seen, relatives = run.seen_writes.get(key, {}), run.relatives
    return any(
        each.outcome & outcome and each.stamp not in seen and each.stamp not in relatives
        for each in calls
    )


def _unseen_replayed(put: PutCall, run: Run, survey: Survey) -> list[int]:
    """The stamps of others' writes that would change what the put's `DeltaChannel`s replay.

    A slot keeps its first value. So only a task's first output counts, and it hides later ones.
    """
    if put.after is None:
        return []
    firsts: dict[int, int] = {}
    masks: dict[int, int] = defaultdict(int)
    for each in survey.writes.get(put.after, ()):
        if each.outcome & OUTPUT:
            firsts.setdefault(each.task_key, each.stamp)
            masks[each.task_key] |= each.channel_mask
    for call in survey.batch:
        if isinstance(call, WritesCall) and call.key == put.after:
            masks[call.task_key] |= call.channel_mask
    seen, replayed = run.seen_writes.get(put.after, {}), channel_mask(put.replayed)
    return [stamp for task, stamp in firsts.items() if stamp not in seen and masks[task] & replayed]


def _delta_channels(header: Header | None) -> Collection[str]:
    if header is None:
        return ()
    snapshots = [name for name, link in header.manifest.items() if link.is_snapshot]
    return [*snapshots, *conventions.counted_channels(headers.decode_body(header.body)[1])]


def _lacks_history(put: PutCall, survey: Survey) -> bool:
    """Past a gap in its history, a `DeltaChannel` would read short, and with no error.

    A key that the graph lacks would be lost as well, since its value is taken from the parent.
    """
    trimmed, run = survey.row.trimmed_channels, put.run
    parent = survey.headers.get(put.after) if put.after else None
    # The run found nothing where a prune had been, and began from an empty state.
    is_unrooted = run and run.is_unrooted and put.key[0] == ROOT_KEY
    is_stub = conventions.is_stub(put.metadata)
    if is_unrooted and parent is None and trimmed is not None and (put.parent_id or is_stub):
        return True
    replayed = {*put.replayed, *(name for name in put.unvalued if name in (trimmed or ()))}
    if run and (loaded := run.loaded.get(put.key[0])):
        replayed.update(n for n in put.unvalued if headers.keeps_value(loaded, n, put.versions[n]))
    if put.after is None or not replayed:
        return False
    if parent is None or (parent.serves is not None and not replayed.issubset(parent.serves)):
        return True
    return run is not None and bool(survey.lost_channels(run, put.after) & channel_mask(replayed))
