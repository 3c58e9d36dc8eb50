"""Gives tasks, namespaces and interrupts the ids that LangGraph will look for after a rename.

A task's id is a hash of its node's name and its namespace. The namespace of a subgraph call holds
the id of the task that made it, and an interrupt's id is a hash of that. So a rename changes the
ids of a node's tasks, and of everything below them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ..keys import CheckpointKey
from ..storage import headers
from ..storage.headers import Header
from ..storage.pending_writes import TaskWrites
from ..threads.rewrite import StoredWrites
from . import assumptions
from .assumptions import DEFAULT_ERROR_HANDLER, ERROR_HANDLER, NULL_TASK, Step, Task
from .changes import Level, RefusalError
from .tips import unfinished

Move = tuple[Task, Task]


class NewIds:
    """For one thread. `answers` says how many each task has had, by its id."""

    def __init__(
        self,
        root: Level,
        checkpoints: Sequence[Header],
        writes: Sequence[StoredWrites],
        sends: Mapping[CheckpointKey, list[str]],
        answers: Mapping[str, int],
    ) -> None:
        self.tasks: dict[str, str] = {}
        self.interrupts: dict[str, str] = {}
        self.expected: dict[str, set[str]] = defaultdict(set)
        """By new namespace, the new ids of the nodes' tasks that a resume must find there."""
        latest = {each.namespace: each for each in checkpoints if each.serves is None}
        self.going_on = unfinished(latest.values())
        self._resumed = {each.stamp for each in self.going_on}
        self._root, self._sends = root, sends
        self._rows: dict[tuple[str, str], tuple[str, str]] = {}
        self._writes: dict[CheckpointKey, list[TaskWrites]] = defaultdict(list)
        for row in writes:
            self._writes[row.key].append(row.writes)
        self._stored_ids = {row.writes.task_id for row in writes}
        self._stored_ids |= {its_id for name in latest for _, its_id in assumptions.parts_of(name)}

        finished = {(each.ns_key, each.parent_id) for each in checkpoints}
        # Outer graphs come first, since their tasks' ids are in the namespaces of the inner ones.
        for header in sorted(checkpoints, key=lambda e: len(assumptions.parts_of(e.namespace))):
            moves = list(self._moves(header))
            for old, new in moves:
                self.tasks[old.id] = new.id
                for count in range(answers.get(old.id, 0) + 1):
                    self.interrupts[old.interrupt_id(count)] = new.interrupt_id(count)
            self._move_rows(header, moves, is_finished=(header.ns_key, header.id) in finished)
            if header.stamp in self._resumed:
                self._check_all_moved(header)

    def namespace(self, old: str) -> str:
        level, parts = self._root, []
        for (name, task_id), part in zip(assumptions.parts_of(old), old.split("|"), strict=False):
            if not assumptions.is_counter(name, task_id):
                part = level.node(name) + (task_id and ":" + self.tasks.get(task_id, task_id))
                level = level.inside(name)
            parts.append(part)
        return "|".join(parts)

    def of_writes(self, task: TaskWrites) -> TaskWrites:
        unchanged = task.task_id, task.task_path
        task_id, path = self._rows.get((task.namespace, task.task_id), unchanged)
        namespace = self.namespace(task.namespace)
        return replace(task, namespace=namespace, task_id=task_id, task_path=path)

    def _moves(self, header: Header) -> Iterator[Move]:
        """The tasks of a checkpoint whose ids may change, each as it was and as it will be."""
        level, key = self._root.at(header.namespace), (header.ns_key, header.id)
        fields, metadata = headers.decode_body(header.body)
        before = Step.of(header, metadata)
        after = replace(before, namespace=self.namespace(header.namespace))
        paths = {each.task_path for each in self._writes[key]}
        nodes = {name for path in paths if (name := assumptions.node_of_path(path, []))}
        for channel in header.manifest:
            nodes.update(assumptions.nodes_of_trigger(channel)[-1:])

        moves = [
            (before.of_send(name, index), after.of_send(level.node(name), index))
            for index, name in enumerate(self._sends.get(key, ()))
            if before != after or level.changes_ids_of(name)
        ]
        for name in nodes if before != after else filter(level.changes_ids_of, nodes):
            node = level.find_node(name)
            # The old graph is gone. So the triggers are guessed, and tested against the stored id.
            guesses = assumptions.likely_triggers(name, fields.get("channel_versions") or ())
            for triggers in [*guesses, level.old_triggers(name), node.triggers if node else []]:
                if (old := before.of_node(name, triggers)).id in self._stored_ids:
                    renamed = [assumptions.renamed_trigger(each, level.nodes) for each in triggers]
                    new = after.of_node(level.node(name), node.triggers if node else renamed)
                    moves.append((old, new))
                    break
        if header.stamp in self._resumed:
            found = (new.id for _, new in moves if level.find_node(new.name))
            self.expected[after.namespace] = set(found)

        calls = defaultdict(list)
        for caller, index in filter(None, map(assumptions.caller_of_path, paths)):
            calls[caller].append(index)
        for old, new in moves:  # The tasks below each are added as they are found.
            yield old, new
            for name in (ERROR_HANDLER + old.name, DEFAULT_ERROR_HANDLER):
                if (handler := before.of_error_handler(name, old)).id in self._stored_ids:
                    moves.append((handler, after.of_error_handler(level.node(name), new)))
            for index in calls.get(old.path, ()):
                for name in self._root.task_names:
                    if (called := before.of_call(name, old, index)).id in self._stored_ids:
                        moves.append((called, after.of_call(name, new, index)))

    def _move_rows(self, header: Header, moves: list[Move], *, is_finished: bool) -> None:
        """A `DeltaChannel` replays a step's writes in the order of their tasks' paths and ids.

        A finished step must replay as it ran. So if the new paths would change its order it keeps
        the old ones, and if need be its old ids too.
        """
        rows = sorted({(e.task_path, e.task_id) for e in self._writes[header.ns_key, header.id]})
        new = {old.id: new for old, new in moves}
        renamed = [(new[i].path, new[i].id) if i in new else (path, i) for path, i in rows]
        if is_finished and renamed != sorted(renamed):
            renamed = [(path, i) for (path, _), (_, i) in zip(rows, renamed, strict=True)]
            renamed = renamed if renamed == sorted(renamed) else rows
        for (_, old_id), (path, new_id) in zip(rows, renamed, strict=True):
            if old_id in new:
                self._rows[header.namespace, old_id] = new_id, path

    def _check_all_moved(self, header: Header) -> None:
        """A task that kept its old id would run again, and ask again."""
        level, key = self._root.at(header.namespace), (header.ns_key, header.id)
        has_moved = self.namespace(header.namespace) != header.namespace
        stored = [
            (assumptions.node_of_path(each.task_path, self._sends.get(key, [])), each.task_id)
            for each in self._writes[key]
            if each.task_id != NULL_TASK
        ]
        for name, task_id in stored:
            may_be_renamed = level.changes_ids_of(name) if name else bool(level.nodes)
            if (has_moved or may_be_renamed) and task_id not in self.tasks:
                raise _lost(level.path + (name or "?"))
        level, has_moved = self._root, False
        for name, task_id in assumptions.parts_of(header.namespace):
            has_moved = has_moved or level.changes_ids_of(name)
            if has_moved and task_id and task_id not in self.tasks:
                raise _lost(level.path + name)
            level = level if assumptions.is_counter(name, task_id) else level.inside(name)


def _lost(node: str) -> RefusalError:
    return RefusalError(
        f"The new id of an unfinished task of {node!r} cannot be worked out, so it would run "
        "again. It may be a @task that is no longer defined. Finish the run on the old graph."
    )
