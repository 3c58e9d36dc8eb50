"""What one run has seen of its thread, and what it has stored there."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .. import conventions
from ..errors import HeaderSaverError
from ..keys import ROOT_KEY, Address, CheckpointKey
from ..reading.thread_row import ThreadRow
from ..storage.headers import Header
from ..storage.pending_writes import HALTS, INTERRUPTED, OUTPUT, RESUMED

if TYPE_CHECKING:
    from ..writing.calls import PutCall, WritesCall


class Run:
    """A run of a graph with all its subgraphs, or one `update_state`.

    Only its own methods change it.
    """

    def __init__(self, origin: Address, claim: int | None, control: object = None) -> None:
        self.origin = origin
        """What it first asked for."""
        self.claim = claim
        self.control = control
        """None for an update."""
        self.is_guarded = origin.ns_key == ROOT_KEY
        """Whether it began at the root, and so can tell if another run has overtaken it."""
        self.refusal: HeaderSaverError | None = None
        """Once this is set, it stores nothing more."""

        # What it has seen.
        self.start: ThreadRow | None = None
        """The thread's row at its first load."""
        self.generation: int | None = None
        self.token: int | None = None
        """While the thread has this token, it holds nothing of others' that matters to the run."""
        self.loaded: dict[int, Header] = {}
        """The checkpoint that it goes on from, in each namespace."""
        self.questions: Collection[str] = ()
        """The tasks that waited for an answer at its first load."""
        self.seen_writes: dict[CheckpointKey, dict[int, int]] = {}
        """For each checkpoint whose step has not ended: the pending writes that it has loaded or
        stored there, as their stamps and channel masks."""
        self.remembered: set[CheckpointKey] = set()
        """The checkpoints that it has loaded or put, of subgraphs that remember their calls."""
        self.replayed_namespaces: set[int] = set()
        """A replayed subgraph starts from a listing, so what it has seen is not known."""

        # What it has stored.
        self.namespaces: set[int] = set()
        self.put_ids: set[str] = set()
        """In the root namespace."""
        self.built_on: set[CheckpointKey] = set()
        self.input_id: str | None = None
        """Its first checkpoint that has its input in the state."""
        self.has_answered = False
        self.asked_at: str | None = None
        """The root checkpoint at which it stored a question."""
        self.has_ended = False
        self.final_seq = 0
        """The thread's count of calls when the run last stored its end, a question, an error or
        an answer. Nothing up to there is ever taken back."""

        # The runs around it.
        self.family: set[int | str] = set()
        """The stamps and the checkpoint ids of its calls in the root namespace. A run or an update
        that one of its nodes starts on the same thread shares this set."""
        self._node_writes: Iterable[tuple[str, Any]] | None = None
        self._earlier: tuple[Run, str] | None = None

    @property
    def is_graph_run(self) -> bool:
        return self.control is not None

    @property
    def is_fork(self) -> bool:
        """Whether it was started from a checkpoint's id, and so forks on purpose."""
        return self.origin.checkpoint_id is not None

    @property
    def is_unrooted(self) -> bool:
        """Whether it asked for a checkpoint by id and found none, and has put none since."""
        has_found = self.origin.ns_key in self.loaded
        return self.is_fork and self.generation is not None and not (has_found or self.put_ids)

    @property
    def loaded_head(self) -> str:
        return (self.start and self.start.head_id) or ""

    @property
    def has_stored_input(self) -> bool:
        return self.has_answered or self.input_id is not None

    @property
    def relatives(self) -> set[int | str]:
        """Its family. A background task outlives the node that started it, and then has none."""
        is_member = self._node_writes is None or conventions.is_unfinished(self._node_writes)
        return self.family if is_member else set()

    @property
    def left_run(self) -> Run | None:
        """The saver's run before this one, if its caller may have left it before this one began.

        Such a run's last calls come late, but it makes no new checkpoint. Whatever it has stored
        since this one's load can be taken back, as `final_seq` allows.
        """
        if self._earlier is None or self.start is None or self.is_fork:
            return None
        earlier, began = self._earlier
        has_gone_on = any(type(each) is str and each > began for each in earlier.family)
        return None if has_gone_on or earlier.final_seq > self.start.seq else earlier

    def join(self, parent: Run, node_writes: Iterable[tuple[str, Any]]) -> None:
        """A node of `parent` has started this run. `node_writes` are those of the node's task."""
        self.family, self._node_writes = parent.family, node_writes
        self.claim = self.claim or parent.claim

    def follow(self, earlier: Run | None) -> None:
        """Before its first load. `earlier` is the run of this saver that loaded the thread last."""
        is_candidate = earlier is not None and earlier.family is not self.family
        self._earlier = (earlier, conventions.new_id()) if earlier and is_candidate else None

    def stop_guarding(self) -> None:
        self.is_guarded, self.start = False, self.start or ThreadRow()

    def refuse(self, error: BaseException) -> None:
        # A copy has no traceback, which would keep the run's objects alive.
        if isinstance(error, HeaderSaverError):
            self.refusal = copy.copy(error)
        else:
            self.refusal = HeaderSaverError(f"An earlier write of this run failed: {error!r}")

    def check_not_refused(self) -> None:
        if self.refusal is not None:
            raise copy.copy(self.refusal)

    def lose_input_after(self, head: str) -> None:
        """What it stored after that checkpoint has been taken back."""
        if self.input_id is not None and self.input_id > head:
            self.input_id = None

    def saw_start(self, row: ThreadRow, questions: Collection[str]) -> None:
        self.start, self.questions = row, questions
        self.generation, self.token = row.generation, row.token
        if self._node_writes is None or self.loaded_head not in self.family:
            # Else the node's own run has been overtaken, which this one must not hide from it.
            self.family, self._node_writes = {self.loaded_head}, None

    def saw_checkpoint(self, found: Header, writes: dict[int, int]) -> None:
        self.seen_writes.setdefault((found.ns_key, found.id), writes)
        self.loaded[found.ns_key] = found

    def saw_memory(self, key: CheckpointKey) -> None:
        self.remembered.add(key)

    def saw_no_load(self, ns_key: int) -> None:
        self.replayed_namespaces.add(ns_key)

    def is_sure_to_find_nothing(self, address: Address, configurable: Mapping[str, Any]) -> bool:
        """A subgraph call is named after its checkpoint, so a new one's has stored nothing."""
        around, loaded = conventions.started_from(configurable), self.loaded.get(ROOT_KEY)
        return (
            self.is_guarded
            and around.get("") not in (None, loaded and loaded.id)
            # Ids sort by time, so every graph around it stands at a checkpoint of this run.
            and min(around.values()) == around[""]
            and address.checkpoint_id is None
            and address.ns_key not in self.namespaces
            and conventions.TASK_ID in configurable
            and not conventions.remembers(address.namespace, configurable)
        )

    def made_call(self, ns_key: int, name: int | str) -> None:
        """`name` is a put's checkpoint id, or the stamp of pending writes."""
        self.namespaces.add(ns_key)
        if ns_key == ROOT_KEY:
            self.relatives.add(name)

    def saw_commit(self, generation: int, token: int | None) -> None:
        """`token` is None if the thread holds something that the run's next call may meet."""
        self.generation, self.token = generation, token or self.token

    def stored_put(self, put: PutCall, seq: int) -> None:
        if put.after is not None:
            self.built_on.add(put.after)
            self.seen_writes.pop(put.after, None)
        if put.has_work:
            self.seen_writes.setdefault(put.key, {})
        if put.remembers:
            self.remembered.add(put.key)
        if put.key[0] != ROOT_KEY:
            return
        self.put_ids.add(put.key[1])
        if conventions.is_stub(put.metadata):
            return
        self._earlier, self.has_ended = None, not put.has_work
        if self.has_ended:
            self.final_seq = seq
        # An input checkpoint holds the input only as a task, which the next input would discard.
        source = put.metadata.get(conventions.SOURCE)
        if self.input_id is None and source in (conventions.FROM_STEP, conventions.FROM_UPDATE):
            self.input_id = put.key[1]

    def stored_writes(self, call: WritesCall, seq: int) -> None:
        outcome = call.outcome
        if call.key not in self.built_on:
            self.seen_writes.setdefault(call.key, {})[call.stamp] = call.channel_mask
        if call.key[0] == ROOT_KEY and outcome & INTERRUPTED:
            self.asked_at = call.key[1]
        if call.key[0] == ROOT_KEY and outcome & HALTS:
            self.final_seq = seq
        if outcome & RESUMED or (outcome & OUTPUT and call.task.task_id in self.questions):
            self.has_answered, self.final_seq = True, seq
